"""Split-K's workspace, and the launch that sums it. kernels/gemm/split_k.cuh has the idea."""

import math
from collections.abc import Iterator

import numpy as np

from warpbook.cuda import Device, Kernel, Source
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Struct
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import rates
from warpbook.gemm.tiles import Switches

_PARTS = Struct(
    "gemm/sum_parts.cu",
    "Parts",
    workspace=POINTER,
    c=POINTER,
    count=np.int32,
    part_rows=np.int32,
    m=np.int32,
    n=np.int32,
)
_QUAD, _THREADS = 4, 128


def counts(device: Device, thread_blocks: int, depth: int) -> Iterator[int]:
    """The numbers of parts, from 2 up, that fit in one wave and leave no part empty."""
    for parts in range(2, min(device.multiprocessors // thread_blocks, depth) + 1):
        if (parts - 1) * ceil_div(depth, parts) < depth:
            yield parts


def microseconds(m: int, n: int, block_m: int, parts: int) -> float:
    """An estimate of what a split adds: a launch, and writing and reading the workspace."""
    if parts == 1:
        return 0
    workspace_bytes = 4 * math.prod(workspace_shape(m, n, block_m, parts))
    return rates.SUM_US + 2 * workspace_bytes / rates.WORKSPACE_BYTES_PER_US


def workspace_shape(m: int, n: int, block_m: int, parts: int) -> tuple[int, int]:
    """Each part has whole tiles of rows, and each row whole quads of sums."""
    return parts * ceil_div(m, block_m) * block_m, ceil_div(n, _QUAD) * _QUAD


def workspace(c: View, block_m: int, parts: int) -> View:
    """Where the GEMM puts its sums. With one part, that is C itself."""
    if parts == 1:
        return c
    m, n = c.shape
    dtype = "int32" if c.dtype == "int32" else "float32"
    return c.empty(workspace_shape(m, n, block_m, parts), dtype)


def switches(parts: int) -> Switches:
    return (("SPLIT_K", 1),) if parts > 1 else ()


def sum_parts(sums: View, parts: int, c: View, types: Switches) -> None:
    (m, n), (rows, columns) = c.shape, sums.shape
    Kernel(Source("gemm/sum_parts.cu", types), "sum_parts").launch(
        ceil_div(m * columns // _QUAD, _THREADS),
        _THREADS,
        _PARTS(workspace=sums, c=c, count=parts, part_rows=rows // parts, m=m, n=n),
        pdl=True,
    )
