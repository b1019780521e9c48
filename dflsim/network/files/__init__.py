"""Readers for graph files and traces."""

from dflsim.network.files.formats import Format, read_graph, with_file_kind
from dflsim.network.files.traces import read_churn_trace, read_delivery_trace, replayed_links

__all__ = [
    "Format",
    "read_churn_trace",
    "read_delivery_trace",
    "read_graph",
    "replayed_links",
    "with_file_kind",
]
