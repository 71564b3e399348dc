# %% [markdown]
# # What it costs in accuracy
#
# Rounding the weights of SmolLM2-135M to MXFP4 raises its perplexity from {glue:text}`original` to
# {glue:text}`floor` under the standard scale rule, and to {glue:text}`even` under the best one. NVFP4
# spends a quarter of a bit more on each value, and gives {glue:text}`nvfp4`.
#
# ```{glue} model
# ```

# %% tags=["parameters"]
tensors = ""  # your own .safetensors or .npy file; empty takes the book's sample of SmolLM2-135M

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import fp4
from warpbook.measure import Case, Contender
from warpbook.notebook import (
    Chapter,
    Figures,
    bars,
    color_key,
    diagrams,
    figure,
    glue,
    hypothesis,
    inferred,
    observed,
    show,
    table,
)

chapter = Chapter("quantization")

# %% [markdown]
# ## The question, and a prediction
#
# [The chapter on the format](format.ipynb) ranked the scale rules on normal data: `even`, then `floor` and
# `rceil`, and `ceil` far behind. Trained weights are close to normal within a block, so we expect the
# same order there. Activations have outliers, which stretch the grid of their block, so they should
# fare worse in MXFP4, and gain most from NVFP4's smaller blocks.
#
# Here is that effect by hand. E2M1's grid is 0, 0.5, 1, 1.5, 2, 3, 4 and 6, times the block's scale. One value of 24 among values near 1 needs a scale of 4. The grid then starts 0, 2, 4, and every value up to 1 rounds to zero.
# In MXFP4 that befalls 31 neighbors. In NVFP4 it befalls 15, and the next block keeps its fine grid.

# %% tags=["remove-input"]
block = np.resize(np.float32([0.9, 0.4, 1.3, 0.7, 0.2, 1.1, 0.6]), 32)
block[3] = 24


def rounded(format):
    return fp4.dequantize(fp4.quantize(block, format))


def drawn(values, title, blocks):
    colors = np.where(values == 0, "peer", np.where(values > 20, "accent", None)).reshape(2, 16)
    labels = np.char.mod("%.2g", values.round(1)).reshape(2, 16)
    return diagrams.tiles(labels, colors, title=title, cell=(28, 22), outlines=blocks)


diagrams.show(
    [
        drawn(block, "32 values, with one outlier", []),
        drawn(rounded("mxfp4"), "Through MXFP4", [(0, 0, 2, 16)]),
        drawn(rounded("nvfp4"), "Through NVFP4", [(0, 0, 1, 16), (1, 0, 1, 16)]),
    ],
    "An outline is a block that shares a scale.",
    legend={"accent": "the outlier", "peer": "lost to zero"},
    source="Computed at this build by the NumPy reference.",
)

# %% [markdown]
# ## One tensor at a time
#
# The sample comes from the middle layer of
# [SmolLM2-135M](https://huggingface.co/HuggingFaceTB/SmolLM2-135M), by Hugging Face (Apache-2.0): three
# weight matrices, and the inputs that two of them received on a page of Python's documentation. The
# error is the norm of the difference over the norm of the tensor.

# %%
RULES = ["floor", "even", "rceil", "ceil"]
SCHEMES = {f"mxfp4 {rule}": {"format": "mxfp4", "scale_rule": rule} for rule in RULES}
SCHEMES["nvfp4"] = {"format": "nvfp4"}


# %% tags=["hide-input"]
def describe(x):
    exact = x.astype(np.float64)
    with np.errstate(all="ignore"):  # a tensor of zeros, or one with NaN, has no relative error
        norm = np.linalg.norm(exact)
        errors = {
            name: np.linalg.norm(fp4.dequantize(fp4.quantize(x, **options)) - exact) / norm
            for name, options in SCHEMES.items()
        }
        return errors | {"largest / rms": np.abs(exact).max() / norm * exact.size**0.5}


def errors_of(named):
    return pd.DataFrame.from_dict({name: describe(x) for name, x in named.items()}, orient="index")


sample = chapter.tensors("smollm2-135m")
chosen = chapter.tensors("smollm2-135m", file=tensors)
errors = errors_of(chosen)
origin = (
    "up to eight tensors of your file, and at most 4 Mi values of each"
    if tensors
    else "SmolLM2-135M"
)
table(
    errors,
    "Relative error, and how far the largest value stands out.",
    source=f"Computed at this build by the NumPy reference, on {origin}.",
    formats=dict.fromkeys(SCHEMES, ".1%") | {"largest / rms": ".0f"},
)

# %% [markdown]
# To see this table for your own model, name its file:
#
# ```sh
# warpbook run quantization -p tensors model.safetensors
# ```
#
# With no GPU, download this notebook and set `tensors` in its first cell. The claims are about the
# book's sample either way.

# %% tags=["hide-input"]
own = errors_of(sample) if tensors else errors
on_sample = Figures("the SmolLM2 sample", "", True, own)
inputs, weights = (own.index.str.endswith(kind) for kind in (".input", ".weight"))
observed(
    "activations-suffer-more",
    "Under floor, both activation tensors have over 10% more error than any of the weights.",
    lambda s: s.table["mxfp4 floor"][inputs].min() / s.table["mxfp4 floor"][weights].max(),
    on=on_sample,
    at_least=1.1,
    unit="× the error",
)
observed(
    "nvfp4-tames-outliers",
    "On activations, NVFP4 has under 70% of the error of the best MXFP4 rule.",
    lambda s: (s.table["nvfp4"] / s.table.filter(like="mxfp4").min(axis=1))[inputs].max(),
    on=on_sample,
    at_most=0.7,
    unit="% of the error",
)

# %% [markdown]
# ## Every weight of the model
#
# Five tensors could be luck. A script repeated the measurement for each linear layer of the model, and
# noted how far each one's MXFP4 scales range, in powers of two.

# %% tags=["hide-input"]
layers = chapter.results("weights", ["tensor", *SCHEMES, "span"])
spread = layers.table[list(SCHEMES)].agg(["min", "median", "max"]).T
table(
    spread,
    f"Relative error over {len(layers.table)} weight matrices.",
    source=layers,
    formats=".1%",
)
observed(
    "even-wins-on-every-weight",
    "even has less error than any other MXFP4 rule on every weight matrix of the model.",
    lambda r: (
        r.table["mxfp4 even"] / r.table[["mxfp4 floor", "mxfp4 rceil", "mxfp4 ceil"]].min(axis=1)
    ).max(),
    on=layers,
    at_most=0.999,
    unit="% of the error",
)
observed(
    "real-weights-convert",
    "Every weight matrix has MXFP4 scales within a factor of 2^17, so each converts to NVFP4 exactly.",
    lambda r: r.table["span"].max(),
    on=layers,
    at_most=17,
    unit="powers of two",
)

# %% [markdown]
# ## The whole model
#
# An error in a weight matters only as far as it changes what the model says. So the script rounded all
# those matrices at once, and ran the model in float32 on the CPU, with exact activations. The
# embedding, which is also the output layer, stayed as it was. The text is the first 512 tokens of each
# of {glue:text}`topics` topics of Python's own documentation, `pydoc_data.topics`.
#
# *Perplexity* says how well the model predicts that text. *KL divergence* says how far its predictions
# have moved from those of the original model, right or wrong. Lower is better for both.

# %% tags=["hide-input"]
scores = chapter.results("perplexity", ["scheme", "topic", "loss", "kl"])
by_scheme = scores.table.groupby("scheme")
model = pd.DataFrame(
    {
        "perplexity": np.exp(by_scheme["loss"].mean()),
        "KL, nats a token": by_scheme["kl"].mean(),
        "standard error of KL": by_scheme["kl"].sem(),
    }
).reindex(["original", *SCHEMES])
formats = {"perplexity": ".2f", "KL, nats a token": ".3f", "standard error of KL": ".3f"}
table(model, "The standard error is over the topics.", source=scores, formats=formats)

# %% tags=["remove-cell"]
fig, [axes] = figure(1, 2, height=2.4, sharey=True)
for ax, column in zip(axes, ["perplexity", "KL, nats a token"], strict=True):
    bars(
        ax,
        model[column],
        ["muted", *["step"] * 4, "ours"],
        format_spec=formats[column],
        better="shorter",
    )
    ax.set_title(column)
color_key(fig, {"muted": "exact", "step": "MXFP4, by scale rule", "ours": "NVFP4"})
show(
    fig,
    "SmolLM2-135M with its weights rounded to nearest.",
    source=scores,
    key="model",
)
for scheme in ("original", "mxfp4 floor", "mxfp4 even", "nvfp4"):
    glue(scheme.split()[-1], model.loc[scheme, "perplexity"], ".1f")
glue("topics", scores.table["topic"].nunique())


# %% tags=["hide-input"]
def kl_ratio(scheme, other):
    def ratio(results):
        kl = results.table.groupby("scheme")["kl"].mean()
        return kl.get(scheme, np.nan) / kl.get(other, np.nan)

    return ratio


even = observed(
    "even-lowers-kl",
    "even moves the model's predictions at least 5% less than floor does.",
    kl_ratio("mxfp4 even", "mxfp4 floor"),
    on=scores,
    at_most=0.95,
    unit="% of the divergence",
)
nvfp4 = observed(
    "nvfp4-lowers-kl",
    "NVFP4 has under 60% of the KL divergence of MXFP4 with even.",
    kl_ratio("nvfp4", "mxfp4 even"),
    on=scores,
    at_most=0.6,
    unit="% of the divergence",
)
inferred(
    "format-before-rule",
    "For this model's weights, choose NVFP4 if the hardware allows; if it must be MXFP4, choose even.",
    rests_on=[even, nvfp4],
)

# %% [markdown]
# ## The same bits on the GPU
#
# All of the above used the NumPy reference. It holds for the kernels only if they give the same bits on
# real tensors too. The harness times nothing that differs from the reference, so each time in this table
# is also a passed check.


# %% tags=["hide-input"]
def as_case(name, x, format):
    def run(values):
        q = fp4.quantize(values, format)
        return q.data, q.scales

    contenders = [Contender("warpbook", run)]
    return Case(
        f"{format} {name}",
        lambda: ([x], run(x)),
        contenders,
        input="real",
        cold=True,
        ceiling=False,
    )


cases = {(f, n): as_case(n, x, f) for f in ("mxfp4", "nvfp4") for n, x in chosen.items()}
runs = chapter.measure("real", list(cases.values()))
times = {run.label: {key: run.us(c.name, "warpbook") for key, c in cases.items()} for run in runs}
table(pd.DataFrame(times), "Microseconds for one cold call.", source=runs, formats=".1f")

# %% [markdown]
# Tensors this small take little more than the launch. NVFP4 takes three steps where MXFP4 takes one: it
# clears the tensor scale, finds it, and then quantizes.
#
# ## Exercise
#
# In the block above, how large can the outlier be before MXFP4 rounds 1.3 to zero too? Take the default rule, whose scale is a quarter of the largest power of two that the outlier reaches.


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def beside(outlier):
    return fp4.dequantize(fp4.quantize(np.resize(np.float32([1.3, outlier]), 32), "mxfp4"))[0]


observed(
    "an-outlier-of-32-clears-its-block",
    "Just under 32. From there on the scale is 8, the grid's first step is 4, and 1.3 is nearer to 0.",
    bool(beside(31.9) == 2 and beside(32) == 0),
)

# %% [markdown]
# ## Limits
#
# This is one small model on one kind of text, and the weights were simply rounded to nearest. [A later chapter](../model/rounding.ipynb)
# rounds them better. Methods that train with the format in place are not tested.

# %% tags=["hide-input"]
hypothesis(
    "larger-models-lose-less",
    "A model with billions of weights loses a smaller share of its perplexity, with the formats in the same order.",
    experiment="point warpbook/studies/smollm2.py at a larger model with the same architecture.",
)
