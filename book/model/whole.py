# %% [markdown]
# # The whole model: what each part costs, and what it saves
#
# One call puts the book's linear layer, attention and cache into a Hugging Face model. On SmolLM2-360M the weights cause most of the damage:
# a KL divergence of {glue:text}`weights_kl` alone, and {glue:text}`all_kl` with the other two. They also bring nearly all of the saving, until the context is long.
# On an H100, a converted model with the shapes of Llama 3 8B writes tokens {glue:text}`step_lead` times as fast as in bfloat16, in {glue:text}`memory_share` of the memory.
#
# ```{glue} by_part
# ```

# %% tags=["parameters"]
model = ""  # your own model, by its name on the hub or its folder

# %% tags=["hide-input"]
from dataclasses import replace
from textwrap import shorten

import numpy as np
import pandas as pd

from warpbook import InputError, decode, fp4
from warpbook.notebook import (
    Chapter,
    Figures,
    bars,
    diagrams,
    figure,
    glue,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.model import timing, traffic

chapter = Chapter("model")

# %% [markdown]
# ## Three places to plug in
#
# ```py
# model = models.convert(AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-360M"))
# ```
#
# A decoder layer of the Llama kind projects its input to queries, keys and values, hands the keys and values to a cache, attends, and goes through four more projections. transformers lets us replace each of those steps without touching the model's code.

# %% tags=["remove-input"]
diagrams.show(
    diagrams.flow(
        [
            ("q_proj, k_proj, v_proj: one decode.linear", "ours", "Q, K and V of the new tokens"),
            ("rotary embedding", "muted", "K and V"),
            (
                "cache.update: stores nothing yet",
                "accent",
                "the same K and V, and the layer's cache",
            ),
            ("attention function: appends, then attends", "step", "one row for each token"),
            ("o_proj and the MLP: decode.linear", "ours", ""),
        ],
        width=360,
    ),
    "One decoder layer after the conversion.",
    legend={"ours": "a replaced module", "accent": "our Cache", "step": "a registered function"},
)

# %% [markdown]
# **The linear layers** are modules, so we swap them. Three of them read the same input, and two of those are small, so we lay their weights end to end: the first that is called computes all three, in one launch. The MLP's gate and up share a launch likewise.
#
# **Attention** is looked up by name in a table, so we register a function. **The cache** is the awkward one. The model expects `update` to return all keys and values so far, as tensors in 16 bits.
# Making those would write and read more bytes than a 16-bit cache does, and so lose the whole point. But the model only passes them on to attention, which is ours too. So `update` returns the new keys with the layer's cache beside them, and attention reads the four-bit tiles in place.

# %% tags=["remove-input"]
source("warpbook/models/cache.py", "NewKeys")

# %% [markdown]
# ## Padding is a permutation
#
# Prompts of unequal length are padded on the left, so that they end together. [Our cache](../decode/scales.ipynb) has a length for each sequence, and should hold no padding: it takes its statistics from a sequence's first 32 tokens.
#
# Take the mask 0, 0, 1, 1, 1. A stable sort, with the ones first, gives the order 2, 3, 4, 0, 1. Gather Q, K and V in that order, and the padding comes last. [A causal row keeps its bits whatever later tokens hold](../attention/causal.ipynb), so plain causal attention is now right, with no mask at all.
# The cache takes the first three tokens. Sorting the order gives its inverse, 3, 4, 0, 1, 2, which puts the outputs back.

# %%
mask = np.array([0, 0, 1, 1, 1])
tokens = np.array(["·", "·", "A", "warp", "is"])
order = np.argsort(-mask, kind="stable")
back = order.argsort()

# %% tags=["remove-input"]
stages = np.stack([tokens, tokens[order], tokens[order][back]])
diagrams.show(
    diagrams.tiles(
        stages,
        np.where(stages == "·", "muted", "step"),
        cell=(52, 26),
        rows=["as given", "for the kernels", "put back"],
        columns=range(5),
        across="position",
    ),
    "The rotary embedding has been applied before, so a token keeps its position when it moves.",
    legend={"step": "a real token", "muted": "padding"},
)
observed(
    "padding-by-hand",
    "The order and its inverse are as stated.",
    order.tolist() == [2, 3, 4, 0, 1] and back.tolist() == [3, 4, 0, 1, 2],
)
source("warpbook/models/attention.py", "_prefill", "_decode")

# %% [markdown]
# The same few lines serve padding on the right, and a gap between two turns of a conversation. Nothing in them waits for the GPU or depends on the mask's values, so `torch.compile` can trace them, and a CUDA graph can capture them.
#
# ## What each part costs
#
# Each recipe reads 256 tokens as a prompt, and then 256 more through its cache. We score its predictions on those against the unconverted model's, for six topics of Python's documentation.
# Everything is in bfloat16, whose own rounding sets a floor: the row "nothing" is the unconverted model, with only its sums in another order. Attention is in INT8, and the rest in NVFP4.
# Only the prompt goes through INT8, so that row shows what it hands on to later tokens; [its own chapter](../attention/int8.ipynb) scores it directly. The last row rounds the weights by [GPTQ](rounding.ipynb), on that chapter's sample of prose and code.
# Later tokens are easier to predict, so these perplexities are lower than other chapters'.

# %% tags=["hide-input"]
COLUMNS = ["recipe", "loss", "kl", "weight_bytes", "text", "padded_kl"]
RECIPES = ["nothing", "attention", "cache", "weights", "all", "all, with GPTQ"]
scores = {
    f"SmolLM2-{size.upper()}": chapter.results(f"parts_{size}", COLUMNS)
    for size in ("135m", "360m")
}
scores = {name: replace(found, label=name) for name, found in scores.items()}
recorded = list(scores.values())
if model:
    from warpbook.studies.model import parts

    subject = parts.Subject(model)
    if not subject.texts:
        raise InputError(f"The tokenizer of {model} gives no tokens. Does its folder hold one?")
    rows = pd.DataFrame(parts.compare(subject))
    scores["your model"] = Figures(model, f"Live: {model}, on {subject.device}.", False, rows)


def summary(found):
    by_recipe = found.table.groupby("recipe")
    columns = {
        "KL": by_recipe.kl.mean(),
        "± KL": by_recipe.kl.sem(),
        "perplexity": np.exp(by_recipe.loss.mean()),
        "weights, MB": by_recipe.weight_bytes.first() / 1e6,
    }
    return pd.DataFrame(columns).reindex(RECIPES)


def kl(found, recipe):
    return summary(found).KL[recipe]


table(
    pd.concat({name: summary(found) for name, found in scores.items()}).rename_axis([None, None]),
    "What is converted, and the KL divergence with its standard error over the topics. Lower is better.",
    source=scores.values(),
    formats={"KL": ".4f", "± KL": ".4f", "perplexity": ".2f", "weights, MB": ",.0f"},
)
glue("weights_kl", kl(recorded[1], "weights"), ".3f")
glue("all_kl", kl(recorded[1], "all"), ".3f")
observed(
    "weights-cause-the-damage",
    "The weights alone have over three quarters of the KL divergence of all three parts.",
    lambda found: kl(found, "weights") / kl(found, "all"),
    on=recorded,
    at_least=0.75,
    unit="% of the divergence",
)
observed(
    "parts-add-up",
    "Together, the parts do about as much harm as the sum of what each does alone.",
    lambda found: kl(found, "all") / sum(kl(found, recipe) for recipe in RECIPES[1:4]),
    on=recorded,
    at_least=0.8,
    at_most=1.2,
    unit="× the sum",
)
observed(
    "a-padded-batch-agrees",
    "Behind 100 tokens of padding and beside a longer text, a text's predictions differ from those that it has alone by less than the cache's own error.",
    lambda found: found.table.padded_kl.max() / kl(found, "cache"),
    on=recorded,
    at_most=1,
    unit="% of that error",
)

# %% tags=["remove-cell"]
fig, [axes] = figure(1, len(scores), height=2.8, sharey=True)
for ax, (name, found) in zip(axes, scores.items(), strict=True):
    colors = ["muted", "step", "step", "step", "ours", "ours"]
    label = "KL divergence, nats a token"
    bars(
        ax, summary(found).KL, colors, format_spec=".3f", label=label, better="shorter", scale="kl"
    )
    ax.set_title(name)
show(fig, "What is converted, and what it costs.", source=scores.values(), key="by_part")

# %% [markdown]
# A KL divergence is hard to feel, so here is what each recipe writes after "The fastest way to multiply two matrices on a GPU", always taking the likeliest token. One token that differs changes all that follows, so read these as samples, and not as scores.

# %% tags=["hide-input"]
texts = {
    name: found.table.groupby("recipe").text.first().reindex(RECIPES)
    for name, found in scores.items()
}
table(
    pd.concat(texts)
    .rename_axis([None, None])
    .map(lambda x: shorten(x, 55, placeholder=" …"), "ignore")
    .to_frame("goes on"),
    "The start of what each wrote.",
    source=scores.values(),
)

# %% [markdown]
# ## Where a token's time goes
#
# To write one token, a model reads every weight once, and all of its cache. [At one token, nothing else takes long](../decode/ladder.ipynb), so the bytes set a floor under the time. Take the shapes of Llama 3's 8B model.
# Its 32 layers have 6.98 billion weights, which are 13.96 GB in bfloat16. NVFP4 takes 4.5 bits where that takes 16. But the output layer, 128,256 × 4,096, stays in 16 bits, and so does not shrink.

# %% tags=["hide-input"]
bits = {
    "weights": 8 * decode.repack(fp4.quantize(np.ones((1024, 4096), np.float32), "nvfp4")).nbytes
}
bits["weights"] /= 1024 * 4096
USES = [(1, 1024), (1, 32768), (16, 8192)]
read = pd.DataFrame.from_dict(
    {
        (f"{batch} × {context:,}", kind): traffic.gigabytes(batch, context, weight_bits)
        for batch, context in USES
        for kind, weight_bits in [("bfloat16", None), ("converted", bits["weights"])]
    },
    orient="index",
)
fig, [[ax]] = figure(height=3.2)
traffic.stacked_bars(ax, read.set_axis([", ".join(use) for use in read.index]), "GB a step")
show(
    fig,
    "What one step of an 8B model reads, by sequences × tokens in the cache.",
    source="Computed at this build from the sizes of the library's arrays. These are no times.",
)
totals = read.sum(axis=1).unstack()
fewer = totals["bfloat16"] / totals["converted"]
short = read.loc["1 × 1,024", "converted"]
glue("fewer", fewer["1 × 1,024"], ".1f")
glue("head_share", short["output layer"] / short.sum(), ".0%")
glue("floor_rate", traffic.H100_GB_PER_S / short.sum(), ".0f")
observed(
    "a-step-reads-a-third",
    "In all three uses, a converted step reads between 2.9 and 3.5 times fewer bytes.",
    bool(fewer.between(2.9, 3.5).all()),
)

# %% [markdown]
# With one short sequence, a step reads {glue:text}`fewer` times fewer bytes, and the output layer has grown to {glue:text}`head_share` of them. At the 3,350 GB/s of an H100's data sheet, that allows at most {glue:text}`floor_rate` tokens a second.
# With 16 long sequences the cache is the largest part, and it is the cache's format that counts.
#
# A real step takes longer than its bytes do, since it is several hundred short kernels. [Launches before bytes](../decode/launches.ipynb) measures that for a stack of these very layers: without a CUDA graph, Python sets the pace, and four bits gain little or nothing.
# In transformers, `cache_implementation="static"` asks for the graph.
#
# So we time a model of those shapes with random weights, before and after the conversion. Both go through `torch.compile`, and the step is in a CUDA graph. To see where the time goes, we also time its projections alone, and its output layer.

# %%
step, prompt = timing.cases(model)
runs = chapter.measure("whole", [step, prompt])

# %% tags=["hide-input"]
SIDES = {"transformers": "bfloat16", "warpbook": "converted"}


def milliseconds(run):
    """What the two parts leave of a step is the rest."""
    whole, *parts = (
        np.array([run.us(step.name, timing.contender(side, part)) / 1e3 for side in SIDES])
        for part in ("", *timing.PARTS)
    )
    columns = dict(zip(timing.PARTS, parts, strict=True))
    return pd.DataFrame(columns | {"the rest": whole - sum(parts)}, SIDES.values())


def reading(run, side):
    """Compiled or not, whichever is faster."""
    return np.min([run.us(prompt.name, timing.contender(side, way)) for way in timing.WAYS])


stored = [traffic.stored_gigabytes(timing.CONTEXT, b) for b in (None, bits["weights"])]
for run in runs:
    fig, [[ax]] = figure(height=2)
    traffic.stacked_bars(ax, milliseconds(run), "ms a token")
    show(
        fig,
        "A step after 1,024 tokens, for one sequence. The rest is attention, the norms and the gate.",
        source=run,
    )
    rates = {
        "tokens written a second": [1e6 / run.us(step.name, side) for side in SIDES],
        "tokens read a second": [timing.PROMPT * 1e6 / reading(run, side) for side in SIDES],
        **({} if model else {"weights and cache, GB": stored}),
    }
    formats = dict(zip(rates, [",.0f", ",.0f", ".1f"], strict=False))
    caption = "The prompt has 8,192 tokens, and each side reads it compiled or not, whichever is faster. The memory is the size of the arrays, at 1,024 tokens."
    table(pd.DataFrame(rates, SIDES.values()), caption, source=run, formats=formats)
book_step, book_prompt = (case.name for case in timing.cases())
recording = chapter.measured("whole").book
step_lead = recording.speedup(book_step, "warpbook", "transformers")
glue("step_lead", step_lead, ".1f")
glue("memory_share", stored[1] / stored[0], ".0%")
observed(
    "a-converted-model-decodes-faster",
    "The converted 8B model writes tokens at least twice as fast.",
    lambda run: run.speedup(book_step, "warpbook", "transformers"),
    on=recording,
    at_least=2,
    unit="× the speed",
)
observed(
    "projections-follow-their-bytes",
    "Its projections alone are over three times as fast.",
    lambda run: run.speedup(book_step, *(timing.contender(s, "projections") for s in timing.SIDES)),
    on=recording,
    at_least=3,
    unit="× the speed",
)

# %% [markdown]
# The projections shrink as their bytes do, and gain a little more from sharing launches, which transformers does not do. The output layer and the rest of the step do not shrink, and that is why the gain stays under the bytes' {glue:text}`fewer`. [Fusing the norms, the rotation and the gate into the projections](../decode/launches.ipynb#fuse-what-lies-between) gains more, but takes a model's code of its own.
#
# **Do not credit the prompt's lead to four bits.** A prompt is bound by arithmetic. The projections multiply in 16 bits on both sides, and we have the weights to unpack as well. Here are both sides, compiled and not:

# %% tags=["hide-input"]
prompt_ms = {
    name: [recording.us(book_prompt, timing.contender(side, way)) / 1e3 for side in SIDES]
    for name, way in zip(("compiled", "eager"), timing.WAYS, strict=True)
}
caption = "Milliseconds for a prompt of 8,192 tokens."
table(pd.DataFrame(prompt_ms, SIDES.values()), caption, source=recording, formats=".0f")
observed(
    "a-prompt-gains-nothing",
    "With neither compiled, the two read a long prompt within 10% of the same speed.",
    lambda run: run.speedup(book_prompt, *(timing.contender(s, "eager") for s in timing.SIDES)),
    on=recording,
    at_least=0.9,
    at_most=1.1,
    unit="× the speed",
)

# %% [markdown]
# Our lead comes from the compiler, which fuses the small kernels between the projections. The peer should gain the same, and loses instead. The recording has PyTorch 2.11, and by transformers' own source a compiled model then builds its causal mask as an array, so that its attention cannot skip the hidden half.

# %% [markdown]
# ## Quality against memory and speed

# %% tags=["hide-input"]
fig, [[ax]] = figure(height=3.2)
traffic.quality_against_memory(ax, {name: summary(found) for name, found in scores.items()})
show(fig, "Lower and further left is better.", source=scores.values())
smaller, larger = map(summary, recorded)
fig, [[ax]] = figure(height=2.6)
speeds = [1e6 / recording.us(book_step, side) for side in SIDES]
traffic.quality_against_speed(ax, larger.KL, *speeds)
caption = "The 8B model's speed, beside the quality that the same recipe leaves SmolLM2-360M. Lower and further right is better."
show(fig, caption, source=[recording, recorded[1]])
observed(
    "a-larger-model-in-four-bits",
    "Converted with GPTQ, the 360M model has a lower perplexity than the 135M model in 16 bits, for at most 5% more memory.",
    lambda _: np.max(
        [
            larger.perplexity["all, with GPTQ"] / smaller.perplexity["nothing"],
            larger["weights, MB"]["all, with GPTQ"] / smaller["weights, MB"]["nothing"] / 1.05,
        ]
    ),
    on=recorded[1],
    at_most=1,
    unit="% of the nearer limit",
)

# %% [markdown]
# GPTQ only chooses other codes and block scales, so its gain in quality costs no speed and no memory. And that is the usual reason for four bits: the same memory holds a larger model. These small models keep about 40% of their size, and not 28%, since their embedding, which is also their output layer, is a large share of them.
#
# ## Your own model
#
# ```sh
# warpbook run model -p model HuggingFaceTB/SmolLM2-135M-Instruct
# ```
#
# That adds your model to the tables and figures of quality, but for GPTQ, and times random weights of its shapes. It needs the `models` extra. With no GPU, use `warpbook build` with the same `-p`, and a small model.
#
# ## Exercise
#
# For one sequence of the 8B model, at what context does a 16-bit cache take as many bytes as the layers' weights in NVFP4? A token has 8 heads of 128 channels in each of 32 layers.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
cache_only = traffic.gigabytes(1, 30_000, None)["cache"]
observed(
    "when-the-cache-overtakes",
    "A token takes 2 × 32 × 8 × 128 × 2 = 131,072 bytes, and the weights 3.93 GB. So at about 30,000 tokens.",
    bool(np.isclose(cache_only, short["layers"], rtol=0.01)),
)

# %% [markdown]
# ## Limits
#
# - The scores come from NumPy's references of the kernels, on a CPU. The times are of another, larger model, whose weights are random.
# - The models are small, the context is short, and the text is of one kind. A larger model usually loses less.
# - The scored tokens go through the cache eight at a time, and those eight share its latest 16 tokens in 16 bits.
# - A timed step is the model alone. `generate` adds its own Python for each token, on both sides. The peer is transformers, and a serving engine in bfloat16 would be faster.
