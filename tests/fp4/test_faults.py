"""One test for each kind of fault that other FP4 libraries have shipped, on the CPU and the GPU."""

import numpy as np
import pytest

from warpbook import fp4
from warpbook.fp4.reference import unpack


def block(*values):
    return np.array([*values, *[0] * (32 - len(values))], np.float32)


def quantized(place, x, format="mxfp4", **options):
    q = fp4.quantize(place.put(x), format, **options)
    codes = unpack(place.get(q.data))
    return place.get(q.scales).tolist(), codes.tolist(), place.get(fp4.dequantize(q))


def test_ties_go_to_the_even_code(place):
    scales, codes, _ = quantized(place, block(6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5))
    assert (scales, codes[:8]) == ([127], [7, 0, 2, 2, 4, 4, 6, 6])


def test_sticky_bits_break_a_tie(place):
    just_over = np.nextafter(np.float32(0.25), np.float32(1))
    assert quantized(place, block(6, 0.5, 0.2500001, just_over))[1][:4] == [7, 1, 1, 1]


def test_the_exponent_comes_from_amax_not_from_a_sixth_of_it(place):
    assert quantized(place, block(4.5, 1))[0] == [127]


@pytest.mark.parametrize(("rule", "value"), [("floor", 6), ("rceil", 8)])
def test_seven_clips_only_under_floor(place, rule, value):
    assert quantized(place, block(7), scale_rule=rule)[2][0] == value


def test_the_first_element_is_the_low_nibble(place):
    assert place.get(fp4.quantize(place.put(block(1, 6)), "mxfp4").data)[0] == 0x72


def test_zero_keeps_its_sign(place):
    assert quantized(place, block(6, -0.0, -0.1))[1][:3] == [7, 8, 8]


@pytest.mark.parametrize("x", [block(1e-3), block(), block(1e-44)], ids=["block", "tensor", "tiny"])
def test_nvfp4_zeros_have_finite_scales(place, x):
    scales, _, values = quantized(place, x, "nvfp4")
    assert all(8 <= byte <= 126 for byte in scales)
    np.testing.assert_allclose(values, x, rtol=1e-6, atol=1e-43)
    assert not values[1:].any()


def test_the_ends_of_e8m0(place):
    ones, scales = np.full(32, 0x22, np.uint8), np.array([0, 255], np.uint8)
    q = fp4.Quantized("mxfp4", (64,), place.put(ones), place.put(scales))
    values = place.get(fp4.dequantize(q))
    assert (values[:32] == 2.0**-127).all()
    assert np.isnan(values[32:]).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tiny_blocks_are_not_flushed(place, dtype):
    scales, codes, _ = quantized(place, block(2.0**-125, 2.0**-127).astype(dtype))
    assert (scales, codes[:2]) == ([0], [6, 2])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("format", "size"), [("mxfp4", 32), ("nvfp4", 16)])
def test_nan_and_inf_poison_their_own_block_only(place, format, size, bad, dtype):
    x = np.full((size, 2 * size), 3, np.float32)
    x[np.arange(size), np.arange(size)] = bad  # at every position of a block
    values = quantized(place, x.astype(dtype), format)[2]
    assert np.isnan(values[:, :size]).all()
    np.testing.assert_allclose(values[:, size:], 3, rtol=1e-6)


def test_swizzle_pads_with_zeros(place):
    swizzled = place.get(fp4.swizzle_scales(place.put(np.full((2, 5), 9, np.uint8))))
    assert swizzled.shape == (1024,)
    assert np.flatnonzero(swizzled).tolist() == [0, 1, 2, 3, 16, 17, 18, 19, 512, 528]


def test_blocks_never_cross_rows(place):
    x = np.array([[1] * 48, [96] * 48], np.float32)
    scales, _, values = quantized(place, x)
    assert scales == [[125, 125], [131, 131]]
    np.testing.assert_array_equal(values, x)


def test_a_strided_view_equals_its_copy(place):
    wide = np.random.default_rng(0).standard_normal((5, 96), np.float32)
    view, copy = (
        fp4.quantize(place.put(wide)[:, :32], "mxfp4"),
        fp4.quantize(wide[:, :32].copy(), "mxfp4"),
    )
    np.testing.assert_array_equal(place.get(view.data), copy.data)
    np.testing.assert_array_equal(place.get(view.scales), copy.scales)


HUGE = (65536, 32800)  # more than 2^31 elements


def last_rows():
    return np.random.default_rng(1).standard_normal((3, HUGE[1]), np.float32).astype("bfloat16")


def test_indices_past_32_bits_on_the_cpu():
    # Row r starts at element r of a short buffer: 2^31 elements in 400 kB, and no two rows alike.
    buffer = np.random.default_rng(1).standard_normal(sum(HUGE), np.float32)
    x = np.lib.stride_tricks.sliding_window_view(buffer, HUGE[1])[: HUGE[0]]
    q, tail = fp4.quantize(x, "mxfp4"), fp4.quantize(x[-3:].copy(), "mxfp4")
    np.testing.assert_array_equal(q.data[-3:], tail.data)
    np.testing.assert_array_equal(q.scales[-3:], tail.scales)


@pytest.mark.gpu
@pytest.mark.huge
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("k", [HUGE[1], HUGE[1] - 1], ids=["flat", "strided"])
def test_indices_past_32_bits_on_the_gpu(gpu, format, k):
    import cupy

    if cupy.cuda.Device().mem_info[1] < 12e9:
        pytest.skip("needs 12 GB")
    bits = cupy.zeros(HUGE, np.uint16)
    bits[-3:] = gpu.put(last_rows().view(np.uint16))
    q = fp4.quantize(bits.view("bfloat16")[:, :k], format)
    tail = fp4.quantize(last_rows()[:, :k], format)
    np.testing.assert_array_equal(q.data[-3:].get(), tail.data)
    np.testing.assert_array_equal(q.scales[-3:].get(), tail.scales)
    values = fp4.dequantize(q, "bfloat16")[-3:].get()
    assert values.tobytes() == fp4.dequantize(tail, "bfloat16").tobytes()
