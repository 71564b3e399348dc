"""Launching the GEMMs of kernels/gemm/sm90_*, which take their operands through tensor maps."""

from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import numpy as np

from warpbook.cuda import Device, Kernel, Source, find_device, maps
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Struct
from warpbook.errors import InputError
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import layouts
from warpbook.gemm.tiles import Switches

MAP = np.dtype(f"V{maps.MAP_BYTES}")
OPERANDS = Struct(
    "gemm/tma_operands.cuh",
    "Operands",
    maps.MAP_BYTES,
    a=MAP,
    b=MAP,
    c=MAP,
    c_gmem=POINTER,
    m=np.int32,
    n=np.int32,
    depth=np.int32,
    part_rows=np.int32,
)
_WARP_ROWS = 16
PANEL_LINES = 64  # in the tile of an MN-major operand


@dataclass(frozen=True)
class Tiling:
    """The switches of kernels/gemm/sm90_gemm.cu."""

    block_m: int = 128
    block_n: int = 256
    stages: int = 4
    cluster: int = 2
    band: int = 8
    buffers: int = 2
    held: int = 4

    def kernel(self, types: Switches) -> Kernel:
        switches = zip((field.name.upper() for field in fields(self)), astuple(self), strict=True)
        return Kernel(Source("gemm/sm90_gemm.cu", (*types, *switches)), "hopper_gemm")


# With each, its speed against the fastest on a full H100.
TILINGS = {
    Tiling(): 1.0,
    Tiling(128, 256, 4, 1, 16): 0.98,
    Tiling(128, 192, 5, 2, 8, 1): 0.97,
    Tiling(128, 128, 6, 1, 16): 0.95,
    Tiling(64, 128, 8, 1, 16): 0.68,
    Tiling(64, 64, 12, 1, 16, 1): 0.52,
}


def can_run(device: Device, a: View, b: View) -> bool:
    return device.capability == (9, 0) and all(maps.can_map(layouts.stored(x)) for x in (a, b))


def choose(device: Device, a: View, b: View, c: View) -> Tiling:
    """The tiling whose busiest multiprocessor should finish first."""
    m, n = c.shape

    # Multicast pays in any tile where loads are dear: B streams past few rows of A, or rows start
    # within L2's sectors.
    dear = n >= 8 * m or any(layouts.stride_bytes(x) % 32 for x in (a, b))
    speeds = {
        replace(tiling, cluster=2, band=8) if dear and m > tiling.block_m else tiling: speed
        for tiling, speed in reversed(TILINGS.items())
    }

    def cost(tiling: Tiling) -> float:
        clusters = ceil_div(m, tiling.block_m * tiling.cluster) * ceil_div(n, tiling.block_n)
        waves = ceil_div(clusters, device.multiprocessors // tiling.cluster)
        return waves * tiling.block_m * tiling.block_n / speeds[tiling]

    best = min(speeds, key=cost)
    return best if maps.can_map(c) else replace(best, buffers=0, held=0)


def run_kernel(kernel: Kernel, out_dtype: str, a: Any, b: Any, pdl: bool = False) -> list[Any]:
    """Any of the study's kernels, on A (M, K) and B (N, K)."""
    x, w = View.of(a), View.of(b)
    out = x.empty((x.shape[0], w.shape[0]), out_dtype)
    launch(kernel, x, w, out, pdl)
    return [out.array]


def launch(kernel: Kernel, a: View, b: View, c: View, pdl: bool = False, parts: int = 1) -> None:
    """With several parts of K, c is their workspace."""
    device = find_device(a.device)
    rows, columns, threads, shared_bytes, cluster, persistent, buffers = kernel.shape(device.arch)
    boxes = [
        (layouts.stored(a), PANEL_LINES if layouts.mn_major(a) else rows),
        (layouts.stored(b), (PANEL_LINES if layouts.mn_major(b) else columns) // cluster),
        *[(c, _WARP_ROWS)] * bool(buffers),
    ]
    if not all(maps.can_map(x) for x, _ in boxes):
        raise InputError(f"{kernel.name} needs contiguous rows that start on 16 bytes.")
    (m, n), depth = c.shape, ceil_div(layouts.depth(a), parts)
    a_map, b_map, c_map, *_ = *(maps.tensor_map(*box) for box in boxes), None
    clusters = ceil_div(m, rows * cluster) * ceil_div(n, columns)
    if persistent:  # no more than finish as soon: the fewer, the more of L2 each has
        clusters = ceil_div(clusters, ceil_div(clusters, device.multiprocessors // cluster))
    operands = OPERANDS(
        a=a_map, b=b_map, c=c_map, c_gmem=c, m=m, n=n, depth=depth, part_rows=m // parts
    )
    kernel.launch(clusters * cluster, threads, operands, shared_bytes=shared_bytes, pdl=pdl)
