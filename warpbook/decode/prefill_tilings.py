"""The tilings of the layer's kernels for many tokens, and which of them should finish first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from warpbook.cuda import Device, Kernel, Source
from warpbook.decode import layers
from warpbook.decode.weights import STEP, TILE
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import fitted, rates, split_k, waves

# By warpgroups and tiles of a warp, the most tokens for whose sums there are registers.
MOST_TOKENS = {(2, 1): 256, (2, 2): 128, (3, 1): 192}
_LEAST_OUTPUTS = 512  # a narrower layer is bound by x, which these kernels may copy first
_MOST_STEPS = 1 << 21  # TMA counts a tile's bytes of codes in 31 bits
_SHARED_BYTES, _MOST_STAGES = 226 << 10, 12
_TILE_BYTES = 640  # a step of 16 rows of W, with its scales and some room

# Fitted to an H100's times, on other shapes than those of the sweep. In the decode kernel, an SM
# takes 32 tokens past so many weights in a microsecond.
_DECODE_LAUNCH_US, _DECODE_WEIGHTS_PER_US = 2.6, 0.0255e6
_LAUNCH_US, _TILE_US, _STORE_US = 1.14, 0.468, 3.3  # the last for a full tile
_REORDER_US, _REORDER_BYTES_PER_US = 1.6, 4.27e6
_READ_WEIGHTS_PER_US = 5.14e6
_STEP_US = 0.569  # a full tile's MMAs
_UNPACKING_US, _IN_PLACE_US = 0.132, 0.274  # for a step of 128 rows of W, in either way
_WAITING_US = 0.121  # once in a step
_MMA_SYNC_STEP_US = 0.5  # on mma.sync, in its one tiling


@dataclass(frozen=True)
class Tiling:
    """A thread block has `tokens` rows of x, and each of its warps `warp_tiles` tiles of W.

    On wgmma, `x_in_place` spares the reordered copy of x, and takes longer to unpack.
    """

    wgmma: bool
    tokens: int
    warpgroups: int
    warp_tiles: int
    stages: int
    x_in_place: bool = False

    @property
    def outputs(self) -> int:
        """A thread block's rows of W."""
        return TILE * 4 * self.warpgroups * self.warp_tiles

    def thread_blocks(self, m: int, n: int) -> int:
        return ceil_div(m, self.tokens) * ceil_div(n, self.outputs)

    def kernel(self, format: str, dtype: str, parts: int = 1, routed: bool = False) -> Kernel:
        knobs = {
            "TOKENS": self.tokens,
            "WARPGROUPS": self.warpgroups,
            "WARP_TILES": self.warp_tiles,
            "STAGES": self.stages,
            "SPLIT_K": int(parts > 1),
            "ROUTED": int(routed),
        }
        switches = (*knobs.items(), *layers.types(format, dtype))
        if self.wgmma:
            switches += (("X_IN_PLACE", int(self.x_in_place)),)
            return Kernel(Source("decode/sm90_prefill.cu", switches), "hopper_prefill_linear")
        return Kernel(Source("decode/prefill.cu", switches), "prefill_linear")


ON_MMA_SYNC = Tiling(False, 64, 1, 2, 3)


def on_wgmma(tokens: int, warpgroups: int, warp_tiles: int = 1, x_in_place: bool = False) -> Tiling:
    stage_bytes = 2 * STEP * tokens + 4 * warpgroups * warp_tiles * _TILE_BYTES
    room = _SHARED_BYTES - warpgroups * fitted.TRANSPOSER_BYTES
    stages = min(room // stage_bytes, _MOST_STAGES)
    return Tiling(True, tokens, warpgroups, warp_tiles, stages, x_in_place)


def _tilings(device: Device, m: int, steps: int) -> Iterator[Tiling]:
    """On wgmma: for each number of tiles that the tokens can be cut into, the lowest."""
    if device.capability != (9, 0) or steps > _MOST_STEPS:
        yield ON_MMA_SYNC
        return
    for warps, most in MOST_TOKENS.items():
        for tokens in range(16, most + 1, 8):
            if tokens == 16 or ceil_div(m, tokens) < ceil_div(m, tokens - 8):
                yield from (on_wgmma(tokens, *warps, in_place) for in_place in (False, True))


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
    return best if times[best] < _decoding_microseconds(device, m, n, k) else None


def for_experts(device: Device, pairs: int, experts: int, n: int, k: int) -> Tiling | None:
    """The host never learns an expert's share, so this plans for two deviations over the mean."""
    mean, steps = pairs / experts, ceil_div(k, STEP)
    if mean < layers.DECODE_ROWS:
        return None
    m = round(mean + 2 * math.sqrt(mean))
    return min(
        (tiling for tiling in _tilings(device, m, steps) if tiling.x_in_place == tiling.wgmma),
        key=lambda tiling: _microseconds(
            device, tiling, 1, m, experts * (n + -n % tiling.outputs), steps
        ),
    )


def _decoding_microseconds(device: Device, m: int, n: int, k: int) -> float:
    """The busiest SM's. A long K makes x too large for L1, which costs up to a fifth."""
    rounds = ceil_div(
        ceil_div(m, layers.DECODE_ROWS) * ceil_div(n, 2 * TILE), device.multiprocessors
    )
    weights = rounds * 2 * TILE * k * (1.2 if k > 8192 else 1)
    return _DECODE_LAUNCH_US + weights / _DECODE_WEIGHTS_PER_US


def _microseconds(device: Device, tiling: Tiling, parts: int, m: int, n: int, steps: int) -> float:
    share = tiling.tokens * tiling.outputs / rates.FULL_TILE
    step, launches = _MMA_SYNC_STEP_US, _LAUNCH_US
    if tiling.wgmma:
        unpacking = (_IN_PLACE_US if tiling.x_in_place else _UNPACKING_US) * tiling.outputs / 128
        step = waves.longer(_STEP_US * share, unpacking + _WAITING_US)
        if not tiling.x_in_place:
            launches += _REORDER_US + 4 * m * steps * STEP / _REORDER_BYTES_PER_US
    tile = ceil_div(steps, parts) * step + _TILE_US + _STORE_US * share
    rounds = ceil_div(parts * tiling.thread_blocks(m, n), device.multiprocessors)
    reading = n * steps * STEP / _READ_WEIGHTS_PER_US
    return (
        launches
        + waves.longer(rounds * tile, reading)
        + split_k.microseconds(m, n, tiling.tokens, parts)
    )
