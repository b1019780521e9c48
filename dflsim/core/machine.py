"""How much memory this process may use."""

import psutil


def total_memory() -> int:
    return psutil.virtual_memory().total


def free_memory() -> int:
    return psutil.virtual_memory().available
