import gzip
import pickle
import shutil
import struct
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import cifar, mnist, utils

from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.data import DataShape, as_inputs
from dflsim.learning.datasets import memory, published
from dflsim.learning.settings import DataSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*the published set has")

PUBLISHED = {
    "mnist": ((1, 28, 28), 10, 60_000, 10_000),
    "fashion_mnist": ((1, 28, 28), 10, 60_000, 10_000),
    "emnist": ((1, 28, 28), 47, 112_800, 18_800),
    "cifar10": ((3, 32, 32), 10, 50_000, 10_000),
    "cifar100": ((3, 32, 32), 100, 50_000, 10_000),
    "tiny_imagenet": ((3, 64, 64), 200, 100_000, 10_000),
}


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """An empty cache and no network. Gives the addresses that were asked for."""
    asked = []

    def offline(url, *args, **options):
        asked.append(url)
        raise URLError("offline")

    monkeypatch.setenv("DFLSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(published, "DEBIAN_FASHION_MNIST", tmp_path / "fashion-mnist")
    monkeypatch.setattr(memory, "_loaded", {})
    for module in (utils, mnist, cifar):
        monkeypatch.setattr(module, "download_and_extract_archive", offline)
    return asked


def load(dataset, root=None, seed=0, nodes=3):
    return DataSettings(dataset=dataset, root=root).load(seed, nodes)


def write_idx(folder, prefixes=("train", "t10k"), rows=6, seed=0, suffix="", first_label=0):
    """Writes the four files, and returns the training images."""
    folder.mkdir(parents=True, exist_ok=True)
    images = np.random.default_rng(seed).integers(0, 256, (rows, 28, 28), np.uint8)
    labels = np.arange(first_label, first_label + rows, dtype=np.uint8)
    for prefix, count in zip(prefixes, (rows, 2), strict=True):
        for name, array in (("images-idx3", images[:count]), ("labels-idx1", labels[:count])):
            raw = struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
            (folder / f"{prefix}-{name}-ubyte{suffix}").write_bytes(gzip.compress(raw) if suffix else raw)
    return images


def test_pixels_are_scaled_and_other_inputs_are_not():
    assert as_inputs(torch.tensor([0, 51, 255], dtype=torch.uint8)).tolist() == pytest.approx([-1, -0.6, 1])
    for rows in (torch.tensor([300.0]), torch.tensor([7])):
        assert as_inputs(rows) is rows


@pytest.mark.parametrize("name", ["digits", "quadratic", "synthetic"])
def test_the_stated_shape_is_the_loaded_one(name):
    assert DataSettings(dataset=name).shape(3) == load(name).shape


def test_digits_are_scaled_and_tested_on_other_rows():
    data = load("digits")
    assert (data.train_x.min(), data.train_x.max(), data.train_x.dtype) == (-1, 1, np.float32)
    assert not {row.tobytes() for row in data.train_x} & {row.tobytes() for row in data.test_x}


def test_a_quadratic_target_depends_on_its_node_and_the_seed_alone():
    few, many = load("quadratic", nodes=3), load("quadratic", nodes=500)
    assert np.array_equal(few.train_y, many.train_y[:3])
    assert not np.array_equal(few.train_y, load("quadratic", seed=1).train_y)
    assert many.train_y.std() == pytest.approx(1, abs=0.05)
    assert [shard.tolist() for shard in DataSettings(dataset="quadratic").split(few, 0, 3).shards] == [
        [0],
        [1],
        [2],
    ]
    with pytest.raises(ValueError, match="none to hold out"):
        DataSettings(dataset="quadratic", validation=0.5)


@pytest.mark.parametrize(("noise", "low", "high"), [(0.8, 0.95, 1), (1, 0, 0.2)])
def test_synthetic_images_can_be_learnt_unless_they_are_all_noise(noise, low, high):
    data = load(
        {"kind": "synthetic", "image": [3, 15, 17], "train_rows": 500, "test_rows": 200, "noise": noise}
    )
    means = np.stack([data.train_x[data.train_y == label].mean(0) for label in range(10)])
    flipped = data.test_x[:, None, ..., ::-1]
    assert low <= np.mean(((flipped - means) ** 2).sum((2, 3, 4)).argmin(1) == data.test_y) <= high


def test_too_many_synthetic_images_are_refused():
    with pytest.raises(ValueError, match="the limit is"):
        DataSettings(dataset={"kind": "synthetic", "train_rows": 10**9})


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_shape_needs_no_files(name, downloads, tmp_path):
    assert DataSettings(dataset=name).shape(5) == DataShape(*PUBLISHED[name])
    assert not downloads
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_failed_download_says_which_file_goes_where(name, downloads, tmp_path):
    with pytest.raises(InputError) as refusal:
        load(name, tmp_path)
    advice = str(refusal.value).partition(". Put ")[2]
    assert downloads[0] in advice
    assert f" in {tmp_path}" in advice
    assert "\n" not in str(refusal.value)


def test_a_download_is_made_once(monkeypatch):
    calls = []

    def download(url, download_root, **options):
        calls.append(url)
        write_idx(Path(download_root))

    monkeypatch.setattr(mnist, "download_and_extract_archive", download)
    assert load("mnist").train_y.tolist() == load("mnist").train_y.tolist() == list(range(6))
    assert len(calls) == 4


@pytest.mark.parametrize(("name", "title"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")])
def test_a_torchvision_folder_reads_as_torchvision_reads_it(name, title, tmp_path):
    write_idx(tmp_path / "data" / title / "raw")
    settings = DataSettings.model_validate({"dataset": name, "root": "data"}, context={"folder": tmp_path})
    with pytest.warns(ScenarioWarning, match="6 training and 2 test rows"):
        data = settings.load(0, 3)
    assert np.array_equal(data.train_x[:, 0], getattr(mnist, title)(tmp_path / "data").data)
    assert data.shape == DataShape((1, 28, 28), 10, 6, 2)
    assert (data.train_x.dtype, data.test_y.dtype) == (np.uint8, np.int64)


def test_debians_fashion_mnist_is_used_but_never_taken_for_mnist(tmp_path):
    images = write_idx(tmp_path / "fashion-mnist", suffix=".gz")
    assert np.array_equal(load("fashion_mnist").train_x[:, 0], images)
    with pytest.raises(InputError, match="mnist is not in"):
        load("mnist", tmp_path / "fashion-mnist")


def test_emnist_is_upright_and_its_letters_count_from_zero(tmp_path):
    prefixes = ("emnist-letters-train", "emnist-letters-test")
    images = write_idx(tmp_path / "EMNIST/raw", prefixes, first_label=1)
    data = load({"kind": "emnist", "split": "letters"}, tmp_path)
    assert np.array_equal(data.train_x[2, 0], images[2].T)
    assert (data.train_y.tolist(), data.shape.outputs) == (list(range(6)), 26)


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_is_read_only_if_its_checksums_hold(name, key, tmp_path, monkeypatch):
    source = getattr(cifar, name.upper())
    folder = tmp_path / source.base_folder
    folder.mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    for file, _ in source.train_list + source.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": pixels, key: [3, 7]}))
    (folder / source.meta["filename"]).write_bytes(pickle.dumps({source.meta["key"]: []}))
    with pytest.raises(InputError, match="not the published files"):
        load(name, tmp_path)
    monkeypatch.setattr(cifar, "check_integrity", lambda path, md5: True)
    data = load(name, tmp_path)
    assert np.array_equal(data.test_x, pixels.reshape(2, 3, 32, 32))
    assert data.train_y.tolist() == [3, 7] * len(source.train_list)


@pytest.mark.parametrize("val_folder", ["images", "n02"])
def test_tiny_imagenet(val_folder, tmp_path):
    folder = tmp_path / "tiny-imagenet-200"
    for name, mode, colour in [
        ("train/n02/images/n02_0.JPEG", "RGB", (200, 100, 0)),
        ("train/n01/images/n01_0.JPEG", "L", 50),
        (f"val/{val_folder}/val_0.JPEG", "L", 150),
    ]:
        (folder / name).parent.mkdir(parents=True)
        Image.new(mode, (64, 64), colour).save(folder / name)
    (folder / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t0\t63\t63\n")
    data = load("tiny_imagenet", tmp_path)
    np.testing.assert_allclose(data.train_x.mean((2, 3)), [[50, 50, 50], [200, 100, 0]], atol=3)
    assert (data.train_y.tolist(), data.test_y.tolist()) == ([0, 1], [1])


def test_files_are_decoded_once_and_never_served_stale(tmp_path, monkeypatch):
    first, second = write_idx(tmp_path / "a/MNIST/raw"), write_idx(tmp_path / "b/MNIST/raw", seed=1)
    assert load("mnist", tmp_path / "a") is load("mnist", tmp_path / "a")
    assert np.array_equal(load("mnist", tmp_path / "b").train_x[:, 0], second)
    memory._loaded.clear()
    with monkeypatch.context() as patch:
        patch.delattr(published, "_read_idx")
        assert np.array_equal(load("mnist", tmp_path / "a").train_x[:, 0], first)
    edited = write_idx(tmp_path / "a/MNIST/raw", rows=7, seed=2)
    assert np.array_equal(load("mnist", tmp_path / "a").train_x[:, 0], edited)
    load("mnist", tmp_path / "b")
    assert len(memory._loaded) == memory.KEPT_IN_MEMORY


def test_a_damaged_cache_is_made_again(tmp_path):
    images = write_idx(tmp_path / "MNIST/raw")
    load("mnist", tmp_path)
    (cached,) = (tmp_path / "cache").glob("*.npz")
    cached.write_bytes(cached.read_bytes()[:999])
    memory._loaded.clear()
    assert np.array_equal(load("mnist", tmp_path).train_x[:, 0], images)


def test_wrong_files_and_folders_are_refused(tmp_path):
    write_idx(tmp_path / "MNIST/raw", first_label=20)
    with pytest.raises(InputError, match="outside mnist's 10 classes"):
        load("mnist", tmp_path)
    file = tmp_path / "MNIST/raw/train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="train-images-idx3-ubyte: not a whole IDX file"):
        load("mnist", tmp_path)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="set DFLSIM_CACHE"):
        load("mnist", tmp_path)
    with pytest.raises(ValueError, match="no such folder"):
        load("mnist", tmp_path / "nowhere")


def test_contents_follow_the_rows_and_not_the_files(tmp_path, downloads, monkeypatch):
    def contents(root):
        return DataSettings(dataset="mnist", root=root).contents(0, 3)

    assert contents(tmp_path) is contents(None) is None
    write_idx(tmp_path / "a/MNIST/raw")
    write_idx(tmp_path / "cache/downloads/MNIST/raw", suffix=".gz")
    first = contents(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "b")
    assert first == contents(tmp_path / "b") == contents(None)
    write_idx(tmp_path / "b/MNIST/raw", seed=1)
    assert contents(tmp_path / "b") not in (first, None)
    monkeypatch.delattr(published, "_read_idx")
    assert contents(None) == first
    assert not downloads
    assert {DataSettings(dataset=name).contents(0, 3) for name in ("digits", "quadratic", "synthetic")} == {
        ""
    }


@pytest.mark.parametrize("partition", ["iid", "shards", {"kind": "dirichlet", "alpha": 0.05}])
@pytest.mark.parametrize("dataset", ["digits", "synthetic", "mnist"])
def test_samples_are_those_of_the_real_split(dataset, partition, tmp_path):
    write_idx(tmp_path / "MNIST/raw", rows=10)
    settings = DataSettings(dataset=dataset, root=tmp_path, partition=partition, validation=0.2)
    samples = settings.samples(4, 3)
    assert samples == [len(shard) for shard in settings.split(settings.load(4, 3), 4, 3).shards]


def test_samples_download_nothing(downloads):
    assert DataSettings(dataset="cifar10", validation=0.1).samples(0, 7) == [6429] * 4 + [6428] * 3
    assert DataSettings(dataset="cifar10", partition="dirichlet").samples(0, 7) is None
    assert DataSettings(dataset="quadratic").samples(0, 3) == [1, 1, 1]
    assert not downloads


def write_tiny_imagenet(folder):
    names = [f"train/{kind}/images/{kind}_{at}.JPEG" for kind in ("n01", "n02") for at in range(2)]
    for name in [*names, "val/images/val_0.JPEG", "val/images/val_1.JPEG"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 64)).save(folder / name)
    for kind in ("n01", "n02"):
        (folder / f"train/{kind}/{kind}_boxes.txt").write_text(f"{kind}_0.JPEG\t0\n{kind}_1.JPEG\t0\n")
    (folder / "wnids.txt").write_text("n01\nn02\n")
    (folder / "val/val_annotations.txt").write_text("val_0.JPEG\tn01\nval_1.JPEG\tn01\n")


@pytest.mark.parametrize(
    "lost", ["train/n02", "train/n02/images/n02_1.JPEG", "train/n02/n02_boxes.txt", "val/images/val_1.JPEG"]
)
def test_a_half_unzipped_tiny_imagenet_is_refused(lost, tmp_path, downloads):
    write_tiny_imagenet(tmp_path / "tiny-imagenet-200")
    assert load("tiny_imagenet", tmp_path).shape.train_rows == 4
    (tmp_path / "tiny-imagenet-200" / lost).rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=f"incomplete: {Path(lost).name} is missing"):
        load("tiny_imagenet", tmp_path)
    assert not downloads


def test_a_download_of_tiny_imagenet_that_was_cut_short_is_unzipped_again(tmp_path, downloads):
    write_tiny_imagenet(tmp_path / "cache/downloads/tiny-imagenet-200")
    with pytest.raises(InputError, match="download failed"):
        load("tiny_imagenet")
    assert len(downloads) == 1
