"""Numbers with units, in cells and headings."""

import re
from collections.abc import Mapping

Units = Mapping[str, float]

SHARE = {"%": 0.01, "percent": 0.01, "pct": 0.01}
SECONDS = {"s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600, "ns": 1e-9}
SECONDS |= dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3)
SECONDS |= dict.fromkeys(["us", "µs", "μs", "usec", "microseconds"], 1e-6)
BITS_PER_SECOND = {
    prefix + unit: bits * 1000.0**power
    for unit, bits in {"bps": 1, "bit/s": 1, "b/s": 1, "byte/s": 8}.items()
    for power, prefix in enumerate(["", "k", "m", "g"])
}
METRES = {"m": 1, "cm": 0.01, "km": 1000}

_UNIT = "|".join([*SHARE, *SECONDS, *BITS_PER_SECOND, *METRES])
_HEADING = re.compile(rf"(.+?)(?:[ _-]*[(\[](.+)[)\]]|(?:[ _/-]+|(?<=[a-z])(?=[A-Z%]))((?i:{_UNIT})))")
_NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|inf\b)\s*(\D*)", re.IGNORECASE)


def split_unit(heading: str) -> tuple[str, str]:
    """A heading's words and its unit, which is '' where it has none."""
    parts = _HEADING.fullmatch(heading)
    return (parts[1], (parts[2] or parts[3]).strip()) if parts else (heading, "")


def is_number(cell: str, any_unit: bool = False) -> bool:
    parts = _NUMBER.fullmatch(cell)
    return parts is not None and (any_unit or parts[2] in ("", "%"))


def parse_number(cell: str, unit: str, units: Units, high: float, marks: str) -> tuple[float, float]:
    """The number and its unit's scale. `marks` may be grouping thousands, which makes 1,500 unclear."""
    if not (parts := _NUMBER.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))):
        raise ValueError(f"'{cell}' is not a plain number, such as 1500 or 0.3" if cell else "is empty")
    # Letter case counts only in the B of bytes, which leaves a unit in capitals, such as MBPS, unknown.
    plain = re.sub(r"B(ps|/s)$", "byte/s", unit := parts[2] or unit).lower()
    if unit and (plain not in units or unit.endswith(("BPS", "B/S"))):
        choices = "kbit/s, Mbps, MB/s or the like" if units is BITS_PER_SECOND else ", ".join(units)
        raise ValueError(f"is in the unknown unit '{unit}'; use {choices or 'none'}, there or in `columns`")
    scale = units.get(plain, 1)
    grouped = re.fullmatch(rf"([1-9]\d{{0,2}})[{marks}](\d{{3}})", parts[1])
    if grouped and int(whole := grouped[1] + grouped[2]) * scale <= high:
        fraction = f"{grouped[1]}.{grouped[2]}"
        raise ValueError(f"'{cell}' could be {whole} or {fraction}; write {whole}, or add a last 0")
    return float(parts[1].replace(",", ".")), scale
