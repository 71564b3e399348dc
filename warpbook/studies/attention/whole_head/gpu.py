"""Launching the pre-pass and the fused kernel, whose layouts are in packed_tiles.cuh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpbook.attention.tensors import into_new_output, tensor
from warpbook.cuda import Kernel, Source, find_device
from warpbook.cuda.arrays import View
from warpbook.cuda.structs import POINTER, Argument, Struct
from warpbook.fp4 import probe
from warpbook.fp4.formats import ceil_div
from warpbook.studies.attention.whole_head.reference import KEY_TILE, QUERY_BLOCK

_CHUNK = Struct(
    "attention/whole_head.cuh",
    "Chunk",
    first_head=np.int32,
    heads=np.int32,
    first_block=np.int32,
    blocks=np.int32,
    group=np.int32,
    queries=np.int32,
    keys=np.int32,
)
_PROBLEM = Struct(
    "attention/fused.cuh",
    "Problem",
    queries=POINTER,
    tiles=POINTER,
    q_scales=POINTER,
    corrections=POINTER,
    statistics=POINTER,
    out=POINTER,
    scale=np.float32,
    chunk=_CHUNK,
)
_PACKED_ROW_BYTES = 36


@dataclass(frozen=True)
class Tuning:
    """Which kernel follows the pre-pass, and on what.

    Attributes:
        portable: Use the software versions, even on a card that has the instructions.
        workspace_bytes: The most for the corrections, unless one block of Q alone needs more.
    """

    file: str = "attention/attention.cu"
    kernel: str = "attention_tuned"
    threads: int = 128
    portable: bool = False
    workspace_bytes: int = 256 << 20


@dataclass(frozen=True)
class Packed:
    """What the pre-pass leaves: a packed tile, mean and scale for each block of Q; K's and V's."""

    queries: View
    means: View
    q_scales: View
    tiles: View
    statistics: View


def attention(
    query: Any,
    key: Any,
    value: Any,
    causal: bool = False,
    scale: float | None = None,
    format: str = "nvfp4",
    tuning: Tuning = Tuning(),
) -> Any:
    def attend(q: View, k: View, v: View, out: View, scale: float) -> None:
        prepass, fused, shared_bytes = _build(q, causal, format, tuning)
        packed = pack(prepass, q, k, v, math.copysign(1, scale))
        work = problems(prepass, packed, q, k, out, scale, tuning.workspace_bytes)
        for heads, blocks, problem in work:
            fused.launch(heads * blocks, tuning.threads, problem, shared_bytes=shared_bytes)

    return into_new_output(attend, query, key, value, scale)


def problems(
    prepass: Source | None, packed: Packed, q: View, k: View, out: View, scale: float, room: int
) -> Iterator[tuple[int, int, Argument]]:
    """For each chunk: its heads, its blocks, and the argument of the kernel that attends to it.

    `prepass` first puts the chunk's corrections into `room` bytes. Without it there are none.
    """
    (heads, blocks), tiles = packed.q_scales.shape, ceil_div(k.shape[2], KEY_TILE)
    rows = min(max(room // (4 * KEY_TILE * tiles), 1), heads * blocks) if prepass else 0
    corrections = q.empty((rows, tiles, KEY_TILE), "float32")
    for first_head, some_heads, first_block, some_blocks in chunks(
        heads, blocks, rows or heads * blocks
    ):
        chunk = _CHUNK(
            first_head=first_head,
            heads=some_heads,
            first_block=first_block,
            blocks=some_blocks,
            group=q.shape[1] // k.shape[1],
            queries=q.shape[2],
            keys=k.shape[2],
        )
        if prepass:
            Kernel(prepass, "correct").launch(
                some_heads * tiles,
                KEY_TILE,
                *(tensor(k), packed.statistics, packed.means, packed.q_scales, corrections),
                chunk,
            )
        problem = _PROBLEM(
            queries=packed.queries,
            tiles=packed.tiles,
            q_scales=packed.q_scales,
            corrections=corrections,
            statistics=packed.statistics,
            out=out,
            scale=abs(scale) * math.log2(math.e),
            chunk=chunk,
        )
        yield some_heads, some_blocks, problem


def packed_tile_bytes(dim: int) -> int:
    return 2 * dim * _PACKED_ROW_BYTES


def statistics_doubles(dim: int) -> int:
    """A sum for each channel, and the two largest magnitudes in the room of one more."""
    return dim + 1


def find_statistics(prepass: Source, k: View, v: View) -> View:
    """For each head, the sums of K's channels and the largest magnitudes in K and V."""
    batch, heads, keys, dim = k.shape
    statistics = k.empty((batch * heads, statistics_doubles(dim)), "float64")
    statistics.clear()
    blocks = batch * heads * ceil_div(keys, QUERY_BLOCK)
    Kernel(prepass, "survey").launch(blocks, 2 * dim, tensor(k), tensor(v), statistics)
    return statistics


def pack(prepass: Source, q: View, k: View, v: View, sign: float = 1) -> Packed:
    (batch, heads, queries, dim), (_, kv_heads, keys, _) = q.shape, k.shape
    blocks = (batch * heads, ceil_div(queries, QUERY_BLOCK))
    tiles = (batch * kv_heads, ceil_div(keys, KEY_TILE))
    tile_bytes = packed_tile_bytes(dim)
    packed = Packed(
        queries=q.empty((*blocks, tile_bytes), "uint8"),
        means=q.empty((*blocks, dim), q.dtype),
        q_scales=q.empty(blocks, "float32"),
        tiles=q.empty((*tiles, tile_bytes), "uint8"),
        statistics=find_statistics(prepass, k, v),
    )
    both = (tensor(k), tensor(v), packed.statistics)
    Kernel(prepass, "pack_keys_values").launch(math.prod(tiles), dim, *both, packed.tiles)
    Kernel(prepass, "pack_queries").launch(
        math.prod(blocks),
        2 * dim,
        *(tensor(q), np.float32(sign), packed.queries, packed.means, packed.q_scales),
    )
    return packed


def chunks(heads: int, blocks: int, most: int) -> Iterator[tuple[int, int, int, int]]:
    """(first head, heads, first block, blocks), of at most `most` blocks, and about equal."""

    def cut(count: int, limit: int) -> Iterator[tuple[int, int]]:
        size = ceil_div(count, ceil_div(count, limit))
        return ((first, min(size, count - first)) for first in range(0, count, size))

    for some_heads in cut(heads, max(most // blocks, 1)):
        for some_blocks in cut(blocks, most):
            yield *some_heads, *some_blocks


def _build(q: View, causal: bool, format: str, tuning: Tuning) -> tuple[Source, Kernel, int]:
    """The pre-pass, the fused kernel, and the shared memory in which that parks Q."""
    dim, software = q.shape[-1], probe.PORTABLE if tuning.portable else probe.switches(q.device)
    choices = {"DIM": dim, "NVFP4": format == "nvfp4", "FLOAT16": q.dtype == "float16"}
    defines = (*((name, int(value)) for name, value in choices.items()), *software)
    fused = Kernel(Source(tuning.file, (*defines, ("CAUSAL", int(causal)))), tuning.kernel)
    parks = dim == 128 and (software or find_device(q.device).capability[0] != 12)
    return Source("attention/prepass.cu", defines), fused, 2 * QUERY_BLOCK * dim if parks else 0
