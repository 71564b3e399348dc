"""Bringing every chapter up to date: executing those whose inputs have changed."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from warpbook import paths
from warpbook.cuda import Device, find_device
from warpbook.errors import SetupError
from warpbook.notebook.settings import Settings
from warpbook.publish import parameters
from warpbook.publish.execute import (
    BookError,
    Executed,
    Progress,
    execute,
    load_if_current,
    name_of,
)
from warpbook.records.studies import all_studies

_MOST_AT_ONCE = 4  # chapters


def refresh(
    folder: Path, settings: Settings, progress: Progress, given: Sequence[tuple[str, str]] = ()
) -> list[Executed]:
    """The executed notebook of each chapter, as folder/<study>/<chapter>.ipynb."""
    values = parameters.assign([c for study in all_studies() for c in study.chapters], given)
    gpu = _gpu(settings)
    shared = _shared_inputs(gpu)

    def bring_up_to_date(chapter: Path) -> Executed:
        own_values = values[chapter]
        own = digest_of([chapter, chapter.with_name("study.toml")], paths.BOOK)
        chosen = hashlib.sha256(repr((own_values, _stamps(own_values))).encode()).hexdigest()[:8]
        path, fingerprint = folder / f"{name_of(chapter)}.ipynb", f"{shared}-{own}-{chosen}"
        current = load_if_current(chapter, path, fingerprint)
        return current or execute(chapter, path, settings, progress, own_values, fingerprint)

    if gpu:  # timings must have the card to themselves
        return list(map(bring_up_to_date, values))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as pool:
        return list(pool.map(bring_up_to_date, values))  # a failure cancels those yet to start


def from_recordings(progress: Progress) -> list[Executed]:
    """Every chapter without the GPU, for the commands that judge the data and build no site."""
    with tempfile.TemporaryDirectory(prefix="warpbook-") as folder:
        return refresh(Path(folder), Settings(recorded=True), progress)


def judge(chapters: Sequence[Executed]) -> None:
    """Raise BookError if a claim fails on the data that it is about, or two share an id."""
    problems, seen = [], set()
    for done in chapters:
        for claim in done.claims:
            where = f"{name_of(done.chapter)}: the claim {claim.id}"
            problems += [
                f"{where} fails on {o.label} ({o.detail or 'it is false'})." for o in claim.broken
            ]
            problems += [f"{where} reuses an id."] * (claim.id in seen)
            seen.add(claim.id)
    if problems:
        raise BookError("\n".join(problems))


def _stamps(values: Mapping[str, object]) -> list[tuple[int, int]]:
    """The size and time of each file that a parameter names."""
    stamps = []
    for value in filter(None, values.values()):
        with contextlib.suppress(OSError, ValueError):
            status = Path(str(value)).stat()
            stamps.append((status.st_size, status.st_mtime_ns))
    return stamps


def _gpu(settings: Settings) -> Device | None:
    with contextlib.suppress(SetupError):
        return None if settings.recorded else find_device()
    return None


def _shared_inputs(gpu: Device | None) -> str:
    """The library, the kernels, the data, the installed packages, the NVRTC and the GPU."""
    packages = sorted({f"{package.name} {package.version}" for package in metadata.distributions()})
    trees = [
        digest_of(root.rglob("*"), root)
        for root in (paths.PACKAGE, paths.KERNELS, paths.data_dir())
    ]
    nvrtc = os.environ.get("WARPBOOK_NVRTC", "")
    return hashlib.sha256(repr((gpu, packages, nvrtc, trees)).encode()).hexdigest()[:16]


def digest_of(files: Iterable[Path], root: Path) -> str:
    """A hash of the files' contents, and of their names below `root`."""
    digest = hashlib.sha256()
    for path in sorted(files):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.relative_to(root).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
