"""What every data file shares: its encoding, its format version, and the rules of its tables."""

import codecs
import csv
import datetime
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from warpbook.errors import InputError
from warpbook.paths import write_whole

FORMAT_VERSION = 1

# A spreadsheet runs a cell that starts with one of these, so text gets an apostrophe first.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


def today() -> str:
    """The date that a new record carries, in UTC."""
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte-order mark as PowerShell saves it, with any line ending."""
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in UTF-8 (byte {error.start}).") from error
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_version(version: str | None, where: str) -> None:
    if version != str(FORMAT_VERSION):
        newer = " A higher number needs a newer Warpbook." if (version or "").isdigit() else ""
        raise InputError(
            f"{where}: format_version is {version!r}, and this Warpbook reads {FORMAT_VERSION}."
            + newer
        )


def check_date(date: str) -> None:
    """A spreadsheet rewrites dates in its own locale, in which 01/02 could be either."""
    try:
        datetime.date.fromisoformat(date)
    except ValueError:
        raise InputError(f"date is {date!r}; write it like 2026-01-31.") from None


def read_table(path: Path, required: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """The rows of a CSV file, each with its place ("file, line 3") for use in messages."""
    text = read_text(path)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    header = [name.strip().lower() for name in lines[0][1]] if lines else []
    if missing := [name for name in ("format_version", *required) if name not in header]:
        raise InputError(f"{path} has no column {missing[0]!r} in its first line.")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice.")
    if len(lines) == 1:
        raise InputError(f"{path} has a header but no rows.")
    rows = []
    for number, cells in lines[1:]:
        where = f"{path}, line {number}"
        if len(cells) != len(header):
            raise InputError(f"{where}: {len(cells)} cells under {len(header)} columns.")
        row = {name: _unguard(cell) for name, cell in zip(header, cells, strict=True) if name}
        check_version(row.pop("format_version"), where)
        rows.append((where, row))
    return rows


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    write_whole(path, table_text(rows))


def table_text(rows: Iterable[Mapping[str, object]]) -> str:
    table = [{**row, "format_version": FORMAT_VERSION} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _guard(cell) for name, cell in row.items()} for row in table)
    return text.getvalue()


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell


def _unguard(cell: str) -> str:
    cell = cell.replace("\N{NO-BREAK SPACE}", " ").strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_GUARDED) else cell
