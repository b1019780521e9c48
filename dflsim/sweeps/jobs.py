"""One run of a sweep, in a form that can be sent to another process or machine."""

import pickle
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from dflsim.config.fingerprints import is_users_own
from dflsim.errors import InputError
from dflsim.runner.running import run_scenario
from dflsim.scenario.estimate import Estimate
from dflsim.scenario.identity import differences, identity
from dflsim.scenario.loading import load_scenario
from dflsim.scenario.plain import unpacked
from dflsim.scenario.schema import Scenario
from dflsim.sweeps.worker import Outcome


@dataclass(frozen=True, eq=False)
class Job:
    scenario: Scenario
    identity: dict[str, Any]
    folder: Path
    estimate: Estimate
    callbacks: Sequence[Callable[..., Any]]

    def unpacked(self) -> tuple[Any, ...]:
        return self.scenario, self.identity, self.callbacks

    def packed(self) -> bytes:
        """The user's own classes and functions go by value: a worker may have no file to import them from."""
        registered = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in list(sys.modules.items())
            if is_users_own(name) and getattr(module, "__name__", None) == name and name not in registered
        ]
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            return cloudpickle.dumps((unpacked(self.scenario, pinned=True), self.identity, self.callbacks))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the scenario cannot be sent to a worker ({error}); use workers=0") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


Finished = Callable[[Job, Outcome], None]


def run_packed(
    packed: bytes, folder: Path, threads: int | None, relocate: Callable[[Any], Any] = lambda data: data
) -> Outcome:
    def unpack() -> tuple[Any, ...]:
        data, planned, callbacks = pickle.loads(packed)
        return load_scenario(relocate(data)), planned, callbacks

    return attempt(unpack, folder, threads)


def attempt(prepare: Callable[[], tuple[Any, ...]], folder: Path, threads: int | None) -> Outcome:
    """Runs the scenario, identity and callbacks that `prepare` gives. Only Ctrl-C is raised."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            scenario, planned, callbacks = prepare()
            device, train = planned["device"], planned["train"]
            if changes := differences(planned | {"callbacks": []}, identity(scenario, device, train)):
                raise InputError(f"since the sweep started, {'; '.join(changes)}")
            run_scenario(scenario, folder, train=train, device=device, threads=threads, callbacks=callbacks)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return Outcome(" ".join(cause.split()), traceback.format_exc())
    return Outcome(warnings=[str(each.message) for each in caught if issubclass(each.category, UserWarning)])
