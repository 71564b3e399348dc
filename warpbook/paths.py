"""Where the book, its kernels and its data are, in a checkout or in an installed wheel."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_BUNDLED = _PACKAGE / "_home"

INSTALLED = _BUNDLED.is_dir()
HOME = _BUNDLED if INSTALLED else _PACKAGE.parent
PACKAGE = _PACKAGE
BOOK = HOME / "book"
KERNELS = HOME / "kernels"


def data_dir() -> Path:
    """The recordings that chapters read: the book's own, unless WARPBOOK_DATA names others."""
    return Path(os.environ.get("WARPBOOK_DATA") or HOME / "data")


def cache_dir() -> Path:
    """Where compiled kernels are kept. Deleting it is always safe."""
    if chosen := os.environ.get("WARPBOOK_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warpbook"


def write_whole(path: Path, content: str | bytes) -> None:
    """Write aside and rename, so that a reader finds the old file or the new one, never a part."""
    with staged(path) as aside:
        aside.write_bytes(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to make a file or a folder, which becomes `path` if nothing goes wrong.

    What a killed process leaves is in a folder named .*_cache, which readers and .gitignore skip.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix="_cache", dir=path.parent) as folder:
        aside = Path(folder, path.name)
        yield aside
        aside.replace(path)
