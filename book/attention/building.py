# %% [markdown]
# # Building the attention kernel
#
# One kernel does both GEMMs of attention in FP4, and for SM120 its main loop spends about
# {glue:text}`last_per_product` instructions on each MMA, down from {glue:text}`first_per_product` for the
# same work in the first version. On an H100, which has to do every one of those MMAs [in software](inside.ipynb), the same
# source runs at {glue:text}`of_flash` of the speed of FlashAttention-2, quantization included. Four bits have their price: its output is
# off by {glue:text}`../hopper/attention.ipynb::nvfp4_error:s`, as [the table of every path](../hopper/attention.ipynb#every-path) shows.
#
# ```{glue} steps
# ```
#
# ```{note}
# We have no SM120 card. Its code is **emulated here, which checks its results and gives no time**. The H100's times
# include the cost of the software MMA, and say nothing about k32 against k64 on SM120. If you have the card,
# `warpbook run attention` supplies that run.
# ```

# %% tags=["parameters"]
length = 8192  # tokens in the race with the peers; the steps are timed at half as many

# %% tags=["hide-input"]
import functools
import itertools

import numpy as np
import pandas as pd

from warpbook import InputError, SetupError, sass
from warpbook.measure import Call, Contender
from warpbook.notebook import (
    Chapter,
    bars,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    grid,
    hypothesis,
    inferred,
    observed,
    run_bars,
    sass_diff,
    show,
    source,
    table,
)
from warpbook.studies.attention import emulated, peers, pictures
from warpbook.studies.attention.borrowed import numpy_dtype, probe
from warpbook.studies.attention.cases import attention_case
from warpbook.studies.attention.whole_head import gpu

if length < 1024:
    raise InputError(f"length must be at least 1024, not {length}.")
chapter = Chapter("attention")
codes = chapter.code("attention/steps.cu", "attention/attention.cu")
loops = codes.main_loops()
native = loops.about("sm_120a").of("attention_k32", "attention_tuned")
BF16, IMP = numpy_dtype("bfloat16"), "The imp inference engine, on an RTX 5090,"

# %% [markdown]
# ## The question, and a prediction
#
# The loop is [FlashAttention's](flash.ipynb): for 64 keys at a time, the scores S = Q·Kᵀ, an online softmax
# that turns them into probabilities P, and then P·V. Now both GEMMs are in FP4.
#
# With 128 channels and k64, that is about one MMA for each score that a lane holds. The compiler
# [spaces those MMAs](forms.ipynb) about 16 cycles apart, and a warp's scheduler issues one instruction a
# cycle. So everything else that a score needs has to fit in well under 16 instructions. The fewer,
# the easier they hide behind another warp's MMAs. We predict that loads can be made to cost little, and
# that the softmax will be what is left.
#
# ## The design
#
# It follows SageAttention3 ([arXiv 2505.11594](https://arxiv.org/abs/2505.11594)). A **pre-pass**
# quantizes Q, K and V once. First it *smooths* them: it subtracts the mean of all keys, which the
# softmax [does not notice](int8.ipynb#outlier-channels), and the mean of each 128 queries, which it does. That mean times each key is
# a *correction*, computed on 16-bit tensor cores, and the first GEMM's accumulators start from it.
#
# Those means, and the tensor scales, are taken over all tokens. Under a causal mask that lets later tokens move earlier outputs, so a model should not use this kernel as it is. We first make its loop fast, and
# [then mend that](causal.ipynb).
#
# The probabilities must be quantized on the spot, and the two GEMMs do not fit together. An MMA gives a lane two neighboring columns of eight, so four MMAs of Q·Kᵀ leave lane 0 with the scores of columns 0, 1, 8, 9, 16, 17, 24 and 25.
# But as [an operand in FP4](inside.ipynb), P·V wants keys 0 to 7 from it, in one register. Fetching those from other lanes would take shuffles for every score.
#
# Nothing says, though, that column 8 must be key 8. The pre-pass stores keys 0 to 7 in rows 0, 1, 8, 9, 16, 17, 24 and 25 of the tile:

# %% tags=["remove-input"]
diagrams.show(
    pictures.order_of_keys(),
    "The keys whose scores each lane of a quad holds after four MMAs. Keys of one color must go into one register of P.",
)
source("kernels/attention/packed_tiles.cuh", "row_of")

# %% [markdown]
# So no score ever leaves its lane. Probabilities are scaled in **two levels**: each row's largest is raised to
# the top of the format's range (448 × 6 = 2688 in NVFP4), and then each block gets its own scale. [The next chapter](accuracy.ipynb)
# measures what each of these ideas is worth. One tile of keys is then:

# %% tags=["remove-input"]
source("kernels/attention/online_softmax.cuh", "add_tile")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the first GEMM and the loop", "code_prompt_hide": "Hide the first GEMM and the loop"}
source("kernels/attention/fused.cuh", "find_scores", "attend")

# %% [markdown]
# ## The experiment
#
# Each step turns one compile-time switch in that source. For each we read the main loop for sm_120a,
# and time the whole call through the software MMA. A card that has the instructions times them too.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the switches", "code_prompt_hide": "Hide the switches"}
source("kernels/attention/steps.cu")

# %%
STEPS = {  # the kernel: its label, its format, and the rows that a warp takes
    "k32": ("1. k32, plain loads", "mxfp4", 16),
    "k64": ("2. k64", "mxfp4", 16),
    "nvfp4": ("3. NVFP4", "nvfp4", 16),
    "ldmatrix": ("4. ldmatrix", "nvfp4", 16),
    "padded": ("5. padded rows", "nvfp4", 16),
    "buffered": ("6. cp.async, two buffers", "nvfp4", 16),
    "swizzled": ("7. swizzled rows", "nvfp4", 16),
    "tall": ("8. 32 rows a warp", "nvfp4", 32),
    "folded": ("9. scale in the exponent", "nvfp4", 32),
    "tuned": ("10. rescale when needed", "nvfp4", 32),
}


# %% tags=["hide-input"]
def launcher(step, format=None, causal=False, portable=True):
    _, own_format, rows = STEPS[step]
    file = "attention/attention.cu" if step == "tuned" else "attention/steps.cu"
    tuning = gpu.Tuning(file, f"attention_{step}", 128 // rows * 32, portable)
    return functools.partial(
        gpu.attention, causal=causal, format=format or own_format, tuning=tuning
    )


def both_ways(software_name, native_name, step, **options):
    def on_instructions(*x):
        if not probe.passes(chapter.device):
            raise SetupError("This card's instructions disagree with their software versions.")
        return [launcher(step, portable=False, **options)(*x)]

    answer = options.get("format", STEPS[step][1])
    sm120 = {"min_capability": (12, 0), "max_capability": (12, 9)}
    return [
        Contender(software_name, lambda *x: [launcher(step, **options)(*x)], answer=answer),
        Contender(native_name, on_instructions, answer=answer, **sm120),
    ]


# %% [markdown]
# Before it is timed, every element of a contender's output must lie within a
# [derived bound](../guide/attention.md#the-bound) of a NumPy reference that quantizes the same way. The
# reference is slow, so it runs on one head. The other heads differ from that one by random signs,
# which change the answer only in its signs.


# %%
steps = [contender for s in STEPS for contender in both_ways(s, f"{s} native", s)]
ladder = attention_case("nvfp4", (2, 16, length // 2, 128), False, steps)
runs = chapter.measure("steps", [ladder])

# %% [markdown]
# Nsight Compute counts how many passes (*wavefronts*) shared memory needed, and how many it would have
# needed with no bank conflict.


# %% tags=["hide-input"]
def small():
    return list(np.random.default_rng().standard_normal((3, 8, 1024, 128), np.float32).astype(BF16))


PASSES = ["memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"]
calls = [Call(f"attention_{step}", launcher(step), small) for step in STEPS]
counters = chapter.counters("wavefronts", calls, PASSES)


def conflicts(profile, step):
    actual, ideal = (profile.value(f"attention_{step}", metric) for metric in PASSES)
    return actual / ideal


# %% [markdown]
# No profiler can count them for SM120's own code. [The emulator](../emulator/running.ipynb) can, by executing it on the CPU.

# %% tags=["hide-input"]
CHECKED = ["values", "within_bound", "block_scaled_mmas"]
each_step = chapter.results(
    "emulated_steps", ["arch", "step", *CHECKED, "wavefronts", "ideal_wavefronts"]
)
by_step = each_step.table.set_index(["arch", "step"])


def emulated_conflicts(arch, step):
    return (by_step["wavefronts"] / by_step["ideal_wavefronts"]).get((arch, step), np.nan)


# %% [markdown]
# In the SASS we count what one trip of the loop issues. We leave out the `NOP`s that only wait
# between MMAs. In the last step, we weigh a branch by how often random input takes it.


# %% tags=["hide-input"]
def issued(code, step, skipping=True):
    loop = code.kernel(f"attention_{step}").instructions
    skipped = set()
    for n, instruction in enumerate(loop if skipping else []):
        if instruction.opcode == "BRA" and (instruction.target or 0) > n:
            jumped = range(n + 1, instruction.target)
            if any(loop[i].opcode == "FMUL" for i in jumped):
                skipped |= {*jumped}
    return [i for n, i in enumerate(loop) if n not in skipped and i.opcode != "NOP"]


def per_product(code, step, skipping=True):
    """Instructions for each 16x8x64 of the GEMMs, which takes one OMMA or two QMMAs."""
    if f"attention_{step}" not in code.kernels:
        return np.nan
    mix = sass.mix(issued(code, step, skipping))
    return mix.total() / (mix["OMMA"] + mix["QMMA"] / 2 + mix["HMMA"] / 4)


# On random input, tile n holds a row's largest score so far with a chance of 1 / n.
rising = np.mean(1 - (1 - 1 / np.arange(1, length // 2 // 64 + 1)) ** 16)


def on_average(code, step):
    return rising * per_product(code, step, False) + (1 - rising) * per_product(code, step)


# %% tags=["remove-cell"]
sm120, LABELS = loops["sm_120a"], [label for label, _, _ in STEPS.values()]
counts = pd.Series([on_average(sm120, step) for step in STEPS], LABELS)
timings = [
    (run, way, dict(zip([step + suffix for step in STEPS], LABELS, strict=True)))
    for run in runs
    for way, suffix in [("through the software MMA", ""), ("native", " native")]
    if not suffix or any(run.us(ladder.name, step + suffix) > 0 for step in STEPS)
]
colors = ["step"] * (len(STEPS) - 1) + ["ours"]
fig, (counted, *timed) = grid(1 + len(timings), height=3.9, sharey=True)
bars(
    counted,
    counts,
    colors,
    format_spec=".1f",
    label="instructions for each k64 MMA",
    better="shorter",
)
counted.set(title="sm_120a, read from the listing")
for ax, (run, way, labels) in zip(timed, timings, strict=True):
    run_bars(ax, run, ladder.name, labels, colors)
    ax.set(title=way)
color_key(fig, {"step": "a step", "ours": "the last step"})
caption = f"Ten steps, at {ladder.name.split()[1]} (batch, heads, tokens, channels)."
show(fig, caption, source=[sm120, *runs], key="steps")
glue("rising", rising, ".0%")
glue("first_per_product", counts.iloc[0], ".0f")
glue("last_per_product", counts.iloc[-1], ".1f")
glue("rescaling_per_product", per_product(sm120, "tuned", skipping=False), ".1f")


def gain(run, step):
    before = list(STEPS)[list(STEPS).index(step) - 1]
    return run.speedup(ladder.name, step, before)


def show_step(step, watch):
    """The diff of the main loops, and the figures before and after."""
    pair = next(pair for pair in itertools.pairwise(STEPS) if pair[1] == step)
    sass_diff(loops, *(f"attention_{s}" for s in pair), watch, only_watched=True)
    columns = {"sm_120a: instructions an MMA": [on_average(sm120, s) for s in pair]}
    formats = dict.fromkeys(columns, ".1f")
    columns["sm_120a, emulated: wavefronts over ideal"] = [
        emulated_conflicts("sm_120a", s) for s in pair
    ]
    for profile in counters:
        columns[f"{profile.label}: wavefronts over ideal"] = [conflicts(profile, s) for s in pair]
    for run, way, labels in timings:
        names = dict(zip(STEPS, labels, strict=True))
        columns[f"{run.label}, {way}: ms"] = [run.us(ladder.name, names[s]) / 1000 for s in pair]
    frame = pd.DataFrame(columns, [STEPS[s][0] for s in pair])
    formats = dict.fromkeys(columns, ".2f") | formats
    table(
        frame,
        "Times through the software MMA include its unpacking.",
        source=[*runs, each_step],
        formats=formats,
    )


# %% [markdown]
# ## Steps 1 and 2: from k32 to k64
#
# The first version copies each tile to shared memory with plain loads, waits, and multiplies at k32. That
# form wants a byte for each code, so every register of codes has to be spread over two. At k64 the
# packed codes go straight in, and half as many MMAs do the work.

# %% tags=["remove-input"]
show_step("k64", ["QMMA.SF", "OMMA.SF", "HMMA", "LOP3", "SHF"])

# %% [markdown]
# The H100's gain here is only that of the spreading. Its software MMA does the same bfloat16 work for both.
#
# ## Step 3: NVFP4
#
# Blocks of 16 with E4M3 scales are [more accurate](accuracy.ipynb). The MMA is another `OMMA`. But a
# block's scale is no longer a power of two, so finding it takes an exponential and a logarithm (`MUFU`).

# %% tags=["remove-input"]
source("kernels/attention/softmax.cuh", "probability_scale")
show_step("nvfp4", ["OMMA.E8", "OMMA.UE4M3", "MUFU", "SHFL"])

# %% [markdown]
# ## Step 4: ldmatrix
#
# `ldmatrix` (`LDSM`) was made for 16-bit values, but it only moves words. Four lanes get the four words of
# a row, which is just the layout of FP4 operands. One instruction replaces four loads.

# %% tags=["remove-input"]
show_step("ldmatrix", ["LDS", "LDSM"])

# %% [markdown]
# ## Step 5: padded rows
#
# Our rows are 8 words long, so rows 0 and 4 lie in
# [the same banks](../basics/memory.ipynb), and every `ldmatrix` takes twice the wavefronts
# that it should. The usual cure is to pad the rows, here to 12 words. Only the addresses change.

# %% tags=["remove-input"]
show_step("padded", ["LDSM", "STS"])

# %% [markdown]
# The loads' conflicts are gone, and the H100 hardly notices: it is busy unpacking. On SM120 the same
# loads feed a much shorter loop, so there it may matter more.

# %% tags=["hide-input"]
observed(
    "padding-gains-little-through-the-twin",
    "Through the software MMA, padding changes the time by under 3%.",
    lambda run: abs(gain(run, "padded") - 1),
    on=runs,
    at_most=0.03,
    unit="% apart",
)
hypothesis(
    "padding-on-sm120",
    "With the instructions, padding gains more than it does through the software MMA, but less than in a kernel with longer rows, whose conflicts are worse than twofold.",
    experiment="run `warpbook run attention` on an SM120 card, and compare steps 4 and 5.",
    public="padding the rows of shared memory makes attention 1.54 times as fast.",
    source=IMP,
    verdict="open",
)

# %% [markdown]
# ## Step 6: cp.async and two buffers
#
# So far all warps wait while a tile comes from memory. `cp.async` (`LDGSTS`) copies without passing
# through registers, and without waiting. With two buffers, the next tile arrives while this one is
# used, and one barrier is enough.

# %% tags=["remove-input"]
show_step("buffered", ["LDG", "STS", "LDGSTS", "BAR"])

# %% tags=["hide-input"]
observed(
    "buffering-gains-through-the-twin",
    "Through the software MMA, cp.async with two buffers gains over 10%.",
    lambda run: gain(run, "buffered"),
    on=runs,
    at_least=1.1,
    unit="× the speed",
)
hypothesis(
    "buffering-on-sm120",
    "It gains at least as much with the instructions, where there is less work to wait behind.",
    experiment="run `warpbook run attention` on an SM120 card, and compare steps 5 and 6.",
    public="double-buffered cp.async gains 12% in attention.",
    source=IMP,
    verdict="open",
)

# %% [markdown]
# ## Step 7: swizzled rows
#
# Step 6 was faster, but look at its wavefronts. `cp.async` is slow to scatter a line of global memory over
# padded rows. A *swizzle* avoids both conflicts: rows keep their length, and in every second group of
# four their halves change places. It also needs less shared memory.

# %% tags=["remove-input"]
source("kernels/attention/tile_mma.cuh", "Stage")
show_step("swizzled", ["LDSM", "LDGSTS", "LOP3"])

# %% tags=["hide-input"]
observed(
    "padding-hurts-cp-async",
    "With padded rows, cp.async takes more excess wavefronts than plain stores do.",
    lambda profile: conflicts(profile, "buffered") - conflicts(profile, "padded"),
    on=counters,
    at_least=0.05,
    unit="% more",
)
observed(
    "swizzle-halves-the-excess",
    "The swizzle removes over half of those.",
    lambda profile: (conflicts(profile, "swizzled") - 1) / (conflicts(profile, "buffered") - 1),
    on=counters,
    at_most=0.5,
    unit="% are left",
)

# %% [markdown]
# Why only "over half"? By the addresses, the swizzle should leave no conflict at all. The emulator agrees, for SM120 and for the H100's
# code alike. The rest of the excess, here and in steps 8 and 9, is the profiler's. In the builds of steps 6 to 9, the compiler happens to guard a
# partial copy with the predicate register `P0`, and Nsight Compute [miscounts a copy that names that register](../emulator/running.ipynb#where-the-counts-differ).
# In step 10 the same copies, with the same addresses, have other predicates, and the excess is gone.

# %% tags=["hide-input"]
observed(
    "swizzle-leaves-no-conflict",
    "Emulated, steps 7 to 10 take exactly the ideal number of wavefronts, for sm_120a and for sm_90a.",
    np.max([emulated_conflicts(a, s) for a in ("sm_120a", "sm_90a") for s in list(STEPS)[6:]]),
    on=each_step,
    equals=1,
)

# %% [markdown]
# ## Step 8: 32 rows a warp
#
# Every warp loads all of K and V. If it takes 32 rows of Q in place of 16, each load serves two MMAs.
# The loop is twice as long for twice the work, and the kernel now needs nearly all of a thread's 255
# registers. For the software MMA this is the largest step, since it halves the unpacking too.

# %% tags=["remove-input"]
show_step("tall", ["OMMA", "LDSM", "LDS", "LDGSTS"])

# %% [markdown]
# ## Step 9: the scale goes into the exponent
#
# The loads are now few, and the commonest instruction is `FMUL`. A third of them divide each probability by its block's
# scale. But a probability is a power of two, 2^(logit − maximum), so subtracting the scale's logarithm does
# the same. That joins a subtraction that was there already.

# %% tags=["remove-input"]
source("kernels/attention/softmax.cuh", "quantize_probabilities")
show_step("folded", ["FMUL", "FFMA", "MUFU", "F2FP"])

# %% [markdown]
# SM120's loop is shorter, and yet the H100 is *slower*. The software MMA is out of registers here, so that a
# small change can move the compiler's whole schedule; we have not traced this one further. The step stays,
# since SM120 is what the kernel is for.

# %% tags=["hide-input"]
observed(
    "folding-slows-the-twin",
    "Through the software MMA, this step is a loss.",
    lambda run: gain(run, "folded"),
    on=runs,
    at_most=0.99,
    unit="× the speed",
)

# %% [markdown]
# ## Step 10: rescale only when needed
#
# The other `FMUL`s scale the whole output down, in case a row's maximum has risen. The more tiles
# have passed, the likelier it is that none has, and the factor is exactly one. A vote lets the warp skip them. Unlike [lazy rescaling](flash.ipynb), it allows no slack, since the largest probability is already at the top of the format's range. So the
# result is the same to the bit. Here `to_tile` is always 1: it is there for [the library's kernel](causal.ipynb), which has this same loop.

# %% tags=["remove-input"]
source("kernels/attention/online_softmax.cuh", "update_row_max")
show_step("tuned", ["VOTE", "BRA", "FMUL"])

# %% [markdown]
# On random input of this length, 16 rows need it on {glue:text}`rising` of their trips, and less often on
# longer input. A trip that rescales everything takes {glue:text}`rescaling_per_product` instructions an MMA.
# Here is one that rescales nothing, with the instructions and with the software MMA:

# %% tags=["hide-input"]
WORK = {
    "MMAs": ["OMMA", "HMMA"],
    "maxima": ["FMNMX"],
    "exponentials": ["FFMA", "MUFU"],
    "rounding to FP4 by cvt": ["F2FP"],
    "loads": ["LDS", "LDSM", "LDGSTS"],
    "bits and 16-bit multiplies": ["LOP3", "SHF", "PRMT", "IMAD", "HMUL2", "HFMA2", "HMNMX2"],
}
tuned, shares = [loops[arch] for arch in ("sm_120a", "sm_90a")], {}
for code in (code for code in tuned if "attention_tuned" in code.kernels):
    mix, whole = sass.mix(issued(code, "tuned")), per_product(code, "tuned")
    parts = {
        name: sum(mix[o] for o in opcodes) / mix.total() * whole for name, opcodes in WORK.items()
    }
    shares[code.label] = parts | {"the rest": whole - sum(parts.values()), "all": whole}
table(
    pd.DataFrame(shares),
    "Instructions for each k64 MMA, on a trip that does not rescale. sm_90a has the software MMA.",
    source=tuned,
    formats=".1f",
)

observed(
    "attention-loop-is-native",
    "For sm_120a, the tuned loop has 32 OMMA.SF for Q·Kᵀ, 32 for P·V and two for the row sums, and no HMMA, spill or store.",
    lambda code: (
        (
            code.count("attention_tuned", "HMMA", "STL", "LDL", "STS", "STG"),
            len(code.find("attention_tuned", "OMMA.SF")),
        )
        == (0, 66)
    ),
    on=native,
)
observed(
    "tuned-attention-is-conflict-free",
    "In the tuned kernel, shared memory takes the ideal number of wavefronts, to within 1%.",
    lambda profile: conflicts(profile, "tuned"),
    on=counters,
    at_most=1.01,
    unit="× the ideal",
)
observed(
    "tuning-cuts-the-instructions",
    "From step 3, the first in NVFP4, tuning cuts the instructions for each MMA by over 15%, even on a trip that rescales.",
    lambda code: per_product(code, "tuned", skipping=False) / per_product(code, "nvfp4"),
    on=native,
    at_most=0.85,
    unit="% are left",
)
fits = observed(
    "tuned-attention-fits-its-slots",
    "The tuned loop needs under 11, even on a trip that rescales.",
    lambda code: per_product(code, "tuned", skipping=False),
    on=native,
    at_most=11,
    unit="instructions an MMA",
)
inferred(
    "issue-is-not-the-limit-on-sm120",
    "On SM120 the scheduler has slots to spare. The speed will depend on how well one warp's softmax overlaps another's MMAs.",
    rests_on=[fits],
)

# %% [markdown]
# The prediction held for SM120: what is left is mostly the softmax. The software MMA has four MMAs for each one,
# and its unpacking outweighs everything else.
#
# ## Against the peers
#
# The peers are PyTorch's two fastest kernels, in bfloat16. Ours starts from the same bfloat16 tensors, and
# its pre-pass counts. The race shows that all but the instruction itself works at full size. On an H100, do not choose
# this kernel: [the one on FP8 tensor cores](../hopper/attention.ipynb) takes MXFP4 too, and is far faster.


# %%
def race(*shape, causal=False):
    ours = both_ways("portable", "native", "tuned", causal=causal)
    ours += both_ways("portable mxfp4", "native mxfp4", "tuned", causal=causal, format="mxfp4")
    return attention_case("nvfp4", shape, causal, [*ours, *peers.contenders(causal)])


races = [
    race(2, 16, length, 128),
    race(2, 16, length, 128, causal=True),
    race(2, 32, length // 2, 64, causal=True),
    race(4, 32, length // 8, 128, causal=True),
]
against = chapter.measure("peers", races)

# %% tags=["hide-input"]
NAMES = {
    "native": "NVFP4, native",
    "native mxfp4": "MXFP4, native",
    "portable": "NVFP4, software MMA",
    "portable mxfp4": "MXFP4, software MMA",
    "flash2": "FlashAttention-2, bf16",
    "cudnn": "cuDNN, bf16",
}
fig, axes = figure(2 * len(against), 2, height=2.6, sharey=True)
for ax, (run, each) in zip(axes.flat, itertools.product(against, races), strict=True):
    colors = ["ours"] * 4 + ["peer"] * 2
    run_bars(ax, run, each.name, NAMES, colors, unit="TFLOP/s", work=each.operations / 1e6)
    ax.set(title=each.name.removeprefix("nvfp4 "))
color_key(fig, {"ours": "ours, in FP4", "peer": "a peer"})
caption = "Both GEMMs' operations a second, by batch, heads, tokens and channels. A causal case counts half."
show(fig, caption, source=against)

FULL, CAUSAL = (each.name for each in races[:2])
glue("of_flash", against.book.speedup(FULL, "portable", "flash2"), ".0%")
observed(
    "twin-reaches-half-of-flash",
    "At the long length, causal or not, NVFP4 through the software MMA has over half the speed of FlashAttention-2.",
    lambda run: np.min([run.speedup(name, "portable", "flash2") for name in (FULL, CAUSAL)]),
    on=against,
    at_least=0.5,
    unit="× the speed",
)
observed(
    "twin-loses-to-bf16",
    "On a card with no FP4, both peers are faster in every case.",
    lambda run: np.max(
        [run.speedup(c.name, "portable", p) for c in races for p in ("flash2", "cudnn")]
    ),
    on=against,
    at_most=1,
    unit="× the speed",
)
hypothesis(
    "native-beats-bf16",
    "On SM120, at the long length, the kernel is more than twice as fast as either peer.",
    experiment="run `warpbook run attention` on an SM120 card, and read the native bars above.",
)

# %% [markdown]
# ## SM120's own code, emulated
#
# Everything timed above went through the software MMA. The code that an SM120 card would run is another listing, with `OMMA` in it, and a
# wrong lane or selector there would show on no H100. So we execute it in the emulator, through the same launch code, and hold
# it to the same bound as on a GPU.
#
# This cell does that now, for the kernel as it stands in `kernels/`. If you change the kernel, run the cell again: it needs no GPU.

# %%
now = chapter.emulate(
    "sm_120a", lambda card: [emulated.attend(card, "nvfp4", 64, "bfloat16", causal=True)]
)

# %% tags=["hide-input"]
for_sm120 = each_step.table.query("arch != 'sm_90a'")
totals = for_sm120.assign(launches=1).groupby("arch")[["launches", *CHECKED]].sum()
table(
    totals.set_axis(["cases", "outputs", "within the bound", "block-scaled MMAs"], axis=1),
    "The ten steps, on 130 queries and 333 keys.",
    source=each_step,
    formats=",.0f",
)


def share_within(rows):
    """Only a launch that issued block-scaled MMAs counts."""
    if rows.empty:
        return np.nan
    return (rows["within_bound"] * (rows["block_scaled_mmas"] > 0)).sum() / rows["values"].sum()


observed(
    "native-attention-is-within-the-bound",
    "Emulated for sm_120a and sm_121a, every output of every step lies within the bound.",
    share_within(for_sm120),
    on=each_step,
    equals=1,
)
observed(
    "todays-native-attention-is-within-the-bound",
    "So does every output of the kernel as it is now.",
    share_within(now.table),
    on=now,
    equals=1,
)

# %% [markdown]
# ## Limits
#
# - Fewer instructions are not a measured time. Steps 9 and 10 were chosen by reading SM120's code, and
#   only that card can say what they gain.
# - The H100's wavefronts are those of the software MMA, which also keeps its unpacked Q in shared memory. The emulated ones
#   follow rules that we found on an H100, and that SM120 may not share.
# - The peers run near the card's power limit in these long rounds, and are a little faster in short bursts.
# - The pre-pass costs in proportion to the length, and the GEMMs to its square. So short sequences
#   lose more, and would on SM120 too.
# - A thread block takes 128 queries. For one query at a time, as in decoding, take [the cache's kernel](../decode/cache.ipynb).

# %% tags=["remove-input"]
contributions(codes)
