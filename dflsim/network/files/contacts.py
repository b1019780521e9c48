"""Contact traces."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dflsim.config.tables import Meanings, parsed_once, read_table
from dflsim.config.tables.table import Floats
from dflsim.config.tables.units import SECONDS
from dflsim.core.ragged import Integers
from dflsim.network.files.links import ENDS
from dflsim.network.files.names import node_names


@dataclass(frozen=True)
class Meetings:
    """Two nodes, a start and an end for each contact, in the file's own seconds."""

    names: list[str]
    ones: Integers
    others: Integers
    starts: Floats
    ends: Floats


@parsed_once
def read_contacts(path: Path, meanings: Meanings) -> Meetings:
    table = read_table(path, ENDS | {"start": [], "end": []}, [*ENDS, "start", "end"], meanings)
    names = node_names(table, list(ENDS))
    ones, others = (pd.Index(names).get_indexer(table.cells[end]) for end in ENDS)
    starts, ends = (table.numbers(name, SECONDS, -math.inf, math.inf) for name in ("start", "end"))
    for row in np.flatnonzero(ends < starts)[:1]:
        raise table.error(row, "the contact ends before it starts")
    return Meetings(names, ones, others, starts, ends)
