# %% [markdown]
# # INT8, masks, and a leak from the future
#
# Every card from sm_80 on multiplies INT8 at twice its rate for 16 bits. Putting only Q Kᵀ into INT8 makes long attention {glue:text}`int8_gain` times as fast as FlashAttention-2 on an H100, quantizing included, and hardly moves a model's
# predictions. The hard part is not the speed. It is to quantize without letting a token see the tokens after it.
#
# ```{glue} int8_tiles
# ```

# %% tags=["parameters"]
length = 8192  # tokens in the longest timed case

# %% tags=["hide-input"]
import functools

import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.attention import scaled_dot_product_attention as attend
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    by_recipe,
    color_key,
    diagrams,
    figure,
    glue,
    hypothesis,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.attention import flash, peers, whole_head
from warpbook.studies.attention.borrowed import Mask, int8, rounding
from warpbook.studies.attention.cases import attention_case
from warpbook.studies.attention.whole_head import reference

if length < 1024:
    raise InputError(f"length must be at least 1024, not {length}.")
chapter = Chapter("attention")

# %% tags=["remove-cell"]
row, tile = np.indices((6, 6))
diagrams.show(
    diagrams.tiles(
        np.where(tile > row, "", np.where(tile == 0, "16 bits", "INT8")),
        np.where(tile > row, None, np.where(tile == 0, "peer", "ours")),
        cell=(56, 26),
        rows=[f"queries {64 * n}" for n in range(6)],
        columns=64 * tile[0],
        across="tiles of 64 keys, from key",
    ),
    "The scores under a causal mask. The first tile of keys is not quantized, and gives the statistics by which the others are. Any query that reaches those has all of the first tile behind it.",
    key="int8_tiles",
)

# %% [markdown]
# ## What INT8 can gain
#
# In [the last chapter's kernel](flash.ipynb), a warp's tile takes 256 `HMMA`s: half for Q Kᵀ, and half for P V. An `IMMA` takes as long, and sums over 32 channels where an `HMMA` takes 16. So 64 of them replace 128, and the tensor cores have a quarter less to do.
# We predict a gain of up to a third, less what quantizing costs. P V stays in 16 bits, since one large probability beside many small ones suits integers badly.
#
# Each query and each key gets a *scale*: its largest magnitude over 127. Its *codes* are its values over that scale, rounded. A score is then the codes' integer sum, times both scales. The query's scale is the same for a whole row, so it joins the factor that
# turns scores into logits, for free. The key's must be applied to each score, which must also become a float. One `FFMA` can do both:
#
# 1. Start the integer sum from `0x4B400000`, and not from 0. Those are the bits of the float 1.5 × 2²³, whose last place is worth 1.
# 2. Say that the products add up to −300. The sum's bits are then `0x4B3FFED4`, which is the float 1.5 × 2²³ − 300.
# 3. With the key's scale s, `fma(that, s, −1.5 × 2²³ × s)` is −300 s.

# %% tags=["remove-input"]
observed(
    "an-integer-sum-reads-as-a-float",
    "That holds for every sum that 256 channels can give.",
    bool(
        np.array_equal(
            (
                0x4B400000 + (sums := np.arange(-256 * 127**2, 256 * 127**2 + 1, dtype=np.int32))
            ).view(np.float32)
            - np.float32(1.5 * 2**23),
            sums,
        )
    ),
)
source("kernels/attention/int8_attention.cu", "find_scores")

# %% [markdown]
# There is no `ldmatrix` here. A first small kernel, the *pre-pass*, quantizes K and stores it in the very order in which lanes need it, so one 16-byte load gives a lane its part of two operands. The main kernel quantizes its own queries, once, before its loop.
#
# ## Outlier channels
#
# A token's largest value sets the step for all its others. Real keys often have a few channels that are far larger than the rest, or that sit far from zero. Two changes cure that, and leave exact attention as it was.
#
# **Centering.** Subtract the same vector μ from every key. That lowers all scores of a row by q · μ, which the softmax ignores.
#
# **Balancing.** Divide a channel of K by any number, and multiply that channel of Q by it. We take the channel's range. If K's channel runs from −48 to 48 where the others run from −3 to 3, all of K's then run from −0.5 to 0.5. A model whose keys are large there has small
# queries there, or that channel alone would decide every score. So Q ends up even too.

# %%
rng = np.random.default_rng(0)
drawn = rng.standard_normal((3, 512, 64), np.float32)
first_four = np.arange(64) < 4
INPUTS = {
    "standard normal": drawn,
    "four channels of K at 100": [drawn[0], drawn[1] + 100 * first_four, drawn[2]],
    "there, K × 16 and Q / 16": [drawn[0] / 16**first_four, drawn[1] * 16**first_four, drawn[2]],
}


def plain_int8(q, k, v):
    rounded = (rounding.through_int8(x.astype(np.float32)) for x in (q, k))
    return reference.attention(*rounded, v, recipe=reference.EXACT)


WAYS = {"plain INT8": plain_int8, "centered and balanced": functools.partial(attend, format="int8")}


# %% tags=["hide-input"]
def error(way, operands):
    x = [each.astype(np.float16) for each in operands]
    exact = reference.attention(*x, recipe=reference.EXACT)
    return np.linalg.norm(way(*x) - exact) / np.linalg.norm(exact)


errors = pd.DataFrame(
    {name: {i: error(way, x) for i, x in INPUTS.items()} for name, way in WAYS.items()}
)
caption = "The error against exact attention, over the output's norm."
table(errors, caption, source="Computed at this build by the NumPy reference.", formats=".1%")
observed(
    "outliers-cost-int8-nothing",
    "Centered and balanced, neither kind of outlier adds a tenth to the error.",
    errors["centered and balanced"].max() / errors["centered and balanced"].iloc[0],
    at_most=1.1,
    unit="× the error",
)

# %% [markdown]
# ## The leak
#
# But over which keys do we take the mean and the range? The obvious answer is all of them, and it is wrong.
#
# Under a causal mask, token 50's output must depend only on tokens 0 to 50. If the mean takes in token 100, then token 100 decides how token 50's keys round. In exact arithmetic the mean cancels, so every test against a tolerance passes. Yet the future now reaches the past, through the rounding errors.
#
# That is no fine point. A prompt gives other results when more text follows it. A sequence's results depend on what its padding holds. And a perplexity, which is measured on a whole text at once, comes from a model that has had a glimpse of the answers.
#
# The test is simple, and has no tolerance: change a later token, and compare the earlier outputs' bits.


# %%
def earlier_outputs(function, format, token_100):
    x = drawn[:, :128].astype(np.float16)
    x[:, 100] *= token_100
    return function(*x, is_causal=True, format=format)[:100].astype(np.float64)


# %% tags=["hide-input"]
def leak(function, format):
    before, after = (earlier_outputs(function, format, factor) for factor in (1, 10))
    return {
        "outputs that change": (before != after).mean(),
        "by this much": np.linalg.norm(after - before) / np.linalg.norm(before),
    }


leaks = pd.DataFrame(
    {
        "NVFP4, with the mean of all keys": leak(whole_head.scaled_dot_product_attention, "nvfp4"),
        "int8": leak(attend, "int8"),
    }
).T
caption = "The outputs of tokens 0 to 99, when token 100 is made ten times as large."
table(leaks, caption, source="Computed at this build by the NumPy reference.", formats=".1%")
observed(
    "int8-is-causal-to-the-bit",
    "In INT8, no earlier output changes by a bit.",
    leaks["outputs that change"]["int8"],
    equals=0,
)

# %% [markdown]
# The first row is the usual recipe, which [a later chapter](building.ipynb) builds in FP4, and [another mends](causal.ipynb). INT8 takes its statistics from the first 64 keys, and leaves those in 16 bits. A query that sees only a part of that tile then uses no statistics at all. Any other query has the
# whole tile in its past. It helps accuracy too, since models put much of their attention on the first token.
#
# One seam remains. The first tile's scores still hold q · μ, and the later ones have lost it. So after the first tile, the kernel lowers `row_max` by that amount.
#
# There is a second leak, and it has nothing to do with quantizing. [Lazy rescaling](flash.ipynb) lets a warp vote, and then raises the maxima of *all* its rows. So a later query can change the number from which an earlier row measures its probabilities, and with that their rounding. Here the vote
# only decides whether to look, and then each row decides for itself:

# %% tags=["remove-input"]
source("kernels/attention/softmax16.cuh", "raise_maximum")
scores = chapter.results("formats", ["recipe", "topic", "loss", "kl"])
model = by_recipe(scores).reindex(["exact", "int8"])
caption = "SmolLM2-135M on 16 texts of 512 tokens, with every layer's attention by the reference."
table(model, caption, source=scores, formats=dict.fromkeys(model, ".4f") | {"perplexity": ".2f"})
observed(
    "int8-hardly-moves-a-model",
    "The KL divergence is under 0.002, also on four of those texts with K × 16 and Q / 16 in four channels.",
    by_recipe(scores)["KL, nats"]
    .reindex(["int8", "int8, with outlier channels"])
    .max(skipna=False),
    on=scores,
    at_most=0.002,
    unit="nats a token",
)

# %% [markdown]
# ## The masks of real batches
#
# A batch holds sequences of different lengths, a long prompt comes in chunks, and some models look back only so far. In each case a query sees one unbroken run of keys. So a mask is two small formulas, and no matrix.


# %% tags=["remove-input"]
def drawn_mask(title, mask, queries=5, keys=8):
    firsts, ends = (each[:, None] for each in mask.seen(0, queries, keys))
    sees = (np.arange(keys) >= firsts) & (np.arange(keys) < ends)
    labels = np.full(sees.shape, "")
    return diagrams.tiles(labels, np.where(sees, "ours", None), title=title, cell=(20, 20))


diagrams.show(
    [
        drawn_mask("Causal", Mask(0)),
        drawn_mask("From the bottom right", Mask(0, from_end=True)),
        drawn_mask("With a window of 3", Mask(0, from_end=True, window=3)),
        drawn_mask("Start 1, length 5", Mask(starts=[1], lengths=[5])),
    ],
    "A row is a query, and a column is a key. From the bottom right, the queries are the last tokens: that is a prompt's second chunk.",
)
source("kernels/attention/mask.cuh", "SequenceMask")

# %% [markdown]
# A thread block walks only from the first key that its first query sees to the last that its last query sees. Tiles are counted from the sequence's own start, and not from the tensor's. So a padded sequence gets the same tiles, the same statistics and the
# same bits as it would alone. [The guide](../guide/attention.md#masks) has the arguments.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the whole kernel", "code_prompt_hide": "Hide the whole kernel"}
for file in (
    "tiles16.cuh",
    "int8_tiles.cuh",
    "balancing.cuh",
    "int8_prepass.cu",
    "softmax16.cuh",
    "int8_queries.cuh",
    "int8_attention.cu",
):
    source(f"kernels/attention/{file}")

# %% [markdown]
# ## The race
#
# We time what the public function runs on a card without `wgmma`, and the pre-pass counts. First comes the last chapter's case, and then shorter sequences and other sizes of head, all causal.


# %%
def ours(causal):
    def run(*operands):
        return [int8.attention(*operands, Mask(0 if causal else None), portable=True)]

    return Contender("mma", run, answer="int8")


rivals = [ours(False), flash.contender("lazy", name="bf16"), *peers.contenders(False)]
race = attention_case("int8", (2, 16, length, 128), False, rivals, rounds=11)
SHAPES = [
    (16, 32, 256, 128),
    (4, 32, 1024, 128),
    *((2, 16, length // 2, d) for d in (64, 128, 256)),
]
sweep = [
    attention_case("int8", shape, True, [ours(True), peers.contenders(True)[0]], rounds=11)
    for shape in SHAPES
]
runs = chapter.measure("int8", [race, *sweep])

# %% tags=["hide-input"]
LABELS = {
    "mma": "ours, INT8",
    "bf16": "ours, bfloat16",
    "flash2": "FlashAttention-2",
    "cudnn": "cuDNN",
}
fig, axes = figure(len(runs), height=2.2)
for run, (ax,) in zip(runs, axes, strict=True):
    colors = ["ours", "step", "peer", "peer"]
    run_bars(ax, run, race.name, LABELS, colors, unit="TOP/s", work=race.operations / 1e6)
color_key(fig, {"ours": "this chapter", "step": "the last chapter", "peer": "in PyTorch"})
show(fig, f"Attention from bfloat16, on 32 heads of {length:,} tokens, with no mask.", source=runs)
for run in runs:
    rows = {
        " × ".join(map(str, shape)): {
            "ours, µs": run.us(case.name, "mma"),
            "FlashAttention-2, µs": run.us(case.name, "flash2"),
            "our speed": run.speedup(case.name, "mma", "flash2"),
            "spread": run.case(case.name)["spread"].max(),
        }
        for shape, case in zip(SHAPES, sweep, strict=True)
    }
    table(
        pd.DataFrame(rows).T,
        "Causal, by batch × heads × tokens × channels.",
        source=run,
        formats={"our speed": ".2f", "spread": ".0%"},
    )
glue("int8_gain", runs.book.speedup(race.name, "mma", "flash2"), ".2f")
observed(
    "int8-beats-flash2",
    "On long sequences, INT8 is over 1.15 times as fast as FlashAttention-2.",
    lambda run: run.speedup(race.name, "mma", "flash2"),
    on=runs,
    at_least=1.15,
    unit="× the speed",
)
observed(
    "int8-loses-on-short-sequences",
    "At 256 tokens, it has under 80% of that speed.",
    lambda run: run.speedup(sweep[0].name, "mma", "flash2"),
    on=runs,
    at_most=0.8,
    unit="× the speed",
)
hypothesis(
    "int8-gains-more-on-ada",
    "On an L4 or an RTX 4090, where the tensor cores are the limit, it gains at least a quarter over the kernel in bfloat16.",
    experiment="run `warpbook run attention/int8` on such a card.",
)

# %% [markdown]
# The gain over our own kernel in bfloat16 is far short of the third that we hoped for, and is about as large as the spread. On an H100 the tensor cores were only one of several limits: shared memory, the issue slot and the register banks are all about as busy.
#
# **On short sequences it loses.** The pre-pass reads K and V and writes them again, and each block quantizes its queries before it starts. Those costs grow with the length, and the saving with its square. At 256 tokens, a block has only three tiles in INT8 at most to earn them back. Use 16 bits there.
#
# ## The same on `wgmma`
#
# On an H100, `mma.sync` reaches [under two thirds](forms.ipynb#how-fast-each-one-issues) of the tensor cores' rate, and cuDNN uses `wgmma`. So here is the kernel again, from the parts of [the Hopper GEMM](../hopper/pipeline.ipynb). Two producer warps fetch whole tiles, one of K and one of V. Warpgroups take 64 queries each: four at 64 channels, three at 128 and two at 256.
# The softmax is the same code, since a warp's share of a `wgmma` lies in its lanes as that of `mma.sync` does. The operands change:
#
# | Operand | On `mma.sync` | On `wgmma` |
# |---|---|---|
# | Q | each thread's own fragments | swizzled rows in shared memory |
# | K | in the order of the lanes | swizzled rows, as the pre-pass writes them |
# | P | fragments in registers | the same, [as the MMA's A](../decode/prefill.ipynb) |
# | V | turned over by `ldmatrix.trans` | [N-major](../hopper/layouts.ipynb), and turned over by the MMA |
#
# A tile takes one instruction of the first kind for each 32 channels, and one of the second for each 16 keys. Its last operand, which `wgmma<true>` sets, says that V is N-major.
#
# ```c
# wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8
#     {d0, ..., d31}, descriptor_q, descriptor_k, add;
# wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16
#     {d0, ..., d63}, {p0, p1, p2, p3}, descriptor_v, add, 1, 1, 1;
# ```
#
# The integer sums start from zero here, so a score takes a conversion and a multiplication. That rounds once, as the `FFMA` did. A row of 64 codes gets the swizzle of 64 bytes, and one of 256 is cut into two panels.
#
# The step that is easy to miss comes before the loop. Threads write Q's codes with ordinary stores, which the tensor cores do not see until `fence.proxy.async`. After that fence the warpgroup meets at a barrier, and only then starts its first MMA.
# The first tile's scores, which are in 16 bits, still take `mma.sync`.

# %% tags=["remove-input"]
source("kernels/attention/int8_tiles.cuh", "Int8Rows")
source("kernels/attention/sm90_int8_attention.cu", "start_first_gemm", "find_scores")
source("kernels/attention/sm90_blocks.cuh", "start_second_gemm")


def both_ways(card):
    q, k, v = (card.array(x[:200].astype(np.float16)) for x in drawn)
    one, other = (int8.attention(q[:16], k, v, portable=way).get() for way in (True, False))
    yield {"same": one.tobytes() == other.tobytes()}


observed(
    "int8-on-wgmma-has-the-same-bits",
    "On an emulated Hopper, the two kernels give the same bits.",
    lambda found: bool(found.table["same"].item()) if len(found.table) else np.nan,
    on=chapter.emulate("sm_90a", both_ways),
)

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the whole kernel on wgmma", "code_prompt_hide": "Hide the whole kernel on wgmma"}
source("kernels/attention/sm90_int8_attention.cu")

# %% [markdown]
# On Hopper the library takes this kernel. Its loop overlaps one tile's softmax with the second GEMM of the tile before. [Attention at real lengths](../hopper/lengths.ipynb#int8-is-bound-by-its-softmax) shows how, and times it.

# %% [markdown]
# ## Exercise
#
# A prompt of 300 tokens goes through a cache in chunks of 200 and 100. Which call gives the second chunk's outputs? Are they those that the whole prompt gives at once?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def in_chunks(card):
    q, k, v = (card.array(x[:300].astype(np.float16)) for x in drawn)
    whole = attend(q, k, v, is_causal=True, format="int8").get()
    chunk = attend(q[200:], k, v, is_causal=True, align="bottom_right", format="int8").get()
    yield {"same": chunk.tobytes() == whole[200:].tobytes()}


observed(
    "chunks-give-the-same-bits",
    'The last 100 queries and all 300 keys, with is_causal=True and align="bottom_right". They are the same to the bit, since no row depends on another, and the statistics are from the same first tile.',
    lambda found: bool(found.table["same"].item()) if len(found.table) else np.nan,
    on=chapter.emulate("sm_89", in_chunks),
)

# %% [markdown]
# ## Limits
#
# - The race is of the kernel on `mma.sync`. On an H100, cuDNN in bfloat16 is faster than that, by `wgmma`.
# - The statistics are those of the first 64 keys. A channel that only becomes an outlier later is not balanced.
# - A chunk is quantized again at every call: there is no cache of codes.
# - Centering K, and keeping P V in 16 bits, follow SageAttention. Balancing follows SmoothQuant.
