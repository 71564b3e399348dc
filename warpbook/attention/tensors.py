"""The caller's arrays and masks, as the attention kernels take them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from warpbook.attention.masks import Mask
from warpbook.cuda import Kernel, find_device
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.streams import callers_stream
from warpbook.cuda.structs import POINTER, Argument, Struct
from warpbook.fp4.formats import ceil_div

DIMS = (64, 128, 256)  # that the kernels are compiled for
_WARPGROUP_ROWS = 64

TENSOR = Struct(
    "attention/tensor.cuh",
    "Tensor",
    base=POINTER,
    batch_stride=np.int64,
    head_stride=np.int64,
    row_stride=np.int64,
    channel_stride=np.int64,
    heads=np.int32,
    rows=np.int32,
    aligned=np.int64,
)
MASK = Struct(
    "attention/mask.cuh",
    "Mask",
    starts=POINTER,
    lengths=POINTER,
    start_stride=np.int32,
    length_stride=np.int32,
    queries=np.int32,
    keys=np.int32,
    offset=np.int32,
    window=np.int32,
    from_end=np.int32,
)


def into_new_output(
    attend: Callable[[View, View, View, View, float], None],
    query: Any,
    key: Any,
    value: Any,
    scale: float | None,
    *others: Any,
) -> Any:
    """Call `attend` on the caller's stream, with four axes, the output and the scale.

    `others` are any more arrays that it reads.
    """
    first = supported_view(query)
    with callers_stream(first, key, value, *others):
        out = first.empty(first.shape, first.dtype)
        if out.size == 0 or key.shape[-2] == 0:
            out.clear()
        else:
            q, k, v = map(four_axes, (query, key, value))
            attend(q, k, v, out, q.shape[-1] ** -0.5 if scale is None else scale)
    return out.array


def launch_fused(kernel: Kernel, q: View, k: View, *arguments: Any, after_prepass: bool) -> None:
    """The kernels on wgmma share a group's heads among their warpgroups, and start early."""
    (batch, heads, queries, _), kv_heads = q.shape, k.shape[1]
    rows, threads, shared_bytes = kernel.shape(find_device(q.device).arch)
    if not kernel.name.startswith("sm90_"):
        blocks = batch * heads * ceil_div(queries, rows)
        kernel.launch(blocks, threads, *arguments, shared_bytes=shared_bytes)
        return
    of_group = heads // kv_heads * ceil_div(queries, _WARPGROUP_ROWS)
    blocks = batch * kv_heads * ceil_div(of_group, rows // _WARPGROUP_ROWS)
    kernel.launch(blocks, threads, *arguments, shared_bytes=shared_bytes, pdl=after_prepass)


def padded(dim: int) -> int:
    """The channels that a kernel works on. It reads those past `dim` as zeros."""
    return next(size for size in DIMS if size >= dim)


def four_axes(array: Any) -> View:
    """(batch, heads, length, dim). Only several batch axes with no common stride are copied."""
    if array.ndim == 4:
        return View.of(array)
    shape = (1, *array.shape)
    return View.of(array.reshape(math.prod(shape[:-3]), *shape[-3:]))


def tensor(x: View) -> Argument:
    aligned = x.strides[3] == 1 and not any(
        n % 16 for n in (x.pointer, *(2 * s for s in x.strides[:3]))
    )
    batch, head, row, channel = x.strides
    return TENSOR(
        base=x,
        batch_stride=batch,
        head_stride=head,
        row_stride=row,
        channel_stride=channel,
        heads=x.shape[1],
        rows=x.shape[2],
        aligned=aligned,
    )


def packed_mask(mask: Mask, queries: int, keys: int) -> Argument:
    def stride(view: View | None) -> int:
        return view.strides[0] * numpy_dtype(view.dtype).itemsize // 4 if view else 0

    starts, lengths = (None if x is None else View.of(x) for x in (mask.starts, mask.lengths))
    offset, window = mask.limits(queries, keys)
    return MASK(
        starts=starts,
        lengths=lengths,
        start_stride=stride(starts),
        length_stride=stride(lengths),
        queries=queries,
        keys=keys,
        offset=offset,
        window=window,
        from_end=mask.from_end,
    )
