# %% [markdown]
# # The FP4 KV cache
#
# In NVFP4, a model's keys and values take {glue:text}`share` of their bytes in bfloat16, and on an H100 a step
# of attention over a large cache is {glue:text}`lead` times as fast as cuDNN's. The cache is laid out so that every lane loads
# just the codes that the tensor cores want from it.
#
# ```{glue} operands
# ```
#
# This chapter builds the plainest such cache, whose two tensor scales the caller gives, and all of its timings are of that one.
# [The next](scales.ipynb) lets it find its own scales, and [the third](pages.ipynb) fits it to a server.

# %% tags=["parameters"]
longest = 32768  # tokens in a sequence

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import InputError, decode, sass
from warpbook.measure import Contender
from warpbook.notebook import (
    Chapter,
    bars,
    by_recipe,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    hypothesis,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.decode import peers
from warpbook.studies.decode.borrowed import cache_gpu, cosine, reference, tiles
from warpbook.studies.decode.cases import cache_case, cached
from warpbook.studies.decode.roundings import CACHES

if longest < 1024:
    raise InputError(f"longest must be at least 1024, not {longest}.")
chapter = Chapter("decode")
codes = chapter.code("decode/attention.cu")
loops = codes.main_loops().about("sm_90a")

# %% tags=["remove-cell"]
TOKEN, CHANNEL = 11, 70  # the example


def byte_of(places, token, channel):
    """Where the half of a word that holds this code starts, in a tile."""
    half, _ = np.argwhere(places.channels == channel)[0]
    return int(2 * places.halves[token, half])


def holders(title, places, run):
    lanes = [[byte_of(places, n, c) % 512 // 16 for c in range(0, 128, run)] for n in range(16)]
    return diagrams.tiles(
        lanes,
        np.array(lanes) % 4,
        title=title,
        cell=(200 * run / 128, 17),
        rows=[f"token {n}" for n in range(16)],
        columns=range(0, 128, run),
        across="from channel",
        outlines=[(TOKEN, CHANNEL // run, 1, 1)],
    )


key_places, value_places = tiles.Places.of(128)
diagrams.show(
    [holders("Keys", key_places, 32), holders("Values", value_places, 16)],
    "Which lane loads each part of a tile of 16 tokens. Lane 4g + t has the color of t. The outline marks channel 70 of token 11, which the text follows.",
    key="operands",
)

# %% [markdown]
# ## The question, and a prediction
#
# For each new token, attention reads the keys and values of all earlier ones: the *KV cache*. Weights are shared by
# a batch, but each sequence has a cache of its own. With long texts it outgrows the weights.

# %%
one = decode.KVCache(batch=1, heads=8, capacity=1024, dim=128, key_scale=1.0)  # an 8B model's layer
values = 2 * 8 * 128  # of a token's key and value
sizes = 32 * pd.Series({"bfloat16": 2 * values, "FP8": values, "NVFP4": one.nbytes / 1024})

# %% tags=["hide-input"]
table(
    pd.DataFrame(
        {"KiB a token": sizes / 2**10, "GiB for 8 × 32,768 tokens": sizes * 2**18 / 2**30}
    ),
    "The cache of 32 layers, with 8 key heads of 128 channels.",
    source="Computed at this build.",
    formats=".0f",
)
glue("share", sizes["NVFP4"] / sizes["bfloat16"], ".0%")
glue("at_best", sizes["bfloat16"] / sizes["NVFP4"], ".1f")

# %% [markdown]
# A step of attention is two GEMVs with a softmax between them. If its loop fits
# [the ladder's budget](ladder.ipynb), we predict that it nears `read`, and so {glue:text}`at_best` times the speed of a
# kernel that reads bfloat16.
#
# ## The cache as the MMA's first operand
#
# `mma.sync.m16n8k16` multiplies a 16 × 16 matrix A by a 16 × 8 matrix B. The usual attention kernel puts queries in A, but a decode step has only one query for each head. So we turn
# both GEMMs around, as [the ladder](ladder.ipynb) does. A is 16 tokens of the cache, and each column of B is one query head. In *grouped-query attention*, several query heads share a
# key head, and a group of up to eight then reads its cache once.
#
# | GEMM | A, from the cache | B | Result | It sums over |
# |---|---|---|---|---|
# | scores | 16 tokens × 16 channels of K | 16 channels × 8 heads of Q | 16 tokens × 8 heads | channels |
# | output | 16 channels × 16 tokens of V | 16 tokens × 8 heads of probabilities | 16 channels × 8 heads | tokens |
#
# ## A layout that needs no shared memory
#
# Of A, lane 4g + t must hold rows g and g + 8, and in each of those the columns 2t, 2t + 1, 2t + 8 and 2t + 9. A kernel usually gets them there through shared memory and `ldmatrix`. But only we
# ever read the cache, so `append` can store each code where its lane will look for it. One `LDG.128` then brings a lane 32 codes, and the warp reads 512 bytes in a row.
#
# **Keys.** A row is a token, so a lane has tokens g and g + 8. The columns are summed over, and a sum does not care about its order. So lane t may take any quarter of the channels, if it takes the same quarter of Q.
# We give it 32 neighbors, which are two whole blocks with one scale each.
#
# **Values.** Here a row is a channel, and a column is a token. The two halves of a register are the same channel of tokens 2t and 2t + 1. So each token gets its own half of a word, and
# appending one never rewrites another.

# %% tags=["remove-input"]
source("kernels/decode/cache.cuh", "Tile")

# %% [markdown]
# Follow channel 70 of token 11, in a head of 128 channels, where `kWords` is 4. A quad takes 16 bytes, and the values start at byte 1,024.
#
# **The key.** The token is 3 + 8 × 1, so g = 3 and r = 1. The channel is 32 × 2 + 8 × 0 + 2 × 3, so t = 2, i = 0 and p = 3, in the low half. That makes it lane 14, and word 4r + i = 4, which is
# the first of quad 1. Its half starts at byte 512 + 14 × 16 = 736.
#
# **The value.** The token is 2 × 1 + 8 × 1 + 1, so t = 1 and r = 1, in the high half. The channel is 16 × 4 + 4 × 1 + 2, so g = 4, i = 1 and p = 2. That makes it lane 17, and word 5, which is
# the second of quad 1. Its half starts at byte 1,024 + 512 + 17 × 16 + 4 + 2 = 1,814.


# %% tags=["remove-input"]
def changed_codes(key, value):
    """Which half of a word differs from a cache of ones, if that channel is negated."""
    stored = []
    for signs in ([1, 1], [key, value]):
        x = np.ones((2, 1, 1, 16, 128), np.float16)
        x[:, 0, 0, TOKEN, CHANNEL] = signs
        (cache := decode.KVCache(1, 1, 16, 128, key_scale=1.0)).append(*x)
        stored.append(cache.stored().tiles.view(np.uint16).ravel())
    return (2 * np.flatnonzero(stored[0] != stored[1])).tolist()


observed(
    "a-code-lies-where-the-hand-says",
    "Negating that channel of the key changes only the half at byte 736, and of the value only that at 1,814.",
    changed_codes(-1, 1) == [736] and changed_codes(1, -1) == [1814],
)

# %% [markdown]
# `Share` loads a lane's part of a tile. `unpack` is [the ladder's](ladder.ipynb): it moves a code's bits into a bfloat16, and one `HMUL2` applies the block's scale to two of them.

# %% tags=["remove-input"]
source("kernels/decode/attend.cuh", "Share")

# %% [markdown]
# ## From scores to probabilities
#
# The first GEMM leaves lane 4g + t with the scores of token g, for heads 2t and 2t + 1. The second wants them as its B, where that lane must hold head g, for tokens 2t and 2t + 1. That is a transpose, and
# `movmatrix` (`MOVM` in SASS) does one of 8 × 8 in a single instruction. Lane 14 gives token 3 for heads 4 and 5, and gets head 3 for tokens 4 and 5.

# %% tags=["remove-input"]
token, head = np.indices((8, 8))
grid = {"cell": (24, 19), "rows": [f"token {n}" for n in range(8)], "columns": range(8)}
diagrams.show(
    [
        diagrams.tiles(lane, np.where(lane == 14, "ours", None), title=title, across="head", **grid)
        for title, lane in [("Before", 4 * token + head // 2), ("After", 4 * head + token // 2)]
    ],
    "The lane that holds each probability, before and after movmatrix. Lane 14's are colored.",
)
source("kernels/include/mma.cuh", "transposed")

# %% [markdown]
# The softmax is [the online one](../attention/flash.ipynb#the-online-softmax). A probability is 2 to the power of `score - row_max`, and whenever `row_max` rises, the lane must shrink its 32 accumulators to match.
# So we [rescale lazily](../attention/flash.ipynb), and raise it only when a score passes it by more than 8. With `row_max` at 3, a score of 9 simply gets a probability of 64. A score of 12
# makes the warp take the branch, and multiply its sums by 2⁻⁹. Most tiles skip that.

# %% tags=["remove-input"]
source("kernels/decode/attend.cuh", "Softmax")

# %% [markdown]
# ## Splitting a sequence
#
# One sequence with 8 key heads would give work to 8 of an H100's 132 SMs. So each sequence is *split* among thread blocks, which is known as Flash-Decoding. Each block writes its unfinished sums, with its own `row_max`,
# and a second small kernel joins them.

# %% tags=["remove-input"]
Span = diagrams.Span
diagrams.show(
    diagrams.timeline(
        {
            f"warp {warp}": [
                Span(first, first + 2, "", first // 16) for first in range(2 * warp, 32, 8)
            ]
            for warp in range(4)
        },
        unit="tiles of the sequence",
        ticks=[0, 16, 32],
    ),
    "A sequence of 512 tokens in two splits. In each trip of its loop a warp takes two tiles, and loads both before it uses either.",
    legend={0: "thread block 0", 1: "thread block 1"},
)

# %% [markdown]
# Say that one split ends with a `row_max` of 3, a `row_sum` of 2 and an accumulator of 10, and the other with 5, 1.5 and 3. Measured from 5, the first one's probabilities are 2² times too large. So the output is
# (10 / 4 + 3) / (2 / 4 + 1.5) = 2.75. The same code joins the four warps of a block. Its order is fixed, so the same input always gives the same bits.

# %% tags=["remove-input"]
source("kernels/decode/attend.cuh", "Merged")

# %% [markdown]
# ## The whole kernel
#
# Its main loop has no store, and touches no shared memory. The table counts its instructions for each word of eight codes.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the kernel", "code_prompt_hide": "Hide the kernel"}
for file in ("attend.cuh", "attention.cu"):
    source(f"kernels/decode/{file}")


# %% tags=["hide-input"]
def usual(code):
    """The main loop, without what its branches skip: the rescaling, and the last tile's mask."""
    loop = code.kernel("cache_attend").instructions
    jumps = [range(n + 1, i.target) for n, i in enumerate(loop) if i.opcode == "BRA" and i.target]
    return [i for n, i in enumerate(loop) if not any(n in jump for jump in jumps)]


WORDS = 32  # of a lane in one trip: two tiles, each with eight words of keys and eight of values
hopper = loops["sm_90a"]
mix = pd.Series(sass.mix(usual(hopper)) if hopper.kernels else {}, dtype=float) / WORDS
common = mix.sort_values(ascending=False).head(6)
table(
    pd.DataFrame(
        {"for eight values": {**common, "others": mix.sum() - common.sum(), "all": mix.sum()}}
    ).T,
    "Instructions in a usual trip of the loop.",
    source=hopper,
    formats=".1f",
)
observed(
    "cache-loop-fits-the-budget",
    "With the softmax, a usual trip takes under 20 instructions for eight values, four of which scale them.",
    lambda code: len(usual(code)) < 20 * WORDS and sass.mix(usual(code))["HMUL2"] == 4 * WORDS,
    on=loops,
)

# %% [markdown]
# ## Speed
#
# Our cache has given scales of 1, which suit these standard normal values. The peers are PyTorch's cuDNN and FlashAttention-2 kernels, on the same values in bfloat16. Each is tried with
# its own grouped heads, and with a group's heads passed as the tokens of one head. All must lie within
# [a derived bound](../guide/decode.md#the-bounds) of float64 before they are timed.

# %%
contenders = [
    Contender("warpbook", lambda q, cache: [decode.attention(q, cache)], prepare=cached),
    Contender(
        "other splits",
        lambda q, cache, splits: [
            cache_gpu.attention(q, cache.stored(), 128**-0.5, cache_gpu.Tuning(splits=splits))
        ],
        configs=[{"splits": n} for n in (1, 4, 6, 12, 24, 48)],
        prepare=cached,
    ),
    peers.CUDNN,
    peers.FLASH2,
]
SIZES = [(8, longest), (1, longest), (32, longest // 16), (1, longest // 16)]
cases = [cache_case(batch, 32, 8, length, 128, contenders) for batch, length in SIZES]
runs = chapter.measure("cache", cases)

# %% tags=["hide-input"]
WHO = {
    "warpbook": "ours",
    "other splits": "other splits",
    "cudnn": "cuDNN",
    "flash2": "Flash 2",
    "read": "read",
}
for run in runs:
    index = [f"{batch} × {length:,}" for batch, length in SIZES]
    times = pd.DataFrame({WHO[who]: [run.us(c.name, who) for c in cases] for who in WHO}, index)
    shares = {
        "of read": times["read"] / times["ours"],
        "times cuDNN": times["cuDNN"] / times["ours"],
    }
    formats = dict.fromkeys(times, ".1f") | dict(zip(shares, [".0%", ".2f"], strict=True))
    caption = "Microseconds for a step, by sequences × tokens, and our speed. 32 query heads share 8 key heads."
    table(times.assign(**shares), caption, source=run, formats=formats)
glue("lead", runs.book.speedup(cases[0].name, "warpbook", "cudnn"), ".1f")
observed(
    "fp4-cache-outruns-cudnn",
    "On the largest cache, a step is at least 2.5 times as fast as cuDNN's on bfloat16.",
    lambda run: run.speedup(cases[0].name, "warpbook", "cudnn"),
    on=runs,
    at_least=2.5,
    unit="× the speed",
)
observed(
    "cache-step-has-a-fixed-cost",
    "Even on the smallest cache, a step takes at least 4 µs longer than read.",
    lambda run: run.us(cases[-1].name, "warpbook") - run.us(cases[-1].name, "read"),
    on=runs,
    at_least=4,
    unit="µs",
)

# %% [markdown]
# So the prediction nearly holds for the largest cache, and fails for a small one.

# %% tags=["hide-input"]
hypothesis(
    "cache-step-waits-in-a-row",
    "A small cache cannot hide a chain of waits: for the length, the first tiles, the second launch, and the partial results.",
    experiment="profile the smallest case, and read the stalls of both kernels by instruction.",
)

# %% [markdown]
# ## Accuracy
#
# The query is never rounded. Here are three query heads of the middle layer of
# [SmolLM2-135M](https://huggingface.co/HuggingFaceTB/SmolLM2-135M) (Hugging Face, Apache-2.0), for each of the last 64 of 512
# tokens. NumPy does the arithmetic, and the yardstick is the cosine to exact attention: 1 is perfect.

# %%
stored = chapter.tensors("smollm2-135m-attention")
q, k, v = (stored[name].reshape(-1, 512, 64) for name in "qkv")


def decoded(keys, values):
    keys, values = keys.astype(float), values.astype(float)
    steps = [(q[:, n], keys[:, : n + 1], values[:, : n + 1]) for n in range(448, 512)]
    return np.stack([reference.attention(*step, 64**-0.5) for step in steps])


exact = decoded(k, v)
cosines = pd.Series({name: cosine(decoded(*round(k, v)), exact) for name, round in CACHES.items()})

# %% [markdown]
# A script did the same in every layer at once, and scored the first 512 tokens of {glue:text}`topics` topics of Python's
# documentation. The model's weights stayed exact. *Perplexity* is the model's surprise at the text, and
# *KL divergence* is how far its predictions moved. Lower is better in both.

# %% tags=["hide-input"]
scores = chapter.results("cache", ["recipe", "topic", "loss", "kl"])
model = by_recipe(scores).reindex(["exact", *CACHES]).rename_axis(None)
model.insert(0, "cosine, one layer", cosines)

# %% tags=["remove-input"]
fig, [axes] = figure(1, 2, height=2.8, sharey=True)
colors = ["muted", *("ours" if name == "NVFP4" else "step" for name in CACHES)]
bars(axes[0], model["perplexity"], colors, format_spec=".2f", better="shorter")
bars(axes[1], model["KL, nats"], colors, format_spec=".3f", better="shorter")
color_key(fig, {"muted": "exact", "ours": "given scales of 1", "step": "other choices"})
axes[0].set_title("perplexity")
axes[1].set_title("KL divergence from exact, nats")
show(fig, "SmolLM2-135M with its cache rounded.", source=scores)
glue("topics", scores.table["topic"].nunique())
glue("exact", model["perplexity"]["exact"], ".1f")
glue("nvfp4", model["perplexity"]["NVFP4"], ".1f")
glue("centered", model["perplexity"]["NVFP4, keys centered"], ".1f")

# %% tags=["hide-input"]
formats = dict(zip(model, [".4f", ".2f", ".3f", ".3f"], strict=True))
caption = "FP8 is E4M3 with no scale. The cosines are computed at this build."
table(model.drop("exact"), caption, source=scores, formats=formats)
kl = model["KL, nats"]
observed(
    "keys-do-the-damage",
    "Rounding only the keys moves the predictions at least five times as far as rounding only the values.",
    lambda _: kl["NVFP4, only the keys"] / kl["NVFP4, only the values"],
    on=scores,
    at_least=5,
    unit="× the divergence",
)
observed(
    "centring-keys-helps",
    "Subtracting one vector from all of a head's keys takes over a quarter off the divergence.",
    lambda _: kl["NVFP4, keys centered"] / kl["NVFP4"],
    on=scores,
    at_most=0.75,
    unit="% of the divergence",
)
observed(
    "cache-needs-no-fitted-scale",
    "Tensor scales that are fitted to the text change it by under 10%, against scales of 1.",
    lambda _: abs(kl["NVFP4, fitted tensor scales"] / kl["NVFP4"] - 1),
    on=scores,
    at_most=0.1,
    unit="% apart",
)

# %% [markdown]
# So the perplexity rises from {glue:text}`exact` to {glue:text}`nvfp4`, and nearly all of the damage comes from the keys. Some of their channels
# [sit far from zero](../attention/accuracy.ipynb) for every token, and their neighbors in a block share their coarse scale. Subtracting the mean of the first 64 keys
# brings the perplexity to {glue:text}`centered`, which the one layer's cosine would not have shown. [The next chapter](scales.ipynb) starts from there.
#
# ## Exercise
#
# Which lane loads channel 100 of token 5's value, and at which byte of the tile does its half start?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "a-values-place-by-hand",
    "100 = 16 × 6 + 4 × 1, and 5 = 2 × 2 + 1. So lane 4 × 6 + 2 = 26 has it, in the high half of word 1: byte 1,024 + 26 × 16 + 4 + 2 = 1,446.",
    byte_of(value_places, 5, 100) == 1446,
)

# %% [markdown]
# ## Limits
#
# - This is one small model, with 64 channels to a head, on 512 tokens. Its values happen to suit scales of 1.
# - The first 64 tokens are centered by a mean that includes later ones, as when a prompt is read at once.
# - With given scales, every sequence has room for the longest, and all are split into the same number of parts. [The default cache](pages.ipynb) has neither limit.

# %% tags=["remove-input"]
contributions(codes)
