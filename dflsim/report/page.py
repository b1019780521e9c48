"""Writes report.html, and the files of its figures and tables."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from dflsim.report.sheet import save
from dflsim.report.style import NothingToPlot
from dflsim.report.tables import latex, text_rows
from dflsim.results.files import locked, read_json, write_atomically, write_json, write_table

PAGE, FILES, WRITTEN = "report.html", "report", ".written.json"
MOST_ROWS = 200
PIXELS_PER_INCH = 120


@dataclass(frozen=True)
class Item:
    """A figure or a table."""

    name: str
    """Of its files. It never holds a user's text."""
    title: str
    caption: str
    make: Callable[[], Figure | pd.DataFrame]


@dataclass(frozen=True)
class Contents:
    introduction: list[str]
    warnings: list[str]
    sections: dict[str, list[Item]]


def _written(item: Item, folder: Path) -> dict[str, Any]:
    """Writes the item's files, and returns what the template needs."""
    shown: dict[str, Any] = {"title": item.title, "caption": item.caption}
    try:
        made = item.make()
    except NothingToPlot as reason:
        return shown | {"reason": str(reason), "files": {}}
    if isinstance(made, Figure):
        files = {"PDF": f"{item.name}.pdf", "PNG": f"{item.name}.png"}
        for name in files.values():
            save(made, folder / name)
        image = base64.b64encode((folder / files["PNG"]).read_bytes()).decode()
        return shown | {"files": files, "image": image, "width": round(made.get_figwidth() * PIXELS_PER_INCH)}
    files = {"CSV": f"{item.name}.csv", "LaTeX": f"{item.name}.tex"}
    write_table(folder / files["CSV"], made)
    write_atomically(folder / files["LaTeX"], latex(made).encode())
    rows = text_rows(made.head(MOST_ROWS))
    return shown | {"files": files, "header": list(made.columns), "rows": rows, "more": len(made) - len(rows)}


def write_page(folder: Path, contents: Contents) -> Path:
    files = folder / FILES
    with locked(files):
        # Only what an earlier report wrote is ever deleted, so a user's own files here are safe.
        earlier = set(read_json(files / WRITTEN)) if (files / WRITTEN).exists() else set()
        planned = {item.name for items in contents.sections.values() for item in items}
        write_json(files / WRITTEN, sorted(earlier | planned))
        sections = {
            heading: [_written(item, files) for item in items]
            for heading, items in contents.sections.items()
            if items
        }
        source = resources.files(__package__).joinpath("page.html.j2").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
            title=folder.resolve().name,
            introduction=contents.introduction,
            warnings=contents.warnings,
            sections=sections,
            folder=FILES,
        )
        write_atomically(folder / PAGE, page.encode())
        current = {name for items in sections.values() for item in items for name in item["files"].values()}
        for path in list(files.iterdir()):
            ours = path.stem in earlier and path.suffix in (".pdf", ".png", ".csv", ".tex")
            if ours and path.name not in current:
                path.unlink()
        write_json(files / WRITTEN, sorted({Path(name).stem for name in current}))
    return folder / PAGE
