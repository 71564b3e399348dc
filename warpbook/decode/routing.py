"""What a router chose, as the kernels take it: see kernels/decode/routing.cuh."""

from typing import NamedTuple

import numpy as np

from warpbook.cuda import Kernel, Source
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Argument, Struct
from warpbook.decode.stacked import MOST_EXPERTS

ROUTING = Struct(
    "decode/routing.cuh",
    "Routing",
    chosen=POINTER,
    order=POINTER,
    segments=POINTER,
    token_stride=np.int64,
    slot_stride=np.int64,
    is_int64=np.int32,
    pairs=np.int32,
    slots=np.int32,
    experts=np.int32,
    segment_count=np.int32,
    x_by_slot=np.int32,
)
_CHUNK, _GATHER_THREADS = 8, 256  # 16 bytes of x


class Routing(NamedTuple):
    argument: Argument
    pairs: int
    segments: int  # an upper bound


def route(chosen: View, experts: int, x_by_slot: bool, rows: int | None) -> Routing:
    """Sorts the pairs into segments of up to `rows`. With None, each pair is its own segment."""
    tokens, slots = chosen.shape
    pairs = segments = tokens * slots
    order = table = None
    if rows:
        segments = min(pairs, pairs // rows + experts + 1)  # each expert's last can be short
        order, table = chosen.empty((pairs,), "int32"), chosen.empty((segments, 3), "int32")
    argument = ROUTING(
        chosen=chosen,
        order=order,
        segments=table,
        token_stride=chosen.strides[0],
        slot_stride=chosen.strides[1],
        is_int64=int(chosen.dtype == "int64"),
        pairs=pairs,
        slots=slots,
        experts=experts,
        segment_count=segments,
        x_by_slot=int(x_by_slot),
    )
    if rows:
        sort = Kernel(Source("decode/sort_pairs.cu"), "sort_pairs")
        sort.launch(1, MOST_EXPERTS + 1, argument, np.int32(rows), pdl=True)
    return Routing(argument, pairs, segments)


def gathered(x: View, routing: Routing) -> View:
    """A row for each pair, in the sorted order. x has aligned rows."""
    copy = x.empty((routing.pairs, x.shape[1]), x.dtype)
    Kernel(Source("decode/gather_rows.cu"), "gather_rows").launch(
        routing.pairs,
        _GATHER_THREADS,
        *(routing.argument, x, copy, x.strides[0] // _CHUNK, np.int32(x.shape[1] // _CHUNK)),
        pdl=True,
    )
    return copy
