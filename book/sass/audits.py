# %% [markdown]
# # Five libraries, audited
#
# The kernels of five well-tuned libraries look nothing alike: the main loop of CUTLASS's GEMM has
# {glue:text}`audits_gemm_loop` instructions, and that of flash-attn's forward pass
# {glue:text}`audits_forward_loop`. What the audit finds in them is mostly the price of a choice,
# such as a large tile, an exact division or a file format.
#
# ```{glue} audits_shares
# ```
#
# ```{note}
# All of this is **read from machine code, and none of it is timed**. A finding says where to look,
# and not that anything is slow. Each is about one kernel of one build, and not about its project.
# ```

# %% tags=["parameters"]
opcodes = 10  # how many of a main loop's most frequent instructions a table shows

# %% tags=["hide-input"]
import dataclasses
import math
import re

import pandas as pd

from warpbook import sass
from warpbook.notebook import (
    COLORS,
    Chapter,
    figure,
    glue,
    hypothesis,
    inferred,
    observed,
    show,
    table,
)
from warpbook.studies.sass.borrowed import describe

chapter = Chapter("sass")
DECODE, NVFP4 = ["decode, 1 head", "decode, 4 heads"], ["NVFP4", "NVFP4, fast math"]
LIBRARIES = {
    "flash-attn": ["forward", "backward"],
    "CUTLASS": ["GEMM"],
    "FlashInfer": DECODE,
    "Transformer Engine": NVFP4,
    "llama.cpp": ["one token", "a prompt"],
}
library_of = {kernel: library for library, names in LIBRARIES.items() for kernel in names}
FACTS = ["package", "arch", "path", "registers", "loops", "main", "outermost", "from_zero"]
recorded = chapter.results("audit_kernels", ["kernel", *FACTS])
kernels = recorded.table.set_index("kernel").reindex(list(library_of))
mix = chapter.results("audit_mix", ["kernel", "mnemonic", "main"]).table
mix["opcode"] = [mnemonic.partition(".")[0] for mnemonic in mix["mnemonic"]]
findings = chapter.results(
    "audit_findings", ["kernel", "rule", "message", "where", "places", "first"]
).table
whole = all(map(len, (recorded.table, mix, findings)))
# What these do in the kernels of this chapter.
HERE = {
    "HADD2": "Widen a float16 to float32",
    "FHFMA": "Multiply two 16-bit floats into a float32",
    "FMNMX": "Take the larger of two floats",
}
# Those whose description says too little when it is cut at its first clause.
SHORT = HERE | {
    "HGMMA": "Multiply matrices on the tensor cores, four warps together",
    "MUFU": "Estimate a special function, such as 2ˣ",
    "SYNCS": "Wait or arrive at a barrier in shared memory",
    "UIADD3": "Add three integers, once for the warp",
    "ULEA": "Shift and add, once for the warp",
    "UMOV": "Copy a value, once for the warp",
    "USEL": "Choose one of two values, once for the warp",
}


def count(kernel, mnemonic):
    """Those in the main loop with this opcode and at least these modifiers, as in "LDG.U8"."""
    opcode, *modifiers = mnemonic.split(".")
    rows = mix[(mix["kernel"] == kernel) & (mix["opcode"] == opcode)]
    matches = [{*modifiers} <= {*each.split(".")} for each in rows["mnemonic"]]
    return int(rows["main"][matches].sum()) if whole else math.nan


def places(kernel, rule, where="main loop"):
    """How many instructions the audit objects to."""
    return findings.query("kernel == @kernel and rule == @rule and where == @where")["places"].sum()


def build(kernel):
    """The library, version and target that a kernel is from."""
    package, arch = kernels.loc[kernel, ["package", "arch"]]
    version = f" {package.replace('==', '=').split('=')[1]}, {arch}" if whole else ""
    return library_of[kernel] + version


def seen(id, statement, value, kernel=None, **bounds):
    """An observation on the build that holds this kernel."""
    on = dataclasses.replace(recorded, label=build(kernel) if kernel else "all five libraries")
    return observed(id, statement, value if whole else math.nan, on=on, **bounds)


def audit_of(library):
    """The most frequent instructions of its kernels' main loops, and the findings in them."""
    if not whole:
        return
    names = LIBRARIES[library]
    counts = mix[mix["kernel"].isin(names)].groupby(["opcode", "kernel"])["main"].sum()
    counts = counts.unstack(fill_value=0)[names].rename_axis(index=None, columns=None)
    top = counts.loc[(counts / counts.sum()).max(axis=1).nlargest(opcodes).index]
    totals = pd.DataFrame({"others": counts.sum() - top.sum(), "all": counts.sum()}).T
    does = [SHORT.get(x) or re.split(r"[.,:]( |$)", describe(x).meaning)[0] for x in top.index]
    shown = pd.concat([top.assign(does=does), totals.assign(does="")])
    looped = kernels.loc[names[0], "loops"] > 0
    part = "one trip of the main loop" if looped else "the whole kernel"
    table(shown, f"Instructions in {part}: {build(names[0])}.", source=recorded, formats=",")
    where = "main loop" if looped else "outside loops"
    if len(mine := findings[findings["kernel"].isin(names) & (findings["where"] == where)]):
        mine = mine.set_index("kernel")[["message", "places", "first"]]
        mine.columns = ["finding", "places", "first at"]
        table(
            mine,
            "What the audit finds there: at how many instructions, and the address of the first.",
            source=recorded,
        )


# %% [markdown]
# ## The question, and a prediction
#
# The earlier chapters each took a fault, and built a small kernel to show it. Do those faults occur in
# code that experts have tuned for years? We predict that few do, and hardly any in a *main loop*, the
# loop in which a kernel spends its time.
#
# [`warpbook sass audit`](../guide/audit.md) looks for them. It needs no source and no GPU, so
# it works on a library just as it is installed:
#
# ```sh
# warpbook sass audit libggml-cuda.so --arch sm_120a -k 'mul_mat_vec_q<(ggml_type)39, 1, false>'
# ```
#
# A script ran it on the kernels below. CUTLASS and FlashInfer come as headers, so the script compiles
# those two; the others are their packages' own binaries. The book keeps counts and findings, and none
# of their code. The names in the last column are [the audit's rules](../guide/audit.md#the-rules).

# %% tags=["hide-input"]
overview = pd.DataFrame(
    {
        "library": library_of,
        "target": kernels["arch"],
        "tensor cores": kernels["path"],
        "findings": {
            k: ", ".join(findings["rule"][findings["kernel"] == k].unique()) or "none"
            for k in kernels["arch"].dropna().index
        },
    }
)
overview = overview.reindex(kernels.index).reset_index().set_index(["library", "kernel"])
table(overview, "The kernels, and the rules that found something in each.", source=recorded)

# %% tags=["remove-cell"]
KINDS = {"tensor": "ours", "float": "step", "memory": "peer", "integer": "accent", "other": "muted"}
groups = mix["opcode"].map(lambda opcode: "float" if opcode in HERE else describe(opcode).group)
shares = mix.groupby(["kernel", groups.where(groups.isin(KINDS), "other")])["main"].sum()
shares = shares.unstack(fill_value=0).reindex(index=kernels.index, columns=KINDS, fill_value=0)
shares = 100 * shares.div(shares.sum(axis=1), axis=0)
fig, [[ax]] = figure(height=3.6)
names = [f"{library}: {kernel}" for kernel, library in library_of.items()]
for kind, color in KINDS.items():
    left = shares.cumsum(axis=1)[kind] - shares[kind]
    ax.barh(names, shares[kind], 0.7, left, color=COLORS[color], label=kind)
for y, size in enumerate(kernels["main"]):
    ax.annotate(f"{size:,.0f}", (100, y), (6, 0), textcoords="offset points", va="center")
ax.set(xlim=(0, 110), xticks=range(0, 101, 25), xlabel="% of the instructions, and their number")
ax.invert_yaxis()
ax.tick_params(axis="y", length=0)
fig.legend(ncols=len(KINDS), loc="outside upper left")
show(
    fig,
    "What one trip of each main loop is made of. Transformer Engine's kernels have no loop, and count whole.",
    source=recorded,
    key="audits_shares",
)
glue("audits_gemm_loop", kernels.loc["GEMM", "main"], ",.0f")
glue("audits_forward_loop", kernels.loc["forward", "main"], ",.0f")

# %% [markdown]
# ## flash-attn: attention, forward and backward
#
# These are [FlashAttention](../attention/flash.ipynb)-2's kernels for float16 heads of 128, with no mask, as conda-forge builds
# them for the H100. In the forward kernel, four warps hold 128 queries. Each trip takes 64 more keys:
# it multiplies them by the queries, turns the scores into weights with one exponential each, and
# multiplies the weights by the values. The backward kernel holds 128 keys instead, walks along the
# queries, and does five GEMMs a trip.

# %% tags=["remove-input"]
audit_of("flash-attn")

# %% [markdown]
# **Done well.** The scores never leave the registers: the first GEMM's result is rounded by `F2FP`
# and is at once the second's operand. Keys and values arrive by `cp.async` (`LDGSTS`), 16 bytes at a
# time, while the MMAs run. And the softmax costs just one `MUFU` for each score, plus one for each
# row to rescale what is already summed.

# %% tags=["hide-input"]
QUERIES, KEYS, DIM, WARPS = 128, 64, 128, 4
seen(
    "flash-scores-stay-in-registers",
    "The forward loop has just the HMMAs that its two GEMMs need, stores nothing to shared or global memory, and fetches only by 128-bit LDGSTS.",
    bool(
        count("forward", "HMMA.16816") == 2 * QUERIES * KEYS * DIM / WARPS / (16 * 8 * 16)
        and not any(count("forward", opcode) for opcode in ("STS", "STSM", "STG", "LDG"))
        and count("forward", "LDGSTS.128") == count("forward", "LDGSTS") > 0
    ),
    "forward",
)
seen(
    "flash-one-exponential-a-score",
    "It has hardly more than one MUFU for each of a thread's scores.",
    count("forward", "MUFU") / (QUERIES * KEYS / WARPS / 32),
    "forward",
    at_least=1,
    at_most=1.1,
    unit="for each score",
)

# %% [markdown]
# **What could be better.** So large a tile takes nearly all of a thread's 255 registers, and a few
# values [spill](spills.ipynb) even in the forward kernel's main loop. But a smaller tile would load
# each key more often, so this may well be the best choice.
#
# The backward kernel adds its share of the queries' gradient to global memory one float at a time
# (`REDG`), and works out an address for almost every one (`LEA`). Both kernels use `mma.sync`, the
# instruction of the A100 for which they were written; the project has a separate FlashAttention-3
# for Hopper's [`wgmma`](../hopper/wgmma.ipynb).

# %% tags=["hide-input"]
seen(
    "flash-fills-the-registers",
    "The forward kernel writes to over 250 registers.",
    kernels.loc["forward", "registers"],
    "forward",
    at_least=251,
    unit="registers",
)
seen(
    "flash-spills-a-little",
    "The forward loop has spills, and they are under 2% of its instructions.",
    places("forward", "spill") / kernels.loc["forward", "main"],
    "forward",
    at_least=0.001,
    at_most=0.02,
    unit="%",
)
seen(
    "flash-backward-adds-single-floats",
    "In the backward loop every atomic addition is of a single float.",
    bool(count("backward", "REDG.ADD.F32") == count("backward", "REDG") > 0),
    "backward",
)
hypothesis(
    "flash-backward-vector-atomics",
    "On an H100, adding four floats with one instruction would shorten the backward loop.",
    experiment="Give each thread four adjacent floats of the gradient's buffer, add them with `red.global.add.v4.f32`, and time both.",
)

# %% [markdown]
# ## CUTLASS: a Hopper GEMM
#
# This is the float16 kernel that CUTLASS's builder makes for a 128×256 tile, with its cooperative
# schedule. Its warps have different jobs. One asks the *tensor memory accelerator* ([TMA](../hopper/tma.ipynb)) to copy tiles
# into shared memory, and the others multiply. A trip of their loop waits on a barrier in shared memory
# (`SYNCS`) until a tile has come, starts the MMAs, and hands the tile before it back.

# %% tags=["remove-input"]
audit_of("CUTLASS")

# %% [markdown]
# **Done well.** Nearly everything. `HGMMA` reads its operands straight from shared memory, so the loop
# loads nothing, and no barrier stops the whole thread block. What is left is mostly on uniform
# registers (the opcodes that start with U), and moves the descriptors that say where the operands lie. The audit has no finding.

# %% tags=["hide-input"]
seen(
    "cutlass-loop-only-multiplies",
    "The main loop has no load, store or BAR, and the kernel has no finding.",
    bool(
        count("GEMM", "HGMMA")
        and not any(
            describe(x).group == "memory"
            for x in mix.query("kernel == 'GEMM' and main > 0")["opcode"]
        )
        and not count("GEMM", "BAR")
        and "GEMM" not in findings["kernel"].array
    ),
    "GEMM",
)
# One HGMMA is shared by four warps.
by_wgmma = count("GEMM", "HGMMA.64x256x16") * 64 * 256 * 16 / 4 / kernels.loc["GEMM", "main"]
by_mma = count("forward", "HMMA.16816") * 16 * 8 * 16 / kernels.loc["forward", "main"]
seen(
    "cutlass-few-instructions-a-product",
    "For each instruction that a warp issues, this loop multiplies over 8 times as much as flash-attn's, which also has a softmax to do.",
    by_wgmma / by_mma,
    "GEMM",
    at_least=8,
    unit="× as much",
)

# %% [markdown]
# **What could be better.** Around the main loop lies a loop over tiles, which scales, rounds and stores
# each result. In this schedule the same warps do that, all on the same tile. CUTLASS's *ping-pong*
# schedule is there to overlap the two, at the price of a smaller tile.

# %% tags=["hide-input"]
between = seen(
    "cutlass-long-way-between-tiles",
    "The code between two tiles is over 15 times as long as a trip of the main loop.",
    kernels.loc["GEMM", "outermost"] / kernels.loc["GEMM", "main"] - 1,
    "GEMM",
    at_least=15,
    unit="× as long",
)
inferred(
    "cutlass-short-k-waits",
    "Where K is short, and a tile takes few trips, the tensor cores wait for much of the time.",
    rests_on=[between],
)

# %% [markdown]
# ## FlashInfer: one step of decode
#
# A step of decode, in which a language model writes one token, has one new query for each head, and reads the whole cache of keys and values.
# This is FlashInfer's kernel for a paged float16 cache that does without tensor cores. Sixteen
# threads share a key. Each widens its eight values (`HADD2`) and multiplies them (`FFMA`), and a
# [butterfly of shuffles](reductions.ipynb) joins their sums. We compare the kernel for one query
# head to each head of the cache with that for four, as in grouped-query attention. In a trip of the
# second, a thread copies a quarter as much of the cache, so the two columns are not for the same
# bytes.

# %% tags=["remove-input"]
audit_of("FlashInfer")

# %% [markdown]
# **Done well.** The cache comes by 16-byte `cp.async`, ahead of its use, and once for all the heads that
# share it. Finding a token's page takes a division by the page size, which is known only at run time;
# FlashInfer multiplies by a prepared reciprocal instead, so there is no
# [slow division](division.ipynb).

# %% tags=["hide-input"]
seen(
    "flashinfer-streams-and-never-divides",
    "Both loops copy the cache by 128-bit LDGSTS, neither has the I2F or CALL of a division, and the audit finds nothing.",
    all(
        count(k, "LDGSTS.128") == count(k, "LDGSTS") > 0
        and not (count(k, "I2F") or count(k, "CALL") or k in findings["kernel"].array)
        for k in DECODE
    ),
    DECODE[0],
)

# %% [markdown]
# **What could be better.** The heads share the copy, but not the work on it: each widens every value
# again. So the instructions for each byte of cache grow with the group. FlashInfer has another
# kernel for that case: its documentation recommends `use_tensor_cores=True` for large groups.

# %% tags=["hide-input"]
fetched = {k: 8 * count(k, "LDGSTS.128") for k in DECODE}  # values that a thread copies in a trip
again = seen(
    "flashinfer-widens-once-a-head",
    "Each value of the cache is widened once for one head, and four times for four.",
    [count(k, "HADD2.F32") / fetched[k] for k in DECODE] == [1, 4],
    DECODE[0],
)
one, four = (kernels.loc[k, "main"] / fetched[k] for k in DECODE)
more = seen(
    "flashinfer-more-instructions-a-byte",
    "With four heads, a byte of cache takes about three times the instructions.",
    four / one,
    DECODE[0],
    at_least=2.5,
    at_most=3.5,
    unit="× as many",
)
inferred(
    "flashinfer-large-groups-need-tensor-cores",
    "From some size of group on, this kernel is bound by its instructions, and no longer by memory.",
    rests_on=[again, more],
)

# %% [markdown]
# ## Transformer Engine: quantizing to NVFP4
#
# For training, this Blackwell kernel turns a bfloat16 tensor into [NVFP4](../quantization/format.ipynb)
# twice over, along its rows and along its columns. It has no loop: its few stages are written out, so
# we count the whole listing. For each block of 16 values, a thread finds the largest magnitude
# (`HMNMX2`), derives a scale from it, scales the values, and rounds them (`F2FP`). We compare the
# kernel with and without the library's switch for fast math.

# %% tags=["remove-input"]
audit_of("Transformer Engine")

# %% [markdown]
# **Done well.** Tiles come and go by TMA, and one read serves both results. The maximum is taken two
# values at a time without widening them, and the hardware rounds two values to FP4 in one instruction.
# With fast math, `FHFMA` multiplies a bfloat16 as it is, and most of the unpacking (`IMAD`, `PRMT`) goes.

# %% tags=["hide-input"]
seen(
    "engine-tma-and-hardware-rounding",
    "Both load and store tiles by TMA, and have an F2FP to E2M1 and about one packed maximum for each pair of values.",
    all(
        count(k, "UTMALDG")
        and count(k, "UTMASTG")
        and 0 < count(k, "F2FP.E2M1") <= count(k, "HMNMX2.BF16_V2") <= 1.1 * count(k, "F2FP.E2M1")
        for k in NVFP4
    ),
    "NVFP4",
)
exact, fast = (count(k, "IMAD") + count(k, "PRMT") for k in NVFP4)
seen(
    "engine-fast-math-unpacks-less",
    "Fast math more than halves the IMADs and PRMTs.",
    fast / exact,
    "NVFP4",
    at_most=0.5,
    unit="% are left",
)

# %% [markdown]
# **What could be better.** Each block's scale takes a correctly rounded
# [division](division.ipynb), with a test and a branch for its slow path, and fast math keeps it. An
# approximate reciprocal would be shorter, but could round a value the other way. Our own NVFP4
# quantizer gets the same finding, and keeps its division for that reason.

# %% tags=["hide-input"]
blocks = {k: 2 * count(k, "F2FP.E2M1") / 16 for k in NVFP4}
seen(
    "engine-divides-for-each-block",
    "With or without fast math, there is about one IEEE division or reciprocal for each block.",
    all(1 <= places(k, "slow-math", "outside loops") / blocks[k] <= 1.3 for k in NVFP4),
    "NVFP4",
)

# %% [markdown]
# ## llama.cpp: MXFP4 weights
#
# llama.cpp multiplies weights just as its [GGUF files](../decode/blocks.ipynb) hold them. For [MXFP4](../quantization/format.ipynb) that is blocks of 17 bytes: a
# scale, and 32 codes. We read its two kernels for SM120. For one token, `mul_mat_vec_q` turns codes into
# 8-bit integers and takes dot products (`IDP`). For a prompt, `mul_mat_q` stages tiles in shared memory
# and uses the [FP4 tensor cores](tensor.ipynb) (`OMMA`).

# %% tags=["remove-input"]
audit_of("llama.cpp")

# %% [markdown]
# **Done well.** For one token, the table of FP4's values lies in registers, and `PRMT` looks up four
# codes at once, so decoding touches no memory. For a prompt nothing is decoded at all: codes and scales
# go to the block-scaled instruction as they are.

# %% tags=["hide-input"]
seen(
    "llama-decodes-in-registers",
    "The loop for one token has PRMT and IDP, and reads neither shared, local nor constant memory.",
    bool(
        count("one token", "PRMT")
        and count("one token", "IDP.4A")
        and not any(count("one token", opcode) for opcode in ("LDS", "LDL", "LDC"))
    ),
    "one token",
)
seen(
    "llama-native-fp4",
    "Every MMA in the loop for a prompt is a block-scaled OMMA on E2M1.",
    bool(
        count("a prompt", "OMMA.SF.E2M1") == count("a prompt", "OMMA") > 0
        and not any(count("a prompt", opcode) for opcode in ("HMMA", "IMMA", "QMMA"))
    ),
    "a prompt",
)

# %% [markdown]
# **What could be better.** A block of 17 bytes is aligned to nothing, so both kernels load their
# weights [a byte at a time](vectors.ipynb) and put the words together again. That is the price of
# using the file as it is, with no second layout to keep up; [our FP4 decode
# kernels](../decode/ladder.ipynb) repack the weights once instead. In the loop for a prompt, each
# `OMMA` also starts from zero, and four `FADD`s add its result to the sums, which the instruction
# could do itself. That loop also spills a little.

# %% tags=["hide-input"]
seen(
    "llama-loads-bytes",
    "In both loops, most global loads are of one byte.",
    min(count(k, "LDG.U8") / count(k, "LDG") for k in ("one token", "a prompt")),
    "a prompt",
    at_least=0.55,
    unit="%",
)
seen(
    "llama-adds-beside-the-product",
    "Every OMMA has zero for its accumulator, and four FADDs beside it, which are over a third of the loop.",
    bool(
        kernels.loc["a prompt", "from_zero"]
        == count("a prompt", "OMMA")
        == count("a prompt", "FADD") / 4
        and count("a prompt", "FADD") > kernels.loc["a prompt", "main"] / 3
    ),
    "a prompt",
)
hypothesis(
    "llama-accumulate-in-the-product",
    "Passing the sums as the OMMA's accumulator would speed a prompt up, at some cost in rounding.",
    experiment="Make that change, then compare `llama-bench` and the perplexity on an SM120 card.",
)

# %% [markdown]
# ## What it means
#
# The prediction holds for the faults that come by accident. Minor findings aside, none of these
# kernels has a stray double, an emulated MMA, a function that is not inlined, or a load whose
# wait nothing hides. It does not hold for those that come with a choice: a large tile spills, an
# exact scale divides, and an unaligned format loads bytes, all in the hottest code. And several of
# the remarks above came from reading the counts of instructions, with no rule to point at them.

# %% tags=["hide-input"]
seen(
    "libraries-have-three-kinds-of-finding",
    f"Of the audit's {len(sass.RULES)} rules, only spill, slow-math and narrow-access find something in these kernels.",
    {*findings["rule"]} == {"spill", "slow-math", "narrow-access"},
)

# %% [markdown]
# ## Limits
#
# Instructions are counted as they stand in the listing, and one that waits for memory counts like any
# other. Minor findings, such as a division that runs once, are left out. These libraries have thousands
# of other kernels, and another compiler may spill differently. What a loop is *for* is our reading of
# its code and its template's arguments.
#
# To repeat the audit, or to try a newer release, change a version in `warpbook/studies/sass/results/libraries.py` and run
# `warpbook record --no-timings sass`. These are the packages that it fetched:

# %% tags=["remove-input"]
packages = kernels[["package"]].rename(index=library_of).rename_axis("library").drop_duplicates()
table(packages, "Those with == are from PyPI, and the others from conda-forge.", source=recorded)
