# %% [markdown]
# # The GEMV ladder
#
# On an H100, `decode.linear` multiplies one token by a large NVFP4 layer at {glue:text}`of_read` of the speed of only
# reading it, which is {glue:text}`of_sheet` of the data sheet's bandwidth. That is one large layer alone: [a whole model](launches.ipynb)
# reaches {glue:text}`launches.ipynb::model_of_sheet:s`. The kernel adds next to no error to that of [rounding the weights](../quantization/accuracy.ipynb).
# At one token it is {glue:text}`least` to {glue:text}`most` times as fast as
# Humming, vLLM's kernel. Two things get it there: few instructions for each weight, and many loads in flight.
#
# ```{glue} rungs
# ```

# %% tags=["parameters"]
rows = 14336  # of the weights on which the rungs are timed
columns = 4096

# %% tags=["hide-input"]
import itertools

import ml_dtypes
import numpy as np
import pandas as pd

from warpbook import InputError, decode, fp4, sass
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    bars,
    by_recipe,
    color_key,
    contributions,
    figure,
    glue,
    hypothesis,
    listing,
    observed,
    run_bars,
    sass_diff,
    show,
    source,
    table,
)
from warpbook.studies.decode import peers, rungs
from warpbook.studies.decode.borrowed import linear_gpu, reference
from warpbook.studies.decode.cases import product_case, repacked, rung
from warpbook.studies.decode.roundings import PRODUCTS

if rows < 256 or rows % 256 or columns < 256 or columns % 256:
    raise InputError(f"rows and columns must be multiples of 256, not {rows} and {columns}.")
chapter = Chapter("decode")
codes = chapter.code("decode/ladder.cu", "decode/scaled.cu")
loops = codes.main_loops()
ladder_loops = loops.about("sm_90a").of("gemv_table", "gemv_overlap")
IMP = "The imp inference engine, on an RTX 5090,"

# %% [markdown]
# ## The question, and a prediction
#
# A language model writes one token at a time. For each, it multiplies a vector `x` by every matrix of weights: a
# *GEMV*. No weight is used twice, so the time should be that of reading them, and FP4 has about a quarter of
# bfloat16's bytes. Yet the notes of imp, an inference engine for the RTX 5090, report that an FP4 GEMV stops at 66 to 70% of the memory's bandwidth. Why?
#
# Fewer bytes leave less time for each weight. Eight codes fill a *word*, and with their share of an MXFP4 scale
# they take 4.25 bytes. An SM issues four instructions a cycle, each for 32 lanes. From the H100's data sheet:

# %%
BANDWIDTH, SMS, CLOCK = 3.35e12, 132, 1.98e9
words_a_second = BANDWIDTH / 4.25
budget = 4 * 32 * SMS * CLOCK / words_a_second  # instructions for each word

# %% [markdown]
# That is {glue:text}`budget` instructions, and it is generous: it loses no cycle, and shifts and logic issue at only half that rate. We predict that the
# ceiling is this budget, and no property of FP4: a kernel that stays well within it, and keeps enough loads in
# flight, should come close to `read`, which only reads the same bytes.
#
# ## The experiment
#
# Every rung is checked, element by element, against float64 on the dequantized weights, and then timed. The
# weights rotate through [far more memory](rules.ipynb) than the L2 holds. Repacking them is done once, and is not counted.

# %%
RUNGS = {  # the kernel, and its label
    "table": "1. a table in shared memory",
    "prmt": "2. a table in registers",
    "dp4a": "3. __dp4a, x in int8",
    "mma": "4. bit tricks, tensor cores",
    "split": "5. four warps split K",
    "overlap": "6. PDL",
}
RIVALS = [peers.CUBLAS, peers.TINYGEMM, peers.HUMMING]
case = product_case("mxfp4", 1, rows, columns, [*(rung(f"gemv_{r}", r) for r in RUNGS), *RIVALS])
runs = chapter.measure("ladder", [case])


# %% tags=["hide-input"]
def per_word(code, name):
    """Instructions in the main loop for each word. A trip of any rung takes 16 words a lane."""
    return code.count(f"gemv_{name}") / 16


# %% tags=["remove-cell"]
WHO = {
    "cublas": "cuBLAS, bf16",
    "tinygemm": "PyTorch, int4",
    "humming": "Humming",
    "read": "read",
}
hopper, LABELS = loops["sm_90a"], RUNGS | WHO
colors = ["step"] * 5 + ["ours"] + ["peer"] * 3 + ["muted"]
counts = pd.Series({label: per_word(hopper, name) for name, label in LABELS.items()})
fig, axes = figure(1 + len(runs), height=3.1)
for run, (ax,) in zip(runs, axes, strict=False):
    work = run.case(case.name)["bytes"].max() / 1e3
    run_bars(ax, run, case.name, LABELS, colors, unit="GB/s of FP4", work=work, room=1.1)
    ax.set(title=f"Speed on {run.label}")
look = {"format_spec": ".1f", "label": "instructions for eight weights", "better": "shorter"}
bars(axes[-1, 0], counts[: len(RUNGS)], colors[: len(RUNGS)], room=1.1, **look)
axes[-1, 0].set(title="Cost, counted in the SASS")
axes[0, 0].get_gridspec().set_height_ratios([len(LABELS)] * len(runs) + [len(RUNGS)])
color_key(
    fig, {"step": "a rung", "ours": "the library's", "peer": "a peer", "muted": "the ceiling"}
)
caption = f"One token times {rows}×{columns} weights. Every rate counts the bytes of FP4, though cuBLAS reads bfloat16."
show(fig, caption, source=[hopper, *runs], key="rungs")
glue("budget", budget, ".0f")


def show_step(name, watch, within=loops):
    pair = next(pair for pair in itertools.pairwise(RUNGS) if pair[1] == name)
    sass_diff(within, *(f"gemv_{each}" for each in pair), watch, only_watched=True)
    figures = {"instructions a word": [per_word(hopper, each) for each in pair]}
    figures |= {f"{run.label}: µs": [run.us(case.name, each) for each in pair] for run in runs}
    frame = pd.DataFrame(figures, [RUNGS[each] for each in pair])
    table(frame, "Before and after.", source=[hopper, *runs], formats=".1f")


# %% [markdown]
# ## Rungs 1 and 2: where the table lives
#
# The first three rungs share one loop. A warp takes four rows, and on each *trip* of the loop each lane loads a block of 32 codes
# from each. They differ in how a code becomes a number. The plainest way is to look it up in shared memory, which
# takes a shift, a mask and a load for each weight.
#
# `prmt` picks four bytes out of two registers, by the four nibbles of a third. So it is a table of eight
# entries, with four look-ups in one instruction, and FP4 has eight magnitudes.

# %% tags=["remove-input"]
source("kernels/decode/dots.cuh", "SharedTable", "RegisterTable")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the loop", "code_prompt_hide": "Hide the loop"}
source("kernels/decode/gemv.cuh", "gemv")

# %% tags=["remove-input"]
show_step("prmt", ["LDS", "PRMT", "HADD2"])

# %% [markdown]
# The loads are gone, but the loop is no shorter: only one `PRMT` in four looks anything up, and the others fetch signs
# and spread the bytes. Each weight is still widened to float32, which `HADD2.F32` does, and multiplied on its own.

# %% tags=["hide-input"]
observed(
    "tables-use-up-the-budget",
    "With either table, unpacking to floats takes at least 85% of the H100's budget.",
    lambda code: np.min([per_word(code, name) for name in ("table", "prmt")]) / budget,
    on=ladder_loops,
    at_least=0.85,
    unit="% of the budget",
)
observed(
    "tables-stay-under-70",
    "Neither reaches 70% of the speed of read.",
    lambda run: np.max([run.speedup(case.name, name, "read") for name in ("table", "prmt")]),
    on=runs,
    at_most=0.7,
    unit="% of read",
)
observed(
    "the-two-tables-tie",
    "Their times are within 3% of each other. With the work split by K, in the chapter on rules, prmt wins.",
    lambda run: abs(run.speedup(case.name, "prmt", "table") - 1),
    on=runs,
    at_most=0.03,
    unit="% apart",
    public="a prmt table in registers beats one in shared memory by 5 to 16%.",
    source=IMP,
    verdict="depends on the code",
)

# %% [markdown]
# ## Rung 3: four weights to a multiply
#
# Doubled, the magnitudes are whole numbers up to 12, so the look-up can give int8, and `__dp4a` (`IDP`) multiplies
# four at once. But `x` must be int8 too. That takes a launch before this one, which is counted, and
# [some accuracy](#what-rounding-x-costs).

# %% tags=["remove-input"]
source("kernels/decode/dots.cuh", "IntegerDot")
show_step("dp4a", ["IDP", "FFMA"])

# %% [markdown]
# ## Rung 4: bit tricks, into the tensor cores
#
# E2M1 is a float. Put its sign and its three other bits where a bfloat16 has them, and it is that bfloat16, only
# 2<sup>126</sup> too small. One multiply, which the block's scale needs anyway, repairs two of them at once. And
# since weights are repacked once, their bits can wait where the fewest instructions get them there:

# %% tags=["remove-input"]
source("kernels/decode/unpack.cuh")

# %% [markdown]
# The tensor cores do all the multiplying and adding, and `x` keeps its 16 bits. The weights are the MMA's first
# operand, of 16 rows, and `x` is the second, of 8 columns. So eight tokens take the same instructions as one.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the kernel", "code_prompt_hide": "Hide the kernel"}
source("kernels/decode/unpacking.cuh", "Unpacking")
source("kernels/decode/linear.cuh", "Layer", "Linear")

# %% tags=["remove-input"]
show_step("mma", ["IDP", "HMUL2", "HMMA"])
observed(
    "bit-tricks-fit-the-budget",
    "With bit tricks and tensor cores, the loop takes at most half of the budget, and x is not rounded.",
    lambda code: per_word(code, "overlap") / budget,
    on=ladder_loops,
    at_most=0.5,
    unit="% of the budget",
)

# %% [markdown]
# ## Rung 5: split K
#
# Rung 4 has about half the first rung's instructions, and is the slowest so far. Memory answers after most of a microsecond, so at 3 TB/s megabytes must be on their way at all times. With one
# warp to 16 rows, a layer has only a few warps for each SM. So four warps share those rows, and each takes a
# part of K. They add their sums in shared memory, in a fixed order, and every run gives the same bits. The loop
# is the same, and only the kernel's end changes.

# %% tags=["remove-input"]
show_step("split", ["STS", "BAR", "LDS"], codes)
observed(
    "split-k-fills-the-memory-pipe",
    "With four times the warps, the same loop is at least 25% faster.",
    lambda run: run.speedup(case.name, "split", "mma"),
    on=runs,
    at_least=1.25,
    unit="× the speed",
)

# %% [markdown]
# ## Rung 6: programmatic dependent launch
#
# A small layer is read in a few microseconds, and memory idles while one kernel ends and the next one starts.
# From sm_90 on, a kernel can start early, which is called *programmatic dependent launch*, or PDL. It must not read `x` until its predecessor has ended (`ACQBULK`), but it
# can already ask L2 for its weights (`CCTL`). Then it lets its own successor start (`PREEXIT`).

# %% tags=["remove-input"]
source("kernels/include/pdl.cuh")
show_step("overlap", ["CCTL", "ACQBULK", "PREEXIT"], codes)
observed(
    "overlap-hides-the-gap",
    "PDL saves at least half a microsecond of each launch.",
    lambda run: run.us(case.name, "split") - run.us(case.name, "overlap"),
    on=runs,
    at_least=0.5,
    unit="µs",
)

# %% [markdown]
# ## Against the peers
#
# The top rung is [`warpbook.decode.linear`](../guide/decode.md), which picks its knobs from the shape. It
# takes the largest thread blocks with which the whole grid is on the SMs at once, and a layer too large for that gets
# the smallest. Beside it we time the best of eight other settings.
#
# | Peer | Its weights | What is tried |
# |---|---|---|
# | cuBLAS | ours, as bfloat16 | up to eight of the kernels that cuBLASLt proposes |
# | PyTorch's int4 kernel (tinygemm) | our codes as integers, in groups of 128 | its three layouts |
# | [Humming](https://github.com/vllm-project/humming), vLLM's back end | ours | as it comes, and with PDL and its split of K each on and off |
# | `read` | as many bytes | eight launch shapes, with PDL and without |
#
# cuBLAS and PyTorch have no switch for PDL. Humming adds the parts of a split in bfloat16, so its bound is wider.

# %%
SHAPES = [
    ("mxfp4", 1, 4096, 4096),
    ("mxfp4", 1, 14336, 4096),
    ("mxfp4", 1, 4096, 14336),
    ("mxfp4", 16, 14336, 4096),
    ("mxfp4", 32, 14336, 4096),
    ("mxfp4", 1, 28672, 8192),
    ("nvfp4", 1, 28672, 8192),
]
KNOBS = [  # tiles, warps, loads, blocks
    (1, 4, 3, 5),
    (1, 8, 2, 2),
    (1, 8, 4, 2),
    (1, 16, 3, 1),
    (2, 4, 2, 2),
    (2, 8, 1, 2),
    (4, 4, 3, 2),
    (2, 4, 1, 5),
]
ours = Contender("warpbook", lambda x, w: [decode.linear(x, w)], prepare=repacked)
others = Contender(
    "other knobs",
    lambda x, w, **knobs: [linear_gpu.linear(x, w, how=linear_gpu.Tuning(**knobs))],
    configs=[dict(zip(("tiles", "warps", "loads", "blocks"), each, strict=True)) for each in KNOBS],
    prepare=repacked,
)
rivals = {"mxfp4": RIVALS, "nvfp4": [peers.CUBLAS, peers.HUMMING]}
layers = [product_case(*shape, [ours, others, *rivals[shape[0]]]) for shape in SHAPES]
race = chapter.measure("peers", layers)

# %% tags=["hide-input"]
for run in race:
    names = {"warpbook": "ours", "other knobs": "other knobs"} | WHO
    times = pd.DataFrame(
        {names[who]: {c.name: run.us(c.name, who) for c in layers} for who in names}
    )
    table(times, "Microseconds, for M tokens times N×K weights.", source=run, formats=".1f")
    ratios = times[list(WHO.values())].div(times["ours"], axis=0)
    table(ratios, "Our speed, as a multiple of each one's.", source=run, formats=".2f")

TOKENS = {layer.name: m for layer, (_, m, _, _) in zip(layers, SHAPES, strict=True)}
LARGEST, single = layers[-1].name, [name for name, m in TOKENS.items() if m == 1]
leads = [race.book.speedup(name, "warpbook", "humming") for name in single]
glue("of_read", race.book.speedup(LARGEST, "warpbook", "read"), ".0%")
glue("of_sheet", race.book.case(LARGEST)["gbps"]["warpbook"] * 1e9 / BANDWIDTH, ".0%")
glue("least", np.min(leads), ".1f")
glue("most", np.max(leads), ".1f")
observed(
    "fp4-gemv-has-no-ceiling-at-70",
    "On the largest layer alone, in NVFP4, the top rung has at least 85% of the speed of read.",
    lambda run: run.speedup(LARGEST, "warpbook", "read"),
    on=race,
    at_least=0.85,
    unit="% of read",
    public="an NVFP4 GEMV has a structural ceiling at 66 to 70% of memory bandwidth, inside a model on an RTX 5090.",
    source=IMP,
    verdict="does not carry over",
)
observed(
    "ahead-of-humming",
    "Up to 16 tokens, it is at least 5% faster than Humming on every layer.",
    lambda run: np.min(
        [run.speedup(name, "warpbook", "humming") for name, m in TOKENS.items() if m <= 16]
    ),
    on=race,
    at_least=1.05,
    unit="× the speed",
)
observed(
    "humming-catches-up-at-32",
    "At 32 tokens this kernel is no faster than Humming, and at most 10% slower, at the best of the other knobs. There the library turns to its kernel for prompts.",
    lambda run: run.speedup("mxfp4 32x14336x4096", "other knobs", "humming"),
    on=race,
    at_least=0.9,
    at_most=1,
    unit="× the speed",
)

# %% [markdown]
# The prediction needs both of its halves. Rung 4 stays within the budget and is slow, until split K and PDL keep
# enough loads in flight. So the ceiling is no property of FP4 alone. But that does not refute imp, which measured inside a
# whole model, on another card. Our own [whole model](launches.ipynb), with its small layers and its other kernels, stays below that ceiling too.

# %% tags=["hide-input"]
hypothesis(
    "many-tokens-are-bound-by-x",
    "The lead shrinks with more tokens because each warp loads its own part of x, which Humming stages in shared memory.",
    experiment="profile both at 32 tokens, and compare the L1's throughput and the stalls on its queue.",
)

# %% [markdown]
# ## With no unpacking at all
#
# SM120's [block-scaled MMA](../attention/inside.ipynb) takes codes and scales as they are. The same loop around
# that instruction has nothing left to do but load. The price is that `x` must be FP4 too. Other GPUs run it
# through the *software MMA*, our stand-in for the instruction, which unpacks both operands, so their times say nothing about SM120's.
# We have no such card: the native code is **emulated, and has run on no card of ours**.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the block-scaled MMA", "code_prompt_hide": "Hide the block-scaled MMA"}
source("kernels/decode/scaled.cu", "BlockScaled")

# %%
scaled = [
    Contender(
        name,
        lambda x, w, software=name == "twin": [rungs.scaled(x, w, portable=software)],
        answer="fp4",
        prepare=lambda x, *parts: rungs.prepare_scaled(x, peers.quantized(*parts)),
        **cards,
    )
    for name, cards in {
        "twin": {},
        "native": {"min_capability": (12, 0), "max_capability": (12, 9)},
    }.items()
]
both = [product_case(format, 1, rows, columns, [ours, *scaled]) for format in ("mxfp4", "nvfp4")]
block_scaled = chapter.measure("scaled", both)

# %% [markdown]
# Here is the whole loop. It is addresses and loads, until the four `OMMA.SF` at its end.

# %% tags=["hide-input"]
native = loops.about("sm_120a", "sm_121f").of("decode_scaled")
listing(native, "decode_scaled")
observed(
    "block-scaled-gemv-unpacks-nothing",
    "For sm_120a and sm_121f, its loop has one OMMA.SF for each 16 bytes of codes, and no HMMA or HMUL2.",
    lambda code: (
        code.count("decode_scaled", "OMMA.SF") == code.count("decode_scaled", "LDG.128") == 4
        and not {"HMMA", "HMUL2"} & {*sass.mix(code.find("decode_scaled"))}
    ),
    on=native,
)
for run in block_scaled:
    names = {
        "warpbook": "x in bfloat16",
        "twin": "x in FP4, software MMA",
        "native": "x in FP4, native",
    }
    times = {names[who]: {c.name: run.us(c.name, who) for c in both} for who in names}
    table(pd.DataFrame(times), "Microseconds, with the quantizing of x.", source=run, formats=".1f")
hypothesis(
    "block-scaled-gemv-on-sm121",
    "On SM121 it is no faster than the top rung, which is already within the budget and needs no launch to round x.",
    experiment="run `warpbook run decode/ladder` on a card with sm_121.",
    public="block-scaled MMA would lift a __dp4a GEMV from 140 to between 186 and 210 GB/s.",
    source="A public issue on NVFP4 decode for sm_121",
    verdict="open",
)

# %% [markdown]
# Its results we can check, in [the emulator](../emulator/running.ipynb), against the bound that holds on a GPU. The cell takes the kernel as
# it stands in `kernels/`, so it can check a change of yours too.


# %%
def natively(card):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal((n, 1100)).astype(ml_dtypes.bfloat16) for n in (3, 37))
    q = fp4.quantize(w, "nvfp4")
    got = rungs.scaled(*rungs.prepare_scaled(card.array(x), q.to("cuda"))).get()
    x, w = (fp4.dequantize(each).astype(float) for each in (fp4.quantize(x, "nvfp4"), q))
    exact = reference.linear(x, w, None)
    within = abs(got.astype(float) - exact) <= reference.linear_bound(x, w, exact, "bfloat16")
    yield {"within": within.all(), "by_omma": any(i.matches("OMMA") for i in card.runs[-1].listing)}


observed(
    "emulated-block-scaled-gemv-is-right",
    "Emulated, the native kernel's every output lies within the bound.",
    lambda found: bool(found.table[["within", "by_omma"]].all(axis=None)),
    on=[chapter.emulate(arch, natively) for arch in ("sm_120a", "sm_121a")],
)

# %% [markdown]
# (what-rounding-x-costs)=
# ## What rounding x costs
#
# Rung 3 and the block-scaled variant change the result. A script rounded the weights of every linear layer of
# [SmolLM2-135M](https://huggingface.co/HuggingFaceTB/SmolLM2-135M) but its head, and then each layer's input too, a
# token at a time. It scored the first 512 tokens of {glue:text}`topics` topics of Python's documentation. *KL divergence*
# says how far the predictions moved from those of the exact model.

# %%
scores = chapter.results("activations", ["recipe", "topic", "loss", "kl"])
model = by_recipe(scores).reindex(["exact", *PRODUCTS])

# %% tags=["hide-input"]
formats = dict(zip(model, [".2f", ".3f", ".3f"], strict=True))
table(model, "The weights' format, and what happens to x.", source=scores, formats=formats)
glue("topics", scores.table["topic"].nunique())
kl = model["KL, nats"]
observed(
    "int8-activations-cost-little",
    "Rounding x to int8, in blocks of 32, changes the divergence by under 2%.",
    lambda _: abs(kl["MXFP4, x in int8"] / kl["MXFP4, x as it is"] - 1),
    on=scores,
    at_most=0.02,
    unit="% apart",
)
observed(
    "fp4-activations-cost-much",
    "Rounding x to FP4 raises it by at least half, in either format.",
    lambda _: np.min([kl[f"{f}, x in {f}"] / kl[f"{f}, x as it is"] for f in ("MXFP4", "NVFP4")]),
    on=scores,
    at_least=1.5,
    unit="× the divergence",
)

# %% [markdown]
# That is why `warpbook.decode.linear` leaves `x` alone, even on a card that has the instruction.
#
# ## Limits
#
# - The counts and times are for bfloat16. With `x` in float16, each pair of weights takes three more instructions.
# - The knobs were tuned on the H100. The block-scaled instruction is emulated for SM120 and SM121, and has no time.
# - The compiler gives the first two rungs different numbers of registers, and orders their loads differently. A
#   difference in their times need not come from the table alone.
# - This kernel splits K only within a thread block. A layer with fewer than 16 rows for each SM leaves some SMs idle.
# - The model is small, and its weights are rounded with no calibration.

# %% tags=["remove-input"]
contributions(codes)
