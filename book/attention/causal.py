# %% [markdown]
# # FP4 attention that a model can use
#
# [The ladder's kernel](building.ipynb) has a fault that no test against a tolerance finds: under a causal mask, later tokens change earlier outputs. Here we mend it, by keeping two small parts of the scores in 16 bits.
# That also lowers NVFP4's KL divergence on SmolLM2-135M from {glue:text}`kl_before` to {glue:text}`kl_after`, and removes three of the five launches. The result is the kernel behind `warpbook.attention`.
#
# ```{glue} division
# ```
#
# ```{note}
# We have no SM120 card. The native code is **emulated, and its cycles are estimated**. The same kernel runs on an H100 with the FP4 instruction in software.
# ```

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook.attention import scaled_dot_product_attention as attend
from warpbook.notebook import (
    Chapter,
    bars,
    by_recipe,
    color_key,
    diagrams,
    figure,
    glue,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.attention import pictures, whole_head
from warpbook.studies.attention.borrowed import Mask, rounding
from warpbook.studies.attention.whole_head import reference

chapter = Chapter("attention")
BY_NUMPY = "Computed at this build by the NumPy references."
PRECISIONS = {"ours": "both GEMMs in FP4", "peer": "both GEMMs in 16 bits"}

# %% tags=["remove-cell"]
diagrams.show(
    pictures.division(Mask(0), 640),
    "The scores under a causal mask, with a row for each thread block's 128 queries. It takes the first tile of keys, and the two on its diagonal, in 16 bits. However long the sequence is, all the others are in FP4.",
    legend=PRECISIONS,
    key="division",
)

# %% [markdown]
# ## Four ways for the future to get in
#
# [The chapter on INT8](int8.ipynb#the-leak) gave the test: change a later token, and compare the earlier outputs' bits. The ladder follows SageAttention3, and we call its recipe *whole-head*, since that is what its pre-pass looks at. It fails in both formats.

# %%
drawn = np.random.default_rng(0).standard_normal((3, 384, 64), np.float32)
FORMATS = {"nvfp4": "NVFP4", "mxfp4": "MXFP4", "fp8": "FP8"}
RECIPES = {"whole-head": whole_head.scaled_dot_product_attention, "this chapter": attend}


def earlier_outputs(function, format, token_300):
    x = drawn.astype(np.float16)
    x[:, 300] *= token_300
    return function(*x, is_causal=True, format=format)[:300]


# %% tags=["hide-input"]
def changed(function, format):
    before, after = (earlier_outputs(function, format, factor) for factor in (1, 10))
    return (before != after).mean()


leaks = pd.DataFrame(
    {
        name: {FORMATS[f]: changed(function, f) for f in ("nvfp4", "mxfp4")}
        for name, function in RECIPES.items()
    }
)
caption = "The share of the outputs of tokens 0 to 299 that change, when token 300 is made ten times as large."
table(leaks, caption, source=BY_NUMPY, formats=".0%")
observed(
    "whole-head-statistics-leak",
    "With statistics from the whole head, over half of the earlier outputs change, in both formats.",
    leaks["whole-head"].min(),
    at_least=0.5,
    unit="% of them",
)
observed(
    "floats-are-causal-to-the-bit",
    "With this chapter's recipe, none does, and none in FP8.",
    max(*leaks["this chapter"], changed(attend, "fp8")),
    equals=0,
)

# %% [markdown]
# Token 300 reaches the past through everything that it shares with other tokens:
#
# | What is shared | With whom | The cure |
# |---|---|---|
# | The mean of K | all tokens | Take it from the first 64 keys. |
# | The mean of Q, and Q's tensor scale | 128 neighbors | Do without the mean, and give each row its own scale. |
# | The tensor scales of K and V | all tokens | Give each tile its own. |
# | V's block scales | 16 or 32 neighbors | Do not quantize the tile that a row sees only a part of. |
#
# The last is the one that INT8 did not have. A block's scale must be the same all along the direction in which the MMA sums. For Q Kᵀ that is the channels, so a block of K lies within one token. But P V sums over *tokens*.

# %% tags=["remove-input"]
diagrams.show(
    pictures.blocks_of_values(),
    "Neighboring values of one color share a scale. Blocks are drawn four long, and are 16 in NVFP4. Query 5 sees the tokens in the frame. In V, the scale of tokens 4 and 5 also depends on tokens 6 and 7, which it must not see.",
)

# %% [markdown]
# Say that in one channel, token 4 holds 1.0 and is the largest of its block. The scale is then about 1/6, and 1.0 survives as code 6. Now let token 7 hold 48. The scale becomes 8, and the smallest code above zero stands for 4. Token 4's value rounds to zero, and query 5 gets nothing from it. The mask cannot help: the damage was done in the pre-pass.
#
# ## The rule
#
# **A thread block takes a tile in FP4 only if its first query sees that tile's last key.** Then the whole tile lies in the past of all its rows. The keys that are left over, it takes in 16 bits, straight from the caller's tensors.
#
# Take queries 256 to 383. Query 256 sees keys 0 to 256, so the tiles that start at 64, 128 and 192 are in FP4. The tile at 256 is cut by the diagonal, and so is the one at 320.
# The first tile stays in 16 bits for another reason: [its keys get much of a model's attention](#what-each-part-is-worth).

# %% tags=["remove-input"]
source("kernels/attention/division.cuh", "Tiling", "QueryBlock")

# %% [markdown]
# The rule needs only the two ends of what a query sees, so it serves [every mask](int8.ipynb#the-masks-of-real-batches). A sliding window also cuts tiles at its left edge. Those may stay in FP4, since the keys that it hides are earlier ones, and no secret. So there are two loops: one for the few tiles at a window's edge, and a main one with no mask at all.

# %% tags=["remove-input"]
diagrams.show(
    pictures.division(Mask(0, window=257), 640),
    "The same with a window of 257 keys. Tiles that no query of the block sees are skipped.",
    legend=PRECISIONS,
)

# %% [markdown]
# ## A unit for each tile
#
# NVFP4's block scales are in E4M3, which spans only 15 powers of two. That is why the format has a tensor scale. We give one to each row of Q and to each tile of K and of V, and call it the *unit*. It is a power of two, so dividing by it is exact.
#
# The units of Q and K are easy. Their product joins the factor that turns a score into a logit, at one `FMUL` for each row and tile.
#
# V's is harder, since the MMA adds each tile's P V straight to the sums of all earlier tiles. They must be in the same unit. So when the unit changes, we convert the sums. Say that a sum is 1,000 in a unit of 2⁻⁸, and the next tile's is 2⁻⁶. The sum becomes 250, and means what it did.
# The kernel already multiplies its sums by a factor whenever [a row's maximum rises](building.ipynb#step-10-rescale-only-when-needed), so this rides in the same branch.

# %% tags=["remove-input"]
source("kernels/attention/units.cuh", "unit_of", "RunningUnits")

# %% [markdown]
# No tile now needs to know of any other. The pre-pass is one kernel, which reads a tile, finds its largest magnitudes, and writes its codes. The whole-head recipe had to read K and V once only to learn their scales.
#
# ## Outliers
#
# Keys are [centered and balanced](int8.ipynb#outlier-channels) as in INT8, by the mean and the range of the first 64. A thread block that takes any tile in FP4 has those behind it. Each query is multiplied by the same ranges, and quantized inside the kernel.

# %%
four = np.arange(64) < 4
q, k, v = drawn
INPUTS = {
    "standard normal": (q, k, v),
    "four channels of K at 100": (q, k + 100 * four, v),
    "there, K × 16 and Q / 16": (q / 16**four, k * 16**four, v),
    "V × 10³⁰": (q, k, v * 1e30),
}


# %% tags=["hide-input"]
def error(function, operands):
    x = [each.astype("bfloat16") for each in operands]
    exact = reference.attention(*x, recipe=reference.EXACT)
    return np.linalg.norm(function(*x).astype(float) - exact) / np.linalg.norm(exact)


errors = pd.DataFrame(
    {name: {i: error(function, x) for i, x in INPUTS.items()} for name, function in RECIPES.items()}
)
caption = "NVFP4's error against exact attention with no mask, over the output's norm."
table(errors, caption, source=BY_NUMPY, formats=".1%")
observed(
    "outliers-cost-fp4-nothing",
    "None of the three adds a tenth to this chapter's error.",
    errors["this chapter"].max() / errors["this chapter"].iloc[0],
    at_most=1.1,
    unit="× the error",
)

# %% [markdown]
# ## Joining the two precisions
#
# The kernel first runs the ladder's loop over its tiles in FP4. A row then has a sum for each channel, the sum of its probabilities `row_sum`, and its largest logit `row_max`. All those keys together act just like *one* key. Its value is their weighted mean, and its logit is the logarithm of their total weight:
#
# ```text
# value = sums / row_sum × unit
# logit = row_max + log2(row_sum / 2688) + lost
# ```
#
# The 2688 is what [the largest probability was scaled to](building.ipynb#the-design). *Lost* is q · μ, which centering the keys took from each logit, and which the exact keys still have. Say that `row_max` is 3, `row_sum` is 4 × 2688, and lost is 1.5. The keys in FP4 then count as one with a logit of 3 + 2 + 1.5 = 6.5.
# An exact key with a logit of 5.5 gets half of their weight.
#
# From that one key on, [FlashAttention's loop](flash.ipynb) takes the exact tiles.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the exact tiles", "code_prompt_hide": "Hide the exact tiles"}
source("kernels/attention/exact_tiles.cuh")

# %% [markdown]
# ## What each part is worth
#
# We put the NumPy reference in place of SmolLM2-135M's attention, in every layer, as [the last chapter](accuracy.ipynb) did. These scores owe nothing to later tokens.

# %% tags=["hide-input"]
COLUMNS = ["recipe", "topic", "loss", "kl"]
scores, before = (chapter.results(name, COLUMNS) for name in ("formats", "perplexity"))
long = chapter.results("formats_long", COLUMNS)
now, earlier, longer = (by_recipe(each) for each in (scores, before, long))
main = now.reindex(["exact", "nvfp4", "fp8", "int8"])
main["KL at 2,048 tokens"] = longer["KL, nats"]
main.loc["nvfp4, whole-head"] = earlier.reindex(["nvfp4"]).iloc[0]
table(
    main,
    "SmolLM2-135M on 16 texts of 512 tokens. The last column is for two longer texts.",
    source=[scores, long, before],
    formats=dict.fromkeys(main, ".4f") | {"perplexity": ".2f"},
)
kl = main["KL, nats"]
glue("kl_before", kl["nvfp4, whole-head"], ".3f")
glue("kl_after", kl["nvfp4"], ".3f")
for format, most in [("nvfp4", 0.025), ("fp8", 0.008)]:
    observed(
        f"{format}-attention-kl",
        f"In {FORMATS[format]}, the KL divergence at 512 tokens is at most {most}.",
        kl[format],
        on=scores,
        at_most=most,
        unit="nats a token",
    )
observed(
    "short-texts-flatter-the-exact-tiles",
    "At 2,048 tokens, NVFP4's is over twice as large.",
    main["KL at 2,048 tokens"]["nvfp4"] / kl["nvfp4"],
    on=long,
    at_least=2,
    unit="× the divergence",
)

# %% [markdown]
# Short texts flatter this recipe. At 512 tokens, [much of the work](#exercises) is in the exact tiles, and the first 128 queries have nothing else. Next we change one thing at a time, on the first four texts.

# %% tags=["hide-input"]
by_text = scores.table.pivot(index="topic", columns="recipe", values="kl").dropna()
OUTLIERS = ", with outlier channels"
CHANGES = {
    "nvfp4": ("NVFP4", "ours"),
    "nvfp4, first keys quantized": ("first tile in FP4 too", "step"),
    "nvfp4, not balanced": ("not centered or balanced", "step"),
    f"nvfp4{OUTLIERS}": ("NVFP4, with outliers", "ours"),
    f"nvfp4, not balanced{OUTLIERS}": ("the same, not balanced", "step"),
    "mxfp4": ("MXFP4", "ours"),
    "mxfp4, P in fp8": ("MXFP4, P in FP8", "ours"),
}
worth = by_text.mean().reindex(list(CHANGES))
fig, [[ax]] = figure(1, height=2.9)
labels, colors = zip(*CHANGES.values(), strict=True)
bars(
    ax,
    worth.set_axis(labels),
    colors,
    format_spec=".3f",
    label="KL divergence, nats",
    better="shorter",
)
color_key(fig, {"ours": "as the kernel has it", "step": "one thing left out"})
caption = "SmolLM2-135M on four texts of 512 tokens. The outliers are K × 16 and Q / 16, on four channels of every head."
show(fig, caption, source=scores)
observed(
    "the-first-tile-matters-most",
    "Quantizing the first tile too more than doubles the divergence.",
    worth["nvfp4, first keys quantized"] / worth["nvfp4"],
    on=scores,
    at_least=2,
    unit="× the divergence",
)
observed(
    "balancing-is-for-outliers",
    "With outliers, it is over 1.5 times as large without centering and balancing as with them.",
    worth[f"nvfp4, not balanced{OUTLIERS}"] / worth[f"nvfp4{OUTLIERS}"],
    on=scores,
    at_least=1.5,
    unit="× the divergence",
)

# %% [markdown]
# A model parks much of its attention on the first token, which is called an *attention sink*. An error in that one logit changes the weight of all the others at once. Keeping it exact gains more than losing Q's mean costs, which was [the whole-head recipe's best precaution](accuracy.ipynb). With that mean go its corrections, their kernel and their workspace.
#
# ## The kernels, emulated
#
# The same rule serves [Hopper's kernel in FP8](../hopper/attention.ipynb). There a tile has 128 keys, and the rule holds for each warpgroup's 64 queries. With `format="fp8"` the first tile is quantized too, since eight bits are enough for it.
# We executed each kernel's machine code through the public function, on a head of SmolLM2 and on random input with 128 and 256 channels. A second head differed from token 300 on.

# %% tags=["hide-input"]
COUNTS = {
    "values": "outputs",
    "within_bound": "within the bound",
    "leaked": "changed by later tokens",
}
builds = chapter.results("library_builds", ["arch", "format", "p_format", "gap", *COUNTS])
by_build = builds.table.groupby(["arch", "format", "p_format"], sort=False)
checked = by_build[list(COUNTS)].sum().rename(columns=COUNTS)
checked["off the reference by"] = by_build["gap"].max()
table(
    checked.rename_axis(["target", "Q, K, V", "P"]),
    "Causal attention over 330 tokens. The last column is the norm of the difference over that of the output, at its worst. It includes rounding the output to 16 bits.",
    source=builds,
    formats=dict.fromkeys(checked, ",.0f") | {"off the reference by": ".2%"},
)
observed(
    "library-attention-is-within-the-bound",
    "Every output lies within the bound, and no later token changes a bit.",
    (builds.table["values"] - builds.table["within_bound"] + builds.table["leaked"]).max(),
    on=builds,
    equals=0,
)

# %% [markdown]
# The main loop has lost the corrections' loads and the mask, and gained the units. [The cycle model](../tuning/cycles.ipynb) says that it takes about as long as before.

# %% tags=["hide-input"]
FACTS = {
    "instructions": "instructions",
    "spills": "spills in the kernel",
    "cycles_1": "cycles, one warp a scheduler",
    "cycles_2": "cycles, two",
}
loops = chapter.results("library_loops", ["loop", *FACTS])
cycles = loops.table.set_index("loop")[list(FACTS)].reindex(
    ["the ladder's last step", "the library's"]
)
caption = "The main loop for sm_120a, in NVFP4 with 128 channels, on a trip that rescales. The cycles are estimated."
table(cycles.rename(columns=FACTS), caption, source=loops, formats=",.0f")
observed(
    "causality-costs-the-loop-little",
    "The estimate grows by under a tenth.",
    (cycles.iloc[1] / cycles.iloc[0])[["cycles_1", "cycles_2"]].max(skipna=False),
    on=loops,
    at_most=1.1,
    unit="× the cycles",
)

# %% [markdown]
# An H100 can run both, with the FP4 instruction in software. [The Hopper study](../hopper/attention.ipynb#every-path) times them side by side.

# %% tags=["hide-input"]
observed(
    "exact-tiles-cost-little-when-long",
    "There, at 8,192 tokens, causal or not, the library's whole call has at least 90% of the whole-head recipe's speed.",
    lambda run: np.min(
        [run.speedup(f"mxfp4 fp8-p 2x16x8192x128{m}", "nvfp4", "ladder") for m in ("", " causal")]
    ),
    on=chapter.measured("hopper/paths").book,
    at_least=0.9,
    unit="× the speed",
)

# %% [markdown]
# ## The whole kernel

# %% tags=["remove-input"]
source("kernels/attention/fp4_attention.cu", "take_quantized_tiles", "fp4_attention")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show all of its files", "code_prompt_hide": "Hide its files"}
for file in (
    "tile_operands.cuh",
    "fp4_prepass.cu",
    "queries.cuh",
    "tile_mma.cuh",
    "softmax.cuh",
    "online_softmax.cuh",
    "fp4_attention.cu",
):
    source(f"kernels/attention/{file}")

# %% [markdown]
# ## Exercises
#
# **1.** Under a causal mask, what share of the scores is computed in 16 bits at 512 tokens? And at 8,192?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def exact_share(tokens):
    query, recipe = np.arange(tokens), rounding.Recipe()
    seen_by_first = query // recipe.query_block * recipe.query_block + 1
    quantized = np.maximum(seen_by_first - recipe.exact_keys, 0) // recipe.key_tile
    return 1 - quantized.sum() * recipe.key_tile / (query + 1).sum()


observed(
    "the-exact-share-shrinks",
    "A query has 64 exact keys at the start, and on average 64 more on the diagonal. It sees half of all tokens on average. So it is 44% at 512 tokens, and 3% at 8,192.",
    [round(100 * exact_share(tokens)) for tokens in (512, 8192)] == [44, 3],
)

# %% [markdown]
# **2.** In INT8, a prompt in chunks has the bits of the whole. Cut 384 tokens at 256, and then at 200. Does that hold in NVFP4?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def same_in_chunks(cut):
    q, k, v = drawn.astype(np.float16)
    causal = functools.partial(attend, is_causal=True, align="bottom_right")
    return np.array_equal(causal(q[cut:], k, v), causal(q, k, v)[cut:])


observed(
    "chunks-of-whole-blocks-give-the-same-bits",
    "At 256 it does. At 200 the blocks of 128 queries start elsewhere, so a row takes other tiles in 16 bits. Its output differs within the format's error, and still owes nothing to later tokens.",
    [same_in_chunks(cut) for cut in (256, 200)] == [True, False],
)

# %% [markdown]
# ## Limits
#
# - On short sequences most of the work is in 16 bits, so there is little to gain over FlashAttention.
# - The statistics are those of the first 64 keys. A channel that only becomes an outlier later is not balanced.
# - The scores are those of one small model, on one kind of text.
