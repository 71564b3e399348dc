# %% [markdown]
# # Diagnosing a starved pipeline
#
# Two kernels on `wgmma` both look idle by Nsight Compute's usual yardsticks, yet one takes {glue:text}`starved_slower` times as long.
# The stall samples tell them apart: in the slow one, {glue:text}`starved_share` of them fall on the consumers' wait for a full stage.
#
# ```{glue} starved_samples
# ```

# %% tags=["parameters"]
side = 4096  # M, N and K

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook import InputError, sass
from warpbook.cuda import Kernel, Source
from warpbook.measure import Call, Contender
from warpbook.notebook import Chapter, bars, figure, glue, inferred, listing, observed, show, table
from warpbook.studies.hopper.borrowed import gemm_case, operands, sm90

if side < 2048 or side % 256:
    raise InputError(f"side must be a multiple of 256, from 2048 up, not {side}.")
chapter = Chapter("hopper")
codes = chapter.code("gemm/sm90_ladder.cu")

# %% [markdown]
# ## The question, and a prediction
#
# We plant a fault, so that we know the answer. The patient is [the ladder's](pipeline.ipynb) rung 4 with two stages in place of four. While one stage is
# multiplied, only the other can be filled, and its copy cannot start until the MMA before has ended. We predict that the
# tensor cores wait for it. Can a profile show that to someone who does not know?

# %%
KERNELS = {"two stages": "hopper_starved", "four stages": "hopper_specialised"}


def launcher(kernel):
    return functools.partial(
        sm90.run_kernel, Kernel(Source("gemm/sm90_ladder.cu"), kernel), "float16"
    )


contenders = [
    Contender(name, launcher(kernel), min_capability=(9, 0), max_capability=(9, 0))
    for name, kernel in KERNELS.items()
]
case = gemm_case("f16", [side] * 3, contenders, ceiling=False, rounds=41)
runs = chapter.measure("starved", [case])

# %% [markdown]
# ## The symptoms
#
# A warp is *eligible* in a cycle if it could issue an instruction. The usual advice is to want at least one on each scheduler, and to raise the
# occupancy if there are fewer.

# %% tags=["hide-input"]
METRICS = {
    "tensor cores busy, %": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    "eligible warps a cycle": "smsp__warps_eligible.avg.per_cycle_active",
    "issue slots used, %": "smsp__issue_active.avg.pct_of_peak_sustained_active",
    "occupancy, %": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "DRAM, % of peak": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2, % of peak": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
}
BRANCHES = {
    "threads an instruction": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "branches": "smsp__inst_executed_op_branch.sum",
    "divergent": "smsp__sass_branch_targets_threads_divergent.sum",
    "uniform, %": "smsp__sass_average_branch_targets_threads_uniform.pct",
}
draw = functools.partial(operands, "f16", side, side, side)
calls = [Call(kernel, launcher(kernel), draw) for kernel in KERNELS.values()]
lockstep = Call("hopper_pipelined", launcher("hopper_pipelined"), draw)
wanted = [*METRICS.values(), *BRANCHES.values()]
counters = chapter.counters("symptoms", [*calls, lockstep], wanted, only_on="sm_90a")


def readings(profile, metrics, kernels):
    values = {
        n: {what: profile.value(k, m) for what, m in metrics.items()} for n, k in kernels.items()
    }
    return pd.DataFrame(values)


for profile in counters:
    table(readings(profile, METRICS, KERNELS), "One launch of each.", source=profile, formats=".3g")
few = observed(
    "few-warps-are-eligible-in-both",
    "In both kernels a scheduler has under 0.15 eligible warps.",
    lambda p: readings(p, METRICS, KERNELS).loc["eligible warps a cycle"].max(skipna=False),
    on=counters,
    at_most=0.15,
    unit="warps",
)
idle = observed(
    "starved-tensor-cores-idle",
    "With two stages the tensor cores are busy for at most three quarters as much of the time.",
    lambda p: np.divide(*readings(p, METRICS, KERNELS).loc["tensor cores busy, %"]),
    on=counters,
    at_most=0.75,
    unit="%",
)
room = observed(
    "starved-memory-has-room",
    "Yet neither DRAM nor L2 is at half of its peak.",
    lambda p: readings(p, METRICS, KERNELS)["two stages"].iloc[-2:].max(skipna=False),
    on=counters,
    at_most=50,
    unit="percent",
)

# %% [markdown]
# By that advice both kernels are very ill. But one `HGMMA` keeps a tensor core busy for over a hundred cycles, so a healthy kernel has next to nothing
# to issue. Few eligible warps are no fault here, and more warps would be no cure.
#
# Go by the unit that does the work. The patient's tensor cores idle for nearly half of the time, and its memory is *less* busy than the healthy
# kernel's. When nothing is full, something is late.
#
# ## The cause
#
# The profiler also looks at each warp now and then, and notes the instruction at which it stands. Here are those *samples* on the patient's main loop.

# %%
profiles = chapter.profile("stalls", calls, only_on="sm_90a")
listing(codes.main_loops(), "hopper_starved", stalls=profiles)

# %% [markdown]
# They pile up on one branch. Point at it for the reason: *long scoreboard*. That usually means a load from global memory, and this loop has none. Follow the
# branch's [scoreboard](../sass/scoreboards.ipynb) back, and it leads to `SYNCS.PHASECHK`: the warp sleeps on an mbarrier.
#
# Which barrier, and whose wait? A wait in the loop with the MMAs is a consumer's, for a *full* stage. One in the loop with `UTMALDG` is the
# producer's, for an *empty* stage. The opening figure sorts all samples in that way.

# %% tags=["hide-input"]
PLACES = [
    "consumers: at their MMAs",
    "consumers: wait for a full stage",
    "producer: waits for an empty stage",
    "all else",
]


def place(kernel):
    """Of each instruction. A wait is a test of a barrier, and the branch on its answer."""
    writers, body = sass.dataflow(kernel).writers, kernel.body
    consumers = {i.address for i in sass.main_loop(kernel).instructions}
    for n, instruction in enumerate(body):
        reads = [
            body[by] for each in writers[n].values() for by in each if instruction.opcode == "BRA"
        ]
        if any(i.matches("SYNCS.PHASECHK") for i in [instruction, *reads]):
            yield instruction.address, PLACES[1 if instruction.address in consumers else 2]
        elif instruction.opcode in ("HGMMA", "WARPGROUP"):
            yield instruction.address, PLACES[0]


def shares(profile, kernel):
    if profile.profile is None or kernel not in codes["sm_90a"].kernels:
        return pd.Series(np.nan, PLACES)
    samples, places = profile.stalls(kernel)["samples"], dict(place(codes["sm_90a"].kernel(kernel)))
    sums = samples.groupby(lambda at: places.get(at[0], PLACES[3])).sum()
    return sums.reindex(PLACES, fill_value=0) / samples.sum()


book = profiles[0]
late = observed(
    "starved-consumers-wait-for-data",
    "With two stages, over half of all samples are of consumers that wait for a full stage.",
    lambda profile: shares(profile, "hopper_starved")[PLACES[1]],
    on=book,
    at_least=0.5,
    unit="%",
)
fed = observed(
    "fed-consumers-wait-for-products",
    "With four, under a tenth are.",
    lambda profile: shares(profile, "hopper_specialised")[PLACES[1]],
    on=book,
    at_most=0.1,
    unit="%",
)
inferred(
    "starvation-is-latency",
    "The patient's copies are too few in flight, and not too slow. The cure is more stages.",
    rests_on=[few, idle, room, late, fed],
)
observed(
    "more-stages-cure-it",
    "With four stages it is over 1.2 times as fast.",
    lambda run: run.speedup(case.name, "four stages", "two stages"),
    on=runs,
    at_least=1.2,
    unit="× the speed",
)

# %% tags=["remove-cell"]
fig, (row,) = figure(1, 2, height=2.1, sharey=True)
for ax, (name, kernel) in zip(row, KERNELS.items(), strict=True):
    bars(ax, 100 * shares(book, kernel), ["ours", "accent", "step", "muted"])
    ax.set(title=name, xlabel="% of the samples", xlim=(0, 100))
show(
    fig,
    "Where the warps stand, in the starved kernel and in the healthy one. Consumers multiply the stages that the producer fills.",
    source=book,
    key="starved_samples",
)
glue("starved_slower", runs.book.speedup(case.name, "four stages", "two stages"), ".1f")
glue("starved_share", shares(book, "hopper_starved")[PLACES[1]], ".0%")

# %% [markdown]
# The producer waits in both kernels. It is starved of room in one and simply ahead in the other, so its samples decide nothing.
# In your own kernel, go by where the consumers stand:
#
# - **At their MMAs.** The tensor cores are the limit, and the loop is well fed.
# - **At the wait for a full stage, with L2 and DRAM far from their peaks.** Too few bytes are in flight. Try more stages.
# - **At that wait, with either near its peak.** There are too many bytes. Try larger tiles, multicast, or a better order of tiles.
# - **At stores.** The epilogue is the limit. Try TMA for C, and a persistent grid.
#
# ## Specialization is not divergence
#
# The source has `if (warp < 8) consume(); else produce();`, which looks like [the branch that halves a kernel's speed](../sass/branches.ipynb).
# The profile seems to agree, since an instruction now has fewer threads than in rung 3, where all warps do the same.

# %% tags=["hide-input"]
WAYS = {"all warps alike": "hopper_pipelined", "specialised": "hopper_specialised"}
for profile in counters:
    table(
        readings(profile, BRANCHES, WAYS).round(2),
        "Threads and branches, over the whole launch.",
        source=profile,
        formats=",.7g",
    )
observed(
    "specialisation-lowers-threads-per-instruction",
    "Specialized, an instruction has at least one thread fewer on average.",
    lambda p: np.subtract(*readings(p, BRANCHES, WAYS).loc["threads an instruction"]),
    on=counters,
    at_least=1,
    unit="threads fewer",
)
observed(
    "specialisation-adds-no-divergence",
    "But no more branches diverge.",
    lambda p: np.subtract(*readings(p, BRANCHES, WAYS).loc["divergent"]),
    on=counters,
    equals=0,
)

# %% [markdown]
# Lanes diverge when they disagree *within* a warp, which must then run both ways in turn. Here whole warps disagree, and each has its own program counter.
# The average falls only because the producer's loop runs on one elected lane, while the other 31 have left. Nothing waits for them. Both kernels have one
# divergent branch in each thread block, as many as the `if` in which one thread sets up the barriers would give.
#
# ## Limits
#
# - The profiler runs one launch, with cold caches and a cool card. The times are from sustained runs.
# - *Busy* counts only the cycles in which an SM has work. The ladder's counts all, and so is a little lower.
# - We planted one fault. The other causes in the list follow from the ladder, and have no profile here.
# - The samples are sorted by our listing's addresses, so the figure shows the book's own profile alone.
