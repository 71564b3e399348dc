"""The decode study's two kinds of case, with right answers that are quick to find at any size."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpbook import decode, fp4
from warpbook.cuda.arrays import numpy_dtype
from warpbook.decode import linear_gpu, reference
from warpbook.fp4.formats import ceil_div
from warpbook.fp4.reference import pack
from warpbook.gemm import rates
from warpbook.gemm.reference import bound_for_random
from warpbook.measure.cases import STREAMING, Answers, Arrays, Case, Contender, Near
from warpbook.studies.decode import rungs
from warpbook.studies.decode.peers import int4_weights, quantized

_ROWS = 512  # different ones in a matrix of weights
# The kernels that multiply by x as it is. The others round it to int8, for __dp4a.
_KEEP_X = {"gemv_table", "gemv_prmt", "rule_table_by_k", "rule_prmt_by_k"}
_KEEP_X |= {"rule_computed", "rule_computed_by_k"}
_STREAMED: dict[str, Any] = {"small_outputs": True, "pdl": True, "rotation": STREAMING}


def product_case(format: str, m: int, n: int, k: int, contenders: Sequence[Contender]) -> Case:
    """Its inputs are x in bfloat16, and the weights' codes and scales.

    A contender's `answer` is "int8" or "fp4" if it rounds x, "int4" if it reads the codes as
    integers, and "16-bit parts" if it adds partial sums in bfloat16.
    """

    def make() -> tuple[Arrays, Answers]:
        rng = np.random.default_rng()
        x, rows = _normal(rng, m, k), rng.integers(_ROWS, size=n)
        scale = 1.0 if format == "nvfp4" else None
        q = fp4.quantize(_normal(rng, _ROWS, k), format, tensor_scale=scale)
        answers = {}
        for name in dict.fromkeys(contender.answer for contender in contenders):
            a = rungs.through_int8(x) if name == "int8" else x
            a = fp4.dequantize(fp4.quantize(x, format)) if name == "fp4" else a
            w = int4_weights(q.data, q.scales) if name == "int4" else fp4.dequantize(q)
            value = reference.linear(a, w)
            bound = bound_for_random(a, w.T, value, "bfloat16")
            if name == "16-bit parts":
                norms = np.sqrt(reference.linear(np.square(a), np.square(w)))
                bound += bound_for_parts(value, norms, most_parts(n, k))
            answers[name] = [Near(value[:, rows], bound[:, rows], "bfloat16")]
        return [x, q.data[rows], q.scales[rows]], answers

    words = f"standard normal; each row of weights is one of {_ROWS}"
    name = f"{format} {m}x{n}x{k}"
    return Case(name, make, contenders, input=words, **_STREAMED)


def most_parts(n: int, k: int) -> int:
    """Into which stream-K cuts a sum, with tiles of up to 256 outputs and steps of 128 columns."""
    return min(ceil_div(k, 128), ceil_div(rates.SMS * 256, n) + 1)


def bound_for_parts(value: Any, norms: Any, parts: int) -> Any:
    """What adding that many parts in bfloat16 may cost. `norms` are those of a sum's products.

    Each addition rounds a running sum, which is about as large as the value or the norm. Those
    errors are independent, so they grow as the root of their number.
    """
    return 3 * np.sqrt(parts) * 2.0**-8 * (abs(value) + norms)


def repacked(x: Any, data: Any, scales: Any) -> Sequence[Any]:
    return [x, decode.repack(quantized(data, scales))]


def rung(kernel: str, name: str = "") -> Contender:
    """A kernel of kernels/decode/ladder.cu or rules.cu, as a contender on MXFP4 with M = 1."""
    if kernel in ("gemv_mma", "gemv_split", "gemv_overlap"):
        on_tensor_cores = functools.partial(linear_gpu.linear, how=rungs.kernel(kernel))
        return Contender(name or kernel, lambda *x: [on_tensor_cores(*x)], prepare=repacked)
    return Contender(
        name or kernel,
        lambda *x: [rungs.gemv(kernel, *x)],
        answer="" if kernel in _KEEP_X else "int8",
        prepare=lambda x, *parts: rungs.prepare_gemv(x, quantized(*parts)),
    )


def cache_case(
    batch: int, heads: int, key_heads: int, tokens: int, dim: int, contenders: Sequence[Contender]
) -> Case:
    """Its inputs are the query in bfloat16, and NVFP4 codes and scales of the keys and the values.

    The reference runs on one group. The others differ from it by random signs of their channels,
    which change the answer only in its signs.
    """

    def make() -> tuple[Arrays, Answers]:
        rng = np.random.default_rng()
        q = _normal(rng, heads // key_heads, dim)
        k, v = (fp4.quantize(_normal(rng, 1, tokens, dim), "nvfp4", tensor_scale=1) for _ in "kv")
        given = (q, fp4.dequantize(k).astype(float), fp4.dequantize(v).astype(float), dim**-0.5)
        value = reference.attention(*given)
        bound = reference.attention_bound(*given, "bfloat16", random=True)
        flips = rng.integers(2, size=(2, batch, key_heads, 1, dim), dtype=np.uint8)
        signs = 1 - 2.0 * flips
        inputs = [(q * signs[0]).astype(q.dtype).reshape(batch, heads, dim)]
        for x, flip in zip((k, v), flips, strict=True):
            inputs += [x.data ^ pack(8 * flip), np.tile(x.scales, (batch, key_heads, 1, 1))]
        value, bound = (y.reshape(batch, heads, dim) for y in (value * signs[1], bound * signs[1]))
        return inputs, [Near(value, abs(bound), "bfloat16")]

    name = f"kv nvfp4 {batch}x{heads}x{key_heads}x{tokens}x{dim}"
    words = "standard normal; groups differ by signs"
    return Case(name, make, contenders, input=words, **_STREAMED)


def cached(q: Any, *parts: Any) -> Sequence[Any]:
    """The query and a full cache with given scales, whose quantizer leaves NVFP4 as it is."""
    k, v = (fp4.dequantize(quantized(*parts[i : i + 2]), "bfloat16") for i in (0, 2))
    cache = decode.KVCache(*k.shape, like=q, key_scale=1.0, value_scale=1.0)
    cache.append(k, v)
    return [q, cache]


def _normal(rng: np.random.Generator, *shape: int) -> Any:
    return rng.standard_normal(shape, np.float32).astype(numpy_dtype("bfloat16"))
