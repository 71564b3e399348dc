"""Launching the products of kernels/hopper, which take their operands through tensor maps."""

from dataclasses import astuple, dataclass, fields
from typing import Any

from warpbook.cuda import Kernel, Source, find_device, maps
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.launch import as_struct
from warpbook.errors import InputError
from warpbook.fp4.formats import ceil_div
from warpbook.gemm.tiles import Switches

_OPERANDS = f"{3 * maps.MAP_BYTES}sQ3i108x"  # padded to the maps' alignment
_WARP_ROWS = 16


@dataclass(frozen=True)
class Tiling:
    """The switches of kernels/hopper/gemm.cu."""

    block_m: int = 128
    block_n: int = 256
    stages: int = 4
    cluster: int = 2
    band: int = 8
    buffers: int = 2

    def kernel(self, types: Switches) -> Kernel:
        switches = zip((field.name.upper() for field in fields(self)), astuple(self), strict=True)
        return Kernel(Source("hopper/gemm.cu", (*types, *switches)), "hopper_gemm")


def product(kernel: Kernel, out_dtype: str, a: Any, b: Any) -> list[Any]:
    """Any of the study's kernels, on A (M, K) and B (N, K)."""
    x, w = View.of(a), View.of(b)
    out = x.empty((x.shape[0], w.shape[0]), out_dtype)
    launch(kernel, x, w, out)
    return [out.array]


def launch(kernel: Kernel, a: View, b: View, c: View) -> None:
    device = find_device(a.device)
    rows, columns, threads, shared_bytes, cluster, persistent, buffers = kernel.shape(device.arch)
    boxes = [(a, rows), (b, columns // cluster), *[(c, _WARP_ROWS)] * bool(buffers)]
    if not all(maps.can_map(x) for x, _ in boxes):
        raise InputError(f"{kernel.name} needs contiguous rows that start on 16 bytes.")
    (m, k), n = a.shape, b.shape[0]
    depth = ceil_div(k * numpy_dtype(a.dtype).itemsize, maps.BOX_BYTES)
    encoded = b"".join(maps.tensor_map(*box) for box in boxes)
    clusters = ceil_div(m, rows * cluster) * ceil_div(n, columns)
    if persistent:  # no more than finish as soon: the fewer, the more of L2 each has
        clusters = ceil_div(clusters, ceil_div(clusters, device.multiprocessors // cluster))
    operands = as_struct(_OPERANDS, encoded, c.pointer, m, n, depth)
    kernel.launch(clusters * cluster, threads, operands, shared_bytes=shared_bytes)
