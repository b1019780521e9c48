import pytest
import torch

from dflsim.errors import InputError
from dflsim.learning.augmentation import augment
from dflsim.learning.settings import DataSettings


@pytest.mark.parametrize("kinds", [[], ["crop"], ["flip"], ["crop", "flip"]])
def test_a_batch_matches_one_image_at_a_time(kinds):
    generator = torch.Generator().manual_seed(0)
    images, draws = torch.rand(60, 3, 6, 7, generator=generator), torch.rand(60, 3, generator=generator)
    draws[0], draws[1] = 0, 1
    original = images.clone()
    for image, draw, result in zip(images, draws.tolist(), augment(images, kinds, draws), strict=True):
        canvas = torch.full((3, 14, 15), -1.0)
        canvas[:, 4:-4, 4:-4] = image
        top, left = (min(int(9 * each), 8) if "crop" in kinds else 4 for each in draw[:2])
        expected = canvas[:, top : top + 6, left : left + 7]
        assert torch.equal(result, expected.flip(2) if "flip" in kinds and draw[2] < 0.5 else expected)
    assert torch.equal(images, original)


def test_no_value_is_read_on_the_host():
    images = torch.empty(5, 3, 8, 8, device="meta")
    assert augment(images, ["crop", "flip"], torch.empty(5, 3, device="meta")).shape == images.shape


def test_only_images_are_augmented():
    with pytest.raises(InputError, match="only images"):
        DataSettings(dataset="quadratic", augment="flip").shape(3)
