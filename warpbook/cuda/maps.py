"""Tensor maps: how the copy engine of sm_90 and later is told about a matrix."""

import ctypes
import functools
import sys

from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.wheels import require

BOX_BYTES = 128  # the width of a box, and of its swizzle
MAP_BYTES = 128
_BYTES, _NOT_INTERLEAVED, _SWIZZLE_128, _FETCH_128, _FILL_WITH_ZEROS = 0, 0, 3, 2, 0  # in cuda.h
_FURTHEST = 2**31 - 1024  # the engine takes a box's corner as signed 32-bit numbers


def can_map(x: View) -> bool:
    """Whether the matrix has contiguous rows, which ascend and start on 16 bytes."""
    width = numpy_dtype(x.dtype).itemsize
    row, stride = x.shape[1] * width, x.strides[0] * width
    aligned = x.strides[1] == 1 and x.pointer % 16 == stride % 16 == 0
    return aligned and 0 < row <= min(stride, _FURTHEST) and stride < 2**40


def tensor_map(x: View, box_rows: int) -> bytes:
    """The matrix as rows of bytes. What lies past its edges reads as zeros."""
    width, room = numpy_dtype(x.dtype).itemsize, ctypes.create_string_buffer(2 * MAP_BYTES)
    start = -ctypes.addressof(room) % MAP_BYTES
    status = _driver().cuTensorMapEncodeTiled(
        ctypes.byref(room, start),
        *(_BYTES, 2, ctypes.c_void_p(x.pointer)),
        (ctypes.c_uint64 * 2)(x.shape[1] * width, x.shape[0]),
        (ctypes.c_uint64 * 1)(x.strides[0] * width),
        (ctypes.c_uint32 * 2)(BOX_BYTES, box_rows),
        (ctypes.c_uint32 * 2)(1, 1),
        *(_NOT_INTERLEAVED, _SWIZZLE_128, _FETCH_128, _FILL_WITH_ZEROS),
    )
    if status:
        raise require("cupy").cuda.driver.CUDADriverError(status)
    return room.raw[start : start + MAP_BYTES]


@functools.cache
def _driver() -> ctypes.CDLL:
    """Directly, since cuda-bindings does not align a map as the driver asks."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
