import functools

import pytest
import torch
from torch import nn

from dflsim.components import plugin_of
from dflsim.errors import InputError
from dflsim.learning.data import DataShape
from dflsim.learning.models import Model

CIFAR = DataShape((3, 32, 32), 10, 1, 1)
FASHION = DataShape((1, 28, 28), 10, 1, 1)
DIGITS = DataShape((1, 8, 8), 10, 1, 1)


def build(model, shape):
    return Model.model_validate(model).build(shape)


def identity(model):
    return Model.model_validate(model).model_dump()


class Scaled(nn.Module):
    def __init__(self, shape, width=3):
        super().__init__()
        self.layer = nn.Linear(shape.inputs[-1], width)


@pytest.mark.parametrize(
    ("model", "shape", "parameters"),
    [
        ("linear", FASHION, 785 * 10),
        ({}, FASHION, 785 * 32 + 33 * 10),
        ({"hidden": [256, 256], "norm": "layer"}, FASHION, 786 * 256 + 258 * 256 + 257 * 10),
        ("lenet", FASHION, 26 * 16 + 401 * 32 + 513 * 64 + 65 * 10),
        ("dflaa_cnn", CIFAR, 9 * (3 * 64 + 64 * 192 + 3 * 128**2) + 2 * 640 + 129 * 256 + 257 * 10),
        ("resnet9", CIFAR, 6_575_370),
        ("resnet18", CIFAR, 11_173_962),
        ("resnet34", CIFAR, 21_282_122),
        ("resnet18", DataShape((3, 224, 224), 1000, 1, 1), 11_689_512),
    ],
)
def test_parameter_counts(model, shape, parameters):
    with torch.device("meta"):
        assert sum(each.numel() for each in build(model, shape).parameters()) == parameters


@pytest.mark.parametrize(
    "model", ["linear", {"norm": "batch"}, "lenet", "leaf_cnn", "dflaa_cnn", "resnet9", "resnet18"]
)
@pytest.mark.parametrize("inputs", [(1, 8, 8), (2, 17, 28)])
def test_models_adapt_to_the_input_and_use_every_parameter(model, inputs):
    module = build(model, DataShape(inputs, 7, 1, 1))
    outputs = module(torch.linspace(-1, 1, 2 * inputs[0] * inputs[1] * inputs[2]).view(2, *inputs))
    assert outputs.shape == (2, 7)
    outputs.sum().backward()
    assert all(each.grad is not None for each in module.parameters())


def test_mlp_layers_come_in_order():
    module = build({"hidden": 4, "norm": "layer", "dropout": 0.1}, DIGITS)
    assert list(map(type, module)) == [nn.Flatten, nn.Linear, nn.LayerNorm, nn.ReLU, nn.Dropout, nn.Linear]


def test_whole_numbers_can_be_features():
    module = build("linear", DataShape((2,), 3, 1, 1, integer_inputs=True))
    assert torch.allclose(module(torch.tensor([[0, 0]]))[0], module[1].bias)


def test_a_vector_is_its_own_output():
    module = build("vector", DataShape((1,), 4, 1, 1, task="regression"))
    assert torch.equal(module(torch.zeros(2, 1)), torch.stack([module.w, module.w]))


@pytest.mark.parametrize(
    ("model", "inputs", "cause"),
    [
        ("lenet", (784,), "needs images"),
        ("resnet9", (1, 7, 9), "at least 8x8"),
        ("vector", (1,), "quadratic"),
    ],
)
def test_a_model_that_cannot_fit_is_refused(model, inputs, cause):
    with pytest.raises(InputError, match=cause):
        build(model, DataShape(inputs, 10, 1, 1))


def test_a_plugin_takes_the_other_keys_and_the_shape_if_it_asks():
    keys = {"kind": "own.py:Scaled", "init": "independent", "width": 5}
    model = Model.from_plugin(Scaled, keys)
    assert model.build(DIGITS).layer.weight.shape == (5, 8)
    assert model.model_dump() == keys
    assert Model.from_plugin(lambda: nn.Linear(2, 3), {"kind": "own.py:f"}).build(DIGITS).out_features == 3
    with pytest.raises(ValueError, match="did you mean 'width'"):
        Model.from_plugin(Scaled, {"kind": "own.py:Scaled", "widht": 5})
    with pytest.raises(InputError, match="returned int"):
        build(lambda: 3, DIGITS)


def test_a_built_module_is_copied():
    original = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    model, before, weight = Model.model_validate(original), identity(original), original[0].weight.clone()
    nn.init.zeros_(original[0].weight)
    nn.init.zeros_(model.build(DIGITS)[0].weight)
    with torch.device("meta"):
        assert model.build(DIGITS)[1].running_mean.shape == (3,)
    assert torch.equal(model.build(DIGITS)[0].weight, weight)
    assert identity(original) != before == identity(model.build(DIGITS))
    with pytest.raises(ValueError, match="already built"):
        Model.model_validate({"kind": original, "init": "independent"})


def test_a_partials_identity_follows_its_arguments():
    narrow, same, wide = (functools.partial(Scaled, width=width) for width in (4, 4, 5))
    assert identity(narrow) == identity(same) != identity(wide)
    assert build(wide, DIGITS).layer.out_features == 5
    with pytest.raises(ValueError, match="pass the object again"):
        Model.model_validate(identity(wide))


def test_classes_and_functions_are_plugins():
    class Own(Model):
        def build(self, shape):
            return nn.Linear(1, shape.outputs)

    def of_width(width):
        return Model.model_validate(lambda: nn.Linear(2, width))

    assert build({"kind": Scaled, "width": 4}, DIGITS).layer.out_features == 4
    assert build({"kind": Own}, DIGITS).out_features == 10
    assert plugin_of(of_width(3)).digest == plugin_of(of_width(3)).digest != plugin_of(of_width(4)).digest
