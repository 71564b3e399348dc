"""Other people's files as a contribution: read, recognized, scrubbed, then stored whole."""

import hashlib
import itertools
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from warpbook import ncu, paths, sass
from warpbook.cuda import read_kernels
from warpbook.cuda.compiler import check_arch
from warpbook.errors import InputError, ListingWarning
from warpbook.lines import read_lines
from warpbook.records import dumps, origins, probes, profiles, runs
from warpbook.records.studies import all_studies, kernel_sources
from warpbook.sass import nsight
from warpbook.text import table_text, today

MAX_BYTES = 2_000_000  # of one contribution, as stored

_TOO_LARGE = f"would take over {MAX_BYTES // 10**6} MB: choose part of it with --kernel or --arch."
_TODAY = "\0"  # stands for the date until the id, which must not depend on it, is made
_HEAD_LINES = 2000
_EXPORT = re.compile(
    r'(?m)^==(PROF|ERROR)==|^"?(ID|Function Name|Process ID)"?[,;\t]|,\sContext\s\d+,\sStream'
)
_OWN_TABLE = re.compile(r"\b(?:format_version|median_us|differing)\b")


@dataclass(frozen=True)
class Hints:
    """What the flags of `warpbook add` say."""

    by: str = ""
    arch: str | None = None
    compiler: str = ""
    kernel: str | None = None
    name: str = ""
    experiment: str = ""


@dataclass
class Contribution:
    """`files` maps paths inside its folder to their text. The id comes from that text."""

    by: str
    files: dict[str, str] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        digest = hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:10]
        return "-".join([*re.findall(r"\w+", self.by.lower()[:40]), digest])


def prepare(path: Path, hints: Hints) -> Contribution:
    """Work out what a file or a run's folder is. Nothing is written."""
    if hints.arch:
        check_arch(hints.arch)
    made = Contribution(hints.by)
    if path.is_dir():
        tables = [
            p for p in sorted(path.rglob("*.csv")) if {"runs", "profiles"} & {*p.parts[-4:-3]}
        ]
        if not tables:
            raise InputError(f"{path} is a folder, and holds no results of `warpbook run`.")
        for table in tables:
            _add_file(made, table, hints)
    else:
        _add_file(made, path, hints)
    if sum(len(text.encode()) for text in made.files.values()) > MAX_BYTES:
        raise InputError(f"{path} {_TOO_LARGE}")
    return made


def store(root: Path, contribution: Contribution) -> bool:
    """Write the folder aside and rename it. Returns False if it is there already."""
    folder = root / origins.CONTRIBUTED / contribution.id
    if folder.exists():
        return False
    date = today()
    with paths.staged(folder) as aside:
        for name, text in contribution.files.items():
            whole = dumps.dated(text) if name.endswith(".sass") else text.replace(_TODAY, date)
            paths.write_whole(aside / name, whole)
    return True


def _add_file(made: Contribution, path: Path, hints: Hints) -> None:
    try:
        head = "\n".join(itertools.islice(read_lines(path), _HEAD_LINES))
    except InputError:  # it may be a binary, and if not, reading it as SASS says what is wrong
        head = ""
    # A table under a title is still a table, and its reader says what is wrong with it.
    header = next((line for line in head.lower().split("\n") if _OWN_TABLE.search(line)), "")
    columns = set(re.findall(r"\w+", header))
    if {"contender", "median_us"} <= columns:
        _add_run(made, path, hints)
    elif {"instruction", "differing"} <= columns:
        rows = probes.read_probe(path)
        made.files["probes/1.csv"] = table_text(map(origins.scrub_row, rows))
        made.summary.append(probes.summary(rows))
    elif {"format_version", "metric", "launch"} <= columns:
        _add_rows(made, path, profiles.read_profile(path).table.to_dict("records"), hints)
    elif nsight.HEADER.search(head):
        samples = list(profiles.instruction_rows(ncu.read_source(path), _provenance(hints)))
        _add_dump(made, path, hints)
        if samples:
            _add_rows(made, path, samples, hints)
    elif _EXPORT.search(head):
        _add_rows(made, path, profiles.launch_rows(ncu.read(path), _provenance(hints)), hints)
    else:
        _add_dump(made, path, hints)


def _provenance(hints: Hints) -> dict[str, str]:
    return {"date": _TODAY} | ({"arch": hints.arch} if hints.arch else {})


def _add_dump(made: Contribution, path: Path, hints: Hints) -> None:
    sources, size = kernel_sources(), 0
    by_arch: dict[str, dict[str, sass.Kernel]] = {}
    with warnings.catch_warnings(action="ignore", category=ListingWarning):
        for kernel in read_kernels(path, arch=hints.arch, kernel=hints.kernel):
            kernel.name = " ".join(origins.scrub(kernel.name or hints.name or path.stem).split())
            for line, message in kernel.problems:
                raise InputError(f"{path}, line {line}: {message}.")
            if kernel.arch is None:
                raise InputError(f"{path} does not name its architecture: add --arch, as in sm_89.")
            if not sass.is_whole(kernel):
                raise InputError(
                    f"{path}: {kernel.name} is truncated or an excerpt; send all of it."
                )
            if (size := size + len(kernel.instructions)) > MAX_BYTES // 8:
                raise InputError(f"{path} {_TOO_LARGE}")
            _keep(by_arch.setdefault(kernel.arch, {}), dumps.localize(kernel))
    compiler = " ".join(origins.scrub(hints.compiler).split()) or "unknown"
    for arch, kernels in by_arch.items():
        text = dumps.dump_text({"compiler": compiler}, list(kernels.values()))
        made.files[f"sass/{dumps.file_name(arch, compiler)}"] = origins.scrub(text)
        for source, names in itertools.groupby(
            sorted(kernels, key=lambda n: sources.get(n, "")), sources.get
        ):
            where = f"of kernels/{source}" if source else "for the page of contributed kernels"
            made.summary.append(f"{arch}, {where}: {', '.join(map(sass.demangle, names))}")


def _keep(kernels: dict[str, sass.Kernel], kernel: sass.Kernel) -> None:
    """A profiler repeats a kernel for each launch. Other code under the same name is numbered."""
    name, text = kernel.name, [instruction.text for instruction in kernel.instructions]
    for number in itertools.count(2):
        other = kernels.setdefault(kernel.name, kernel)
        if [instruction.text for instruction in other.instructions] == text:
            return
        kernel.name = f"{name} ({number})"


def _add_rows(
    made: Contribution, path: Path, rows: Iterable[Mapping[str, Any]], hints: Hints
) -> None:
    chosen = [origins.scrub_row(row) for row in rows if (hints.kernel or "") in row["kernel"]]
    if not chosen:
        raise InputError(f"{path} has no counters of a kernel named like {hints.kernel or ''!r}.")
    count = sum(name.startswith("profiles/") for name in made.files)
    made.files[f"profiles/{count + 1}.csv"] = table_text(chosen)
    names = dict.fromkeys(row["kernel"][:80] for row in chosen)
    made.summary.append(f"a profile of {', '.join(names)}")


def _add_run(made: Contribution, path: Path, hints: Hints) -> None:
    rows = runs.read_run(path)
    study, experiment = _experiment_of(path, rows, hints.experiment)
    if not runs.gpu_folder(rows[0].gpu):
        raise InputError(f"{path}: {rows[0].gpu!r} is no name of a GPU.")
    name = runs.run_path(Path(), origins.scrub(rows[0].gpu), study, experiment).as_posix()
    if name in made.files:
        raise InputError(f"{path} is a second run of {study}/{experiment}: add one run at a time.")
    made.files[name] = table_text(origins.scrub_row(asdict(row)) for row in rows)
    made.summary.append(f"{study}/{experiment}, on {rows[0].gpu}")
    if path.name.endswith(runs.PARTIAL):
        made.summary[-1] += f": unfinished, and ends with the case {rows[-1].case}"


def _experiment_of(path: Path, rows: list[runs.Row], given: str) -> tuple[str, str]:
    """From the flag, the folder that `run` made, or the recording that has the same rows."""
    studies = [study.name for study in all_studies()]
    stem = path.name.removesuffix(runs.PARTIAL).removesuffix(".csv")
    study, _, experiment = (given or f"{path.resolve().parent.name}/{stem}").partition("/")
    if study in studies and re.fullmatch(r"[\w-]+", experiment):
        return study, experiment
    if given:
        raise InputError(
            f"--experiment {given!r} is not STUDY/NAME, with one of {', '.join(studies)}."
        )
    mine = {(row.case, row.contender) for row in rows}
    matching = {
        (other.parent.name, other.stem)
        for root in {paths.HOME / "data", paths.data_dir()}
        for other in root.glob("runs/*/*/*.csv")
        if mine <= {(row.case, row.contender) for row in runs.read_run(other)}
    }
    if len(matching) != 1:
        raise InputError(
            f"{path} does not say which experiment it is: add --experiment STUDY/NAME."
        )
    return matching.pop()
