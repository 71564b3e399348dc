"""The linear layer's kernels for many tokens."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from warpbook import decode, emulator, fp4, sass
from warpbook.cuda import Device, find_device
from warpbook.cuda.arrays import View
from warpbook.cuda.copies import aligned_rows
from warpbook.cuda.disassemble import disassemble
from warpbook.cuda.launch import watch_launches
from warpbook.decode import prefill_gpu, prefill_tilings
from warpbook.decode.prefill_tilings import ON_MMA_SYNC, Tiling, on_wgmma

H100 = Device("NVIDIA H100", (9, 0), "580.1", 80 << 30, 50 << 20, 0, 132, 227 << 10)
L4 = Device("NVIDIA L4", (8, 9), "580.1", 24 << 30, 48 << 20, 0, 58, 99 << 10)
TILINGS = [ON_MMA_SYNC, on_wgmma(32, 2), on_wgmma(56, 3, x_in_place=True)]
TILINGS += [
    on_wgmma(most, *warps, x_in_place=in_place)
    for warps, most in prefill_tilings.MOST_TOKENS.items()
    for in_place in (False, True)
]
TYPES = [("mxfp4", "bfloat16"), ("nvfp4", "float16")]


@pytest.fixture
def multiply(gpu, moved):
    """The rows around the output must stay as they are."""

    def run(tiling, parts, x, q, bias=None):
        if tiling.wgmma and find_device().capability != (9, 0):
            pytest.skip("This GPU lacks the instructions.")
        whole = gpu.put(np.full((len(x) + 16, q.shape[0]), 77, x.dtype))
        rows, w = aligned_rows(View.of(gpu.put(x))), decode.repack(moved(gpu, q))
        added = None if bias is None else View.of(gpu.put(bias))
        prefill_gpu.launch(tiling, parts, w, rows, View.of(whole[8:-8]), added)
        got = gpu.get(whole)
        assert {*got[:8].flat, *got[-8:].flat} == {77}
        return got[8:-8]

    return run


@pytest.mark.gpu
@pytest.mark.emulated("sm_89", "sm_90a", "sm_120a")
def test_the_identity_gives_back_each_weight(gpu, draw, moved, monkeypatch):
    """No sum hides an error here: any code, scale or column that is misplaced shows."""
    monkeypatch.setattr(prefill_tilings, "_LEAST_OUTPUTS", 1)
    monkeypatch.setattr(prefill_tilings, "_DECODE_LAUNCH_US", 100)
    q, eye = fp4.quantize(draw("float32", 21, 72), "mxfp4"), np.eye(72)[8:].reshape(2, 32, 72)
    x, w = gpu.put(eye.astype(draw("bfloat16").dtype)), decode.repack(moved(gpu, q))
    with watch_launches() as launched:
        got = gpu.get(decode.linear(x, w))
    assert launched[-1].name.endswith("prefill_linear")
    np.testing.assert_array_equal(got.astype(np.float32), eye @ fp4.dequantize(q).T)


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_a_thread_block_goes_on_to_another_part(multiply, draw, assert_product, monkeypatch):
    monkeypatch.setattr(
        prefill_gpu, "find_device", lambda _: replace(find_device(), multiprocessors=1)
    )
    x, bias, q = draw("float16", 20, 300), draw("float16", 18), draw("float32", 18, 300)
    q = fp4.quantize(q, "nvfp4")
    assert_product(multiply(Tiling(True, 64, 2, 1, 2), 2, x, q, bias), x, q, bias)


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
@pytest.mark.parametrize(("format", "dtype"), TYPES)
def test_x_in_place_meets_each_weight_and_takes_no_copy(multiply, draw, format, dtype):
    """The blocks differ in size, so that a wrong scale shows too."""
    q = fp4.quantize(draw("float32", 21, 72) * 2.0 ** (np.arange(72, dtype="f4") // 16), format)
    eye = np.eye(72).astype(draw(dtype).dtype)
    with watch_launches() as launched:
        got = multiply(on_wgmma(72, 2, x_in_place=True), 1, eye, q)
    assert "reorder_k" not in [kernel.name for kernel in launched]
    np.testing.assert_array_equal(got, multiply(on_wgmma(72, 2), 1, eye, q))


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(("format", "dtype"), TYPES)
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_every_tiling_at_odd_sizes(multiply, draw, assert_product, tiling, format, dtype):
    for m, n, k, parts in [(1, 1, 1, 1), (300, 264, 72, 1), (33, 17, 900, 1), (70, 130, 300, 3)]:
        x, bias, q = draw(dtype, m, k), draw(dtype, n), fp4.quantize(draw("float32", n, k), format)
        assert_product(multiply(tiling, parts, x, q, bias), x, q, bias)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("wgmma", [False, True])
def test_nan_spoils_its_own_row_or_column_in_any_group_of_tiles(multiply, draw, wgmma):
    x, w = draw("bfloat16", 600, 40), draw("float32", 140, 40)
    x[520, 2] = w[130, 3] = np.nan
    got = multiply(on_wgmma(64, 2) if wgmma else ON_MMA_SYNC, 1, x, fp4.quantize(w, "nvfp4"))
    rows, columns = np.indices(got.shape)
    np.testing.assert_array_equal(np.isnan(got), (rows == 520) | (columns == 130))
    assert not (got == 77).any()


@pytest.mark.gpu
@pytest.mark.card
@pytest.mark.parametrize("shape", [(33, 4096, 14336), (200, 1000, 14336), (2100, 4100, 1024)])
def test_real_sizes_by_their_plans(gpu, draw, moved, assert_product, shape):
    (m, n, k), seen = shape, set()
    x, q = draw("bfloat16", m, k), fp4.quantize(draw("float32", n, k), "nvfp4")
    assert prefill_tilings.choose(find_device(), m, n, k)
    for _ in range(3):
        got = gpu.get(decode.linear(gpu.put(x), decode.repack(moved(gpu, q))))
        seen.add(got.tobytes())
    assert len(seen) == 1
    assert_product(got, x, q)


@pytest.mark.compiler
def test_reordering_transposes_each_four_by_four_pairs():
    x = np.arange(2080, dtype=np.uint16).view(np.float16).reshape(2, 1040)
    with emulator.gpu("sm_90a") as card:
        got = prefill_gpu.reordered(View.of(card.array(x))).array.get()
    padded = np.pad(x, [(0, 0), (0, 16)])
    np.testing.assert_array_equal(got, padded.reshape(2, -1, 4, 4, 2).swapaxes(2, 3).reshape(2, -1))


def test_decoding_and_small_layers_keep_their_kernel():
    for shape in [(24, 28672, 8192), (64, 576, 576), (100_000, 16, 1024), (60, 2048, 2048)]:
        assert prefill_tilings.choose(H100, *shape) is None
    assert prefill_tilings.choose(H100, 33, 28672, 4096)[0].tokens == 40


def test_a_few_tiles_are_split_and_many_are_not():
    for device, (m, n) in itertools.product([H100, L4], [(128, 1024), (2048, 28672)]):
        tiling, parts = prefill_tilings.choose(device, m, n, 14336)
        assert (tiling.wgmma, parts > 1) == (device is H100, m == 128)


@pytest.mark.compiler
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_it_fits_its_card_and_neither_spills_nor_serializes(tiling):
    device, kernel = H100 if tiling.wgmma else L4, tiling.kernel("nvfp4", "float16")
    tokens, outputs, _, shared_bytes = kernel.shape(device.arch)
    assert (tokens, outputs) == (tiling.tokens, tiling.outputs)
    assert shared_bytes <= device.shared_bytes
    (code,) = disassemble(kernel.source.cubin(device.arch))
    mix = sass.mix(code.body)
    assert not {"LDL", "STL"} & {*mix}
    if tiling.wgmma:  # for each half, a fence and a wait; and the last wait
        assert (mix["HGMMA"], mix["WARPGROUP"]) == (4 * tiling.warp_tiles, 5)
