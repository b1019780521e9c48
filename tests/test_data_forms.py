import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

import dflsim
from dflsim.errors import InputError
from dflsim.learning.datasets import reading_once
from dflsim.learning.settings import DataSettings

DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(40, 3)).astype(np.float32).round(4)
Y = np.arange(40) % 2
IDS = DRAWS.integers(1, 30, (40, 5))
ROWS = TensorDataset(torch.tensor(X), torch.tensor(Y))
FRAME = pd.DataFrame(X.astype(float).round(4), columns=list("abc")).assign(
    kind=np.array(["cat", "dog"])[Y], site=np.repeat(["s10", "s2"], [30, 10])
)
COLUMNS = {"label": "kind", "client": "site"}


def load(dataset, **keys):
    return DataSettings(dataset=dataset, **keys).load(0, 4)


class Stream(IterableDataset):
    def __iter__(self):
        buffer = np.empty(3, np.float32)
        for buffer[:], label in zip(X, Y, strict=True):
            yield buffer, label


@pytest.mark.parametrize(
    "train",
    [
        ROWS,
        Stream(),
        (X, Y),
        list(zip(X, Y.tolist(), strict=True)),
        [{"pixel_values": x, "label": y} for x, y in ROWS],
        {"features": X, "labels": Y},
    ],
)
def test_a_part_in_any_form_gives_its_rows(train):
    held = {"train": train, "test": Subset(ROWS, [3, 4])}
    for data in (load(held), load(tuple(held.values())), load(lambda: held)):
        np.testing.assert_array_equal(data.train_x, X, strict=True)
        np.testing.assert_array_equal(data.train_y, Y, strict=True)
        np.testing.assert_array_equal(data.test_x, X[3:5])


def test_tensors_keep_the_shape_that_a_data_loader_gives():
    series = TensorDataset(torch.rand(40, 6, 3), torch.tensor(Y))
    batch, _ = next(iter(DataLoader(series, batch_size=40)))
    np.testing.assert_array_equal(load({"train": series, "test": series}).train_x, batch, strict=True)


def test_dict_inputs_are_stacked_with_their_names():
    items = [
        {"attention_mask": ids > 5, "labels": y, "input_ids": ids.tolist()}
        for ids, y in zip(IDS, Y, strict=True)
    ]
    encoded = {"input_ids": IDS, "attention_mask": IDS > 5}
    for held in ({"train": items, "test": items}, (encoded, Y, encoded, Y)):
        data = load(held)
        np.testing.assert_array_equal(data.train_x, np.stack([IDS, IDS > 5], 1), strict=True)
        assert (data.shape.input_names, data.shape.inputs) == (("input_ids", "attention_mask"), (2, 5))
        assert load(data).digest == data.digest


def test_a_data_set_for_each_client():
    shards = [Subset(ROWS, range(5)), Subset(ROWS, []), Subset(ROWS, range(5, 7))]
    settings = DataSettings(dataset={"train": shards, "test": shards[::-1]})
    assert settings.samples(0, 3) == [5, 0, 2]
    assert settings.load(0, 3).test_owners.tolist() == [0] * 2 + [2] * 5
    named = DataSettings(dataset={"train": {"roof": shards[0], "lab": shards[2]}, "test": ROWS})
    assert (named.client_names(), named.samples(0, 2)) == (("lab", "roof"), [2, 5])


def test_the_cells_of_a_sweep_read_a_data_set_once():
    class Counting(TensorDataset):
        reads = 0

        def __getitem__(self, row):
            self.reads += 1
            return super().__getitem__(row)

    rows = Counting(*ROWS.tensors)
    with reading_once():
        load({"train": rows, "test": ROWS})
        first = rows.reads
        load({"train": rows, "test": ROWS})
    assert rows.reads == first


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        (DataLoader(ROWS), "give its .dataset"),
        (TensorDataset(*ROWS.tensors, torch.ones(40)), "not 3 values"),
        ([(X[0], 0), (X[1, :2], 1)], r"train\[1\] has x \[2\].*pad or resize"),
        ([{"input_ids": IDS[0], "text": "word", "label": 0}], "remove those that the model does not take"),
        ([{"input_ids": IDS[0]}], "a key `label`"),
        ([], "no items"),
        (TensorDataset(torch.zeros(1, 1000).expand(10**8, -1), torch.zeros(1).expand(10**8)), "the limit is"),
    ],
)
def test_wrong_data_sets_are_refused(train, cause):
    with pytest.raises(ValueError, match=cause):
        load({"train": train, "test": ROWS})


@pytest.fixture
def pictures(tmp_path):
    draws = np.random.default_rng(0)
    for part, kinds, count in (("train", ("ant", "bee", "cow"), 5), ("test", ("ant", "cow"), 2)):
        for kind in kinds:
            (tmp_path / part / kind).mkdir(parents=True)
            for number in range(count):
                pixels = draws.integers(0, 256, (6, 8, 3), np.uint8)
                Image.fromarray(pixels).save(tmp_path / part / kind / f"{number}.png")
    return tmp_path


def test_an_image_folder_reads_as_torchvision_reads_it_with_classes_by_name(pictures):
    theirs = datasets.ImageFolder(pictures / "train")
    expected = np.stack([transforms.PILToTensor()(image) for image, _ in theirs])
    np.testing.assert_array_equal(load({"train": theirs, "test": theirs}).train_x, expected, strict=True)
    (pictures / "train/ant/._0.png").write_text("left by macOS")
    data = load({"kind": "image_folder", "path": pictures})
    np.testing.assert_array_equal(data.train_x, expected, strict=True)
    assert (data.train_y.tolist(), data.test_y.tolist()) == (theirs.targets, [0, 0, 2, 2])
    with pytest.raises(ValueError, match="class 'cow' is number"):
        load({"train": Subset(theirs, range(15)), "test": datasets.ImageFolder(pictures / "test")})


def test_an_image_folder_is_divided_scaled_and_never_stale(pictures):
    keys = {"kind": "image_folder", "path": pictures / "train"}
    settings = DataSettings(dataset=keys)
    assert settings.load(0, 2).test_y.tolist() == [0, 1, 2]
    before = settings.contents(0, 2)
    Image.new("L", (8, 6)).save(pictures / "train/ant/0.png")
    assert settings.contents(0, 2) != before
    Image.new("RGB", (9, 9)).save(pictures / "train/bee/0.png")
    with pytest.raises(InputError, match=r"differs in size.*data\.dataset\.size"):
        settings.load(0, 2)
    assert load(keys | {"size": [4, 5], "grey": True}).shape.inputs == (1, 4, 5)


@pytest.mark.parametrize("random", [transforms.RandomHorizontalFlip(0.05), transforms.RandomCrop(5)])
def test_random_transforms_are_not_frozen(random, pictures):
    torch.manual_seed(0)
    rows = datasets.ImageFolder(pictures / "train", transforms.Compose([random, transforms.ToTensor()]))
    with pytest.raises(ValueError, match=r"differs each time.*data\.augment"):
        load({"train": rows, "test": rows})


def test_a_frame_is_divided_within_each_client():
    data = load({"train": FRAME, **COLUMNS})
    assert data.client_names == ("s2", "s10")
    assert (np.bincount(data.owners).tolist(), np.bincount(data.test_owners).tolist()) == ([8, 24], [2, 6])
    found = np.column_stack(
        [
            np.concatenate(pair)
            for pair in (
                (data.train_x, data.test_x),
                (data.train_y, data.test_y),
                (data.owners, data.test_owners),
            )
        ]
    )
    assert sorted(found.tolist()) == sorted(np.column_stack([X, Y, np.arange(40) < 30]).tolist())


def test_a_column_may_say_which_part_a_row_is_in():
    frame = FRAME.rename(columns={"kind": "Label", "site": "Client ID"})
    data = load(frame.assign(split=["Test"] * 4 + ["valid"] * 6 + ["train"] * 30))
    np.testing.assert_array_equal(data.train_x, np.concatenate([X[10:], X[4:10]]))
    assert (data.validation_rows, len(data.test_y), data.client_names) == (6, 4, ("s2", "s10"))


def test_categories_and_scales_come_from_the_training_rows():
    keys = {"label": "kind", "features": ["b", "site"], "categorical": "site", "standardise": True}
    data = load({"train": FRAME, "test": FRAME[:2].assign(site=["s2", "new"]).iloc[:, ::-1], **keys})
    np.testing.assert_allclose(data.train_x[:, 0], (X[:, 1] - X[:, 1].mean()) / X[:, 1].std(), atol=1e-5)
    np.testing.assert_array_equal(data.test_x, np.column_stack([data.train_x[:2, 0], [[0, 1], [0, 0]]]))


SAVED = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "zipped.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "tabs.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "excel.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "typed.csv": lambda path: path.write_text(
        f"Pets, 2 sites\n\n{FRAME.to_csv(index=False)}\n,,,,\n".replace(",", " , ")
    ),
    "columns.parquet": lambda path: FRAME.astype({"kind": "category"}).set_index("site").to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_gives_the_frames_rows(name, tmp_path):
    SAVED[name](tmp_path / name)
    assert load({"path": tmp_path / name, **COLUMNS}).digest == load({"train": FRAME, **COLUMNS}).digest


def test_clients_that_look_like_numbers_stay_apart_and_an_edit_is_seen(tmp_path):
    (tmp_path / "a.csv").write_text("x,label,client\n1,0,1.1\n2,1,1.10\n")
    settings = DataSettings(dataset={"path": tmp_path / "a.csv", "test": tmp_path / "a.csv"})
    assert settings.client_names() == ("1.1", "1.10")
    (tmp_path / "a.csv").write_text("x,label,client\n1,0,07\n2,1,7\n")
    assert settings.client_names() == ("07", "7")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,kind\n1,a\n", "name the column of targets as `label`"),
        ("x,y,label\n1,2,a\n", "both 'y' and 'label' could be the label"),
        ("x,x,label\n1,2,a\n", "not a readable table"),
        (",x,label\n0,1,a\n", "'Unnamed: 0' seems to number the rows"),
        ("x,label\n1,a\n\n,b\n2,a\n", "line 4: column 'x' has nothing"),
        ("x,label\n1,a\nred,b\n2,a\n", "line 3: column 'x' has 'red'.*`categorical` or `ignore`"),
        ("x,label\n1,a\n2,#N/A\n2,b\n", "line 3: column 'label' has '#N/A'"),
        ("x,label\n1,1\n2,2\n3,3\n4,four\n5,5\n", "line 5: column 'label' has 'four'"),
        ("x;label\n1,500;a\n2,500;b\n3,500;a\n", "'1,500', which is not a plain number"),
        ("x;label\n0,5;a\n1.500;b\n2,5;a\n", "not a plain number"),
        ("x,label\n0,5,a\n1,5,b\n2,5,a\n", "not a readable table"),
        ("x,label,user\n" + "1,a,Roof\n2,b,roof\n" * 3, "would be two clients"),
        ("x,label\n", "no train rows"),
        ("", "no header"),
    ],
)
def test_a_doubtful_table_is_refused(text, cause, tmp_path):
    (tmp_path / "own.csv").write_text(text)
    with pytest.raises(InputError, match=rf"own\.csv: .*{cause}"):
        load(tmp_path / "own.csv")


def write_leaf(path, users, **changes):
    path.parent.mkdir(exist_ok=True)
    user_data = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    counts = [len(y) for _, y in users.values()]
    path.write_text(json.dumps({"users": [*users], "num_samples": counts, "user_data": user_data} | changes))


def test_leaf_users_are_clients(tmp_path):
    def rows(start, end):
        return DRAWS.random((end - start, 4)).tolist(), Y[start:end].tolist()

    first = rows(0, 3)
    write_leaf(tmp_path / "train/0.json", {"f9": rows(3, 5), "f30": rows(5, 6)})
    write_leaf(tmp_path / "train/1.json", {"f1": first})
    write_leaf(tmp_path / "test/0.json", {"f30": rows(0, 1), "f9": rows(1, 3)})
    data = load({"kind": "leaf", "path": tmp_path, "classes": 62}, inputs="images")
    np.testing.assert_array_equal(data.train_x[:3], np.float32(first[0]).reshape(3, 1, 2, 2))
    assert (data.owners.tolist(), data.test_owners.tolist()) == ([0, 0, 0, 1, 1, 2], [1, 1, 2])
    assert (data.client_names, data.shape.outputs) == (("f1", "f9", "f30"), 62)
    assert load({"kind": "leaf", "path": tmp_path, "clients": 2}).test_owners.tolist() == [1, 1]
    write_leaf(tmp_path / "train/1.json", {"f1": first}, num_samples=[4])
    with pytest.raises(InputError, match=r"1\.json: user 'f1' has 3 x, 3 y and num_samples 4"):
        load({"kind": "leaf", "path": tmp_path})


def test_leaf_text_becomes_token_ids(tmp_path):
    write_leaf(tmp_path / "train/all.json", {"KING": (["ab A", "b Aa"], ["a", " "])})
    write_leaf(tmp_path / "test/all.json", {"KING": (["Aa b"], ["é"])})
    keys = {"kind": "leaf", "path": tmp_path}
    data, tokens = load(keys), load(keys, task="tokens")
    assert data.train_x.tolist() == tokens.train_x.tolist() == [[2, 3, 0, 1], [3, 0, 1, 2]]
    assert (data.train_y.tolist(), data.test_y.tolist(), data.shape.outputs) == ([2, 0], [4], 5)
    assert (tokens.train_y.tolist(), tokens.shape.task) == ([[3, 0, 1, 2], [0, 1, 2, 0]], "tokens")
    with pytest.raises(InputError, match="overlapping windows"):
        load(tmp_path / "train/all.json")
    tweets = [["1", "Mon", "NO_QUERY", "me", text] for text in ("ab", "b")]
    write_leaf(tmp_path / "tweets.json", {"me": (tweets, [1, 0])})
    data = load({"path": tmp_path / "tweets.json", "test": tmp_path / "tweets.json"})
    assert data.train_x.tolist() == [[1, 2], [2, 0]]


def test_forms_of_the_same_rows_train_alike(tmp_path):
    def run(dataset):
        scenario = {"duration": 3, "topology": {"kind": "ring", "nodes": 3}, "data": {"dataset": dataset}}
        return dflsim.run(scenario).metrics[["loss", "val_loss"]]

    frame = FRAME.drop(columns="site")
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[:9].to_csv(tmp_path / "few.csv", index=False)
    expected = run({"x": X, "y": Y, "x_test": X, "y_test": Y, "x_val": X[:9], "y_val": Y[:9]})
    assert (expected["loss"] != expected["val_loss"]).all()
    for dataset in (
        {"train": ROWS, "test": ROWS, "validation": Subset(ROWS, range(9))},
        {"train": frame, "test": frame, "val": frame[:9], "label": "kind"},
        {
            "path": tmp_path / "all.csv",
            "test": tmp_path / "all.csv",
            "validation": tmp_path / "few.csv",
            "label": "kind",
        },
    ):
        pd.testing.assert_frame_equal(run(dataset), expected)
