"""Launching the layer's kernels for many tokens, of kernels/decode/prefill.cuh."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from warpbook.cuda import Device, Kernel, Source, find_device, maps
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.structs import Argument, Struct
from warpbook.decode import layers
from warpbook.decode.weights import SPARE_STEPS, STEP, TILE, Weights
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import rates, sm90, split_k, waves
from warpbook.gemm.gpu import types

_PREFILL = Struct(
    "decode/prefill.cuh",
    "Prefill",
    layer=layers.LAYER,
    parts=np.int32,
    part_steps=np.int32,
    out_stride=np.int32,
)
_MAPS = Struct(
    "decode/sm90_prefill.cu",
    "PrefillMaps",
    maps.MAP_BYTES,
    x=sm90.MAP,
    codes=sm90.MAP,
    scales=sm90.MAP,
)
_LEAST_OUTPUTS = 512  # a narrower layer is bound by x, which these kernels may copy first
_MARGIN = 0.92  # of the decode kernel's time, which these must promise
_MOST_STEPS = 1 << 21  # TMA counts a tile's bytes of codes in 31 bits
_REORDERED_COLUMNS, _REORDER_THREADS, _WIDEST_BOX = 32, 128, 256
_SHARED_BYTES, _MOST_STAGES = 210 << 10, 12  # for the stages
_TILE_BYTES = 640  # a step of 16 rows of W, with its scales and some room

# Fitted to an H100's times, on other shapes than those of the sweep. The decode kernel takes 32
# tokens past so many weights in a microsecond.
_DECODE_LAUNCH_US, _DECODE_WEIGHTS_PER_US = 3.4, 3.3e6
_LAUNCH_US, _TILE_US, _STORE_US = 1.2, 2.0, 3.3  # the last for a full tile
_REORDER_US, _REORDER_BYTES_PER_US = 1.3, 5e6
_STEP_US = 0.61  # a full tile's MMAs
_UNPACKING_US = {False: 0.116, True: 0.24}  # for each tile of a warp in a step, by `x_in_place`
_WAITING_US = 0.12  # once in a step
_MMA_SYNC_STEP_US = 0.5  # on mma.sync, in its one tiling


@dataclass(frozen=True)
class Tiling:
    """A thread block has `tokens` rows of x, and each of its warps `warp_tiles` tiles of W.

    On wgmma, `x_in_place` spares the reordered copy of x, and takes longer to unpack.
    """

    wgmma: bool
    tokens: int
    warp_tiles: int
    stages: int
    x_in_place: bool = False

    @property
    def outputs(self) -> int:
        """A thread block's rows of W."""
        return TILE * self.warp_tiles * (8 if self.wgmma else 4)

    def thread_blocks(self, m: int, n: int) -> int:
        return ceil_div(m, self.tokens) * ceil_div(n, self.outputs)

    def kernel(self, format: str, dtype: str, parts: int = 1) -> Kernel:
        knobs = {"TOKENS": self.tokens, "WARP_TILES": self.warp_tiles, "STAGES": self.stages}
        switches = (*knobs.items(), ("SPLIT_K", int(parts > 1)), *layers.types(format, dtype))
        if self.wgmma:
            switches += (("X_IN_PLACE", int(self.x_in_place)),)
            return Kernel(Source("decode/sm90_prefill.cu", switches), "hopper_prefill_linear")
        return Kernel(Source("decode/prefill.cu", switches), "prefill_linear")


ON_MMA_SYNC = Tiling(False, 64, 2, 3)


def on_wgmma(tokens: int, warp_tiles: int, x_in_place: bool = False) -> Tiling:
    stage_bytes = 2 * STEP * tokens + 8 * warp_tiles * _TILE_BYTES
    stages = min(_SHARED_BYTES // stage_bytes, _MOST_STAGES)
    return Tiling(True, tokens, warp_tiles, stages, x_in_place)


def _tilings(device: Device, m: int, steps: int) -> Iterator[Tiling]:
    """On wgmma: for each number of tiles that the tokens can be cut into, the lowest."""
    if device.capability != (9, 0) or steps > _MOST_STEPS:
        yield ON_MMA_SYNC
        return
    for warp_tiles in (1, 2):
        for tokens in range(32, 256 // warp_tiles + 1, 16):
            if tokens == 32 or ceil_div(m, tokens) < ceil_div(m, tokens - 16):
                yield from (on_wgmma(tokens, warp_tiles, in_place) for in_place in (False, True))


def choose(device: Device, m: int, n: int, k: int) -> tuple[Tiling, int] | None:
    """The tiling and the parts of K that should finish first. None is the decode kernel."""
    if m < layers.DECODE_ROWS or n < _LEAST_OUTPUTS:
        return None
    steps = ceil_div(k, STEP)
    times = {
        (tiling, parts): _microseconds(device, tiling, parts, m, n, steps)
        for tiling in _tilings(device, m, steps)
        for parts in (1, *split_k.counts(device, tiling.thread_blocks(m, n), steps))
    }
    best = min(times, key=times.__getitem__)
    return best if times[best] < _MARGIN * _decoding_microseconds(device, m, n, k) else None


def _decoding_microseconds(device: Device, m: int, n: int, k: int) -> float:
    """A long K makes x too large for L1, which costs that kernel up to a fifth."""
    weights = ceil_div(m, layers.DECODE_ROWS) * n * k * (1.2 if k > 8192 else 1)
    share = device.multiprocessors / rates.SMS
    return _DECODE_LAUNCH_US + weights / _DECODE_WEIGHTS_PER_US / share


def _microseconds(device: Device, tiling: Tiling, parts: int, m: int, n: int, steps: int) -> float:
    share = tiling.tokens * tiling.outputs / rates.FULL_TILE
    step, launches = _MMA_SYNC_STEP_US, _LAUNCH_US
    if tiling.wgmma:
        unpacking = _UNPACKING_US[tiling.x_in_place] * tiling.warp_tiles
        step = waves.longer(_STEP_US * share, unpacking + _WAITING_US)
        if not tiling.x_in_place:
            launches += _REORDER_US + 4 * m * steps * STEP / _REORDER_BYTES_PER_US
    tile = ceil_div(steps, parts) * step + _TILE_US + _STORE_US * share
    rounds = ceil_div(parts * tiling.thread_blocks(m, n), device.multiprocessors)
    return launches + rounds * tile + split_k.microseconds(m, n, tiling.tokens, parts)


def launch(tiling: Tiling, parts: int, w: Weights, x: View, out: View, bias: View | None) -> None:
    """x is (M, K) with aligned rows, and out is (M, N)."""
    if not maps.can_map(x):
        tiling = replace(tiling, x_in_place=False)
    device, kernel = find_device(x.device), tiling.kernel(w.format, x.dtype, parts)
    *_, threads, shared_bytes = kernel.shape(device.arch)
    sums = split_k.workspace(out, tiling.tokens, parts)
    arguments = [
        _PREFILL(
            layer=layers.layer(w, x, sums, bias=bias),
            parts=parts,
            part_steps=ceil_div(ceil_div(w.shape[1], STEP), parts),
            out_stride=sums.shape[1],
        )
    ]
    blocks = parts * tiling.thread_blocks(*out.shape)
    if tiling.wgmma:
        arguments.insert(0, _maps(tiling, w, x if tiling.x_in_place else reordered(x)))
        blocks = min(blocks, device.multiprocessors)
    kernel.launch(blocks, threads, *arguments, shared_bytes=shared_bytes, pdl=True)
    if parts > 1:
        split_k.sum_parts(sums, parts, out, types(x.dtype))


def reordered(x: View) -> View:
    """A copy with K in the order in which wgmma meets the weights."""
    m, k = x.shape
    copy = x.empty((m, k + -k % _REORDERED_COLUMNS), x.dtype)
    Kernel(Source("decode/reorder_k.cu"), "reorder_k").launch(
        m * ceil_div(copy.shape[1] // 8, _REORDER_THREADS),
        _REORDER_THREADS,
        *(x, copy, x.strides[0] // 2, np.int32(k)),
        pdl=True,
    )
    return copy


def _maps(tiling: Tiling, w: Weights, x: View) -> Argument:
    def by_tiles(array: View) -> Argument:
        step_bytes = array.shape[1] * numpy_dtype(array.dtype).itemsize
        rows = View.of(array.array[:-SPARE_STEPS].reshape(ceil_div(w.shape[0], TILE), -1))
        box = (tiling.outputs // TILE, min(step_bytes, _WIDEST_BOX))
        return maps.tensor_map(rows, *box, swizzled=False)

    codes, scales = by_tiles(View.of(w.codes)), by_tiles(View.of(w.scales))
    return _MAPS(x=maps.tensor_map(x, tiling.tokens), codes=codes, scales=scales)
