"""A matrix product as a case: A (M, K) times B (N, K) transposed, on random operands."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook.cuda.arrays import numpy_dtype
from warpbook.gemm import reference
from warpbook.measure.cases import STREAMING, Answers, Arrays, Case, Contender, Near

_FLOATS = {"f16": "float16", "bf16": "bfloat16"}
_INTEGERS = {"s8": 128, "s4": 8}  # from minus this, to one below it


def gemm_case(
    kind: str, shape: Sequence[int], contenders: Sequence[Contender], **options: Any
) -> Case:
    """`kind` is f16, bf16, s8 or s4, and `shape` is M, N and K. It is named such as "f16 4096".

    A contender whose floats come out in another type than they go in names that as its `answer`.
    """
    m, n, k = shape
    name = f"{kind} {m}" if m == n == k else f"{kind} {m}x{n}x{k}"
    top = _INTEGERS.get(kind)
    words = f"uniform, -{top} to {top - 1}" if top else "standard normal"
    answers = sorted({contender.answer for contender in contenders})
    make = functools.partial(_make, kind, m, n, k, answers)
    return Case(name, make, contenders, input=words, operations=2 * m * n * k, **options)


def layer_case(shape: Sequence[int], contenders: Sequence[Contender], **options: Any) -> Case:
    """In bfloat16, with any number of rows. Few rows have a tiny output, and stream their B."""
    m, _, k = shape
    rotation = {"small_outputs": 16 * m <= k, "rotation": STREAMING if m <= 16 else 2}
    return gemm_case("bf16", shape, contenders, ceiling=False, **rotation, **options)


def with_row_major_b(case: Case) -> Case:
    """A float case with B stored (K, N), named such as "f16 4096 nn". Contenders get a view."""

    def make() -> tuple[Arrays, Answers]:
        (a, b), answers = case.make()
        return [a, np.ascontiguousarray(b.T)], answers

    def through_a_view(contender: Contender) -> Contender:
        return replace(contender, run=lambda a, b, **config: contender.run(a, b.T, **config))

    contenders = [through_a_view(contender) for contender in case.contenders]
    return replace(case, name=f"{case.name} nn", make=make, contenders=contenders)


def operands(kind: str, m: int, n: int, k: int) -> list[NDArray[Any]]:
    return [_draw(kind, m, k, seed=2), _draw(kind, n, k, seed=1)]


@functools.lru_cache(2)
def _draw(kind: str, rows: int, k: int, seed: int) -> NDArray[Any]:
    rng = np.random.default_rng(seed)
    if top := _INTEGERS.get(kind):
        return rng.integers(-top, top, (rows, k), np.int8)
    return rng.standard_normal((rows, k), np.float32).astype(numpy_dtype(_FLOATS[kind]))


def _make(kind: str, m: int, n: int, k: int, answers: Sequence[str]) -> tuple[Arrays, Answers]:
    a, b = operands(kind, m, n, k)
    if kind in _INTEGERS:
        inputs = [reference.pack_int4(x) if kind == "s4" else x for x in (a, b)]
        return inputs, [reference.matmul(a, b.T, "int32")]
    c = reference.matmul(a, b.T, "float32")
    types = {name: name or _FLOATS[kind] for name in answers}
    return [a, b], {
        name: [Near(c, reference.bound_for_random(a, b.T, c, dtype), dtype)]
        for name, dtype in types.items()
    }
