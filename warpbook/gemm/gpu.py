"""Launching the kernels of kernels/gemm. Arguments have been checked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpbook.cuda import Kernel, find_device
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.streams import callers_stream
from warpbook.cuda.structs import POINTER, Argument, Struct
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import fitted, layouts, sm90, split_k, waves
from warpbook.gemm.tiles import Switches

# A uint8 holds two INT4 values. Only the study multiplies those.
_INPUTS = {"bfloat16": "IN_BF16", "int8": "IN_S8", "uint8": "IN_S4"}
_PROBLEM = Struct(
    "gemm/types.cuh",
    "Problem",
    a=POINTER,
    b=POINTER,
    c=POINTER,
    row_scales=POINTER,
    column_scales=POINTER,
    a_stride=np.int64,
    b_stride=np.int64,
    k_bytes=np.int64,
    m=np.int32,
    n=np.int32,
    part_rows=np.int32,
    a_rows=np.int32,
    b_rows=np.int32,
    whole_k_bytes=np.int64,
)


def matmul(a: Any, b: Any, out_dtype: str, portable: bool = False) -> Any:
    """With `portable` it uses mma.sync, even on a card that has wgmma."""
    first = supported_view(a)
    with callers_stream(first, b):
        out = first.empty((*first.shape[:-1], b.shape[1]), out_dtype)
        if out.size == 0 or first.size == 0:
            out.clear()
            return out.array
        x = layouts.readable(first if a.ndim == 2 else View.of(a.reshape(-1, a.shape[-1])))
        w = layouts.readable(View.of(b.T))
        c = out if a.ndim == 2 else View.of(out.array.reshape(x.shape[0], -1))
        multiply(waves.choose(find_device(x.device), x, w, c, portable), x, w, c)
    return out.array


def multiply(choice: waves.Choice, a: View, b: View, c: View) -> None:
    """A (M, K) times B (N, K) into C, for operands that are `layouts.readable`."""
    tiling, parts = choice.tiling, choice.parts
    sums = split_k.workspace(c, tiling.block_m, parts)
    switches = types(a.dtype, sums.dtype) + split_k.switches(parts)
    kernel = tiling.kernel(switches + layouts.switches(a, b))
    if isinstance(tiling, sm90.Tiling | fitted.Tiling):
        sm90.launch(kernel, a, b, sums, pdl=True, parts=parts)
    else:
        launch(kernel, a, b, sums, parts=parts)
    if parts > 1:
        split_k.sum_parts(sums, parts, c, types(a.dtype, c.dtype))


def by_mma_sync(a: Any, b: Any) -> Any:
    """A (M, K) times B (N, K), as `matmul` computes it on every card without wgmma."""
    dtype = View.of(a).dtype
    return matmul(a, b.T, "int32" if dtype == "int8" else dtype, portable=True)


def types(dtype: str, out_dtype: str = "") -> Switches:
    """The switches of kernels/gemm/choices.cuh."""
    names = [_INPUTS.get(dtype), "OUT_SUMS" if out_dtype == "float32" else None]
    return tuple((name, 1) for name in names if name)


def run_kernel(kernel: Kernel, out_dtype: str, a: Any, b: Any, *scales: Any) -> list[Any]:
    """Any of the study's kernels, on contiguous A (M, K) and B (N, K), or a batch of squares."""
    x, w = View.of(a), View.of(b)
    out = x.empty((*x.shape[:-1], (x if a.ndim > 2 else w).shape[-2]), out_dtype)
    launch(kernel, x, w, out, [View.of(each) for each in scales])
    return [out.array]


def launch(
    kernel: Kernel, a: View, b: View, c: View, scales: Sequence[View] = (), parts: int = 1
) -> None:
    """Only the paper's kernels take a batch. With several parts of K, c is their workspace."""
    rows, columns, threads, shared_bytes = kernel.shape(find_device(a.device).arch)
    *batch, m, n = c.shape
    blocks = math.prod(batch) * ceil_div(m, rows) * ceil_div(n, columns)
    kernel.launch(blocks, threads, problem(a, b, c, scales, parts), shared_bytes=shared_bytes)


def problem(a: View, b: View, c: View, scales: Sequence[View] = (), parts: int = 1) -> Argument:
    """The one argument of every such kernel."""
    (m, n), width = c.shape[-2:], numpy_dtype(a.dtype).itemsize
    part_bytes = ceil_div(layouts.depth(a), parts) * layouts.STEP_BYTES
    row_scales, column_scales = scales or (None, None)
    return _PROBLEM(
        a=a,
        b=b,
        c=c,
        row_scales=row_scales,
        column_scales=column_scales,
        a_stride=layouts.stride_bytes(a),
        b_stride=layouts.stride_bytes(b),
        k_bytes=min(a.shape[-1] * width, part_bytes),
        m=m,
        n=n,
        part_rows=m // parts,
        a_rows=a.shape[-2],
        b_rows=b.shape[-2],
        whole_k_bytes=min(a.shape[-1], b.shape[-1]) * width,  # a copy may have been padded
    )
