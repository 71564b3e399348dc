import numpy as np
import pytest

from warpbook import InputError, decode, fp4
from warpbook.cuda.launch import watch_launches
from warpbook.decode import experts_gpu


@pytest.fixture
def mixture(draw, moved):
    """Each expert has its own size of weights, and so in NVFP4 its own tensor scale."""

    def make(place, format, count, n, k):
        layers = [fp4.quantize(draw("float32", n, k, scale=1 + e), format) for e in range(count)]
        return layers, decode.stack([decode.repack(moved(place, q)) for q in layers])

    return make


def assert_routed(assert_product, got, x, layers, chosen, bias=None):
    assert got.shape == (*chosen.shape, layers[0].shape[0])
    by_pair = np.broadcast_to(x if x.ndim == 3 else x[:, None], (*chosen.shape, x.shape[-1]))
    for expert, q in enumerate(layers):
        own = chosen == expert
        assert_product(got[own], by_pair[own], q, None if bias is None else bias[expert])


@pytest.mark.emulated("sm_89", "sm_120a")
@pytest.mark.parametrize(
    ("format", "dtype", "tokens", "by_slot"),
    [
        ("nvfp4", "bfloat16", 1, False),
        ("nvfp4", "bfloat16", 7, True),
        ("mxfp4", "float16", 50, False),
    ],
)
def test_each_pair_goes_through_its_expert(
    place, draw, mixture, assert_product, format, dtype, tokens, by_slot
):
    """Expert 2 has no token. With 50, expert 0 has several segments."""
    layers, stacked = mixture(place, format, 4, 21, 100)
    chosen = np.random.default_rng(0).choice(4, (2, tokens), p=[0.6, 0.1, 0, 0.3])
    chosen = chosen.astype(np.int32 if by_slot else np.int64)
    x, bias = draw(dtype, tokens, *[2] * by_slot, 100), draw(dtype, 21, 4)
    got = decode.experts(place.put(x), stacked, place.put(chosen).T, place.put(bias).T)
    assert_routed(assert_product, place.get(got), x, layers, chosen.T, bias.T)


@pytest.mark.gpu
@pytest.mark.emulated("sm_89", "sm_90a", "sm_120a")
@pytest.mark.parametrize("by_slot", [False, True])
def test_a_prompt_takes_the_tiled_kernel(gpu, draw, mixture, assert_product, by_slot):
    """Expert 0 has two segments and expert 1 none, and one pair names no expert."""
    layers, stacked = mixture(gpu, "nvfp4", 3, 21, 100)
    chosen = np.random.default_rng(0).choice(3, (48, 2), p=[0.8, 0, 0.2])
    chosen[5, 1] = 3
    x, bias = draw("bfloat16", 48, *[2] * by_slot, 100), draw("bfloat16", 3, 21)
    with watch_launches() as launched:
        got = gpu.get(decode.experts(gpu.put(x), stacked, gpu.put(chosen), gpu.put(bias)))
    assert launched[-1].name.endswith("prefill_linear")
    assert np.isnan(got[5, 1].astype(float)).all()
    assert_routed(assert_product, got, x, layers, chosen, bias)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    ("count", "tokens", "slots"), [(1023, 300, 8), (40, 2, 4), (1, 33, 1), (150, 3000, 4)]
)
def test_the_ends_of_the_range(gpu, draw, mixture, assert_product, count, tokens, slots):
    layers, stacked = mixture(gpu, "nvfp4", count, 17, 72)
    chosen, x = (
        np.random.default_rng(0).integers(count, size=(tokens, slots)),
        draw("bfloat16", tokens, 72),
    )
    chosen[0, 0] = count - 1
    got = decode.experts(gpu.put(x), stacked, gpu.put(chosen)).get()
    assert_routed(assert_product, got, x, layers, chosen)
    again = decode.experts(gpu.put(x), stacked, gpu.put(chosen)).get()
    assert got.tobytes() == again.tobytes()


@pytest.mark.gpu
@pytest.mark.emulated("sm_89")
@pytest.mark.parametrize("tokens", [1, 3])
def test_a_number_that_names_no_expert_gives_nan_there_alone(gpu, draw, mixture, tokens):
    _, stacked = mixture(gpu, "nvfp4", 4, 21, 100)
    chosen = np.array([[-1, 3, 4, 2**32]] * tokens)
    got = decode.experts(gpu.put(draw("bfloat16", tokens, 100)), stacked, gpu.put(chosen)).get()
    assert (np.isnan(got.astype(float)) == (chosen != 3)[..., None]).all()


@pytest.mark.gpu
@pytest.mark.card
@pytest.mark.parametrize("tokens", [1, 50, 500])
def test_one_graph_follows_the_router(gpu, draw, mixture, assert_product, tokens):
    import cupy

    from warpbook.measure import Graph

    layers, stacked = mixture(gpu, "nvfp4", 6, 40, 128)
    x, rng, out = draw("bfloat16", tokens, 128), np.random.default_rng(0), []

    def step(there, chosen):
        out[:] = [decode.experts(there, stacked, chosen)]
        return out

    with cupy.cuda.Stream() as stream:
        chosen = gpu.put(np.zeros((tokens, 2), np.int32))
        graph = Graph(step, [[gpu.put(x), chosen]], 1, uses_torch=False)
        for _ in range(2):
            chosen.set(rng.integers(6, size=(tokens, 2), dtype=np.int32))
            graph.replay()
            stream.synchronize()
            assert_routed(assert_product, out[0].get(), x, layers, chosen.get())


def test_no_tokens_give_no_rows(place, draw, mixture):
    _, stacked = mixture(place, "mxfp4", 2, 5, 32)
    nothing = place.put(draw("float16", 0, 32)), stacked, place.put(np.zeros((0, 2), int))
    assert decode.experts(*nothing).shape == (0, 2, 5)


def test_a_segment_has_room_for_an_even_share():
    assert [experts_gpu.segment_rows(128 * each, 128) for each in (1, 6, 16, 99)] == [8, 16, 24, 32]


def test_bad_input_is_refused(draw):
    one, other = (decode.repack(fp4.quantize(draw("float32", n, 32), "mxfp4")) for n in (5, 6))
    stacked, x, chosen = decode.stack([one, one]), draw("float16", 3, 32), np.zeros((3, 2), int)
    for call, message in [
        (lambda: decode.stack(one), "a list of what decode.repack made"),
        (lambda: decode.stack([]), "1 to 1023 experts"),
        (lambda: decode.stack([one] * 1024), "1 to 1023 experts"),
        (lambda: decode.stack([one, other]), "must be alike"),
        (lambda: decode.experts(x, one, chosen), "must come from decode.stack"),
        (lambda: decode.linear(x, stacked), "must come from decode.repack"),
        (lambda: decode.experts(x, stacked, chosen + 2), r"chosen\[0, 0\] is 2"),
        (lambda: decode.experts(x, stacked, chosen * 1.0), "chosen has dtype float64"),
        (lambda: decode.experts(x, stacked, chosen[:, 0]), r"must be \(tokens, slots\)"),
        (lambda: decode.experts(x[:2], stacked, chosen), r"must be \(3, 32\) or \(3, 2, 32\)"),
        (lambda: decode.experts(x, stacked, chosen, x[0, :5]), r"not \(2, 5\)"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
