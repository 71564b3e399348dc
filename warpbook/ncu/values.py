"""Numbers as any locale prints them, in units that do not change from one launch to the next."""

import math
import re
from collections.abc import Iterable

from warpbook.errors import InputError

_NUMBER = re.compile(r"(-?\d[\d.,'\s]*+(?:[eE][+-]?\d{1,3})?)\s*+(?:%|[({].*)?")
_SECONDS = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1.0}
_TIME = re.compile(r"([nuµμm]?)s(?:ec(?:ond)?s?)?")
_PREFIXES = {"": 1.0, "K": 1e3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_SCALED = re.compile(r"([KkMGT]?)(byte|[hH]z)")
_WHOLE = ("ns", "nsecond", "byte", "cycle", "sector", "inst", "thread")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """What a file's own numbers show its decimal mark to be, if any of them does."""
    for digits in filter(None, map(_digits, cells)):
        marks = re.findall(r"[.,]", digits)
        if len(marks) > 1:
            return marks[-1] if marks[0] != marks[-1] else ".,"[marks[0] == "."]
        if marks and not re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", digits):
            return str(marks[0])
    return None


def number(cell: str, mark: str | None, unit: str = "") -> float:
    """NaN for "n/a", "(!) nan" and any other text. ncu itself never prints three decimals."""
    if not (digits := _digits(cell)):
        return math.nan
    mark = mark or ("," if "." in digits and unit in _WHOLE else ".")
    grouping = ".,"[mark == "."]
    if re.fullmatch(rf"-?\d+[{grouping}](?:\d\d?|\d{{4,}})", digits):
        raise InputError(
            f"{cell!r} has {grouping!r} for a decimal mark, and other numbers have {mark!r}. "
            "Export it again, and do not save it from a spreadsheet."
        )
    try:
        return float(digits.replace(grouping, "").replace(",", "."))
    except ValueError:
        return math.nan


def base_unit(unit: str) -> tuple[str, float]:
    """Microseconds, bytes, hertz or a rate per second, and the factor that leads there."""
    top, slash, bottom = unit.partition("/")
    factor = 1.0
    if time := _TIME.fullmatch(unit):
        return "us", _SECONDS[time[1]] * 1e6
    if scaled := _SCALED.fullmatch(top):
        top, factor = scaled[2].lower(), _PREFIXES[scaled[1]]
    if time := _TIME.fullmatch(bottom):
        bottom, factor = "s", factor / _SECONDS[time[1]]
    unit = f"{top}{slash}{bottom}"
    return "hz" if unit == "cycle/s" else unit, factor


def _digits(cell: str) -> str:
    match = _NUMBER.fullmatch(cell.strip())
    return re.sub(r"['\s]", "", match[1]) if match else ""
