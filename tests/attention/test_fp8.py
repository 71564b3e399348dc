"""Attention on 8-bit operands: their rounding, its bound, the kernel on wgmma, and the peers."""

import ml_dtypes
import numpy as np
import pytest

from warpbook import sass
from warpbook.attention import gpu as launching
from warpbook.attention import rounding, short_sums
from warpbook.attention.masks import Mask
from warpbook.attention.rounding import Recipe
from warpbook.cuda import Source, find_device
from warpbook.cuda.disassemble import disassemble
from warpbook.studies.attention import peers
from warpbook.studies.attention.cases import FP8_OUTPUT
from warpbook.studies.attention.whole_head import reference

each_mask = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])


def rounded(x, format, fp8_p=True):
    return rounding.through_floats(x.astype(np.float32), Recipe(format, fp8_p))[0]


def test_weights_round_as_ml_dtypes_rounds():
    codes = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    ties = (codes[1:] + codes[:-1]) / 2
    x = np.concatenate([codes, ties, np.nextafter(ties, 0), np.nextafter(ties, 999)])
    assert (reference._to_e4m3(x) == x.astype(ml_dtypes.float8_e4m3fn).astype(float)).all()


def test_containers_hold_mxfp4_exactly(draw):
    q, *_ = draw(100, 200, heads=(1, 1))
    assert rounding.count_misfits(q.astype(np.float32)) == 0
    assert (rounded(q, "mxfp4") == rounded(q, "mxfp4", fp8_p=False)).all()


def test_a_block_that_does_not_fit_is_counted_and_moves_by_little(draw):
    q, *_ = draw(100, 200, heads=(1, 1))
    q[0, 5, :32] *= 2.0**-14
    assert rounding.count_misfits(q.astype(np.float32)) == 1
    moved = abs(rounded(q, "mxfp4") - rounded(q, "mxfp4", fp8_p=False))
    assert 0 < moved[5, :32].max() <= 2.0**-16 * float(abs(q).max())
    assert moved[5, :32].sum() == moved.sum()


@pytest.mark.parametrize("format", ["mxfp4", "fp8"])
def test_the_bound_on_short_sums_holds_for_an_adder_that_cuts(draw, format):
    q, k, _ = (rounded(x, format) for x in draw(40, 50, 128, heads=(1, 1)))

    def cut(x, largest):
        place = np.exp2(np.floor(np.log2(largest + 1e-300)) - 13)
        return np.trunc(x / place) * place

    sums = np.zeros((40, 50, 1))
    for products in np.split(q[:, None] * k, 4, axis=2):
        terms = np.concatenate([sums, products], axis=2)
        sums = cut(terms, abs(terms).max(axis=2, keepdims=True)).sum(axis=2, keepdims=True)
        sums = cut(sums, abs(sums))
    lost, bound = abs(sums[..., 0] - q @ k.T), short_sums.error(q, k, (1e-9, 1e-9))
    assert (lost <= bound).all()
    assert (np.median(lost) > 0) == (np.median(bound) > 0) == (format == "fp8")


@pytest.mark.compiler
def test_a_warp_passes_its_turn_on_amid_its_exponentials():
    (kernel,) = disassemble(Source("attention/sm90_fp8_attention.cu").cubin("sm_90a"))
    loops = ([kernel.instructions[n] for n in loop.indices] for loop in sass.loops(kernel))
    loop = min((loop for loop in loops if sass.mix(loop)["QGMMA"]), key=len)
    order = [i.opcode for i in loop if i.opcode == "MUFU" or i.matches("SYNCS.ARRIVE")]
    _, turn, _ = (n for n, opcode in enumerate(order) if opcode == "SYNCS")  # between the releases
    assert 32 <= turn < order.count("MUFU")


@pytest.mark.large
@pytest.mark.gpu
@pytest.mark.parametrize("tuning", [{"GROUPS": 2}, {"TURN": 0}], ids=str)
def test_every_tuning_gives_the_same_bits(gpu, draw, tuning):
    x = [gpu.put(x) for x in draw(600, 600, heads=(2, 1), batch=(1,))]
    given = *x, Mask(0, False, 450), None, Recipe("fp8", fp8_p=True)
    usual, other = (
        launching.attention(*given),
        launching.attention(*given, False, (*tuning.items(),)),
    )
    assert gpu.get(usual).tobytes() == gpu.get(other).tobytes()


@pytest.mark.card
@pytest.mark.gpu
@each_mask
def test_the_fp8_peers_compute_the_same_attention_in_every_tiling(gpu, causal):
    x = np.random.default_rng(0).standard_normal((3, 1, 2, 256, 128)).astype(ml_dtypes.bfloat16)
    exact = reference.attention(*x, causal, recipe=reference.EXACT)
    for peer in peers.in_fp8(causal):
        if find_device().capability < peer.min_capability:
            pytest.skip("This GPU is too old for them.")
        for package in peer.needs:
            pytest.importorskip(package.removesuffix("-frontend"))
        unit = reference.container_unit(x[2]) if peer.answer == FP8_OUTPUT else 1
        for config in peer.configs:
            (out,) = peer.run(*peer.prepare(*map(gpu.put, x)), **config)
            error = np.linalg.norm(out.float().cpu().numpy() * unit - exact)
            assert error < 0.08 * np.linalg.norm(exact), (peer.name, config)
