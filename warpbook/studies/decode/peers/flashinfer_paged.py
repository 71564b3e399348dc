"""FlashInfer's decode over shuffled pages of 16 tokens in FP8, on its tensor-core path."""

import functools
from collections.abc import Sequence
from typing import Any

import flashinfer
import torch

from warpbook.measure.graphs import as_torch

_PAGE, _WORKSPACE_BYTES = 16, 128 << 20


@functools.lru_cache(1)
def _planned(batch: int, heads: int, key_heads: int, tokens: int, dim: int) -> tuple[Any, Any]:
    """A server plans once for all its layers, so the copies of a case share one plan."""
    pages = tokens // _PAGE
    order = torch.randperm(batch * pages, device="cuda")
    workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, "HND", use_tensor_cores=True)
    wrapper.plan(
        torch.arange(batch + 1, device="cuda").int() * pages,
        order.int(),
        torch.full((batch,), _PAGE, device="cuda").int(),
        *(heads, key_heads, dim, _PAGE),
        q_data_type=torch.bfloat16,
        kv_data_type=torch.float8_e4m3fn,
    )
    return wrapper, order


def prepare(q: Any, k: Any, v: Any) -> Sequence[Any]:
    batch, key_heads, tokens, dim = k.shape
    wrapper, order = _planned(batch, q.shape[1], key_heads, tokens, dim)
    both = torch.stack([as_torch(x).to(torch.float8_e4m3fn).view(torch.uint8) for x in (k, v)])
    pages = both.view(2, batch, key_heads, -1, _PAGE, dim).permute(1, 3, 0, 2, 4, 5).flatten(0, 1)
    return [q, pages[order.argsort()].contiguous().view(torch.float8_e4m3fn), wrapper]


def attention(q: Any, pool: Any, wrapper: Any) -> list[Any]:
    return [wrapper.run(q, pool)]
