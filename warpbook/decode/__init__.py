"""What a model needs to write one token from FP4: a linear layer, and attention over a cache.

The output is of the input's library, and on its device.
"""

from typing import Any

from warpbook.cuda.arguments import check_scale
from warpbook.decode import operators
from warpbook.decode.cache import KVCache, as_size, refuse_with_given_scales
from warpbook.decode.stacked import Experts, stack
from warpbook.decode.tiles import Stored
from warpbook.decode.weights import Weights
from warpbook.errors import InputError
from warpbook.fp4 import Quantized
from warpbook.fp4.operators import flatten

__all__ = ["Experts", "KVCache", "Weights", "attention", "experts", "linear", "repack", "stack"]


def repack(q: Quantized) -> Weights:
    """A copy of MXFP4 or NVFP4 weights (N, K), on their device, as `linear` reads them."""
    codes, scales, factors = operators.REPACK.call(*flatten(q))
    return Weights(q.format, (q.shape[0], q.shape[1]), codes, scales, factors)


def linear(x: Any, weight: Weights, bias: Any = None) -> Any:
    """x @ weight.T + bias, summed in float32. x is not quantized.

    Args:
        x: (..., K) in float16 or bfloat16.
        weight: What `repack` made of (N, K), on the same device.
        bias: (N,), of the type of x.
    """
    if not isinstance(weight, Weights):
        raise InputError(f"weight must come from decode.repack; it is a {type(weight).__name__}.")
    parts = weight.codes, weight.scales, weight.factors
    return operators.LINEAR.call(x, bias, *parts, weight.format, *weight.shape)


def experts(x: Any, weight: Experts, chosen: Any, bias: Any = None) -> Any:
    """`linear` through each token's chosen experts, as (tokens, slots, N).

    Args:
        x: (tokens, K) in float16 or bfloat16, or (tokens, slots, K) with a row for each choice.
        weight: What `stack` made, on the same device.
        chosen: int32 or int64, (tokens, slots). It is read on the GPU, where a number that names
            no expert gives NaN.
        bias: (experts, N), of the type of x.
    """
    if not isinstance(weight, Experts):
        raise InputError(f"weight must come from decode.stack; it is a {type(weight).__name__}.")
    parts = weight.codes, weight.scales, weight.factors
    return operators.EXPERTS.call(x, bias, chosen, *parts, weight.format, *weight.shape)


def attention(
    query: Any, cache: KVCache, *, scale: float | None = None, window: int | None = None
) -> Any:
    """softmax(scale * query @ keys.T) @ values, for the last tokens of each sequence.

    The query is not quantized. One that sees no token gives zeros.

    Args:
        query: (batch, query heads, dim) for one token, or (batch, query heads, tokens, dim) for up
            to 8, in float16 or bfloat16. They are the last that were appended, and none sees a
            later one. Each head of the cache serves a group of neighboring query heads.
        scale: 1 / sqrt(dim) if None.
        window: A query sees only so many tokens, its own included.
    """
    if not isinstance(cache, KVCache):
        raise InputError(f"cache must be a decode.KVCache, not {type(cache).__name__}.")
    if isinstance(stored := cache.stored(), Stored):
        refuse_with_given_scales({"a window": window is not None})
        return operators.ATTENTION.call(query, *stored, check_scale(scale))
    window = None if window is None else as_size("window", window)
    return operators.DYNAMIC_ATTENTION.call(query, *stored, check_scale(scale), window)
