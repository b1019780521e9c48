"""Tables as people save them: any usual separator, a title above the header, decimal commas, units."""

from dflsim.config.tables.rows import Rows, read_table
from dflsim.config.tables.table import Meanings, Table
from dflsim.config.tables.text import note, parsed_once, read_text

__all__ = ["Meanings", "Rows", "Table", "note", "parsed_once", "read_table", "read_text"]
