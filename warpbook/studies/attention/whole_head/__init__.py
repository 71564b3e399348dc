"""Attention after SageAttention3, whose means and scales are those of a whole head.

The FP4 ladder and Hopper's FP8 chapter build and time these kernels. Under a causal mask they let
later tokens move earlier rows, so the library has other ones.
"""

from typing import Any

from warpbook import attention
from warpbook.attention import int8
from warpbook.attention.masks import Mask
from warpbook.cuda import plans
from warpbook.cuda.arrays import on_gpu
from warpbook.gemm.reference import saturated
from warpbook.studies.attention.whole_head import fp8, gpu, reference

__all__ = ["count_misfits", "scaled_dot_product_attention"]


def _attend(q: Any, k: Any, v: Any, causal: bool, format: str, fp8_p: bool) -> Any:
    if on_gpu(q):
        return (fp8 if fp8_p else gpu).attention(q, k, v, causal, None, format)
    recipe = reference.EIGHT_BITS[format] if fp8_p else reference.Recipe(format)
    return saturated(reference.attention(q, k, v, causal, None, recipe), q.dtype)


def scaled_dot_product_attention(
    q: Any,
    k: Any,
    v: Any,
    is_causal: bool = False,
    format: str = "nvfp4",
    p_format: str | None = None,
) -> Any:
    """For 64 or 128 channels. Nothing is checked. INT8 is the library's, on mma.sync."""
    if format == "int8" and on_gpu(q):
        return int8.attention(q, k, v, Mask(0 if is_causal else None), portable=True)
    if format == "int8":
        return attention.scaled_dot_product_attention(q, k, v, is_causal=is_causal, format=format)
    return plans.call(_attend, (q, k, v), (is_causal, format, (p_format or format) == "fp8"))


def count_misfits(q: Any, k: Any, v: Any) -> int:
    return fp8.count_misfits(q, k, v) if on_gpu(q) else reference.count_misfits(q, k, v)
