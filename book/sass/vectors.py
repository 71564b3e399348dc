# %% [markdown]
# # Vector loads: ask, or promise
#
# A `float4` moves in one instruction, but four neighboring floats take four: the compiler will not
# merge them unless it knows their alignment. Only Blackwell loads 32 bytes at once.
#
# ```{glue} vectors_sectors
# ```

# %% tags=["parameters"]
millions = 16  # values in each timed array, in units of 2**20
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook.measure import Case, elementwise
from warpbook.notebook import (
    Chapter,
    bars,
    contributions,
    diagrams,
    figure,
    glue,
    listing,
    observed,
    recompiled,
    sass_diff,
    show,
    source,
    step_through,
    time_bars,
)

chapter = Chapter("sass")
codes = chapter.code("sass/vectors.cu", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()
KING = "SASS King (Florian Mattana, for SM120)"

# %% tags=["remove-cell"]
lane = np.arange(32)
diagrams.show(
    [
        diagrams.sectors(16 * lane, 4, "The first of four floats"),
        diagrams.sectors(16 * lane, 16, "One float4"),
    ],
    "Each lane wants four neighboring floats. Loaded one by one, they ask for the same sectors four times. A cell is 4 bytes, with its lane.",
    legend={"ours": "asked for", "peer": "comes along unasked"},
    key="vectors_sectors",
)

# %% [markdown]
# ## The question, and a prediction
#
# Each thread takes four floats that lie side by side, and adds 1 to each. The pointers are
# `__restrict__`, so no store can change what a later load reads. We might predict one load of 16
# bytes.

# %% tags=["remove-input"]
listing(codes, "vector_scalars")

# %% [markdown]
# There are four loads, four bytes apart. A load must be aligned to its own size, or the kernel
# faults, and all that a `float*` promises is an address that is a multiple of four.


# %% tags=["hide-input"]
def widths(code, kernel, opcode="LDG"):
    """The bits that each access moves."""
    named = ([int(m) for m in i.modifiers if m.isdigit()] for i in code.find(kernel, opcode))
    return [bits[0] if bits else 32 for bits in named]


observed(
    "scalars-stay-apart",
    "Four neighboring floats take four loads and four stores of 32 bits.",
    lambda code: (
        widths(code, "vector_scalars") == widths(code, "vector_scalars", "STG") == [32] * 4
    ),
    on=codes,
    public="adjacent scalar loads are not merged.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# What does that cost? Memory is served in [sectors](../basics/memory.ipynb#global-memory-sectors) of 32 bytes. Step through the four loads: each asks for all of the warp's 16
# sectors, and uses two words of every eight.

# %% tags=["hide-input"]
values = np.arange(128, dtype=np.float32)
step_through(codes["sm_90a"], "vector_scalars", 32, [values, values.copy()], start_at="LDG")

# %% [markdown]
# ## One change: the type
#
# A `float4` is aligned to 16 bytes by definition.

# %% tags=["hide-input"]
sass_diff(codes, "vector_scalars", "vector_float4")
observed(
    "float4-is-one-load",
    "A float4 takes one load and one store of 128 bits.",
    lambda code: widths(code, "vector_float4") == widths(code, "vector_float4", "STG") == [128],
    on=codes,
    public="float4 compiles to LDG.E.128.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# `LDG.E.128` names one register and fills four: `R8` stands for R8 to R11. There are still four
# `FADD`s: it is the memory instructions that are vectors, and not the arithmetic.
#
# ## Wider still
#
# Take eight floats in a structure that is aligned to 32 bytes. Compare the sm_90a tab with a
# Blackwell one, sm_100a or sm_120a.

# %% tags=["hide-input"]
listing(codes, "vector_eight")
observed(
    "blackwell-loads-32-bytes",
    "For Blackwell, 32 aligned bytes take one load of 256 bits.",
    lambda code: widths(code, "vector_eight") == [256],
    on=codes.about("sm_100a", "sm_120a"),
    public="a 32-byte type loads 256 bits at once.",
    source=KING,
    verdict="depends on the architecture",
)
observed(
    "sixteen-bytes-before-blackwell",
    "Before Blackwell they take two loads of 128 bits.",
    lambda code: widths(code, "vector_eight") == [128, 128],
    on=codes.about("sm_80", "sm_89", "sm_90a"),
)
observed(
    "alignment-sets-the-width",
    "Aligned to only 16 bytes, as a plain double4 is, they take two loads everywhere.",
    lambda code: widths(code, "vector_eight_at_16") == [128, 128],
    on=codes,
)

# %% tags=["remove-cell"]
TITLES = {"vector_scalars": "four floats", "vector_float4": "float4", "vector_eight": "32 bytes"}
having = list(codes.of(*TITLES))
fig, (panels,) = figure(1, 3, height=0.9 + 0.3 * len(having), sharey=True)
for (kernel, title), panel in zip(TITLES.items(), panels, strict=True):
    bits = {c.label: max(widths(c, kernel)) if kernel in c.kernels else np.nan for c in having}
    bars(panel, pd.Series(bits, dtype=float))
    panel.set(title=title, xlim=(0, 320), xticks=[0, 128, 256])
panels[0].set_xlabel("bits in one load\nlonger is better", loc="left")
show(
    fig,
    "What a thread's load moves, by the type that it reads.",
    source=having,
    key="vectors_widths",
)

# %% [markdown]
# ```{glue} vectors_widths
# ```
#
# ## Does it matter?
#
# A `float4` gives a thread more bytes on their way from memory than one float does, and each of the
# warp's loads still covers whole lines of the cache. Four floats side by side have the bytes, but
# each load takes only a quarter of every line. So we add a *strided* kernel, which has both and
# differs only in the width of its loads.

# %% tags=["remove-input"]
source("kernels/sass/vectors.cu", "vector_strided")
observed(
    "timed-widths",
    "The strided kernel has four loads of 32 bits. Those of one float and of two have one load each, of 32 bits and of 64.",
    lambda code: (
        [widths(code, f"vector_{name}") for name in ("strided", "one", "two")]
        == [[32] * 4, [32], [64]]
    ),
    on=codes,
)

# %% [markdown]
# We predict that one float to a thread is too little to keep the memory busy, and that the strided
# loads do nearly as well as `float4`. Loads of 8 and of 32 bytes show where more width stops
# helping.


# %%
def make():
    x = rng.integers(2**20, size=n).astype(np.float32)
    return [x], [x + 1]


KERNELS = {
    "one float": ("one", 1),
    "two, in one load": ("two", 2),
    "four, side by side": ("scalars", 4),
    "four, strided": ("strided", 4),
    "float4": ("float4", 4),
    "32 bytes": ("eight", 8),
}
contenders = [
    elementwise(label, "sass/vectors.cu", f"vector_{name}", per_thread=floats)
    for label, (name, floats) in KERNELS.items()
]
case = Case(f"add one, {millions} Mi", make, contenders, input="whole numbers below 2^20")
runs = chapter.measure("vectors", [case])

# %% tags=["hide-input"]
colors = dict.fromkeys(KERNELS, "step") | {"float4": "ours", "read": "muted"}
fig = time_bars(runs, {case.name: "what a thread takes"}, colors)
show(
    fig,
    f"Adding one to {millions} Mi floats. The last bar is a kernel that only reads as many bytes.",
    source=runs,
)
observed(
    "one-float-is-too-little",
    "With one float to a thread, the kernel takes over 5% longer than with a float4.",
    lambda run: run.speedup(case.name, "float4", "one float"),
    on=runs,
    at_least=1.05,
    unit="× the time",
)
observed(
    "strided-matches-float4",
    "Four strided loads are within 5% of a float4.",
    lambda run: abs(run.speedup(case.name, "float4", "four, strided") - 1),
    on=runs,
    at_most=0.05,
    unit="% apart",
)

# %% tags=["remove-cell"]
glue("vectors_one", runs.book.speedup(case.name, "float4", "one float") - 1, ".0%")

# %% [markdown]
# On the H100, one float to a thread takes {glue:text}`vectors_one` longer than a `float4`. But four
# narrow loads, strided or side by side, are as good as one wide one. What the memory needs is
# enough [bytes in flight](../basics/occupancy.ipynb), and it does not care how many instructions asked for them. Going on to 32
# bytes a thread, which is two loads here, gains nothing.

# %% [markdown]
# ## Exercise
#
# Keep the four scalar lines, and tell the compiler with `__builtin_assume_aligned` that both
# pointers are multiples of 16. Is that enough?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "a-promise-merges-scalars",
    "Yes. The same four lines become one load and one store. It was only the alignment that was missing.",
    lambda code: widths(code, "vector_promised") == widths(code, "vector_promised", "STG") == [128],
    on=codes,
)
sass_diff(codes, "vector_scalars", "vector_promised")

# %% [markdown]
# ## Limits
#
# A promise that is false is a fault at run time. A fresh allocation is aligned, but a slice of one
# may not be, nor a row of a matrix whose width is odd. In a kernel that is bound by its
# instructions and not by memory, wide loads save instructions too: [the quantizer's
# ladder](../quantization/ladder.ipynb) measures that.
#
# The timings are for the H100; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
