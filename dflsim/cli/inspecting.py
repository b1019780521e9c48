"""`dflsim check` and `dflsim list`."""

from dflsim.cli.display import complain, show_table, shown
from dflsim.scenario.bundled import bundled_scenarios
from dflsim.scenario.loading import dump_scenario, read_document
from dflsim.scenario.reference import families, offered_kinds
from dflsim.sweeps.plan import plan_sweep


def check_scenario(name: str, sets: list[str], train: bool) -> None:
    """Prints YAML that can be run, so everything else is a comment."""
    document = read_document(name, sets)
    cells = plan_sweep(document, train).cells
    largest = max((cell.estimate for cell in cells), key=lambda each: each.memory_bytes)
    if document.sweep:
        print(f"# The first run of the sweep: {cells[0].title!r}")
    print(dump_scenario(cells[0].scenario))
    if document.sweep:
        steps = sum(cell.estimate.steps for cell in cells)
        print(f"# {len(cells):,} runs, with {steps:,} steps in all. The largest:")
    print(f"# {largest.nodes:,} nodes, {largest.links:,} links, {largest.parameters:,} parameters")
    print(f"# About {largest.steps:,} steps, in about {shown(largest.memory_bytes, 'bytes')} of memory")
    if shortage := largest.shortage():
        complain("warning", shortage)


def show_choices() -> None:
    examples = []
    for name, path in bundled_scenarios().items():
        first_line = path.read_text(encoding="utf-8").partition("\n")[0]
        examples.append((name, first_line.lstrip("# ") if first_line.startswith("#") else ""))
    show_table(["Scenario", ""], examples)
    print()
    show_table(["Component", "Kinds"], [(each.family, ", ".join(offered_kinds(each))) for each in families()])
