"""Attention as a case: one slow reference for one head, and other heads that differ by signs."""

import functools
from collections.abc import Sequence

import numpy as np

from warpbook.attention import bounds, rounding
from warpbook.cuda.arrays import numpy_dtype
from warpbook.measure.cases import Answers, Arrays, Case, Contender, Near
from warpbook.studies.attention.whole_head import bounds as whole_head_bounds
from warpbook.studies.attention.whole_head import reference
from warpbook.studies.attention.whole_head.reference import (
    EXACT,
    QUERY_BLOCK,
    Array,
    Recipe,
)

# What a contender can name as its answer.
RECIPES: dict[str, Recipe | rounding.Recipe] = {
    "int8": rounding.Recipe("int8"),
    "exact": EXACT,
    "nvfp4": Recipe("nvfp4"),
    "mxfp4": Recipe("mxfp4"),
    "library nvfp4": rounding.Recipe("nvfp4"),
    "mxfp4 fp8-p": rounding.Recipe("mxfp4", fp8_p=True),
    "fp8": rounding.Recipe("fp8", fp8_p=True),
    "plain fp8": Recipe("fp8", smooth_q=False, smooth_k=False, fp8_p=True),
}
FP8_OUTPUT = "plain fp8, out in fp8"  # the output is E4M3 too, in the unit of V
RECIPES[FP8_OUTPUT] = RECIPES["plain fp8"]
HALF_SUMS = "exact, but for sums in fp16"
RECIPES[HALF_SUMS] = EXACT

_DISTINCT_BLOCKS = 8  # of queries, in a case that is not causal


def attention_case(
    label: str,
    shape: Sequence[int],
    causal: bool,
    contenders: Sequence[Contender],
    rounds: int = 21,
    dtype: str = "bfloat16",
) -> Case:
    """`shape` is the batch, heads, tokens and channels."""
    batch, heads, tokens, dim = shape

    def make() -> tuple[Arrays, Answers]:
        q, k, v = drawn_head(tokens, dim, dtype)
        rows = query_rows(tokens, causal)
        signs = np.array([-1, 1], np.float32)
        flip, flip_v = np.random.default_rng().choice(signs, (2, batch, heads, 1, dim))
        answers = {}
        for name in dict.fromkeys(c.answer for c in contenders):
            value, bound = _reference(tokens, dim, dtype, causal, RECIPES[name])
            out_dtype = dtype
            if name == FP8_OUTPUT:
                value, bound = _in_fp8(value, bound, reference.container_unit(v))
                out_dtype = "float8_e4m3fn"
            elif name == HALF_SUMS:
                bound = bound + half_sums_error(q[: len(value)], k, v, causal)
            answers[name] = [Near(value[rows] * flip_v, bound[rows], out_dtype)]
        flipped = [(q[rows], flip), (k, flip), (v, flip_v)]
        return [(x * by).astype(x.dtype) for x, by in flipped], answers

    name = f"{label} {batch}x{heads}x{tokens}x{dim}{' causal' * causal}"
    words = "standard normal; heads differ by signs"
    both = 4 * batch * heads * tokens**2 * dim / (2 if causal else 1)  # a causal case counts half
    return Case(name, make, contenders, input=words, ceiling=False, rounds=rounds, operations=both)


def query_rows(tokens: int, causal: bool) -> Array:
    """For each query, which drawn row it is. Few are drawn, since only those need the reference.

    Without a mask, a row's output does not depend on its place. So whole blocks come again, each
    time rolled by another eight rows: that keeps their means, and no two blocks are alike.
    """
    block, row = np.divmod(np.arange(tokens), QUERY_BLOCK)
    if causal or tokens % QUERY_BLOCK or tokens > _DISTINCT_BLOCKS * QUERY_BLOCK**2 // 8:
        return np.arange(tokens)
    again, drawn = np.divmod(block, _DISTINCT_BLOCKS)
    return np.asarray(drawn * QUERY_BLOCK + (row + 8 * again) % QUERY_BLOCK)


def half_sums_error(q: Array, k: Array, v: Array, causal: bool) -> Array:
    """A tile's four MMAs each round its sum to FP16, which is at most that of the magnitudes."""
    return 4 * 2.0**-11 * reference.attention(q, k, abs(v), causal, recipe=EXACT) + 2.0**-20


@functools.cache
def drawn_head(tokens: int, dim: int, dtype: str) -> Array:
    """Q, K and V. A process draws them once, so that its experiments share the references."""
    drawn = np.random.default_rng().standard_normal((3, tokens, dim), np.float32)
    return drawn.astype(numpy_dtype(dtype))


@functools.lru_cache(16)
def _reference(
    tokens: int, dim: int, dtype: str, causal: bool, recipe: Recipe | rounding.Recipe
) -> Array:
    q, k, v = drawn_head(tokens, dim, dtype)
    q = q[: query_rows(tokens, causal).max() + 1]
    if isinstance(recipe, Recipe):
        found = whole_head_bounds.with_bound(q, k, v, causal, None, recipe, recipe.fp8_p)
    else:
        found = bounds.with_bound(q, k, v, causal, None, recipe)
    return np.asarray(found, np.float32)


def _in_fp8(value: Array, bound: Array, unit: float) -> tuple[Array, Array]:
    """Rounding to E4M3 adds half a last place: 2^-4 of the value, and 2^-10 at least."""
    return value / unit, (bound + (abs(value) + bound) / 16) / unit + 2.0**-10
