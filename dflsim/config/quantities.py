"""Per-node and per-link quantities: a number, a list, or a distribution that is drawn once for each."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema
from scipy import special

from dflsim.core.streams import uniforms
from dflsim.errors import InputError, suggestion

Quantity = float | list[float] | dict[str, Any]

DISTRIBUTIONS = {
    "uniform": "[low, high]",
    "loguniform": "[low, high]",
    "choice": "[value, ...]",
    "normal": "[mean, deviation]",
    "lognormal": "[median, sigma]",
    "exponential": "mean",
}


def draw(quantity: Quantity, seed: int, name: str, keys: NDArray[np.int64]) -> NDArray[np.float64]:
    """A value for each node or link in `keys`. `name` is the quantity's key in the scenario."""
    if isinstance(quantity, dict):
        return _quantile(quantity, uniforms(seed, name, keys))
    if isinstance(quantity, list) and len(quantity) != len(keys):
        raise InputError(f"{name}: the list has {len(quantity)} values for {len(keys)} nodes")
    return np.broadcast_to(np.asarray(quantity, float), len(keys)).copy()


def _quantile(distribution: dict[str, Any], share: NDArray[np.float64]) -> NDArray[np.float64]:
    match next(iter(distribution.items())):
        case "choice", values:
            return np.asarray(values, float)[(share * len(values)).astype(int)]
        case "uniform", [low, high]:
            return low + share * (high - low)
        case "loguniform", [low, high]:
            return low * (high / low) ** share
        case "normal", [mean, deviation]:
            return mean + deviation * special.ndtri(share)
        case "lognormal", [median, sigma]:
            return median * np.exp(sigma * special.ndtri(share))
        case _, mean:
            return -mean * np.log1p(-share)
    raise AssertionError(distribution)


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not math.isfinite(value):
        raise ValueError(f"expected a number, not {value!r}")
    return float(value)


def _distribution(value: dict[str, Any]) -> dict[str, Any]:
    if len(value) != 1:
        raise ValueError("a distribution has one key, such as {uniform: [0.5, 2]}")
    ((name, given),) = value.items()
    if name not in DISTRIBUTIONS:
        raise ValueError(f"unknown distribution '{name}'; {suggestion(str(name), DISTRIBUTIONS)}")
    if name == "exponential":
        return {name: _number(given)}
    numbers = [_number(each) for each in given] if isinstance(given, list | tuple) else []
    match name, numbers:
        case ("choice", [_, *_]):
            return {name: numbers}
        case ("uniform" | "loguniform", [low, high]) if low <= high and (name == "uniform" or low > 0):
            return {name: numbers}
        case ("normal" | "lognormal", [_, spread]) if spread >= 0:
            return {name: numbers}
    raise ValueError(f"expected {{{name}: {DISTRIBUTIONS[name]}}}, not {given!r}")


class Within:
    """Annotates a quantity with the range that each of its values must lie in."""

    def __init__(self, low: float, high: float, wording: str, lists: bool = False) -> None:
        self.low, self.high, self.wording, self.lists = low, high, wording, lists

    def _validate(self, value: Any) -> Quantity:
        quantity: Quantity
        if isinstance(value, dict):
            quantity = _distribution(value)
            ((name, given),) = quantity.items()
            bounded = name in ("choice", "uniform", "loguniform")
            extremes = given if bounded else _quantile(quantity, np.array([1e-6, 1 - 1e-9])).tolist()
        elif isinstance(value, list | tuple | np.ndarray):
            if not self.lists:
                raise ValueError("a list is for nodes only; give each link its value in a links file")
            quantity = extremes = [_number(each) for each in value]
        else:
            quantity = _number(value)
            extremes = [quantity]
        for extreme in extremes:
            if not self.low <= extreme <= self.high:
                found = "and this distribution can give" if isinstance(value, dict) else "not"
                raise ValueError(f"must be {self.wording}, {found} {extreme:g}")
        return quantity

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        distribution = {"type": "object", "propertyNames": {"enum": list(DISTRIBUTIONS)}, "maxProperties": 1}
        per_node = [{"type": "array", "items": {"type": "number"}}] if self.lists else []
        return {"anyOf": [{"type": "number"}, distribution, *per_node]}


MAX_SECONDS = 1e9
"""Sums of a few such times still fit 64 bits of nanoseconds."""

LinkShare = Annotated[Quantity, Within(0, 1, "a share from 0 to 1 (30% is 0.3)")]
LinkSeconds = Annotated[Quantity, Within(0, MAX_SECONDS, "0 to 1e9 seconds")]
NodeSeconds = Annotated[Quantity, Within(1e-9, MAX_SECONDS, "above 0 (1e-9 to 1e9 seconds)", lists=True)]
