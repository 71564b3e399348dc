"""Launching attention in FP4 and FP8: a pre-pass over K and V, and the fused kernel."""

import math
from typing import Any

import numpy as np

from warpbook.attention import tensors
from warpbook.attention.masks import Mask
from warpbook.attention.rounding import KEY_TILE, Recipe
from warpbook.cuda import Kernel, Source, find_device
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Struct
from warpbook.fp4 import probe
from warpbook.gemm.tiles import Switches

_QUANTIZED = Struct(
    "attention/division.cuh",
    "Quantized",
    q=tensors.TENSOR,
    k=tensors.TENSOR,
    v=tensors.TENSOR,
    mask=tensors.MASK,
    balances=POINTER,
    tiles=POINTER,
    out=POINTER,
    tile_count=np.int32,
    heads=np.int32,
    group=np.int32,
    dim=np.int32,
    scale=np.float32,
)
BALANCE_FLOATS = 2  # for each channel: its mean and its spread


def kernels(
    q: View, recipe: Recipe, portable: bool = False, tuning: Switches = ()
) -> tuple[Kernel, Kernel]:
    """The pre-pass and the fused kernel.

    With `portable` they are those for any card, even on one that has faster instructions.
    `tuning` is further switches of the fused kernel, for the studies.
    """
    switches = [("DIM", tensors.padded(q.shape[-1])), ("FLOAT16", int(q.dtype == "float16"))]
    if recipe.p_format == "fp8":
        switches.append(("FP8", int(recipe.format == "fp8")))
        has_wgmma = not portable and find_device(q.device).capability == (9, 0)
        family, fused = "fp8", "sm90_fp8_attention" if has_wgmma else "fp8_attention"
    else:
        switches.append(("NVFP4", int(recipe.format == "nvfp4")))
        switches += probe.PORTABLE if portable else probe.switches(q.device)
        family, fused = "fp4", "fp4_attention"
    return (
        Kernel(Source(f"attention/{family}_prepass.cu", tuple(switches)), f"{family}_pack"),
        Kernel(Source(f"attention/{fused}.cu", (*switches, *tuning)), fused),
    )


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Mask = Mask(),
    scale: float | None = None,
    recipe: Recipe = Recipe(),
    portable: bool = False,
    tuning: Switches = (),
) -> Any:
    """The mask's arrays are on the GPU too."""

    def attend(q: View, k: View, v: View, out: View, scale: float) -> None:
        (batch, heads, queries, dim), (_, kv_heads, keys, _) = q.shape, k.shape
        (pack, fused), arch = kernels(q, recipe, portable, tuning), find_device(q.device).arch
        tile_bytes, tile_keys, exact_keys = pack.shape(arch)
        tile_count, padded = max(keys - exact_keys, 0) // tile_keys, tensors.padded(dim)
        problem = _QUANTIZED(
            q=tensors.tensor(q),
            k=tensors.tensor(k),
            v=tensors.tensor(v),
            mask=tensors.packed_mask(mask, queries, keys),
            balances=q.empty((batch * kv_heads, BALANCE_FLOATS, padded), "float32"),
            tiles=q.empty((batch * kv_heads, tile_count, tile_bytes), "uint8"),
            out=out,
            tile_count=tile_count,
            heads=batch * heads,
            group=heads // kv_heads,
            dim=dim,
            scale=scale * math.log2(math.e),
        )
        if tile_count:
            pack.launch(batch * kv_heads * tile_count, padded * tile_keys // KEY_TILE, problem)
        tensors.launch_fused(fused, q, k, problem, after_prepass=tile_count > 0)

    return tensors.into_new_output(attend, query, key, value, scale, mask.starts, mask.lengths)
