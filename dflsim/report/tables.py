"""Tables for people: as text, HTML and LaTeX."""

import html
import math
import os
import re
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from dflsim.report.latex import escaped

PAGE_LETTERS, LONGEST_LINE, WRAPPED_LETTERS = 100, 40, 30
"""How many letters fit across a page, how many a cell holds unwrapped, and the width of one that wraps."""
LONGEST_WORD = 14
"""In HTML, a longer word may be broken anywhere, so that it cannot push other columns off the page."""


class Cell(NamedTuple):
    text: str
    bold: bool = False


class Column(NamedTuple):
    title: str
    numeric: bool = False
    group: str = ""
    """A title that neighbouring columns share."""


def cell_text(value: object) -> str:
    """What is unknown stays empty."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


@dataclass(frozen=True, eq=False)
class Table:
    """A table to print. It shows itself in a notebook."""

    columns: list[Column]
    rows: list[list[Cell]]
    frame: pd.DataFrame = field(repr=False)
    """The numbers, neither rounded nor scaled."""
    stub: int = 1
    """How many of the first columns name the rows."""
    caption: str = ""

    @classmethod
    def of(cls, frame: pd.DataFrame, stub: int = 1, caption: str = "") -> Self:
        columns = [Column(str(name), kind.kind in "iuf") for name, kind in frame.dtypes.items()]
        rows = [[Cell(cell_text(value)) for value in row] for row in frame.itertuples(index=False)]
        return cls(columns, rows, frame, stub, caption)

    def _lengths(self) -> list[int]:
        """Of each column's longest text."""
        return [
            max([len(column.title), *(len(row[index].text) for row in self.rows)])
            for index, column in enumerate(self.columns)
        ]

    def parts(self) -> list[Self]:
        """Tables that each fit across a page, and each name the rows."""
        widths = [3 + (length if length <= LONGEST_LINE else WRAPPED_LETTERS) for length in self._lengths()]
        stub = list(range(self.stub))
        slices = [stub.copy()]
        for index in range(self.stub, len(widths)):
            if slices[-1] != stub and sum(widths[each] for each in [*slices[-1], index]) > PAGE_LETTERS:
                slices.append(stub.copy())
            slices[-1].append(index)
        return [
            replace(
                self,
                columns=[self.columns[index] for index in kept],
                rows=[[row[index] for index in kept] for row in self.rows],
            )
            for kept in slices
        ]

    def _groups(self) -> list[tuple[str, int]]:
        """Each shared title, and how many columns it spans."""
        groups = [(title, len(list(same))) for title, same in groupby(each.group for each in self.columns)]
        return groups if any(title for title, _ in groups) else []

    def _alignment(self) -> str:
        """LaTeX's, in which the columns of long text wrap, and share the room that the others leave."""
        lengths = self._lengths()
        wraps = [length > LONGEST_LINE for length in lengths]
        room = PAGE_LETTERS - sum(3 + length for length in lengths if length <= LONGEST_LINE)
        share = max(room / max(1, sum(wraps)), WRAPPED_LETTERS) / PAGE_LETTERS
        return "".join(
            rf"p{{{share:.2f}\linewidth}}" if wrapped else "r" if column.numeric else "l"
            for column, wrapped in zip(self.columns, wraps, strict=True)
        )

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """A tabular for the booktabs package, under its caption as a comment. `path` also gets it."""

        def typeset(cell: Cell, column: Column) -> str:
            text = escaped(cell.text)
            if column.numeric:
                text = re.sub(r"^-", "$-$", text)
            return rf"\textbf{{{text}}}" if cell.bold else text

        lines = [f"% {escaped(self.caption)}"] if self.caption else []
        lines += [rf"\begin{{tabular}}{{@{{}}{self._alignment()}@{{}}}}", r"\toprule"]
        if groups := self._groups():
            spans = (rf"\multicolumn{{{count}}}{{c}}{{{escaped(title)}}}" for title, count in groups)
            lines.append(" & ".join(spans) + r" \\")
            first = 1
            for title, count in groups:
                if title:
                    lines.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
                first += count
        lines += [" & ".join(escaped(column.title) for column in self.columns) + r" \\", r"\midrule"]
        lines += [" & ".join(map(typeset, row, self.columns, strict=True)) + r" \\" for row in self.rows]
        text = "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
        if path is not None:
            Path(path).write_text(text, "utf-8")
        return text

    def to_html(self) -> str:
        """Each cell also bears its column's name, for screens too narrow for columns."""

        def tag(name: str, cell: Cell, column: Column) -> str:
            text = f"<b>{html.escape(cell.text)}</b>" if cell.bold else html.escape(cell.text)
            label = html.escape(f"{column.group} {column.title}".strip())
            kind = "number" if column.numeric else "text"
            if not column.numeric and any(len(word) > LONGEST_WORD for word in cell.text.split()):
                kind += " long"
            return f'<{name} class="{kind}" data-label="{label}">{text}</{name}>'

        spans = "".join(f'<th colspan="{count}">{html.escape(title)}</th>' for title, count in self._groups())
        titles = "".join(tag("th", Cell(column.title), column) for column in self.columns)
        tags = ["th" if index < self.stub else "td" for index in range(len(self.columns))]
        lines = ("".join(map(tag, tags, row, self.columns, strict=True)) for row in self.rows)
        body = "".join(f"<tr>{line}</tr>\n" for line in lines)
        head = f"<tr>{spans}</tr>" if spans else ""
        return f"<table>\n<thead>{head}<tr>{titles}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>"

    def _repr_html_(self) -> str:
        return f"{self.to_html()}\n<p>{html.escape(self.caption)}</p>"

    def __repr__(self) -> str:
        titles = [f"{column.group} {column.title}".strip() for column in self.columns]
        texts = pd.DataFrame([[cell.text for cell in row] for row in self.rows], columns=titles)
        return f"{texts.to_string(index=False)}\n{self.caption}".rstrip()
