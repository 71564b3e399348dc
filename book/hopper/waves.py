# %% [markdown]
# # Wave quantization, fitted tiles and split-K
#
# A tile is one SM's work. So a product with 16 tiles leaves most of an H100's 132 SMs idle, and one with 140 takes twice as long as one with 132. Two cures are here: tiles that are cut to fit, and *split-K*, which gives each SM a part of K.
# On 40 shapes of real layers, `matmul` then has {glue:text}`sweep_mean` of the speed of cuBLAS, and {glue:text}`sweep_least` at the least.
#
# ```{glue} waves_of_tiles
# ```

# %% tags=["parameters"]
swept = 40  # shapes of real models' layers, to time on a GPU

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import gemm
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    bars,
    diagrams,
    figure,
    glue,
    observed,
    show,
    source,
)
from warpbook.studies.hopper import any_shape
from warpbook.studies.hopper.borrowed import (
    geometric_mean,
    layer_case,
    model_shapes,
    peers,
    show_sweep,
    sweep_speeds,
)

chapter = Chapter("hopper")


# %% tags=["remove-cell"]
def on_six_sms(title, tiles, parts):
    rows = {f"SM {sm}": [] for sm in range(6)}
    length = 6 / parts
    for job in range(tiles * parts):
        start, tile = job // 6 * length, job % tiles
        label = f"tile {tile}"
        rows[f"SM {job % 6}"].append(diagrams.Span(start, start + length, label, tile % 6))
    if parts > 1:
        for spans in rows.values():
            spans.append(diagrams.Span(length + 0.2, length + 1.2, "sum", "muted"))
    return diagrams.timeline(rows, title=title, end=12)


diagrams.show(
    [
        on_six_sms("Seven tiles take two waves", 7, 1),
        on_six_sms("Two tiles leave four SMs idle", 2, 1),
        on_six_sms("The same two, with K in three parts", 2, 3),
    ],
    "A GPU with six SMs. Each drawing has the same scale of time.",
    key="waves_of_tiles",
)

# %% [markdown]
# ## Count the waves
#
# The SMs take tiles in rounds, or *waves*, and the last wave takes as long as a full one. So time rises in steps, which is *wave quantization*. A smaller tile makes the steps finer, but loads more bytes for each MMA, and is slower.
# That gives a model on a napkin:
#
# > time = a launch + ⌈tiles / SMs⌉ × the steps of K × the tile's time for a step
#
# By hand, for 1536³: tiles of 128×256 are 72, in one wave, and 24 steps of 0.57 µs come to 13.6. Tiles of 128×192 are 96, still in one wave, and each is a quarter smaller. Tiles of 128×128 are 144, so they need two waves.
# The middle one wins. If reading A and B from memory takes longer than that, reading counts instead.
#
# A step takes as long as the slower of its MMAs and its loads, for an SM can take in only about 120 GB/s, and less while all the others load too. The library's estimate also charges for each tile's start and stores, for a tile of B that no cluster shares, and for rows past the edge.
# `longer` gives the longer of two times that overlap, and up to a fifth more where they are alike.

# %% tags=["remove-input"]
source("warpbook/gemm/waves.py", "estimate", "step_microseconds")

# %% [markdown]
# ## A tile that is cut to fit
#
# A layer's N and K are round numbers. Its M is the number of tokens, and can be anything. 777×5120 is 7 × 20 = 140 tiles of 128×256, and the last row of tiles holds just 9 rows. Six rows of tiles with 130 rows each would make 120, in one wave.
#
# But `wgmma`'s M is always 64. Its N is free: any multiple of 8, up to 256. So let the operands change places, and compute Cᵀ = B Aᵀ. Each warpgroup then has 64 of the layer's outputs, and a tile can have 136 tokens, which is 130 rounded up to a multiple of 8.

# %% tags=["remove-input"]
diagrams.show(
    diagrams.timeline(
        {
            f"{rows} rows": [
                diagrams.Span(first, min(first + rows, 777), n, "ours")
                for n, first in enumerate(range(0, 777, rows))
            ]
            + [diagrams.Span(777, 777 + -777 % rows, "", "muted")]
            for rows in (128, 136)
        },
        unit="rows of A",
        ticks=range(0, 769, 128),
    ),
    "777 rows in tiles of two heights. Gray rows are spare.",
)
source("warpbook/gemm/fitted.py", "tilings")

# %% [markdown]
# The gray rows cost more than their arithmetic. TMA fills a row past the edge with zeros, which turns out to be slow, and the slowest tile sets the time. So the last tile moves back inside: ours starts at row 777 − 136 = 641, and not at 680.
# Rows 641 to 679 are then computed twice, in the same order, and both tiles store the same bits.

# %% tags=["remove-input"]
source("kernels/gemm/sm90_fitted.cu", "inside")

# %% [markdown]
# The stages and the producer's loop are those of [the usual kernel](kernel.ipynb), and in the MMA the descriptors trade places. A tile of 136×256 has four warpgroups, with 68 sums in each thread. The producer is a single warp, and there is no `setmaxnreg`.
#
# The price comes at the end. The sums lie transposed, so a lane has neighboring *rows* of C, which are far apart in memory.
# A warp could turn its sums over by itself. But it has only 16 columns, which are 32 bytes of a row, and L2 takes such scattered sectors slowly. So four warps pool their 64 columns in shared memory, a strip of 16 rows at a time, and eight neighboring threads then store one whole line of 128 bytes.
# Those stores do not overlap the next tile. So where the usual tiles fit well, they still win.

# %% tags=["remove-input"]
source("kernels/include/transposer.cuh", "Transposer")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the whole kernel", "code_prompt_hide": "Hide the whole kernel"}
source("kernels/gemm/sm90_fitted.cu")

# %% [markdown]
# ## Split-K is a taller GEMM
#
# At 256×256×32768 even the smallest of the usual tiles, 64×64, makes only 16. Each has 512 steps to go through. So cut K into 8 parts of 64 steps, and let 128 thread blocks work. Each part's sums go to a *workspace* in float32, and a second launch adds them.
#
# Stack the parts' sums below each other, and the workspace is a matrix of 8 × 256 rows. The kernel can take it for an ordinary C. The order of tiles, the MMAs and the epilogue stay as they are. Only the loads must know better.

# %% tags=["remove-input"]
parts, tile_rows = np.divmod(np.arange(6), 2)
diagrams.show(
    [
        diagrams.tiles(
            [[f"part {part}" for part in range(3)]] * 2,
            [range(3)] * 2,
            title="A, with K across",
            cell=(60, 26),
            rows=["rows 0 to 63", "64 to 127"],
        ),
        diagrams.tiles(
            [
                [f"part {part}, from row {64 * row}"]
                for part, row in zip(parts, tile_rows, strict=True)
            ],
            parts[:, None],
            title="The workspace",
            cell=(150, 22),
            rows=[f"row {64 * row}" for row in range(6)],
        ),
    ],
    "Three parts of K, for 128 rows of A. Each tile of the workspace is one piece of A, times the same part of B.",
)
source("kernels/gemm/split_k.cuh", "PartOfK")
source("kernels/gemm/sm90_any_layout.cuh", "AnyTiles")

# %% [markdown]
# By hand: the tile at row 1,344 of our workspace belongs to part 1344 / 256 = 5, and to row 1344 mod 256 = 64 of A. Its first step is 5 × 64 = 320. If the parts do not come out even, the last one runs past the end of K, where TMA gives zeros.
#
# ## The same bits on every call
#
# The parts could add themselves to C with atomics, and save the second launch. But then the order of the additions is that in which the blocks happen to finish. Floats round after each one, so the order shows:

# %%
sums = np.random.default_rng(0).standard_normal((8, 10_000), np.float32)
forward, backward = sum(sums), sum(sums[::-1])

# %% tags=["remove-input"]
observed(
    "the-order-of-parts-shows",
    "Added from the last to the first, over half of these sums of eight parts have other bits.",
    float((forward != backward).mean()),
    at_least=0.5,
    unit="% of the sums",
)

# %% [markdown]
# So a thread of the second launch adds its four values' parts in order, and rounds to the type of C only once. With [programmatic dependent launch](epilogue.ipynb) it can be waiting on an SM when the first launch ends, if one has registers to spare.

# %% tags=["remove-input"]
source("kernels/gemm/sum_parts.cu", "sum_parts")

# %% [markdown]
# ## How many parts?
#
# A split costs a launch, and the workspace is written and read once. Larger tiles are faster, but they need more parts to fill the GPU, and so a larger workspace.

# %% tags=["hide-input"]
LONG = (256, 256, 32768)
ways = {
    "64×64, no split": any_shape.in_parts(64, 64, 1),
    "64×64, 2 parts": any_shape.fitted_in_parts(64, 64, 2),
    "64×64, 4 parts": any_shape.fitted_in_parts(64, 64, 4),
    "64×64, 8 parts": any_shape.fitted_in_parts(64, 64, 8),
    "64×128, 16 parts": any_shape.fitted_in_parts(64, 128, 16),
    "128×128, 32 parts": any_shape.fitted_in_parts(128, 128, 32),
    "128×256, 64 parts": any_shape.fitted_in_parts(128, 256, 64),
}
times = pd.Series({name: any_shape.estimate(LONG, way) for name, way in ways.items()})
fig, [[ax]] = figure(height=2.8)
colors = ["ours" if way == any_shape.chosen(LONG) else "step" for way in ways.values()]
bars(ax, times, colors, format_spec=".1f", label="estimated µs", better="shorter")
show(
    fig,
    "256×256×32768 in 16 bits, by tile and parts of K. The fourth is the library's choice.",
    source="Estimated for an H100.",
)
observed(
    "the-library-takes-eight-parts",
    "For this shape, matmul takes tiles of 64×64 in clusters of two, and eight parts.",
    any_shape.chosen(LONG) == ways["64×64, 8 parts"],
)

# %% [markdown]
# Those costs are rougher than the others, so `matmul` splits only where they promise to save 5% of the time.
#
# ## Two hard shapes, and forty others
#
# First come the two shapes above. Then a seeded sweep: layers of five models, with 1 to 4,096 rows. The estimate's rates were fitted to the times of other shapes than the sweep's.

# %%
rivals = [Contender("warpbook", lambda a, b: [gemm.matmul(a, b.T)]), peers.CUBLAS]
UNEVEN, drawn = (777, 5120, 3584), sorted(model_shapes.drawn(swept))
hard = [layer_case(shape, rivals) for shape in (UNEVEN, LONG)]
cases = [layer_case(shape, rivals, rounds=11) for shape in drawn]
two, sweep = chapter.measure("waves", hard), chapter.measure("sweep", cases)

# %% tags=["hide-input"]
for runs, timed in [(two, hard), (sweep, cases)]:
    for run in runs:
        show_sweep(run, timed, "cublas", "cuBLAS")
speeds = sweep_speeds(sweep.book, cases, "cublas")
glue("sweep_mean", geometric_mean(speeds), ".2f")
glue("sweep_least", speeds.min(), ".2f")
observed(
    "hard-shapes-near-cublas",
    "Both hard shapes have at least 90% of the speed of cuBLAS.",
    lambda run: sweep_speeds(run, hard, "cublas").min(),
    on=two,
    at_least=0.9,
    unit="× the speed",
)
observed(
    "the-sweep-keeps-up-with-cublas",
    "Over the sweep, the geometric mean of our speed is at least 0.97 of cuBLAS's.",
    lambda run: geometric_mean(sweep_speeds(run, cases, "cublas")),
    on=sweep,
    at_least=0.97,
    unit="× the speed",
)
observed(
    "counting-waves-predicts-the-time",
    "For half of its shapes, the estimate is within 15% of the time.",
    lambda run: np.median(
        [
            abs(any_shape.estimate(shape) / run.us(case.name, "warpbook") - 1)
            for shape, case in zip(drawn, cases, strict=True)
        ]
    ),
    on=sweep.book,
    at_most=0.15,
    unit="% off",
)

# %% [markdown]
# ## Exercise
#
# 777×5120×3584 has 140 tiles of 128×256. What share of the SMs' time goes to rows that exist? What is it with tiles of 136×256?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "a-fitted-tile-mends-a-tail",
    "Two waves have room for 264 tiles, and the product is 121.4 tiles' worth, or 46%. One wave of the fitted tiles has room for 132, and it is 114.3 of those, or 87%.",
    [round(777 * 5120 / (rows * 256) / room, 2) for rows, room in [(128, 264), (136, 132)]]
    == [0.46, 0.87],
)

# %% [markdown]
# ## Limits
#
# - A fitted tile fits only M. Its columns of C are a multiple of 64, so some shapes still leave a fifth of the SMs idle. *Stream-K* would split just the tiles that are left over. We have not built it.
# - Each height of tile is a kernel of its own, which is compiled at its first use. INT8 has no fitted tiles.
# - A split's parts meet in global memory, after a second launch. A cluster could add them in shared memory.
# - A split has one wave at most.
# - A cluster lies within one group of SMs, a *GPC*, and not every GPC has a multiple of four. So clusters of four are given at most 120 SMs, which is what our card could hold.
# - The rates were not fitted to the sweep, but its losses did show us where to look.
# - On other cards, `matmul` makes the same estimate with the H100's rates for `mma.sync`, and that card's number of SMs.
