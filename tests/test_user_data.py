import json

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.npyio import NpzFile

from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets import Dataset, reading_once
from dflsim.learning.settings import DataSettings
from dflsim.scenario.loading import load_scenario

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 5, 7), np.uint8)
FEATURES = np.random.default_rng(1).normal(size=(6, 4))
LABELS = np.array([0, 1, 2, 2, 1, 0])
PETS = np.array(["cat", "dog", "eel"])[LABELS]
TOKENS = np.random.default_rng(2).integers(0, 50, (6, 9))


def arrays(x=FEATURES, y=LABELS, **changes):
    return {"train_x": x, "train_y": y, "test_x": x[:3], "test_y": y[:3], **changes}


@pytest.fixture
def saved(tmp_path):
    def save(contents, **keys):
        np.savez(tmp_path / "own.npz", **contents)
        return DataSettings.model_validate({"dataset": "own.npz", **keys}, context={"folder": tmp_path})

    return save


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_test Y_test",
        "train_images train_labels test_images test_labels",
        "x y testX testY",
    ],
)
def test_the_usual_names_are_understood(names, saved):
    contents = dict(zip(names.split(), arrays(IMAGES).values(), strict=True))
    data = saved({**contents, "notes": np.array([{}])}).load(0, 2)
    assert np.array_equal(data.train_x, IMAGES)
    assert data.test_y.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (IMAGES.transpose(0, 2, 3, 1), IMAGES),
        (IMAGES[:, 0], IMAGES[:, :1]),
        (IMAGES[:, 0, :, :, None], IMAGES[:, :1]),
        (IMAGES.astype(np.int64), IMAGES),
        (IMAGES % 2, (IMAGES % 2).astype(np.float32)),
        (IMAGES / 255, (IMAGES / 255).astype(np.float32)),
        (np.asfortranarray(FEATURES), FEATURES.astype(np.float32)),
        (FEATURES[:, 0], FEATURES[:, :1].astype(np.float32)),
        (IMAGES[:, 0, 0].astype(np.int32), IMAGES[:, 0, 0].astype(np.int64)),
    ],
)
def test_input_layouts(given, expected, saved):
    settings = saved(arrays(given))
    data = settings.load(0, 2)
    np.testing.assert_array_equal(data.train_x, expected, strict=True)
    assert data.train_x.flags.c_contiguous
    assert settings.shape(2) == data.shape
    np.testing.assert_array_equal(DataSettings(dataset=data).load(0, 2).train_x, expected, strict=True)


@pytest.mark.parametrize(
    "labels", [LABELS[:, None].astype(np.uint8), LABELS * 1.0, np.eye(3)[LABELS], np.array(list("abccba"))]
)
def test_label_layouts(labels, saved):
    settings = saved(arrays(y=labels))
    np.testing.assert_array_equal(settings.load(0, 2).train_y, LABELS, strict=True)
    assert settings.shape(2) == DataShape((4,), 3, 6, 3)


@pytest.mark.parametrize("contents", [arrays(y=LABELS + 0.5), arrays(regression=True)])
def test_regression_targets(contents, saved):
    settings = saved(contents)
    assert settings.shape(2) == settings.load(0, 2).shape == DataShape((4,), 1, 6, 3, task="regression")
    assert settings.load(0, 2).train_y.dtype == np.float32


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"x": FEATURES, "y": LABELS}, "no array named test_x, test_y; found x, y"),
        (arrays(x_train=FEATURES), "could be train_x"),
        (arrays(train_y=LABELS[:5]), "train_x has 6 rows, but train_y has 5"),
        (arrays(test_x=FEATURES[:3, :2]), r"shape \[4\], and those of test_x \[2\]"),
        (arrays(IMAGES, test_x=IMAGES[:3] / 255), "only uint8 is scaled"),
        (arrays(np.where(LABELS[:, None] == 2, np.nan, FEATURES)), "train_x has NaN or infinity in row 2"),
        (arrays(FEATURES * 1e300), "NaN or infinity"),
        (arrays(y=np.where(LABELS == 1, np.nan, LABELS)), "train_y has NaN or infinity in row 1"),
        (arrays(y=LABELS - 1), "from -1 to 1"),
        (arrays(y=LABELS * 10**9), "number the classes from 0"),
        (arrays(y=LABELS * 0), "at least two classes"),
        (arrays(test_x=FEATURES[:0], test_y=LABELS[:0]), "test_y must have a label"),
        (arrays(y=LABELS.astype(object)), "holds Python objects"),
        (arrays(owners=LABELS[:4]), "4 owners for 6 training rows"),
        (arrays(y=TOKENS), "set data.task to tokens or to regression"),
        (arrays(y=TOKENS * 1.0), "set data.task to tokens or to regression"),
        (arrays(y=TOKENS % 2 * 1.0), "set data.task to multilabel or to regression"),
        (arrays(y=np.eye(3)[LABELS] * 0.7 + 0.1), "soft labels.*data.task"),
        (arrays(y=TOKENS.astype(str)), "one class name for each row"),
        (arrays(np.stack([TOKENS, TOKENS], 1)), "images or token ids; set data.inputs"),
        (arrays(IMAGES[:, 0].astype(int) * 100), "images or token ids; set data.inputs"),
        (arrays(np.zeros((6, 8, 8, 2))), "2 channels or 8; set data.inputs"),
        (arrays(y=PETS, test_y=np.char.title(PETS[:3])), "'Cat' and 'cat' would be two classes"),
        (arrays(y=PETS, test_y=["cat ", "dog", "eel"]), "'cat' and 'cat ' would be two classes"),
        (arrays(y=["caf\u00e9", "cafe\u0301", "tea"] * 2), "would be two classes"),
        (arrays(y=PETS, test_y=["cats", "dog", "eel"]), "no training row has the label 'cats'"),
        (arrays(y=np.where(LABELS, PETS, "")), "label is empty"),
        (arrays(test_y=LABELS[:3] + 1), "count from 0 and the others from 1"),
        (arrays(weights=LABELS), "'weights' would not be used.*data.dataset.ignore"),
        (arrays(val_x=FEATURES), "no array named val_y"),
        (arrays(owners=LABELS, client_id=LABELS), "both owners and clients"),
        (arrays(num_classes=2), "classes is 2, but the labels run to 2"),
    ],
)
def test_bad_arrays_are_refused_with_the_file_and_cause(contents, cause, saved):
    with pytest.raises(InputError, match=rf"own\.npz: .*{cause}"):
        saved(contents).load(0, 2)


def test_a_file_that_is_no_archive_is_refused(tmp_path):
    (tmp_path / "own.npz").write_text("1,2,3")
    with pytest.raises(InputError, match="not a readable file"):
        DataSettings(dataset=tmp_path / "own.npz").shape(2)


def test_the_shape_of_a_file_does_not_read_its_inputs(saved, monkeypatch):
    read, original = [], NpzFile.__getitem__
    monkeypatch.setattr(NpzFile, "__getitem__", lambda file, name: read.append(name) or original(file, name))
    assert saved(arrays(IMAGES)).shape(2).inputs == (3, 5, 7)
    assert read == ["train_y", "test_y"]


def test_an_edited_file_is_read_again(saved):
    settings = saved(arrays())
    assert settings.load(0, 2) is settings.load(1, 5)
    saved(arrays(y=2 - LABELS))
    assert np.array_equal(settings.load(0, 2).train_y, 2 - LABELS)


def test_arrays_in_memory_are_identified_by_their_values():
    def identity(dataset):
        return DataSettings(dataset=dataset).dataset.model_dump()

    first = identity(arrays())
    assert first == identity(Data(**arrays())) == identity(tuple(arrays().values()))
    assert first == identity(arrays(torch.tensor(FEATURES), pd.Series(list("abccba"))))
    assert first == identity(arrays(pd.DataFrame(FEATURES)))
    assert first != identity(arrays(FEATURES + 1))
    assert first != identity(arrays(owners=LABELS))
    with pytest.raises(ValueError, match="pass them again"):
        DataSettings(dataset=first)


def test_arrays_that_change_under_a_scenario_are_noticed():
    images = IMAGES.copy()
    settings = DataSettings(dataset=arrays(images))
    images[0] = 0
    with pytest.raises(InputError, match="changed after"):
        settings.load(0, 2)


def test_owners_in_the_data_replace_the_partition():
    settings = DataSettings(dataset=arrays(owners=LABELS), partition="dirichlet")
    with pytest.warns(ScenarioWarning, match="dirichlet is not used"):
        shards = settings.split(settings.load(0, 4), 0, 4).shards
    assert [shard.tolist() for shard in shards] == [[0, 5], [1, 4], [2, 3], []]


def test_a_function_takes_the_other_keys():
    def make(columns, scale=1):
        return arrays(FEATURES[:, :columns] * scale)

    keys = {"kind": "own.py:make", "columns": 2}
    dataset = Dataset.from_plugin(make, keys)
    assert dataset.shape(2) == dataset.load(0, 2, None).shape == DataShape((2,), 3, 6, 3)
    assert dataset.model_dump() == keys
    with pytest.raises(ValueError, match="did you mean 'scale'"):
        Dataset.from_plugin(make, {**keys, "scael": 2})
    with pytest.raises(ValueError, match="needs the argument 'columns'"):
        Dataset.from_plugin(make, {"kind": "own.py:make"})
    with pytest.raises(InputError, match=r"own\.py:f: expected a dict"):
        Dataset.from_plugin(lambda: None, {"kind": "own.py:f"}).shape(2)


def test_a_functions_contents_are_what_it_returns_and_it_is_called_once_in_a_block(tmp_path):
    def read(name):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return arrays(y=np.load(tmp_path / name))

    def cell():
        return DataSettings(dataset={"kind": read, "name": "labels.npy"})

    np.save(tmp_path / "labels.npy", LABELS)
    settings = cell()
    with reading_once():
        (first,) = {cell().contents(seed, 3) for seed in range(20)}
        assert cell().shape(3) == settings.load(0, 3).shape
    assert (tmp_path / "calls").read_text() == "."
    assert settings.contents(0, 3) == first
    np.save(tmp_path / "labels.npy", 2 - LABELS)
    assert settings.contents(0, 3) != first
    with reading_once():
        assert np.array_equal(settings.load(0, 3).train_y, 2 - LABELS)


def test_samples_follow_the_owners_of_a_file(saved):
    assert saved(arrays(owners=[0, 0, 0, 2, 2, 1])).samples(0, 4) == [3, 1, 2, 0]


@pytest.mark.parametrize(
    ("task", "given", "expected", "outputs"),
    [
        ("tokens", np.where(TOKENS < 5, -100, TOKENS), np.where(TOKENS < 5, -100, TOKENS), TOKENS.max() + 1),
        ("multilabel", TOKENS % 2 == 1, (TOKENS % 2).astype(np.float32), 9),
        ("multilabel", np.eye(3)[LABELS], np.eye(3, dtype=np.float32)[LABELS], 3),
        ("regression", TOKENS, TOKENS.astype(np.float32), 9),
        ("regression", LABELS, LABELS[:, None].astype(np.float32), 1),
        ("classes", LABELS * 500, LABELS * 500, 1001),
    ],
)
def test_a_stated_task_decides_the_targets(task, given, expected, outputs, saved):
    for settings in (saved(arrays(y=given), task=task), DataSettings(dataset=arrays(y=given), task=task)):
        data = settings.load(0, 2)
        np.testing.assert_array_equal(data.train_y, expected, strict=True)
        assert (
            settings.shape(2)
            == data.shape
            == DataShape((4,), outputs, 6, 3, task=task, positions=9 * (task == "tokens"))
        )


@pytest.mark.parametrize(
    ("inputs", "given", "expected"),
    [
        ("as_is", np.stack([TOKENS, TOKENS], 1), np.stack([TOKENS, TOKENS], 1)),
        ("as_is", TOKENS.astype(np.uint8), TOKENS),
        ("as_is", IMAGES[:, 0] / 2, (IMAGES[:, 0] / 2).astype(np.float32)),
        ("images", TOKENS, TOKENS.reshape(6, 1, 3, 3).astype(np.uint8)),
        ("images", IMAGES[:, :, 0].astype(int), IMAGES[:, None, :, 0]),
        ("images", np.ones((6, 8, 8, 2)), np.ones((6, 2, 8, 8), np.float32)),
    ],
)
def test_stated_inputs(inputs, given, expected, saved):
    settings = saved(arrays(given), inputs=inputs)
    np.testing.assert_array_equal(settings.load(0, 2).train_x, expected, strict=True)
    assert settings.shape(2) == settings.load(0, 2).shape


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"dataset": arrays(y=TOKENS - 60), "task": "tokens"}, "with -100 for padding"),
        ({"dataset": arrays(TOKENS, TOKENS), "task": "tokens"}, "shift the targets"),
        ({"dataset": arrays(y=TOKENS), "task": "multilabel"}, "a 0 or 1 for every label"),
        ({"dataset": arrays(y=PETS), "task": "regression"}, "one class name for each row"),
        ({"dataset": arrays(y=LABELS / 2), "task": "classes"}, "neither one whole number nor one-hot"),
        ({"dataset": arrays(FEATURES[:, :3]), "inputs": "images"}, "neither images nor flat squares"),
        ({"dataset": arrays(y=pd.Series(["a", "b", None, "a", "b", "a"]))}, "no value in row 2"),
        ({"dataset": arrays(weights=LABELS)}, "'weights' would not be used"),
        ({"dataset": arrays(val_x=FEATURES, val_y=LABELS), "validation": 0.5}, "come with validation rows"),
        ({"dataset": arrays(clients=PETS)}, "a node for each of 3 clients, not 2"),
        ({"dataset": "digits", "task": "regression"}, "data.task: for digits it can only be classes"),
    ],
)
def test_settings_that_do_not_fit_the_data_are_refused(keys, cause):
    with pytest.raises(ValueError, match=cause):
        DataSettings(**keys).shape(2)


def test_one_file_can_be_read_in_two_ways(saved):
    saved(arrays(weights=LABELS))
    dataset = {"path": "own.npz", "ignore": "weights"}
    for task in ("classes", "regression"):
        assert saved(arrays(weights=LABELS), dataset=dataset, task=task).load(0, 2).shape.task == task


def test_an_override_reads_arrays_in_memory_anew():
    scenario = load_scenario({"data": {"dataset": arrays(y=np.eye(3)[LABELS])}})
    other = load_scenario(scenario, {"data.task": "regression"})
    assert (scenario.data.load(0, 2).train_y.shape, other.data.load(0, 2).train_y.shape) == ((6,), (6, 3))
    assert scenario.data.dataset.fingerprint != other.data.dataset.fingerprint
    assert load_scenario(scenario, {"seed": 1}).data.load(0, 2) is scenario.data.load(0, 2)


def test_frames_of_inputs_are_matched_by_their_columns():
    frame = pd.DataFrame(FEATURES, columns=list("abcd"))
    data = DataSettings(dataset=arrays(frame, test_x=frame[list("dcba")][:3])).load(0, 2)
    assert np.array_equal(data.test_x, data.train_x[:3])


@pytest.mark.parametrize("partition", ["iid", "shards", "owners.npy"])
def test_given_validation_rows_are_held_out_and_no_node_gets_them(partition, saved, tmp_path):
    np.save(tmp_path / "owners.npy", LABELS % 2)
    settings = saved(arrays(X_val=FEATURES[:2] + 9, y_val=[2, 2]), partition=partition)
    data = settings.load(0, 2)
    split = settings.split(data, 0, 2)
    assert settings.shape(2) == data.shape == DataShape((4,), 3, 8, 3, validation_rows=2)
    assert settings.has_validation()
    np.testing.assert_allclose(data.train_x[np.sort(split.validation)], FEATURES[:2] + 9, rtol=1e-6)
    assert sorted(np.concatenate(split.shards)) == list(range(6))
    assert DataSettings(dataset=data).load(0, 2).digest == data.digest


@pytest.mark.parametrize("names", [("c2", "c10", "c11"), (7, 40, 1003), (b"a", b"b", b"c")])
def test_clients_of_any_type_take_the_nodes_in_order(names, saved):
    first, second, third = names
    training = [third, first, first, second, third, third]
    settings = saved(arrays(client_id=training, test_client_id=[second, first * 2, third]))
    data = settings.load(0, 3)
    assert (data.owners.tolist(), data.test_owners.tolist()) == ([2, 0, 0, 1, 2, 2], [1, -1, 2])
    assert (settings.natural_clients(), settings.samples(0, 3)) == (3, [2, 1, 3])
    assert settings.client_names() == tuple(np.array(names).astype(str))
    assert DataSettings().natural_clients() is DataSettings(dataset="quadratic").natural_clients() is None


@pytest.mark.parametrize("listed", [{"c10": [5, 0], "c2": [1, 2, 3, 4]}, [[1, 2, 3, 4], [0, 5]]])
def test_a_partition_as_json(listed, saved, tmp_path):
    (tmp_path / "shards.json").write_text(json.dumps(listed))
    settings = saved(arrays(), partition={"kind": "json", "path": "shards.json"})
    shards = settings.split(settings.load(0, 2), 0, 2).shards
    assert [shard.tolist() for shard in shards] == [[1, 2, 3, 4], [0, 5]]
    assert settings.natural_clients() == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[1, 2, 3], [4, 5, 6]]", "lists row 6, but the training rows are 0 to 5"),
        ("[[0, 1, 2], [2, 3, 4, 5]]", "row 2 is listed 2 times"),
        ('{"a": [0, 1, 2], "a": [3, 4, 5]}', "row 0 is listed 0 times"),
        ("[[0, 1], [2, 3], [4, 5]]", "3 clients, but there are only 2 nodes"),
        ("[0, 1, 0, 1, 0, 1]", "must have a list of row numbers"),
        ("[[0, 1", "not readable JSON"),
    ],
)
def test_a_wrong_json_partition_is_refused(text, cause, saved, tmp_path):
    (tmp_path / "shards.json").write_text(text)
    with pytest.raises(InputError, match=rf"shards\.json: .*{cause}"):
        saved(arrays(), partition={"kind": "json", "path": "shards.json"}).shape(2)


def test_letters_that_differ_in_case_are_classes_of_their_own(saved):
    assert saved(arrays(y=list("aA aA "))).load(0, 2).train_y.tolist() == [2, 1, 0] * 2
