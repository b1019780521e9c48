"""Plots and reports, which share a folder with the user's files and must never take their place."""

import html
import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dflsim.results.files import Damaged, checksum, checksum_of, read_json, write_atomically, write_json
from dflsim.results.warning_log import notify

PAGE, FILES = "report.html", "report"
TITLE_END = ": dflsim report</title>"

COPY_SECONDS = 60
"""By how much the files of one report may differ in age once their folder has been copied."""


class OwnFiles:
    """A file is dflsim's while it holds what dflsim wrote, as a hidden list of checksums tells."""

    def __init__(self, folder: Path, purpose: str) -> None:
        self._folder, self._list = folder, folder / f".{purpose}-files.json"
        self._written: dict[str, list[str]] = {}
        with suppress(Damaged):
            self._written = read_json(self._list)

    def _owns(self, name: str) -> bool:
        path = self._folder / name
        if path.is_symlink() or Path(name).is_absolute() or ".." in Path(name).parts:
            return False
        return path.is_file() and checksum(path) in self._written.get(name, [])

    def free_name(self, name: str) -> str:
        """`name`, or if the user has a file of that name, the like of `plot-2.png`."""
        wanted = PurePosixPath(name)
        numbered = (str(wanted.with_stem(f"{wanted.stem}-{number}")) for number in itertools.count(2))
        free = next(filter(self._is_free, itertools.chain([name], numbered)))
        if free != name:
            notify(f"{self._folder / name} is not as dflsim wrote it, so it is kept; the new one is {free}")
        return free

    def _is_free(self, name: str) -> bool:
        path = self._folder / name
        return not (path.exists() or path.is_symlink()) or self._owns(name)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Takes names from `free_name`. The list comes first, so that a kill leaves no file off it."""
        for name, contents in files.items():
            self._written[name] = [*self._written.get(name, []), checksum_of(contents)]
        write_json(self._list, self._written)
        for name, contents in files.items():
            write_atomically(self._folder / name, contents)

    def replace_all(self, files: Mapping[str, bytes]) -> None:
        """Also removes what was written earlier and is not among `files`."""
        self.write(files)
        for name in filter(self._owns, self._written.keys() - files.keys()):
            (self._folder / name).unlink()
        self._written = {name: self._written[name][-1:] for name in files}
        write_json(self._list, self._written)


class ReportFiles(OwnFiles):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "report")
        # Format 1 kept no checksums, but its page links to each of its files, and was written after them.
        page = folder / PAGE
        if not self._written and page.is_file() and TITLE_END.encode() in (text := page.read_bytes()):
            linked = map(bytes.decode, re.findall(rb'href="(report/[a-z0-9-]+\.[a-z]+)"', text))
            present = [name for name in (PAGE, *linked) if (folder / name).is_file()]
            latest = page.stat().st_mtime + COPY_SECONDS
            unedited = [name for name in present if (folder / name).stat().st_mtime <= latest]
            self._written = {name: [checksum(folder / name)] for name in unedited}

    def pages(self) -> list[str]:
        return [name for name in self._written if name.endswith(".html") and self._owns(name)]

    def withdraw(self) -> None:
        """Puts a notice in the place of a page whose results are about to change."""
        folder = html.escape(str(self._folder))
        notice = (
            f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>Out of date{TITLE_END}\n'
            f"<p>Runs have started since the last report, so it and its files in {FILES}/ are out of date. "
            f"<code>dflsim report {folder}</code> reports the results so far.</p>\n</html>\n"
        )
        if pages := self.pages():
            self.write(dict.fromkeys(pages, notice.encode()))
