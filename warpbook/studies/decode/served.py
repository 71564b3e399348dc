"""A step of attention over the default cache, as a server has it: in pages, and ragged."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from warpbook import decode, fp4
from warpbook.cuda.arrays import numpy_dtype, upload
from warpbook.cuda.wheels import require
from warpbook.decode import reference
from warpbook.fp4.reference import pack
from warpbook.measure.cases import STREAMING, Answers, Arrays, Case, Contender, Near
from warpbook.studies.decode.peers import quantized

HEADS, KEY_HEADS, DIM, PAGE = 32, 8, 128, 16


def case(kind: str, batch: int, tokens: int, peers: Sequence[Contender]) -> Case:
    """`kind` is "nvfp4" or "paged nvfp4". Every sequence is full."""
    lengths = [tokens] * batch
    ours = _ours("warpbook", lengths, paged=kind.startswith("paged"))
    return _case(kind, batch, {"warpbook": lengths}, [ours, *peers], distinct=batch)


def ragged_case(lengths: Sequence[int]) -> Case:
    """Against the same number of tokens, spread evenly. The sequences start with the same ones."""
    both = {"warpbook": lengths, "even": [sum(lengths) // len(lengths)] * len(lengths)}
    contenders = [_ours(name, each, paged=True) for name, each in both.items()]
    return _case("ragged nvfp4", len(lengths), both, contenders, distinct=1)


def _case(
    kind: str,
    batch: int,
    ours: Mapping[str, Sequence[int]],
    contenders: Sequence[Contender],
    distinct: int,
) -> Case:
    """All heads have the same queries and keys. The values of `distinct` sequences differ by signs.

    The keys' cannot, since a sign would move a channel's median, and so its rounding.
    """
    tokens = max(ours["warpbook"])

    def make() -> tuple[Arrays, Answers]:
        rng, bf16 = np.random.default_rng(), numpy_dtype("bfloat16")
        q = rng.standard_normal((HEADS // KEY_HEADS, DIM)).astype(bf16)
        drawn = rng.standard_normal((2, 1, tokens, DIM), np.float32)
        stored = [fp4.quantize(x, "nvfp4", tensor_scale=1) for x in drawn]
        k, v = (fp4.dequantize(x, "bfloat16") for x in stored)
        flips = rng.integers(2, size=(distinct, KEY_HEADS, 1, DIM), dtype=np.uint8)
        signs = np.broadcast_to(1 - 2.0 * flips, (batch, KEY_HEADS, 1, DIM))

        @functools.cache
        def attend(answer: str, length: int) -> Any:
            keys, values = _as_read(answer, k[:, :length], v[:, :length])
            given = (q, keys, values, DIM**-0.5)
            return reference.attention(*given), reference.attention_bound(*given, "bfloat16", True)

        answers = {}
        for name in dict.fromkeys(contender.answer for contender in contenders):
            kept = "default" if name in ours else name
            found = np.array([attend(kept, n) for n in ours.get(name, ours["warpbook"])])
            value, bound = (found[:, None, i] * signs for i in (0, 1))
            shape = (batch, HEADS, DIM)
            answers[name] = [Near(value.reshape(shape), abs(bound).reshape(shape), "bfloat16")]
        key_codes, key_scales, value_codes, value_scales = (
            np.tile(part, (distinct, KEY_HEADS, 1, 1))
            for x in stored
            for part in (x.data, x.scales)
        )
        queries = np.tile(q, (batch, KEY_HEADS, 1))
        inputs = [queries, key_codes, key_scales, value_codes ^ pack(8 * flips), value_scales]
        return inputs, answers

    return Case(
        f"kv {kind} {batch}x{HEADS}x{KEY_HEADS}x{tokens}x{DIM}",
        make,
        contenders,
        input="standard normal, in NVFP4; groups differ by signs",
        ceiling=distinct == batch,
        small_outputs=True,
        pdl=True,
        rotation=STREAMING,
    )


def _as_read(answer: str, k: Any, v: Any) -> Sequence[Any]:
    """The keys and values as that kind of cache holds them."""
    if answer == "default":
        (cache := decode.KVCache(1, *k.shape)).append(k[None], v[None])
        return cache.dequantize(0)
    kind = numpy_dtype("float8_e4m3fn") if answer == "fp8" else k.dtype
    return [x.astype(kind).astype(np.float64) for x in (k, v)]


def _ours(name: str, lengths: Sequence[int], paged: bool) -> Contender:
    def prepare(q: Any, *parts: Any) -> Sequence[Any]:
        shape, needs = (len(lengths), KEY_HEADS, max(lengths), DIM), -(-np.array(lengths) // PAGE)
        cache = decode.KVCache(*shape, like=q, pages=int(needs.sum()) if paged else None)
        if paged:
            table = np.full((len(lengths), needs.max()), -1, np.int32)
            table[np.arange(needs.max()) < needs[:, None]] = np.random.default_rng().permutation(
                needs.sum()
            )
            cache.block_table = table
        k, v = (fp4.dequantize(quantized(*parts[i : i + 2]), "bfloat16") for i in (0, 2))
        k, v = (_for_all(x[:, :, : shape[2]], shape) for x in (k, v))
        cache.append(k, v, upload(np.array(lengths, np.int32)))
        return [q, cache]

    return Contender(name, lambda q, c: [decode.attention(q, c)], answer=name, prepare=prepare)


def _for_all(x: Any, shape: Sequence[int]) -> Any:
    """One sequence's tokens can serve the whole batch, with no copy."""
    return require("cupy").broadcast_to(x, shape)
