# %% [markdown]
# # A ladder to a good kernel: tiles
#
# The same tensor-core instruction, fed better, runs {glue:text}`gain` times as fast on an H100 as the kernel of [the L4 paper](sweep.ipynb). Most of that
# comes from one idea: bring each value close once, and use it many times. This chapter builds that kernel, [the next](feeding.ipynb) keeps it fed, and
# [the third](kernel.ipynb) shows it whole. All three build on [fragments and `ldmatrix`](../basics/fragments.ipynb).
#
# ```{glue} gemm_tiles
# ```

# %% tags=["parameters"]
side = 4096  # M, N and K, a multiple of 256

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.measure import Call
from warpbook.notebook import (
    Chapter,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    observed,
    run_bars,
    sass_diff,
    show,
    source,
    table,
)
from warpbook.studies.gemm import pictures
from warpbook.studies.gemm.cases import gemm_case, operands
from warpbook.studies.gemm.ladder import (
    APIS,
    METRICS,
    PROFILED,
    RUNGS,
    TITLES,
    Ladder,
    contender_name,
    rung,
)

if side < 1024 or side % 256:
    raise InputError(f"side must be a multiple of 256, from 1024 up, not {side}.")
chapter = Chapter("gemm")
codes = chapter.code("gemm/ladder.cu")

# %% tags=["remove-cell"]
diagrams.show(
    [pictures.block_tile(128, 128, 16), *pictures.warp_tiles()],
    "Three levels of tiles. A thread block walks along K through its rows of A and B. Each warp keeps a quarter of its sums. A fragment of A serves a row of MMAs, and one of B two columns.",
    key="gemm_tiles",
)

# %% [markdown]
# ## The question, and a prediction
#
# The problem is C = A × Bᵀ, on squares. A has M rows of K values and B has N rows of K values, so `C[m][n]` is the dot product of two rows. FP16 inputs are summed in FP32, and
# C is rounded to FP16 at the end. INT8 inputs give INT32.
#
# That paper compares inline PTX with the C++ interface WMMA. But its kernels [leave the tensor cores idle](audit.ipynb) nearly all
# the time. Does its answer hold in a kernel that one would ship?
#
# Start on a napkin. For one step of 16 along K, a tile of `m × n` sums needs `m + n` rows of 32 bytes, and does `2 × 16 × m × n` operations. That is
#
# > m × n / (m + n) operations for each byte.
#
# The paper's warps each fetch their own 16×16, which gives 8. A tile of 128×128 gives 64. So we predict that the size of the tiles will matter most, and that the
# interface will matter only where it forbids something.
#
# ## The experiment
#
# A *ladder* is a series of kernels, and each *rung* makes one change. From rung 1 on they are all one template, and a rung is a set of its switches.
# A warp's part is written twice, by PTX and by WMMA, and all else is shared.

# %% tags=["remove-input"]
source("kernels/gemm/ladder.cu", "Shared", "Large", "Long", "Spread", "Deep", "Ahead", "Rasterized")

# %%
cases = [
    gemm_case(
        kind,
        [side] * 3,
        # Up one ladder and down the other, so that each rung has neighbors like its counterpart's.
        [*(rung(kind, "mma", n) for n in RUNGS), *(rung(kind, "wmma", n) for n in reversed(RUNGS))],
        ceiling=False,
        rounds=12,
    )
    for kind in ("f16", "s8")
]
runs = chapter.measure("ladder", cases)

# %% tags=["hide-input"]
draw = functools.partial(operands, "f16", side, side, side)
calls = [Call(kernel, rung("f16", "mma", name).run, draw) for name, kernel in PROFILED.items()]
ladder = Ladder(side, runs, chapter.counters("ladder", calls, METRICS))

for run in runs:
    if not (run.binding or run.yours):
        continue  # the tables below have the other cards
    fig, axes = figure(2, 2, height=3.3, sharey=True)
    for row, case, kind in zip(axes, cases, TITLES, strict=True):
        for ax, api in zip(row, APIS, strict=True):
            labels = {contender_name(api, name): label for name, label in RUNGS.items()}
            colors, work = ["step"] * 8 + ["ours"], case.operations / 1e6
            run_bars(ax, run, case.name, labels, colors, unit="TOP/s", work=work)
            ax.set(title=f"{TITLES[kind]}, {APIS[api]}")
    color_key(fig, {"step": "a rung", "ours": "the top"})
    show(fig, f"The ladder, at M = N = K = {side}. A TOP is 10¹² operations.", source=run)
glue("gain", ladder.tops(runs.book, "") / ladder.tops(runs.book, "paper"), ".0f")

# %% [markdown]
# Each rung's table below has three more columns. The *spread* of the times runs from their 10th to their 90th percentile, and a smaller difference is a tie.
# From the profiler come how *busy* the tensor cores were, and the *wavefronts* of shared memory, over their ideal number. Over 1 means [bank conflicts](../basics/memory.ipynb).
#
# ## 1. Tiles shared by the block
#
# In the paper's kernel, a block's eight warps cover 32×64 of C, and each copies its own operands. So the block fetches each row of A four times,
# and each row of B twice. Let all threads copy the block's 32 + 64 rows into shared memory once, together, and let every warp read from there.
#
# The copies use `cp.async`, which moves 16 bytes from global to shared memory without passing through a register, and without making the thread wait:
#
# ```c
# cp.async.cg.shared.global [to], [from], 16, count;  // reads `count` bytes, and fills the rest with zeros
# cp.async.commit_group;                              // closes a group of this thread's copies
# cp.async.wait_group 0;                              // waits until at most that many groups are unfinished
# ```
#
# `to` is a 32-bit address in shared memory, and both addresses are multiples of 16. `.cg` sends the data past L1, where nothing would read it again. `count` is 16, or 0 past
# an edge of the matrix. With 0 nothing is read, so `from` may then lie outside it. Zeros add nothing to a sum, so only the final stores need a check for edges. A row must be a whole number of
# 16 bytes, so in FP16, K is a multiple of 8.

# %% tags=["remove-input"]
source(
    "kernels/include/staging.cuh", "shared_address", "cp_async", "cp_async_commit", "cp_async_wait"
)

# %% [markdown]
# Who copies what? Cut each row into *chunks* of 16 bytes, and give neighboring threads neighboring chunks, so that the loads are coalesced: thread `t` takes chunk `t % chunks` of row `t / chunks`.
# If there are more rows than that covers, it goes on down in further *passes*.

# %% tags=["remove-input"]
diagrams.show(
    pictures.copiers(128, 128, 4),
    "128 threads copy 128 rows of 64 bytes, as from rung 3 on. Thread 6 takes chunk 2 of rows 1, 33, 65 and 97.",
    legend={0: "pass 0", 1: "pass 1", 3: "pass 3"},
)

# %% [markdown]
# A thread can wait only for its *own* copies, yet it will read everyone's. So a `__syncthreads()` must follow the wait. A block takes its rows of A and B a piece of K at a time, and those pieces are called tiles too. Shared memory has two buffers for them, or *stages*, so that the next
# tile can arrive while this one is multiplied:
#
# ```c
# start_copies(tile 0, stage 0);  commit_group;
# for (int tile = 0; tile < tiles; ++tile) {
#   wait_group 0;  __syncthreads();  // this tile has arrived, and all have finished reading the last
#   start_copies(tile + 1, stage (tile + 1) % 2);  commit_group;
#   load fragments from stage tile % 2, and multiply;
# }
# ```
#
# That one barrier does two jobs. Start the copies *before* it, and they would overwrite a stage that a slower warp is still reading.

# %% tags=["remove-input"]
ladder.show_step("shared")

# %% [markdown]
# ## 2. Larger warp tiles
#
# The tensor cores are still idle most of the time. A warp with 16×16 sums does two `ldmatrix` and one barrier for every two MMAs. So apply the napkin again, one level down: give
# each warp 64×64 sums, and each block four such warps. That is *register tiling*.
#
# For a step of 16 along K, the warp loads four fragments of A, of 16 rows each, and eight of B, of 8 rows each. Every pair of them meets, in 32 MMAs. That is sixteen times the
# MMAs for four times the loads. The price is 32 × 4 = 128 accumulators in each lane.
#
# One `ldmatrix.x4` loads 16 rows of 32 bytes. For A, that is one fragment. For B it is two, each of 8 rows, and we want each one's two registers side by side. So the lanes name B's
# squares in another order than A's:

# %% tags=["remove-input"]
orders = [
    diagrams.tiles(
        [[f"r{n}: lanes\n{8 * n} to {8 * n + 7}" for n in row] for row in squares],
        squares,
        title=title,
        cell=(76, 44),
        rows=["rows 0–7", "rows 8–15"],
        columns=["chunk 0", "chunk 1"],
    )
    for title, squares in {
        "A: down, then along K": [[0, 2], [1, 3]],
        "B: along K, then down": [[0, 1], [2, 3]],
    }.items()
]
diagrams.show(
    orders,
    "The lanes that name each 8×8 square, and the register that receives it. Of B, r0 and r1 feed one MMA, and r2 and r3 the next.",
)

# %% [markdown]
# Take lane 13 of warp 3, whose sums start at row 64 and column 64 of the block's. For A it names row 13 % 16 = 13, chunk 13 / 16 = 0. For B it names row 13 / 16 × 8 + 13 % 8 = 5,
# chunk 13 / 8 % 2 = 1. To both rows it adds the warp's 64, and 16 for each further fragment.
#
# Here is that in code. `L::at(row, chunk)` is the byte at which a chunk lies: `row * kStride + 16 * chunk`, until the next chapter changes it. `step` counts steps of 32 bytes within a stage.
# [`ldmatrix` and `mma`](../basics/fragments.ipynb) wrap one line of PTX each. `C` holds the switches, `Of<In>::Sum` is float or int, and `Either` picks one of two types.

# %% tags=["remove-input"]
source("kernels/gemm/warp_ptx.cuh", "PtxWarp")

# %% [markdown]
# In the main loop's machine code, or [SASS](../sass/primer.ipynb), count the MMAs (`HMMA`), the `ldmatrix` (`LDSM`) and the `cp.async` (`LDGSTS`).

# %% tags=["remove-input"]
watched = ["HMMA", "LDSM", "LDGSTS"]
sass_diff(codes.main_loops(), "gemm_shared", "gemm_large", watched, only_watched=True)
ladder.show_step("large")

# %% [markdown]
# ## Was the napkin right?
#
# Divide each rung's speed by its operations a byte. That gives the rate at which it pulled operands into the SMs.

# %% tags=["hide-input"]
TILES = {"paper": (16, 16), "shared": (32, 64), "large": (128, 128)}


def napkin(run):
    rows = {
        RUNGS[name]: {"operations a byte": m * n / (m + n), "TFLOP/s": ladder.tops(run, name)}
        for name, (m, n) in TILES.items()
    }
    found = pd.DataFrame(rows).T
    return found.assign(**{"TB/s of operands": found["TFLOP/s"] / found["operations a byte"]})


table(napkin(runs.book), "In FP16, by PTX.", source=runs.book, formats=".3g")
observed(
    "speed-follows-the-tile",
    "Over these three rungs, the rate of operands changes by under 1.4 times.",
    lambda run: np.max(rates := napkin(run)["TB/s of operands"].to_numpy()) / np.min(rates),
    on=runs,
    at_most=1.4,
    unit="×",
)
observed(
    "tiles-matter-most",
    "In FP16 by PTX, the ladder's two largest gains are from sharing tiles and from making them larger.",
    lambda run: (
        np.min([ladder.gain(run, "shared"), ladder.gain(run, "large")])
        / np.max([ladder.gain(run, n) for n in list(RUNGS)[3:]])
    ),
    on=runs,
    at_least=1.1,
    unit="× the next largest",
)

# %% [markdown]
# The three kernels move operands at much the same rate. The faster ones simply do more with each byte. Tiles cannot grow much further, since the accumulators already take half
# of a thread's 255 registers. What is left is to [keep the tensor cores from waiting](feeding.ipynb).
#
# ## Limits
#
# - Rung 0 writes FP32 where the others write FP16, and has B stored as they do. In INT8, WMMA starts from [a variant of ours](audit.ipynb) that takes as much of K at a time as PTX does.
# - Rung 1 also sends its results through shared memory, so that [its stores are wide](kernel.ipynb). We did not time that apart.
# - All times are from Hopper cards. The L4 has far less bandwidth, and these rungs are only emulated for it.

# %% tags=["remove-input"]
contributions(codes)
