"""What the chapters take from behind the library's public names, and from other studies."""

from warpbook.cuda.arrays import numpy_dtype
from warpbook.fp4.formats import GRID
from warpbook.gemm import gpu, sm90
from warpbook.studies.attention.cases import attention_case
from warpbook.studies.attention.prompts import CHECKED_ROWS, Prompt
from warpbook.studies.gemm import model_shapes, peers
from warpbook.studies.gemm.cases import gemm_case, layer_case, operands, with_row_major_b
from warpbook.studies.gemm.pictures import rasterization
from warpbook.studies.gemm.sweeps import geometric_mean, show_sweep, sweep_speeds

__all__ = [
    "CHECKED_ROWS",
    "GRID",
    "Prompt",
    "attention_case",
    "gemm_case",
    "geometric_mean",
    "gpu",
    "layer_case",
    "model_shapes",
    "numpy_dtype",
    "operands",
    "peers",
    "rasterization",
    "show_sweep",
    "sm90",
    "sweep_speeds",
    "with_row_major_b",
]
