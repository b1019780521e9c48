"""Runs the commands and code in the manual, page by page, each in an empty folder."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from dflsim.cli import main
from dflsim.sweeps import running

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "topologies/README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_command(line, monkeypatch):
    words = shlex.split(line, comments=True)
    if not words:
        return
    assert words[0] == "dflsim", f"only dflsim commands can be run from an sh block: {line}"
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code, line


@pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("^```(sh|python)$", page.read_text("utf-8"), re.M)],
    ids=lambda page: page.stem,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Starting workers and drawing reports have tests of their own, and would take most of the time here.
    monkeypatch.setattr(running, "run_in_workers", lambda ledger, *_: running.run_here(ledger))
    if page.stem != "reports":
        monkeypatch.setattr("dflsim.report.write_report", lambda folder: folder)
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# file: (\S+)\n", text):
            Path(named[1]).write_text(text[named.end() :], "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), vars(script))
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line, monkeypatch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text("utf-8"))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
