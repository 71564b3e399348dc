"""The stack of model.py with its norms, rotations, gates and sums in the products' epilogues."""

from typing import Any

import numpy as np

from warpbook import decode
from warpbook.cuda import Kernel, Source, find_device, plans
from warpbook.cuda.arrays import View, upload
from warpbook.cuda.structs import POINTER, Struct
from warpbook.decode import layers, linear_gpu
from warpbook.decode.weights import TILE
from warpbook.fp4.formats import Quantized, ceil_div
from warpbook.studies.decode.model import Shape, Stack, normed

_FUSION = Struct(
    "decode/fused_layer.cu",
    "Fusion",
    stream=POINTER,
    position=POINTER,
    half=np.int32,
    rotated=np.int32,
)
_KERNELS = {"qkv": "norm_linear_rotate", "up": "norm_linear_gate"}  # the others are linear_add


def launches(shape: Shape) -> int:
    return 7 * shape.layers + 5


def paired_rows(n: int, half: int) -> Any:
    """An order of n rows in which each tile has eight rows, and then those `half` further on."""
    return np.arange(n).reshape(-1, 2, half // 8, 8).swapaxes(1, 2).ravel()


class FusedStack(Stack):
    def __init__(self, shape: Shape, context: int, room: int) -> None:
        self._halves = {"qkv": shape.dim // 2, "up": shape.inner}
        super().__init__(shape, decode.repack, decode.linear, context, room)

    def _arranged(self, name: str, q: Quantized) -> Quantized:
        if name not in self._halves:
            return q
        rows = paired_rows(q.shape[0], self._halves[name])
        return Quantized(q.format, q.shape, *(upload(x.get()[rows]) for x in (q.data, q.scales)))

    def _layers(self, stream: Any) -> Any:
        rotated = (self.shape.heads + self.shape.key_heads) * self.shape.dim
        x = normed(stream)
        for layer, cache in enumerate(self.caches):
            for name in ("qkv", "out", "up", "down"):
                w, kernel = self._weights[name][layer], _KERNELS.get(name, "linear_add")
                arrays = (x, stream, cache.lengths, w.codes, w.scales, w.factors)
                x = plans.call(
                    _fused, arrays, (kernel, w.shape, self._halves.get(name, 8), rotated)
                )
                x = self._attend(x, cache) if name == "qkv" else x
        return normed(stream)


def _fused(
    x: Any,
    stream: Any,
    position: Any,
    codes: Any,
    scales: Any,
    factors: Any,
    kernel: str,
    shape: tuple[int, int],
    half: int,
    rotated: int,
) -> Any:
    n, row, w = shape[0], View.of(x), decode.Weights("mxfp4", shape, codes, scales, factors)
    out = row.empty((1, n // 2 if kernel == "norm_linear_gate" else n), row.dtype)
    tuning = linear_gpu.Tuning.choose(find_device(row.device), 1, n)
    fusion = _FUSION(
        stream=View.of(stream),
        position=View.of(position),
        half=half,
        rotated=rotated,
    )
    source = Source("decode/fused_layer.cu", tuning.switches(1, w.format, row.dtype))
    blocks, threads = ceil_div(n, TILE * tuning.tiles), 32 * tuning.warps
    Kernel(source, kernel).launch(blocks, threads, layers.layer(w, row, out), fusion, pdl=True)
    return out.array
