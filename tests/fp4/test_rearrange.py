import numpy as np
import pytest

from warpbook import InputError, fp4


def random_bytes(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (128, 4), (130, 5), (2, 200, 9)])
def test_swizzle_follows_the_formula(place, shape):
    scales = random_bytes(*shape[:-1], 2 * shape[-1])
    got = place.get(fp4.swizzle_scales(place.put(scales)[..., ::2]))
    r, c = np.indices(shape[-2:])
    tile = r // 128 * -(-shape[-1] // 4) + c // 4
    wanted = np.zeros((*shape[:-2], (tile.max() + 1) * 512), np.uint8)
    wanted[..., tile * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales[..., ::2]
    np.testing.assert_array_equal(got, wanted)


def test_swizzle_takes_one_axis_as_one_row(place):
    assert np.flatnonzero(place.get(fp4.swizzle_scales(place.put(random_bytes(5))))).tolist() == [
        0,
        1,
        2,
        3,
        512,
    ]


def test_a_gguf_byte_holds_elements_j_and_j_plus_16(place):
    raw = np.zeros(17, np.uint8)
    raw[0], raw[1 + 3] = 128, 0xA7
    values = place.get(fp4.dequantize(fp4.from_gguf(place.put(raw))))
    assert {int(i): values[i] for i in np.flatnonzero(values)} == {3: 12, 19: -2}


def test_gguf_round_trip_of_a_view(place):
    raw = random_bytes(2, 3, 17 * 5)
    q = fp4.from_gguf(place.put(raw)[..., 17:])
    assert q.shape == (2, 3, 128)
    np.testing.assert_array_equal(place.get(q.data), fp4.from_gguf(raw[..., 17:]).data)
    np.testing.assert_array_equal(place.get(fp4.to_gguf(q)), raw[..., 17:])


def test_gguf_from_a_bytes_object():
    assert fp4.to_gguf(fp4.from_gguf(bytes(range(34)))).tobytes() == bytes(range(34))


def spanning(lowest, span, k=72):
    """Rows whose scales run from 2^lowest up, then a row of zeros and a row with a NaN."""
    x = np.random.default_rng(0).uniform(-4, 4, (span + 3, k)).astype(np.float32)
    x[:, ::32] = 5
    x[: span + 1] *= 2.0 ** np.arange(lowest, lowest + span + 1)[:, None]
    x[-2:], x[-1, 0] = 0, np.nan
    return x


@pytest.mark.parametrize("k", [64, 72, 33])
@pytest.mark.parametrize(("lowest", "span"), [(0, 0), (-9, 17), (-127, 17), (-127, 2), (108, 17)])
def test_to_nvfp4_changes_no_value(place, lowest, span, k):
    x = spanning(lowest, span, k)
    q = fp4.quantize(place.put(x), "mxfp4")
    converted = fp4.to_nvfp4(q)
    assert converted.format == "nvfp4"
    np.testing.assert_array_equal(
        place.get(fp4.dequantize(converted)), place.get(fp4.dequantize(q))
    )
    np.testing.assert_array_equal(
        place.get(converted.scales), fp4.to_nvfp4(fp4.quantize(x, "mxfp4")).scales
    )


def test_to_nvfp4_refuses_one_exponent_too_many(place):
    with pytest.raises(InputError, match=r"from 2\^-9 to 2\^9"):
        fp4.to_nvfp4(fp4.quantize(place.put(spanning(-9, 18)), "mxfp4"))


@pytest.mark.parametrize("shape", [(2, 32), (0, 32), (3, 0)])
def test_zeros_and_empty_tensors_convert(place, shape):
    q = fp4.quantize(place.put(np.zeros(shape, np.float32)), "mxfp4")
    for converted in (fp4.to_nvfp4(q), fp4.from_gguf(fp4.to_gguf(q))):
        np.testing.assert_array_equal(place.get(fp4.dequantize(converted)), np.zeros(shape))
