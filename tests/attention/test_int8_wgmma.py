"""INT8 on wgmma, which must give the very bits of the kernel on mma.sync."""

import numpy as np
import pytest

from warpbook import sass
from warpbook.attention import int8
from warpbook.attention.masks import Mask
from warpbook.cuda import find_device
from warpbook.cuda.disassemble import disassemble


def assert_alike(gpu, x, mask, scale=None):
    if find_device().capability != (9, 0):
        pytest.skip("This GPU lacks the instructions.")
    there = [gpu.put(each) for each in x]
    wanted, got = (gpu.get(int8.attention(*there, mask, scale, way)) for way in (True, False))
    assert np.isfinite(wanted.astype(np.float32)).all()
    assert wanted.any()
    assert got.tobytes() == wanted.tobytes()


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_a_window_that_two_warpgroups_enter_at_different_tiles(gpu, draw):
    assert_alike(gpu, draw(70, 330, heads=(1, 1), batch=(1,)), Mask(0, True, 230))


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_warpgroups_that_share_a_group_of_heads(gpu, draw):
    assert_alike(gpu, draw(130, 130, heads=(2, 1), batch=(1,)), Mask(0))


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    ("dim", "dtype"), [(64, "float16"), (128, "bfloat16"), (96, "float16"), (256, "bfloat16")]
)
def test_masks_lengths_and_heads(gpu, draw, dim, dtype):
    for lengths, heads, mask in [
        ((1, 1), (1, 1), Mask()),
        ((1, 333), (18, 2), Mask()),
        ((400, 400), (1, 1), Mask(0)),
        ((260, 260), (1, 1), Mask(0, False, 5)),
        ((250, 90), (1, 1), Mask(0, True)),
        ((200, 600), (1, 1), Mask(0, True, 200)),
    ]:
        x = [each[..., :dim] for each in draw(*lengths, 256, heads, (1,), dtype)]
        assert_alike(gpu, x, mask)
    starts, lengths = (gpu.put(np.int32(each)) for each in ([70, 9, 0], [999, 80, 0]))
    x = [each[..., :dim] for each in draw(100, 300, 256, (1, 1), (3,), dtype)]
    assert_alike(gpu, x, Mask(0, True, None, starts, lengths), -0.05)


@pytest.mark.compiler
def test_it_neither_spills_nor_waits_between_products():
    (code,) = disassemble(int8.kernels(128, "bfloat16", wgmma=True)[1].source.cubin("sm_90a"))
    assert not {"LDL", "STL"} & {*sass.mix(code.body)}
    mix = sass.mix(sass.main_loop(code).instructions)
    assert (mix["IGMMA"], mix["HGMMA"], mix["WARPGROUP"]) == (4, 4, 4)


@pytest.mark.compiler
def test_the_exponentials_come_before_the_wait_for_the_second_gemm():
    """The compiler lets the last few of the 34 sink below it."""
    (code,) = disassemble(int8.kernels(128, "bfloat16", wgmma=True)[1].source.cubin("sm_90a"))
    opcodes = [i.opcode for i in sass.main_loop(code).instructions]
    assert opcodes[::-1][: opcodes[::-1].index("WARPGROUP")].count("MUFU") <= 3
