"""The models that a scenario can name. Each adapts to the shape of the data."""

import inspect
import math
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import ConfigDict, Field, PositiveInt, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema
from torch import nn
lazy from torchvision.models import get_model

from dflsim.components import Component
from dflsim.config import reads
from dflsim.config.fingerprints import fingerprint
from dflsim.errors import InputError, suggestion
from dflsim.learning.data import DataShape
from dflsim.learning.datasets.memory import once
from dflsim.learning.datasets.own import relative_to_scenario
from dflsim.learning.keywords import check_keywords
from dflsim.learning.modules import copy_module
from dflsim.learning.saved import SavedModels

RANDOM_STARTS = ("shared", "independent")


class Model(Component, family="model"):
    """The network that every node trains."""

    default_kind: ClassVar[str] = "mlp"

    init: Literal["shared", "independent"] | Path = "shared"
    """Whether all nodes start from one random model or each from its own; or a file to start from: a run's
    models.safetensors, or one state_dict."""

    @field_validator("init", mode="before")
    @classmethod
    def _a_word_or_a_file(cls, init: Any, info: ValidationInfo) -> Any:
        if not isinstance(init, str | Path) or init in RANDOM_STARTS:
            return init
        path = relative_to_scenario(init, info)
        if not path.exists() and str(init).isalpha():
            raise ValueError(f"unknown choice '{init}'; {suggestion(str(init), RANDOM_STARTS)}")
        if path.is_dir():
            path /= "models.safetensors"
        if not path.is_file():
            raise ValueError(f"no such file: {path}; a run writes its models under record.models: true")
        return path

    def saved(self) -> SavedModels | None:
        """The models that the nodes start from, if they are in a file."""
        path = self.init
        return (
            once(("saved models", path), lambda: SavedModels.read(path)) if isinstance(path, Path) else None
        )

    @property
    def starts_alike(self) -> bool:
        return saved.are_alike if (saved := self.saved()) else self.init == "shared"

    def build(self, shape: DataShape) -> nn.Module:
        """A new module, initialised from torch's current generator, on torch's current device."""
        raise NotImplementedError

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        given = value if isinstance(value, dict) else {"kind": value}
        # Classes and functions are plug-ins. A built module or a partial has no name to be found by.
        if callable(given.get("kind")) and not hasattr(given["kind"], "__qualname__"):
            return {**given, "kind": "python", "factory": given["kind"]}
        return super().from_shorthand(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        return FactoryModel.model_validate({**settings, "factory": target})

    def _image_size(self, shape: DataShape, smallest: int) -> tuple[int, ...]:
        if not shape.images or min(shape.inputs[1:]) < smallest:
            raise InputError(
                f"model: {self.kind} needs images of at least {smallest}x{smallest}, and the data's rows "
                f"have shape {list(shape.inputs)}; use mlp or linear"
            )
        return shape.inputs


class _AsFloat(nn.Module):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.float().flatten(1)


def _flat_inputs(shape: DataShape) -> list[nn.Module]:
    return [_AsFloat() if shape.integer_inputs else nn.Flatten()]


def _dropout(share: float) -> list[nn.Module]:
    return [nn.Dropout(share)] if share else []


class Linear(Model, kind="linear"):
    """One linear layer: softmax regression, for labelled data."""

    def build(self, shape: DataShape) -> nn.Module:
        return nn.Sequential(*_flat_inputs(shape), nn.Linear(math.prod(shape.inputs), shape.outputs))


class MLP(Model, kind="mlp"):
    """Fully connected layers with ReLU."""

    hidden: list[PositiveInt] = Field([32])
    """The width of each hidden layer."""
    norm: Literal["none", "layer", "batch"] = "none"
    """Normalisation before each ReLU, in place of that layer's bias."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Share of the last layer's inputs that is dropped in training."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_width_is_one_layer(cls, hidden: Any) -> Any:
        return [hidden] if type(hidden) is int else hidden

    @field_validator("norm", mode="before")
    @classmethod
    def _null_is_none(cls, norm: Any) -> Any:
        return "none" if norm is None else norm

    def build(self, shape: DataShape) -> nn.Module:
        layers, width = _flat_inputs(shape), math.prod(shape.inputs)
        for hidden in self.hidden:
            layers.append(nn.Linear(width, hidden, bias=self.norm == "none"))
            if self.norm != "none":
                layers.append(nn.LayerNorm(hidden) if self.norm == "layer" else nn.BatchNorm1d(hidden))
            layers.append(nn.ReLU())
            width = hidden
        return nn.Sequential(*layers, *_dropout(self.dropout), nn.Linear(width, shape.outputs))


class LeNet(Model, kind="lenet"):
    """Two pooled 5x5 convolutions of 16 and 32 channels, then 64 hidden units."""

    def build(self, shape: DataShape) -> nn.Module:
        channels, *sides = self._image_size(shape, smallest=4)
        padding = 0 if min(sides) >= 16 else 2  # Unpadded, nothing is left of a smaller image.
        layers: list[nn.Module] = []
        for width in (16, 32):
            layers += [nn.Conv2d(channels, width, 5, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]
            channels, sides = width, [(side + 2 * padding - 4) // 2 for side in sides]
        features = channels * math.prod(sides)
        return nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, shape.outputs)
        )


class LeafCNN(Model, kind="leaf_cnn"):
    """LEAF's network for FEMNIST: two padded, pooled 5x5 convolutions of 32 and 64, then 2,048 units."""

    def build(self, shape: DataShape) -> nn.Module:
        channels, height, width = self._image_size(shape, smallest=4)
        return nn.Sequential(
            *(nn.Conv2d(channels, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(64 * (height // 4) * (width // 4), 2048), nn.ReLU()),
            nn.Linear(2048, shape.outputs),
        )


def _block(channels: int, width: int, bias: bool) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, width, 3, padding=1, bias=bias), nn.BatchNorm2d(width), nn.ReLU()
    )


class _ResidualPair(nn.Module):
    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.pair = nn.Sequential(_block(width, width, bias), _block(width, width, bias))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images + self.pair(images)


class _RectifiedPair(_ResidualPair):
    def __init__(self, width: int, bias: bool) -> None:
        super().__init__(width, bias)
        self.pair.get_submodule("1").register_module("2", nn.Identity())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return super().forward(images).relu()


class DflaaCNN(Model, kind="dflaa_cnn"):
    """The DFL-AA paper's CIFAR-10 network: six 3x3 convolutions with BatchNorm, then 256 hidden units."""

    dropout: float = Field(0.2, ge=0, lt=1)
    """Share of the last layer's inputs that is dropped in training."""
    skip: Literal["after_relu", "before_relu"] = "after_relu"
    """The residual pair is x + relu(f(x)), or relu(x + f(x)) as in the authors' code."""

    def build(self, shape: DataShape) -> nn.Module:
        channels, height, width = self._image_size(shape, smallest=8)
        pair = _ResidualPair if self.skip == "after_relu" else _RectifiedPair
        return nn.Sequential(
            *(_block(channels, 64, bias=False), _block(64, 64, bias=False), nn.MaxPool2d(2)),
            *(_block(64, 128, bias=False), _block(128, 128, bias=False), nn.MaxPool2d(2)),
            *(pair(128, bias=False), nn.MaxPool2d(2)),
            *(nn.AvgPool2d((height // 8, width // 8)), nn.Flatten(), nn.Linear(128, 256), nn.ReLU()),
            *_dropout(self.dropout),
            nn.Linear(256, shape.outputs),
        )


class ResNet9(Model, kind="resnet9"):
    """The SA-PEF paper's CIFAR-10 network: eight 3x3 convolutions with BatchNorm, and a linear layer."""

    dropout: float = Field(0.2, ge=0, lt=1)
    """Share of the last layer's inputs that is dropped in training."""

    def build(self, shape: DataShape) -> nn.Module:
        channels, height, width = self._image_size(shape, smallest=8)
        return nn.Sequential(
            _block(channels, 64, bias=True),
            *(_block(64, 128, bias=True), nn.MaxPool2d(2), _ResidualPair(128, bias=True)),
            *(_block(128, 256, bias=True), nn.MaxPool2d(2)),
            *(_block(256, 512, bias=True), nn.MaxPool2d(2), _ResidualPair(512, bias=True)),
            *(nn.MaxPool2d((height // 8, width // 8)), nn.Flatten()),
            *_dropout(self.dropout),
            nn.Linear(512, shape.outputs),
        )


class ResNet18(Model, kind="resnet18"):
    """torchvision's ResNet-18; up to 64x64, its stem is one 3x3 convolution with no stride or pooling."""

    architecture: ClassVar[str] = "resnet18"

    def build(self, shape: DataShape) -> nn.Module:
        channels, *sides = self._image_size(shape, smallest=1)
        network = get_model(self.architecture, num_classes=shape.outputs)
        if max(sides) <= 64:
            network.conv1, network.maxpool = nn.Conv2d(channels, 64, 3, padding=1, bias=False), nn.Identity()
        else:
            network.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
        return network


class ResNet34(ResNet18, kind="resnet34"):
    """torchvision's ResNet-34, with the same stem as resnet18."""

    architecture: ClassVar[str] = "resnet34"


class _Constant(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.randn(length))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.w.expand(rows.shape[0], -1)


class Vector(Model, kind="vector"):
    """A bare vector w, which is its output for any input. It goes with the quadratic data set."""

    def build(self, shape: DataShape) -> nn.Module:
        if not shape.regression:
            raise InputError(
                "model: vector ignores its inputs, so it cannot classify; use data.dataset: quadratic"
            )
        return _Constant(shape.outputs)


class FactoryModel(Model):
    """A user's class, function or module. Keys other than `init` are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    factory: SkipJsonSchema[Any] = Field(exclude=True, repr=False)
    """An nn.Module, or a class or function that makes one."""

    @model_validator(mode="after")
    def _check_factory(self) -> Self:
        keys = self.model_extra or {}
        if not callable(self.factory):
            raise ValueError(f"{self.kind} is not an nn.Module, or a class or function that makes one")
        if not isinstance(self.factory, nn.Module):
            check_keywords(self.factory, keys, supplied=["shape"])
        elif keys or self.init == "independent":
            setting = next(iter(keys), "init: independent")
            raise ValueError(f"'{setting}' cannot apply to a module that is already built; give its class")
        return self

    def build(self, shape: DataShape) -> nn.Module:
        if isinstance(self.factory, nn.Module):
            return copy_module(self.factory)
        asked = {"shape": shape} if "shape" in inspect.signature(self.factory).parameters else {}
        module = self.factory(**asked, **(self.model_extra or {}))
        if not isinstance(module, nn.Module):
            raise InputError(f"model: {self.kind} returned {type(module).__name__}, not a torch.nn.Module")
        # The factory may hand out one module, or parts of one, again and again.
        return copy_module(module)


class KnownFingerprint(str):
    """A model's fingerprint from the process that planned the run. Pickling may change an object's state."""


class PythonModel(FactoryModel, kind="python"):
    """An nn.Module, or a functools.partial that makes one, given as `model` through the Python API."""

    fingerprint: str = ""
    """A hash of its code and values, filled in by dflsim."""

    @model_validator(mode="before")
    @classmethod
    def _identify(cls, given: dict[str, Any]) -> dict[str, Any]:
        factory = given.get("factory")
        if factory is None:
            raise ValueError(
                "this model was a Python object, which a file cannot hold; "
                "pass the object again, or name it as my_file.py:Name"
            )
        if isinstance(factory, nn.Module):
            factory = copy_module(factory).cpu()  # Later training of the original must not reach the run.
        reads.watch()
        known = given.get("fingerprint")
        digest = str(known) if isinstance(known, KnownFingerprint) else fingerprint(factory)
        return {**given, "factory": factory, "fingerprint": digest}
