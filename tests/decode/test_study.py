"""The kernels that only the chapters use."""

import functools
import re

import numpy as np
import pytest

from warpbook import decode, fp4, paths
from warpbook.decode import linear_gpu, reference
from warpbook.studies.decode import model as stack
from warpbook.studies.decode import rungs
from warpbook.studies.decode.fused import FusedStack
from warpbook.studies.decode.looping import Loop

pytestmark = pytest.mark.gpu
SOURCES = "".join((paths.KERNELS / f"decode/{name}.cu").read_text() for name in ("ladder", "rules"))
SIZES = [(1, 1), (37, 1100), (18, 4200)]


@pytest.fixture(params=[*SIZES, "real"], ids=str)
def operands(request, draw):
    from warpbook.records import tensors

    if request.param == "real":
        real = tensors.read_tensors(paths.HOME / "data/models/smollm2-135m.safetensors")
        return real["mlp.down_proj.input"][:20], real["mlp.down_proj.weight"]
    n, k = request.param
    return draw("bfloat16", 20, k), draw("float32", n, k)


@pytest.mark.large
@pytest.mark.parametrize("name", re.findall(r"GEMV_KERNEL\((\w+)", SOURCES))
def test_kernels_without_tensor_cores(gpu, moved, assert_product, operands, name):
    x, q = operands[0][:1], fp4.quantize(operands[1], "mxfp4")
    got = rungs.gemv(name, *rungs.prepare_gemv(gpu.put(x), moved(gpu, q))).get()
    assert_product(got, x if re.search("table|prmt|computed", name) else rungs.through_int8(x), q)


@pytest.mark.large
@pytest.mark.parametrize("name", re.findall(r"LINEAR_KERNEL\((\w+)", SOURCES))
def test_rungs_on_tensor_cores(gpu, moved, assert_product, operands, name):
    x, q = operands[0][:1], fp4.quantize(operands[1], "mxfp4")
    got = linear_gpu.linear(gpu.put(x), decode.repack(moved(gpu, q)), how=rungs.kernel(name))
    assert_product(got.get(), x, q)


@pytest.mark.large
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("m", [1, 20])
@pytest.mark.parametrize("portable", [False, True])
def test_the_block_scaled_variant(gpu, moved, assert_product, operands, format, m, portable):
    x, q = operands[0][:m], fp4.quantize(operands[1], format)
    got = rungs.scaled(*rungs.prepare_scaled(gpu.put(x), moved(gpu, q)), portable).get()
    assert_product(got, fp4.dequantize(fp4.quantize(x, format)), q)


SMALL = stack.Shape(layers=2, heads=4, key_heads=2, dim=64, inner=352, vocabulary=1000)


def modeled(model, token):
    """The logits of the latest token, in float64. The caches already hold its keys and values."""
    s, position = model.shape, int(model.caches[0].lengths.get()[0]) - 1
    w = {
        name: fp4.dequantize(stack.random_weights(*size, seed)).get().astype(np.float64)
        for seed, (name, size) in enumerate(s.matrices.items())
    }
    stream = model.table.get()[token % len(model.table)].astype(np.float64)
    turns = np.exp(1j * position * 2 ** (-19 * np.arange(s.dim // 2) / (s.dim // 2)))

    def normed():
        return stream / np.sqrt(np.mean(stream**2) + 1e-5)

    for cache in model.caches:
        heads = (w["qkv"] @ normed()).reshape(-1, s.dim)
        turned = (heads[:, : s.dim // 2] + 1j * heads[:, s.dim // 2 :]) * turns
        q, k = np.split(np.hstack([turned.real, turned.imag])[: -s.key_heads], [s.heads])
        keys, values = cache.dequantize(0)
        for new, stored in [(k, keys), (heads[-s.key_heads :], values)]:
            assert np.linalg.norm(stored[:, -1] - new) < 0.15 * np.linalg.norm(new)
        stream += w["out"] @ reference.attention(q, keys, values, s.dim**-0.5).ravel()
        gate, up = np.split(w["up"] @ normed(), 2)
        stream += w["down"] @ (gate / (1 + np.exp(-gate)) * up)
    return w["head"] @ normed()


@pytest.mark.large
@pytest.mark.parametrize("fuses", [False, True], ids=["plain", "fused"])
def test_the_stack_is_a_transformer(fuses):
    plain = functools.partial(stack.Stack, prepare=decode.repack, product=decode.linear)
    model = (FusedStack if fuses else plain)(SMALL, context=20, room=3)
    for _ in range(3):
        token = int(model.token.get()[0])
        logits = model.step().get()[0].astype(np.float64)
        wanted = modeled(model, token)
        assert np.linalg.norm(logits - wanted) < 0.02 * np.linalg.norm(wanted)
        assert model.token.get()[0] == logits.argmax()
    model.rewind()
    assert [cache.lengths.get()[0] for cache in model.caches] == [20, 20]


@pytest.mark.card
def test_a_conditional_graph_stops_at_the_length_or_at_the_last_token():
    with pytest.importorskip("cupy").cuda.Stream(non_blocking=True):
        model, written = FusedStack(SMALL, context=20, room=6), []
        for _ in range(5):
            model.step()
            written.append(int(model.token.get()[0]))
        for last_token, count in [(-1, 5), (written[2], written.index(written[2]) + 1)]:
            loop = Loop(model, 25, last_token)
            for _ in range(2):
                model.rewind()
                loop.run()
                assert model.caches[1].lengths.get()[0] == 20 + count
                assert model.token.get()[0] == written[count - 1]
