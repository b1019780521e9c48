"""The report as Chromium shows and prints it."""

import html
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from report_samples import made_up_sweep

from dflsim.report.contents import contents
from dflsim.report.names import LOWER_IS_BETTER
from dflsim.report.page import write_page
from dflsim.report.study import Study

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("pdftotext")), reason="needs chromium and pdftotext"
)

AXES = {
    "channel.loss": [0, 0.1, 0.2, 0.3, 0.4, 0.5],
    "aggregator": ["dflaa", "soft_dsgd", "swift", "ad_psgd", "a_name_of_ones_own_that_is_far_too_long" * 2],
}
FIGURES = ["accuracy", *[name for name in LOWER_IS_BETTER if not name.endswith("_to_target")][:17]]
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

MEASURE = """<script>
onload = () => document.body.textContent = JSON.stringify(Array.from(frames, view => {
  const page = view.document, cells = [...page.querySelectorAll("td")];
  const isLabelled = cell => cell.closest("table").tHead.offsetHeight > 0
    || view.getComputedStyle(cell, "::before").content.includes(cell.dataset.label);
  return {
    cells: cells.length,
    outside: cells.filter(cell => cell.getBoundingClientRect().right > view.innerWidth).length,
    unlabelled: cells.filter(cell => !isLabelled(cell)).length,
    scrolls: page.documentElement.scrollWidth > view.innerWidth,
  };
}));
</script>"""


def chromium(page, *options):
    flags = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={page.parent / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, *OFFLINE, *options, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The page of a sweep's 30 rows of 18 means, and those means. Made-up runs have no nodes to draw."""
    folder, draws = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    sweep = made_up_sweep(folder, AXES, [0, 1], lambda *_: {name: draws.random() for name in FIGURES})
    with patch.object(Study, "own_figures", []):
        whole = contents(sweep)
    items = {item.name: item for items in whole.sections.values() for item in items}
    kept = [items[name] for name in ("main", "final-axis-1", "means")]
    cells = [cell.text for row in items["means"].make().rows for cell in row[2:]]
    assert len(cells) == 30 * 18
    return write_page(folder, replace(whole, sections={"Summary": kept})), cells


def test_a_printed_report_of_30_rows_holds_every_cell(report):
    page, cells = report
    chromium(page, f"--print-to-pdf={page.with_suffix('.pdf')}", "--no-pdf-header-footer")
    text = subprocess.check_output(["pdftotext", "-layout", page.with_suffix(".pdf"), "-"], encoding="utf-8")
    printed = re.findall(r"[\d.]+ ± [\d.]+", re.sub(" +", " ", text))
    assert not Counter(cells) - Counter(printed)


def test_every_cell_is_in_sight_with_its_label_on_a_laptop_a_tablet_and_a_phone(report):
    page, cells = report
    source = html.escape(page.read_text("utf-8"))
    frames = "".join(f'<iframe width="{width}" srcdoc="{source}"></iframe>' for width in (1280, 768, 360))
    (screens := page.with_name("screens.html")).write_text(
        f'<meta charset="utf-8">{MEASURE}{frames}', "utf-8"
    )
    found = json.loads(re.search("<body>(.*)</body>", chromium(screens, "--dump-dom"))[1])
    assert found == [{"cells": len(cells) + 30, "outside": 0, "unlabelled": 0, "scrolls": False}] * 3
