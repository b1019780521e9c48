"""The options that make the bundled scenarios the papers' authors' own."""

import json

import numpy as np
import pytest
import torch
from naive.comparison import GOSSIP, SERVER, cases, compare, compressed, method, run
from PIL import Image
from test_datasets import downloads, write_idx  # noqa: F401
from torch import nn
from torchvision import transforms

from dflsim.errors import InputError
from dflsim.learning.data import DataShape, as_inputs
from dflsim.learning.models import DflaaCNN, LeafCNN
from dflsim.learning.normalization import Normalization
from dflsim.learning.settings import DataSettings

pytestmark = pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")

RECOUNTING = method("dflaa", estimate="per_aggregation", beta=0.4, c_min=0.4)
UNEQUAL_PACE = {"nodes.period": [0.4, 2.1, 1, 0.5, 1.7]}
# A shard of two rows has gradients of equal size, and rounding would then decide a top-k.
UNEQUAL_SHARDS = {"data.partition": {"kind": "dirichlet", "alpha": 2}}


@cases(
    dense=RECOUNTING | UNEQUAL_PACE,
    expiring=RECOUNTING | UNEQUAL_PACE | {"aggregator.max_age": 0.8, "link.jitter": 1.5},
    sparse=RECOUNTING | UNEQUAL_PACE | compressed("topk", ratio=0.3),
)
def test_q_hat_at_each_aggregation(overrides):
    compare(GOSSIP, overrides)


def test_the_two_estimates_differ_only_if_a_message_is_not_used_exactly_once():
    def gap(pace):
        models = [
            run(
                GOSSIP, method("dflaa", estimate=each, beta=0.4, c_min=0) | pace | {"channel.loss": 0.2}
            ).models
            for each in ("per_message", "per_aggregation")
        ]
        return (models[0] - models[1]).abs().max()

    assert gap({"nodes.period": 1, "ties": "together"}) < 1e-6
    assert gap(UNEQUAL_PACE) > 1e-3


@cases(
    topk=method("ef_reset", reset_every=2, reset_ratio=0.3) | compressed("topk") | {"model.norm": "batch"},
    rarely_sampled=method("ef_reset", reset_every=3)
    | compressed("topk")
    | {"server.participation": 0.4, "server.rounds": 14, "server.lr": 0.7},
    every_round=method("ef_reset", reset_every=1) | compressed("randk") | {"channel.chunk_bytes": 256},
    sign=method("ef_reset", reset_every=2) | compressed("sign"),
    dense=method("ef_reset", reset_every=2),
)
def test_the_authors_cser(overrides):
    compare(SERVER, overrides | UNEQUAL_SHARDS)


def test_the_authors_cser_is_their_error_feedback_until_its_first_reset():
    def history(aggregator):
        return run(SERVER, aggregator | UNEQUAL_SHARDS | {"eval.every": 1}).history

    resetting = history(method("ef_reset", reset_every=4) | compressed("topk"))
    plain = history(method("fedavg", average="senders") | compressed("topk", "ef"))
    torch.testing.assert_close(resetting[:4], plain[:4])
    assert (resetting[4] - plain[4]).abs().max() > 1e-3


def test_normalization_is_torchvisions():
    pixels, mean, std = (
        np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8),
        (0.1, 0.5, 0),
        (1, 0.2, 3),
    )
    expected = transforms.Normalize(mean, std)(transforms.ToTensor()(Image.fromarray(pixels)))
    rescale = Normalization(mean, std).rescaler(torch.device("cpu"))
    found = rescale(as_inputs(torch.from_numpy(pixels).permute(2, 0, 1)[None]))
    torch.testing.assert_close(found[0], expected)


def test_a_run_trains_and_scores_on_normalized_pixels(tmp_path):
    images = write_idx(tmp_path / "MNIST/raw", rows=8)
    inputs, labels = ((images[:, None] / 255 - 0.13) / 0.31).astype(np.float32), np.arange(8)
    np.savez(
        tmp_path / "own.npz", train_x=inputs, train_y=labels, test_x=inputs[:2], test_y=labels[:2], classes=10
    )
    short = {"duration": 3, "topology.nodes": 2, "train.lr": 0.01, "data.validation": 0.25}
    own = run(GOSSIP, short | {"data.dataset": str(tmp_path / "own.npz")})
    stated = {"kind": "mnist", "mean": 0.13, "std": 0.31}
    published, plain = (
        run(GOSSIP, short | {"data.dataset": each, "data.root": str(tmp_path)}) for each in (stated, "mnist")
    )
    torch.testing.assert_close(published.models, own.models)
    for figure in ("loss", "val_loss"):
        assert published.result.summary[figure] == pytest.approx(own.result.summary[figure], 1e-4)
    assert (plain.models - own.models).abs().max() > 1e-3


@pytest.mark.parametrize("keys", [{"mean": [0.5, 0.5]}, {"std": []}, {"std": 0}, {"mean": float("nan")}])
def test_a_normalization_that_cannot_apply_is_refused(keys):
    with pytest.raises(ValueError, match=next(iter(keys))):
        DataSettings(dataset={"kind": "cifar10", **keys})


def test_the_skip_can_come_before_the_relu():
    module = DflaaCNN(skip="before_relu").build(DataShape((3, 8, 8), 10, 1, 1)).eval()
    pair, images = module[6], torch.randn(2, 128, 4, 4, generator=torch.Generator().manual_seed(0))
    first, first_norm, second, second_norm = (
        each for each in pair.modules() if isinstance(each, nn.Conv2d | nn.BatchNorm2d)
    )
    expected = (second_norm(second(first_norm(first(images)).relu())) + images).relu()
    torch.testing.assert_close(pair(images), expected)


def test_leafs_network_has_its_published_size():
    with torch.device("meta"):
        module = LeafCNN().build(DataShape((1, 28, 28), 62, 1, 1))
    assert sum(each.numel() for each in module.parameters()) == 6_603_710


def write_femnist(checkout, writers=6, rows=20):
    """Every label is its writer's number. Returns the images by writer."""
    folder = checkout / "data/femnist/data/all_data"
    folder.mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (writers, rows, 784), np.uint8)
    for number, group in enumerate(np.array_split(np.arange(writers), 2)):
        users = {
            f"f{at:04}_14": {"x": (images[at] / 255).tolist(), "y": [at] * rows} for at in group.tolist()
        }
        stored = {"users": list(users), "num_samples": [rows] * len(users), "user_data": users}
        (folder / f"all_data_{number}.json").write_text(json.dumps(stored))
    return images


def test_each_node_is_a_writer_drawn_by_the_seed(tmp_path):
    images, drawn = write_femnist(tmp_path), set()
    for seed in range(4):
        settings = DataSettings(dataset="femnist", root=tmp_path)
        data = settings.load(seed, 3)
        writers = []
        for node, shard in enumerate(settings.split(data, seed, 3).shards):
            (writer,) = set(data.train_y[shard])
            tested = data.test_x[data.test_owners == node]
            assert (len(shard), len(tested)) == (18, 2)
            found = {row.tobytes() for row in (*data.train_x[shard], *tested)}
            assert found == {row.tobytes() for row in images[writer]}
            writers.append(writer)
        assert len(data.test_y) == 6
        assert data.shape.outputs == 62
        drawn.add(frozenset(writers))
    assert len(drawn) > 1
    assert all(len(each) == 3 for each in drawn)


def test_femnist_is_found_from_each_folder_of_a_checkout_and_kept_decoded(tmp_path, monkeypatch):
    write_femnist(tmp_path)
    first = DataSettings(dataset="femnist", root=tmp_path).load(0, 4)
    monkeypatch.setattr("dflsim.learning.datasets.memory._loaded", {})
    monkeypatch.setattr("dflsim.learning.datasets.femnist.read_users", None)
    for folder in ("data", "data/femnist", "data/femnist/data", "data/femnist/data/all_data"):
        assert DataSettings(dataset="femnist", root=tmp_path / folder).load(0, 4).digest == first.digest


def test_pooled_writers_are_dealt_out_by_the_partition(tmp_path):
    write_femnist(tmp_path)
    settings = DataSettings(
        dataset={"kind": "femnist", "by_writer": False}, root=tmp_path, partition="shards"
    )
    data = settings.load(0, 3)
    assert len(data.test_y) == 12
    assert [len(set(data.train_y[shard])) for shard in settings.split(data, 0, 3).shards] == [2, 2, 2]


def test_femnist_that_cannot_serve_is_refused(tmp_path):
    settings = DataSettings(dataset="femnist", root=tmp_path)
    with pytest.raises(InputError, match=r"preprocess\.sh"):
        settings.load(0, 3)
    write_femnist(tmp_path)
    with pytest.raises(InputError, match="7 nodes need a writer each"):
        settings.load(0, 7)
    other = tmp_path / "data/femnist/data/all_data/all_data_2.json"
    for x, y, cause in (
        ([255] * 784, 0, "from 0 to 1"),
        ([1] * 784, "a", "whole"),
        ([1] * 784, 62, "outside"),
    ):
        other.write_text(json.dumps({"user_data": {"g": {"x": [x], "y": [y]}}}))
        with pytest.raises(InputError, match=cause):
            settings.load(0, 3)
