"""One run of a sweep, in a form that can be sent to another process or machine."""

import io
import pickle
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import LazyImportType
from typing import Any

import cloudpickle
import torch

from dflsim.components import Written
from dflsim.config import reads
from dflsim.config.fingerprints import Pinned, imported
from dflsim.config.imports import folder_of
from dflsim.config.ownership import is_users_own
from dflsim.errors import InputError
from dflsim.learning.datasets import reading_once
from dflsim.learning.modules import add_hooks, gradient_hooks
from dflsim.results.sweep import MANIFEST, TABLE
from dflsim.runner.running import run_scenario
from dflsim.scenario.estimate import Estimate
from dflsim.scenario.identity import differences, identity
from dflsim.scenario.loading import load_scenario
from dflsim.scenario.opened import opened_files
from dflsim.scenario.plain import named_plugins, unpacked
from dflsim.scenario.schema import Scenario
from dflsim.sweeps.worker import Outcome


@dataclass(frozen=True, eq=False)
class Job:
    scenario: Scenario
    identity: dict[str, Any]
    folder: Path
    estimate: Estimate
    callbacks: Sequence[Callable[..., Any]]
    planned_at: float = field(default_factory=time.time)

    def unpacked(self) -> tuple[Any, ...]:
        return self.scenario, self.identity, self.callbacks, self.planned_at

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
            packed, data = io.BytesIO(), unpacked(self.scenario, pinned=True)
            _Pickler(packed).dump((data, self._import_folders(), *self.unpacked()[1:]))
            return packed.getvalue()
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the scenario cannot be sent to a worker ({error}); use workers=0") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)

    def _import_folders(self) -> list[Written]:
        """Where the plug-ins' modules are found, in the form that a cluster moves to its copies."""
        codes = (plugin.code for plugin in named_plugins(self.scenario).values() if plugin.code)
        return [
            Written.at(read.module, "import", folder_of(read.module, path))
            for code in codes
            for path, read in code.files_read().items()
            if read.module
        ]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Parameter) and value.requires_grad and (hooks := gradient_hooks(value)):
            plain = torch.nn.Parameter(value.data, value.requires_grad)
            # As state, the hooks may refer back to the parameter.
            return *plain.__reduce_ex__(4)[:2], hooks, None, None, add_hooks
        if isinstance(value, LazyImportType):
            # It cannot be pickled, so what it stands for goes in its place.
            return imported, (imported(value),)
        return super().reducer_override(value)


def run_packed(
    packed: bytes, folder: Path, threads: int | None, relocate: Callable[[Any], Any] = lambda data: data
) -> Outcome:
    def unpack() -> tuple[Any, ...]:
        data, modules, *rest = pickle.loads(packed)
        sys.path += {
            str(module.folder): None for module in relocate(modules) if str(module.folder) not in sys.path
        }
        return load_scenario(relocate(data)), *rest

    return attempt(unpack, folder, threads)


def attempt(prepare: Callable[[], tuple[Any, ...]], folder: Path, threads: int | None) -> Outcome:
    """Runs the unpacked job that `prepare` gives. Only Ctrl-C is raised."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            with reading_once(), reads.ignoring(_results_around(folder)):
                _run_as_planned(folder, threads, *prepare())
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return Outcome(" ".join(cause.split()), traceback.format_exc())
    return Outcome(warnings=[str(each.message) for each in caught if issubclass(each.category, UserWarning)])


def _results_around(folder: Path) -> list[Path]:
    """What the sweep is writing. A callback may read it to show progress."""
    sweep = folder.parent.parent
    return [folder.parent, sweep / MANIFEST, sweep / TABLE] if (sweep / MANIFEST).exists() else [folder]


def _run_as_planned(
    folder: Path,
    threads: int | None,
    scenario: Scenario,
    planned: dict[str, Any],
    callbacks: Sequence[Callable[..., Any]],
    planned_at: float,
) -> None:
    """Refuses inputs that have changed, so that one table never mixes the old with the new."""
    device, train = planned["device"], planned["train"]
    callbacks = [Pinned(*pair) for pair in zip(callbacks, planned["callbacks"], strict=True)]
    # What Python objects have read in the planning process may have nothing to do with this run.
    expected = {name: entry for name, entry in planned["opened"].items() if entry["beside"]}
    if changes := differences(planned | {"opened": expected}, identity(scenario, device, train, callbacks)):
        raise InputError(f"since the sweep started, {'; '.join(changes)}")
    run_scenario(scenario, folder, train=train, device=device, threads=threads, callbacks=callbacks)
    sent = {entry["digest"] for entry in planned["opened"].values()} | {*planned["files"].values()}
    for entry in opened_files(scenario, callbacks, starting=False).values():
        path = Path(entry["path"])
        if entry["digest"] not in sent and path.is_file() and path.stat().st_ctime > planned_at:
            raise InputError(f"since the sweep started, {path}, which its code reads, was edited")
