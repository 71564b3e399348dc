"""The forms of the details and raw pages, each read into the same launches."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from warpbook.errors import InputError

_NAMES = ("Kernel Name", "Demangled Name", "Function Name")
_LABELS = {
    "Grid Size": "grid",
    "Block Size": "block",
    "CC": "cc",
    "Device Name": "gpu",
    "device__attribute_display_name": "gpu",
}
_NO_METRICS = {*_NAMES, "ID", "Process ID", "Process Name", "Process", "Host Name", "Kernel Time"}
_NO_METRICS |= {"Context", "Stream", "Device", "Time", "Mangled Name", "Thread ID", "API Call ID"}

_SUMMARY = "a summary has no launches; leave out --print-summary."

_RULE = re.compile(r"\s*+[-─]{3,}+(?: ++[-─]++)*+\s*+")
_CONTEXT = re.compile(r", Context \d++, Stream \d++(?:, Device \d++)?(?:, CC (\d++\.\d))?")
_SHAPE = re.compile(r" (\([\d, ]{5,40}\))x(\([\d, ]{5,40}\))$")
_COUNT = re.compile(r"\d++(?:[,.\s]\d{3})*+(?:[,.]0++)?")  # and not a shape, such as "32, 8, 1"
_DATE = re.compile(r", \d{4}-\S{2,6}-\d\d [\d:]{8}$")


@dataclass
class Launch:
    """`metrics` are (name, unit, value), all as printed."""

    labels: dict[str, str]
    metrics: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, name: str, unit: str, value: str) -> None:
        if name in _LABELS and not (name.endswith(" Size") and _COUNT.fullmatch(value)):
            self.labels.setdefault(_LABELS[name], value)
        elif name and name not in _NO_METRICS:
            self.metrics.append((name, unit, value))


def read_launches(lines: Sequence[str]) -> list[Launch]:
    for number, line in enumerate(lines):
        if opening := re.match(r'"?ID"?([,;\t])', line):
            return _from_csv(lines, number, opening[1])
        if re.match(r'"?(?:Line No|Address)"?[,;\t]', line):
            return []  # a source page, which has a "Function Name" too
        if re.match(r'"Process ID",.*"Invocations"', line):
            raise InputError(f"line {number + 1}: {_SUMMARY}")
    if opening := next(
        filter(None, (re.match(r'"?Function Name"?([,;\t])', x) for x in lines)), None
    ):
        return _from_transposed([_cells(line, opening[1]) for line in lines if line])
    return list(_from_text(lines))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
    except csv.Error:
        return []


def _from_csv(lines: Sequence[str], start: int, delimiter: str) -> list[Launch]:
    header = _cells(lines[start], delimiter)
    if all(cell.isdigit() for cell in header[1:] if cell):
        return _from_transposed([_cells(line, delimiter) for line in lines[start:] if line])
    launches: dict[tuple[object, ...], Launch] = {}
    units: list[str] = []
    table = 0  # runs that were appended to one file count their launches from 0 again
    for number, line in enumerate(lines[start:], start=start + 1):
        cells = _cells(line, delimiter)
        if cells[:1] == ["ID"]:
            header, units, table = cells, [], table + 1
        elif cells[:1] == [""] and len(cells) == len(header) and not any(units):
            units = cells
        elif len(cells) > 1 and cells[0].isdigit():
            if header[1] == "Process ID" and not cells[1].isdigit():
                continue  # a table inside a metric
            long = "Metric Value" in header
            if len(cells) < (header.index("Metric Value") + 1 if long else len(header)) or (
                number == len(lines) and line.count('"') % 2
            ):
                if line.startswith('"') or number == len(lines):
                    raise InputError(f"line {number}: the row is truncated.")
                continue  # the program's own output
            row = dict(zip(header, cells, strict=False))
            key = table, row.get("Process ID"), cells[0]
            if first := key not in launches:
                launches[key] = Launch({"kernel": next(filter(None, map(row.get, _NAMES)), "")})
            if long:
                for name in _LABELS if first else ():
                    if row.get(name):
                        launches[key].add(name, "", row[name])
                launches[key].add(
                    row.get("Metric Name", ""), row.get("Metric Unit", ""), row["Metric Value"]
                )
            else:
                for title, unit, value in zip(
                    header, units or [""] * len(header), cells, strict=False
                ):
                    name, own_unit = _split_unit(title)
                    launches[key].add(name, unit or own_unit, value)
    return list(launches.values())


def _from_transposed(rows: Sequence[list[str]]) -> list[Launch]:
    named = {row[0]: row[1:] for row in rows if row}
    names = next(filter(None, map(named.get, _NAMES)), [""])
    launches = [Launch({"kernel": name}) for name in names if name or len(names) == 1]
    for title, values in named.items():
        for launch, value in zip(launches, values, strict=False):
            launch.add(*_split_unit(title), value)
    return launches


def _split_unit(title: str) -> tuple[str, str]:
    name, bracket, unit = title.rpartition(" [")
    return (name, unit.partition("]")[0]) if bracket else (title, "")


def _from_text(lines: Sequence[str]) -> Iterator[Launch]:
    """Only a table that ncu has announced counts, up to its closing rule: programs print too."""
    launch, announced, rule, rows = Launch({"kernel": ""}), False, "", 0
    for number, line in enumerate(lines, start=1):
        if context := _CONTEXT.search(line):
            yield from [launch] if launch.metrics or launch.labels["kernel"] else []
            heading = line[: context.start()].rpartition("  ")[2].strip()
            launch, announced, rule, rows = _heading(heading, context[1]), True, "", 0
        elif re.search(r", Invocations \d", line):
            raise InputError(f"line {number}: {_SUMMARY}")
        elif re.match(r"\s*+(Section:|Metric Name\s++Metric Unit)", line):
            announced, rows = True, 0
        elif _RULE.fullmatch(line):
            announced = announced and not rows
            rule, rows = line.rstrip() * announced, 0
        elif not line.strip() or re.match(r"\s*+(OPT|WRN|INF|ERR)\s\s", line):
            announced, rule = False, ""
        elif rule and not line.startswith("=="):
            if number == len(lines) and len(line) < len(rule):
                raise InputError(f"line {number}: the file is truncated in mid-line.")
            name, unit, value = _columns(line.rstrip(), rule)
            rows += 1
            if value:
                launch.add(name, unit, value)
    yield from [launch] if launch.metrics or launch.labels["kernel"] else []


def _heading(text: str, capability: str | None) -> Launch:
    labels = {"cc": capability} if capability else {}
    text = _DATE.sub("", text)
    if shape := _SHAPE.search(text):
        text, labels["grid"], labels["block"] = text[: shape.start()], shape[1], shape[2]
    return Launch({"kernel": text, **labels})


def _columns(line: str, rule: str) -> tuple[str, str, str]:
    """By the rule's three columns or, if the line does not keep to them, by its own gaps."""
    ends = [match.end() for match in re.finditer(r"\S+", rule)]
    if len(ends) == 3 and len(line) == ends[2] and line[ends[0]] == line[ends[1]] == " ":
        return line[: ends[0]].strip(), line[ends[0] : ends[1]].strip(), line[ends[1] :].strip()
    parts = re.split(r"\s\s++|\t", line.strip())
    if len(ends) not in (1, 3) or len(parts) not in (2, 3):
        return "", "", ""
    return parts[0], "".join(parts[1:-1]), parts[-1]
