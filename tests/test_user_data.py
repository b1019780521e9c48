import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.npyio import NpzFile

from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.arrays import to_data
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets import Dataset, reading_once
from dflsim.learning.settings import DataSettings

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 5, 7), np.uint8)
FEATURES = np.random.default_rng(1).normal(size=(6, 4))
LABELS = np.array([0, 1, 2, 2, 1, 0])


def arrays(x=FEATURES, y=LABELS, **changes):
    return {"train_x": x, "train_y": y, "test_x": x[:3], "test_y": y[:3], **changes}


@pytest.fixture
def saved(tmp_path):
    def save(contents):
        np.savez(tmp_path / "own.npz", **contents)
        return DataSettings.model_validate({"dataset": "own.npz"}, context={"folder": tmp_path})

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
    np.testing.assert_array_equal(to_data(data).train_x, expected, strict=True)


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
    assert settings.shape(2) == settings.load(0, 2).shape == DataShape((4,), 1, 6, 3, regression=True)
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
