"""Launching the default cache's kernels. Arguments have been checked."""

import math
from typing import Any

import numpy as np

from warpbook.cuda import Device, Kernel, Source, find_device
from warpbook.cuda.arrays import View
from warpbook.cuda.streams import callers_stream
from warpbook.cuda.structs import POINTER, Argument, Struct
from warpbook.decode.cache_gpu import TENSOR, as_tensor, partial_floats
from warpbook.decode.dynamic.layout import Stored
from warpbook.fp4.formats import ceil_div

_CACHE = Struct(
    "decode/dynamic_cache.cuh",
    "DynamicCache",
    tiles=POINTER,
    states=POINTER,
    lengths=POINTER,
    rings=POINTER,
    block_table=POINTER,
    batch=np.int32,
    heads=np.int32,
    capacity=np.int32,
    pages=np.int32,
    page_tiles=np.int32,
    page_shift=np.int32,
    table_width=np.int32,
)
_APPEND = Struct(
    "decode/dynamic_append.cu",
    "Append",
    cache=_CACHE,
    keys=TENSOR,
    values=TENSOR,
    counts=POINTER,
    count_stride=np.int64,
    count_bytes=np.int32,
    tokens=np.int32,
    stages=np.int32,
    blocks=np.int32,
)
_STEP = Struct(
    "decode/dynamic_schedule.cuh",
    "DynamicStep",
    cache=_CACHE,
    query=TENSOR,
    partials=POINTER,
    owned=POINTER,
    out=POINTER,
    factor=np.float32,
    group=np.int32,
    queries=np.int32,
    window=np.int32,
    slots=np.int32,
)
_KEEP_EXACT, _QUANTIZE, _ADVANCE = 1, 2, 4
_APPEND_THREADS = 256
_ROWS = 8  # query heads times query tokens, that a thread block takes


def append(cache: Stored, key: Any, value: Any, counts: Any) -> None:
    k, v, n = View.of(key), View.of(value), None if counts is None else View.of(counts)
    (batch, heads, _, dim), tokens = cache.shape, k.shape[2] if len(k.shape) == 4 else 1
    kernel = Kernel(_source("decode/dynamic_append.cu", cache, k), "dynamic_append")
    blocks = ceil_div(heads * tokens * dim // 16, _APPEND_THREADS)
    # A single thread block saves two launches, and is enough for a few tokens.
    launches = {_KEEP_EXACT | _QUANTIZE | _ADVANCE: 1}
    if blocks > 2:
        launches = {_KEEP_EXACT: heads, _QUANTIZE: min(blocks, 1024), _ADVANCE: 1}
    with callers_stream(k, value, counts, *cache[:5]):
        for stages, each in launches.items():
            work = _APPEND(
                cache=_cache(cache),
                keys=as_tensor(k),
                values=as_tensor(v),
                counts=n,
                count_stride=n.strides[0] if n else 0,
                count_bytes=n.nbytes // batch if n else 0,
                tokens=tokens,
                stages=stages,
                blocks=each,
            )
            kernel.launch(batch * each, _APPEND_THREADS, work, pdl=True)


def attention(query: Any, cache: Stored, scale: float, window: int, shared: int = 0) -> Any:
    """`shared` is the number of slots, among which the tokens are shared. 0 lets `slots` say."""
    q, (batch, heads, _, dim) = View.of(query), cache.shape
    group, queries = q.shape[1] // heads, q.shape[2] if len(q.shape) == 4 else 1
    device, source = find_device(q.device), _source("decode/dynamic_attention.cu", cache, q)
    attend, teams = Kernel(source, "dynamic_attend"), heads * ceil_div(group * queries, _ROWS)
    threads, on_sm = attend.shape(device.arch)
    shared = shared or slots(device, on_sm, teams, batch, window)
    rows = q.shape[1] * queries
    with callers_stream(q, *cache[:5]):
        out = q.empty(q.shape, q.dtype)
        partials = q.empty((shared + batch - 1, rows, partial_floats(dim)), "float32")
        owned = q.empty((batch, 2), "int32")
        step = _STEP(
            cache=_cache(cache),
            query=as_tensor(q),
            partials=partials,
            owned=owned,
            out=out,
            factor=scale * math.log2(math.e),
            group=group,
            queries=queries,
            window=window,
            slots=shared,
        )
        attend.launch(shared * teams, threads, step, pdl=True)
        Kernel(source, "dynamic_join").launch(batch * rows, dim, step, pdl=True)
    return out.array


def slots(device: Device, on_sm: int, teams: int, batch: int, longest: int) -> int:
    """One wave of thread blocks, each with a whole trip. Joining over 32 is slow."""
    wave = on_sm * device.multiprocessors // teams
    return max(min(wave, batch * min(ceil_div(longest, 128) + 3, 33)), 1)


def _source(file: str, cache: Stored, x: View) -> Source:
    switches = {
        "DIM": cache.dim * (cache.dim != 128),
        "FLOAT16": int(x.dtype == "float16"),
        "FP8": int(cache.format == "fp8"),
        "PAGED": int(cache.block_table is not None),
    }
    return Source(file, tuple((name, value) for name, value in switches.items() if value))


def _cache(cache: Stored) -> Argument:
    table = None if cache.block_table is None else View.of(cache.block_table)
    pages, heads, page_tiles, _ = cache.tiles.shape
    return _CACHE(
        tiles=View.of(cache.tiles),
        states=View.of(cache.states),
        lengths=View.of(cache.lengths),
        rings=View.of(cache.rings),
        block_table=table,
        batch=cache.shape[0],
        heads=heads,
        capacity=cache.capacity,
        pages=pages,
        page_tiles=page_tiles,
        page_shift=page_tiles.bit_length() - 1,
        table_width=table.shape[1] if table else 0,
    )
