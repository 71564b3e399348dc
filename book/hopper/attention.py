# %% [markdown]
# # Attention in eight bits
#
# Hopper has no FP4 instruction, but MXFP4 values fit in FP8. On that route, attention over {glue:text}`eight_length` tokens is
# {glue:text}`eight_full` times as fast as cuDNN's in bfloat16, or {glue:text}`eight_causal` times if causal, with our
# quantization counted. Its output is then off by {glue:text}`eight_error`, where cuDNN's is off by {glue:text}`cudnn_error`.
# And **in prefill on Hopper, FP4 gains next to nothing on FP8**, which runs on the same instruction. That is
# {glue:text}`fp8_full` times as fast as cuDNN, and off by {glue:text}`fp8_error`.
#
# ```{glue} eight_paths
# ```
#
# This chapter builds the loop, which is nearly all of the time at this length. [The next](lengths.ipynb) is about shorter prompts, where it is not.

# %% tags=["parameters"]
length = 8192  # tokens, a multiple of 1024

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.attention import count_misfits, scaled_dot_product_attention
from warpbook.measure import Call
from warpbook.notebook import (
    Chapter,
    color_key,
    diagrams,
    figure,
    glue,
    inferred,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.hopper import attention_paths, pictures
from warpbook.studies.hopper.borrowed import GRID, attention_case, numpy_dtype

if length < 4096 or length % 1024:
    raise InputError(f"length must be a multiple of 1024, from 4096 up, not {length}.")
chapter = Chapter("hopper")
SHAPE, LABEL = (2, 16, length, 128), "mxfp4 fp8-p"

# %% [markdown]
# ## The question, and a prediction
#
# *Prefill* is attention over a whole prompt at once. [Our FP4 kernel](../attention/building.ipynb) for it is slow on an H100, which has to
# do its instruction in software. This card's fastest MMA is `wgmma` on FP8, at twice the rate of bfloat16. But a softmax needs an exponential for every score, and an SM does only
# 16 of those in a cycle. With 128 channels, a score's two GEMMs take as long as its exponential: 1/16 of a cycle each.
#
# So we predict that the speed depends on doing both at once. If they came one after the other, FP8 would gain nothing over a good kernel in bfloat16.
#
# ## Four bits in eight
#
# An [MXFP4](../quantization/format.ipynb) value is a code, with one bit of mantissa, times a power of two. Our FP8 is E4M3, which has
# three such bits, and four of exponent. So
# the block's scale can go into each value, and the MMA needs no scales at all. We try every code, under every scale
# that might fit.

# %%
e4m3, exponents = numpy_dtype("float8_e4m3fn"), np.arange(-12, 12)
values = np.outer(2.0**exponents, GRID)
exact = exponents[(values.astype(np.float32).astype(e4m3).astype(float) == values).all(axis=1)]

# %% tags=["hide-input"]
observed(
    "e4m3-holds-mxfp4",
    "E4M3 holds every code exactly, under the scales from 2⁻⁸ to 2⁶ and no others.",
    exact.tolist() == list(range(-8, 7)),
)

# %% [markdown]
# The rest is [the recipe that keeps a row blind to later tokens](../attention/causal.ipynb). A pre-pass centers and balances K, rounds K and V to MXFP4, and stores them as E4M3. The kernel does the same for its own queries.
# Each tile of 128 keys, and each query, has a [unit](../attention/causal.ipynb#a-unit-for-each-tile) that puts its largest value near the top of E4M3's range, so no block can be too large. A block below about 1/5,000 of
# that value may be too small: a *misfit*. Its values are rounded again, to the nearest that E4M3 has, which moves
# them by at most 2⁻¹⁶ of the largest. `attention.count_misfits` says whether your tensors have any.

# %% tags=["hide-input"]
q, k, v = np.random.default_rng(0).standard_normal((3, 256, 64)).astype(np.float16)
faint = v.copy()
faint[64:96, 0] *= 2.0**-14
real = [x.reshape(-1, 512, 64) for x in map(chapter.tensors("smollm2-135m-attention").get, "qkv")]
observed(
    "misfits-are-found-and-rare",
    "Random input has no misfit, nor has a layer of SmolLM2-135M. A planted one is found.",
    [count_misfits(*x) for x in [(q, k, v), real, (q, k, faint)]] == [0, 0, 1],
)

# %% [markdown]
# The probabilities P go to FP8, and not to FP4, since four bits would save nothing here. That changes the result, so a caller has to
# [ask for it](../guide/attention.md#formats) by `p_format="fp8"`. With `format="fp8"`, Q, K and V skip FP4 too.
#
# ## Overlapping the softmax
#
# Producer warps stream tiles of 128 keys through [pipelines](pipeline.ipynb), one for K and one for V. Each warpgroup has 64 queries, and does the first
# GEMM, the softmax and the second GEMM in turn. So overlap has to come from *other* warpgroups.
#
# The pre-pass has laid each tile out as shared memory will hold it, swizzle included. So TMA needs no tensor map: `cp.async.bulk` copies a plain run of bytes. Four things in the code follow from FP8:
#
# - **V is stored transposed**, since `wgmma` [transposes only 16-bit values](layouts.ipynb#limits). Eight rows of ones follow its channels, so the second GEMM is 136 wide, and also sums the probabilities.
# - **P stays in registers**, [as the second GEMM's A](../decode/prefill.ipynb#weights-are-a). The first GEMM gives lane 0 the columns 0, 1, 8 and 9, and the second wants keys 0 to 3 from it. So those keys are stored in those rows, [as in FP4](../attention/building.ipynb#the-design).
# - **Each tile's P·V starts from zero**, since an FP8 MMA keeps only 14 bits of its sums. `rows.add` rescales the output so far and adds the tile's, in one `FFMA` for each value.
# - **A swizzled row holds 128 channels.** A wider head is cut into *panels* of that width. Here there is one.

# %% tags=["remove-input"]
source("kernels/attention/sm90_fp8_attention.cu", "Consumer")

# %% [markdown]
# Three warpgroups fit in an SM's registers, so each scheduler has three warps. Left alone, though, they fall into step. All three ask for exponentials at once and share that unit, so all three finish together. Then they all ask for the tensor cores, while the first unit idles.
#
# The cure is called *ping-pong*. Each warp has an [mbarrier](tma.ipynb#the-mbarrier), and waits on it before its exponentials. When it is half-way through them, it arrives at the barrier of the next warp on its scheduler. Warp 0 so wakes warp 4, which wakes warp 8, which wakes warp 0 for its next tile. Warps 0 to 3 first wait with parity 1, which [passes at once](pipeline.ipynb).

# %% tags=["remove-input"]
diagrams.show(
    [pictures.ping_pong(False), pictures.ping_pong(True)],
    "A sketch of one scheduler's three warps, if a tile's exponentials take as long as its two GEMMs. In step, the units work one after the other. In turns, both are busy.",
    legend={"ours": "exponentials", "peer": "GEMMs", "muted": "waiting"},
)

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show how warps take turns", "code_prompt_hide": "Hide how warps take turns"}
source("kernels/attention/ping_pong.cuh", "PingPongBarrier")

# %%
STEPS = {
    "two": ("1. two warpgroups", {"GROUPS": 2, "TURN": 0}),
    "three": ("2. three warpgroups", {"TURN": 0}),
    "turns": ("3. they take turns", {}),
}
contenders = [attention_paths.tuned(name, **switches) for name, (_, switches) in STEPS.items()]
steps = attention_case("fp8", SHAPE, False, contenders, rounds=11)
runs = chapter.measure("overlap", [steps])


# %% tags=["hide-input"]
def tops(run, case, name):
    return case.operations / run.us(case.name, name) / 1e6


rates = {
    run.label: {label: tops(run, steps, name) for name, (label, _) in STEPS.items()} for run in runs
}
table(pd.DataFrame(rates), "TOP/s, with the pre-pass counted.", source=runs, formats=".0f")
observed(
    "overlap-gains-a-tenth",
    "Three warpgroups that take turns are over 10% faster than two that do not.",
    lambda run: run.speedup(steps.name, "turns", "two"),
    on=runs,
    at_least=1.1,
    unit="× the speed",
)
glue("turns_gain", runs.book.compared(steps.name, "turns", "three"))

# %% tags=["hide-input"]
METRICS = {
    "tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    "xu": "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_active",
    "issue": "smsp__issue_active.avg.pct_of_peak_sustained_active",
}


def draw():
    drawn = np.random.default_rng().standard_normal((3, *SHAPE), np.float32)
    return list(drawn.astype(numpy_dtype("bfloat16")))


KERNEL, in_fp8 = "sm90_fp8_attention", functools.partial(scaled_dot_product_attention, format="fp8")
calls = [Call(KERNEL, in_fp8, draw)]
counters = chapter.counters("pipes", calls, list(METRICS.values()), only_on="sm_90a")
UNITS = {"tensor": "tensor cores", "xu": "exponentials", "issue": "issue slots"}
used = {
    profile.label: {UNITS[u]: profile.value(KERNEL, m) for u, m in METRICS.items()}
    for profile in counters
}
caption = "How busy each unit is in the last step, in percent."
table(pd.DataFrame(used), caption, source=counters, formats=".0f")
observed(
    "both-units-are-half-busy",
    "The tensor cores and the exponentials are each busy for over half of the time, so they do overlap.",
    lambda profile: np.min([used[profile.label][UNITS[unit]] for unit in ("tensor", "xu")]),
    on=counters,
    at_least=50,
    unit="percent",
)

# %% [markdown]
# Most of the gain is the third warpgroup's. With turns, the kernel {glue:text}`turns_gain` the one without. The two units have equal loads, as predicted, and neither is full. A warp also has maxima to find, probabilities to round and sums
# to rescale, and three warps on a scheduler are too few to hide all that. Within one warpgroup, starting the next GEMM
# early would need a second set of scores, for which there are no registers.
#
# ## Every path
#
# All contenders start from the same bfloat16 tensors, unless they are marked *quantized beforehand*. Both FP8 peers are
# spared that work. Triton's is the fastest of five tilings. The error is the norm of the difference from exact causal
# attention, over the norm of the exact result. We give it for standard normal input, and for [a layer of SmolLM2-135M](../attention/accuracy.ipynb).


# %%
def race(causal):
    paths = attention_paths.contenders(causal)
    return attention_case(LABEL, SHAPE, causal, [*paths.values()], rounds=7)


races = [race(False), race(True)]
every = chapter.measure("paths", races)

# %% tags=["hide-input"]
accuracy = chapter.results("accuracy", ["input", "contender", "error"])
errors = accuracy.table.set_index(["input", "contender"])["error"]
LABELS, (FULL, CAUSAL) = attention_paths.LABELS, races
for run in every:
    columns = {
        title: {label: tops(run, case, name) for name, label in LABELS.items()}
        for title, case in [("TOP/s", FULL), ("TOP/s, causal", CAUSAL)]
    }
    formats = dict.fromkeys(columns, ",.0f")
    for kind in ("normal", "real"):
        columns[f"error, {kind}"] = {label: errors.get((kind, n)) for n, label in LABELS.items()}
        formats[f"error, {kind}"] = ".1%"
    caption = f"At {FULL.name.split()[-1]}: batch, heads, tokens and channels. A causal case counts half the operations."
    table(pd.DataFrame(columns), caption, source=[run, accuracy], formats=formats)


IN_FP4 = ("warpbook", "nvfp4", "ladder")


def leads(run, name, peer, cases=races):
    return [run.speedup(case.name, name, peer) for case in cases]


slower = observed(
    "fp4-is-no-faster-than-fp8",
    "Causal or not, no path in FP4 is as much as 5% ahead of ours in FP8.",
    lambda run: np.max([leads(run, n, "warpbook fp8") for n in IN_FP4]),
    on=every,
    at_most=1.05,
    unit="× the speed",
)
coarser = observed(
    "fp4-has-twice-the-error",
    "On the normal input, each has over twice the error.",
    lambda _: (
        np.min([errors["normal", name] / errors["normal", "warpbook fp8"] for name in IN_FP4])
        if len(errors)
        else np.nan
    ),
    on=accuracy,
    at_least=2,
    unit="× the error",
)
inferred(
    "choose-fp8-for-prefill-on-hopper",
    "For prefill on Hopper, choose FP8. FP4 is for seeing what MXFP4 operands do to a model, at speed.",
    rests_on=[slower, coarser],
)
for key, case in [("unmasked", FULL), ("masked", CAUSAL)]:
    glue(f"fp8_{key}", every.book.speedup(case.name, "warpbook fp8", "cudnn fp8"), ".0%")

# %% [markdown]
# The real layer has only 512 tokens, so there the library's FP4 takes [much of its work in 16 bits](../attention/causal.ipynb#exercises), the first tile included. That flatters it. The normal input has 2,048.
#
# cuDNN's own FP8 kernel is spared all quantizing. Ours, which is not, has {glue:text}`fp8_unmasked` of its speed with no mask, and {glue:text}`fp8_masked` with one.
# Even FP8 has many times the error of bfloat16. Four bits save bytes, and prefill is not short of bytes. [Decoding](../decode/cache.ipynb) is, and there they pay.

# %% tags=["hide-input"]
observed(
    "eight-bits-beat-cudnn-when-long",
    "At this length, causal or not, MXFP4 with P in FP8 is over 10% faster than cuDNN in bfloat16.",
    lambda run: np.min(leads(run, "warpbook", "cudnn")),
    on=every,
    at_least=1.1,
    unit="× the speed",
)

# %% tags=["remove-cell"]
fig, axes = figure(len(every), 2, height=3.8, sharey=True)
colors = ["ours"] * 3 + ["step"] * 2 + ["peer"] * 5
for run, row in zip(every, axes, strict=True):
    for ax, case, title in zip(row, races, ["no mask", "causal"], strict=True):
        work = case.operations / 1e6
        run_bars(ax, run, case.name, LABELS, colors, unit="TOP/s", work=work, room=1.3)
        ax.set(title=title)
color_key(fig, {"ours": "ours, by wgmma", "step": "ours, by mma.sync", "peer": "a peer"})
caption = "Every path to attention. P is the probabilities that the softmax gives. The blue paths use mma.sync, and do their format in software here."
show(fig, caption, source=every, key="eight_paths")
for key, lead in zip(("full", "causal"), leads(every.book, "warpbook", "cudnn"), strict=True):
    glue(f"eight_{key}", lead, ".2f")
glue("fp8_full", every.book.speedup(FULL.name, "warpbook fp8", "cudnn"), ".2f")
for key, name in [
    ("eight", "warpbook"),
    ("fp8", "warpbook fp8"),
    ("cudnn", "cudnn"),
    ("nvfp4", "nvfp4"),
]:
    both = sorted(errors.get((kind, name), np.nan) for kind in ("normal", "real"))
    words = dict.fromkeys(format(error, ".1%" if error < 0.01 else ".0%") for error in both)
    glue(f"{key}_error", " to ".join(words) if len(errors) else np.nan)
glue("eight_length", length, ",")

# %% [markdown]
# ## Limits
#
# - FlashAttention-3 is FlashInfer's build of it, in bfloat16. SageAttention is not here: we compared what installs from a wheel. cuDNN's FP8 kernel writes FP8, which adds to its error.
#   The Triton kernel is ours, and has no producer warp, since Triton fails to compile it with that option.
# - Hopper keeps only 14 bits of an FP8 MMA's sums. In plain FP8 that makes the [derived bound](../guide/attention.md#the-bound)
#   about twice a typical output, which catches only gross faults. The errors in the table, and tests on inputs whose sums are exact, cover
#   the rest.
# - The errors are those of one layer and one random input. They say nothing of a whole model.
# - On any GPU but sm_90, the paths that multiply in FP8 keep their formats, but multiply by `mma.sync`, and are slow.
