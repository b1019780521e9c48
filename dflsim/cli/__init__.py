"""The `dflsim` command. Its imports are lazy, so that `--help` is quick."""

import functools
import json
import signal
import sys
import warnings
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dflsim.errors import InputError
from dflsim.version import VERSION
lazy from dflsim import report
lazy from dflsim.api import load
lazy from dflsim.cli.display import WarningLines, complain
lazy from dflsim.cli.graphs import show_topology
lazy from dflsim.cli.inspecting import check_scenario, show_choices
lazy from dflsim.cli.running import list_runs, run_all, run_once
lazy from dflsim.scenario.bundled import copy_example
lazy from dflsim.scenario.reference import json_schema, reference_page

app = typer.Typer(
    help="Simulate decentralized federated learning over lossy links. Start with: dflsim run quickstart",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A YAML file, or a name from `dflsim list`.")
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a setting: channel.loss=0.3.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go. Default: under runs/.")]
NoTrain = Annotated[bool, typer.Option("--no-train", help="Simulate the network alone.")]
DeviceName = Annotated[Device, typer.Option(help="auto uses CUDA wherever it is present.")]


def command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a command whose warnings and expected failures each take one line."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def guarded(**options: Any) -> None:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("always", UserWarning)
                    warnings.showwarning = WarningLines()
                    function(**options)
            except BrokenPipeError:
                raise
            except (InputError, OSError) as error:
                complain("error", str(error))
                bad_path = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
                raise typer.Exit(2 if isinstance(error, (InputError, *bad_path)) else 1) from None
            except KeyboardInterrupt:
                complain("interrupted", "the same command goes on from here")
                raise typer.Exit(130) from None

        return app.command(name)(guarded)

    return register


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dflsim {VERSION}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print it and exit.")
    ] = False,
) -> None:
    pass


@command("run")
def run(
    scenario: ScenarioName,
    sets: Sets = None,
    out: Out = None,
    no_train: NoTrain = False,
    device: DeviceName = Device.auto,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: one a core.")] = None,
) -> None:
    """Run a scenario once, or resume it."""
    run_once(scenario, sets or [], out, not no_train, device.value, threads)


@command("sweep")
def sweep(
    scenario: ScenarioName,
    sets: Sets = None,
    out: Out = None,
    no_train: NoTrain = False,
    device: DeviceName = Device.auto,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Local processes; 0 uses this one. Default: one a core or GPU.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop a run that takes longer; the others go on.")
    ] = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Validate and list the runs; start none.")
    ] = False,
) -> None:
    """Run what is missing of a sweep, and write its report."""
    if only_list:
        list_runs(scenario, sets or [], not no_train)
    elif not run_all(scenario, sets or [], out, not no_train, device.value, workers, scheduler, time_limit):
        raise typer.Exit(1)


@command("report")
def write_report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a sweep's folder.")],
) -> None:
    """Write report.html, with its figures and tables."""
    load(folder)
    print(report.write_report(folder))


@command("check")
def check(scenario: ScenarioName, sets: Sets = None, no_train: NoTrain = False) -> None:
    """Validate a scenario; print it in full, with its memory and work."""
    check_scenario(scenario, sets or [], not no_train)


@command("topology")
def topology(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A graph file or a scenario.")],
    sets: Sets = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the graph.")] = None,
) -> None:
    """Describe a graph: size, degrees, connectivity, loss and spectral gap."""
    show_topology(file, sets or [], as_json, plot)


@command("list")
def list_choices() -> None:
    """List the bundled scenarios and every kind of component."""
    show_choices()


@command("init")
def init(example: Annotated[str, typer.Argument(help="A name from `dflsim list`.")] = "quickstart") -> None:
    """Copy a bundled scenario here, with the files that it names."""
    scenario, *others = copy_example(example, Path())
    print(f"Wrote {', '.join(map(str, [scenario, *others]))}. Next: dflsim check {scenario}")


@command("schema")
def schema(
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the scenario reference instead.")
    ] = False,
) -> None:
    """Print the scenario file's JSON Schema, for editors."""
    sys.stdout.write(reference_page() if markdown else json.dumps(json_schema(), indent=2) + "\n")


def main() -> None:
    # A batch system ends a job with SIGTERM, which should leave a checkpoint just as Ctrl-C does.
    # A script's background job starts with SIGINT ignored, and would then ignore both.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    app(prog_name="dflsim")
