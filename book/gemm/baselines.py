# %% [markdown]
# # Baselines, and the roofline
#
# On an H100, our best kernel on `mma.sync` ties with CUTLASS's on the same instruction on large squares, and has
# {glue:text}`of_cutlass` times its speed on the smallest. On the large ones it has {glue:text}`of_cublas` of the speed of cuBLAS,
# which uses [a newer instruction](../hopper/ladder.ipynb). With 32 rows or fewer the
# instruction no longer matters, and ours is at worst {glue:text}`skinny_gap` behind cuBLAS, and often ahead.
#
# ```{glue} roofline
# ```

# %% tags=["parameters"]
square = 4096  # the largest square; the others have a half and a quarter of its side

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.measure import STREAMING, Contender
from warpbook.notebook import (
    COLORS,
    Chapter,
    diagrams,
    figure,
    glue,
    hypothesis,
    observed,
    same_gpu,
    show,
    source,
    table,
)
from warpbook.studies.gemm import paper, peers
from warpbook.studies.gemm.borrowed import forms, gpu, rate_case, tiles
from warpbook.studies.gemm.cases import gemm_case

if square < 2048 or square % 1024:
    raise InputError(f"square must be a multiple of 1024, from 2048 up, not {square}.")
chapter = Chapter("gemm")

# %% [markdown]
# ## The question, and a prediction
#
# The paper has no library beside its kernels, so it cannot say whether either way is worth taking. We add
# three, each tuned for every case:
#
# | Peer | What is tried |
# |---|---|
# | cuBLAS | cuBLASLt, called directly: up to eight of the kernels that it proposes |
# | Triton | up to six tilings, two of them persistent and fed by Hopper's copy engine; four others for few rows |
# | CUTLASS | five tilings of its kernel on `mma.sync`, from its package's headers. It alone has INT4. |
#
# cuBLAS and Triton use the H100's `wgmma`, and `mma.sync` [cannot match that](../attention/forms.ipynb). So we
# predict that we lose to them on large squares, tie with CUTLASS, and tie with all where memory is the limit.
#
# ## Squares

# %% tags=["hide-input"]
SHAPES = {}


def case(kind, m, n, k, contenders, **options):
    made = gemm_case(kind, (m, n, k), contenders, **options)
    SHAPES[made.name] = kind, m, n, k
    return made


# %%
ours = Contender("mma", lambda a, b: [gpu.by_mma_sync(a, b)])
kernels = {
    "mma": tiles.Tiling(128, 128, 64, 64, 128, 3).kernel(gpu.types("uint8")),
    "paper": paper.VARIANTS["int4_ptx_mma_k64"].kernel,
}
int4 = [
    Contender(name, functools.partial(gpu.run_kernel, k, "int32")) for name, k in kernels.items()
]
squares = [
    *(
        case(kind, n, n, n, [ours, peers.CUTLASS, peers.TRITON, peers.CUBLAS], ceiling=False)
        for kind in ("f16", "s8")
        for n in (square // 4, square // 2, square)
    ),
    case("bf16", square, square, square, [ours, peers.CUBLAS], ceiling=False),
    case("s4", square, square, square, [*int4, peers.CUTLASS], ceiling=False, cold=True),
]
runs = chapter.measure("squares", squares)


# %% tags=["hide-input"]
def tops(run, case, contender):
    return case.operations / run.us(case.name, contender) / 1e6


WHO = {
    "paper": "the paper's",
    "mma": "ours",
    "cutlass": "CUTLASS",
    "triton": "Triton",
    "cublas": "cuBLAS",
}
for run in runs:
    rates = pd.DataFrame({WHO[who]: {c.name: tops(run, c, who) for c in squares} for who in WHO})
    rates["our spread"] = {c.name: run.case(c.name)["spread"].get("mma") for c in squares}
    rates["SM clock, MHz"] = run.table["sm_mhz"].astype(float).groupby("case").median()
    rates["power, W"] = run.table["power_w"].astype(float).groupby("case").median()
    table(
        rates,
        "TOP/s, by type and side: s8 is INT8, and s4 is INT4. A dash marks a pair that was not tried.",
        source=run,
        formats=dict.fromkeys(rates, ",.0f") | {"our spread": ".0%"},
    )

# %% [markdown]
# Look at the last two columns. Large GEMMs run into the card's power limit, and its clock falls. What
# counts then is the energy that a GEMM takes, and `mma.sync` moves every operand through registers, where
# `wgmma` reads shared memory directly. So from the middle size to the largest we hardly get faster, while cuBLAS
# does. [Our own kernel on `wgmma`](../hopper/ladder.ipynb) closes that gap.
#
# CUTLASS is close at every size. Our lead over it is inside the spread of the times, from the 10th to the 90th
# percentile, on the largest squares and on the middle one in FP16.
#
# In INT4 the paper's small kernel is the fastest. All three spend their time in the routine that
# [does the instruction in software](sweep.ipynb), so good tiles have nothing to gain.

# %% tags=["hide-input"]
LARGEST = [f"f16 {square}", f"s8 {square}"]
SMALLEST = [squares[0].name, squares[3].name]
observed(
    "smaller-squares-lead-cutlass",
    "In FP16 and INT8, at the smallest size, ours is at least 2% faster than CUTLASS's best tiling on mma.sync.",
    lambda run: np.min([run.speedup(name, "mma", "cutlass") for name in SMALLEST]),
    on=runs,
    at_least=1.02,
    unit="× the speed",
)
observed(
    "largest-squares-tie-with-cutlass",
    "At the largest size it is a tie: CUTLASS is within the spread of ours.",
    lambda run: np.max([run.gap_in_spreads(name, "mma", "cutlass") for name in LARGEST]),
    on=runs,
    at_most=1,
    unit="spreads apart",
)
observed(
    "mma-sync-is-half-of-cublas",
    "On the largest squares, ours has between 50% and 65% of the speed of cuBLAS.",
    lambda run: np.min([run.speedup(name, "mma", "cublas") for name in LARGEST]),
    on=runs,
    at_least=0.5,
    at_most=0.65,
    unit="× the speed",
)
observed(
    "large-products-are-throttled",
    "There the clock is at most 85% of what it is on the smallest.",
    lambda run: (
        lambda mhz: mhz.reindex(LARGEST).max(skipna=False) / mhz.get(squares[0].name, np.nan)
    )(run.table["sm_mhz"].astype(float).groupby("case").median()),
    on=runs,
    at_most=0.85,
    unit="%",
)

# %% [markdown]
#
# ## Few rows
#
# A language model that writes one token at a time multiplies a few rows by a large matrix of weights. These
# are the shapes of the layers of an 8B model. Each weight is used once or a few times, so the yardstick is
# `read`, a kernel that only reads as many bytes. The weights rotate through
# [far more memory](../decode/rules.ipynb) than the L2 holds.
#
# A tiled kernel suits that badly. With N = 4096 and tiles of 128 columns it has 32 blocks for 132 SMs, and it stages every weight in shared memory only to use it once. So up to 16 rows we use another kernel, with three changes.
#
# **The operands change places.** An MMA's A has 16 rows and its B only 8. So the weights become A, and up to 8 tokens become B. That computes C transposed, with half as much padding.
#
# **Weights go straight from global memory to the MMA.** The instruction wants values 0, 1, 8 and 9 of a row from lane 0, which would be two small loads. But a sum does not mind its order. Let lane 0 load values 0 to 7 in one 16-byte
# load, and hand the first four to one MMA and the rest to the next. The tokens are loaded in the same way, so each weight still meets its own partner.
#
# **The warps split K.** A block takes only 16 rows of weights, which makes 256 blocks. Its eight warps take different stretches of K, and add their sums through shared memory at the end. That is *split-K*.

# %% tags=["remove-input"]
value = np.arange(32).reshape(4, 8)
diagrams.show(
    diagrams.tiles(
        value,
        value % 8 // 4,
        title="32 values of one row, by the lane that loads them",
        cell=(34, 22),
        rows=[f"lane {n}" for n in range(4)],
        outlines=[(lane, 0, 1, 8) for lane in range(4)],
    ),
    "Each outline is one 16-byte load. Two MMAs between them take every value once.",
    legend={0: "to the first MMA", 1: "to the second"},
)

# %%
LAYERS = [(4096, 4096), (14336, 4096), (4096, 14336)]
rivals = [ours, peers.TRITON_SKINNY, peers.CUBLAS]
streamed = {"small_outputs": True, "rotation": STREAMING}
thin = [
    *(case("f16", m, n, k, rivals, **streamed) for n, k in LAYERS for m in (1, 8, 16, 32)),
    *(case("s8", m, 14336, 4096, [ours, peers.CUBLAS], **streamed) for m in (1, 32)),
]
skinny = chapter.measure("skinny", thin)

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the kernel for few rows", "code_prompt_hide": "Hide the kernel for few rows"}
source("kernels/gemm/skinny.cu")

# %% tags=["hide-input"]
for run in skinny:
    names = {"read": "read"} | {who: WHO[who] for who in ("mma", "triton", "cublas")}
    times = pd.DataFrame(
        {label: {c.name: run.us(c.name, who) for c in thin} for who, label in names.items()}
    )
    shares = {
        "ours, of read": times["read"] / times["ours"],
        "ours, of cuBLAS": times["cuBLAS"] / times["ours"],
    }
    formats = dict.fromkeys(times, ".1f") | dict.fromkeys(shares, ".0%")
    table(
        times.assign(**shares), "Microseconds at M×N×K, and our speed.", source=run, formats=formats
    )

# %% [markdown]
# Beyond 16 rows the tiled kernel takes over, with small tiles and ten stages.

# %% tags=["hide-input"]
observed(
    "few-rows-are-near-read",
    "Up to 16 rows, ours has at least 85% of the speed of only reading the bytes.",
    lambda run: np.min(
        [run.speedup(c.name, "mma", "read") for c in thin if SHAPES[c.name][1] <= 16]
    ),
    on=skinny,
    at_least=0.85,
    unit="% of read",
)
observed(
    "few-rows-match-cublas",
    "Up to 32 rows, it is never over 8% slower than cuBLAS.",
    lambda run: np.min([run.speedup(c.name, "mma", "cublas") for c in thin]),
    on=skinny,
    at_least=0.92,
    unit="× the speed",
)

# %% [markdown]
#
# ## The roofline
#
# A GEMM cannot be faster than its arithmetic or than its bytes. Against the operations that it does for
# each byte, those two limits make a slope and a roof. We measure both: the slope by `read`, and the roofs by
# loops of nothing but the instruction.

# %%
ROOFS = {"f16": ("f16 k16", "wgmma f16"), "s8": ("s8 k32", "wgmma e4m3")}
LOOPS = {
    form.name: form for form in forms.FORMS if any(form.name in pair for pair in ROOFS.values())
}
bare = [rate_case(form) for form in LOOPS.values()]
roofs, sweep = chapter.measure("roofs", bare), chapter.measured("sweep")

# %% tags=["remove-cell"]
WIDTHS = {"f16": (2, 2), "s8": (1, 4)}  # the bytes of an input, and of an output
MARKS = {
    "mma": ("o", "ours"),
    "cutlass": ("D", "step"),
    "triton": ("^", "accent"),
    "cublas": ("x", "peer"),
}


def intensity(kind, m, n, k):
    return 2 * m * n * k / (WIDTHS[kind][0] * (m + n) * k + WIDTHS[kind][1] * m * n)


whole = [run for run in runs if all(same_gpu(e, run) for e in (skinny, roofs))] or [runs.book]
fig, axes = figure(len(whole), 2, height=3.9, sharey=True)
for run, row in zip(whole, axes, strict=True):
    few, top = (same_gpu(e, run) or e.book for e in (skinny, roofs))
    slope = few.table["gbps"].xs("read", level="contender").max() / 1000
    for ax, kind in zip(row, ROOFS, strict=True):
        x = np.geomspace(0.7, 4000, 200)
        for name, style, label in zip(ROOFS[kind], ("-", "--"), ("mma.sync", "wgmma"), strict=True):
            roof = LOOPS[name].operations / top.us(name, "loop") / 1e6
            ax.plot(x, np.minimum(slope * x, roof), style, color=COLORS["muted"], lw=1, label=label)
        for who, (marker, color) in MARKS.items():
            points = [
                (intensity(*SHAPES[c.name]), tops(each, c, who))
                for each, some in [(run, squares), (few, thin)]
                for c in some
                if SHAPES[c.name][0] == kind
            ]
            ring = (
                {"s": 80, "facecolor": "none"} if who == "mma" else {"s": 16}
            )  # others show through
            x_y = zip(*points, strict=True)
            ax.scatter(*x_y, marker=marker, color=COLORS[color], label=WHO[who], **ring)
        if theirs := same_gpu(sweep, run):
            precision, best = (
                ("fp16", "fp16_wmma") if kind == "f16" else ("int8", "int8_ptx_mma_k32")
            )
            sizes = np.array([1024, 2048, 4096])
            rate = [8 * n**3 / theirs.us(f"{precision} {n}", best) / 1e6 for n in sizes]
            per_byte = sizes / (WIDTHS[kind][0] + 2)  # its results are 32 bits wide
            ax.scatter(per_byte, rate, s=22, marker="s", color=COLORS["ink"], label=WHO["paper"])
        ax.set(
            xlim=(0.7, 4000),
            ylim=(1.5, 3000),
            xscale="log",
            yscale="log",
            xlabel="operations a byte",
        )
        ax.set_title(f"{'FP16' if kind == 'f16' else 'INT8'} on {run.label}")
        ax.grid()
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:,.0f}")
    row[0].set_ylabel("TOP/s")
fig.legend(
    *axes[0, 0].get_legend_handles_labels(),
    loc="outside lower center",
    ncols=7,
    columnspacing=0.8,
    handletextpad=0.3,
)
caption = "Few rows lie on the left, and squares on the right. The 8-bit roof of wgmma was measured in FP8."
show(fig, caption, source=[*runs, *roofs], key="roofline")
leads = [runs.book.speedup(name, "mma", "cutlass") for name in SMALLEST]
glue("of_cutlass", f"{np.min(leads):.2f} to {np.max(leads):.2f}")
glue("of_cublas", runs.book.speedup(LARGEST[0], "mma", "cublas"), ".0%")
glue("skinny_gap", 1 - np.min([skinny.book.speedup(c.name, "mma", "cublas") for c in thin]), ".0%")

# %% [markdown]
# The opening figure has both, and the paper's best kernels from [the sweep](sweep.ipynb). Few rows lie on the
# slope, whoever computes them. The paper's kernels have enough operations a byte to reach the roof, and are
# far below it: they wait for their own copies, and for neither limit.

# %% tags=["hide-input"]
hypothesis(
    "mma-sync-ties-on-l4",
    "On an L4, where cuBLAS has only mma.sync too, ours is within 10% of it on the largest squares.",
    experiment="run `warpbook run gemm` on an L4.",
)

# %% [markdown]
# ## Limits
#
# - CUTLASS has `wgmma` kernels too, which we did not build. We took the ones that an L4 can run.
# - The roofs are measured on operands of −1, 0 and 1, in short launches. Real data draws more power.
# - A long K with few rows and few columns gives too few thread blocks to fill the card. The library then [splits K over thread blocks](../hopper/waves.ipynb#split-k-is-a-taller-gemm), which this chapter does not cover.
