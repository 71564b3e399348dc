"""The tilings of kernels/gemm/sm90_fitted.cu, which are cut to fit M."""

from collections.abc import Iterator
from dataclasses import dataclass

from warpbook.cuda import Kernel, Source
from warpbook.fp4.formats import ceil_div
from warpbook.gemm import layouts, sm90
from warpbook.gemm.tiles import Switches

# By the tile's rows of B, the most rows of A for whose sums there are registers.
MOST_ROWS = {64: 256, 128: 256, 192: 200, 256: 136}
_SHARED_BYTES, _MOST_STAGES = 226 << 10, 16
TRANSPOSER_BYTES = 4608  # for each warpgroup: see kernels/include/transposer.cuh


@dataclass(frozen=True)
class Tiling:
    """The switches of kernels/gemm/sm90_fitted.cu."""

    block_m: int
    block_n: int
    cluster: int = 1

    @property
    def stages(self) -> int:
        stage_bytes = (self.block_m + self.block_n) * layouts.STEP_BYTES
        room = _SHARED_BYTES - self.block_n // 64 * TRANSPOSER_BYTES
        return min(room // stage_bytes, _MOST_STAGES)

    def kernel(self, types: Switches) -> Kernel:
        sizes = {"BLOCK_M": self.block_m, "BLOCK_N": self.block_n, "STAGES": self.stages}
        switches = (*types, *sizes.items(), ("CLUSTER", self.cluster))
        return Kernel(Source("gemm/sm90_fitted.cu", switches), "hopper_fitted_gemm")


def tilings(m: int, m_major: bool = False) -> Iterator[Tiling]:
    """For each number of tiles that M can be cut into, the lowest that covers it.

    An even number goes in clusters of two or four, which fetch their tile of B only once.
    """
    step = sm90.PANEL_LINES if m_major else 8
    for block_n, most in MOST_ROWS.items():
        for block_m in range(step, most + 1, step):
            down = ceil_div(m, block_m)
            if block_m == step or down < ceil_div(m, block_m - step):
                yield Tiling(block_m, block_n, 2 - down % 2)
                if down % 4 == 0:
                    yield Tiling(block_m, block_n, 4)
