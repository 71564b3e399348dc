# %% [markdown]
# # Running SASS without a GPU
#
# Parts of this book are about cards that we do not have: the L4, the B200, and the SM120 of an RTX 5090. So it executes their machine code on the CPU,
# in an *emulator* of about six thousand lines of Python. Of {glue:text}`cases` kernels and random programs that we also ran on an H100,
# {glue:text}`same` give that card's very bits, and the rest differ only by the error of its approximate functions.
#
# ```{glue} paths
# ```
#
# A result from the emulator is labeled **emulated**, and never "ran". It has values and counts. It has no time.

# %% tags=["parameters"]
arch = "sm_89"  # for which the example is compiled and emulated

# %% tags=["hide-input"]
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from warpbook import emulator
from warpbook.cuda import Source
from warpbook.notebook import (
    COLORS,
    Chapter,
    contributions,
    emit,
    figure,
    glue,
    hypothesis,
    inferred,
    observed,
    show,
    source,
    step_through,
    table,
    text,
)

chapter = Chapter("emulator")
codes = chapter.code()

# %% tags=["remove-cell"]
i = np.arange(8 * 32).reshape(8, 32)
WAYS = {"at the first branch's code": "ours", "at the second's": "step", "exited": "muted"}
fig, [[ax]] = figure(height=2.9)
way = np.where(i >= 200, 2, np.where(i % 8 < 3, 0, 1))
ax.pcolormesh(way, cmap=ListedColormap([COLORS[c] for c in WAYS.values()]), edgecolor="#8a909966")
ax.set_xticks(np.arange(0, 32, 4) + 0.5, range(0, 32, 4))
ax.set_yticks(np.arange(8) + 0.5, range(8))
ax.set(xlabel="lane", ylabel="warp", ylim=(8, 0), aspect="equal")
ax.set_title("if (i >= 200) return;  if (i % 8 < 3) first(); else second();", weight="normal")
keys = [Patch(color=COLORS[color], label=words) for words, color in WAYS.items()]
fig.legend(handles=keys, loc="outside lower center", ncols=3)
caption = "Each register is one array like this, with a cell for every thread. One NumPy operation executes an instruction for all the cells of one color, in every warp at once."
show(fig, caption, source="A diagram.", key="paths")

# %% [markdown]
# ## What it is for
#
# Take a kernel that transposes a small matrix through shared memory.

# %% tags=["remove-input"]
source("kernels/emulator/transpose.cu", "transpose")

# %% [markdown]
# `emulator.launch` takes a file, a kernel's name, a grid, a block and NumPy arrays, much as CuPy's `RawKernel` does. It compiles the file
# with NVIDIA's own compiler, disassembles the result, and executes that. So what you test is the listing that a card would run, with
# every choice of the compiler in it.

# %%
FILE = Source("emulator/transpose.cu").path
x = np.arange(1024, dtype=np.float32).reshape(32, 32)


def both_kernels(_):
    for name in ("transpose_plain", "transpose_padded"):
        y = np.zeros_like(x)
        run = emulator.launch(FILE, name, 1, 1024, [x, y], arch=arch)
        yield {
            "kernel": name,
            "result": "right" if (y == x.T).all() else "wrong",
            "instructions": run.instructions,
            "sectors": run.global_sectors,
            "wavefronts": run.shared_wavefronts,
            "ideal wavefronts": run.ideal_shared_wavefronts,
        }


transposes = chapter.emulate(arch, both_kernels)

# %% tags=["hide-input"]
if len(transposes.table):
    table(
        transposes.table.set_index("kernel"), "Totals of a launch.", source=transposes, formats=","
    )
observed(
    "padding-removes-the-conflict",
    "Both are right. Rows of 32 take 33 wavefronts for each warp, and rows of 33 take 2.",
    lambda found: (
        found.table[["result", "wavefronts"]].values.tolist()
        == [["right", 33 * 32], ["right", 2 * 32]]
    ),
    on=transposes,
)

# %% [markdown]
# The three counts are those of Nsight Compute, NVIDIA's profiler. None of them depends on timing:
#
# | Count | One of them is |
# |---|---|
# | instructions | one instruction, issued for one warp, however many of its lanes take part |
# | [sectors](../basics/memory.ipynb#global-memory-sectors) | 32 aligned bytes of global memory that a warp's access asks for |
# | wavefronts | one pass over the 32 banks of shared memory, each of which gives one word of 4 bytes |
#
# Work the plain kernel by hand. Warp 0 stores words 0 to 31, one in each bank: one wavefront.
# It then loads `tile[lane][0]`, which is words 0, 32, 64 and so on. All of those lie in bank 0, so the load takes 32 wavefronts. That is a [bank conflict](../basics/memory.ipynb#shared-memory-banks).
# The trace below opens at that load.

# %% tags=["hide-input"]
arguments = [x, np.zeros_like(x)]
step_through(codes["sm_89"], "transpose_plain", 1024, arguments, shared_bytes=4096, start_at="LDS")

# %% [markdown]
# With rows of 33, lane `l` loads word `33 * l`, which lies in bank `l`.

# %% tags=["hide-input"]
step_through(codes["sm_89"], "transpose_padded", 1024, arguments, shared_bytes=4224, start_at="LDS")

# %% [markdown]
# A card forgives many mistakes: without its barrier, this kernel is often right by luck. The emulator is stricter. Here we plant two
# mistakes in the source. Put your own text in `changed` to try a kernel of yours: no GPU is needed.

# %%
MISTAKES = {
    "no barrier": ("__syncthreads();", ""),
    "an index off by one": ("x[threadIdx.x]", "x[threadIdx.x + 1]"),
}


def each_mistake(_):
    for mistake, (right, wrong) in MISTAKES.items():
        changed = FILE.read_text().replace(right, wrong)
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "transpose.cu")).write_text(changed)
            try:
                emulator.launch(file, "transpose_plain", 1, 1024, [x, x.copy()], arch=arch)
            except emulator.EmulationError as error:
                yield {"mistake": mistake, "error": str(error)}


caught = chapter.emulate(arch, each_mistake)

# %% tags=["hide-input"]
for row in caught.table.itertuples():
    emit(f'<div class="wb-note"><p>With {text(row.mistake)}</p>{text(row.error)}</div>', row.error)
observed(
    "mistakes-are-named",
    "Each mistake stops the launch, with its thread and its line.",
    lambda found: found.table["error"].str.contains(r"transpose.cu:\d+\), in thread").sum(),
    on=caught,
    equals=len(MISTAKES),
)

# %% [markdown]
# ## How it works
#
# ### All warps at once
#
# Python takes some microseconds for anything at all, and a kernel has millions of threads. But most threads of a GPU do the same thing.
# So the emulator keeps each register as one array, with a row for each of up to 1,024 warps and a column for each lane. An opcode is
# a short function on such arrays. This is all of `PRMT`, which picks four bytes out of eight:

# %% tags=["remove-input"]
source("warpbook/emulator/opcodes/bits.py", "permute_bytes")

# %% [markdown]
# The line on top lists the operands and the modifiers that the function handles. An instruction with any other is an error, so the
# emulator never guesses. [The instruction reference](../instructions.md) shows this code for every opcode that has it.
#
# ### When lanes disagree
#
# A *path* is a place in the code, with a mask of the lanes that stand there, as in the opening figure. A branch that some lanes take splits its
# path in two. The emulator always runs the path that is furthest behind, so the others wait for it to catch up. At `BSYNC`, lanes wait until all that
# passed the matching `BSSY` have arrived, and go on as one. `BAR` does the same for a whole block. If every path waits, that is a deadlock, and an error.
#
# ### Races, without luck
#
# The emulator's warps move in step, which would hide most races. So it does not wait for one to do harm. For each word of shared memory it notes which
# warps last read and wrote it, and for each pair of warps, whether a barrier has come between them since. Two accesses by different
# warps, one of them a write, with no such barrier, are a race in whatever order they ran.
#
# A `cp.async` gets the same treatment. Its bytes land at the last moment that the program allows, which is the wait for their group.
# A read before that is an error, although on a card the bytes would often be there.
#
# ### Tensor cores do not round as IEEE 754 does
#
# An `FFMA` rounds once, to nearest. A tensor core first multiplies exactly. It then lines up the products and the accumulator under the
# largest exponent, *cuts off* whatever lies more than 24 or 25 bits below it, and adds the rest. Take 1 + 2⁻²⁶ + 2⁻²⁶ + … with sixteen small products. Their
# exact sum, 1 + 2⁻²², is a float32. An H100 gives 1, since each small product was cut off before the adding began. The emulator does the same:

# %% tags=["remove-input"]
source("warpbook/emulator/tensor_cores.py", "adder", "_add")

# %% [markdown]
# This is the model of MMA-Sim ([arXiv 2511.10909](https://arxiv.org/abs/2511.10909)). [Our model of SM120's instruction](../attention/inside.ipynb) calls the same code.
#
# ## How it was proved
#
# NVIDIA does not document what SASS does. So every opcode here is a hypothesis, and we test them against a real card, in two ways.
#
# The first is the book's own kernels, at small sizes and on seeded inputs: most of the library's and the studies', Hopper's included, but none that needs a sparse MMA or a clock. The second is
# *random programs*. A generator strings together some 330 operations of CUDA, with loops, calls, atomics and shared memory, and feeds them
# edge values such as NaN, subnormals and ties. The compiler then fuses those into instructions that no one would think to write. A line of such a program:
#
# ```cuda
# result = bits(max_nan(as<float>(x6), as<float>(u32(__float2ull_rd(number(as<float>(x1)))))));
# ```
#
# An H100 ran each case, and we kept a hash of its outputs and the profiler's counts. Then the emulator executed the same source, compiled for
# each of seven targets. CI repeats a share of that at every change.

# %% tags=["hide-input"]
COUNTS = ["instructions", "global_sectors", "shared_wavefronts"]
FLAGS = ["same_bits", "mufu", "float_mma", "names_p0", "retries"]
agreement = chapter.results(
    "agreement", ["arch", "group", "name", "status", "distance", *FLAGS, *COUNTS]
)
cases = agreement.table[agreement.table["status"] == "ok"]
hopper = cases[cases["arch"] == "sm_90a"]
# The compiler gives this one program another meaning on Blackwell: see below.
square = (cases["name"] == "seed 2") & cases["arch"].isin(["sm_100a", "sm_120a", "sm_121a"])
others = cases[(cases["arch"] != "sm_90a") & ~square]
programs = cases[(cases["group"] == "random programs") & ~square]


def share(rows):
    return f"{rows['same_bits'].sum():.0f} of {len(rows)}"


def cells(rows):
    found = {key: share(some) for key, some in rows.groupby(["group", "arch"], sort=False)}
    return pd.Series(found, dtype=object).unstack(sort=False) if found else pd.DataFrame()


table(cells(cases), "The cases whose every output bit is the H100's.", source=agreement)
glue("cases", len(hopper) or np.nan, ".0f")
glue("same", hopper["same_bits"].sum() or np.nan, ".0f")

# %% tags=["hide-input"]
exact = observed(
    "emulator-gives-the-h100s-bits",
    "For the H100's own target, every case without a MUFU instruction gives the card's bits.",
    hopper[hopper["mufu"] == 0]["same_bits"].mean(),
    on=agreement,
    equals=1,
)
observed(
    "emulated-mufu-is-close",
    "Those with one differ by under a millionth of their outputs' norm.",
    hopper["distance"].max(),
    on=agreement,
    at_most=1e-6,
    unit="of the norm",
)
everywhere = observed(
    "random-programs-agree-everywhere",
    "Every random program gives the H100's bits for all seven targets, but for one on Blackwell, whose PTX differs.",
    programs["same_bits"].mean() if programs["arch"].nunique() == 7 else np.nan,
    on=agreement,
    equals=1,
)
observed(
    "other-targets-agree",
    "For the other targets, so does every kernel that has neither MUFU nor an MMA on floats.",
    others[(others["mufu"] == 0) & (others["float_mma"] == 0)]["same_bits"].mean(),
    on=agreement,
    equals=1,
)
observed(
    "other-tensor-cores-are-close",
    "The book's kernels with such an MMA differ by under a thousandth, as their tensor cores round differently.",
    others[others["group"] != "MMA forms"]["distance"].max(),
    on=agreement,
    at_most=1e-3,
    unit="of the norm",
)

# %% [markdown]
# Emulating the other targets is worth the trouble. Blackwell can load 32 bytes at once, into two groups of four registers, and we first read those groups in the wrong order.
# No H100 could have shown that. The same kernel for sm_120a gave another answer, and so it came out.
#
# The one program that still differs shows a difference between *compilers*. It widens `__mul24(x, x)` to 64 bits. For Hopper, CUDA 13.0 extends the sign
# (`cvt.s64.s32`). For Blackwell it takes a square to be positive, although this one overflows, and fills with zeros (`cvt.u64.u32`). The emulator
# executes what it is given, as a card would. A test checks that nothing else in that program differs.
#
# A few cases are missing from some columns. Most use an instruction that the target lacks. For Blackwell, the compiler builds the MMA
# on single bits from an instruction that the emulator does not know, and it stops with an error.
#
# ### The approximate functions
#
# `MUFU` computes a reciprocal, a square root, 2ˣ and a few more, from tables in the chip. The emulator has no such tables. It gives the correctly rounded
# result, so the two differ by the card's own error. That is too small to matter in a division, whose routine corrects the last bits itself.

# %% tags=["hide-input"]
mufu = chapter.results("mufu", ["function", "low", "high", "kind", "log2_error", "same_bits"])
heads = ["from", "to", "error", "log₂ of the largest", "the same bits"]
table(
    mufu.table.set_index("function").set_axis(heads, axis=1),
    "How far the card's MUFU is from the emulator's.",
    source=mufu,
    formats={"the same bits": ".0%"},
)

# %% [markdown]
# ## Where the counts differ
#
# How many wavefronts a wide access, an `ldmatrix` or a `cp.async` takes is not documented either. We found the rules by having one warp make thousands of
# accesses in different patterns, under the profiler. Here is how they fare on every case.

# %% tags=["hide-input"]
odd = (hopper["names_p0"] == 1) | (hopper["retries"] == 1)
KINDS = {
    "an ordinary case": (hopper[~odd], "ours", "o"),
    "a cp.async names P0": (hopper[hopper["names_p0"] == 1], "peer", "s"),
    "a loop retries": (hopper[hopper["retries"] == 1], "accent", "^"),
}
fig, [[ax]] = figure(height=2.9)
for label, (rows, color, marker) in KINDS.items():
    for y, count in enumerate(COUNTS):
        apart = rows[count].to_numpy(float).clip(1e-5)
        jitter = np.random.default_rng(y).uniform(-0.3, 0.3, len(apart))
        ax.scatter(apart, y + jitter, 14, COLORS[color], marker=marker, label=None if y else label)
ax.axvline(0.01, color=COLORS["muted"], linewidth=0.8)
ax.set(xscale="log", xlim=(6e-6, 30), ylim=(2.5, -0.5))
ax.set_xticks([1e-5, 1e-3, 0.01, 0.1, 1, 10], ["none", "0.1%", "1%", "10%", "100%", "1000%"])
ax.minorticks_off()
ax.set_yticks(range(3), ["instructions", "sectors", "wavefronts"])
ax.set_xlabel(
    "difference from Nsight Compute on an H100, in a case's worst launch (left is better)"
)
fig.legend(loc="outside upper center", ncols=3)
show(fig, "Each mark is a case. Most lie at the far left.", source=agreement)
worst = hopper[COUNTS].max(axis=1)
glue("identical", (worst == 0).sum() or np.nan, ".0f")
glue("within", (worst <= 0.01).sum() or np.nan, ".0f")

# %% [markdown]
# All three counts are the profiler's exactly in {glue:text}`identical` cases, and within 1% in {glue:text}`within`. The rest are of three kinds.
#
# **A loop that retries.** An atomic add on `half` is a loop round a compare-and-swap, which goes on until no other thread got in between. How many trips
# that takes depends on timing, so the card has no one answer. The same goes for a wait on an [mbarrier](../hopper/tma.ipynb#the-mbarrier). Those kernels' wavefronts differ most, since the emulator counts none for TMA and `wgmma`.
#
# **A copy that names `P0`.** Here the profiler is wrong. One of our pattern kernels makes 192 copies with `@P0 LDGSTS`, most of them with all
# 32 lanes. Apart from those it loads 192 rows of a table, which are 16 sectors each, stores 4 sectors of output, and fills shared memory in 256 wavefronts.
# The profiler reports exactly that, and so *nothing* for the copies. In other kernels it counts lanes whose guard is false.

# %% tags=["hide-input"]
card = chapter.results("card", ["name", *COUNTS])
reported = card.table.drop_duplicates("name").set_index("name").reindex(["bypass_16"]).iloc[0]
nothing = observed(
    "profiler-counts-no-copy-under-p0",
    "For that kernel, the profiler's sectors and wavefronts leave none for its 192 copies.",
    abs(reported["global_sectors"] - (192 * 16 + 4)) + abs(reported["shared_wavefronts"] - 256),
    on=card,
    equals=0,
)
only_then = observed(
    "sectors-agree-without-p0",
    "Where no copy names P0 and no loop retries, instructions and sectors are always within 1%.",
    hopper[~odd][COUNTS[:2]].max(axis=None),
    on=agreement,
    at_most=0.01,
    unit="% apart, at most",
)
inferred(
    "profiler-miscounts-p0",
    "Nsight Compute 2025.3 miscounts a cp.async that names P0.",
    rests_on=[nothing, only_then],
)
hypothesis(
    "profilers-patch-overwrites-p0",
    "The code that the profiler patches in before each copy overwrites P0 before it reads the copy's predicates.",
    experiment="profile that kernel with another predicate kept alive across the copy, so that its guard gets another number.",
)

# %% [markdown]
# **A rule that we have not found.** One ordinary case is off by over 1%. It is a GEMM at the edge of its matrix, where some lanes of a `cp.async`
# read and the others fill with zeros. Three of the pattern kernels, whose copies conflict at both ends, are off by about 3%. They name `P0` too, but there we suspect our rule.

# %% tags=["hide-input"]
ordinary = hopper[~odd]
observed(
    "emulated-wavefronts-are-near",
    "In every ordinary case, wavefronts are within 3% of the profiler's.",
    ordinary["shared_wavefronts"].max(),
    on=agreement,
    at_most=0.03,
    unit="% apart, at most",
)

# %% [markdown]
# ## Cards that we lack
#
# Agreeing with an H100 says little about the instructions that it does not have, or about other cards' rounding. For those there are four anchors.
#
# | Anchor | Holds the emulator to |
# |---|---|
# | Khattak and Mikaitis's dot products | the tensor cores of an A100, an L40S, an H100 and a B200, bit for bit, in FP16, BF16, TF32 and FP8 |
# | Six NVFP4 products from an RTX PRO 6000 | SM120's rounding, bit for bit |
# | [The L4 study's counters](../gemm/sweep.ipynb) | a real L4's sectors and wavefronts |
# | Triton's `tl.dot` and `tl.dot_scaled` | where each value and each scale lies, for SM120's FP4 instruction, `wgmma` and `tcgen05` |
#
# The first two are [other people's recordings](../bibliography.md), which the book does not carry. `tests/emulator/test_anchors.py` checks them where a copy is at hand.
# The last needs no card at all. Triton compiles for any target anywhere, and people run that code on real cards. If it gives the right matrix here, under
# scales that differ by row and by block, then the emulator reads the instructions' operands as those cards do.

# %% tags=["hide-input"]
triton = chapter.results("triton", ["arch", "kernel", "instruction", "error"])
table(
    triton.table.set_index(["arch", "kernel"]),
    "Triton's products. Each dot loads and stores through TMA, and has small whole numbers. The error is the largest, over the largest exact value.",
    source=triton,
    formats=".1e",
)
observed(
    "tritons-dot-scaled-is-right",
    "In every one, the matrix is right to float32's last bit or two.",
    triton.table["error"].max(),
    on=triton,
    at_most=2**-22,
    unit="of the largest value",
)
inferred(
    "emulated-results-carry-over",
    "A kernel that is right in the emulator, and uses only instructions with such an anchor, is very likely right on its card.",
    rests_on=[exact, everywhere],
)
hypothesis(
    "real-cards-give-the-emulated-bits",
    "An L4 and an SM120 card give the very bits that the emulator gives for them.",
    experiment="run `pytest tests/emulator/test_live.py` on such a card.",
)

# %% [markdown]
# ## Asynchronous hardware
#
# [TMA](../hopper/tma.ipynb), [`wgmma`](../hopper/wgmma.ipynb) and [`tcgen05`](../blackwell/tmem.ipynb), the copy engine and the MMAs of later studies, work while the warp that asked goes on. The typical mistake is a missing wait, which on a card gives a wrong number now and then. To find it every time, the emulator does not rely on the order in which it happens to run things.
#
# It does the work at once, and *stamps* the bytes with a number. Each warp has a *vector clock*: for every copy engine, queue of MMAs and other warp, the number up to which it knows that work to be done. A wait raises the clock, and an arrival at a barrier passes
# it on. To touch bytes whose stamp is beyond one's clock is an error. Follow one stage of [a pipeline](../hopper/pipeline.ipynb):
#
# | What happens | The stage's stamps | Who learns what |
# |---|---|---|
# | The producer asks TMA for a box. | written by copy 7 | `full` holds "copy 7" for the end of its phase. |
# | A consumer waits for `full`. | | It knows copy 7, so it may read. |
# | It starts a `wgmma`. | read by group 3 | |
# | It waits for that group, and arrives at `empty`. | | It knows group 3, and so does `empty`. |
# | The producer waits for `empty`. | | It knows group 3, so it may write. |
#
# Leave out any of the three waits, and the next access finds a stamp that it does not know. A wait with the wrong parity either learns too little, or never ends and is reported as a deadlock.
#
# Hopper's units are [proved as the rest is](#how-it-was-proved): the row "Hopper" has the library's GEMMs, prompt kernel and attention, on TMA, mbarriers, clusters and `wgmma`. **No kernel on `tcgen05` has been compared bit for bit with a card.** Through `wgmma` and `tcgen05.mma`, the emulator gives the recorded dot products of the H100 in all five types, and those of the B200 in
# FP16, BF16 and TF32. And Triton's kernels above are right. These have no such anchor, and follow the PTX manual or MMA-Sim alone:
#
# - The rounding of `tcgen05` in FP8 and with block scales. For the B200's other types, we take `tcgen05` to round as its recorded tensor cores do.
# - Operands with no swizzle, negated operands, FP16 sums in `wgmma`, and for `tcgen05` an A in tensor memory and the copy of `128x256b`.
# - What the driver sets up before a pair of blocks allocates tensor memory. We inferred that from the code that the compiler emits.

# %% tags=["hide-input"]
on_wgmma = hopper[hopper["group"] == "Hopper"]
observed(
    "emulated-wgmma-gives-the-cards-bits",
    "Each of Hopper's GEMMs gives the H100's bits.",
    on_wgmma[~on_wgmma["name"].astype(str).str.startswith("attention")]["same_bits"].mean(),
    on=agreement,
    equals=1,
)
hypothesis(
    "emulated-tcgen05-gives-the-cards-bits",
    "The kernels on tcgen05 give the same bits on a B200 as in the emulator.",
    experiment="run `pytest tests/emulator/test_live.py` there.",
)

# %% [markdown]
# ## What it cannot show
#
# - **Time.** It has no caches, no pipes and no clock, and it ignores the control codes. Fewer sectors are a good sign, and no measurement.
# - **Every order of events.** It runs one. It finds races between warps in shared memory, but none in global memory, and none between lanes of one warp
#   that lack a `__syncwarp`. Its memory is never out of date, so it misses a missing fence, other than the one between a store and TMA or an MMA. A block that waits for one that is not yet in flight waits for ever.
# - **Textures, sparse MMAs,** and [the rarer forms](../guide/emulator.md#tma-clusters-wgmma-and-tcgen05) of TMA and `tcgen05`. Each is a clear error.
# - **What nobody has recorded.** SM120's scale selectors other than 0 follow the documentation alone. So the library still
#   [tries those instructions](../attention/inside.ipynb) on a real card before it relies on them.
#
# [The guide](../guide/emulator.md) has the interface, the limits and the speed.

# %% tags=["remove-input"]
contributions(codes)
