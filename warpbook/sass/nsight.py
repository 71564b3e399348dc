"""Nsight Compute's source page, as text or CSV, with or without the CUDA source between."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from warpbook.sass.model import Problem, SourceLine

Numbered = Iterable[tuple[int, str]]

SAMPLES = ("# Samples", "Warp Stall Sampling (All Samples)", "smsp__pcsamp_sample_count")
RULE = re.compile(r"-{4,}+(?: ++-++)++\s*+")
HEADER = re.compile(r'Address[",;\s]++Source')
_CSV_OPENING = re.compile(
    r'"?(?:Kernel Name|Function Name|File Path|File Name)"?[,;\t]'
    r'|(?:"?(?:#|Line No)"?[,;\t])?(?:"?Source"?[,;\t])?"?Address"?[,;\t]"?Source\b'
)
_TEXT_OPENING = re.compile(r"Kernel Name\s|(?:#\s++)?Address\s++Source\b")
_TITLE = re.compile(r"(File Path|File Name|Function Name|Kernel Name): ?(.*)")
_ADDRESS = re.compile(r"(?:0x)?[0-9a-fA-F]{4,16}")
_COUNT = re.compile(r"(\d{1,3}(?:[,.'’\s]\d{3}){1,5}|\d{1,18})(?:[,.]00?)?|-?")


@dataclass(frozen=True)
class PageRow:
    line: int
    text: str
    source: SourceLine | None
    metrics: dict[str, str]


@dataclass
class Page:
    """One launch of one kernel. Rows are keyed by their absolute address."""

    name: str = ""
    rows: dict[int, PageRow] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def samples(self) -> dict[int, int] | None:
        """Stall samples by address. None if it has no such column, or one that is not of counts."""
        found = {}
        for address, row in self.rows.items():
            cell = next((row.metrics[key] for key in SAMPLES if key in row.metrics), None)
            if cell is None or not (count := _COUNT.fullmatch(cell)):
                return None
            found[address] = int(re.sub(r"\D", "", count[1] or "0"))
        return found


def opens_page(line: str, above: str) -> bool:
    return bool(
        _CSV_OPENING.match(line)
        or line.startswith("File Path: ")
        or (_TEXT_OPENING.match(line) and RULE.fullmatch(above))
    )


def read_pages(lines: Numbered, above: str = "") -> Iterator[Page]:
    """From the line that opens a page, up to the end of the file or of its Markdown fence."""
    lines = itertools.takewhile(lambda item: not item[1].lstrip().startswith("```"), lines)
    first = next(lines)
    lines = itertools.chain([first], lines)
    rows = _csv_rows(lines) if _CSV_OPENING.match(first[1]) else _text_rows(lines, above)

    page, file, source = Page(), "", None
    header: list[str] = []
    for number, cells in rows:
        key, value = cells[0], "".join(cells[1:2])
        if key in ("File Path", "File Name"):
            file = value
        elif key in ("Kernel Name", "Function Name"):
            # With CUDA source, a kernel comes once for each file that it has code from.
            if page.rows and (key == "Kernel Name" or value != page.name):
                yield page
                page = Page()
            page.name, source = value, None
        elif "Address" in cells and "Source" in cells:
            header = cells
        elif header:
            at = header.index("Address")
            if key.isdigit() and len(key) < 9 and header[0] != "#" and not _has_address(cells, at):
                source = SourceLine(file, int(key))
            elif _has_address(cells, at):
                sass = header.index("Source", at) if "Source" in header[at:] else 0
                if len(cells) <= sass:
                    page.problems.append(Problem(number, "the row is truncated"))
                    continue
                metrics = dict(zip(header[sass + 1 :], cells[sass + 1 :], strict=False))
                row = PageRow(number, cells[sass], source, metrics)
                page.rows.setdefault(int(cells[at], 16), row)
    if page.rows or page.problems:
        yield page


def _has_address(cells: list[str], at: int) -> bool:
    cell = "".join(cells[at : at + 1])
    return len(cell) > 6 and bool(_ADDRESS.fullmatch(cell))


def _csv_rows(lines: Numbered) -> Iterator[tuple[int, list[str]]]:
    delimiter = ""
    for number, line in lines:
        delimiter = delimiter or min(",;\t", key=(line + ",;\t").index)
        line = line.rstrip()
        if re.match(r'"\d++","(?!0x)', line):  # CUDA source, whose own quotes are not escaped
            yield number, [line.split('"')[1]]
        elif line.count('"') % 2 and line.startswith('"'):
            yield number, line.replace('"', "").split(delimiter)[:1]
        elif line and len(line) < csv.field_size_limit():
            yield number, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]


def _text_rows(lines: Numbered, rule: str) -> Iterator[tuple[int, list[str]]]:
    """A rule of dashes gives the columns. A cell that is too long goes on in the lines below."""
    spans, start = _spans(rule), 0
    held: list[list[str]] = []
    for number, line in itertools.chain(lines, [(0, "")]):
        pieces = [line[a:b] for a, b in spans]
        if held and line.strip() and not pieces[0].strip():
            held.append(pieces)
            continue
        if held:
            yield start, [_unwrap(column) for column in zip(*held, strict=True)]
            held = []
        if RULE.fullmatch(line):
            spans = _spans(line)
        elif title := _TITLE.match(line):
            yield number, [title[1], title[2].strip()]
        elif spans and line.strip():
            start, held = number, [pieces]


def _spans(rule: str) -> list[tuple[int, int]]:
    return [m.span() for m in re.finditer(r"-+", rule)] if RULE.fullmatch(rule) else []


def _unwrap(pieces: tuple[str, ...]) -> str:
    width = max(len(piece.rstrip()) for piece in pieces)
    return " ".join("".join(piece[:width].ljust(width) for piece in pieces).split())
