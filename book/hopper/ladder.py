# %% [markdown]
# # From mma.sync to cuBLAS

# %% tags=["parameters"]
side = 4096  # M, N and K, a multiple of 256; the race also takes twice this

# %% tags=["hide-input"]
import functools
import itertools

import numpy as np
import pandas as pd

from warpbook import InputError, gemm
from warpbook.cuda import Kernel, Source
from warpbook.gemm import gpu, hopper
from warpbook.measure import Call, Contender
from warpbook.measure.multiplying import gemm_case, operands, operations
from warpbook.measure.peers import gemm as peers
from warpbook.notebook import Chapter

if side < 2048 or side % 256:
    raise InputError(f"side must be a multiple of 256, from 2048 up, not {side}.")
chapter = Chapter("hopper")

# %%
RUNGS = {
    "mma": "0. mma.sync and cp.async",
    "tma": "1. TMA",
    "wgmma": "2. wgmma",
    "pipelined": "3. a pipeline on mbarriers",
    "specialised": "4. a producer warp",
    "persistent": "5. a persistent grid",
    "clustered": "6. clusters, multicast",
    "epilogue": "7. a TMA epilogue",
    "held": "8. stores held back",
    "overlapped": "9. launches overlap",
}
TOP = {"epilogue": hopper.Tiling(held=0), "held": hopper.Tiling(), "overlapped": hopper.Tiling()}
TOP |= {"alone": hopper.Tiling(cluster=1, band=16)}
ONLY_HOPPER = {"min_capability": (9, 0), "max_capability": (9, 0)}


def rung(name):
    if name == "mma":
        return Contender(name, lambda a, b: [gpu.by_mma_sync(a, b)])
    own = Kernel(Source("hopper/ladder.cu"), f"hopper_{name}")
    kernel = TOP[name].kernel(()) if name in TOP else own
    overlap = name in ("overlapped", "alone")
    run = functools.partial(hopper.product, kernel, "float16", overlap=overlap)
    return Contender(name, run, **ONLY_HOPPER)


contenders = [*map(rung, [*RUNGS, "alone"]), peers.CUBLAS]
ladder = gemm_case("f16", [side] * 3, contenders, ceiling=False, rounds=61)
runs = chapter.measure("ladder", [ladder])

# %%
ours = Contender("warpbook", lambda a, b: [gemm.matmul(a, b.T)])
rivals = [ours, peers.CUBLAS, peers.TRITON]
races = [
    gemm_case(kind, [n] * 3, rivals, ceiling=False, rounds=rounds)
    for kind in ("f16", "bf16", "s8")
    for n, rounds in [(side, 121), (2 * side, 31)]
]
race = chapter.measure("peers", races)

# %%
SHAPES = [
    (512,) * 3,
    (1024,) * 3,
    (1536,) * 3,
    (2048,) * 3,
    (3000,) * 3,
    (256, 4096, 4096),
    (128, 14336, 4096),
]
rivals = [rung("mma"), ours, peers.CUBLAS]
others = [gemm_case("f16", shape, rivals, ceiling=False, rounds=31) for shape in SHAPES]
sizes = chapter.measure("sizes", others)

# %%
BUSY = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
PROFILED = {name: f"hopper_{name}" for name in list(RUNGS)[1:7]} | {"held": "hopper_gemm"}
draw = functools.partial(operands, "f16", side, side, side)
calls = [Call(kernel, rung(name).run, draw) for name, kernel in PROFILED.items()]
counters = chapter.counters("ladder", calls, [BUSY], only_on="sm_90a")
