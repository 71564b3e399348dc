# %% [markdown]
# # GGUF's blocks: when the format chooses the kernel
#
# llama.cpp's formats keep each block's scales beside its codes, in blocks of 34, 144 or 210 bytes that are often not aligned. Read straight from global memory, Q8_0 asks for {glue:text}`asked` times the sectors that it needs; a copy through shared memory cures that.
# Q6_K has another limit: for each byte, it executes {glue:text}`work` times the instructions of Q8_0. On an H100, the three formats reach {glue:text}`of_a_read` of the speed of only reading them.
#
# ```{glue} layouts
# ```

# %% tags=["parameters"]
rows = 14336  # of the weights that a GPU times
columns = 4096

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook.notebook import (
    Chapter,
    bars,
    contributions,
    diagrams,
    figure,
    glue,
    listing,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.decode import gguf

chapter = Chapter("decode")
codes = chapter.code("decode/gguf.cu").about("sm_90a")

# %% tags=["remove-cell"]
ROLES = {"d": "accent", "dmin": "accent", "scales": "peer"}
fields = {
    format.upper(): [
        diagrams.Span(at, at + part.itemsize, name, ROLES.get(name, "step"), hint=name)
        for name, (part, at) in kind.fields.items()
    ]
    for format, kind in gguf.BLOCKS.items()
}
diagrams.show(
    diagrams.timeline(fields, end=216, unit="bytes", ticks=[0, 34, 128, 144, 192, 210]),
    "One block of each format. Q8_0's has 32 weights, and the others' have 256.",
    legend={"accent": "a float16 factor", "peer": "small integer scales", "step": "codes"},
    key="layouts",
)

# %% [markdown]
# ## Three formats
#
# | Format | Bits a weight | A weight is | Where |
# |---|---|---|---|
# | Q8_0 | 8.5 | d × code | the code is an int8 |
# | Q4_K | 4.5 | d × scale × code − dmin × minimum | the code is 0 to 15, and each 32 weights have a scale and a minimum of 6 bits |
# | Q6_K | 6.5625 | d × scale × (code − 32) | the code is 0 to 63, kept as four low bits and two high ones, and each 16 weights have an int8 scale |
#
# [Our FP4 layer](ladder.ipynb) repacks its weights into the order that its lanes want. Here we take the other road, as llama.cpp does: the bytes stay as they lie in the file, and the kernel adapts.
#
# All three are integers times a factor. So we round x to int8 too, in groups of 32, and `__dp4a` multiplies four pairs in one instruction. A lane takes one group. Q4_K's minimum needs no work for each weight:
# the sum of (a × code − b) × x is a × Σ code × x − b × Σ x, and Σ x is found once for all rows.
#
# Take weight 100 of a Q6_K block. A block has two halves of four quarters, with 32 weights each, and 100 = 3 × 32 + 4 is number 4 of quarter 3. Its low bits are the high nibble of `low[32 + 4]`. Its high bits are bits 7..6 of `high[4]`. Its scale is `scales[100 // 16]`.

# %%
block = np.zeros(1, gguf.BLOCKS["q6_k"])
block["low"][0, 36], block["high"][0, 4] = 0x90, 0b10_000000  # the code 0b10_1001, or 41
block["scales"][0, 6], block["d"] = -3, 0.5
weight = gguf.dequantize("q6_k", block.view(np.uint8)[None])[0, 100]

# %% tags=["remove-input"]
observed(
    "a-q6-k-weight-by-hand", "It is 0.5 × −3 × (41 − 32) = −13.5.", float(weight), equals=-13.5
)
source("kernels/decode/gguf_blocks.cuh", "Q8_0", "Q4_K", "Q6_K")

# %% [markdown]
# ## Blocks that are not aligned
#
# A load of four bytes must start on a multiple of four. Q8_0's codes start at bytes 2, 36, 70, 104 and so on, so every other block breaks that rule, and so it is with Q6_K. There are three ways out.
#
# **Halves.** Load two bytes at a time: 16 loads for 32 codes.
#
# **Words.** Load the nine aligned words that cover the codes, and take each four bytes from two neighbors with a *funnel shift*, `SHF`, which shifts a pair of registers as one. For the block at byte 68, the codes start at 70. The words at 68 and 72, shifted right by 16 bits, give bytes 70 to 73.

# %% tags=["remove-input"]
source("kernels/decode/gguf_blocks.cuh", "ByHalves", "ByWords")

# %% [markdown]
# Both have the same fault. Neighboring lanes are 34 bytes apart, so each of a warp's loads touches 32 different [sectors](../basics/memory.ipynb), and uses a few bytes of each. The next load asks for the same ones again. L1 has them by then, so DRAM does no more work, but L1 must look each one up every time.

# %% tags=["remove-input"]
lanes = np.arange(32)
diagrams.show(
    [
        diagrams.sectors((34 * lanes + 2) // 4 * 4, title="One word of each lane's block"),
        diagrams.sectors(16 * lanes, 16, title="A copy of 16 bytes for each lane"),
    ],
    "One load of a warp, on a row of Q8_0.",
    legend={"ours": "asked for", "peer": "comes along"},
)

# %% [markdown]
# **Staged.** A run of 2,048 weights is a whole number of 16 bytes in every format. So the warp copies such a *chunk* to shared memory with `cp.async`, with no regard to where blocks begin, and picks it apart there.
#
# The fourth variant, **split**, changes who does what. So far a warp has two rows to itself. With K split, the block's four warps take turns along the same two rows, and add their sums at the end. From four chunks on, that makes four times as many warps, each with less to do.

# %% tags=["remove-input"]
source("kernels/decode/gguf.cu", "gemv")

# %% [markdown]
# ## What each one executes


# %% tags=["hide-input"]
def counted(gpu):
    for format, ways in gguf.WAYS.items():
        inputs, answer = gguf.problem(format, 8, 8192, seed=0)
        for way in ways:
            error = abs(gguf.gemv(format, way, *map(gpu.array, inputs)).get() - answer.value)
            run, size = gpu.runs[-1], inputs[0].nbytes
            yield {
                "format": format.upper(),
                "way": way,
                "sectors": run.global_sectors * 32 / size,
                "wavefronts": run.shared_wavefronts * 128 / size,
                "instructions": run.instructions * 32 / size,
                "of the bound": (error / answer.bound).max(),
                **(gguf.appetite(format, run) if way == "staged" else {}),
            }


emulated = chapter.emulate("sm_90a", counted)
KERNELS = [(format.upper(), way) for format, ways in gguf.WAYS.items() for way in ways]
COUNTS = ["sectors", "wavefronts", "instructions", "of the bound"]
counts = emulated.table.reindex(columns=["format", "way", *COUNTS]).set_index(["format", "way"])
counts = counts.reindex(KERNELS).astype(float)
table(
    counts[COUNTS[:3]].rename_axis([None, None]),
    "For 8 × 8192 weights: the bytes of the sectors asked for and of shared memory's wavefronts, and a lane's instructions, all for each byte of weights.",
    source=emulated,
    formats=".1f",
)
glue("asked", counts.sectors["Q8_0", "words"], ".0f")
glue("work", counts.instructions["Q6_K", "staged"] / counts.instructions["Q8_0", "staged"], ".1f")
observed(
    "every-gguf-kernel-is-right",
    "All eleven give the float64 product, within the rounding of float32.",
    lambda _: counts["of the bound"].max(skipna=False),
    on=emulated,
    at_most=1,
    unit="% of the bound",
)
observed(
    "staging-cuts-the-sectors",
    "In both formats that are not aligned, staging asks for at most a third of the sectors.",
    lambda _: np.max(
        [counts.sectors[f, "staged"] / counts.sectors[f, "words"] for f in ("Q8_0", "Q6_K")]
    ),
    on=emulated,
    at_most=1 / 3,
    unit="% of the sectors",
)

# %% [markdown]
# Even the staged kernels ask for more than the weights. The rest is x, which stays in L1. For every 32 weights of two rows it costs 72 bytes: 8 of scales, and its 32 codes twice, since each of two loads asks for the whole sector. Q4_K is aligned, so it starts with little to gain.
#
# ## Which is bound by what
#
# The imp engine's notes say that Q8_0 is bound by memory and wants a row for each warp, while Q6_K is partly bound by arithmetic and wants K split. [The cycle model](../tuning/cycles.ipynb) can test the first half of each. It gets the bank conflicts from the emulator, and takes memory to answer at once. So it gives the most bytes a second that the loop could ever use.

# %% tags=["hide-input"]
staged = emulated.table.reindex(columns=["format", "way", "appetite", "limit"]).query(
    "way == 'staged'"
)
staged = staged.set_index("format").reindex([format.upper() for format in gguf.BLOCKS])
appetites = {f"{name}: {row.limit}": float(row.appetite) for name, row in staged.iterrows()}
fig, [[ax]] = figure(height=2)
bars(
    ax, pd.Series(appetites), "step", format_spec=".1f", label="× an H100's memory", better="longer"
)
ax.axvline(1, color="gray", linestyle="--")
show(
    fig,
    "How fast each staged loop could take its weights, and what would then limit it.",
    source="Estimated by the cycle model from the sm_90a listings, at 1.98 GHz. These are no times.",
)
observed(
    "q8-0-has-cycles-to-spare",
    "By the model, Q8_0's loop could take over twice what the memory gives.",
    lambda _: staged.appetite["Q8_0"],
    on=emulated,
    at_least=2,
    unit="× the memory's speed",
)
observed(
    "q6-k-is-near-its-arithmetic",
    "Q6_K's could take less than 1.6 times.",
    lambda _: staged.appetite["Q6_K"],
    on=emulated,
    at_most=1.6,
    unit="× the memory's speed",
)
listing(codes.main_loops(), "q6_k_staged")

# %% [markdown]
# So the estimate agrees about the limits. Q6_K spends five or more shifts and logical operations on each `IDP`, and those all go to the ALU pipe, which takes a warp every second cycle. Its many loads from shared memory, with their bank conflicts, keep the load/store pipe as busy. A loop that needs most of a pipe reaches the memory's speed only if its waits overlap almost perfectly.
#
# Splitting K cannot remove any of that work. The table shows that it adds some, for the sums at the end. What it gives is more warps, and so a smaller [last wave](../hopper/waves.ipynb#count-the-waves).

# %% [markdown]
# So we predict that staging is the fastest way for a tall matrix, and that splitting K pays only when there are few rows. The cell rounds the rows up to an even number, and the columns to whole chunks.

# %%
TALL, FLAT = (rows + rows % 2, columns + -columns % gguf.CHUNK), (1024, 14336)
cases = {(f, shape): gguf.case(f, *shape) for shape in (TALL, FLAT) for f in gguf.BLOCKS}
runs = chapter.measure("blocks", [*cases.values()])

# %% tags=["hide-input"]
for run in runs:
    fig, axes = figure(2, 3, height=2.4)
    for ax, ((format, (n, k)), case) in zip(axes.flat, cases.items(), strict=True):
        names = {gguf.NAMES[way]: way for way in gguf.WAYS[format]} | {"read": "read"}
        colors = [{"staged": "ours", "read": "muted"}.get(way, "step") for way in names.values()]
        run_bars(ax, run, case.name, names, colors)
        ax.set_title(f"{format.upper()}, {n}×{k}")
    show(fig, "One token through each format, with many rows and with few.", source=run)


def staged_against(run, peer, shape):
    return np.array([run.speedup(cases[f, shape].name, "warpbook", peer) for f in gguf.BLOCKS])


shares = staged_against(runs.book, "read", TALL)
glue("of_a_read", f"{shares.min():.0%} to {shares.max():.0%}" if shares.min() > 0 else np.nan)
observed(
    "staging-wins-with-many-rows",
    "With many rows, splitting K gains under 2% in any format, Q6_K included. It is the number of rows that decides, and not the format.",
    lambda run: staged_against(run, "split", TALL).min(),
    on=runs,
    at_least=0.98,
    unit="× the speed",
    public="Q8_0 is bound by bandwidth, and wants a row for each warp; Q6_K is partly bound by arithmetic, and wants K split.",
    source="The imp inference engine, on an RTX 5090,",
    verdict="does not carry over",
)
observed(
    "splitting-is-for-few-rows",
    "With few rows, splitting K is faster in every format.",
    lambda run: staged_against(run, "split", FLAT).max(),
    on=runs,
    at_most=1,
    unit="× the speed",
)

# %% [markdown]
# ## Exercise
#
# Why is a chunk 2,048 weights? Find the shortest run that is a whole number of blocks, and of 16 bytes, in each format.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "the-shortest-aligned-runs",
    "34 and 210 are twice an odd number, so both take 8 blocks: 256 weights of Q8_0, and 2,048 of Q6_K. Q4_K needs one block, of 256.",
    [16 // int(np.gcd(kind.itemsize, 16)) * gguf.WEIGHTS[f] for f, kind in gguf.BLOCKS.items()]
    == [256, 256, 2048],
)

# %% [markdown]
# ## Limits
#
# - imp's kernels are not ours, and its card has other ratios of arithmetic to memory.
# - This is study code: one token, an even number of rows, and K in whole chunks. x is rounded to int8 beforehand, on the CPU.
# - The tests hold our NumPy values against those of the `gguf` package.

# %% tags=["remove-input"]
contributions(codes)
