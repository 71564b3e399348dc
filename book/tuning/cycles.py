# %% [markdown]
# # Counting cycles without a GPU
#
# A listing says when each instruction may issue, and a dozen rates say how soon each pipe can take another. From those, `sass.estimate` works out a loop's cycles and what limits it, as llvm-mca does for a CPU.
# On {glue:text}`loop_count` loops that it was not fitted to, its median error against an H100 is {glue:text}`median_error`.
#
# ```{glue} estimated_against_counted
# ```

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import sass
from warpbook.notebook import (
    COLORS,
    Chapter,
    bars,
    color_key,
    diagrams,
    figure,
    glue,
    hypothesis,
    inferred,
    listing,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.tuning import banks, loops

chapter = Chapter("tuning")
codes = chapter.code("tuning/float_loops.cu", "tuning/integer_loops.cu")
code = next(iter(codes))  # the H100's
ESTIMATE = ["warps", "instructions", "cycles", "limit", "lower_bound"]


def timelines(name, warps, cycles, caption):
    if kernel := code.kernels.get(name):
        estimates = [sass.estimate(kernel, count) for count in warps]
        panels = [
            diagrams.issues(kernel, each, cycles, f"{each.cycles:.0f} cycles a trip")
            for each in estimates
        ]
        diagrams.show(panels, caption, source="Estimated, from the recorded listing.")


# %% [markdown]
# ## Four things can hold an instruction back
#
# [A scheduler](../basics/machine.ipynb) looks at its warps in every cycle, and issues the next instruction of one that is ready. The model does the same, with four rules.
#
# | An instruction waits | Until | The model knows it from |
# |---|---|---|
# | for its own warp's results | the last instruction's stall count has run out, and its scoreboards are free | [the control codes](../sass/primer.ipynb), and each pipe's latency |
# | for the issue slot | no other warp issues in that cycle | one instruction a cycle |
# | for its pipe | the pipe's last instruction has had its interval | [the measured rates](../sass/latency.ipynb) |
# | for its registers | their banks have given them | the register numbers |
#
# A loop that mostly waits by the first rule is limited by its *dependent chain*, and more warps will speed it up. By any other, more warps only queue.
#
# ## The chain, by hand
#
# This loop evaluates a polynomial by Horner's rule. Every step needs the last.

# %% tags=["remove-input"]
source("kernels/tuning/float_loops.cu", "horner")
listing(codes.main_loops(), "loop_horner")

# %% [markdown]
# Add up the stall counts before the branch: 1 + 3 + 3 + 1, then six FFMAs of 4, then 1. That is 33. A branch that is taken needs 10 cycles to fetch its target, whatever its stall count says. So one warp takes 43 cycles for a trip, and
# the scheduler has issued in only 12 of them.

# %%
if horner := code.kernels.get("loop_horner"):
    for warps in (1, 2, 4):
        print(sass.estimate(horner, warps=warps))

# %% [markdown]
# `cycles` is the time in which *each* warp makes one trip. A second warp fits into the gaps of the first, and is nearly free. Four warps would need 48 issue slots, yet the model says far more. We come back to that.

# %% tags=["remove-input"]
timelines(
    "loop_horner",
    (1, 2),
    44,
    "One warp, and two. The upper rows mark each issue, and the lower ones show which warp has each pipe. Point at a mark for its instruction.",
)

# %% [markdown]
# ## Pipes
#
# Behind the scheduler lie several execution units, the *pipes*. Each takes an instruction only so often. The compiler knows that, and spaces one warp's instructions with stall counts. It cannot know about the other warps, so there the hardware makes them wait.
#
# | Pipe | Runs | Interval on an H100 |
# |---|---|---|
# | FMA | `FFMA`, `FADD`, `FMUL` | 1 |
# | FMA-heavy, which is one half of it | `IMAD`, `IDP`, and FP16 arithmetic | 2 |
# | ALU | integer adds, logic, shifts, comparisons, minima, most packing | 2 |
# | FP64 | `DFMA` and its kin | 2 |
# | special-function | `MUFU`, `POPC`, most conversions | 8 |
# | load/store | shared and global memory, and shuffles | 4 for each wavefront, since four schedulers share it |
# | tensor | `HMMA.16816` and its kin | 6 |
#
# The next loop counts the bits that differ in eight words. It has only 23 instructions, but eight are `POPC`, and those take 8 × 8 = 64 cycles of their pipe. One warp is slower than that, since it also waits 17 cycles for a count that it adds at once.
# Four warps need 4 × 64 = 256 cycles, and nothing else matters any more.

# %% tags=["remove-input"]
listing(codes.main_loops(), "loop_hamming")
timelines(
    "loop_hamming",
    (1, 4),
    120,
    "One warp leaves gaps in the special-function pipe, and four fill it. A slow pipe has a short queue, so an instruction can issue before its pipe is free.",
)

# %% [markdown]
# ## Register banks
#
# [An earlier chapter](../sass/fma.ipynb) found an `FFMA` that took two cycles when it read three registers. Its hypothesis was that the even and the odd registers lie in two *banks*, each of which gives one register in a cycle. An operand
# marked `.reuse` is kept beside the pipe for the next instruction, and needs no bank.
#
# That predicts every case. Count the reads of the busier bank: `FFMA R0, R2, R3, R4` reads two even registers, and so takes two cycles. If the next reads two odd ones, each bank gives three in all, and the pair takes three cycles.
#
# The compiler chooses the registers, so we cannot write the experiment in CUDA. We compile a loop of 96 `FFMA`s, and then edit its machine code. The three sources are bytes 3, 4 and 8 of an
# instruction's 16, and bits 122 to 124 mark them for reuse. No `FFMA` reads what another writes, and each has a stall count of 1.

# %%
patterns = {reads.name: banks.counted_call(reads) for reads in banks.PATTERNS}
bank_runs = chapter.cycles("banks", list(patterns.values()))

# %% tags=["hide-input"]
bank_model = chapter.results("banks", ["pattern", "example", "cycles"])
by_pattern = bank_model.table.set_index("pattern").reindex(list(patterns))
PLAIN, ONE_BANK, _, THREE, TURNS, ALL_IN_ONE, SAME, REUSED, _ = patterns


def of_an_ffma(trips):
    """The first pattern takes one cycle for each, which tells the loop's upkeep from the rest."""
    return 1 + (trips - trips[PLAIN]) / banks.FFMAS


def counted(run):
    return of_an_ffma(pd.Series({name: run.cycles(call) for name, call in patterns.items()}))


columns = {"such as": by_pattern["example"].astype("string").str.extract(r", (.*?);")[0]}
columns["predicted"] = of_an_ffma(by_pattern["cycles"])
columns |= {run.label: counted(run) for run in bank_runs}
table(
    pd.DataFrame(columns).rename_axis("reads"),
    "Cycles for one FFMA, as predicted and as counted. RZ is the constant zero, and needs no bank.",
    source=[*bank_runs, bank_model],
    formats=".2f",
)
one_a_cycle = observed(
    "a-bank-gives-one-register-a-cycle",
    "Two registers of one bank take two cycles, and three take three, to within 5%.",
    lambda run: (
        (counted(run)[[ONE_BANK, THREE, ALL_IN_ONE]] / [2, 2, 3] - 1).abs().max(skipna=False)
    ),
    on=bank_runs,
    at_most=0.05,
    unit="% apart, at most",
)
in_turn = observed(
    "banks-work-ahead",
    "If the busier bank changes from one FFMA to the next, three registers take a cycle and a half.",
    lambda run: counted(run)[TURNS],
    on=bank_runs,
    at_least=1.4,
    at_most=1.6,
    unit="cycles",
)
reuse = observed(
    "reuse-restores-the-rate",
    "Reading the same register every time gains nothing. Marking it .reuse halves the cycles.",
    lambda run: counted(run)[SAME] / counted(run)[REUSED],
    on=bank_runs,
    at_least=1.9,
    at_most=2.1,
    unit="× the speed",
)
inferred(
    "registers-lie-in-two-banks",
    "Even and odd registers lie in two banks, each of which gives one in a cycle. An operand marked .reuse needs neither.",
    rests_on=[one_a_cycle, in_turn, reuse],
)

# %% [markdown]
# The hypothesis holds, with one correction: three registers need not take two cycles, since a bank can work ahead for the next instruction.
#
# That explains Horner's rule above. In `FFMA R3, R4, R57, R37` two sources are odd, as in all eight of the loop's `FFMA`s. The `FMUL` and the `ISETP` have one odd source each. One warp waits four cycles for each result anyway, and never notices. Four warps do: the odd bank must give 18 registers in a trip, and 4 × 18 is 72 cycles.
#
# ## The proof
#
# The model's few constants, such as the 10 cycles of a branch, were fitted to some 600 generated loops: chains, pairs and random mixes of instructions. Then it was frozen, and we timed
# other loops, which were written as anyone would write them. They are hashes, filters, softmax, GELU, divisions, scans, GEMM tiles and more. None touches global memory.
#
# One block runs, with 1, 2 or 4 warps for each scheduler. It makes 200 trips and then 600, and the difference of the SM's counter gives the cycles of a trip.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the loops", "code_prompt_hide": "Hide the loops"}
for file in ["tuning/timed_loop.cuh", *loops.FILES]:
    source(f"kernels/{file}")

# %%
calls = {
    (kernel.name, warps): loops.counted_call(kernel, warps)
    for kernel in loops.proof_loops()
    for warps in loops.WARPS
}
runs = chapter.cycles("loops", list(calls.values()))

# %% tags=["remove-cell"]
model = chapter.results("loops", ["kernel", *ESTIMATE])
found = model.table.set_index(["kernel", "warps"]).reindex(list(calls))
found["counted"] = [runs[0].cycles(call) for call in calls.values()]
found["error"] = found["cycles"] / found["counted"] - 1
missed = found["error"].abs()

fig, [[left, right]] = figure(1, 2, height=3.5)
for warps, color in zip(loops.WARPS, ("step", "peer", "ours"), strict=True):
    some = found.xs(warps, level=1)
    look = {"color": COLORS[color], "label": f"{warps} warp{'s' * (warps > 1)} a scheduler"}
    left.scatter(some["counted"], some["cycles"], s=14, **look)
    right.step(100 * np.sort(some["error"].abs()), np.linspace(0, 100, len(some) + 1)[1:], **look)
ends = np.array([25, 1500])
left.fill_between(ends, 0.8 * ends, 1.2 * ends, color=COLORS["muted"], alpha=0.2, linewidth=0)
left.set(xscale="log", yscale="log", xlabel="cycles a trip, counted on an H100", ylabel="estimated")
for axis in (left.xaxis, left.yaxis):
    axis.set_ticks([30, 100, 300, 1000], [30, 100, 300, "1,000"])
left.minorticks_off()
right.set(
    xlabel="error, in % (smaller is better)", ylabel="% of the loops within it", xlim=(0, None)
)
right.grid()
right.legend(loc="lower right")
show(
    fig,
    "The model against the card. Each dot is one loop at one number of warps, and the gray band is 20% either way.",
    source=[runs[0], model],
    key="estimated_against_counted",
)
glue("loop_count", len(calls) // len(loops.WARPS))
glue("median_error", missed.median(skipna=False), ".1%")

# %% [markdown]
# The figure at the top of this page shows every one of them. In short:

# %% tags=["hide-input"]
close = (missed <= 0.2).astype(float).where(missed.notna())
summary = {
    "median error": missed.groupby(level=1).median(),
    "within 20%": close.groupby(level=1).mean(),
    "largest error": missed.groupby(level=1).max(),
}
table(
    pd.DataFrame(summary).rename_axis("warps a scheduler"),
    "The model's error.",
    source=[runs[0], model],
    formats=".1%",
)
observed(
    "the-median-error-is-small",
    "At each number of warps, the median error is under 7%.",
    summary["median error"].max(skipna=False),
    on=runs[0],
    at_most=0.07,
    unit="%, at most",
)
observed(
    "few-loops-are-far-off",
    "At each, at least 85% of the loops are within 20%.",
    summary["within 20%"].min(skipna=False),
    on=runs[0],
    at_least=0.85,
    unit="%, at least",
)

# %% [markdown]
# ### Where it misses

# %% tags=["remove-input"]
worst = found.loc[missed.dropna().nlargest(10).index, ["limit", "cycles", "counted", "error"]]
table(
    worst.rename(columns={"cycles": "estimated"})
    .rename(index=lambda name: name.removeprefix("loop_"), level=0)
    .rename_axis(["loop", "warps"]),
    "The ten largest errors.",
    source=[runs[0], model],
    formats={"estimated": ".0f", "counted": ".0f", "error": "+.0%"},
)

# %% [markdown]
# Most errors are on the low side, as one expects of a model that leaves things out. Two kinds of loop stand out.
#
# - **Divisions and square roots** are too fast in the model. Each has a branch around its slow path, and instructions that bring the lanes together again. We fitted only a loop's own closing branch, and these seem to cost more.
# - **Short bursts of shared loads,** as in `stencil` and `ldmatrix_and_mma`, are too slow in it. The model gives each scheduler a fixed quarter of shared memory. Real schedulers drift apart, and one can have it all while the others compute.
#
# Those causes are our guesses. We left the model as it was, since mending it on these loops would leave nothing to test it on.
#
# ## Cards that we do not have
#
# The control codes are in the listing for every target. The rates are not, so for other cards the model takes NVIDIA's published throughputs, and keeps the H100's latencies. Nothing below was measured by us: it is **estimated**.
#
# ### The L4's kernels
#
# [The L4 study](../gemm/sweep.ipynb) published the cycles of its GEMMs, so there we can compare. These loops load from global memory, which the model cannot time. It takes every load to hit in L1, and so gives only a *lower bound*.
# We emulate one block of our replica of each kernel, which tells the model its bank conflicts and its trips. Then
#
# > cycles = trips of all warps / (58 SMs × 4 schedulers) × cycles for one warp's trip.

# %% tags=["hide-input"]
BATCH, SCHEDULERS = 4, 58 * 4
estimated = chapter.results("l4", ["variant", "n", "warp_trips", *ESTIMATE])
cited = chapter.published("gemm/l4", ["variant", "n", "cycles"])
l4 = estimated.table.astype({"variant": object}).merge(
    cited.table, on=["variant", "n"], suffixes=("", " cited")
)
l4["least"] = BATCH * l4["warp_trips"] / SCHEDULERS * l4["cycles"] / l4["warps"]
l4 = l4.set_index("variant")
share = l4["least"] / l4["cycles cited"]
fig, [[ax]] = figure(height=5.2)
label = "thousands of cycles on an L4, for four GEMMs of 1024³"
bars(ax, l4["cycles cited"] / 1e3, "peer", label=label, better="shorter")
ax.barh(range(len(l4)), l4["least"] / 1e3, height=0.35, color=COLORS["ours"])
color_key(fig, {"peer": "cited: their kernel on an L4", "ours": "estimated: our lower bound"})
show(fig, "The main loop's lower bound, inside the published time.", source=[estimated, cited])
glue("l4_share", share.median(), ".0%")
observed(
    "the-bound-holds-for-the-l4",
    "No estimate is above the cited cycles.",
    share.max(),
    on=estimated,
    at_most=1,
    unit="% of them, at most",
)
observed(
    "shared-memory-limits-the-l4-kernels",
    "For most of the kernels, the model's limit is the load/store pipe.",
    (l4["limit"] == "load/store pipe").mean(),
    on=estimated,
    at_least=0.75,
    unit="% of them",
)

# %% [markdown]
# The bound comes to {glue:text}`l4_share` of the published cycles at the median, and it names the limit that their profiles show: the path through L1 and shared memory, and not the tensor cores. It is far off for
# `int4_k64_trans`, whose time goes to [uncoalesced global loads](../gemm/audit.ipynb). That is what a lower bound leaves out.
#
# ### FP4 attention on SM120
#
# [Our attention kernel](../attention/building.ipynb) has never been timed on the card that it was written for. At an RTX 5090's published rates, a block-scaled MMA takes the tensor pipe for 16 cycles.

# %% tags=["hide-input"]
sm120 = chapter.results("sm120", ["part", "busy", *ESTIMATE])
busy = sm120.table.pivot(index="part", columns="warps", values="busy")
busy = busy[busy.max(axis=1) >= 0.1].sort_values(list(busy.columns), ascending=False)
trips = sm120.table.groupby("warps")["cycles"].first()
table(
    busy.rename(
        columns=lambda warps: f"{warps} a scheduler: {trips[warps]:,.0f} cycles"
    ).rename_axis(None),
    "Estimated for sm_120a: the least cycles of a trip of the main loop, by its warps, and the share of them for which each part works.",
    source=sm120,
    formats=".0%",
)
glue("sm120_tensor", busy.max(axis=1).get("tensor pipe", np.nan), ".0%")
hypothesis(
    "sm120-attention-follows-the-model",
    "On an RTX 5090, the main loop takes at most a quarter more cycles than this estimate.",
    experiment="run `warpbook run attention` on that card, and divide its cycles by the trips.",
)

# %% [markdown]
# Its registers leave room for two warps on a scheduler. Those are too few to fill any pipe, so the tensor cores would work for {glue:text}`sm120_tensor` of the time at best. The rest goes to the softmax between the two GEMMs.
#
# ## Exercises
#
# 1. A loop has 8 `MUFU`s, 40 `FFMA`s that all reuse two operands, and 12 `LOP3`s. With many warps, how many cycles does each warp's trip take, and what limits it?
# 2. How many cycles does `FFMA R1, R4, R6, R8` take in a long row of its like? And with `R6.reuse`?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
def by_the_model(lines, warps=8):
    text = "\n".join(f"[B------:R-:W-:-:S01] {line} ;" for line in lines)
    (kernel,) = sass.parse(f"code for sm_90\n{text}")
    return sass.estimate(kernel, warps).cycles / warps


group = ["MUFU.EX2 R0, R1"] + ["FFMA R2, R3, R4.reuse, R5.reuse"] * 5
observed(
    "eight-mufus-limit-that-loop",
    "1. The issue slot needs 60 cycles, the FMA pipe 40 and the ALU 24. The special-function pipe needs 64, and sets the time.",
    by_the_model(group * 8 + ["LOP3.LUT R6, R7, 0x1, RZ, 0xc0, !PT"] * 12, 16),
    at_least=63,
    at_most=68,
    unit="cycles",
)
observed(
    "three-even-registers-take-three",
    "2. Three, since all its sources are even. With one kept for reuse, two.",
    [round(by_the_model([f"FFMA R1, R4, {b}, R8"] * 96) / 96) for b in ("R6", "R6.reuse")]
    == [3, 2],
)

# %% [markdown]
# ## Limits
#
# - It models one scheduler, and takes the SM's other three to do the same. Warps with different jobs, such as a producer and its consumers, are beyond it.
# - It has no caches, for data or for instructions. A loop of thousands of instructions can be slower than it says.
# - A listing does not say which way a branch goes, or which banks of shared memory an access hits. [The guide](../guide/cycles.md) says what the model assumes, and how an emulated launch tells it.
# - It is proved for `mma.sync`, and not for `wgmma`.
# - The timed loops' results are not checked, since only their instructions matter. A test counts those on the emulator.
