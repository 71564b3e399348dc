"""FlashAttention-3 in bfloat16, as FlashInfer builds it."""

from typing import Any

import flashinfer


def attention(q: Any, k: Any, v: Any, *, causal: bool, window: int | None) -> list[Any]:
    """It takes one sequence, with tokens first. A batch passes as more heads, with no copy."""
    operands = (x.flatten(0, 1).transpose(0, 1) for x in (q, k, v))
    before = window - 1 if window else -1
    out = flashinfer.single_prefill_with_kv_cache(
        *operands, causal=causal, window_left=before, backend="fa3"
    )
    return [out.transpose(0, 1).view(q.shape)]
