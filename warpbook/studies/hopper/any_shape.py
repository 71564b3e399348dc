"""The chapters on layouts and on waves: their emulated runs, and the library's estimates."""

from collections.abc import Iterator

import numpy as np

from warpbook import gemm
from warpbook.cuda import Device
from warpbook.cuda.arrays import View
from warpbook.emulator import EmulatedGpu
from warpbook.gemm import fitted, gpu, layouts, sm90, waves
from warpbook.gemm.waves import Choice
from warpbook.notebook import changed_kernel

H100 = Device("NVIDIA H100", (9, 0), "", 80 << 30, 50 << 20, 0, 132, 227 << 10)
Shape = tuple[int, int, int]  # M, N and K
Rows = Iterator[dict[str, object]]


def chosen(shape: Shape) -> Choice:
    """What `matmul` takes on an H100, for K-major operands in FP16."""
    m, n, k = shape
    sizes = [(m, k), (n, k), (m, n)]
    a, b, c = (View(None, 0, size, (size[1], 1), "float16", 0) for size in sizes)
    return waves.choose(H100, a, b, c)


def in_parts(block_m: int, block_n: int, parts: int) -> Choice:
    tile = (block_m, block_n, 1)
    return Choice(next(t for t in sm90.TILINGS if (t.block_m, t.block_n, t.cluster) == tile), parts)


def fitted_in_parts(block_m: int, block_n: int, parts: int) -> Choice:
    return Choice(fitted.Tiling(block_m, block_n, cluster=2), parts)


def estimate(shape: Shape, choice: Choice | None = None) -> float:
    """In microseconds. The default is the library's own choice."""
    m, n, k = shape
    return waves.estimate(H100, choice or chosen(shape), m, n, -(-2 * k // layouts.STEP_BYTES))


def right_columns(card: EmulatedGpu) -> Rows:
    """How many of 128 columns come out right, with the leading offset and without."""
    a, b = (np.random.default_rng(n).integers(-3, 4, (64, n)).astype("f2") for n in (64, 128))

    def multiply() -> int:
        c = card.empty((64, 128), np.float16)
        operands = map(View.of, (card.array(a), card.array(b).T, c))
        gpu.multiply(in_parts(64, 128, 1), *operands)
        return int((c.get() == a.astype(float) @ b).all(axis=0).sum())

    yield {"kernel": "as it is", "right": multiply()}
    with changed_kernel("gemm/sm90_any_layout.cuh", "kLeadingOffset << 16", "0"):
        yield {"kernel": "leading offset 0", "right": multiply()}


def fragment_loads(card: EmulatedGpu) -> Rows:
    """The wavefronts of ldmatrix in `matmul`, for each layout of B."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    for layout, stored in [("K-major", card.array(b.T.copy()).T), ("N-major", card.array(b))]:
        before = len(card.runs)
        exact = (gemm.matmul(card.array(a), stored).get() == a.astype(float) @ b).all()
        run = card.runs[-1]
        loads = [i.opcode == "LDSM" for i in run.listing]
        yield {
            "B": layout,
            "launches": len(card.runs) - before,
            "wavefronts": int(run.counts["shared_wavefronts"][loads].sum()),
            "exact": bool(exact),
        }
