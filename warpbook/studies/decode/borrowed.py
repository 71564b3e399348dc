"""What the chapters take from behind the library's public names, and from other studies."""

from warpbook.decode import cache_gpu, linear_gpu, reference, tiles
from warpbook.decode.dynamic import layout, rounding
from warpbook.studies.attention.recipes import cosine
from warpbook.studies.gemm import model_shapes
from warpbook.studies.gemm.sweeps import geometric_mean, show_sweep, sweep_speeds

__all__ = [
    "cache_gpu",
    "cosine",
    "geometric_mean",
    "layout",
    "linear_gpu",
    "model_shapes",
    "reference",
    "rounding",
    "show_sweep",
    "sweep_speeds",
    "tiles",
]
