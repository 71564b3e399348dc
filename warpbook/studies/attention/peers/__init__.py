"""The peers in attention: PyTorch's two fastest kernels, FlashAttention-3, and two in FP8."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from warpbook.measure.cases import ONLY_HOPPER, Contender
from warpbook.measure.graphs import as_torch
from warpbook.measure.peers import late
from warpbook.studies.attention.cases import FP8_OUTPUT

_BACKENDS = {"flash2": "FLASH_ATTENTION", "cudnn": "CUDNN_ATTENTION"}
TRITON_TILES = [
    (128, 128, 8, 3),
    (128, 128, 4, 2),
    (128, 64, 4, 3),
    (64, 128, 4, 2),
    (64, 64, 4, 3),
]


def contenders(causal: bool) -> list[Contender]:
    """They are held against the case's answer named "exact"."""
    return [
        Contender(name, functools.partial(_run, backend, causal), needs=("torch",), answer="exact")
        for name, backend in _BACKENDS.items()
    ]


def flash3(causal: bool, window: int | None = None) -> Contender:
    run = functools.partial(
        late(f"{__name__}.flashinfer_fa3", "attention"), causal=causal, window=window
    )
    return Contender("flash3", run, needs=("torch", "flashinfer"), answer="exact", **ONLY_HOPPER)


def in_fp8(causal: bool) -> list[Contender]:
    """Their operands are quantized beforehand, which is not timed."""
    hopper: dict[str, Any] = {"min_capability": (9, 0)}
    return [
        Contender(
            "triton fp8",
            functools.partial(late(f"{__name__}.triton_fp8", "attention"), causal=causal),
            needs=("torch", "triton"),
            configs=[{"tile": tile} for tile in TRITON_TILES],
            answer="plain fp8",
            prepare=functools.partial(_quantize, transposed=True),
            **hopper,
        ),
        Contender(
            "cudnn fp8",
            functools.partial(late(f"{__name__}.cudnn_fp8", "attention"), causal=causal),
            needs=("torch", "cudnn-frontend"),
            answer=FP8_OUTPUT,
            prepare=_quantize,
            **hopper,
        ),
    ]


def _quantize(*operands: Any, transposed: bool = False) -> list[Any]:
    """Q, K and V in E4M3, and their units: powers of two that put each amax below 128."""
    torch = import_module("torch")
    wide = [as_torch(x).float() for x in operands]
    units = torch.stack([2.0 ** (torch.frexp(x.abs().max())[1] - 7) for x in wide])
    if transposed:
        wide[2] = wide[2].mT.contiguous()
    codes = [(x / unit).to(torch.float8_e4m3fn) for x, unit in zip(wide, units, strict=True)]
    return [*codes, units[:, None].repeat(1, 4)]  # each on 16 bytes, for cuDNN


def _run(backend: str, causal: bool, *operands: Any) -> Sequence[Any]:
    choice, functional = (import_module(f"torch.nn.{n}") for n in ("attention", "functional"))
    with choice.sdpa_kernel(getattr(choice.SDPBackend, backend)):
        options = {"is_causal": causal, "enable_gqa": operands[0].shape[1] > operands[1].shape[1]}
        return [functional.scaled_dot_product_attention(*operands, **options)]
