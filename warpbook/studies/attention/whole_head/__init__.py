"""Attention after SageAttention3, whose means and scales are those of a whole head.

The FP4 ladder builds and times these kernels. Under a causal mask they let later
tokens move earlier rows, so the library has other ones.
"""

from typing import Any

from warpbook.cuda import plans
from warpbook.cuda.arrays import on_gpu
from warpbook.gemm.reference import saturated
from warpbook.studies.attention.whole_head import gpu, reference

__all__ = ["scaled_dot_product_attention"]


def _attend(q: Any, k: Any, v: Any, causal: bool, format: str) -> Any:
    if on_gpu(q):
        return gpu.attention(q, k, v, causal, None, format)
    return saturated(reference.attention(q, k, v, causal, None, reference.Recipe(format)), q.dtype)


def scaled_dot_product_attention(
    q: Any, k: Any, v: Any, is_causal: bool = False, format: str = "nvfp4"
) -> Any:
    """For 64 or 128 channels. Nothing is checked."""
    return plans.call(_attend, (q, k, v), (is_causal, format))
