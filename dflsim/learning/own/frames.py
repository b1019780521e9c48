"""A table's columns as inputs, targets and clients."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from dflsim.components import Settings
from dflsim.errors import InputError, suggestion
from dflsim.learning.own.clients import TEST_SHARE, held_for_testing
from dflsim.learning.own.given import (
    PARTS,
    SIDES,
    Given,
    as_array,
    named,
    part_of,
    refuse_too_much,
    refuse_twins,
    squeezed,
)

LABELS = (*SIDES["y"], "class")
CLIENTS = (*SIDES["clients"], *SIDES["owners"], "node", "nodeid")

_ROW_NUMBERS = re.compile(r"id|idx|index|row|(row|sample)(id|number)|unnamed\d+")
_NO_VALUE = r"(?i)|n/a|nan|null|\?|#(n/a|.*[!?])"


def _as_list(names: Any) -> Any:
    listed = [names] if isinstance(names, str | int) else names
    return [str(name) for name in listed] if isinstance(listed, list | tuple) else listed


Names = Annotated[list[str], BeforeValidator(_as_list)]


class Columns(Settings):
    """What a table's columns are."""

    label: Names = Field([])
    """The column of targets, or several. Default: the one named label, target, class or y."""
    client: str | None = None
    """The column that names each row's client. Default: one named like client_id or user, if there is one."""
    split: str | None = None
    """The column that says train, validation or test. Default: one named split, if there is one."""
    features: Names = Field([])
    """The input columns, in this order. Default: all the others."""
    ignore: Names = Field([])
    """Columns to leave out."""
    categorical: Names = Field([])
    """Input columns that become one 0/1 input for each of their values."""
    standardise: bool = False
    """Whether to give each numeric input mean 0 and deviation 1 over the training rows."""

    def gather(self, frames: Mapping[str, pd.DataFrame], test_share: float | None) -> Given:
        """From the frame of each part. The index's name, such as "line", words the messages."""
        frames = {part: _with_text_headings(frame) for part, frame in frames.items()}
        labels, client, split, features = self._choose(list(frames["train"].columns))
        for part, frame in frames.items():
            if missing := [name for name in (*labels, *features) if name not in frame]:
                raise InputError(f"the {part} rows have no column '{missing[0]}'")
            if frame.empty:
                raise InputError(f"there are no {part} rows")
        frames = _divided(frames, split, client, test_share)
        arrays = {f"{part}_x": rows for part, rows in self._inputs(frames, features).items()}
        for part, frame in frames.items():
            arrays[f"{part}_y"] = np.concatenate([_targets(frame[name]) for name in labels], axis=1)
            if client is not None and client in frame:
                column = _filled(frame[client])
                plain = column if pd.api.types.is_numeric_dtype(column) else column.astype(str)
                arrays[f"{part}_clients"] = as_array(client, plain)
        clients = [rows for role, rows in arrays.items() if role.endswith("_clients")]
        refuse_twins(sorted({str(name) for rows in clients for name in np.unique(rows)}), "clients")
        return Given(arrays)

    def _choose(self, columns: list[str]) -> tuple[list[str], str | None, str | None, list[str]]:
        stated: set[str] = set()
        for key in ("label", "client", "split", "features", "ignore", "categorical"):
            for name in _as_list(getattr(self, key) or []):
                if name not in columns:
                    raise InputError(f"{key}: no column is named '{name}'; {suggestion(name, columns[:50])}")
                stated.add(name)
        free = [name for name in columns if name not in stated]
        label = None if self.label else named(free, LABELS, "the label; name one as `label`")
        if not (labels := self.label or _as_list(label or [])):
            raise InputError(f"name the column of targets as `label`; the columns are {_few(columns)}")
        client = self.client or named(free, CLIENTS, "the client; name one as `client`")
        split = self.split or named(free, ["split"], "the split; name one as `split`")
        others = [name for name in columns if name not in (*labels, client, split, *self.ignore)]
        features = self.features or others
        for name in (*features, *self.categorical):
            if name in labels:
                raise InputError(f"column '{name}' is both the label and an input")
            if name not in features:
                raise InputError(f"categorical: column '{name}' is not among the inputs")
            if name not in stated and _ROW_NUMBERS.fullmatch(squeezed(name)):
                raise InputError(
                    f"column '{name}' seems to number the rows; list it under `ignore` or `features`"
                )
        if not features:
            raise InputError("no column is left for the inputs")
        return labels, client, split, features

    def _inputs(self, frames: Mapping[str, pd.DataFrame], features: list[str]) -> dict[str, NDArray[Any]]:
        blocks: dict[str, list[NDArray[Any]]] = {part: [] for part in frames}
        for name in features:
            columns = {part: _filled(frame[name]) for part, frame in frames.items()}
            if name in self.categorical or isinstance(columns["train"].dtype, pd.CategoricalDtype):
                values = _indicators(columns)
            else:
                values = {part: _numbers(column) for part, column in columns.items()}
                if len({rows.shape[1] for rows in values.values()}) > 1:
                    raise InputError(f"column '{name}' holds lists of several lengths; pad them")
                if self.standardise:
                    mean, deviation = values["train"].mean(0), values["train"].std(0)
                    scale = np.where(np.ptp(values["train"], axis=0) > 0, deviation, 1)
                    values = {part: (rows - mean) / scale for part, rows in values.items()}
            for part, rows in values.items():
                blocks[part].append(rows)
        return {part: np.concatenate(each, axis=1) for part, each in blocks.items()}


def _few(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names if len(names) <= 12 else [*names[:9], "...", *names[-2:]])


def _with_text_headings(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns=lambda heading: str(heading).strip())
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named '{frame.columns[frame.columns.duplicated()][0]}'")
    return frame


def _divided(
    frames: Mapping[str, pd.DataFrame], split: str | None, client: str | None, share: float | None
) -> dict[str, pd.DataFrame]:
    whole = frames["train"]
    if split is not None:
        if len(frames) > 1 or share is not None:
            raise InputError(
                f"column '{split}' already divides the rows; drop `test`, or `ignore` the column"
            )
        parts = _filled(whole[split]).map({word: part_of(word) for word in whole[split].unique()})
        if parts.isna().any():
            raise _wrong_cell(whole[split], parts.isna(), "which is not train, validation or test")
        if not {"train", "test"} <= set(parts):
            raise InputError(f"column '{split}' must mark both train and test rows")
        return {part: whole[(parts == part).to_numpy()] for part in PARTS if (parts == part).any()}
    if "test" in frames:
        return dict(frames)
    groups = np.zeros(len(whole)) if client is None else _filled(whole[client]).to_numpy()
    tested = held_for_testing(groups, share or TEST_SHARE)
    return {**frames, "train": whole[~tested], "test": whole[tested]}


def _wrong_cell(column: pd.Series, wrong: Any, cause: str) -> InputError:
    at = int(np.argmax(wrong))
    value = "nothing" if pd.isna(column).iloc[at] else f"'{column.iloc[at]!s:.40}'"
    return InputError(
        f"{column.index.name or 'row'} {column.index[at]}: column '{column.name}' has {value}, {cause}"
    )


def _filled(column: pd.Series) -> pd.Series:
    gaps = column.isna().to_numpy()
    if pd.api.types.is_string_dtype(column):
        gaps = gaps | column.astype(str).str.fullmatch(_NO_VALUE).to_numpy(bool)
    if gaps.any():
        raise _wrong_cell(column, gaps, "and no value is guessed; fill it in, or drop the row")
    return column


def _holds_lists(column: pd.Series) -> bool:
    return isinstance(column.iloc[0], list | tuple | np.ndarray)


def _numbers(column: pd.Series) -> NDArray[Any]:
    """[rows, 1], or [rows, length] for a column of lists, whose whole numbers stay whole."""
    if _holds_lists(column):
        return as_array(f"column '{column.name}'", column.tolist()).reshape(len(column), -1)
    numbers = pd.to_numeric(column if pd.api.types.is_numeric_dtype(column) else column.astype(str), "coerce")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        remedy = "correct it, or list the column under `categorical` or `ignore`"
        raise _wrong_cell(column, ~np.isfinite(values), f"which is not a plain number; {remedy}")
    return values[:, None]


def _indicators(columns: Mapping[str, pd.Series]) -> dict[str, NDArray[Any]]:
    """A value that no training row has gets no indicator."""
    whole = pd.concat(columns.values())
    refuse_twins(sorted(whole.astype(str).unique()), f"values of column '{whole.name}'")
    values = pd.Index(sorted(columns["train"].unique(), key=str))
    refuse_too_much(8 * len(values) * len(whole), f"`ignore` column '{whole.name}'")
    return {
        part: (values.get_indexer(column)[:, None] == np.arange(len(values))).astype(np.float64)
        for part, column in columns.items()
    }


def _targets(column: pd.Series) -> NDArray[Any]:
    column = _filled(column)
    if _holds_lists(column) or pd.api.types.is_numeric_dtype(column):
        return _numbers(column)
    text = column.astype(str)
    plain = pd.to_numeric(text, "coerce").notna()
    if plain.all():
        return _numbers(text)
    # As class names, 1,500 or 12 kg or a stray word among numbers would pass unnoticed.
    if 2 * plain.sum() > len(text) or text.str.fullmatch(r"[-+$€£]?[\d.,' ]*\d( ?%| \w{1,3})?").all():
        raise _wrong_cell(
            column, ~plain, "which is not a plain number; correct it, or name all classes in words"
        )
    return text.to_numpy(str)[:, None]
