"""Operands that are read where they lie, and products that are split along K."""

import itertools

import numpy as np
import pytest

from warpbook import emulator, gemm, sass
from warpbook.cuda import Device, find_device
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.cuda.disassemble import disassemble
from warpbook.cuda.launch import watch_launches
from warpbook.gemm import fitted, layouts, reference, sm90, split_k, tiles, waves
from warpbook.gemm import gpu as launching
from warpbook.gemm.waves import Choice

H100 = Device("NVIDIA H100", (9, 0), "580.1", 80 << 30, 50 << 20, 0, 132, 227 << 10)
L4 = Device("NVIDIA L4", (8, 9), "580.1", 24 << 30, 48 << 20, 0, 58, 99 << 10)
LAYOUTS = ["nt", "nn", "tt", "tn"]  # of a and of b in a @ b: n is row-major, and t column-major
TILINGS = [*sm90.TILINGS, sm90.Tiling(64, 64, 12, 2, 8, 1), *tiles.TILINGS]


def draw(dtype, *shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(numpy_dtype(dtype))


def put(gpu, x, letter):
    """Inside a larger array, whose other values would spoil any sum that they entered."""
    stored = x if letter == "n" else x.T
    rows, columns = stored.shape
    spoiler = 99 if x.dtype == np.int8 else np.nan
    whole = np.full((rows + 2, columns + -columns % 16 + 32), spoiler, x.dtype)
    whole[1:-1, 16 : 16 + columns] = stored
    inside = gpu.put(whole)[1:-1, 16 : 16 + columns]
    return inside if letter == "n" else inside.T


def check(gpu, choice, layout, shape, dtype="float16", out_dtype="float32"):
    """Small whole numbers, so that every sum is exact. The rows around C must stay as they are."""
    m, n, k = shape
    a, b = draw(dtype, m, k), draw(dtype, k, n)
    x, w = View.of(put(gpu, a, layout[0])), View.of(put(gpu, b, layout[1]).T)
    whole = gpu.put(np.full((m + 16, n), 77, numpy_dtype(out_dtype)))
    launching.multiply(choice, layouts.readable(x), layouts.readable(w), View.of(whole[8:-8]))
    got = gpu.get(whole)
    np.testing.assert_array_equal(got[8:-8], reference.matmul(a, b, out_dtype))
    assert {*got[:8].flat, *got[-8:].flat} == {77}


def skip_unless_it_runs(tiling):
    device = find_device()
    if isinstance(tiling, sm90.Tiling | fitted.Tiling):
        runs = device.capability == (9, 0)
    else:
        runs = tiling.shared_bytes <= device.shared_bytes
    if not runs:
        pytest.skip("This GPU lacks the instructions, or the shared memory.")


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_wgmma_reads_mn_major_panels_that_a_cluster_shares(gpu):
    skip_unless_it_runs(tiling := sm90.Tiling(64, 128, 2, 2))
    check(gpu, Choice(tiling), "tn", (72, 104, 141))


@pytest.mark.gpu
@pytest.mark.emulated("sm_89")
def test_mma_sync_reads_mn_major_operands_in_parts(gpu):
    check(gpu, Choice(tiles.Tiling(64, 32, 32, 16, 128, 8), 2), "tn", (72, 40, 141))


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_every_tiling_reads_every_layout(gpu, tiling, layout):
    skip_unless_it_runs(tiling)
    for shape in [(8, 8, 1), (136, 264, 77), (40, 72, 64 * tiling.stages + 72)]:
        check(gpu, Choice(tiling), layout, shape, "bfloat16", "bfloat16")


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    ("layout", "dtype", "out_dtype"),
    [("nt", "int8", "int32"), ("nt", "float16", "float16"), ("nn", "bfloat16", "float32")],
)
@pytest.mark.parametrize("tiling", [t for t in TILINGS if getattr(t, "cluster", 1) == 1], ids=str)
def test_every_tiling_splits(gpu, tiling, layout, dtype, out_dtype):
    skip_unless_it_runs(tiling)
    for shape, parts in [((1, 3, 300), 3), ((130, 72, 520), 2)]:
        check(gpu, Choice(tiling, parts), layout, shape, dtype, out_dtype)


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_a_long_k_is_split(gpu):
    a, b = np.random.default_rng(0).standard_normal((2, 8, 4096)).astype(np.float16)
    x, w = gpu.put(a), gpu.put(np.ascontiguousarray(b.T))
    with watch_launches() as launched:
        first = gpu.get(gemm.matmul(x, w, out_dtype="float32"))
    assert [kernel.name for kernel in launched][1:] == ["sum_parts"]
    wanted = reference.exact(a, b.T)
    assert (abs(first - wanted) <= reference.bound_for_random(a, b.T, wanted, "float32")).all()


@pytest.mark.gpu
@pytest.mark.card
def test_a_split_gives_the_same_bits_on_every_call(gpu):
    a, b = np.random.default_rng(0).standard_normal((2, 256, 32768)).astype(np.float16)
    x, w = gpu.put(a), gpu.put(b)
    outputs = [gemm.matmul(x, w.T, out_dtype="float32") for _ in range(50)]
    assert len({gpu.get(each).tobytes() for each in outputs}) == 1
    wanted = reference.exact(a, b.T)
    bound = reference.bound_for_random(a, b.T, wanted, "float32")
    assert (abs(gpu.get(outputs[-1]) - wanted) <= bound).all()


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matmul_copies_no_aligned_operand(gpu, layout):
    for m in (8, 24, 72):
        a, b = draw("float16", m, 88), draw("float16", 88, 40)
        with watch_launches() as launched:
            got = gemm.matmul(put(gpu, a, layout[0]), put(gpu, b, layout[1]))
        assert len(launched) == 1
        np.testing.assert_array_equal(gpu.get(got), reference.exact(a, b))


@pytest.mark.compiler
@pytest.mark.parametrize(("dtype", "columns"), [("int8", 32), ("float16", 36)])
def test_bytes_and_ragged_rows_are_copied(dtype, columns):
    with emulator.gpu("sm_89") as card:
        b = View.of(card.array(draw(dtype, 16, columns)).T)
        copy = layouts.readable(b)
    assert copy.contiguous
    np.testing.assert_array_equal(copy.array, b.array)


def choice(device, m, n, k):
    views = (View(None, 0, s, (s[1], 1), "float16", 0) for s in [(m, k), (n, k), (m, n)])
    return waves.choose(device, *views)


@pytest.mark.parametrize("device", [H100, L4], ids=["H100", "L4"])
def test_a_split_fits_one_wave_and_has_no_empty_part(device):
    sides, splits = [1, 17, 100, 256, 1000, 4096], 0
    for m, n, k in itertools.product(sides, sides, [64, 1000, 4104, 1 << 15, 1 << 24]):
        found, depth = choice(device, m, n, k), -(-k // 64)
        if found.parts > 1:
            splits += 1
            assert found.parts * waves.thread_blocks(found.tiling, m, n) <= device.multiprocessors
            assert (found.parts - 1) * -(-depth // found.parts) < depth
            rows, columns = split_k.workspace_shape(m, n, found.tiling.block_m, found.parts)
            assert 4 * rows * columns <= device.multiprocessors * (128 << 10)
    assert splits > 20


def test_only_a_long_k_under_few_tiles_is_split():
    assert choice(H100, 256, 256, 32768).parts > 1 < choice(H100, 16, 256, 32768).parts
    for shape in [(256, 256, 256), (4096, 4096, 32768), (1, 4096, 14336), (256, 4096, 4096)]:
        assert choice(H100, *shape).parts == 1


@pytest.mark.compiler
def test_transposed_operands_neither_spill_nor_serialize_wgmma():
    source = sm90.Tiling().kernel((("MN_MAJOR_A", 1), ("MN_MAJOR_B", 1))).source
    (kernel,) = disassemble(source.cubin("sm_90a"))
    assert not {"LDL", "STL"} & {*sass.mix(kernel.body)}
    order = [i.opcode for i in kernel.body if i.opcode in ("HGMMA", "WARPGROUP")]
    assert order[:6] == ["WARPGROUP", *["HGMMA"] * 4, "WARPGROUP"]


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_a_fitted_tile_that_a_cluster_fetches_in_turns(gpu):
    skip_unless_it_runs(tiling := fitted.Tiling(24, 64, 2))
    check(gpu, Choice(tiling), "nn", (41, 72, 141), "bfloat16", "bfloat16")


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_the_last_fitted_tiles_overlap_their_neighbors(gpu):
    skip_unless_it_runs(tiling := fitted.Tiling(16, 64, 4))
    check(gpu, Choice(tiling), "nt", (53, 72, 80), "float16", "float16")


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_fitted_tiles_in_clusters_take_parts_of_k(gpu):
    skip_unless_it_runs(tiling := fitted.Tiling(24, 128, 2))
    check(gpu, Choice(tiling, 3), "nt", (41, 134, 300), "bfloat16", "bfloat16")


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    ("tiling", "layout", "out_dtype"),
    [
        (fitted.Tiling(8, 64), "nn", "float16"),
        (fitted.Tiling(136, 256, 2), "nt", "float16"),
        (fitted.Tiling(200, 192), "nt", "float32"),
        (fitted.Tiling(256, 128, 2), "nn", "float16"),
        (fitted.Tiling(128, 192), "tn", "float16"),
        (fitted.Tiling(72, 192, 4), "nn", "float16"),
        (fitted.Tiling(64, 128), "tt", "float32"),
    ],
    ids=str,
)
def test_fitted_tiles_at_odd_sizes(gpu, tiling, layout, out_dtype):
    skip_unless_it_runs(tiling)
    for shape in [(8, 8, 1), (264, 260, 77), (40, 67, 64 * tiling.stages + 72)]:
        check(gpu, Choice(tiling), layout, shape, "float16", out_dtype)
