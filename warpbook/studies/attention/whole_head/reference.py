"""Whole-head attention in NumPy: the kernel's roundings to FP4, and float64 everywhere else."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook.fp4 import reference as fp4
from warpbook.fp4.formats import BLOCK, GRID

Array = NDArray[Any]

QUERY_BLOCK = 128  # rows that share a mean, and a thread block
KEY_TILE = 64  # keys that share a running maximum
WIDE_KEY_TILE = 128  # the same, for probabilities in FP8
CONTAINER, E4M3_PEAK = 8, 448.0  # an 8-bit operand counts in eights of its tensor's unit
_SMOOTHED_LIMIT = 2.0**124  # from here on, a sum for the mean of Q or K could overflow
PEAK = {"nvfp4": 448.0 * 6, "mxfp4": 6.0}  # the largest probability of a row is scaled up to this


@dataclass(frozen=True)
class Recipe:
    """How to quantize. The kernel follows the defaults, in either format.

    Attributes:
        format: "nvfp4", "mxfp4", "fp8", or None for exact attention.
        scale_rule: MXFP4's rule for Q, K and V. P always takes rceil, which clips nothing.
        two_level: Scale each row of P up to the format's peak before its blocks are quantized.
        fp8_p: P is in E4M3, and so are Q, K and V. That is how the peers in FP8 round.
    """

    format: str | None = "nvfp4"
    scale_rule: str = "even"
    smooth_q: bool = True
    smooth_k: bool = True
    two_level: bool = True
    fp8_p: bool = False

    @property
    def key_tile(self) -> int:
        return WIDE_KEY_TILE if self.fp8_p else KEY_TILE


EXACT = Recipe(None, smooth_q=False, smooth_k=False)


@dataclass(frozen=True)
class Block:
    """A block of one head's queries, and the keys that it can see, as the two GEMMs get them.

    Attributes:
        q, k, v: After smoothing and rounding.
        q_mean, raw_k: The factors of the correction, which are not rounded to FP4.
        scale: Takes a product to a logit in base 2.
        hidden: Where the causal mask is.
        tensor_scales: The powers of two in which q, k and v are stored.
    """

    q: Array
    k: Array
    v: Array
    q_mean: Array
    raw_k: Array
    scale: float
    hidden: Array
    recipe: Recipe
    tensor_scales: tuple[float, float, float] = 1, 1, 1

    def probabilities(self) -> tuple[Array, Array]:
        """P before it is rounded, as (rows, tiles, keys), and each tile's factor in the end."""
        logits = (self.q @ self.k.T + self.raw_k @ self.q_mean) * self.scale
        logits[self.hidden] = -np.inf
        short = -len(self.k) % self.recipe.key_tile
        logits = np.pad(logits, [(0, 0), (0, short)], constant_values=-np.inf)
        tiles = logits.reshape(len(logits), -1, self.recipe.key_tile)
        top = np.maximum.accumulate(tiles.max(axis=2, keepdims=True), axis=1)
        return np.exp2(tiles - top), np.exp2(top - top[:, -1:])

    def by_key(self, tiles: Array) -> Array:
        return tiles.reshape(len(tiles), -1)[:, : len(self.k)]

    def output(self) -> Array:
        p, factors = self.probabilities()
        p = self.by_key(round_weights(p, self.recipe) * factors)
        return np.asarray(p @ self.v / p.sum(axis=1, keepdims=True))


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    scale: float | None = None,
    recipe: Recipe = Recipe(),
) -> Array:
    """The output in float64, for inputs of shape (..., heads, length, dim)."""
    return for_each_block(Block.output, q, k, v, causal, scale, recipe)


def for_each_block(
    work: Callable[[Block], Array],
    q: Array,
    k: Array,
    v: Array,
    causal: bool,
    scale: float | None,
    recipe: Recipe,
) -> Array:
    """The rows that `work` gives for each block, in the shape of `q`, after any axes of its own."""
    factor = math.log2(math.e) * (q.shape[-1] ** -0.5 if scale is None else scale)
    keys, values = (x.reshape(-1, *k.shape[-2:]) for x in (k, v))
    groups = q.reshape(len(keys), -1, *q.shape[-2:])
    quiet = np.errstate(all="ignore")(work)  # NaN in, NaN out
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        parts = [
            part
            for head in zip(groups, keys, values, strict=True)
            for part in pool.map(quiet, _blocks(*head, causal, factor, recipe))
        ]
    rows = np.concatenate(parts, axis=-2)
    return rows.reshape(*rows.shape[:-2], *q.shape)


def container_unit(x: Array, limit: float = _SMOOTHED_LIMIT) -> float:
    """What a one in E4M3 stands for, in this tensor."""
    return CONTAINER * _tensor_scale(x, limit)


def round_weights(p: Array, recipe: Recipe, largest: Array | None = None) -> Array:
    """Probabilities through FP4 and back. `largest` stands in for each block's maximum."""
    if recipe.format is None:
        return p
    if recipe.fp8_p:
        return _to_e4m3(p * E4M3_PEAK) / E4M3_PEAK
    peak = PEAK[recipe.format] if recipe.two_level else 1.0
    largest = block_maxima(p, recipe.format) if largest is None else largest
    amax = (largest * peak).astype(np.float32)
    if recipe.format == "nvfp4":
        _, inverse = fp4.nvfp4_scales(amax, np.float32(1))
    else:
        _, inverse = fp4.mxfp4_scales(amax, "rceil")
    to_grid = inverse.astype(np.float64) * peak
    blocks = fp4.split_blocks(p, BLOCK[recipe.format])
    rounded = GRID[fp4.encode((blocks * to_grid).astype(np.float32)) & 7] / to_grid
    return np.asarray(rounded).reshape(p.shape)


def block_maxima(p: Array, format: str) -> Array:
    return np.asarray(fp4.split_blocks(p, BLOCK[format]).max(axis=-1, keepdims=True))


def _blocks(
    queries: Array, k: Array, v: Array, causal: bool, scale: float, recipe: Recipe
) -> Iterator[Block]:
    """The blocks of the query heads that share one head of keys and values."""
    _, rounded_k = _round(k, recipe, recipe.smooth_k)
    _, v_by_channel = _round(v.T, recipe, False, math.inf)  # its blocks run along the keys
    raw_k, units = k.astype(np.float64), (_tensor_scale(k), _tensor_scale(v, math.inf))
    for q in queries:
        for first in range(0, len(q), QUERY_BLOCK):
            mean, rows = _round(q[first : first + QUERY_BLOCK], recipe, recipe.smooth_q)
            seen = min(first + QUERY_BLOCK, len(k)) if causal else len(k)
            last = first + np.arange(len(rows))[:, None]
            hidden = np.arange(seen) > last if causal else np.asarray(False)
            keys, values = rounded_k[:seen], v_by_channel.T[:seen]
            own = (_tensor_scale(q[first : first + QUERY_BLOCK]), *units)
            yield Block(rows, keys, values, mean, raw_k[:seen], scale, hidden, recipe, own)


@np.errstate(all="ignore")
def _round(
    x: Array, recipe: Recipe, smooth: bool, limit: float = _SMOOTHED_LIMIT
) -> tuple[Array, Array]:
    """The mean of the rows, and the rest after a trip through FP4."""
    mean = _mean(x) if smooth else np.zeros(x.shape[1], np.float32)
    if recipe.format is None:
        return mean.astype(np.float64), x.astype(np.float64) - mean
    unit = _tensor_scale(x, limit)
    values = (x.astype(np.float32) - mean) / np.float32(unit)
    if recipe.format != "fp8":
        one = np.float32(1) if recipe.format == "nvfp4" else None
        values = fp4.dequantize(
            fp4.quantize(values, recipe.format, recipe.scale_rule, one), "float64"
        )
    if recipe.fp8_p:
        values = _to_e4m3(values / CONTAINER) * CONTAINER
    return mean.astype(np.float64), values * unit


def _tensor_scale(x: Array, limit: float = _SMOOTHED_LIMIT) -> float:
    """A power of two that puts amax below 1024, and so a smoothed value below NVFP4's peak."""
    amax = np.abs(x.astype(np.float32)).max()
    return 2.0 ** (math.frexp(max(amax, 2.0**-117))[1] - 10) if amax < limit else math.nan


def _to_e4m3(x: Array) -> Array:
    """To the nearest value, ties to even. What is too large becomes the largest."""
    x = np.clip(x.astype(np.float64), -E4M3_PEAK, E4M3_PEAK)
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 4, -9))
    return np.asarray(np.rint(x / step) * step)


def _mean(x: Array) -> Array:
    """Eight rows are added in float32 and those sums in float64; the mean gets the type of x."""
    eights = fp4.split_blocks(x.T.astype(np.float32), 8).cumsum(axis=-1)[..., -1]
    mean = eights.sum(axis=-1, dtype=np.float64) / len(x)
    return np.asarray(mean.astype(np.float32).astype(x.dtype).astype(np.float32))
