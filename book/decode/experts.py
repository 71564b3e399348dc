# %% [markdown]
# # A mixture of experts: weights that the GPU chooses
#
# In a mixture of experts, each token goes through a few of many small layers, which a router picks as the model runs. Scattered experts cost hardly any extra bytes: our kernel reads
# {glue:text}`sectors` of the sectors that one dense layer of their size does. What costs time is that the launch is short, and may have to wait for the router. On an H100, one token through eight experts has {glue:text}`of_a_read` of the speed of only reading them.
#
# ```{glue} routing
# ```

# %% tags=["hide-input"]
import ml_dtypes
import numpy as np
import pandas as pd

from warpbook import decode, fp4
from warpbook.notebook import (
    Chapter,
    bars,
    diagrams,
    figure,
    glue,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.decode import mixture

chapter = Chapter("decode")

# %% [markdown]
# ## The problem
#
# Qwen3-30B-A3B has 128 experts in each layer, and a token uses 8. An expert's first matrix is 1536 × 2048, which is 1.77 MB in NVFP4. So a token reads 14 MB of that layer's 226.
#
# The obvious code asks the router for its choices, and calls [the linear layer](ladder.ipynb) eight times. That has two faults. Python must wait for the GPU to learn the choices, so [no CUDA graph](launches.ipynb) can hold the step.
# And 1.77 MB is half a microsecond of an H100's memory, less than a launch takes. The cure for both is one launch, whose thread blocks read the choices themselves. That is called a *grouped GEMM*.
#
# Call one token with one of its experts a *pair*. The places in a token's list of choices are its *slots*, so pair = token × slots + slot. The picture above has five tokens with two slots, and four experts:

# %%
chosen = np.array([[2, 0], [0, 3], [2, 0], [0, 2], [3, 0]])

rng = np.random.default_rng(0)
layers = [fp4.quantize(w, "nvfp4") for w in rng.standard_normal((4, 32, 64), np.float32)]
stacked = decode.stack([decode.repack(q) for q in layers])
x = rng.standard_normal((5, 64)).astype(ml_dtypes.bfloat16)
out = decode.experts(x, stacked, chosen)

# %% tags=["remove-input"]
observed(
    "a-pair-is-a-linear-layer",
    "Token 1's second output is that token through expert 3.",
    out[1, 1].tobytes() == decode.linear(x[1], decode.repack(layers[3])).tobytes(),
)

# %% tags=["remove-cell"]
order, segments = mixture.sort(chosen, rows=4)
diagrams.show(
    [
        diagrams.tiles(
            np.arange(10).reshape(5, 2).T,
            chosen.T,
            title="The pairs, as the router gives them",
            cell=(40, 26),
            rows=["slot 0", "slot 1"],
            columns=range(5),
            across="token",
        ),
        diagrams.tiles(
            [order],
            [chosen.ravel()[order]],
            title="Sorted, and cut into segments of up to four",
            cell=(36, 26),
            columns=range(10),
            across="place",
            outlines=[(0, first, 1, count) for _, first, count in segments],
        ),
    ],
    "A segment's pairs share an expert, whose weights are then read once for all of them.",
    legend={expert: f"expert {expert}" for expert in (0, 2, 3)},
    key="routing",
)

# %% [markdown]
# ## One token: move three pointers
#
# `stack` lays the experts one after the other, each in the linear layer's own layout. So a thread block that knows its expert only has to move the pointers to the codes, the scales and the rows' factors. After that it *is* the linear layer.
#
# By hand, for the expert above: 1536 rows are 96 tiles, and 2048 columns are 32 steps. A step has 512 bytes of codes. So expert 5 starts at step 5 × 96 × 32 = 15,360, which is byte 7,864,320.

# %% tags=["remove-input"]
source("kernels/decode/experts.cu", "layer_of")

# %% [markdown]
# The grid has a row of thread blocks for each pair. Its size depends only on the shapes, so one graph serves whatever the router chooses.
#
# The imp engine reports that its GEMV falls from about 70% of the memory's speed in a dense model to 26 to 38% in a mixture, and puts that down to the scattered experts. We can count what scattering costs. Here one token goes through 8 of 128 experts, and through one dense layer with as many rows:

# %% tags=["hide-input"]
counts = chapter.emulate("sm_90a", mixture.scattered_and_dense)
by_kernel = counts.table.reindex(columns=["kernel", *mixture.COUNTS]).set_index("kernel")
by_kernel = by_kernel.reindex(["one dense layer", "8 scattered experts"]).astype(float)
table(by_kernel.rename_axis(None), "Each expert is 32 × 2048.", source=counts, formats=",.0f")
more = by_kernel.iloc[1] / by_kernel.iloc[0]
glue("sectors", more["sectors"], ".0%")
observed(
    "scattering-costs-no-sectors",
    "The experts ask for at most 5% more sectors than the dense layer does.",
    lambda _: more["sectors"],
    on=counts,
    at_most=1.05,
    unit="× the sectors",
)

# %% [markdown]
# The few more sectors are the choices, which each warp reads twice, and the more instructions find the expert. The weights cost the same: memory comes in sectors of 32 bytes, and an expert is over a megabyte in one piece. Two other things *are* structural.
#
# **The launch is short.** Memory takes time to get going, and to drain. A kernel that does nothing but read has this share of the data sheet's 3,350 GB/s on our H100:

# %% tags=["hide-input"]
race = chapter.measured("peers").book
SHAPES = ["mxfp4 1x4096x4096", "mxfp4 1x14336x4096", "mxfp4 1x28672x8192"]
MEGABYTES = [n * k * 17 / 32e6 for n, k in [(4096, 4096), (14336, 4096), (28672, 8192)]]


def of_sheet(run):
    return [mb / run.us(case, "read") / 3.35 for case, mb in zip(SHAPES, MEGABYTES, strict=True)]


fig, [[ax]] = figure(height=1.9)
shares = pd.Series(of_sheet(race), [f"{mb:.0f} MB" for mb in MEGABYTES])
bars(ax, shares, "muted", format_spec=".0%", label="of the data sheet's GB/s", better="longer")
ax.xaxis.set_major_formatter("{x:.0%}")
show(fig, "Only reading, in a graph of launches that overlap.", source=race)
observed(
    "a-short-read-is-slower",
    "A read of 9 MB has under 85% of the speed of a read of 125 MB.",
    lambda run: of_sheet(run)[0] / of_sheet(run)[2],
    on=race,
    at_most=0.85,
    unit="% of the speed",
)

# %% [markdown]
# Eight experts in one launch, at 14 MB, lie between the first two bars. If imp's card is like ours in this, size could explain a part of what it loses, and not all of it.
#
# **It cannot be sure what to prefetch.** The linear layer asks L2 for its first weights while the kernel before it still runs, by [programmatic dependent launch](ladder.ipynb). For an expert's first matrix, that kernel may be the router, and the addresses are not known until it ends.
# For the second matrix, the choices are old by then. Our kernel cannot tell the two apart, so it guesses: it prefetches for whatever choice lies in memory, and reads the choice again after its wait. A wrong guess changes no result.

# %% tags=["remove-input"]
source("kernels/decode/experts.cu", "prefetch_a_guess")

# %% [markdown]
# So we time eight scattered experts beside one dense layer of the same weights, and beside a kernel that only reads as many bytes. The choices are old, so every guess is right. Straight after a router, nothing useful is prefetched, and the launch takes longer.

# %%
one_token = mixture.case(8, 128, 1536, 2048)
runs = chapter.measure("experts", [one_token])

# %% tags=["hide-input"]
WHO = {"warpbook": "8 of 128 experts", "dense": "one dense layer", "read": "only reading"}
fig, axes = figure(len(runs), height=1.8)
for run, (ax,) in zip(runs, axes, strict=True):
    run_bars(ax, run, one_token.name, WHO, ["ours", "step", "muted"], format_spec=".1f")
show(fig, "One token through 14 MB of NVFP4 weights.", source=runs)
glue("of_a_read", runs.book.speedup(one_token.name, "warpbook", "read"), ".0%")
observed(
    "experts-reach-most-of-a-read",
    "The experts have at least 70% of the speed of only reading them.",
    lambda run: run.speedup(one_token.name, "warpbook", "read"),
    on=runs,
    at_least=0.7,
    unit="%",
)
observed(
    "experts-pass-half-the-bandwidth",
    "That is over half of the data sheet's bandwidth, and under 70%. The loss is the short launch's, which the dense layer has too.",
    lambda run: 8 * 1536 * 2048 * 9 / 16 / run.us(one_token.name, "warpbook") / 3.35e6,
    on=runs.book,
    at_least=0.5,
    at_most=0.7,
    unit="%",
    public="scattered experts keep a GEMV at 26 to 38% of memory bandwidth, and part of that is structural.",
    source="The imp inference engine, on an RTX 5090,",
    verdict="depends on the code",
)

# %% [markdown]
# ## Many tokens: sort the pairs
#
# A prompt of 512 tokens has 4,096 pairs, or 32 for each expert. Taken one by one, they would read every expert 32 times. So we first sort the pairs by expert, and cut each expert's run into *segments* of up to 32 rows. A thread block then takes one segment, and 16 or 32 rows of its expert's weights.
#
# With only 128 different keys, a *counting sort* does it in three passes:
#
# 1. Count each expert's pairs. In the picture at the top, the counts are 5, 0, 3 and 2.
# 2. Sum the counts before each expert, which is an *exclusive scan*: 0, 5, 5, 8. That is where each expert's run starts. With segments of four, the experts need 2, 0, 1 and 1 of them, and a second scan numbers those.
# 3. Each pair takes the next free place of its expert, by an atomic addition.

# %% tags=["remove-input"]
source("kernels/decode/sort_pairs.cu", "exclusive_scan", "sort_pairs")
observed(
    "the-sort-by-hand",
    "The segments start at places 0, 4, 5 and 8, and hold 4, 1, 3 and 2 pairs.",
    segments == [(0, 0, 4), (0, 4, 1), (2, 5, 3), (3, 8, 2)],
)

# %% [markdown]
# The atomics can order an expert's pairs differently on each run. No result shows that, since each row of x is a column of the MMA's B, and columns do not mix.
#
# The host never learns how many segments there are. So it launches enough for the worst case, in which every expert ends with a short one, and the spare thread blocks leave at once.
# With segments this small, nothing is copied: a block looks its rows of x up through a small table in shared memory, and writes each output straight to its pair's place.

# %% tags=["remove-input"]
source("kernels/decode/experts.cu", "decode_experts")

# %% tags=["hide-input"]
reads = chapter.emulate("sm_90a", mixture.sorted_and_not)
by_way = reads.table.reindex(columns=["way", "sectors of weights"]).set_index("way")
by_way = by_way.reindex(["a token at a time", "sorted"]).astype(float)
table(
    by_way.rename_axis(None), "24 tokens, with 2 of 4 experts each.", source=reads, formats=",.0f"
)
observed(
    "sorting-reads-each-expert-once",
    "Sorted, the 48 pairs read the weights of 4 experts, and not of 48.",
    lambda _: by_way.iloc[0, 0] / by_way.iloc[1, 0],
    on=reads,
    equals=12,
    unit="× fewer sectors",
)

# %% [markdown]
# The sort is a launch of its own. `experts` skips it for one token, and while there are at most a quarter as many pairs as experts, since few would then share one.
#
# ## A prompt: segments as tiles
#
# With 2,048 tokens an expert has 128 pairs on average. In segments of 32, its weights are unpacked four or five times over. [The kernel for prompts](prefill.ipynb) unpacks them once for a whole tile of tokens, so let a segment be such a tile.
# Three things change. TMA fetches boxes of neighboring rows, so a small kernel first copies each pair's row of x to its sorted place. A thread block takes its tokens and its expert from the table of segments. And the epilogue sends each row back to its pair's place.

# %% tags=["remove-input"]
source("kernels/decode/gather_rows.cu", "gather_rows")

# %% [markdown]
# How high should a tile be? At exactly 128, about half of the experts would have a few pairs too many, and each of those would cost a second tile. An even router's counts spread by about the root of their mean, which is 11.
# So the library leaves room for two such deviations, and takes 152. It uses this kernel once the experts have 32 pairs each, on average.

# %%
PROMPTS = (512, 2048)
prompts = [mixture.prompt_case(tokens, 8, 128, 1536, 2048) for tokens in PROMPTS]
prompt_runs = chapter.measure("expert_prompts", prompts)

# %% tags=["hide-input"]
KERNELS = {"warpbook": "segments as tiles", "decode kernel": "segments of up to 32"}
for run in prompt_runs:
    fig, axes = figure(len(prompts), height=1.5)
    for tokens, case, (ax,) in zip(PROMPTS, prompts, axes, strict=True):
        run_bars(ax, run, case.name, KERNELS, ["ours", "step"])
        ax.set_title(f"{tokens:,} tokens")
    show(fig, "Each token goes through 8 of 128 experts. The sort and the copy count.", source=run)
observed(
    "tiles-serve-a-mixtures-prompt",
    "With 2,048 tokens, tiles are at least twice as fast.",
    lambda run: run.speedup(prompts[1].name, "warpbook", "decode kernel"),
    on=prompt_runs.book,
    at_least=2,
    unit="× the speed",
)

# %% [markdown]
# ## Exercise
#
# 100 pairs go to 4 experts, in segments of up to 8. How many segments can the router cause at the least, and at the most?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
shares = np.stack(np.meshgrid(*[np.arange(101)] * 3), -1).reshape(-1, 3)
shares = np.column_stack([shares, 100 - shares.sum(1)])[shares.sum(1) <= 100]
needed = (-(-shares // 8)).sum(1)
observed(
    "segments-at-the-extremes",
    "13, if one expert gets them all. 16, if each ends with a segment of one pair, as with 25 each.",
    (int(needed.min()), int(needed.max())) == (13, 16),
)

# %% [markdown]
# ## Limits
#
# - One shape of expert is timed, with an even router and no peer. The kernels take their tuning from the dense layer's.
# - The sort is one thread block. The router, the activation and the weighted sum of a token's outputs are yours.
