import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dflsim.errors import InputError
from dflsim.learning.data import Data
from dflsim.learning.settings import DataSettings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def labelled(rows, classes=10):
    inputs, labels = np.zeros((rows, 1), np.float32), np.arange(rows) % classes
    return Data(inputs, labels, inputs, labels)


def split(partition, data, nodes, seed=0, validation=0):
    return DataSettings(partition=partition, validation=validation).split(data, seed, nodes)


def class_counts(partition, data, nodes, seed=0):
    shards = split(partition, data, nodes, seed).shards
    return np.array([np.bincount(data.train_y[shard], minlength=data.shape.outputs) for shard in shards])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    partition=st.sampled_from(["iid", "shards"])
    | st.fixed_dictionaries({"kind": st.just("dirichlet"), "alpha": st.floats(5e-324, 1e9)}),
    nodes=st.integers(1, 300),
    rows=st.integers(600, 900),
    validation=st.sampled_from([0, 0.1, 0.9]),
    seed=st.integers(0, 99),
)
def test_every_row_goes_to_exactly_one_place(partition, nodes, rows, validation, seed):
    parts = split(partition, labelled(rows), nodes, seed, validation)
    assert (len(parts.shards), len(parts.validation)) == (nodes, round(validation * rows))
    everything = np.sort(np.concatenate([*parts.shards, parts.validation]))
    np.testing.assert_array_equal(everything, np.arange(rows), strict=True)


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "shards"])
def test_the_seed_alone_decides(partition):
    first, again, other = (split(partition, labelled(200), 5, seed, 0.2) for seed in (1, 1, 2))
    assert np.array_equal(first.shards[0], again.shards[0])
    assert not np.array_equal(first.shards[0], other.shards[0])
    assert np.array_equal(first.validation, split("iid", labelled(200), 9, 1, 0.2).validation)


def test_iid_sizes_differ_by_one_at_most():
    assert set(class_counts("iid", labelled(1003), 10).sum(1)) == {100, 101}
    assert class_counts("iid", labelled(3), 5).sum(1).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1, 30])
def test_dirichlet_shares_have_the_right_variance(alpha):
    nodes, classes, rows_each = 8, 500, 400
    shares = class_counts(
        {"kind": "dirichlet", "alpha": alpha}, labelled(classes * rows_each, classes), nodes
    )
    expected = (nodes - 1) / (nodes**2 * (nodes * alpha + 1))
    assert (shares / rows_each).var() == pytest.approx(expected, rel=0.08)


def test_dirichlet_favours_no_node_when_classes_are_small():
    sizes = class_counts({"kind": "dirichlet", "alpha": 100}, labelled(1000, 500), 5).sum(1)
    np.testing.assert_allclose(sizes, 200, rtol=0.2)


def test_a_vanishing_alpha_gives_each_class_to_one_node():
    counts = class_counts({"kind": "dirichlet", "alpha": 1e-300}, labelled(1000), 200)
    assert counts.max(0).tolist() == [100] * 10
    assert len(set(counts.argmax(0))) > 5


def test_shards_hold_few_classes():
    counts = class_counts({"kind": "shards", "per_node": 2}, labelled(1000), 10)
    assert counts.sum(1).tolist() == [100] * 10
    assert (counts > 0).sum(1).max() == 2
    with pytest.raises(InputError, match="cannot make 2 shards"):
        DataSettings(partition="shards").shape(1000)


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n2\n1\n",
        "2.000e+00\n0.000e+00\n2.000e+00\n1.000e+00\n",
        "\ufeffOwner\r\n2\r\n0\r\n\r\n2\r\n1\r\n",
        ",node\n0,2\n1,0\n2,2\n3,1\n",
        "Our split\nSample;Client\n3;1\n0;2\n1;0\n2;2\n",
    ],
)
def test_owners_from_a_table(text, tmp_path):
    (tmp_path / "owners.csv").write_text(text, encoding="utf-8")
    shards = split(tmp_path / "owners.csv", labelled(4), 4).shards
    assert [shard.tolist() for shard in shards] == [[1], [3], [0, 2], []]


def test_a_row_listed_twice_is_refused(tmp_path):
    (tmp_path / "owners.csv").write_text("row,node\n0,1\n0,0\n")
    with pytest.raises(InputError, match="row 1 has no owner"):
        split(tmp_path / "owners.csv", labelled(2), 2)


def test_rows_keep_their_owner_when_others_are_held_out(tmp_path):
    np.save(tmp_path / "owners.npy", np.arange(100, dtype=np.uint8) % 3)
    shards = split({"kind": "file", "path": tmp_path / "owners.npy"}, labelled(100), 3, validation=0.3).shards
    assert [set(shard % 3) for shard in shards] == [{0}, {1}, {2}]


@pytest.mark.parametrize(
    ("owners", "cause"),
    [
        (np.zeros(1436), "1,436 owners for 1,437 training rows"),
        (np.arange(1437) % 4, "node 3, but the 3 nodes are numbered 0 to 2"),
        (np.full(1437, -1), "row 0 is -1"),
        (np.full(1437, 0.5), "row 0 is 0.5"),
        (np.full(1437, np.nan), "row 0 is nan"),
        (np.full(1437, None), "not an array of numbers"),
    ],
)
def test_bad_owners_are_refused_before_the_data_are_read(owners, cause, tmp_path):
    np.save(tmp_path / "owners.npy", owners)
    with pytest.raises(InputError, match=rf"owners\.npy: .*{cause}"):
        DataSettings(partition=tmp_path / "owners.npy").shape(3)


@pytest.mark.parametrize(("share", "cause"), [(1e-6, "validate"), (0.99999, "train")])
def test_validation_leaves_rows_on_both_sides(share, cause):
    with pytest.raises(InputError, match=f"none to {cause} on"):
        DataSettings(validation=share).shape(3)
