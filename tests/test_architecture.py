import ast
import doctest
import re
from pathlib import Path

import dflsim
from dflsim.methods.compression import theory

PACKAGE = Path(dflsim.__file__).parent

LAYERS = [
    *("version", "errors", "core", "config", "components", "network", "learning", "methods", "engine"),
    *("compute", "scenario", "results", "measure", "runner", "report", "sweeps", "api", "cli"),
    *("__main__", "__init__"),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module == "dflsim":
            yield from (alias.name for alias in node.names if alias.name in LAYERS)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("dflsim."):
            yield node.module.split(".")[1]


def test_imports_run_one_way():
    upward = [
        (str(path.relative_to(PACKAGE)), imported)
        for path in PACKAGE.rglob("*.py")
        for imported in imported_layers(path)
        if LAYERS.index(imported) > LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_the_engine_and_the_compute_name_no_method():
    kinds = {*dflsim.Aggregator.kinds, *dflsim.Compressor.kinds} - {"none", "local", "sign"}
    for path in [*PACKAGE.glob("engine/*.py"), *PACKAGE.glob("compute/**/*.py")]:
        assert not kinds & set(re.findall(r"\w+", path.read_text("utf-8").lower())), path


def test_the_examples_in_docstrings():
    outcome = doctest.testmod(theory)
    assert outcome.attempted
    assert not outcome.failed
