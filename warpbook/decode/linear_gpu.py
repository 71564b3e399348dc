"""Launching the kernels of kernels/decode/linear.cuh. Arguments have been checked."""

from dataclasses import dataclass, replace
from typing import Any

from warpbook.cuda import Device, Kernel, Source, find_device
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.arrays import View
from warpbook.cuda.copies import aligned_rows
from warpbook.cuda.streams import callers_stream
from warpbook.decode import layers, prefill_gpu, prefill_tilings
from warpbook.decode.weights import TILE, Weights
from warpbook.fp4.formats import ceil_div
from warpbook.gemm.tiles import Switches

Choices = dict[int, list[tuple[int, int, int, int]]]

# By rows of x: tiles, warps, loads and blocks, for ever larger layers. Tuned on an H100.
CHOICES: Choices = {
    8: [(1, 16, 2, 2), (1, 8, 4, 3), (2, 16, 2, 2), (1, 4, 4, 7)],
    16: [(1, 16, 1, 2), (1, 8, 2, 3), (2, 16, 1, 2), (1, 4, 2, 7), (2, 4, 1, 7)],
    24: [(1, 8, 2, 2), (2, 8, 1, 2), (2, 4, 2, 4)],
    32: [(1, 8, 2, 2), (2, 8, 1, 2), (2, 4, 1, 4)],
}


@dataclass(frozen=True)
class Tuning:
    """The knobs of `Linear`.

    Attributes:
        tiles: Of 16 rows of W, for a thread block. They share its loads of x.
        warps: Those of a thread block, which split K.
        loads: Steps of 64 columns that a warp has in flight.
        blocks: Thread blocks that an SM must have registers for.
        pdl: Start, and prefetch, while the kernel before still runs.
    """

    tiles: int
    warps: int
    loads: int
    blocks: int = 1
    pdl: bool = True

    @classmethod
    def choose(cls, device: Device, m: int, n: int, choices: Choices = CHOICES) -> "Tuning":
        """The first with which the whole grid is on the SMs at once, so that no wave is left over.

        For a grid too large for any, the last. The caps on registers are for sm_90 alone: code
        for other targets needs more, and would spill.
        """
        for tuning in (cls(*knobs) for knobs in choices[_rows(m)]):
            grid = ceil_div(m, _rows(m)) * ceil_div(n, TILE * tuning.tiles)
            if grid <= tuning.blocks * device.multiprocessors:
                break
        return tuning if device.capability == (9, 0) else replace(tuning, blocks=1)

    def switches(self, m: int, format: str, dtype: str) -> Switches:
        knobs = {"ROWS": _rows(m), "TILES": self.tiles, "WARPS": self.warps, "LOADS": self.loads}
        knobs |= {"BLOCKS": self.blocks, "OVERLAP": int(self.pdl)}
        return *knobs.items(), *layers.types(format, dtype)


def linear(array: Any, w: Weights, bias: Any = None, how: Tuning | Kernel | None = None) -> Any:
    first, (n, k) = supported_view(array), w.shape
    with callers_stream(first, bias, w.codes, w.scales, w.factors):
        out = first.empty((*first.shape[:-1], n), first.dtype)
        if out.size == 0:
            return out.array
        x = aligned_rows(first if array.ndim == 2 else View.of(array.reshape(-1, k)))
        if bias is not None and not (bias := View.of(bias)).contiguous:
            bias = aligned_rows(View.of(bias.array[None]))
        device, m = find_device(x.device), x.shape[0]
        if how is None and (chosen := prefill_tilings.choose(device, m, n, k)):
            prefill_gpu.launch(*chosen, w, x, View.of(out.array.reshape(m, n)), bias)
            return out.array
        if not isinstance(how, Kernel):
            tuning = how or Tuning.choose(device, m, n)
            source = Source("decode/linear.cu", tuning.switches(m, w.format, x.dtype))
            how = Kernel(source, "decode_linear")
        launch(how, w, x, out, bias=bias)
    return out.array


def launch(
    kernel: Kernel, w: Weights, x: View, out: View, *x_scales: View | None, bias: View | None = None
) -> None:
    """`x_scales` are those of a quantized x: its blocks', and its tensor's."""
    rows, columns, threads, pdl = kernel.shape(find_device(x.device).arch)
    blocks = ceil_div(x.shape[0], rows) * ceil_div(w.shape[0], columns)
    kernel.launch(blocks, threads, layers.layer(w, x, out, *x_scales, bias=bias), pdl=bool(pdl))


def _rows(m: int) -> int:
    """Those of x that a thread block takes."""
    return min(m + -m % 8, layers.DECODE_ROWS)
