"""Launching attention in INT8. kernels/attention/int8_tiles.cuh has its layouts."""

import math
from typing import Any

import numpy as np

from warpbook.attention import tensors
from warpbook.attention.masks import Mask
from warpbook.attention.rounding import KEY_TILE
from warpbook.cuda import Kernel, Source, find_device
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Struct
from warpbook.fp4.formats import ceil_div

_LEAST_SCALE = 2.0**-120  # minus infinity, the score of a hidden key, must not meet a zero

_PACKING = Struct(
    "attention/int8_prepass.cu",
    "Packing",
    k=tensors.TENSOR,
    v=tensors.TENSOR,
    mask=tensors.MASK,
    firsts=POINTER,
    tiles=POINTER,
    dim=np.int32,
)
_PROBLEM = Struct(
    "attention/int8_queries.cuh",
    "Int8Problem",
    q=tensors.TENSOR,
    mask=tensors.MASK,
    firsts=POINTER,
    tiles=POINTER,
    out=POINTER,
    heads=np.int32,
    group=np.int32,
    dim=np.int32,
    scale=np.float32,
)


def first_keys_bytes(dim: int) -> int:
    return dim * (2 * KEY_TILE + 8)


def tile_bytes(dim: int) -> int:
    return KEY_TILE * (3 * dim + 4)


def kernels(dim: int, dtype: str, wgmma: bool = False) -> tuple[Kernel, Kernel]:
    """The pre-pass and the fused kernel, for one of `tensors.DIMS`."""
    switches = ("DIM", dim), ("FLOAT16", int(dtype == "float16"))
    layout, fused = ([("WGMMA", 1)], "sm90_int8_attention") if wgmma else ([], "int8_attention")
    return (
        Kernel(Source("attention/int8_prepass.cu", (*switches, *layout)), "int8_pack"),
        Kernel(Source(f"attention/{fused}.cu", switches), fused),
    )


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Mask = Mask(),
    scale: float | None = None,
    portable: bool = False,
) -> Any:
    """The mask's arrays are on the GPU too. With `portable` it keeps to mma.sync, on any card."""

    def attend(q: View, k: View, v: View, out: View, scale: float) -> None:
        (batch, heads, queries, dim), (_, kv_heads, keys, _) = q.shape, k.shape
        device, padded = find_device(q.device), tensors.padded(dim)
        wgmma = not portable and device.capability == (9, 0)
        pack, fused = kernels(padded, q.dtype, wgmma)
        count = batch * kv_heads * ceil_div(keys, KEY_TILE)
        shared = {
            "mask": tensors.packed_mask(mask, queries, keys),
            "firsts": q.empty((batch * kv_heads, first_keys_bytes(padded)), "uint8"),
            "tiles": q.empty((count, tile_bytes(padded)), "uint8"),
            "dim": dim,
        }
        pack.launch(count, padded, _PACKING(k=tensors.tensor(k), v=tensors.tensor(v), **shared))
        problem = _PROBLEM(
            q=tensors.tensor(q),
            out=out,
            heads=batch * heads,
            group=heads // kv_heads,
            scale=math.copysign(max(abs(scale) * math.log2(math.e), _LEAST_SCALE), scale),
            **shared,
        )
        wave = [np.int32(device.multiprocessors)] if wgmma else []
        tensors.launch_fused(fused, q, k, problem, *wave, after_prepass=True)

    return tensors.into_new_output(attend, query, key, value, scale, mask.starts, mask.lengths)
