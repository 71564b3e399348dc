"""Real tensors: the book's own in data/models, or a reader's .safetensors or .npy file."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from warpbook.errors import InputError

_SAFETENSORS_FLOATS = ("F64", "F32", "F16", "BF16")


def read_tensors(
    file: str | Path, max_tensors: int = 8, max_values: int = 1 << 22
) -> dict[str, NDArray[Any]]:
    """A file's floating-point tensors, by name, as matrices. float64 is narrowed to float32.

    Of a large file it takes `max_tensors`, evenly spread, and the first `max_values` of each, in
    whole rows. Vectors, such as biases, count only in a file that holds nothing else.
    """
    path = Path(os.path.expanduser(file))  # noqa: PTH111  (pathlib raises on "~draft.npy")
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    try:
        match path.suffix.lower():
            case ".npy":
                found = {path.stem: _read_npy(path)}
            case ".safetensors":
                found = _read_safetensors(path, max_tensors, max_values)
            case _:
                raise InputError("its name must end in .safetensors or .npy.")
    except (OSError, ValueError, EOFError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    return {name: _first_rows(array, max_values) for name, array in found.items()}


def read_metadata(path: Path) -> dict[str, str]:
    """The provenance in the header of a file in data/models."""
    with safe_open(path, "numpy") as tensors:
        return dict(tensors.metadata() or {})


def _read_npy(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        if file.read(6) != b"\x93NUMPY":
            raise InputError("it does not start as a .npy file does; write it with numpy.save.")
    array: np.memmap[Any, Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind == "V" and array.itemsize == 2:
        raise InputError(".npy does not record that a tensor is bfloat16; save it as float32.")
    if array.dtype.kind != "f":
        raise InputError(f"it holds {array.dtype}, not floating-point numbers.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"its shape is {array.shape}, and a tensor needs an axis and a value.")
    if array.offset + array.nbytes != path.stat().st_size:
        raise InputError("it is longer than its shape says: it was copied as text, or appended to.")
    return array


def _read_safetensors(path: Path, max_tensors: int, max_values: int) -> dict[str, NDArray[Any]]:
    import ml_dtypes  # noqa: F401  (it lets NumPy take bfloat16, and is slow to import)

    with safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in sorted(file.keys())}
        shapes = {
            n: s.get_shape() for n, s in slices.items() if s.get_dtype() in _SAFETENSORS_FLOATS
        }
        names = [name for name, shape in shapes.items() if shape and 0 not in shape]
        names = [name for name in names if len(shapes[name]) > 1] or names
        if not names:
            kinds = ", ".join(sorted({s.get_dtype() for s in slices.values()})) or "nothing"
            raise InputError(
                f"it holds {kinds}, and no tensor of {', '.join(_SAFETENSORS_FLOATS)}."
            )
        found = {}
        for index in np.linspace(0, len(names) - 1, min(max_tensors, len(names))).round():
            name = names[int(index)]
            outer, *inner = shapes[name]
            found[name] = slices[name][: min(max(max_values // math.prod(inner), 1), outer)]
        return found


def _first_rows(array: NDArray[Any], max_values: int) -> NDArray[Any]:
    rows = array.reshape(-1, array.shape[-1])[: max(max_values // array.shape[-1], 1), :max_values]
    return np.array(rows, rows.dtype.name if rows.itemsize <= 4 else "float32", order="C")
