"""Writes report.html, and the files of its figures and tables."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2
import pandas as pd

from dflsim.report.motion import DOTS_PER_INCH, INCHES, Film
from dflsim.report.names import NothingToPlot
from dflsim.report.sheet import Plot, rendered
from dflsim.report.tables import Table
from dflsim.results.files import locked, table_bytes
from dflsim.results.own_files import FILES, PAGE, ReportFiles

MOST_ROWS = 200
PIXELS_PER_INCH = 132
DOWNLOADS = {".pdf": "application/pdf", ".csv": "text/csv", ".tex": "application/x-tex"}
"""The files that the page holds inside itself, beside the pictures that it shows."""


@dataclass(frozen=True)
class Item:
    """A figure or a table."""

    name: str
    """Of its files. It never holds a user's text."""
    title: str
    caption: str
    make: Callable[[], Plot | Film | Table | pd.DataFrame]


@dataclass(frozen=True)
class Contents:
    introduction: list[str]
    warnings: list[str]
    sections: dict[str, list[Item]]
    findings: list[str] = field(default_factory=list)


def _embedded(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _figure(item: Item, plot: Plot, own: ReportFiles) -> tuple[dict[str, Any], dict[str, bytes]]:
    pdf, png, tex = (own.free_name(f"{FILES}/{item.name}.{ending}") for ending in ("pdf", "png", "tex"))
    files = {png: rendered(plot, "png"), pdf: rendered(plot, "pdf")}
    files[tex] = plot.to_latex(PurePosixPath(pdf).name, f"{item.title}. {item.caption}".strip()).encode()
    width = round(plot.get_figwidth() * PIXELS_PER_INCH)
    return {"image": _embedded(files[png], "image/png"), "width": width}, files


def _film(item: Item, film: Film, own: ReportFiles) -> tuple[dict[str, Any], dict[str, bytes]]:
    gif = film.gif()
    shown = {"image": _embedded(gif, "image/gif"), "width": round(INCHES * DOTS_PER_INCH)}
    return shown, {own.free_name(f"{FILES}/{item.name}.gif"): gif}


def _table(item: Item, table: Table, own: ReportFiles) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A table that is too wide for a page goes on in further LaTeX files, so that each can have a float."""
    files = {own.free_name(f"{FILES}/{item.name}.csv"): table_bytes(table.frame)}
    for number, part in enumerate(table.parts(), 1):
        name = item.name if number == 1 else f"{item.name}-part-{number}"
        files[own.free_name(f"{FILES}/{name}.tex")] = part.to_latex().encode()
    parts = replace(table, rows=table.rows[:MOST_ROWS]).parts()
    return {"parts": parts, "more": max(0, len(table.rows) - MOST_ROWS)}, files


def _made(item: Item, own: ReportFiles) -> tuple[dict[str, Any], dict[str, bytes]]:
    """What the template needs, and the item's files by their names."""
    try:
        made = item.make()
    except NothingToPlot as reason:
        return {"title": item.title, "reason": str(reason)}, {}
    made = Table.of(made) if isinstance(made, pd.DataFrame) else made
    if isinstance(made, Table):
        shown, files = _table(item, made, own)
    else:
        shown, files = _film(item, made, own) if isinstance(made, Film) else _figure(item, made, own)
    downloads = {
        path.name: _embedded(files[str(path)], DOWNLOADS[path.suffix])
        for path in map(PurePosixPath, files)
        if path.suffix in DOWNLOADS
    }
    caption = f"{item.caption} {made.caption}".strip()
    return shown | {"title": item.title, "caption": caption, "downloads": downloads}, files


def write_page(folder: Path, contents: Contents) -> Path:
    with locked(folder / FILES):
        own, files = ReportFiles(folder), dict[str, bytes]()
        sections: dict[str, list[dict[str, Any]]] = {}
        for heading, items in contents.sections.items():
            for item in items:
                shown, made = _made(item, own)
                files |= made
                sections.setdefault(heading, []).append(shown)
        source = resources.files(__package__).joinpath("page.html.j2").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
            title=folder.resolve().name,
            introduction=contents.introduction,
            warnings=contents.warnings,
            findings=contents.findings,
            sections=sections,
        )
        name = own.free_name(PAGE)
        own.replace_all(files | {name: page.encode()})
    return folder / name
