# %% [markdown]
# # A cache that finds its own scales
#
# With a fixed scale, a cache of four bits silently loses small values, large values, and keys that sit far from zero. Four more bytes for each token, and a few tokens kept in 16 bits, cure all three. They also
# cut the KL divergence of SmolLM2-135M to {glue:text}`kl`, for a perplexity of {glue:text}`default` against the exact {glue:text}`exact`. This is what `decode.KVCache` does by default.
#
# ```{glue} regions
# ```

# %% tags=["hide-input"]
import ml_dtypes
import numpy as np
import pandas as pd

from warpbook import decode
from warpbook.notebook import (
    Chapter,
    by_recipe,
    diagrams,
    glue,
    observed,
    source,
    table,
)
from warpbook.studies.decode.borrowed import layout, reference, rounding

chapter = Chapter("decode")

# %% tags=["remove-cell"]
Span, END = diagrams.Span, 160
diagrams.show(
    diagrams.timeline(
        {
            "first tiles": [Span(0, layout.FIRST, "16 bits", "peer")],
            "tiles": [
                Span(layout.FIRST, END - layout.LATEST, "NVFP4, centered and balanced", "ours"),
                Span(END - layout.LATEST, END, "", "muted"),
            ],
            "ring": [
                Span(END - layout.RING, END - layout.LATEST, "", "muted"),
                Span(END - layout.LATEST, END, "", "peer"),
            ],
        },
        end=END + 4,
        unit="tokens",
        ticks=[0, layout.FIRST, END - layout.RING, END - layout.LATEST, END],
        arrows=[("first tiles", layout.FIRST / 2, "tiles", layout.FIRST)],
    ),
    "Where a sequence of 160 tokens lies. The first 32 also give the statistics by which all later keys are rounded.",
    legend={"peer": "read in 16 bits", "ours": "read in 4 bits", "muted": "stored, not read now"},
    key="regions",
)

# %% [markdown]
# ## What goes wrong
#
# [The last chapter's cache](cache.ipynb) stores a value as a code, times its block's scale, times one scale for the whole tensor. Here it meets values of other sizes, and keys with the outliers that some families of models have. None of these changes makes exact
# attention any harder: it scales with V, ignores what is added to all keys, and sees only the product of Q and K.

# %%
rng = np.random.default_rng(0)
q, (k, v) = rng.standard_normal((1, 32, 64)), rng.standard_normal((2, 1, 2, 512, 64))
four = np.arange(64) % 16 == 3
INPUTS = {
    "standard normal": (q, k, v),
    "V × 0.0001": (q, k, v * 1e-4),
    "V × 10,000": (q, k, v * 1e4),
    "each token of V its own size": (q, k, v * 10 ** rng.uniform(-4, 4, (512, 1))),
    "four channels of K at 100": (q, k + 100 * four, v),
    "there, K × 16 and Q / 16": (q / 16**four, k * 16**four, v),
}
CACHES = {"given scales of 1": {"key_scale": 1.0}, "the default": {}, "in FP8": {"format": "fp8"}}


def filled(k, v, **options):
    cache = decode.KVCache(*k.shape, **options)
    cache.append(k.astype(ml_dtypes.bfloat16), v.astype(ml_dtypes.bfloat16))
    return cache


# %% tags=["hide-input"]
def error(operands, options):
    q, k, v = (x.astype(ml_dtypes.bfloat16) for x in operands)
    exact = reference.attention(q[0], k[0].astype(float), v[0].astype(float), 64**-0.5)
    got = decode.attention(q, filled(k, v, **options))[0].astype(float)
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


errors = pd.DataFrame(
    {name: {i: error(x, options) for i, x in INPUTS.items()} for name, options in CACHES.items()}
)
caption = "The error against exact attention, over the output's norm. At 100%, nothing of the answer is left."
table(errors, caption, source="Computed at this build by the CPU path.", formats=".0%")
observed(
    "the-default-cache-does-not-care",
    "By default, none of these raises the error to 1.5 times the plain one.",
    errors["the default"].max() / errors["the default"].iloc[0],
    at_most=1.5,
    unit="× the error",
)
observed(
    "given-scales-do-care",
    "With given scales of 1, each of them at least doubles it.",
    errors["given scales of 1"].iloc[1:].min() / errors["given scales of 1"].iloc[0],
    at_least=2,
    unit="× the error",
)

# %% [markdown]
# ## A scale for each token
#
# A block's scale is an E4M3, here from 2⁻⁶ to 448. So with a tensor scale of 1, the smallest value that is not zero is 0.5 × 2⁻⁶, or about 0.008, and the largest is 2,688. A GEMM's quantizer looks at the whole tensor
# first, and picks a scale to suit. A cache cannot, since most of its tokens do not exist yet.
#
# *Per-token dynamic quantization* gives each token a scale of its own. Ours is a power of two, so it takes one byte and rounds nothing. Say that the largest magnitude in a token's value is 0.0001, which is 1.64 × 2⁻¹⁴.
# We want that between 4 and 8, near the top of what the blocks can hold. So the scale is 2⁻¹⁶, the largest value becomes 6.55, and we store 127 − 16 = 111. That is the exponent field of the float 2⁻¹⁶, so a shift
# and a mask give the kernel its scale.

# %% tags=["remove-input"]
_, (exponent,) = rounding.normalized(np.float32([[1e-4]]))
Field = diagrams.Field
diagrams.show(
    diagrams.bit_fields(
        int(exponent) << 24 | 126 << 16 | int(ml_dtypes.bfloat16(16).view(np.uint16)),
        [
            Field(24, 8, f"the value's exponent: {exponent}, for 2⁻¹⁶"),
            Field(16, 8, "the key's exponent: 126, for 2⁻¹"),
            Field(0, 16, "the key's offset, a bfloat16: 16"),
        ],
    ),
    "The word that each token adds to a head. The offset comes next.",
)
source("kernels/decode/dynamic_cache.cuh", "exponent_for", "power_of_two")

# %% [markdown]
# ## Centering: an offset in the keys
#
# No scale helps if one channel of a block is near 100 and the others near 1. The block's scale is then about 100 / 6, its smallest step is half of that, and every neighbor under 4 becomes zero.
#
# But the 100 is the same in every key, so it need not be stored in each. We keep one vector for the head, the *center*, and round only what is left. A key's share of the center, its *offset*, is a projection:
# key · center / (center · center). Take a center of (6.25, 0, 0, 0) and the key (101, 0.5, −1, 2). The offset is 16.16, which a bfloat16 rounds to 16.125. That accounts for 100.78, and leaves (0.22, 0.5, −1, 2) to quantize.
#
# Why not just subtract the mean? Because of a key that is all zeros, or a thousand times smaller than the others. Taking 100 from it would *make* an outlier. Its projection is zero, so it stays as it is.

# %% tags=["remove-input"]
center = np.pad(np.float32([[6.25]]), ((0, 0), (0, 15)))
by_hand = rounding.Calibration(center, np.full((1, 16), 127, np.uint8), 1 / center[:, 0] ** 2)
keys = np.pad(np.float32([[[101, 0.5, -1, 2], [0, 0, 0, 0]]]), ((0, 0), (0, 0), (0, 12)))
left, offsets = rounding.balance_and_center(keys, by_hand)
observed(
    "a-projection-by-hand",
    "The cache's own arithmetic gives those numbers, and leaves a key of zeros as it is.",
    offsets.tolist() == [[16.125, 0]]
    and left[0, :, :4].tolist() == [[0.21875, 0.5, -1, 2], [0, 0, 0, 0]],
)
shifted = INPUTS["four channels of K at 100"][1]
shown = {"the key": shifted.astype(ml_dtypes.bfloat16).astype(float)[0, 0, 40, :8]}
shown |= {
    name: filled(shifted, v, **CACHES[name]).dequantize(0)[0][0, 40, :8] for name in [*CACHES][:2]
}
held = np.array([*shown.values()])
diagrams.show(
    diagrams.tiles(
        np.vectorize("{:.1f}".format)(held + 0.0),
        np.where(held == 0, "peer", np.where(four[:8], "step", None)),
        cell=(40, 22),
        rows=["the key", "given scales", "default"],
        columns=range(8),
        across="channel",
    ),
    "Eight channels of one key, and what each cache gives back.",
    legend={"step": "the channel with the offset", "peer": "lost"},
)

# %% [markdown]
# ## Balancing: large channels
#
# A channel that swings between −40 and 40 has no offset to remove, and drowns its neighbors just the same. As in [INT8 attention](../attention/int8.ipynb), we divide that channel of K and multiply that of Q, so the scores stay
# as they were. The factor, the channel's *balance*, is a power of two, so the query loses no bit.
#
# A channel's *spread* is how far it usually lies from the center. The *level* is the spread that a quarter of the channels reach. A channel with 16 times the level is divided by 8, which leaves it twice as large as the rest.
# It then still sets its block's scale, and keeps more bits of its own. No channel is ever made larger.
#
# In the kernel behind `append`, a thread takes one block of a token. It calls `balance_and_center`, then `normalize`, and then the `put` for its format.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_append.cu", "Block")

# %% [markdown]
# ## Which tokens give the statistics?
#
# A center and a balance must come from some keys, and must never change afterwards, since the stored codes rest on them. Yet a server drops tokens all the time: the padding of a prompt, a rejected guess,
# or a whole sequence when it ends. If those had moved the statistics, their influence would stay.
#
# So we take the statistics from the first 32 tokens, and keep those tokens in 16 bits. Every quantized token then depends on itself and on those 32, and on nothing else. Drop to 40 tokens, and the statistics come from tokens that are still there. Drop to 20, and no quantized token is left. When
# the 32nd token comes again, `append` finds the statistics anew.
#
# A model's first token is often unlike all others, and one such key would spoil a mean. So the center is each channel's median, and a spread is an upper quartile. With a lane for each token, a warp sorts a channel in 15 shuffles.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the calibration", "code_prompt_hide": "Hide the calibration"}
source("kernels/decode/dynamic_calibrate.cuh")

# %% [markdown]
# ## The latest tokens
#
# Keeping the first tokens exact pays twice. Models put much of their attention on the first token, the *attention sink*, and much of the rest on the last few. So we also read the latest 16 tokens in 16 bits.
#
# Each new token is quantized at once, and also copied into a *ring* of 32 places: token n goes to place n mod 32. No token ever has to move. Say that a sequence has 100 tokens, so the ring holds 68 to 99. Eight
# guesses overwrite 68 to 75, and all are rejected. The latest 16 are 84 to 99 again, and still there. If we had dropped 50 tokens, the ring would have none of the latest, and attention would read their quantized form.


# %% tags=["remove-input"]
def ring(title, end, kept):
    """After `end` tokens were appended, of which `kept` are left."""
    held = np.roll(np.arange(end - layout.RING, end), end % layout.RING).reshape(4, 8)
    colors = np.where(held >= kept, "accent", np.where(held >= kept - layout.LATEST, "peer", None))
    return diagrams.tiles(held, colors, title=title, cell=(27, 20))


diagrams.show(
    [ring("With 100 tokens", 100, 100), ring("After 8 more were dropped", 108, 100)],
    "The token in each of the ring's 32 places, row by row.",
    legend={"peer": "read in 16 bits", "accent": "dropped"},
)
plain, guessed = (filled(k, v) for _ in range(2))
plain.lengths = guessed.lengths = 0
for cache in (plain, guessed):
    cache.append(*(x[:, :, :100].astype(np.float16) for x in (k, v)))
guessed.append(*np.full((2, 1, 2, 16, 64), np.nan, np.float16))
guessed.lengths -= 16
observed(
    "dropped-tokens-leave-no-trace",
    "After 16 tokens of NaN are appended and dropped, every key and value has the bits that it had.",
    bool(np.array_equal(plain.dequantize(0), guessed.dequantize(0))),
)

# %% [markdown]
# ## What the loop pays
#
# Undoing all this for each value would cost several instructions, in a loop that has only about two. But every factor can move out of the sums:
#
# | Factor | Belongs to | So it is applied to | How often |
# |---|---|---|---|
# | balance | a channel | the query | once |
# | center | the head | the query, which gives the center's own score | once |
# | key's scale, and offset | a token | its score: scale × (q · codes) + offset × (q · center) | four times for each lane and tile |
# | value's scale | a token | its probability, after that has been added to `row_sum` | the same |
#
# The lane that holds the scores of tokens g and g + 8 needs just their two words, and one `LDG.64` brings both. The 16-bit tiles go through the same code, outside the main loop.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_attention.cu", "DynamicAttention")
loops = chapter.results(
    "loops", ["arch", "build", "instructions", "sectors", "registers", "spills"]
)
both = loops.table[loops.table["build"].isin(["given scales", "default"])]
costs = both.set_index(["arch", "build"])
caption = "What one more tile of 128 channels costs a warp, and the kernel's registers and spills."
table(
    costs.set_axis([", ".join(each) for each in costs.index]), caption, source=loops, formats=".0f"
)


def growth(count):
    by_build = both.pivot(index="arch", columns="build", values=count)
    return (by_build["default"] / by_build["given scales"] - 1).max() if len(both) else np.nan


observed(
    "own-scales-cost-few-instructions",
    "On each target, a tile takes under 10% more instructions than with given scales.",
    lambda _: growth("instructions"),
    on=loops,
    at_most=0.1,
    unit="% more",
)
observed(
    "own-scales-cost-two-sectors",
    "It takes under 3% more sectors.",
    lambda _: growth("sectors"),
    on=loops,
    at_most=0.03,
    unit="% more",
)
LARGE, with_given = "kv nvfp4 8x32x8x32768x128", chapter.measured("cache").book
observed(
    "own-scales-keep-the-speed",
    "On a large cache, the next chapter's step takes under a tenth longer than the last chapter's with given scales. The two come from separate runs.",
    lambda run: run.us(LARGE, "warpbook") / with_given.us(LARGE, "warpbook") - 1,
    on=chapter.measured("pages").book,
    at_most=0.1,
    unit="% more",
)

# %% [markdown]
# ## On a model
#
# A script ran [SmolLM2-135M](https://huggingface.co/HuggingFaceTB/SmolLM2-135M) with every layer's keys and values in a `KVCache` on the CPU, over the last chapter's 16 texts of 512 tokens. Each token attends to what the cache holds just
# after that token was appended. On four of the texts, it also changed every layer's Q, K and V as our first table does.

# %% tags=["hide-input"]
scores = chapter.results("defaults", ["recipe", "change", "topic", "loss", "kl"])
rows = scores.table
few = rows[rows["topic"].isin(rows.loc[rows["change"] != "none", "topic"])]
NAMES = {
    "none": "the model as it is",
    "small values": "V / 8,192",
    "offset": "four channels of K at 100",
    "large channels": "there, K × 16 and Q / 16",
}
hard = few.groupby(["change", "recipe"])["kl"].mean().unstack()
hard = hard.reindex(index=[*NAMES], columns=["given scales", "default"]).rename(index=NAMES)
caption = "KL divergence from the exact model, in nats, on four texts. Lower is better."
table(hard.rename_axis(index=None, columns=None), caption, source=scores, formats=".3f")
unchanged = rows[rows["change"] == "none"].groupby("recipe")[["loss", "kl"]].mean()
unchanged = unchanged.reindex(["exact", "default", "FP8"])
glue("exact", np.exp(unchanged["loss"]["exact"]), ".1f")
glue("default", np.exp(unchanged["loss"]["default"]), ".1f")
glue("kl", unchanged["kl"]["default"], ".3f")
glue("fp8", unchanged["kl"]["FP8"], ".4f")
observed(
    "default-cache-hardly-moves-a-model",
    "Over all 16 texts, the default's KL divergence is at most 0.02.",
    lambda _: unchanged["kl"]["default"],
    on=scores,
    at_most=0.02,
    unit="nats a token",
)
observed(
    "hard-keys-cost-the-model-little",
    "None of the three changes raises it to 1.5 times its size.",
    lambda _: hard["default"].max(skipna=False) / hard["default"].iloc[0],
    on=scores,
    at_most=1.5,
    unit="× the divergence",
)

# %% [markdown]
# In FP8 it is {glue:text}`fp8`, on the four texts. But in a text of 512 tokens, one in ten is in 16 bits, which flatters both formats. The real test is a long cache: here two texts of 4,096 tokens, scored on the last 512 of each.

# %% tags=["hide-input"]
long = chapter.results("long", ["recipe", "loss", "kl"])
observed(
    "a-long-cache-stays-close",
    "There too, the KL divergence is at most 0.02.",
    lambda _: by_recipe(long)["KL, nats"].get("default", np.nan),
    on=long,
    at_most=0.02,
    unit="nats a token",
)
observed(
    "a-long-cache-takes-five-bits",
    "With all that it stores, that cache takes at most 5 bits a value.",
    8 * decode.KVCache(1, 3, 4096, 64).nbytes / (2 * 3 * 4096 * 64),
    at_most=5,
    unit="bits",
)

# %% [markdown]
# ## Exercise
#
# A prompt of 60 tokens is padded to 100 and appended, and then `lengths` is lowered to 60. Which of its tokens does attention read in 16 bits? And if it is appended with `counts` of 60?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def exact_tokens(counts):
    x = k[:, :, :100].astype(np.float16)
    (cache := decode.KVCache(*x.shape)).append(x, x, counts)
    cache.lengths = 60
    return np.flatnonzero((cache.dequantize(0)[0] == x[0, :, :60]).all(axis=(0, 2))).tolist()


observed(
    "padding-empties-the-ring",
    "Only 0 to 31, since the padding has filled the ring. With counts, the padding is never stored, and 44 to 59 are exact too.",
    exact_tokens(None) == [*range(32)]
    and exact_tokens(np.array([60])) == [*range(32), *range(44, 60)],
)

# %% [markdown]
# ## Limits
#
# - The statistics are those of the first 32 keys. An offset that appears later, or that rotary positions slowly turn away, is removed only as far as it lies along the center. A channel that is large only at the start stays coarse.
# - If most of the first 32 tokens repeat each other, no channel is balanced.
# - Balancing counts on small queries where the keys are large. If they are not, the scores are larger, and their errors with them.
# - The model is one small one, and its divergence grows with the length. We have not measured it beyond 4,096 tokens.
# - The kernels store the CPU's bytes and meet [their bound](../guide/decode.md#the-bounds). [The next chapter](pages.ipynb#speed) times them.
# - Keeping the latest tokens exact follows KIVI, and the first ones StreamingLLM. Balancing follows SmoothQuant.
