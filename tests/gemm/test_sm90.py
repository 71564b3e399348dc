"""The GEMMs on TMA: their machine code, and their results."""

from dataclasses import replace

import numpy as np
import pytest

from warpbook import InputError, emulator, gemm, sass
from warpbook.cuda import Device, Kernel, Source, find_device, maps
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.disassemble import disassemble
from warpbook.gemm import fitted, reference, sm90, waves
from warpbook.gemm.gpu import types
from warpbook.gemm.sm90 import Tiling
from warpbook.notebook import changed_kernel

RUNGS = ["tma", "wgmma", "pipelined", "specialised", "persistent", "clustered"]
RUNGS += ["row_order", "starved"]
TYPES = [
    ("float16", "float16"),
    ("bfloat16", "bfloat16"),
    ("float16", "float32"),
    ("int8", "int32"),
]
# M, N and K: less than a tile, edges on every side, and more stages than the pipeline has.
SHAPES = [(1, 8, 16), (128, 256, 128), (129, 264, 400), (391, 136, 720), (700, 520, 48)]


def need(capability):
    if find_device().capability != capability:
        pytest.skip("This GPU lacks the instructions.")


def check(gpu, kernel, shape, dtype="float16", out_dtype="float16"):
    """C lies in a larger array, whose other rows must stay as they were."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    if dtype == "int8":
        a, b = (rng.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    else:
        a, b = (rng.standard_normal((rows, k)).astype(numpy_dtype(dtype)) for rows in (m, n))
    whole = gpu.put(np.full((m + 16, n), 77, numpy_dtype(out_dtype)))
    sm90.launch(kernel, View.of(gpu.put(a)), View.of(gpu.put(b)), View.of(whole[8:-8]))
    got, wanted = gpu.get(whole).astype(float), reference.exact(a, b.T)
    bound = 0 if dtype == "int8" else reference.bound(a, b.T, wanted, out_dtype)
    assert (abs(got[8:-8] - wanted) <= bound).all(), shape
    assert {*got[:8].flat, *got[-8:].flat} == {77}


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
@pytest.mark.parametrize("rung", RUNGS[:6])
def test_each_rung_goes_round_its_pipeline(gpu, rung):
    need((9, 0))
    check(gpu, Kernel(Source("gemm/sm90_ladder.cu"), f"hopper_{rung}"), (100, 72, 328))


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_the_top_rung_takes_two_tiles_in_one_cluster(gpu, monkeypatch):
    need((9, 0))
    small = replace(find_device(), multiprocessors=2)
    monkeypatch.setattr(sm90, "find_device", lambda _: small)
    check(gpu, Tiling().kernel(types("int8")), (250, 264, 528), "int8", "int32")


@pytest.mark.gpu
@pytest.mark.emulated("sm_100a")
def test_tcgen05_goes_round_its_pipeline(gpu):
    need((10, 0))
    check(gpu, Kernel(Source("gemm/sm100_gemm.cu"), "blackwell_gemm"), (100, 72, 328))


@pytest.mark.compiler
def test_matmul_takes_wgmma_on_an_emulated_hopper():
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 40, 80)).astype(np.float16)
    with emulator.gpu("sm_90a") as gpu:
        got = gemm.matmul(gpu.array(a), gpu.array(b).T).get()
    assert any(i.opcode == "HGMMA" for i in gpu.runs[-1].listing)
    np.testing.assert_array_equal(got, a.astype(float) @ b.T)


@pytest.mark.compiler
def test_the_emulator_catches_a_stage_that_is_released_while_wgmma_reads_it(gpu):
    change = "if (k > 0) release(smem.pipeline.empty[last]);"
    early = "if (k < p.depth - 1) release(smem.pipeline.empty[at.stage]);"
    with (
        changed_kernel("gemm/sm90_warp_specialized.cuh", change, early),
        emulator.gpu("sm_90a"),
        pytest.raises(emulator.EmulationError, match=r"UTMALDG.*HGMMA.*may still be reading"),
    ):
        check(gpu, Tiling(64, 64, 2, 1, 1, 0, 0).kernel(()), (64, 64, 256))


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(("dtype", "out_dtype"), TYPES)
def test_each_type_at_odd_sizes(gpu, dtype, out_dtype):
    need((9, 0))
    for shape in SHAPES:
        check(gpu, Tiling().kernel(types(dtype, out_dtype)), shape, dtype, out_dtype)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("rung", RUNGS)
def test_each_rung_at_odd_sizes(gpu, rung):
    need((9, 0))
    for shape in [*SHAPES, (130, 259, 72)]:
        check(gpu, Kernel(Source("gemm/sm90_ladder.cu"), f"hopper_{rung}"), shape)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    "tiling",
    [
        *sm90.TILINGS,
        *(replace(tiling, cluster=2, band=8) for tiling in list(sm90.TILINGS)[3:]),
        Tiling(held=0),
        Tiling(stages=3, band=1, buffers=4),
        Tiling(128, 128, 6, 1, 2, 0, 0),
        Tiling(64, 128, 2, 1),
    ],
    ids=str,
)
def test_a_thread_block_goes_on_to_other_tiles(gpu, monkeypatch, tiling):
    need((9, 0))
    small = replace(find_device(), multiprocessors=4)
    monkeypatch.setattr(sm90, "find_device", lambda _: small)
    for shape in [(900, 520, 400), (2400, 264, 16)]:
        check(gpu, tiling.kernel(types("int8")), shape, "int8", "int32")
        check(gpu, tiling.kernel(()), shape)


@pytest.mark.gpu
@pytest.mark.large
def test_tcgen05_at_odd_sizes(gpu):
    need((10, 0))
    for shape in [*SHAPES, (130, 259, 72)]:
        check(gpu, Kernel(Source("gemm/sm100_gemm.cu"), "blackwell_gemm"), shape)


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_rows_that_the_copy_engine_cannot_take_are_refused(gpu):
    need((9, 0))
    with pytest.raises(InputError, match="start on 16 bytes"):
        check(gpu, Tiling().kernel(()), (8, 9, 16))


@pytest.mark.parametrize(
    ("pointer", "strides", "wanted"),
    [
        (32, (64, 1), True),
        (8, (64, 1), False),
        (0, (68, 1), False),
        (0, (128, 2), False),
        (0, (0, 1), False),
        (0, (-64, 1), False),
    ],
)
def test_which_matrices_have_a_map(pointer, strides, wanted):
    assert maps.can_map(View(None, pointer, (5, 60), strides, "float16", 0)) == wanted


def choice(m, n, k=4096, capability=(9, 0), pointer=0):
    device = Device("a GPU", capability, "580.1", 80 << 30, 50 << 20, 0, 132, 227 << 10)
    views = (View(None, pointer, s, (s[1], 1), "float16", 0) for s in [(m, k), (n, k), (m, n)])
    return waves.choose(device, *views).tiling


def test_large_products_get_the_top_rung_and_small_ones_more_thread_blocks():
    assert choice(4096, 4096) == choice(8192, 8192) == Tiling()
    assert waves.thread_blocks(choice(512, 512, 512), 512, 512) >= 64


def test_a_tile_is_cut_to_fit_an_awkward_m():
    assert choice(777, 5120, 3584) == fitted.Tiling(136, 256, 2)
    assert choice(264, 3072, 3072) == fitted.Tiling(72, 128, 4)


def test_clusters_of_four_never_ask_for_every_sm():
    shapes = [(m, n, 2560) for m in range(100, 1500, 97) for n in (960, 2048, 3072)]
    tilings = {shape: choice(*shape) for shape in shapes}
    blocks = [waves.thread_blocks(t, m, n) for (m, n, _), t in tilings.items() if t.cluster == 4]
    assert blocks and max(blocks) <= 120


def test_where_loads_are_dear_even_small_tiles_share_them():
    assert choice(1024, 1024, 1024).cluster == 1
    assert choice(1024, 1024, 1000).cluster == choice(256, 4096).cluster == 2


def test_rows_of_c_that_have_no_map_are_stored_from_registers():
    assert choice(4096, 4095) == Tiling(buffers=0, held=0)


@pytest.mark.parametrize(
    "change",
    [{"m": 16}, {"pointer": 8}, *({"capability": c} for c in [(8, 0), (8, 9), (10, 0), (12, 0)])],
    ids=str,
)
def test_all_else_is_left_to_mma_sync(change):
    assert not isinstance(choice(**{"m": 4096, "n": 4096} | change), Tiling | fitted.Tiling)


@pytest.mark.compiler
def test_the_main_loop_of_a_persistent_kernel_is_that_along_k():
    (kernel,) = disassemble(Source("gemm/sm90_gemm.cu").cubin("sm_90a"))
    mix = sass.mix(sass.main_loop(kernel).instructions)
    assert (mix["HGMMA"], mix["F2FP"]) == (4, 0)


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("source", "opcode"),
    [
        (Source("gemm/sm90_ladder.cu"), "HGMMA"),
        (Source("gemm/sm90_gemm.cu"), "HGMMA"),
        (Tiling().kernel(types("int8")).source, "IGMMA"),
        *((fitted.Tiling(m, n, 2).kernel(()).source, "HGMMA") for n, m in fitted.MOST_ROWS.items()),
    ],
)
def test_the_compiler_neither_spills_nor_waits_between_products(source, opcode):
    for kernel in disassemble(source.cubin("sm_90a")):
        assert not {"LDL", "STL"} & {*sass.mix(kernel.body)}
        order = [i.opcode for i in kernel.body if i.opcode in (opcode, "WARPGROUP")]
        wanted = [] if kernel.name == "hopper_tma" else ["WARPGROUP", *[opcode] * 4, "WARPGROUP"]
        assert order[:6] == wanted, kernel.name


@pytest.mark.compiler
def test_the_default_tiling_is_the_sources_and_fits_the_card():
    kernel = Tiling().kernel(())
    assert kernel.source.code_hashes("sm_90a") == Source("gemm/sm90_gemm.cu").code_hashes("sm_90a")
    assert kernel.shape("sm_90a")[3] <= 227 << 10
