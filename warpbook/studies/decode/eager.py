"""Each public function on inputs so small that a call's time is the host's, beside PyTorch's."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from warpbook import attention, decode, fp4, gemm
from warpbook.attention import arguments, bounds
from warpbook.attention.rounding import EXACT, Recipe
from warpbook.cuda.arrays import numpy_dtype
from warpbook.decode import reference
from warpbook.gemm import reference as gemm_reference
from warpbook.measure.cases import Answers, Arrays, Case, Contender, Near
from warpbook.measure.graphs import as_torch

CALLS = 200  # in a row, for one timing
OURS, OURS_ON_CUPY, PYTORCH = "warpbook", "warpbook, CuPy arrays", "PyTorch"

Run = Callable[..., Sequence[Any]]


def cases() -> list[Case]:
    return [*of_one_kernel(), *of_attention()]


def of_one_kernel() -> list[Case]:
    return [_quantize(), _dequantize(), _linear(), _matmul(8), _matmul(64)]


def of_attention() -> list[Case]:
    return [_cache_attention(), _attention("fp8"), _attention("nvfp4")]


def _quantize() -> Case:
    """PyTorch has no such function, so its conversion to float32 stands beside it."""

    def make() -> tuple[Arrays, Answers]:
        q = fp4.quantize(x := _normal(8, 256), "mxfp4")
        return [x], {"": [q.data, q.scales], PYTORCH: [x.astype(np.float32)]}

    def ours(x: Any) -> Sequence[Any]:
        q = fp4.quantize(x, "mxfp4")
        return q.data, q.scales

    return _case("fp4.quantize", make, ours, lambda x: [x.float()])


def _dequantize() -> Case:
    def make() -> tuple[Arrays, Answers]:
        values = fp4.dequantize(fp4.quantize(x := _normal(8, 256), "mxfp4"))
        return [x], {"": [values], PYTORCH: [x.astype(np.float32)]}

    def prepare(x: Any) -> Sequence[Any]:
        return [fp4.quantize(x, "mxfp4")]

    return _case(
        "fp4.dequantize", make, lambda q: [fp4.dequantize(q)], lambda x: [x.float()], prepare
    )


def _product(x: Any, w: Any) -> tuple[Arrays, Answers]:
    value = reference.linear(x, w)
    near = [Near(value, gemm_reference.bound(x, w.T, value, "bfloat16"), "bfloat16")]
    return [x, w], {"": near, PYTORCH: near}


def _linear() -> Case:
    def make() -> tuple[Arrays, Answers]:
        w = fp4.dequantize(fp4.quantize(_normal(256, 256), "mxfp4"), "bfloat16")
        return _product(_normal(1, 256), w)

    def prepare(x: Any, w: Any) -> Sequence[Any]:
        return [x, decode.repack(fp4.quantize(w, "mxfp4"))]

    linear = _from_pytorch("linear")
    return _case("decode.linear", make, lambda x, w: [decode.linear(x, w)], linear, prepare)


def _matmul(rows: int) -> Case:
    """From 33 rows up, Hopper's kernel takes tensor maps."""

    def make() -> tuple[Arrays, Answers]:
        return _product(_normal(rows, 256), _normal(256, 256))

    name, linear = f"gemm.matmul, {rows} rows", _from_pytorch("linear")
    return _case(name, make, lambda a, b: [gemm.matmul(a, b)], linear, lambda x, w: [x, w.T])


def _cache_attention() -> Case:
    def make() -> tuple[Arrays, Answers]:
        q, rounded = _normal(1, 1, 1, 64), fp4.quantize(_normal(2, 64, 64), "nvfp4", tensor_scale=1)
        k, v = fp4.dequantize(rounded, "bfloat16")[:, None, None]
        given = (q[0, 0], k[0].astype(float), v[0].astype(float), 64**-0.5)
        value = reference.attention(*given).reshape(q.shape)
        bound = reference.attention_bound(*given, "bfloat16").reshape(q.shape)
        return [q, k, v], {"": [Near(value, bound, "bfloat16")], PYTORCH: _within(q, k, v, EXACT)}

    def prepare(q: Any, k: Any, v: Any) -> Sequence[Any]:
        cache = decode.KVCache(*k.shape, like=q, key_scale=1.0, value_scale=1.0)
        cache.append(k, v)
        return [q, cache]

    theirs = _from_pytorch("scaled_dot_product_attention")
    return _case("decode.attention", make, lambda q, c: [decode.attention(q, c)], theirs, prepare)


def _attention(format: str) -> Case:
    """With enough keys for one quantized tile, so that the pre-pass is launched too."""
    recipe = arguments.recipe(format, None)

    def make() -> tuple[Arrays, Answers]:
        q, k, v = _normal(3, 1, 1, 128, 64)
        return [q, k, v], {"": _within(q, k, v, recipe), PYTORCH: _within(q, k, v, EXACT)}

    def ours(q: Any, k: Any, v: Any) -> Sequence[Any]:
        return [attention.scaled_dot_product_attention(q, k, v, format=format)]

    return _case(f"attention, {format}", make, ours, _from_pytorch("scaled_dot_product_attention"))


def _within(q: Any, k: Any, v: Any, recipe: Recipe) -> list[Near]:
    value, bound = bounds.with_bound(q, k, v, False, recipe=recipe)
    return [Near(value, bound, "bfloat16")]


def _case(
    name: str, make: Callable[[], Any], ours: Run, theirs: Run, prepare: Run = lambda *x: x
) -> Case:
    def prepare_tensors(*inputs: Any) -> Sequence[Any]:
        return prepare(*(as_torch(x).clone() for x in inputs))

    contenders = [
        Contender(OURS, ours, needs=("torch",), prepare=prepare_tensors),
        Contender(OURS_ON_CUPY, ours, prepare=prepare),
        Contender(PYTORCH, theirs, needs=("torch",), answer=PYTORCH),
    ]
    options: dict[str, Any] = {"wall": True, "calls": CALLS, "ceiling": False}
    return Case(name, make, contenders, input="standard normal", **options)


def _from_pytorch(name: str) -> Run:
    """Looked up once, at the first call: an import for each would be timed too."""
    found: list[Any] = []

    def run(*inputs: Any) -> Sequence[Any]:
        if not found:
            found.append(getattr(import_module("torch.nn.functional"), name))
        return [found[0](*inputs)]

    return run


def _normal(*shape: int) -> Any:
    return np.random.default_rng().standard_normal(shape).astype(numpy_dtype("bfloat16"))
