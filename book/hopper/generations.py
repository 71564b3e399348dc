# %% [markdown]
# # Three generations of one tile
#
# The loops that multiply one stage of a 128×256 tile hold, over all warps, {glue:text}`generations_mma` instructions with `mma.sync`,
# {glue:text}`generations_wgmma` with `wgmma`, and {glue:text}`generations_tcgen05` with Blackwell's `tcgen05`. Each generation takes
# something more out of the threads' hands: first the operands, and then the sums.
#
# ```{glue} generations_counts
# ```
#
# ```{note}
# We have no B200. The `tcgen05` kernel is **right on [the emulator](../emulator/running.ipynb), and has not run on a card**. [The next study](../blackwell/tmem.ipynb) explains it, and builds on it.
# ```

# %% tags=["parameters"]
side = 4096  # M, N and K

# %% tags=["hide-input"]
import functools
import itertools

import pandas as pd

from warpbook import InputError, sass
from warpbook.cuda import Kernel, Source
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    bars,
    color_key,
    contributions,
    figure,
    glue,
    hypothesis,
    listing,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.hopper.borrowed import gemm_case, peers, sm90

if side < 1024 or side % 8:
    raise InputError(f"side must be a multiple of 8, from 1024 up, not {side}.")
chapter = Chapter("hopper")
codes = chapter.code()
loops = codes.main_loops()

# %% [markdown]
# ## The question, and a prediction
#
# Three kernels multiply the same tile of FP16, from the same pipeline of stages that TMA fills. A stage is 64 values of K.
# [The ladder](ladder.ipynb) explains those terms.
#
# | | `mma.sync` | `wgmma` | `tcgen05` |
# |---|---|---|---|
# | Target | sm_80 and later | sm_90a alone | sm_100a |
# | Who asks | a warp | four warps together | one thread |
# | One instruction | 16×8×16 | 64×256×16 | 128×256×16 |
# | Operands | registers | shared memory; A may be in registers | shared memory; A may be in tensor memory |
# | Sums | registers | registers | tensor memory |
# | Waited for by | the next use | `wgmma.wait_group` | an mbarrier |
#
# We predict that the loops shrink until they hold little but the making of descriptors.
#
# ## mma.sync
#
# Each of eight warps loads its operands with `LDSM`, and multiplies them in 128 `HMMA`. The first warp also asks for the copies.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the loop", "code_prompt_hide": "Hide the loop"}
listing(loops, "hopper_tma")

# %% [markdown]
# ## wgmma
#
# This is the consumers' whole loop in [the ladder's](pipeline.ipynb) rung 4.

# %% tags=["remove-input"]
listing(loops, "hopper_specialised")

# %% [markdown]
# Read it from the top. The names in brackets are PTX's.
#
# 1. `SYNCS.PHASECHK…TRYWAIT` (`mbarrier.try_wait`) asks whether the stage is full. If not, the branch goes to a *retry* at the end, which asks again.
# 2. `WARPGROUP.ARRIVE` (`wgmma.fence`) lets the MMAs use the sums' registers.
# 3. Four `HGMMA` (`wgmma.mma_async`) multiply. `R24` is the first of 128 sums, and `gdesc[UR8]` is two descriptors, in four uniform
#    registers. The first `HGMMA` takes a predicate: add to the sums, or start them anew.
# 4. `gsb0` on the last one (`wgmma.commit_group`) closes the group, on a scoreboard of its own. That takes no instruction.
# 5. `WARPGROUP.DEPBAR.LE gsb0, 0x1` (`wgmma.wait_group 1`) waits for the group *before* this one.
# 6. `SYNCS.ARRIVE` (`mbarrier.arrive`) frees that earlier stage.
#
# Most of the rest makes descriptors and addresses in uniform registers, as predicted.
# In your own kernel, look for a `WARPGROUP.DEPBAR` between two MMAs of one group.
# It means that the compiler could not prove the registers safe, and has serialized them.
#
# The producer is one thread, in a loop of its own. It waits for an empty stage, announces the bytes with `SYNCS.ARRIVE`, and asks
# for two boxes with `UTMALDG`. Its first operand holds the place in shared memory, the barrier and the box's corner; the second
# points to the tensor map.

# %% tags=["hide-input"]
listing(codes.loops_with("UTMALDG"), "hopper_specialised")
observed(
    "consumers-touch-no-operand",
    "The consumers' loop has four HGMMA and one wait for them. It has no barrier of threads, and no load or store instruction for shared or global memory.",
    lambda code: (
        [
            code.count("hopper_specialised", *m.split())
            for m in ("HGMMA", "WARPGROUP.DEPBAR", "LDSM LDS LDG STS STG BAR")
        ]
        == [4, 1, 0]
    ),
    on=loops.of("hopper_specialised"),
)
observed(
    "the-top-rung-uses-tma-both-ways",
    "In the ladder's top rung, one UTMALDG has MULTICAST, and C leaves by STSM and UTMASTG with no STG.",
    lambda code: (
        [code.count("hopper_gemm", m) > 0 for m in ("UTMALDG.MULTICAST", "STSM", "UTMASTG", "STG")]
        == [True, True, True, False]
    ),
    on=codes.of("hopper_gemm"),
)

# %% [markdown]
# ## wgmma in FP8
#
# [Attention's](attention.ipynb) MMAs are `QGMMA`, and INT8's are `IGMMA`. Here is attention's loop, with only its MMAs, waits and exponentials.

# %% tags=["hide-input"]
WATCHED, KERNEL = ("QGMMA", "WARPGROUP", "SYNCS", "MUFU"), "sm90_fp8_attention"


def usual_tile(code):
    """Of the loops that have that MMA, the shortest: the one with no mask."""
    kernel = code.kernels.get(KERNEL, sass.Kernel("", None, []))
    bodies = ([kernel.instructions[n] for n in loop.indices] for loop in sass.loops(kernel))
    return min((body for body in bodies if sass.mix(body)["QGMMA"]), key=len, default=[])


whole = chapter.code("attention/sm90_fp8_attention.cu").of(KERNEL)
for code in whole:
    kept = [i for i in usual_tile(code) if i.opcode in WATCHED]
    groups = [list(group) for _, group in itertools.groupby(kept, lambda i: i.mnemonic)]
    outline = pd.DataFrame(
        {"in a row": map(len, groups), "the first of them": [group[0].text for group in groups]},
        [f"{group[0].address:04x}" for group in groups],
    )
    table(outline, "One tile of keys, by address in the code.", source=code, formats="d")
observed(
    "weights-stay-in-registers",
    "Attention's loop has eight QGMMA, and stores nothing.",
    lambda code: (
        [sass.mix(usual_tile(code))[each] for each in ("QGMMA", "STS", "STSM", "STL")]
        == [8, 0, 0, 0]
    ),
    on=whole,
)

# %% [markdown]
# The second GEMM names a register where the first has only descriptors: its A is the probabilities, which never leave the lanes that made
# them. It is 136 columns wide, for [the ones beside V](attention.ipynb#overlapping-the-softmax). The `SYNCS` around the first exponentials (`MUFU`) take
# and pass the warp's turn, and the last row is the retries.
#
# ## tcgen05
#
# Blackwell's data-center chips give each SM 256 KB of *tensor memory*, and keep the sums there. One thread asks for the copies, and another starts the MMA for the
# whole tile. All four warps are needed only at the end, to fetch the sums and store them. This is a whole kernel:

# %% tags=["remove-input"]
source("kernels/gemm/sm100_gemm.cu", "InTensorMemory")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the PTX behind it", "code_prompt_hide": "Hide the PTX behind it"}
source("kernels/include/tcgen05.cuh")

# %% tags=["hide-input"]
listing(loops, "blackwell_gemm")
observed(
    "tcgen05-keeps-no-sum-in-a-register",
    "The loop has four UTCHMMA, none of which names a thread's register. The sums come out by LDTM.",
    lambda code: (
        [any(o.startswith("R") for o in i.operands) for i in code.find("blackwell_gemm", "UTCHMMA")]
        == [False] * 4
        and code.count("blackwell_gemm", "LDTM") > 0
    ),
    on=codes.of("blackwell_gemm"),
)

# %% [markdown]
# `UTCHMMA` takes two descriptors, an address in tensor memory, and `idesc`, which holds the shape and the types. `UTCBAR` has the tensor
# cores themselves arrive at a barrier when they are done, so the loop never waits for an MMA. `CS2R` reads the timer for a time limit: a
# kernel that no card has run might wait for ever, so this one gives up after 0.1 s.
#
# ## Side by side
#
# The first two kernels run on an H100. They are [the ladder's](ladder.ipynb) rungs 1 and 4, so `wgmma`'s lead here includes that of its pipeline. On a B200 the third runs instead, and must give the right result before it is timed.
# The opening figure has the speeds.

# %%
GENERATIONS = {  # the file, the kernel, and the GPU that runs it
    "mma.sync": ("gemm/sm90_ladder.cu", "hopper_tma", (9, 0)),
    "wgmma": ("gemm/sm90_ladder.cu", "hopper_specialised", (9, 0)),
    "tcgen05": ("gemm/sm100_gemm.cu", "blackwell_gemm", (10, 0)),
}
contenders = [
    Contender(
        name,
        functools.partial(sm90.run_kernel, Kernel(Source(file), kernel), "float16"),
        min_capability=capability,
        max_capability=capability,
    )
    for name, (file, kernel, capability) in GENERATIONS.items()
]
case = gemm_case("f16", [side] * 3, [*contenders, peers.CUBLAS], ceiling=False)
runs = chapter.measure("generations", [case])

# %% tags=["remove-cell"]
WARPS = {"mma.sync": 8, "wgmma": 8, "tcgen05": 1}  # that run the loop


def issued(name):
    kernel = GENERATIONS[name][1]
    return WARPS[name] * next(iter(loops.of(kernel))).count(kernel)


NAMES = {**{name: name for name in GENERATIONS}, "cublas": "cuBLAS"}
counts = pd.Series({name: issued(name) for name in GENERATIONS})
fig, axes = figure(1 + len(runs), height=2.2)
(counted, *timed), colors = axes.flat, ["step", "ours", "accent", "peer"]
bars(
    counted,
    counts,
    colors[:3],
    label="instructions in a stage's loops, over all warps",
    better="shorter",
)
counted.set(title="Cost, counted in the SASS")
for run, ax in zip(runs, timed, strict=True):
    run_bars(ax, run, case.name, NAMES, colors, unit="TFLOP/s", work=case.operations / 1e6)
    ax.set(title=f"Speed on {run.label}")
color_key(fig, {})
caption = f"One tile in three ways, and a GEMM of {side}³ in FP16. None of the three is tuned."
show(fig, caption, source=[loops["sm_90a"], loops["sm_100a"], *runs], key="generations_counts")
for key, count in zip(("mma", "wgmma", "tcgen05"), counts, strict=True):
    glue(f"generations_{key}", count, ",.0f")

# %% tags=["hide-input"]
observed(
    "wgmma-outruns-mma-sync",
    "With the same tile, wgmma behind a pipeline is over 1.5 times as fast as mma.sync.",
    lambda run: run.speedup(case.name, "wgmma", "mma.sync"),
    on=runs,
    at_least=1.5,
    unit="× the speed",
)
hypothesis(
    "tcgen05-is-right",
    "On a B200 the third kernel is right, and well behind cuBLAS, since nothing overlaps its narrow stores of C.",
    experiment="run `warpbook run hopper/generations` on a B200.",
)

# %% [markdown]
# ## Limits
#
# - The counts are those of the listings, with each retry once, and not of a run. They leave out the producer, where there is one. With
#   `mma.sync` they count the asking for copies in all eight warps, though seven skip it.
# - The slow kernel lets the card cool, so cuBLAS is faster here than in [the race](kernel.ipynb#the-race).
# - A fast `tcgen05` kernel would keep two tiles of sums, so as to store one while it computes the other, and would pair two SMs. [Its own ladder](../blackwell/pipeline.ipynb) does both.
# - Blackwell's GeForce cards, sm_120, have [neither `wgmma` nor `tcgen05`](../attention/forms.ipynb).

# %% tags=["remove-input"]
contributions(codes)
