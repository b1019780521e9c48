"""When a run can be continued past its end, so that it equals one that was asked to be longer at first."""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dflsim.core.messages import nanoseconds
from dflsim.core.window import Terms, Window
from dflsim.learning.training import Linear
from dflsim.network.channels import Replay
from dflsim.network.network import Network
from dflsim.network.topologies.changing import Changing

if TYPE_CHECKING:
    from dflsim.scenario.schema import Scenario


def obstacles(scenario: Scenario) -> Iterator[str]:
    """The built-in settings under which the first part of a run depends on its length."""
    end, every = scenario.server.rounds if scenario.server else scenario.duration or 0, scenario.eval.every
    if every is None or nanoseconds(end) % nanoseconds(every):
        yield f"it needs an eval.every that divides {end:g}, so that a longer run evaluates at the same times"
    if isinstance(scenario.train.schedule, Linear):
        yield f"a {scenario.train.schedule.kind} schedule is stretched over the run; use constant or step"
    if isinstance(getattr(scenario.compression.feedback, "alpha", None), dict):
        yield "a schedule for alpha is stretched over the run"
    if isinstance(scenario.topology, Changing):
        yield "which nodes ever meet, and so have a link, depends on the duration"
    if isinstance(scenario.channel, Replay):
        yield "a replayed link's mean loss depends on the duration"


def with_end_of(stored: dict[str, Any], identity: dict[str, Any]) -> dict[str, Any] | None:
    """`identity` cut back to the end of a stored run, if that is earlier."""
    old, new = stored["scenario"], identity["scenario"]
    if old.get("server") and new["server"] and old["server"]["rounds"] < new["server"]["rounds"]:
        return identity | {"scenario": new | {"server": new["server"] | {"rounds": old["server"]["rounds"]}}}
    if old.get("duration") and new["duration"] and old["duration"] < new["duration"]:
        return identity | {"scenario": new | {"duration": old["duration"]}}
    return None


class Numbers:
    """A digest of every rate and weight so far, which shows whether a user's code heeds the run's length."""

    def __init__(self, network: Network) -> None:
        self._digest = hashlib.sha256(network.loss.tobytes())

    def observe(self, window: Window) -> None:
        arguments = [argument for calls in window.calls for argument in calls.arguments]
        for each in (window.trainings.rates, window.mixes.terms, *arguments):
            if isinstance(each, Terms | np.ndarray):
                self._digest.update((each.weights if isinstance(each, Terms) else each).tobytes())

    def hexdigest(self) -> str:
        return self._digest.hexdigest()
