# %% [markdown]
# # Attention at real lengths
#
# A kernel that wins at 8,192 tokens can lose at 512, since a thread block does much besides its loop. With all of that counted, our attention in FP8 {glue:text}`at_8192` FlashAttention-3 at 8,192 tokens,
# and {glue:text}`at_2048` it at 2,048. At 512 it {glue:text}`at_512` cuDNN, the faster peer there.
#
# ```{glue} by_length
# ```

# %% tags=["parameters"]
longest = 32768  # tokens, a power of two

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.notebook import (
    COLORS,
    Chapter,
    diagrams,
    figure,
    glue,
    inferred,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.hopper import attention_paths
from warpbook.studies.hopper.borrowed import CHECKED_ROWS, Prompt

if longest < 8192 or longest & (longest - 1):
    raise InputError(f"longest must be a power of two, from 8192 up, not {longest}.")
chapter = Chapter("hopper")
glue("checked", CHECKED_ROWS, ",")

# %% [markdown]
# ## The question, and a prediction
#
# [The last chapter](attention.ipynb) tuned the loop over tiles of keys. Before that loop, a thread block works out where it is, fetches its queries and quantizes them. After it come the *exact tiles*, the keys near the diagonal that [stay in 16 bits](../attention/causal.ipynb), and then the store.
# The block takes all of an SM's registers, so no other block can use the tensor cores meanwhile.

# %% tags=["remove-input"]
Span = diagrams.Span


def life(tiles):
    steps = [("start", 2, "muted"), ("Q", 2, "accent"), ("loop", 1.5 * tiles, "ours")]
    steps += [("exact", 2.5, "peer"), ("store", 2, "accent")]
    ends = np.cumsum([length for _, length, _ in steps])
    return [
        Span(end - n, end, name, role) for end, (name, n, role) in zip(ends, steps, strict=True)
    ]


diagrams.show(
    diagrams.timeline({"2,048 tokens": life(7.5), "512 tokens": life(1.5)}),
    "A sketch of an average thread block's life under a causal mask. Only the loop grows with the prompt.",
)

# %% [markdown]
# On a napkin: a causal block sees half of the prompt on average, and its last tile is the exact one. So its loop has 31.5 tiles at 8,192 tokens, 7.5 at 2,048 and 1.5 at 512. A trip is some 430 instructions for each warp, and all else is about 2,000.
# We predict that the two weigh the same at about 1,300 tokens, and that below this length no tuning of the loop can help.
#
# ## Warpgroups that end together
#
# A block has three warpgroups, which share each tile of K and V. Give them 192 neighboring queries of one head, and the first runs out of keys before the last, and idles. A prompt of 512 tokens also leaves a warpgroup of its last block with nothing.
#
# But most models have [grouped-query attention](../decode/cache.ipynb): four heads of Q, say, share one head of K and V. So a block goes through the heads first, and only then on to other queries.

# %% tags=["remove-input"]
place = np.arange(16)[::-1].reshape(4, 4).T
looks = {"cell": (40, 24), "rows": [f"head {n}" for n in range(4)], "across": "first query"}
by_head = 2 * np.arange(4)[:, None] + np.arange(4) // 3
diagrams.show(
    [
        diagrams.tiles(blocks, blocks % 6, title=title, columns=range(0, 256, 64), **looks)
        for blocks, title in [(by_head, "A head at a time"), (place // 3, "The heads first")]
    ],
    "The thread block that takes each 64 queries, for one group of heads and 256 tokens. With the heads first there are six blocks in place of eight, and their warpgroups see nearly the same keys.",
)
source("kernels/attention/sm90_blocks.cuh", "Assignment")

# %% [markdown]
# By hand: there are 16 places, numbered down each column in turn. Block 1 starts at place 15 − 3 = 12, which is head 0 with the queries from 192. Its other warpgroups have places 11 and 10: heads 3 and 2, from 128.
#
# ## The exact tiles go the same way
#
# A tile of 64 keys in 16 bits is as large as one of 128 in eight. So it fits the same stage, and the producers can fetch it while the loop still runs. All three warpgroups then share it, and multiply it by `wgmma`.
#
# TMA would need a tensor map for each call, and could not zero the rows past a sequence's end. So the producers copy these tiles with `cp.async`, straight from the caller's tensors. Such a copy has to be awaited, and fenced, before `wgmma` may read it.
# A warp that waits can ask for nothing else. That is why all four producer warps work here: two for K and two for V, each on every second stage.

# %% tags=["remove-input"]
source("kernels/attention/sm90_fp8_stages.cuh", "Needs", "produce")

# %% [markdown]
# Two smaller things remain. The kernel is launched with [programmatic dependent launch](epilogue.ipynb), so it fetches its queries while the pre-pass ends. And its output leaves through shared memory, by `stmatrix`, in stores of 16 bytes.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the whole kernel", "code_prompt_hide": "Hide the whole kernel"}
for file in ("sm90_blocks.cuh", "sm90_fp8_stages.cuh", "sm90_fp8_attention.cu"):
    source(f"kernels/attention/{file}")

# %% [markdown]
# ## The sweep
#
# We time the public function from bfloat16, with its pre-pass, against cuDNN and FlashAttention-3 in bfloat16. The heads are those of Llama 3 8B. Short prompts come in batches, so that there are 2,048 tokens in all.
# A second table varies the channels, the heads and the mask, mostly at a length that is a multiple of no tile.
#
# The reference's time grows with the square of the length. So up to {glue:text}`checked` rows of each head, spread from the first to the last, are held against it. The others must be written, and lie within the range of V.

# %%
LENGTHS = [1 << n for n in range(8, longest.bit_length())]
BY_LENGTH = [Prompt(tokens, batch=max(2048 // tokens, 1)) for tokens in LENGTHS]
OTHERS = [
    *(Prompt(5000, dim=dim) for dim in (64, 96, 128)),
    Prompt(8192, heads=16, dim=256),
    *(Prompt(5000, heads=h, key_heads=k) for h, k in [(32, 32), (28, 4), (32, 1)]),
    Prompt(1000, batch=4, key_heads=32),
    Prompt(5000, causal=False),
    Prompt(5000, window=1024),
]
IN_INT8 = [*BY_LENGTH[:6], Prompt(8192, dim=64), OTHERS[3]]
cases = {
    (format, prompt): attention_paths.race(prompt, format)
    for format, prompts in [("fp8", BY_LENGTH + OTHERS), ("int8", IN_INT8)]
    for prompt in prompts
}
runs = chapter.measure("lengths", [*cases.values()])

# %% tags=["hide-input"]
WHO = {"warpbook": "ours, µs", "cudnn": "cuDNN, µs", "flash3": "FlashAttention-3, µs"}


def speed(run, format, prompt):
    """Against the faster peer."""
    ours, *theirs = (run.us(cases[format, prompt].name, who) for who in WHO)
    return np.fmin(*theirs) / ours


def show_times(format, prompts, caption):
    for run in runs:
        rows = {
            prompt.name.replace("x", "×"): {
                **{label: run.us(cases[format, prompt].name, who) for who, label in WHO.items()},
                "our speed": speed(run, format, prompt),
                "spread": run.case(cases[format, prompt].name)["spread"].max(),
            }
            for prompt in prompts
        }
        formats = dict.fromkeys(WHO.values(), ",.0f") | {"our speed": ".2f", "spread": ".0%"}
        table(pd.DataFrame(rows).T, caption, source=run, formats=formats)


show_times(
    "fp8",
    BY_LENGTH,
    "FP8, by batch × heads × key heads × tokens × channels. Our speed is against the faster peer.",
)
show_times("fp8", OTHERS, "FP8 on other heads and masks. A peer that lacks a case has no time.")
observed(
    "fp8-leads-from-2048-tokens",
    "From 2,048 tokens on, FP8 is at least 10% faster than either peer.",
    lambda run: np.min([speed(run, "fp8", prompt) for prompt in BY_LENGTH[3:]]),
    on=runs,
    at_least=1.1,
    unit="× the speed",
)
observed(
    "sixteen-bits-win-when-short",
    "At 512 tokens and below, cuDNN in bfloat16 is faster.",
    lambda run: np.max([speed(run, "fp8", prompt) for prompt in BY_LENGTH[:2]]),
    on=runs,
    at_most=1,
    unit="× the speed",
)

# %% tags=["remove-cell"]
fig, axes = figure(len(runs), height=3)
for run, (ax,) in zip(runs, axes, strict=True):
    for format, color, style in [("fp8", "ours", "o-"), ("int8", "step", "s--")]:
        timed = [prompt for prompt in BY_LENGTH if (format, prompt) in cases]
        speeds = [speed(run, format, prompt) for prompt in timed]
        ax.plot(LENGTHS[: len(timed)], speeds, style, color=COLORS[color], label=format.upper())
    ax.axhline(1, color=COLORS["peer"], label="the faster 16-bit peer")
    ax.set_xlim(LENGTHS[0] / 1.2, LENGTHS[-1] * 1.2)
    ax.set_xscale("log", base=2)
    ax.set(xlabel="tokens", ylabel="speed (higher is better)", ylim=0)
    ax.set_xticks(LENGTHS, [f"{n >> 10}K" if n >> 10 else n for n in LENGTHS])
    ax.grid()
    ax.legend()
caption = "Causal attention with 32 heads on 8, against the faster of cuDNN and FlashAttention-3."
show(fig, caption, source=runs, key="by_length")
for prompt, peer in [(BY_LENGTH[1], "cudnn"), (BY_LENGTH[3], "flash3"), (BY_LENGTH[5], "flash3")]:
    glue(f"at_{prompt.tokens}", runs.book.compared(cases["fp8", prompt].name, "warpbook", peer))

# %% [markdown]
# The curves cross near where the napkin said. At 256 tokens a block has one quantized tile at most, so we pay for the pre-pass and for quantizing Q, and then do most of the work in 16 bits anyway.
# Without groups it is worse: the pre-pass reads and writes four times as much, for the same work. **For prompts under a thousand tokens or so, use 16 bits.**
#
# Why does the library not switch by itself? A row's bits would then depend on how many tokens come after it, which is what [the recipe](../attention/causal.ipynb) is there to prevent.
#
# ## INT8 is bound by its softmax
#
# [INT8](../attention/int8.ipynb) has [a fifth to a half](attention.ipynb#every-path) of FP8's error, since V and the probabilities keep 16 bits. Its tensor cores have three quarters of the work of a 16-bit kernel, so we might hope for a third more speed.
#
# [Its kernel on `wgmma`](../attention/int8.ipynb#the-same-on-wgmma) has tiles of only 64 keys, which leaves registers for a trick of FlashAttention-3. A warpgroup starts two GEMMs at once: the next tile's scores, and the last tile's product with V. It waits only for the first, and takes its softmax while the second runs.
# With three warpgroups, [ping-pong](attention.ipynb#overlapping-the-softmax) makes them take turns at starting those GEMMs, where the FP8 kernel's turns are at the exponentials.

# %% tags=["remove-input"]
source("kernels/attention/sm90_int8_attention.cu", "Consumer")
show_times("int8", IN_INT8, "INT8, likewise.")
narrow, usual, wide = (
    cases["int8", prompt].name for prompt in (IN_INT8[6], IN_INT8[5], IN_INT8[7])
)
per_score = observed(
    "int8-time-follows-the-scores",
    "With half the channels, the GEMMs have half the work, and INT8 still takes over 60% of the time.",
    lambda run: run.us(narrow, "warpbook") / run.us(usual, "warpbook"),
    on=runs,
    at_least=0.6,
    unit="% of the time",
)
when_wide = observed(
    "int8-wins-on-wide-heads",
    "With 256 channels there are half the scores for the same GEMMs, and it is over 15% faster than FlashAttention-3.",
    lambda run: run.speedup(wide, "warpbook", "flash3"),
    on=runs,
    at_least=1.15,
    unit="× the speed",
)
inferred(
    "int8-waits-for-its-softmax",
    "With 128 channels, INT8 is limited by the work for each score, and not by the tensor cores.",
    rests_on=[per_score, when_wide],
)

# %% [markdown]
# A 16-bit kernel spends four and a half instructions on a score: a maximum, a multiply-add, an exponential, a sum, and half a conversion. INT8 needs two more, to turn the integer into a float and to apply its key's scale. On Hopper that eats what the first GEMM saves.
#
# ## Exercise
#
# A model has 28 heads on 4, and a prompt has 1,000 tokens. How many thread blocks are launched, and how many would be with a head at a time?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "blocks-of-a-grouped-prompt",
    "A head has 16 runs of 64 queries, and a group 7 × 16 = 112, which is 38 blocks. So 152 in all, against 28 × 6 = 168.",
    (4 * -(-7 * 16 // 3), 28 * -(-1000 // 192)) == (152, 168),
)

# %% [markdown]
# ## Limits
#
# - The long cases run at the card's power limit, so their clocks, and their ratios, move by a few percent from one card to the next.
# - The grid is not persistent. One that was could hide a block's start behind the end of the last.
# - The peers keep 16 bits throughout, and have [a smaller error](attention.ipynb#every-path).
