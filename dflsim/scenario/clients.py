"""Data that come divided among clients set the number of nodes, unless the scenario does."""

from contextlib import suppress
from typing import Any

from dflsim.learning.settings import DataSettings
from dflsim.network.topologies import Topology
from dflsim.network.topologies.base import Generated


def with_natural_size(given: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, str] | None]:
    """The scenario with that number filled in, and its section and key if it was.

    This comes before validation, since other keys are checked against the number. What is wrong with
    the keys or the data is left for validation to explain.
    """
    section, key = ("topology", "nodes") if given.get("server") is None else ("server", "clients")
    with suppress(ValueError, TypeError):
        keys = given["server"] if section == "server" else Topology.as_mapping(given.get("topology") or {})
        is_open = isinstance(keys, dict) and keys.get(key) is None
        if is_open and (count := DataSettings.model_validate(given.get("data", {})).natural_clients()):
            sized = keys | {key: count}
            if section == "server" or _takes_any_size(keys, sized):
                return given | {section: sized}, (section, key)
    return given, None


def _takes_any_size(keys: dict[str, Any], sized: dict[str, Any]) -> bool:
    """A topology that has a size of its own, as a file has, is valid as it is and refuses another."""
    try:
        Topology.model_validate(sized)
    except ValueError:
        kind = Topology.kinds.get(keys.get("kind", Topology.default_kind))
        return kind is not None and issubclass(kind, Generated)
    return True
