"""The copy and the GEMM on a card: the host's side in CUDA and in Triton, and their cases."""

from importlib import import_module
from typing import Any

import numpy as np

from warpbook.cuda import Kernel, Source, maps
from warpbook.cuda.arrays import View
from warpbook.measure.cases import ONLY_HOPPER, Answers, Arrays, Case, Contender

_SOURCE, _TILE = Source("gemm/sm90_by_hand.cu"), 64


def copy_in_cuda(x: Any) -> list[Any]:
    source = View.of(x)
    out = source.empty(source.shape, source.dtype)
    both = (maps.tensor_map(each, _TILE) for each in (source, out))
    Kernel(_SOURCE, "by_hand_copy").launch(_grid(out), 32, *both)
    return [out.array]


def gemm_in_cuda(a: Any, b: Any) -> list[Any]:
    out = View.of(a).empty((len(a), len(b)), "float32")
    both = (maps.tensor_map(View.of(each), _TILE) for each in (a, b))
    Kernel(_SOURCE, "by_hand_gemm").launch(_grid(out), 128, *both, out, *map(np.int32, b.shape))
    return [out.array]


def copy_in_triton(x: Any) -> list[Any]:
    out = x.new_empty(x.shape)
    import_module(f"{__package__}.in_triton").copy[_grid(out)](_described(x), _described(out))
    return [out]


def gemm_in_triton(a: Any, b: Any) -> list[Any]:
    out = a.new_empty((len(a), len(b)), dtype=import_module("torch").float32)
    gemm = import_module(f"{__package__}.in_triton").gemm
    gemm[_grid(out)](_described(a), _described(b), out, *b.shape)
    return [out]


def copy_case(side: int) -> Case:
    def make() -> tuple[Arrays, Answers]:
        x = _whole_numbers(side, side)
        return [x], [x]

    return Case(f"copy {side}", make, _both(copy_in_cuda, copy_in_triton), input="-4 to 4")


def gemm_case(m: int, n: int, k: int) -> Case:
    def make() -> tuple[Arrays, Answers]:
        a, b = _whole_numbers(m, k), _whole_numbers(n, k)
        return [a, b], [a.astype("f4") @ b.astype("f4").T]

    contenders = _both(gemm_in_cuda, gemm_in_triton)
    return Case(f"gemm {m}x{n}x{k}", make, contenders, input="-4 to 4", ceiling=False)


def _both(in_cuda: Any, in_triton: Any) -> list[Contender]:
    return [
        Contender("cuda", in_cuda, **ONLY_HOPPER),
        Contender("triton", in_triton, needs=("torch", "triton"), **ONLY_HOPPER),
    ]


def _whole_numbers(*shape: int) -> Any:
    return np.random.default_rng().integers(-4, 5, shape, np.int8).astype(np.float16)


def _grid(out: Any) -> tuple[int, int]:
    return out.shape[0] // _TILE, out.shape[1] // _TILE


def _described(x: Any) -> Any:
    descriptors = import_module("triton.tools.tensor_descriptor")
    return descriptors.TensorDescriptor.from_tensor(x, [_TILE, _TILE])
