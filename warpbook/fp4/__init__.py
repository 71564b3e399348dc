"""MXFP4 and NVFP4. NumPy in, NumPy out; GPU array in, GPU array out; the same bits either way.

GPU arrays are not copied. Work runs on the current stream of the array's library, and all but
`to_nvfp4` can be captured in a CUDA graph.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from warpbook.cuda.arguments import as_array, either
from warpbook.cuda.arrays import dtype_name, on_gpu
from warpbook.errors import InputError
from warpbook.fp4 import formats, gpu, rearrange, reference
from warpbook.fp4.formats import Quantized

__all__ = [
    "Quantized",
    "dequantize",
    "from_gguf",
    "quantize",
    "swizzle_scales",
    "to_gguf",
    "to_nvfp4",
]


def quantize(
    x: Any, format: str, *, scale_rule: str | None = None, tensor_scale: Any = None
) -> Quantized:
    """Quantize along the last axis. A block that holds NaN or Inf decodes to NaN.

    Args:
        x: float32, float16 or bfloat16, of any rank, row length and strides.
        format: "mxfp4" or "nvfp4".
        scale_rule: For MXFP4: "floor" (the default, and the OCP rule), "even", "rceil" or "ceil".
        tensor_scale: For NVFP4: a number from 2^-120 to 2^118, or a float32 scalar on the GPU.
            None takes it from the largest finite magnitude, in a first pass.
    """
    formats.check_format(format)
    x = as_array(x, "x", tuple(formats.FLOATS))
    if format == "nvfp4" and scale_rule is not None:
        raise InputError("scale_rule is for mxfp4; nvfp4 rounds its scales to the nearest E4M3.")
    rule = "floor" if scale_rule is None else scale_rule
    if not isinstance(rule, str) or rule not in formats.ROUNDS_UP_FROM:
        raise InputError(f"Unknown scale_rule {rule!r}: choose {either(formats.ROUNDS_UP_FROM)}.")
    if tensor_scale is not None:
        if format == "mxfp4":
            raise InputError("tensor_scale is for nvfp4; mxfp4 has only block scales.")
        tensor_scale = formats.as_tensor_scale(tensor_scale, x)
        low, high = formats.MIN_TENSOR_SCALE, formats.MAX_TENSOR_SCALE
        if not on_gpu(tensor_scale) and not low <= tensor_scale <= high:
            raise InputError(f"tensor_scale must lie from 2^-120 to 2^118, not {tensor_scale}.")
    if on_gpu(x):
        return gpu.quantize(x, format, rule, tensor_scale)
    return reference.quantize(x, format, rule, tensor_scale)


def dequantize(q: Quantized, out_dtype: Any = "float32") -> Any:
    """The values of `q`, as float32, float16 or bfloat16. What the type cannot hold is Inf."""
    q, name = _as_quantized(q), dtype_name(out_dtype)
    if name not in formats.FLOATS:
        raise InputError(f"Cannot dequantize to {name}: choose {either(formats.FLOATS)}.")
    return gpu.dequantize(q, name) if on_gpu(q.data) else reference.dequantize(q, name)


def swizzle_scales(scales: Any) -> Any:
    """Scales (..., rows, columns) as (..., bytes), in the 128x4 tiles that Blackwell reads.

    Each matrix is padded with zeros to whole tiles. A single axis is taken as one row.
    """
    scales = as_array(scales, "scales", ("uint8",))
    if scales.ndim == 1:
        scales = scales[None]
    return gpu.swizzle_scales(scales) if on_gpu(scales) else rearrange.swizzle_scales(scales)


def from_gguf(block_bytes: Any) -> Quantized:
    """MXFP4 from GGUF's 17-byte blocks: uint8 of shape (..., 17 * blocks), or a bytes object."""
    if isinstance(block_bytes, bytes | bytearray | memoryview):
        block_bytes = np.frombuffer(bytes(block_bytes), np.uint8)
    block_bytes = as_array(block_bytes, "block_bytes", ("uint8",))
    if (length := block_bytes.shape[-1]) % rearrange.GGUF_BLOCK_BYTES:
        raise InputError(f"A row of {length} bytes is not a whole number of 17-byte GGUF blocks.")
    return gpu.from_gguf(block_bytes) if on_gpu(block_bytes) else rearrange.from_gguf(block_bytes)


def to_gguf(q: Quantized) -> Any:
    """The GGUF blocks of an MXFP4 tensor whose rows are whole blocks."""
    q = _as_quantized(q, "mxfp4")
    if q.shape[-1] % 32:
        raise InputError(f"GGUF needs rows of whole blocks of 32, and these hold {q.shape[-1]}.")
    return gpu.to_gguf(q) if on_gpu(q.data) else rearrange.to_gguf(q)


def to_nvfp4(q: Quantized) -> Quantized:
    """The same values as NVFP4, sharing `q.data`; InputError if any value would change."""
    q = _as_quantized(q, "mxfp4")
    return gpu.to_nvfp4(q) if on_gpu(q.data) else rearrange.to_nvfp4(q)


def _as_quantized(q: object, format: str | None = None) -> Quantized:
    if not isinstance(q, Quantized):
        raise InputError(f"Expected the result of fp4.quantize, not {type(q).__name__}.")
    if format and q.format != format:
        raise InputError(f"Expected {format}, but this tensor is {q.format}.")
    data, scales = (as_array(getattr(q, part), part, ("uint8",)) for part in ("data", "scales"))
    return replace(q, data=data, scales=scales)
