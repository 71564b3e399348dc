# %% [markdown]
# # The format: eight magnitudes and a shared exponent
#
# MXFP4 stores each value in four bits, and gives every block of 32 values one power of two as its
# scale. On normally distributed data that costs a relative error of {glue:text}`floor_error`, and a
# careless rule for choosing the power of two raises it to {glue:text}`ceil_error`.
#
# ```{glue} block
# ```

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import InputError, fp4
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
from warpbook.studies.quantization.borrowed import GRID

chapter = Chapter("quantization")
NUMPY = "Computed at this build by the NumPy reference."

# %% [markdown]
# ## The grid
#
# A four-bit float, E2M1, has a sign, two bits of exponent and one of mantissa. That leaves eight
# magnitudes: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with the codes 0 to 7. There is no infinity and no NaN.
#
# With exponent `e` and mantissa `m`, the magnitude is (1 + m/2) × 2<sup>e − 1</sup>, or m/2 if `e` is 0. So `101` is 1.5 × 2 = 3.

# %% tags=["remove-input"]
codes = np.arange(8)
fields = [
    diagrams.Field(3, 1, "the sign"),
    diagrams.Field(1, 2, "the exponent e"),
    diagrams.Field(0, 1, "the mantissa m"),
]
grid = diagrams.tiles(
    [codes, [f"{code:03b}" for code in codes], [f"{value:g}" for value in GRID]],
    [[None], [None], ["ours"]],
    cell=(32, 22),
    rows=["code", "bits", "value"],
    title="The eight magnitudes",
)
diagrams.show([diagrams.bit_fields(0b1101, fields, bits=4, title="The code of −3"), grid], "E2M1.")

# %% [markdown]
# A value goes to the nearest of them, and anything above 6 goes to 6. A value exactly half way goes to
# the neighbor with the *even code*, so that ties do not all push the same way. To see it, put a 6 in
# the block, which holds the scale at one.


# %%
def round_trip(x, format="mxfp4", **options):
    return fp4.dequantize(fp4.quantize(np.asarray(x, np.float32), format, **options))


def on_the_grid(values):
    return round_trip(np.stack([values, np.full_like(values, 6)], axis=-1))[:, 0]


ties = (GRID[:-1] + GRID[1:]) / 2
rounded = on_the_grid(ties)

# %% tags=["hide-input"]
y = np.linspace(0, 7, 1401)
fig, [[ax]] = figure(height=3)
ax.plot(y, y, color=COLORS["muted"], linewidth=0.8, linestyle=":")
ax.step(y, on_the_grid(y), linewidth=2)
ax.plot(ties, rounded, "o", color=COLORS["peer"], label="where a tie goes")
ax.set(xlabel="value", ylabel="rounded value (code)", xlim=(0, 7), ylim=(-0.3, 6.5))
ax.set_yticks(GRID, [f"{value:g} ({code})" for code, value in enumerate(GRID)])
ax.grid(axis="y")
ax.legend(loc="lower right")
show(fig, "Rounding to the grid. Ties go down and up in turn.", source=NUMPY)

observed(
    "ties-to-even",
    "All seven ties round to an even code.",
    np.isin(rounded, GRID[::2]).sum(),
    equals=7,
)

# %% [markdown]
# ## The shared scale
#
# Eight magnitudes cover very little, so each run of 32 values along the last axis shares a scale: one
# byte `s` that stands for 2<sup>s − 127</sup>. The format is called E8M0, all exponent. Two codes share a
# byte, the first in the low half, so a block takes 17 bytes: four and a quarter bits a value.

# %%
x = np.random.default_rng(4).standard_normal(32, np.float32)
q = fp4.quantize(x, "mxfp4")
print("scale:", q.scales[0], "\ncodes:", q.data.tobytes().hex(" "))

# %% tags=["remove-input"]
first, scale = x[:6], 2.0 ** (int(q.scales[0]) - 127)
nibbles = np.stack([q.data[:3] & 15, q.data[:3] >> 4], -1).ravel()
rows = {
    "value": [f"{v:.2f}" for v in first],
    f"over the scale, {scale:g}": [f"{v:.2f}" for v in first / scale],
    "on the grid": [f"{v:g}" for v in round_trip(x)[:6] / scale],
    "code, in hex": [f"{code:x}" for code in nibbles],
}
picture = diagrams.tiles(
    list(rows.values()),
    np.arange(6) // 2,
    cell=(44, 22),
    rows=list(rows),
    title=f"amax is {abs(x).max():.2f}",
)
diagrams.show(
    picture,
    "That block's first six values, by hand. Each color is one byte, whose low digit is the first value's code.",
    source=NUMPY,
)

# %% [markdown]
# The largest magnitude in the block, *amax*, picks the scale, and everything else lives with it. One
# outlier stretches the grid, and the small values around it fall to zero, as on the right of the opening figure.

# %% tags=["remove-cell"]
with_outlier = np.where(np.arange(32) == 20, 18, x).astype(np.float32)
fig, [axes] = figure(1, 2, height=3.1)
for ax, values, title in zip(axes, (x, with_outlier), ("A block", "With one outlier"), strict=True):
    exponent = int(fp4.quantize(values, "mxfp4").scales[0]) - 127
    for level in np.concatenate([GRID, -GRID[1:]]) * 2.0**exponent:
        ax.axhline(level, color=COLORS["muted"], linewidth=0.5, alpha=0.6)
    ax.vlines(range(32), values, round_trip(values), color=COLORS["peer"], linewidth=1)
    ax.plot(values, "o", color=COLORS["peer"], markerfacecolor="none", markersize=4, label="before")
    ax.plot(round_trip(values), "o", markersize=4, label="after")
    ax.set(title=f"{title}: scale {2.0**exponent:g}", xlabel="position in the block")
axes[1].set_ylim(-9, 25)
axes[1].legend(loc="upper left")
show(
    fig,
    "32 values before and after MXFP4. The lines are the scaled grid.",
    source=NUMPY,
    key="block",
)

# %% tags=["hide-input"]
observed(
    "an-outlier-flushes-its-block",
    "In the figure's block, one outlier sends more than half of the values to zero.",
    np.mean(round_trip(with_outlier) == 0),
    at_least=0.51,
    unit="%",
)

# %% [markdown]
# ## Floor against ceil
#
# Write amax as m·2<sup>e</sup>, with m from 1 up to 2. The scale 2<sup>e − 2</sup> puts amax between 4 and
# 8, but the grid ends at 6. One can clip, or take the next scale up and halve the resolution of all 32
# values. The four rules in use differ only in when they take that step:
#
# | Rule | Takes the larger scale | So amax lands |
# |---|---|---|
# | `floor`, from the OCP Microscaling specification | never | from 4 to 8, and may clip |
# | `even` | if m ≥ 1.75 | from 3.5 to 7 |
# | `rceil` | if m > 1.5, just when amax would clip | from 3 to 6 |
# | `ceil` | if m > 1 | from 2 to 4 |

# %% tags=["remove-input"]
source("warpbook/fp4/reference.py", "mxfp4_scales")

# %% [markdown]
# Our prediction: `ceil` loses, since it never uses the top of the grid. To test it, give many blocks the
# same amax, and move that amax through one doubling.


# %%
def relative_error(x, format="mxfp4", **options):
    return np.linalg.norm(round_trip(x, format, **options) - x) / np.linalg.norm(x)


RULES = ["floor", "even", "rceil", "ceil"]
normal = np.random.default_rng(0).standard_normal((4096, 32), np.float32)
unit = normal / np.abs(normal).max(axis=1, keepdims=True)
m = np.linspace(1.005, 1.995, 100)
by_mantissa = pd.DataFrame(
    {r: [relative_error(unit * v, scale_rule=r) for v in m] for r in RULES}, m
)
overall = pd.Series({rule: relative_error(normal, scale_rule=rule) for rule in RULES})
overall["nvfp4"] = relative_error(normal, "nvfp4")

# %% tags=["hide-input"]
fig, [axes] = figure(1, 4, height=2.5, sharey=True)
for ax, rule in zip(axes, RULES, strict=True):
    ax.plot(m, by_mantissa, color=COLORS["muted"], linewidth=0.6)
    ax.plot(m, by_mantissa[rule], color=COLORS["ours"], linewidth=2.2)
    ax.set(title=rule, xlabel="m", xticks=[1, 1.5, 2], ylim=(0, None))
axes[0].set_ylabel("relative error")
axes[0].yaxis.set_major_formatter("{x:.0%}")
show(
    fig,
    "The error against amax's mantissa m. Each rule follows one of two curves: clipping, or a coarser grid.",
    source=NUMPY,
)
table(
    overall.to_frame("relative error"), "Over standard normal values.", source=NUMPY, formats=".1%"
)

glue("floor_error", overall["floor"], ".1%")
glue("ceil_error", overall["ceil"], ".1%")

# %% [markdown]
# Clipping the largest value a little costs less than coarsening the other 31, so the two curves cross
# well above m = 1.5. `even` switches close to the crossing.

# %% tags=["hide-input"]
observed(
    "ceil-wastes-the-grid",
    "On normal data, ceil has at least 15% more error than floor.",
    overall["ceil"] / overall["floor"],
    at_least=1.15,
    unit="× the error",
)
observed(
    "even-is-best-on-normal-data",
    "On normal data, even has the least error of the four rules.",
    overall["even"] / overall[["floor", "rceil", "ceil"]].min(),
    at_most=1,
    unit="% of the error",
)

# %% [markdown]
# ## NVFP4, the finer sibling
#
# NVFP4 keeps the grid and changes the scales. Blocks hold 16 values, and a block's scale is an
# eight-bit float with three mantissa bits (E4M3), so amax always lands near 6. E4M3 has little range,
# so one float32 scales the whole tensor. It costs four and a half bits a value, and has the lowest
# error in the table above.
#
# Since E4M3 holds powers of two, MXFP4 can often be relabeled as NVFP4 with no change to any value.
# But it holds only those from 2<sup>−9</sup> to 2<sup>8</sup>. `to_nvfp4` converts exactly, or refuses.


# %%
def converts_exactly(span):
    q = fp4.quantize(unit[:2] * np.float32([[1], [2.0**span]]), "mxfp4")
    try:
        return np.array_equal(fp4.dequantize(fp4.to_nvfp4(q)), fp4.dequantize(q))
    except InputError:
        return False


widest = max(span for span in range(40) if converts_exactly(span))

# %% tags=["hide-input"]
limit = observed(
    "nvfp4-holds-a-span-of-17",
    "MXFP4 converts to NVFP4 exactly when its block scales lie within a factor of 2^17.",
    widest,
    equals=17,
)
inferred(
    "conversion-is-not-always-lossless",
    "A converter that keeps the codes has to check the range of the scales, or it will change some tensors.",
    rests_on=[limit],
)

# %% [markdown]
# ## Limits
#
# Normal data has no outliers to speak of, and real tensors do: [the chapter on accuracy](accuracy.ipynb)
# measures those. The edge cases (NaN, zeros, rows that are no whole number of blocks) are in the
# [API guide](../guide/fp4.md). [The next chapter](ladder.ipynb) makes all this fast.
