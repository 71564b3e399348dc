"""Attention over a prompt as models have it: grouped heads, a mask, and any length."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from warpbook.attention import arguments, bounds, reference, rounding
from warpbook.attention.blocks import Block
from warpbook.attention.masks import Mask, Seen
from warpbook.attention.rounding import Array, Recipe
from warpbook.measure.cases import Answers, Arrays, Case, Contender, Near
from warpbook.studies.attention.cases import drawn_head

CHECKED_ROWS = 1024  # of a head, against the reference


@dataclass(frozen=True)
class Prompt:
    """The defaults are those of Llama 3 8B."""

    tokens: int
    batch: int = 1
    heads: int = 32
    key_heads: int = 8
    dim: int = 128
    causal: bool = True
    window: int | None = None

    @property
    def name(self) -> str:
        shape = "x".join(map(str, (self.batch, self.heads, self.key_heads, self.tokens, self.dim)))
        return shape + (f" window {self.window}" if self.window else " causal" * self.causal)

    @property
    def seen(self) -> Seen:
        return Mask(0 if self.causal else None, window=self.window).seen(0, *[self.tokens] * 2)


def prompt_case(label: str, prompt: Prompt, contenders: Sequence[Contender]) -> Case:
    """A contender's answer is "exact", or a format of the library.

    The reference takes the square of the length. So it covers blocks of queries that are spread
    evenly from the first to the last. Any other row must be written, and lie within V's range.
    """

    def make() -> tuple[Arrays, Answers]:
        q, k, v = drawn_head(prompt.tokens, prompt.dim, "bfloat16")
        signs, group = np.array([-1, 1], np.float32), prompt.heads // prompt.key_heads
        flips = np.random.default_rng().choice(
            signs, (2, prompt.batch, prompt.key_heads, 1, prompt.dim)
        )
        of_q, of_out = flips.repeat(group, axis=2)
        answers = {}
        for name in dict.fromkeys(contender.answer for contender in contenders):
            recipe = rounding.EXACT if name == "exact" else arguments.recipe(name, None)
            value, bound = _sampled_reference(prompt, recipe)
            answers[name] = [Near(value * of_out, bound, "bfloat16")]
        return [_flipped(*each) for each in [(q, of_q), (k, flips[0]), (v, flips[1])]], answers

    scores = prompt.batch * prompt.heads * int((prompt.seen.ends - prompt.seen.firsts).sum())
    return Case(
        f"{label} {prompt.name}",
        make,
        contenders,
        input="standard normal; groups of heads differ by signs",
        ceiling=False,
        rounds=21 if scores < 2**31 else 7 if scores < 2**33 else 3,
        operations=4 * scores * prompt.dim,
    )


def _flipped(x: Array, signs: Array) -> Array:
    return np.asarray(x.view(np.uint16) ^ (signs < 0) * np.uint16(0x8000)).view(x.dtype)


@functools.lru_cache(4)
def _sampled_reference(prompt: Prompt, recipe: Recipe) -> Array:
    q, k, v = drawn_head(prompt.tokens, prompt.dim, "bfloat16")
    head, seen, size = reference.KeyHead(k, v, recipe), prompt.seen, recipe.query_block
    found = np.zeros((2, *q.shape), np.float32)
    found[1] = abs(v.astype(np.float32)).max(axis=0) * (1 + 2.0**-3)  # V's own rounding

    @np.errstate(all="ignore")
    def fill(block: int) -> None:
        rows = slice(block * size, (block + 1) * size)
        parts = head.parts(q[rows], Seen(seen.firsts[rows], seen.ends[rows]))
        found[:, rows] = bounds.of_block(Block(parts, math.log2(math.e) / prompt.dim**0.5), q.dtype)

    blocks = np.linspace(0, (prompt.tokens - 1) // size, CHECKED_ROWS // size).round().astype(int)
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, set(blocks.tolist())))
    return found
