"""Identities that earlier releases stored, in today's terms.

A key that a stored run lacks did not exist yet, and is taken to have had today's default. Only a key
whose default is not what older runs did needs an entry in `MEANT`, and a test asks for one when a default
changes.
"""

from collections.abc import Callable
from typing import Any

FORMAT = 2
_PARTS = {"scenario": dict, "files": dict, "plugins": dict, "callbacks": list, "device": str, "train": bool}
_SINCE_FORMAT_2 = {"format": int, "fixes": list, "opened": dict, "data": object, "weights": object}


def _weighting(scenario: dict[str, Any]) -> str:
    return "equal" if scenario["server"] else "samples"


MEANT: dict[str, Callable[[dict[str, Any]], Any]] = {
    "aggregator[fedavg].weighting": _weighting,
    "aggregator[balanced].aoi": lambda _: True,
}
"""The value that a key had before it existed, given the stored scenario. A kind is in brackets."""


def deciding(scenario: dict[str, Any]) -> dict[str, Any]:
    """Without `compute.cuda_graphs`: a graph is used only once it has agreed with the plain call."""
    return scenario | {
        "compute": {key: each for key, each in scenario["compute"].items() if key != "cuda_graphs"}
    }


def is_identity(stored: Any) -> bool:
    if not isinstance(stored, dict):
        return False
    parts = _PARTS | _SINCE_FORMAT_2 if "format" in stored else _PARTS
    return all(part in stored and isinstance(stored[part], parts[part]) for part in parts)


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The identity with every part of today's format. `unrecorded` names what it cannot vouch for."""
    if "format" in stored:
        return stored
    scenario = stored["scenario"]
    unrecorded = [f"the code of {key}" for key in stored["plugins"]]
    if scenario["model"]["kind"] == "python":
        unrecorded.append("the Python object given as model")
    if stored["callbacks"]:
        unrecorded.append("the callbacks")
    if scenario["data"]["root"] is not None and stored["train"]:
        unrecorded.append("the files under data.root")
    train = scenario["train"] | {"optimizer": {"kind": scenario["train"]["optimizer"]}}
    return stored | {
        "scenario": deciding(scenario | {"train": train}),
        "format": FORMAT,
        "fixes": [],
        "data": None,
        "weights": None,
        "opened": {},
        "unrecorded": unrecorded,
    }
