"""The constants of the two formats, and the container that holds a quantized tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from warpbook.cuda.arguments import check_place
from warpbook.cuda.arrays import View, dtype_name, on_gpu
from warpbook.errors import InputError

GRID = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)  # codes 0 to 7; bit 3 is the sign
BLOCK = {"mxfp4": 32, "nvfp4": 16}
FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}  # and their names in kernels

# With amax = m * 2^e and 1 <= m < 2, a rule picks the next scale up when m reaches this value.
ROUNDS_UP_FROM = {
    "floor": 2.0,
    "even": 1.75,
    "rceil": 1.5 + 2.0**-23,
    "ceil": 1.0 + 2.0**-23,
}

# Within these limits the reciprocal of every NVFP4 block's scale is finite and not zero.
MIN_TENSOR_SCALE, MAX_TENSOR_SCALE = 2.0**-120, 2.0**118


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def packed_shapes(shape: tuple[int, ...], format: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of a tensor's codes and of its scales."""
    *rows, k = shape
    return (*rows, ceil_div(k, 2)), (*rows, ceil_div(k, BLOCK[format]))


def check_format(format: object) -> None:
    if not isinstance(format, str) or format not in BLOCK:
        raise InputError(f"Unknown format {format!r}: choose 'mxfp4' or 'nvfp4'.")


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor in FP4, quantized along its last axis, of length K.

    Attributes:
        format: "mxfp4" or "nvfp4".
        shape: The shape of the tensor before quantization.
        data: uint8, (..., ceil(K / 2)). Element 2i is the low nibble of byte i.
        scales: uint8, (..., ceil(K / block)), row-major: E8M0 for MXFP4, E4M3 for NVFP4.
        tensor_scale: NVFP4's float32 scale, a number or a GPU scalar. None for MXFP4.
    """

    format: str
    shape: tuple[int, ...]
    data: Any
    scales: Any
    tensor_scale: Any = None

    def __post_init__(self) -> None:
        check_format(self.format)
        if not isinstance(self.shape, tuple | list) or not self.shape:
            raise InputError(f"shape must be a tuple with at least one axis, not {self.shape!r}.")
        object.__setattr__(self, "shape", tuple(self.shape))
        wanted = packed_shapes(self.shape, self.format)
        for name, shape in zip(("data", "scales"), wanted, strict=True):
            array = getattr(self, name)
            if not hasattr(array, "dtype") or dtype_name(array.dtype) != "uint8":
                found = getattr(array, "dtype", type(array).__name__)
                raise InputError(f"{name} must be an array of uint8, not {found}.")
            if tuple(array.shape) != shape:
                raise InputError(
                    f"{name} has shape {tuple(array.shape)}, but {self.format} of shape "
                    f"{self.shape} needs {shape}."
                )
        check_place("data", self.data, "scales", self.scales)
        if self.format == "mxfp4" and self.tensor_scale is not None:
            raise InputError("mxfp4 has no tensor_scale.")
        if self.format == "nvfp4":
            object.__setattr__(self, "tensor_scale", as_tensor_scale(self.tensor_scale, self.data))

    @property
    def nbytes(self) -> int:
        """The memory that the codes and the block scales take."""
        return int(self.data.nbytes + self.scales.nbytes)


def as_tensor_scale(value: Any, tensor: Any) -> Any:
    """A positive float32, or a float32 scalar on the tensor's GPU, which is not read here."""
    if on_gpu(value):
        view = View.of(value)
        check_place("tensor_scale", value, "the tensor", tensor)
        if view.size != 1 or view.dtype != "float32":
            raise InputError(f"tensor_scale must be one float32, not {view.shape} of {view.dtype}.")
        return view.array
    try:
        number = float(np.asarray(value).item()) if not isinstance(value, str | bool) else np.nan
    except (TypeError, ValueError):
        number = np.nan
    if not 2.0**-149 <= number <= float(np.finfo(np.float32).max):
        raise InputError(f"tensor_scale must be one positive, finite float32, not {value!r}.")
    return np.float32(number)
