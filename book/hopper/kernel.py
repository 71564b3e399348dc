# %% [markdown]
# # The whole Hopper GEMM, and the race
#
# Here is the kernel behind `warpbook.gemm`, in one place. Under sustained load on an H100, it matches cuBLAS on large squares, in floats and in INT8: what lies
# between them is inside the spread of their times. On smaller GEMMs it has {glue:text}`hopper_smaller` times the speed of cuBLAS.
#
# ```{glue} hopper_whole
# ```

# %% tags=["parameters"]
side = 4096  # M, N and K, a multiple of 256; the race also takes twice this

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import gemm
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    contributions,
    diagrams,
    glue,
    observed,
    source,
    table,
)
from warpbook.studies.hopper import pictures
from warpbook.studies.hopper.borrowed import gemm_case, peers, sm90
from warpbook.studies.hopper.ladder import rung

chapter = Chapter("hopper")
codes = chapter.code("gemm/sm90_ladder.cu", "gemm/sm90_gemm.cu")

# %% tags=["remove-cell"]
diagrams.show(
    pictures.whole_block(),
    "One thread block: its 12 warps, its shared memory, and what passes between them.",
    key="hopper_whole",
)

# %% [markdown]
# ## The launch
#
# | | At 4096³ in FP16 |
# |---|---|
# | target | `sm_90a`; with nvcc, `-gencode arch=compute_90a,code=sm_90a` |
# | grid | 128 blocks, in clusters of 2 |
# | block | 384 threads |
# | dynamic shared memory | 224 KB and 64 bytes. Allow it first, by `cudaFuncSetAttribute` with `cudaFuncAttributeMaxDynamicSharedMemorySize`. |
# | boxes, as bytes × rows | A 128 × 128; B 128 × 128, or 128 × 256 without a cluster; C 128 × 16 |
# | `depth` | the K steps: ⌈2K / 128⌉ = 64 |
#
# ## The kernel
#
# A kernel is its switches, and a macro that declares it. `In`, `Out` and `Sum` are the types of the operands, of C and of the accumulators. The branch at the end is for the next two chapters.

# %% tags=["remove-input"]
source("kernels/gemm/sm90_gemm.cu")

# %% [markdown]
# Start reading at `run`, at the bottom. `produce` and `consume` are [the pipeline's](pipeline.ipynb) two loops, inside [the loop over tiles](persistent.ipynb).

# %% tags=["remove-input"]
source("kernels/gemm/sm90_warp_specialized.cuh", "WarpSpecialized")

# %% [markdown]
# These are its parts, each of which an earlier chapter explained: [the stages](tma.ipynb), [their barriers](pipeline.ipynb), [the order of tiles](persistent.ipynb), [a step's MMAs](wgmma.ipynb) and [the stores](epilogue.ipynb).

# %% tags=["remove-input"]
source("kernels/gemm/tma_operands.cuh", "Operands", "Tiles", "Schedule")
source("kernels/include/pipeline.cuh", "Pipeline")
source("kernels/gemm/sm90_mma.cuh", "ByWgmma")
source("kernels/gemm/sm90_epilogue.cuh", "Box", "EpilogueStore")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the macro, the types, the wrappers around PTX, and the launch", "code_prompt_hide": "Hide the macro, the types, the wrappers around PTX, and the launch"}
source("kernels/gemm/tma_operands.cuh")
source("kernels/gemm/choices.cuh")
source("warpbook/gemm/sm90.py", "launch")
source("kernels/include/staging.cuh", "shared_address")
for header in ("floats", "mbarrier", "tma", "swizzle", "wgmma", "pdl"):
    source(f"kernels/include/{header}.cuh")

# %% [markdown]
# ## The race
#
# A hot kernel lowers the clock for the next, so in [the ladder](ladder.ipynb) a time depends on the neighbors. Here `warpbook.gemm` meets the
# [tuned peers](../gemm/baselines.ipynb) alone, in turns, with no pause.

# %%
ours = Contender("warpbook", lambda a, b: [gemm.matmul(a, b.T)])
rivals = [ours, peers.CUBLAS, peers.TRITON]
races = [
    gemm_case(kind, [n] * 3, rivals, ceiling=False, rounds=rounds)
    for kind in ("f16", "bf16", "s8")
    for n, rounds in [(side, 121), (2 * side, 31)]
]
race = chapter.measure("peers", races)


# %% tags=["hide-input"]
def tops(run, case, name):
    return case.operations / run.us(case.name, name) / 1e6


WHO = {"mma": "ours by mma.sync", "warpbook": "ours", "cublas": "cuBLAS", "triton": "Triton"}


def results(runs, cases, caption):
    for run in runs:
        names = [contender.name for contender in cases[0].contenders]
        rates = pd.DataFrame({WHO[n]: {c.name: tops(run, c, n) for c in cases} for n in names})
        rates["ours, of cuBLAS"] = rates["ours"] / rates["cuBLAS"]
        rates["our spread"] = {c.name: run.case(c.name)["spread"].get("warpbook") for c in cases}
        rates["clock, MHz"] = run.table["sm_mhz"].astype(float).groupby("case").median()
        formats = dict.fromkeys(rates, ",.0f") | {"ours, of cuBLAS": ".2f", "our spread": ".0%"}
        table(rates, caption, source=run, formats=formats)


def leads(run, cases, peer="cublas"):
    return [run.speedup(case.name, "warpbook", peer) for case in cases]


results(race, races, "TOP/s under sustained load, by type and side. s8 is INT8.")
floats, integers = races[:4], races[4:]
observed(
    "large-squares-match-cublas",
    "In FP16, BF16 and INT8, at both sizes, cuBLAS is no further from ours than the wider of the two spreads.",
    lambda run: np.max([run.gap_in_spreads(c.name, "warpbook", "cublas") for c in races]),
    on=race,
    at_most=1,
    unit="spreads apart",
)
observed(
    "large-floats-match-triton",
    "In floats Triton ties too: neither peer is further from ours than the widest spread of the three.",
    lambda run: np.max(
        [run.gap_in_spreads(c.name, "warpbook", "cublas", "triton") for c in floats]
    ),
    on=race,
    at_most=1,
    unit="spreads apart",
)
observed(
    "int8-is-near-cublas",
    "In INT8 our median is at worst 4% behind that of cuBLAS.",
    lambda run: np.min(leads(run, integers)),
    on=race,
    at_least=0.96,
    unit="× the speed",
)
observed(
    "the-race-is-at-the-power-limit",
    "In every case the card draws over 690 W.",
    lambda run: run.table["power_w"].astype(float).groupby("case").median().min(skipna=False),
    on=race,
    at_least=690,
    unit="W",
)

# %% [markdown]
# In floats all three end within a few percent of each other, which is inside the spread. The clock is far below the card's 1,980 MHz,
# so what counts now is the energy that a GEMM takes.
#
# ## Other sizes
#
# Smaller GEMMs have too few large tiles to share evenly among 132 SMs. `warpbook.gemm` chooses among six tilings, and others that are cut to fit, by which should
# [finish first](waves.ipynb).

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

# %% tags=["hide-input"]
results(sizes, others, "TFLOP/s in FP16, at a square's side or at M×N×K.")
found = leads(sizes.book, others)
glue("hopper_smaller", f"{np.min(found):.2f} to {np.max(found):.2f}")
observed(
    "other-sizes-trail-cublas",
    "At these sizes ours has at least 80% of the speed of cuBLAS.",
    lambda run: np.min(leads(run, others)),
    on=sizes,
    at_least=0.8,
    unit="× the speed",
)
observed(
    "wgmma-wins-at-every-size",
    "At each it is at least 10% faster than our kernel on mma.sync.",
    lambda run: np.min(leads(run, others, "mma")),
    on=sizes,
    at_least=1.1,
    unit="× the speed",
)

# %% [markdown]
# ## Exercises
#
# 1. M = N = 2048 has 128 tiles of 128×256. M = 2304 has an eighth more work. How much longer would it take with the same tiles?
# 2. The tile is 128×128 and a step is still 128 bytes. Which numbers in the kernel change?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
observed(
    "a-few-more-tiles-cost-a-wave",
    "1. Twice as long. Its 144 tiles do not fit 132 SMs, so 12 of them need a second wave. That is wave quantization, the reason for having several tilings.",
    -(-(2304 // 128 * 2048 // 256) // 132),
    equals=2,
)
observed(
    "a-smaller-tile-has-more-stages",
    "2. The instruction becomes m64n128k16, with 64 accumulators. B's tile has 128 rows, and full expects 32,768 bytes. Six such stages fit where four did, and the library uses them.",
    [tiling.stages for tiling in sm90.TILINGS if (tiling.block_m, tiling.block_n) == (128, 128)]
    == [6],
)

# %% [markdown]
# ## Limits
#
# - Beside [slower kernels](../gemm/baselines.ipynb), or in short bursts, the clock stays higher, and so does the speed of cuBLAS.
#   Compare within one table only. The ranking may differ there too.
# - No tile is narrower than 64. INT8 writes 32-bit results, of which registers can
#   hold back only half.
# - On any GPU but sm_90, the race times `mma.sync`.

# %% tags=["remove-input"]
contributions(codes)
