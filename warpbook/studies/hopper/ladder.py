"""The rungs of the ladder on wgmma, and the table that its chapters show of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from warpbook.cuda import Kernel, Source
from warpbook.gemm import gpu, sm90
from warpbook.measure import Contender
from warpbook.measure.cases import ONLY_HOPPER
from warpbook.notebook import Chapter, same_gpu, table
from warpbook.notebook.evidence import Run, Runs
from warpbook.notebook.profiles import Counters

RUNGS = {
    "mma": "0. mma.sync and cp.async",
    "tma": "1. TMA",
    "wgmma": "2. wgmma",
    "pipelined": "3. a pipeline on mbarriers",
    "specialised": "4. warp specialization",
    "persistent": "5. a persistent grid",
    "clustered": "6. clusters, multicast",
    "epilogue": "7. a TMA epilogue",
    "held": "8. stores held back",
    "overlapped": "9. PDL",
}
BUSY = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
PROFILED = {name: f"hopper_{name}" for name in list(RUNGS)[1:7]} | {"held": "hopper_gemm"}
_TOP = {
    "epilogue": sm90.Tiling(held=0),
    "held": sm90.Tiling(),
    "overlapped": sm90.Tiling(),
    "alone": sm90.Tiling(cluster=1, band=16),
}


def rung(name: str) -> Contender:
    """Also "alone", which is the top rung without clusters."""
    if name == "mma":
        return Contender(name, lambda a, b: [gpu.by_mma_sync(a, b)])
    own = Kernel(Source("gemm/sm90_ladder.cu"), f"hopper_{name}")
    kernel = _TOP[name].kernel(()) if name in _TOP else own
    run = functools.partial(sm90.run_kernel, kernel, "float16", pdl=name in ("overlapped", "alone"))
    return Contender(name, run, **ONLY_HOPPER)


def busy(profile: Counters, name: str) -> float:
    """The percentage of cycles in which a rung's tensor cores worked."""
    return profile.value(PROFILED.get(name, ""), BUSY)


@dataclass(frozen=True)
class Ladder:
    """Its timings and profiles, on FP16 squares of this side."""

    side: int
    runs: Runs
    counters: Sequence[Counters]

    @classmethod
    def measured(cls, chapter: Chapter, side: int) -> "Ladder":
        counters = chapter.profiled("ladder", list(PROFILED.values()), [BUSY])
        return cls(side, chapter.measured("ladder"), counters)

    @property
    def case(self) -> str:
        return f"f16 {self.side}"

    def gain(self, run: Run, name: str, before: str) -> float:
        return run.speedup(self.case, name, before)

    def show_step(self, *names: str) -> None:
        for run in self.runs:
            columns = {
                "TFLOP/s": [2 * self.side**3 / run.us(self.case, name) / 1e6 for name in names],
                "spread": list(run.case(self.case)["spread"].reindex(names)),
            }
            if profile := same_gpu(self.counters, run):
                columns["busy"] = [busy(profile, name) / 100 for name in names]
            caption = f"In FP16, at {self.side}³."
            if np.isnan(columns.get("busy", [])).any():
                caption += " A dash marks a rung that was not profiled."
            table(
                pd.DataFrame(columns, [RUNGS.get(name, "9, without clusters") for name in names]),
                caption,
                source=[run, profile] if profile else run,
                formats={"TFLOP/s": ".0f", "spread": ".0%", "busy": ".0%"},
            )
