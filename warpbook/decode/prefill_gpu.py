"""Launching the layer's kernels for many tokens, of kernels/decode/prefill.cuh."""

from dataclasses import replace

import numpy as np

from warpbook.cuda import Kernel, Source, find_device, maps
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.structs import Argument, Struct
from warpbook.decode import layers
from warpbook.decode.prefill_tilings import Tiling
from warpbook.decode.routing import ROUTING, Routing
from warpbook.decode.stacked import Experts
from warpbook.decode.weights import SPARE_STEPS, STEP, TILE, Weights
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import sm90, split_k
from warpbook.gemm.gpu import types

_PREFILL = Struct(
    "decode/prefill.cuh",
    "Prefill",
    layer=layers.LAYER,
    parts=np.int32,
    part_steps=np.int32,
    out_stride=np.int32,
    routing=ROUTING,
)
_MAPS = Struct(
    "decode/sm90_prefill.cu",
    "PrefillMaps",
    maps.MAP_BYTES,
    x=sm90.MAP,
    codes=sm90.MAP,
    scales=sm90.MAP,
)
_REORDERED_COLUMNS, _REORDER_THREADS, _WIDEST_BOX = 32, 128, 256


def launch(
    tiling: Tiling,
    parts: int,
    w: Weights | Experts,
    x: View,
    out: View,
    bias: View | None,
    routing: Routing | None = None,
) -> None:
    """x is (M, K) with aligned rows, and out is (M, N). With `routing`, their rows are pairs."""
    if not maps.can_map(x):
        tiling = replace(tiling, x_in_place=False)
    device, kernel = find_device(x.device), tiling.kernel(w.format, x.dtype, parts, bool(routing))
    *_, threads, shared_bytes = kernel.shape(device.arch)
    sums = split_k.workspace(out, tiling.tokens, parts)
    arguments = [
        _PREFILL(
            layer=layers.layer(w, x, sums, bias=bias),
            parts=parts,
            part_steps=ceil_div(ceil_div(w.shape[-1], STEP), parts),
            out_stride=sums.shape[1],
            routing=routing and routing.argument,
        )
    ]
    rows = routing.segments * tiling.tokens if routing else out.shape[0]
    blocks = parts * tiling.thread_blocks(rows, out.shape[1])
    if tiling.wgmma:
        arguments.insert(0, _maps(tiling, w, x if tiling.x_in_place else reordered(x)))
        blocks = min(blocks, device.multiprocessors)
    kernel.launch(blocks, threads, *arguments, shared_bytes=shared_bytes, pdl=True)
    if parts > 1:
        split_k.sum_parts(sums, parts, out, types(x.dtype))


def reordered(x: View) -> View:
    """A copy with K in the order in which wgmma meets the weights."""
    m, k = x.shape
    copy = x.empty((m, k + -k % _REORDERED_COLUMNS), x.dtype)
    Kernel(Source("decode/reorder_k.cu"), "reorder_k").launch(
        m * ceil_div(copy.shape[1] // 8, _REORDER_THREADS),
        _REORDER_THREADS,
        *(x, copy, x.strides[0] // 2, np.int32(k)),
        pdl=True,
    )
    return copy


def _maps(tiling: Tiling, w: Weights | Experts, x: View) -> Argument:
    steps = ceil_div(w.shape[-1], STEP)

    def by_tiles(array: View) -> Argument:
        step_bytes = array.shape[1] * numpy_dtype(array.dtype).itemsize
        rows = View.of(array.array[:-SPARE_STEPS].reshape(-1, steps * array.shape[1]))
        box = (tiling.outputs // TILE, min(step_bytes, _WIDEST_BOX))
        return maps.tensor_map(rows, *box, swizzled=False)

    codes, scales = by_tiles(View.of(w.codes)), by_tiles(View.of(w.scales))
    return _MAPS(x=maps.tensor_map(x, tiling.tokens), codes=codes, scales=scales)
