# %% [markdown]
# # A ladder to cuBLAS
#
# Nine changes take our best kernel on `mma.sync` to {glue:text}`hopper_gain` times its speed, where it matches cuBLAS on an H100. Two of them are new hardware, and the rest
# keep that hardware from waiting. This chapter has the plan and the measurement. The next five explain each change, down to its PTX, and [the one after them](kernel.ipynb) has the whole kernel.
#
# ```{glue} hopper_paths
# ```

# %% tags=["parameters"]
side = 4096  # M, N and K, a multiple of 256

# %% tags=["hide-input"]
import functools
import itertools

import numpy as np

from warpbook import InputError
from warpbook.measure import Call
from warpbook.notebook import (
    Chapter,
    color_key,
    diagrams,
    figure,
    glue,
    observed,
    run_bars,
    show,
    source,
)
from warpbook.studies.hopper import pictures
from warpbook.studies.hopper.borrowed import gemm_case, operands, peers
from warpbook.studies.hopper.ladder import BUSY, PROFILED, RUNGS, Ladder, rung

if side < 2048 or side % 256:
    raise InputError(f"side must be a multiple of 256, from 2048 up, not {side}.")
chapter = Chapter("hopper")

# %% tags=["remove-cell"]
caption = "An operand's way to the tensor cores. On Hopper it skips the registers, and neither step makes a thread wait."
diagrams.show(pictures.data_paths(), caption, key="hopper_paths")

# %% [markdown]
# ## The question, and a prediction
#
# [The ladder on `mma.sync`](../gemm/ladder.ipynb) ended well short of NVIDIA's library, cuBLAS, and no tuning can close that gap. One `mma.sync` does 4,096 operations and
# [takes a scheduler 6 cycles](../basics/machine.ipynb), which makes 2,731 a cycle for an SM. The H100's tensor cores can do 4,096. Only a new instruction reaches that.
#
# Hopper, the H100's generation, adds two units that work on their own:
#
# - The *tensor memory accelerator* (TMA) copies a whole tile into shared memory when one thread asks.
# - `wgmma` multiplies tiles straight from shared memory, when a *warpgroup* of four warps asks.
#
# So the threads' job becomes to keep two machines busy. We predict that `wgmma` gains the most, and that every later rung gains only as far as it closes a gap in the tensor cores' work.
#
# ## The shape of the kernel
#
# The problem is C = A × Bᵀ in FP16. A has M rows of K values, B has N rows of K values, and all three are row-major. A thread block computes a tile of 128×256, with two warpgroups of 64 rows each.
# It walks along K in *steps* of 64 values, which is 128 bytes of each row. One step's operands fill one *stage* of shared memory, and there are four stages.

# %% tags=["remove-input"]
diagrams.show(
    pictures.block_tile(),
    "A stage, and the tile of C that it adds to. Both warpgroups read all of B.",
)

# %% [markdown]
# Why those numbers?
#
# | | On the napkin | The SM has |
# |---|---|---|
# | accumulators | 128 × 256 floats over 256 threads is 128 registers each | at most 255 for a thread |
# | stages | 4 × (128 + 256) × 128 bytes is 192 KB | at most 227 KB for a block |
# | a step's time | 2 × 128 × 256 × 64 operations, at 4,096 a cycle, is 1,024 cycles | |
# | loads | 48 KB in those 1,024 cycles | |
#
# So one block fills an SM, and no second one can hide its waits. At 4096³ there are 512 tiles, of 64 steps each. That is four tiles for most of the 132 SMs, and
# 4 × 64 × 1,024 cycles is 132 µs at the highest clock.
#
# ## The experiment
#
# Rung 0 is the top of the earlier ladder. From rung 1 on, each turns one switch.
#
# | Rungs | Chapter | What it removes |
# |---|---|---|
# | 1 | [TMA](tma.ipynb) | every thread's address arithmetic, and its checks for edges |
# | 2 | [wgmma](wgmma.ipynb) | the operands' trip through registers |
# | 3, 4 | [A pipeline, and warp specialization](pipeline.ipynb) | the pause between steps |
# | 5, 6 | [A persistent grid, and clusters](persistent.ipynb) | the start of each block; a third of the loads |
# | 7 to 9 | [The epilogue, and programmatic dependent launch (PDL)](epilogue.ipynb) | the pause between tiles, and between kernels |

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the switches", "code_prompt_hide": "Hide the switches"}
source("kernels/gemm/sm90_ladder.cu")

# %%
contenders = [*map(rung, [*RUNGS, "alone"]), peers.CUBLAS]
case = gemm_case("f16", [side] * 3, contenders, ceiling=False, rounds=61)
runs = chapter.measure("ladder", [case])

# %% tags=["hide-input"]
draw = functools.partial(operands, "f16", side, side, side)
calls = [Call(kernel, rung(name).run, draw) for name, kernel in PROFILED.items()]
ladder = Ladder(side, runs, chapter.counters("ladder", calls, [BUSY], only_on="sm_90a"))

for run in (run for run in runs if run.binding or run.yours):  # the table has the other cards
    fig, [[ax]] = figure(height=3.7)
    labels, colors = RUNGS | {"cublas": "cuBLAS"}, ["step"] * 9 + ["ours", "peer"]
    run_bars(
        ax, run, case.name, labels, colors, unit="TFLOP/s", work=case.operations / 1e6, room=1.12
    )
    color_key(fig, {"step": "a step", "ours": "our last kernel", "peer": "NVIDIA's library"})
    caption = f"One matrix product, in FP16 at {side}³, one change at a time. A gap inside the whiskers is a tie."
    show(fig, caption, source=run, key="hopper_ladder" if run is runs.book else None)
glue("hopper_gain", ladder.gain(runs.book, "overlapped", "mma"), ".1f")
observed(
    "wgmma-gains-most",
    "In percent, no other rung gains half as much as wgmma.",
    lambda run: (
        np.max([ladder.gain(run, b, a) - 1 for a, b in itertools.pairwise(RUNGS) if b != "wgmma"])
        / (ladder.gain(run, "wgmma", "tma") - 1)
    ),
    on=runs,
    at_most=0.5,
    unit="× the gain",
)

# %% [markdown]
# While these kernels take turns, the card is at its limit of 700 W, and its clock wanders. So the *spread* of the times, from the 10th to the 90th percentile, is wide. The profiler gives a
# steadier figure from a single launch: the share of cycles in which the tensor cores were *busy*. The chapters that follow show both.

# %% tags=["remove-input"]
ladder.show_step(*RUNGS)

# %% [markdown]
# ## Limits
#
# - The order of the rungs decides their credit. We did not try the epilogue without rungs 4 and 5.
# - A hot kernel lowers the clock for the next, so here a time depends on its neighbors. [The race](kernel.ipynb) is fairer to cuBLAS.
# - These instructions need the target `sm_90a`. On any other GPU, rungs 1 to 9 show as gaps.
# - The tile and the order of the ideas follow Pranjal Shankhdhar's fast.cu, which we know [at second hand](../bibliography.md).
