"""Choosing the kernel, its tiles and the parts of K, by which should finish first.

The estimates are an H100's. book/hopper/waves.py sets them beside its recorded times.
"""

import math
from dataclasses import dataclass

from warpbook.cuda import Device
from warpbook.cuda.arrays import View
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import fitted, layouts, rates, sm90, split_k, tiles

Tiling = sm90.Tiling | fitted.Tiling | tiles.Tiling | tiles.Skinny

_MARGIN = 0.95  # a split must promise this share of the time, or less: its estimate is the rougher
_LEFT_BY_FOURS = 12  # SMs: a cluster lies within one GPC, and not every GPC has a multiple of four


@dataclass(frozen=True)
class Choice:
    tiling: Tiling
    parts: int = 1


def choose(device: Device, a: View, b: View, c: View, portable: bool = False) -> Choice:
    """With `portable` it keeps to mma.sync, even on a card that has wgmma."""
    by_wgmma = not portable and sm90.can_run(device, a, b)
    (m, n), depth = c.shape, layouts.depth(a)

    def microseconds(choice: Choice) -> float:
        blocks = choice.parts * thread_blocks(choice.tiling, m, n)
        if _cluster(choice.tiling) == 4 and blocks > device.multiprocessors - _LEFT_BY_FOURS:
            return math.inf
        return estimate(device, choice, m, n, depth)

    whole = min(map(Choice, _for_whole_k(device, a, b, c, by_wgmma)), key=microseconds)
    usual = sm90.TILINGS if by_wgmma else tiles.fitting(device, a.dtype)
    candidates = [*(t for t in usual if _cluster(t) == 1), *_fitted(a, by_wgmma)]
    splits = (
        Choice(tiling, parts)
        for tiling in candidates
        for parts in split_k.counts(device, thread_blocks(tiling, m, n), depth)
    )
    best = min(splits, key=microseconds, default=whole)
    return best if microseconds(best) < _MARGIN * microseconds(whole) else whole


def _for_whole_k(device: Device, a: View, b: View, c: View, by_wgmma: bool) -> list[Tiling]:
    (m, n), fits = c.shape, _fitted(a, by_wgmma)
    few_rows = None if layouts.switches(a, b) else tiles.for_few_rows(m)
    if few_rows and (isinstance(few_rows, tiles.Skinny) or not fits):
        return [few_rows]
    if not by_wgmma:
        return [tiles.by_waves(device, m, n, a.dtype)]
    return [sm90.choose(device, a, b, c), *fits]


def _fitted(a: View, by_wgmma: bool) -> list[Tiling]:
    fits = by_wgmma and a.dtype != "int8"
    return [*fitted.tilings(a.shape[0], layouts.mn_major(a))] if fits else []


def thread_blocks(tiling: Tiling, m: int, n: int) -> int:
    cluster = _cluster(tiling)
    return cluster * ceil_div(m, cluster * tiling.block_m) * ceil_div(n, tiling.block_n)


def estimate(device: Device, choice: Choice, m: int, n: int, depth: int) -> float:
    """Microseconds for the launches, and for the busiest SM or for memory."""
    tiling, parts = choice.tiling, choice.parts
    store = rates.TURNED_STORE_US if isinstance(tiling, fitted.Tiling) else rates.STORE_US
    ends = rates.TILE_US + store * tiling.block_m * tiling.block_n / rates.FULL_TILE
    blocks = parts * thread_blocks(tiling, m, n)
    waves = ceil_div(blocks, device.multiprocessors)
    step = step_microseconds(tiling, m, depth, blocks / waves)
    multiplying = waves * (ceil_div(depth, parts) * step + ends)
    reading = (m + n) * depth * layouts.STEP_BYTES / rates.MEMORY_BYTES_PER_US
    summing = split_k.microseconds(m, n, tiling.block_m, parts)
    return rates.LAUNCH_US + longer(multiplying, reading) + summing


def longer(first: float, second: float) -> float:
    """Of two times that overlap. If they are alike, they come to a fifth more than either."""
    return math.sqrt(math.hypot(first**2, second**2))


def step_microseconds(tiling: Tiling, m: int, depth: int, at_once: float) -> float:
    """For a step of K, with so many thread blocks at work. The kernels for few rows only load."""
    rows, columns, cluster = tiling.block_m, tiling.block_n, _cluster(tiling)
    share = rows * columns / rates.FULL_TILE
    loading = (rows + columns) * layouts.STEP_BYTES / rates.SM_BYTES_PER_US
    if isinstance(tiling, tiles.Tiling) and tiling in tiles.TILINGS:
        return rates.MMA_SYNC_STEP_US * share / tiles.TILINGS[tiling]
    if isinstance(tiling, tiles.Tiling | tiles.Skinny):
        return loading
    if depth > rates.SHORT_K:
        lines = at_once * (rows + columns / cluster)
        loading = longer(loading, lines * layouts.STEP_BYTES / rates.L2_BYTES_PER_US)
    step = longer(rates.WGMMA_STEP_US * share, loading)
    if m <= rows:
        return step
    past_the_edge = min(-m % (cluster * rows), rows) * isinstance(tiling, sm90.Tiling)
    unshared = cluster == 1 and depth > rates.SHORT_K
    return step * (rates.UNSHARED if unshared else 1) + rates.EDGE_US * past_the_edge / 128


def _cluster(tiling: Tiling) -> int:
    return tiling.cluster if isinstance(tiling, sm90.Tiling | fitted.Tiling) else 1
