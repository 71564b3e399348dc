"""The peers of the decode study. Each prepares its own weights from x, codes and scales."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook import fp4
from warpbook.fp4.reference import unpack
from warpbook.measure.cases import Contender
from warpbook.measure.graphs import as_torch
from warpbook.measure.peers import late
from warpbook.studies.gemm import peers as gemm

INT4_GROUP = 128


def quantized(data: Any, scales: Any) -> fp4.Quantized:
    """The tensor that a case's codes and scales make. Those of NVFP4 have a tensor scale of 1."""
    shape = (*data.shape[:-1], 2 * data.shape[-1])
    if shape[-1] == 32 * scales.shape[-1]:
        return fp4.Quantized("mxfp4", shape, data, scales)
    return fp4.Quantized("nvfp4", shape, data, scales, 1.0)


def int4_weights(data: NDArray[Any], scales: NDArray[Any]) -> NDArray[np.float64]:
    """What tinygemm makes of MXFP4's bytes: other values, of the same size."""
    steps = np.exp2(scales[:, :: INT4_GROUP // 32] - 127.0)
    return np.asarray((unpack(data) - 8.0) * steps.repeat(INT4_GROUP, axis=1))


def _in_bfloat16(x: Any, *parts: Any) -> Sequence[Any]:
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [x, *(fp4.dequantize(quantized(*pair), "bfloat16") for pair in pairs)]


def _prepare_int4(x: Any, data: Any, scales: Any) -> Sequence[Any]:
    torch = import_module("torch")
    swapped = as_torch(data << 4 | data >> 4)  # it wants the first of two in the high half
    packed = {n: torch._convert_weight_to_int4pack(swapped, n) for n in (2, 4, 8)}
    steps = torch.exp2(as_torch(scales)[:, :: INT4_GROUP // 32].T.float() - 127).bfloat16()
    return [x, packed, torch.stack([steps, torch.zeros_like(steps)], dim=2).contiguous()]


def _int4(x: Any, packed: Any, steps_and_zeros: Any, *, inner_tiles: int) -> Sequence[Any]:
    multiply = import_module("torch")._weight_int4pack_mm
    return [multiply(x, packed[inner_tiles], INT4_GROUP, steps_and_zeros)]


def _attend(backend: str, q: Any, k: Any, v: Any, *, folded: bool) -> Sequence[Any]:
    """`folded` passes a group's query heads as tokens of one head, to read K and V once."""
    choice, functional = (import_module(f"torch.nn.{n}") for n in ("attention", "functional"))
    rows = q.reshape(*k.shape[:2], -1, q.shape[-1]) if folded else q[:, :, None]
    with choice.sdpa_kernel(getattr(choice.SDPBackend, backend)):
        out = functional.scaled_dot_product_attention(rows, k, v, enable_gqa=not folded)
    return [out.reshape(q.shape)]


CUBLAS = Contender(
    "cublas", gemm.CUBLAS.run, needs=("cublas",), configs=gemm.CUBLAS.configs, prepare=_in_bfloat16
)
TINYGEMM = Contender(
    "tinygemm",
    _int4,
    needs=("torch",),
    configs=[{"inner_tiles": n} for n in (2, 4, 8)],
    answer="int4",
    prepare=_prepare_int4,
)
HUMMING = Contender(
    "humming",
    late(f"{__name__}.humming_linear", "linear"),
    needs=("torch", "humming"),
    configs=[
        *({"pdl": pdl, "stream_k": k} for pdl in (True, False) for k in (True, False)),
        {},
    ],
    answer="16-bit parts",
    prepare=late(f"{__name__}.humming_linear", "prepare"),
)
# Left to itself, it compiles a layer's kernels for every M, and then takes one of those four.
HUMMING_SET = replace(HUMMING, configs=HUMMING.configs[:4])
FLASHINFER = Contender(
    "flashinfer fp8",
    late(f"{__name__}.flashinfer_paged", "attention"),
    needs=("torch", "flashinfer"),
    answer="fp8",
    prepare=lambda *x: late(f"{__name__}.flashinfer_paged", "prepare")(*_in_bfloat16(*x)),
)
CUDNN, FLASH2 = (
    Contender(
        name,
        functools.partial(_attend, backend),
        needs=("torch",),
        configs=[{"folded": True}, {"folded": False}],
        prepare=_in_bfloat16,
    )
    for name, backend in [("cudnn", "CUDNN_ATTENTION"), ("flash2", "FLASH_ATTENTION")]
)
