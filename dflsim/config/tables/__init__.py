"""Tables as people save them: any usual separator, a title above the header, decimal commas, units."""

from dflsim.config.tables.rows import Rows, read_table, read_text
from dflsim.config.tables.table import Table

__all__ = ["Rows", "Table", "read_table", "read_text"]
