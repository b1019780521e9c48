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

from dflsim.report.sheet import rendered
from dflsim.report.style import NothingToPlot
from dflsim.report.tables import latex, text_rows
from dflsim.results.files import locked, table_bytes
from dflsim.results.own_files import FILES, PAGE, ReportFiles

MOST_ROWS = 200
PIXELS_PER_INCH = 120
FILE_KINDS = {"pdf": "PDF", "png": "PNG", "csv": "CSV", "tex": "LaTeX"}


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


def _made(item: Item) -> tuple[dict[str, Any], dict[str, bytes]]:
    """What the template needs, and the item's files by their endings."""
    shown: dict[str, Any] = {"title": item.title, "caption": item.caption}
    try:
        made = item.make()
    except NothingToPlot as reason:
        return shown | {"reason": str(reason)}, {}
    if isinstance(made, Figure):
        files = {ending: rendered(made, ending) for ending in ("pdf", "png")}
        image = base64.b64encode(files["png"]).decode()
        return shown | {"image": image, "width": round(made.get_figwidth() * PIXELS_PER_INCH)}, files
    rows = text_rows(made.head(MOST_ROWS))
    shown |= {"header": list(made.columns), "rows": rows, "more": len(made) - len(rows)}
    return shown, {"csv": table_bytes(made), "tex": latex(made).encode()}


def write_page(folder: Path, contents: Contents) -> Path:
    with locked(folder / FILES):
        own, files = ReportFiles(folder), {}
        sections: dict[str, list[dict[str, Any]]] = {}
        for heading, items in contents.sections.items():
            for item in items:
                (shown, made), links = _made(item), {}
                for ending, data in made.items():
                    links[FILE_KINDS[ending]] = name = own.free_name(f"{FILES}/{item.name}.{ending}")
                    files[name] = data
                sections.setdefault(heading, []).append(shown | {"files": links})
        source = resources.files(__package__).joinpath("page.html.j2").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
            title=folder.resolve().name,
            introduction=contents.introduction,
            warnings=contents.warnings,
            sections=sections,
        )
        name = own.free_name(PAGE)
        own.replace_all(files | {name: page.encode()})
    return folder / name
