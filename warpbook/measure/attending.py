"""Attention as a case: one slow reference for one head, and other heads that differ by signs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from warpbook.attention import bounds, reference
from warpbook.attention.reference import EIGHT_BITS, EXACT, Array, Recipe
from warpbook.cuda.arrays import numpy_dtype
from warpbook.measure.cases import Answers, Arrays, Case, Contender, Near

# What a contender can name as its answer.
RECIPES = {
    "exact": EXACT,
    "nvfp4": Recipe("nvfp4"),
    "mxfp4": Recipe("mxfp4"),
    "mxfp4 fp8-p": EIGHT_BITS["mxfp4"],
    "fp8": EIGHT_BITS["fp8"],
    "plain fp8": Recipe("fp8", smooth_q=False, smooth_k=False, fp8_p=True),
}
FP8_OUTPUT = ", out in fp8"  # after a name: the output is E4M3 too, in the unit of V


def attention_case(
    label: str,
    shape: Sequence[int],
    causal: bool,
    contenders: Sequence[Contender],
    rounds: int = 21,
) -> Case:
    """`shape` is the batch, heads, tokens and channels, in bfloat16."""
    batch, heads, tokens, dim = shape

    def make() -> tuple[Arrays, Answers]:
        rng, bf16 = np.random.default_rng(), numpy_dtype("bfloat16")
        q, k, v = rng.standard_normal((3, tokens, dim), np.float32).astype(bf16)
        flip, flip_v = rng.choice(np.array([-1, 1], np.float32), (2, batch, heads, 1, dim))

        def refer(recipe: Recipe) -> Array:
            found = bounds.with_bound(q, k, v, causal, recipe=recipe, random_signs=recipe.fp8_p)
            return np.asarray(found, np.float32)

        names = dict.fromkeys(c.answer.removesuffix(FP8_OUTPUT) for c in contenders)
        with ThreadPoolExecutor(len(names)) as pool:
            references = list(pool.map(refer, (RECIPES[name] for name in names)))
        answers = {}
        for name, (value, bound) in zip(names, references, strict=True):
            answers[name] = [Near(value * flip_v, bound, "bfloat16")]
            if any(c.answer == name + FP8_OUTPUT for c in contenders):
                value, bound = _in_fp8(value, bound, reference.container_unit(v))
                answers[name + FP8_OUTPUT] = [Near(value * flip_v, bound, "float8_e4m3fn")]
        return [(x * by).astype(bf16) for x, by in [(q, flip), (k, flip), (v, flip_v)]], answers

    name = f"{label} {batch}x{heads}x{tokens}x{dim}{' causal' * causal}"
    words = "standard normal; heads differ by signs"
    return Case(name, make, contenders, input=words, ceiling=False, rounds=rounds)


def _in_fp8(value: Array, bound: Array, unit: float) -> tuple[Array, Array]:
    """Rounding to E4M3 adds half a last place: 2^-4 of the value, and 2^-10 at least."""
    return value / unit, (bound + (abs(value) + bound) / 16) / unit + 2.0**-10
