# %% [markdown]
# # Better rounding: the same four bits, chosen with care
#
# Rounding SmolLM2-135M's weights to the nearest NVFP4 value moves its predictions by a KL divergence of {glue:text}`nearest_kl`.
# Searching each block's scale lowers that to {glue:text}`search_kl` with no data, and GPTQ, with a few pages of text, to {glue:text}`gptq_kl`.
# The result has the same format and size, so the kernels that read it do the same work.
#
# ```{glue} two_errors
# ```

# %% tags=["hide-input"]
from itertools import pairwise

import numpy as np
import pandas as pd

from warpbook import fp4
from warpbook.notebook import (
    Chapter,
    Figures,
    bars,
    diagrams,
    figure,
    glue,
    hypothesis,
    inferred,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.model import pictures
from warpbook.studies.model.borrowed import GRID

chapter = Chapter("model")
RECIPE, BOTH = ["format", "method", "calibration"], "prose and code"
scores, gpt2 = (
    chapter.results(f"{model}_scores", [*RECIPE, "text", "passage", "loss", "kl"])
    for model in ("smollm2", "gpt2")
)
layers = chapter.results(
    "smollm2_layers", [*RECIPE, "weight_error", "output_error", "seconds", "hessian_seconds"]
)


def rows_of(results, format, method, calibration=BOTH):
    t = results.table
    return t[
        (t.format == format) & (t.method == method) & t.calibration.isin(["none", calibration])
    ]


def kl(results, format, method, text="documentation", calibration=BOTH):
    rows = rows_of(results, format, method, calibration)
    return float(rows.kl[rows.text == text].mean())


def of_layers(column, format, method, results=layers):
    return float(rows_of(results, format, method)[column].mean())


# %% [markdown]
# ## The question, and how it is measured
#
# [Rounding to nearest](../quantization/accuracy.ipynb) makes two choices without looking: a block's scale comes from its largest value alone, and each weight is rounded as if it were the only one.
# Weights are rounded once and used for every token, so it pays to choose better. This chapter does so in three steps, and then tries four other well-known ideas.
#
# A script rounded all the linear layers of the model but its output layer, and ran it in float32 on the CPU. Three numbers judge a method:
#
# | Number | Is |
# |---|---|
# | error in the weights | the norm of a matrix's change over the norm of the matrix, as a mean over the layers |
# | error in the outputs | the same for the layer's outputs, on the exact model's inputs from test text |
# | KL divergence | how far the whole model's predictions have moved from the exact model's, in nats a token |
#
# The test text is 512 tokens from each of 16 topics of Python's documentation. [The quantization study](../quantization/accuracy.ipynb) took 32, so its scores differ a little. Methods that need data get 8,192 tokens of other kinds of text: half is prose that the model wrote itself, and half is Python source code.
#
# ## Step 1: search for the scale
#
# E2M1's grid is 0, 0.5, 1, 1.5, 2, 3, 4 and 6. The usual scale puts a block's largest value on 6. That value is then exact, but its neighbors fall into the widest gap, between 4 and 6.
#
# Take the block 6, 5, 4.8, 3.2, 1.5, and a tensor scale of 1. Under the usual scale of 1, both 5 and 4.8 become 4, and the squared error is 1 + 0.64 + 0.04 = 1.68.
# Five E4M3 steps further, the scale is 1.625 and the grid has 1.625, 3.25, 4.875 and 6.5. The largest value is now off by 0.5, but the whole error is only 0.29.

# %%
block = np.float32([6, 5, 4.8, 3.2, 1.5])
usual = fp4.dequantize(fp4.quantize(block, "nvfp4", tensor_scale=1))
found = fp4.dequantize(fp4.quantize(block, "nvfp4", tensor_scale=1, scale_rule="mse"))

# %% tags=["remove-input"]
diagrams.show(
    [
        pictures.number_line(block, 1, "The usual scale, 1"),
        pictures.number_line(block, 1.625, "The best of nine, 1.625"),
    ],
    "The values are above, and the grid is below. A slanted arrow is an error.",
)
observed(
    "the-search-by-hand",
    "The library takes 1.625, and the squared error falls from 1.68 to 0.29.",
    found.tolist() == [6.5, 4.875, 4.875, 3.25, 1.625]
    and np.allclose(((np.stack([usual, found]) - block) ** 2).sum(1), [1.68, 0.29], atol=0.005),
)

# %% [markdown]
# `scale_rule="mse"`, for *mean squared error*, tries nine scales: from two steps below the usual one to six above. E4M3 has eight steps to a factor of two, so the nine span one such factor.
# On real weights the winners form two groups. One keeps the largest value near 6, and the other moves it near 4, where the grid is finer.

# %% tags=["hide-input"]
sample = chapter.tensors("smollm2-135m")
weight = sample["self_attn.q_proj.weight"]
plain, best = (fp4.quantize(weight, "nvfp4", scale_rule=rule) for rule in (None, "mse"))
steps = pd.Series((best.scales.astype(int) - plain.scales).ravel())
shares = steps.value_counts(normalize=True).reindex(range(-2, 7), fill_value=0)
fig, [[ax]] = figure(height=2.6)
bars(ax, shares.rename("{:+d}".format), "ours", format_spec=".1%", label="share of the blocks")
ax.set_ylabel("E4M3 steps from\nthe usual scale")
ax.xaxis.set_major_formatter("{x:.0%}")
show(
    fig,
    "Which scale wins, in one matrix of SmolLM2-135M.",
    source="Computed at this build by the NumPy reference.",
)

# %% [markdown]
# ### The same choice on every device
#
# Two candidates often have almost the same error. If the CPU and the GPU added their squares in different orders, or one of them fused a multiply and an add, they would now and then choose differently.
#
# So the errors are compared in *fixed point*. Magnitudes are rounded to whole units, of which the usual scale has between 512 and 960. Every grid point of every candidate is then a whole number too.
# In the block above, 4.8 is 2458 units and the grid point 4.875 is 2496, so the squared error is exactly 38² = 1444.
# The winner's sum is at most 16 × 960², which is under 2²⁴, and float32 holds every whole number up to there. No sum that matters is ever rounded, and so the two devices are free to work differently. NumPy looks the squares up in a table.
#
# ### The kernel, by its instruction count
#
# The plain quantizer waits for memory. This one rounds every value nine times more, so it will wait for the schedulers, and each instruction in the innermost loop counts 9 × 16 times for a block.
#
# To round a number to the grid, add a large power of two whose last place is the grid's step, and take it away again. The last place of 2²³ is 1, so 3.2 + 2²³ − 2²³ is 3.
# The step is 0.5 below 2, 1 up to 4, and 2 above, so the power comes from the number's own exponent. Finding it takes three instructions, but three neighboring scales can share it: near 2 and 4, where the step changes, both steps give the same answer.

# %% tags=["remove-input"]
source("kernels/quantization/search.cu", "rounder", "squared_error", "best_byte")

# %% [markdown]
# That leaves three `FFMA` and one `FADD` for each value and scale. The emulator counts what one warp executes, for 32 blocks of bfloat16:


# %% tags=["hide-input"]
def executed(gpu):
    x = weight[0, :512]
    for rule in (None, "mse"):
        options = {"scale_rule": rule, "tensor_scale": plain.tensor_scale}
        q, wanted = (fp4.quantize(each, "nvfp4", **options) for each in (gpu.array(x), x))
        run = gpu.runs[-1]
        counts = run.counts.groupby([i.opcode for i in run.listing])["instructions"].sum()
        yield {
            "rule": rule or "usual",
            **{name: counts.get(name, 0) for name in ("FFMA", "FADD", "FMUL", "FMNMX", "LOP3")},
            "all": run.instructions,
            "same": q.scales.tolist() == wanted.scales.tolist()
            and q.data.tolist() == wanted.data.tolist(),
        }


counted = chapter.emulate("sm_90a", executed)
if len(counted.table):
    shown = counted.table.set_index("rule").drop(columns="same")
    table(shown, "Instructions of one warp.", source=counted, formats=",.0f")
observed(
    "the-search-has-the-same-bits",
    "The kernel's scales and codes are those of NumPy.",
    lambda found: bool(found.table["same"].all()) if len(found.table) else np.nan,
    on=counted,
)
instructions = counted.table["all"].iloc[1] if len(counted.table) else np.nan
read_us = chapter.measured("quantization/formats").book.us(
    "nvfp4 bf16 8192x8192 given scale", "read"
)
WARPS, SCHEDULERS, MHZ = 8192 * 8192 / 512, 132 * 4, 1980
issue_us = float(instructions * WARPS / SCHEDULERS / MHZ)
glue("issue_us", issue_us, ".0f")
glue("read_us", read_us, ".0f")

# %% [markdown]
# On a napkin: an 8192 × 8192 matrix takes 131,072 warps. An H100 has 528 schedulers, each of which issues at most one instruction a cycle, at up to 1.98 GHz.
# So this kernel needs at least {glue:text}`issue_us` µs there, where only reading its bytes took {glue:text}`read_us`. [Timed](../quantization/ladder.ipynb), it takes {glue:text}`search_us`.

# %% tags=["hide-input"]
timed, SEARCHED = chapter.measured("quantization/search"), "nvfp4 mse bf16 8192x8192 given scale"
glue("search_us", timed.book.us(SEARCHED, "warpbook"), ".0f")
observed(
    "the-search-is-bound-by-issue",
    "The search takes under 1.5 times that bound, so issuing instructions is what limits it.",
    lambda run: run.us(SEARCHED, "warpbook") / issue_us,
    on=timed.book,
    at_least=1,
    at_most=1.5,
    unit="× the bound",
)

# %% [markdown]
# ## Step 2: weigh the errors by the inputs
#
# A layer computes `y = x @ W.T`. An error `d` in one weight changes an output by `d` times that column's input. Inputs differ greatly in size, so an error in one column can cost a hundred times as much as in the next.
#
# Suppose that the first input of our block is typically ten times as large as the others. The error of 0.5 in the first weight then counts as (10 × 0.5)² = 25, so 1.625 is a poor scale after all.
# The scale 1.5 keeps that weight exact, as 4 × 1.5, and has an error of 0.25 + 0.09 + 0.04 = 0.38.
#
# To know the inputs, run the exact model on a sample of text. That is *calibration*. For each layer, all that we keep is `H = x.T @ x`, summed over the tokens. The squared error of a row's outputs is then `d @ H @ d`,
# which is why `H` is called the *Hessian*. Its diagonal holds each input's sum of squares, and the *weighted search* multiplies each column's squared error by that.

# %%
hessian = np.diag(np.float32([100, 1, 1, 1, 1]))
q = fp4.quantize_calibrated(block[None], "nvfp4", hessian, method="search", tensor_scale=1)

# %% tags=["hide-input"]
observed(
    "a-large-input-keeps-its-weight-exact",
    "With that Hessian, the library takes 1.5.",
    fp4.dequantize(q)[0].tolist() == [6, 4.5, 4.5, 3, 1.5],
)

# %% [markdown]
# ## Step 3: GPTQ lets errors cancel
#
# The rest of `H` says which inputs move together. If two inputs are nearly equal, rounding one weight down and the other up does almost no harm.
#
# By hand, on a grid of whole numbers: both weights are 0.4, and `H` has ones on its diagonal and 0.8 beside it. Rounding both to 0 costs 0.16 + 0.16 + 2 × 0.8 × 0.16 = 0.576.
# *GPTQ* rounds the first to 0, and then moves the second by 0.8 times that error, to 0.72, which rounds to 1. The weights are now further off, and the cost is 0.16 + 0.36 − 2 × 0.8 × 0.24 = 0.136.

# %% tags=["remove-input"]
diagrams.show(
    pictures.two_weights([0.4, 0.4], 0.8),
    "Two weights, and the grid points around them. Along each dashed curve, the outputs' error is the same.",
    legend={"peer": "to nearest", "ours": "GPTQ"},
)

# %% [markdown]
# For many columns, factor `H` as `U @ D @ U.T`, with `U` upper triangular and `D` diagonal. The cost `d @ H @ d` then falls into one square for each column *j*:
# `D[j] * (d[j] + U[:j, j] @ d[:j]) ** 2`. Once the earlier columns are rounded, that square is least if column *j* is moved by `U[:j, j] @ d[:j]` and then rounded to nearest.
# All the rows of a matrix share `H`, so they go together. Here is the whole method on one real layer, with the usual scales:

# %%
x = sample["self_attn.q_proj.input"].astype(np.float32)
seen, unseen = x[:192], x[192:]
w = weight.astype(np.float32)

hessian = seen.T.astype(float) @ seen
hessian += 0.01 * hessian.diagonal().mean() * np.eye(len(hessian))  # the damping
upper = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1]
upper /= upper.diagonal().copy()

grid = np.concatenate([GRID, -GRID])
scales = plain.scales.view("float8_e4m3fn").astype(float) * plain.tensor_scale
d = np.zeros(w.shape)
for j in range(w.shape[1]):
    wanted = w[:, j] + d[:, :j] @ upper[:j, j]
    points = scales[:, j // 16, None] * grid
    d[:, j] = w[:, j] - points[np.arange(len(w)), np.abs(points - wanted[:, None]).argmin(1)]

library = fp4.quantize_calibrated(w, "nvfp4", seen.T @ seen)

# %% tags=["hide-input"]
changes = {
    "to nearest": w - fp4.dequantize(plain),
    "the loop above": d,
    "the library's GPTQ": w - fp4.dequantize(library),
}
INPUTS = {
    "weights": np.eye(len(hessian)),
    "outputs, on the sample": seen,
    "outputs, on other tokens": unseen,
}
one_layer = pd.DataFrame(
    {
        name: {m: np.linalg.norm(x @ c.T) / np.linalg.norm(x @ w.T) for m, c in changes.items()}
        for name, x in INPUTS.items()
    }
)
table(
    one_layer,
    "Relative errors of one layer, calibrated on only 192 tokens.",
    source="Computed at this build by NumPy.",
    formats=".1%",
)
observed(
    "gptq-trades-weights-for-outputs",
    "The loop makes the weights worse, and the outputs better, even on tokens that it did not see.",
    lambda s: np.sign(s.table.iloc[1] - s.table.iloc[0]).tolist() == [1, -1, -1],
    on=Figures("the SmolLM2 sample", "", True, one_layer),
)

# %% [markdown]
# The error on the sample flatters the method: 192 tokens cannot describe 576 inputs, so GPTQ hides errors where that sample happens not to look. The *damping*, which is added to the diagonal, limits that. More tokens are the real cure.
#
# The library adds three things to this loop. It takes the blocks with the largest inputs first, since the last columns have nobody left to cancel their errors. It chooses a block's scale only when it gets there, by the weighted search with `D` as the weights.
# And it applies the errors of 128 columns at a time, as one matrix product.
#
# ## Four other ideas
#
# | Idea | What it does | At run time |
# |---|---|---|
# | Four over Six | Tries two scales: the largest value goes to 6, or to 4. These are the two groups in the search's chart. | nothing |
# | a Hadamard rotation | Mixes each block's values with signs of ±1, which spreads an outlier over the block. | Each layer's inputs must be rotated too. |
# | AWQ's scaling | Multiplies the columns that have large inputs before rounding, so that they get more of their block's range. | The inputs are divided, often for free in the layer before. |
# | grouped INT4 | Another format: 16 evenly spaced levels, with a float16 scale for 32 weights. That is 4.5 bits a weight, as in NVFP4. MXFP4 has 4.25. | another kernel |
#
# They are a few lines each:

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the four", "code_prompt_hide": "Hide the four"}
source("warpbook/studies/model/methods.py", "four_over_six", "rotated", "awq", "int4")

# %% [markdown]
# ## The whole model

# %% tags=["hide-input"]
METHODS = ["nearest", "Hadamard", "Four over Six", "search", "AWQ", "weighted search", "GPTQ"]
METHODS += ["Hadamard, GPTQ"]
RECIPES = [
    (f, m) for f in ("nvfp4", "mxfp4") for m in METHODS if (f, m) != ("mxfp4", "Four over Six")
]
RECIPES += [("int4", "nearest"), ("int4", "GPTQ")]


def summary(results, format, method):
    rows = rows_of(results, format, method)
    rows = rows[rows.text == "documentation"]
    return {
        "KL": rows.kl.mean(),
        "± KL": rows.kl.sem(),
        "perplexity": np.exp(rows.loss.mean()),
    }


COLUMNS = {"weights": "weight_error", "outputs": "output_error", "seconds": "seconds"}
results = pd.DataFrame.from_dict(
    {
        (f.upper(), m): summary(scores, f, m) | {n: of_layers(c, f, m) for n, c in COLUMNS.items()}
        for f, m in RECIPES
    },
    orient="index",
)
FORMATS = {"KL": ".3f", "± KL": ".3f", "perplexity": ".2f", "seconds": ".0f"}
table(
    results,
    "SmolLM2-135M on documentation: KL divergence with its standard error over the topics, the relative errors of weights and outputs, and CPU seconds to round all layers on one core. Lower is better.",
    source=scores,
    formats=FORMATS | {"weights": ".1%", "outputs": ".1%"},
)
for method in ("nearest", "search", "GPTQ"):
    glue(f"{method.lower()}_kl", kl(scores, "nvfp4", method), ".3f")
glue("exact", float(summary(scores, "exact", "exact")["perplexity"]), ".2f")
glue("hessian_seconds", of_layers("hessian_seconds", "nvfp4", "GPTQ"), ".0f")

# %% tags=["remove-cell"]
STEPS = {"nearest": "muted", "search": "step", "weighted search": "accent", "GPTQ": "ours"}
fig, [axes] = figure(1, 2, height=2.6, sharey=True)
for ax, column, spec, label in [
    (axes[0], "weights", ".1%", "relative error of the weights"),
    (axes[1], "KL", ".3f", "KL divergence, nats a token"),
]:
    bars(
        ax,
        results.loc["NVFP4", column][list(STEPS)],
        list(STEPS.values()),
        format_spec=spec,
        label=label,
        better="shorter",
    )
axes[0].xaxis.set_major_formatter("{x:.0%}")
show(
    fig,
    "SmolLM2-135M in NVFP4. The best method has the worst weights: what counts is the error of the outputs.",
    source=scores,
    key="two_errors",
)

# %% [markdown]
# The exact model's perplexity is {glue:text}`exact`. Each of the three steps helps NVFP4. The error in the weights is a poor guide: GPTQ raises it.


# %% tags=["hide-input"]
def ratio(one, other, **options):
    return lambda r: kl(r, *one, **options) / kl(r, *other, **options)


def worst_step(format, methods):
    return lambda r: np.max([ratio((format, b), (format, a))(r) for a, b in pairwise(methods)])


SHARE = "% of the divergence"
steps_help = observed(
    "each-step-lowers-kl",
    "In NVFP4, each of the three steps takes at least a tenth off the KL divergence of the one before.",
    worst_step("nvfp4", STEPS),
    on=scores,
    at_most=0.9,
    unit=SHARE,
)
observed(
    "gptq-in-nvfp4",
    "With GPTQ, NVFP4's KL divergence is at most 0.075.",
    lambda r: kl(r, "nvfp4", "GPTQ"),
    on=scores,
    at_most=0.075,
    unit="nats a token",
)
observed(
    "gptq-halves-mxfp4",
    "GPTQ halves MXFP4's KL divergence, or better.",
    ratio(("mxfp4", "GPTQ"), ("mxfp4", "nearest")),
    on=scores,
    at_most=0.5,
    unit=SHARE,
)

# %% [markdown]
# ### What stays out of the library
#
# - **A search for MXFP4, with no data.** Its scales are powers of two, and the `even` rule already picks well among so few.
# - **Four over Six** helps, but the search tries scales near both of its two, and helps more.
# - **A Hadamard rotation alone** does harm. The weights have few outliers to spread. And a small weight is rounded finely, where after the rotation it carries the average error of its block, whatever the size of its input.
# - **AWQ's scaling** beats the weighted search, but not GPTQ. It also changes the layer before, so it is no function of one matrix.
# - **Grouped INT4** has less error in the weights than plain NVFP4, and yet a larger KL divergence, with GPTQ or without.

# %% tags=["hide-input"]
observed(
    "a-search-gains-mxfp4-little",
    "Without data, a search leaves MXFP4 over 95% of its KL divergence.",
    ratio(("mxfp4", "search"), ("mxfp4", "nearest")),
    on=scores,
    at_least=0.95,
    unit=SHARE,
)
observed(
    "four-over-six-lies-between",
    "Four over Six lies between rounding to nearest and the search.",
    worst_step("nvfp4", ["nearest", "Four over Six", "search"]),
    on=scores,
    at_most=0.99,
    unit="% of the divergence, in the smaller step",
)
observed(
    "a-rotation-alone-hurts",
    "A Hadamard rotation alone raises the KL divergence by over a quarter, in both formats.",
    lambda r: np.min([ratio((f, "Hadamard"), (f, "nearest"))(r) for f in ("nvfp4", "mxfp4")]),
    on=scores,
    at_least=1.25,
    unit="× the divergence",
)
observed(
    "awq-lies-between",
    "In both formats, AWQ's scaling lies between the weighted search and GPTQ.",
    lambda r: np.max(
        [worst_step(f, ["weighted search", "AWQ", "GPTQ"])(r) for f in ("nvfp4", "mxfp4")]
    ),
    on=scores,
    at_most=0.9,
    unit="% of the divergence, in the smallest step",
)
observed(
    "nvfp4-beats-int4",
    "At the same size, NVFP4 has a lower KL divergence than INT4, to nearest and with GPTQ.",
    lambda r: np.max([ratio(("nvfp4", m), ("int4", m))(r) for m in ("nearest", "GPTQ")]),
    on=scores,
    at_most=0.95,
    unit=SHARE,
)

# %% [markdown]
# One method that stays out does help: **a rotation followed by GPTQ** is the best in both formats, and by far in MXFP4. But its weights are right only for rotated inputs, and [our linear layer](../decode/ladder.ipynb) does not rotate them.

# %% tags=["hide-input"]
observed(
    "a-rotation-helps-gptq",
    "After a Hadamard rotation, GPTQ in MXFP4 has at most half the KL divergence that it has without.",
    ratio(("mxfp4", "Hadamard, GPTQ"), ("mxfp4", "GPTQ")),
    on=scores,
    at_most=0.5,
    unit=SHARE,
)
hypothesis(
    "a-rotation-gives-outliers-partners",
    "The rotation helps GPTQ through the few inputs that are huge. Alone, such a column has no other that can cancel its error. Rotated, it is spread over a block whose columns can.",
    experiment="rotate only the layers whose largest input is far above the rest, and compare the KL divergence.",
)

# %% [markdown]
# ### The sample matters
#
# GPTQ hides its errors where the sample has no inputs, and another kind of text has inputs there. Here it is calibrated on each half of the sample, and also tested on a second kind of text, the Apache License.

# %% tags=["hide-input"]
TEXTS = ["documentation", "license"]
by_sample = {"to nearest, with no sample": [kl(scores, "nvfp4", "nearest", text) for text in TEXTS]}
for text in ("prose", "code", BOTH):
    by_sample[f"GPTQ on {text}"] = [kl(scores, "nvfp4", "GPTQ", test, text) for test in TEXTS]
table(
    pd.DataFrame.from_dict(by_sample, orient="index", columns=TEXTS),
    "KL divergence in NVFP4, by the text of the test.",
    source=scores,
    formats=".3f",
)
observed(
    "prose-calibrates-worse-for-documentation",
    "On Python's documentation, calibrating on prose leaves over 1.4 times the KL divergence of calibrating on as much code.",
    lambda r: (
        kl(r, "nvfp4", "GPTQ", calibration="prose") / kl(r, "nvfp4", "GPTQ", calibration="code")
    ),
    on=scores,
    at_least=1.4,
    unit="× the divergence",
)

# %% [markdown]
# Every sample helps on every text. But code is the nearer kind to documentation, and prose to a license, and the mixture serves both. Calibrate on all the kinds of text that the model will meet.
#
# ### A second model
#
# GPT-2 has another architecture, tokenizer and training. The library's methods ran on it with no setting changed, and were tested on eight topics.
# Go by the KL divergence. A model that knows a kind of text poorly can get a lower perplexity from an error by luck, and here that column has no order.

# %% tags=["hide-input"]
second = pd.DataFrame.from_dict(
    {
        (f.upper(), m): summary(gpt2, f, m) | {"KL, license": kl(gpt2, f, m, "license")}
        for f in ("nvfp4", "mxfp4")
        for m in STEPS
        if (f, m) != ("mxfp4", "search")
    },
    orient="index",
)
table(second, "GPT-2, with 124M weights.", source=gpt2, formats=FORMATS | {"KL, license": ".3f"})
confirmed = observed(
    "gptq-carries-over-to-gpt2",
    "On GPT-2 too, GPTQ at least halves the KL divergence, in both formats.",
    lambda r: np.max([ratio((f, "GPTQ"), (f, "nearest"))(r) for f in ("nvfp4", "mxfp4")]),
    on=gpt2,
    at_most=0.5,
    unit=SHARE,
)
inferred(
    "calibrate-if-you-can",
    "For a model's weights, take NVFP4 with GPTQ if you have sample text, and with the search if you have none.",
    rests_on=[steps_help, confirmed],
)

# %% [markdown]
# ### What it costs
#
# All of the cost is paid once. For SmolLM2-135M, running the sample and summing the Hessians took {glue:text}`hessian_seconds` seconds of one CPU core, and the rounding took what the table shows.
# Those are single timings on a shared machine. GPTQ's work grows with N × K², and each layer's Hessian has K² entries.
#
# ## Exercises
#
# 1. With a tensor scale of 1, which scale does the search give the block 4, 3, 1.5, and why?
# 2. In the example for GPTQ, how large must the 0.8 be for the second weight to round up?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
exact = fp4.quantize(np.float32([4, 3, 1.5]), "nvfp4", tensor_scale=1, scale_rule="mse")
observed(
    "a-block-that-fits-the-grid",
    "1. The usual scale is 4 / 6, rounded to 0.6875. Five steps up is 1, under which all three values lie on the grid.",
    exact.scales.view("float8_e4m3fn").item() == 1
    and fp4.dequantize(exact).tolist() == [4, 3, 1.5],
)


def rounds_up(c):
    d, hessian = np.array([[0.4, 0.4], [0.4, -0.6]]), np.array([[1, c], [c, 1]])
    return bool(((d @ hessian) * d).sum(1).argmin())


observed(
    "when-the-second-weight-turns",
    "2. Over 0.25, where 0.4 + 0.25 × 0.4 reaches a half. From there on, rounding up also has the lower cost.",
    rounds_up(0.26) and not rounds_up(0.24),
)

# %% [markdown]
# ## Limits
#
# - A standard error here is over the passages alone. The rounding is a draw too: a slightly different tensor scale rounds every weight anew, with the same error, and gives another KL divergence. So do not trust a small difference between two methods.
# - Both models are small, and activations stay exact. KL divergence says nothing about any one task.
# - The mixture of the sample was chosen on later passages of Python's documentation, which are not in the test. The license played no part in that.
# - Every layer is calibrated on the exact model's inputs. The usual GPTQ gives it those of the layers already rounded.
# - The other methods are our own short versions. AWQ here has no clipping, takes the inputs' root mean square, and chooses a power for each matrix on a quarter of its rows.
# - To make a table again, delete it from `data/results/model` and run `warpbook record --no-timings model`, with the `models` extra. SmolLM2's takes half an hour of one core.
