# %% [markdown]
# # SGEMM: fewer loads for each multiply
#
# SGEMM is a matrix product in float32. The first one that anyone writes loads twice for each `FFMA`, and with tiles in shared
# memory it still loads more than once. With tiles in *registers*, {glue:text}`sgemm_share` of the
# loop is `FFMA`, and on an H100 the kernel is {glue:text}`sgemm_gain` times as fast as the first.
#
# ```{glue} sgemm_reuse
# ```

# %% tags=["parameters"]
side = 2048  # of the timed squares: a power of two, from 128 up
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.cuda import Kernel, Source
from warpbook.measure import Case, Contender, Near
from warpbook.notebook import (
    COLORS,
    Chapter,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    listing,
    observed,
    recompiled,
    run_bars,
    sass_diff,
    show,
    source,
)
from warpbook.studies.sass import peers
from warpbook.studies.sass.borrowed import View

if side < 128 or side & (side - 1):
    raise InputError(f"side is {side}; it must be a power of two, from 128 up.")
chapter = Chapter("sass")
codes = chapter.code("sass/sgemm.cu", compiler=compiler)
loops, rng = codes.main_loops(), np.random.default_rng()


# %% tags=["remove-cell"]
def outer_product(n):
    labels = [[""] + [f"b{j}" for j in range(n)]] + [[f"a{i}"] + [""] * n for i in range(n)]
    colors = [[None] + ["peer"] * n] + [["step"] + ["ours"] * n] * n
    return diagrams.tiles(labels, colors, cell=(24, 22), title=f"{2 * n} values for {n * n} FFMA")


diagrams.show(
    [outer_product(1), outer_product(8)],
    "One thread's work for one value of K. With a tile of sums in registers, every value that it loads meets eight others.",
    legend={"step": "loaded from A", "peer": "loaded from B", "ours": "a sum, and its FFMA"},
    key="sgemm_reuse",
)

# %% [markdown]
# ## The question, and a prediction
#
# A scheduler starts one instruction in a cycle, and an H100's peak in float32 is an `FFMA` in every
# one. So a kernel can reach no more of the peak than the share of `FFMA` in its loop. Give each
# thread one value of C, and we predict two loads and some addressing for each `FFMA`.

# %% tags=["remove-input"]
source("kernels/sass/sgemm.cu", "sgemm_naive")

# %% [markdown]
# The PTX, folded below, has the loop at `$L__BB0_3`: a pair of `ld.global` for each `fma`, with as
# many virtual registers as it likes.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the PTX", "code_prompt_hide": "Hide the PTX"}
chapter.ptx("sass/sgemm.cu", "sgemm_naive")

# %% [markdown]
# The SASS has the same loads, in another order. `ptxas` has moved them ahead of the arithmetic, so
# that they wait for memory together.

# %% tags=["hide-input"]
listing(loops, "sgemm_naive")


def loads_each(code, kernel):
    return code.count(kernel, "LDG", "LDS") / code.count(kernel, "FFMA")


observed(
    "naive-sgemm-loads-twice",
    "The naive loop has two loads for each FFMA.",
    lambda code: loads_each(code, "sgemm_naive"),
    on=loops,
    equals=2,
)

# %% [markdown]
# ## One change: tiles in shared memory
#
# The thread block loads a 16 × 16 tile of each operand once, and all its threads read them there.
# In the PTX each `ld.shared` takes one float.

# %% tags=["remove-input"]
source("kernels/sass/sgemm.cu", "sgemm_shared")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the PTX", "code_prompt_hide": "Hide the PTX"}
chapter.ptx("sass/sgemm.cu", "sgemm_shared")

# %% tags=["hide-input"]
sass_diff(
    loops,
    "sgemm_naive",
    "sgemm_shared",
    watch=["FFMA", "LDG", "LDS", "LDS.128", "BAR"],
    only_watched=True,
)
observed(
    "shared-tiles-still-load",
    "With shared tiles there is still more than one load for each FFMA.",
    lambda code: loads_each(code, "sgemm_shared"),
    on=loops,
    at_least=1.1,
    unit="loads an FFMA",
)

# %% [markdown]
# For each `FFMA`, global loads are a sixteenth of what they were, and `ptxas` fetches four values
# of A at a time (`LDS.128`, which the `LDS` column counts too). But every `FFMA` still has a value
# of B to itself. The loads have only moved to a nearer memory.
#
# ## Another: tiles in registers
#
# Give each thread 8 × 8 values of C. Eight values of A and eight of B, in four wide loads, then feed
# 64 `FFMA`s.

# %% tags=["hide-input"]
source("kernels/sass/sgemm.cu", "Tiles", "sgemm_registers")
watch = ["FFMA", "LDG", "LDS", "LDS.128", "BAR"]
sass_diff(loops, "sgemm_shared", "sgemm_registers", watch=watch, only_watched=True)
observed(
    "register-tiles-are-mostly-ffma",
    "With register tiles, over 85% of the loop is FFMA.",
    lambda code: code.count("sgemm_registers", "FFMA") / code.count("sgemm_registers"),
    on=loops,
    at_least=0.85,
    unit="%",
)
observed(
    "register-tiles-fit",
    "The 64 sums fit in registers: nothing spills.",
    lambda code: code.count("sgemm_registers", "LDL", "STL"),
    on=codes,
    equals=0,
)

# %% tags=["remove-cell"]
KERNELS = {
    "naive": "sgemm_naive",
    "shared tiles": "sgemm_shared",
    "register tiles": "sgemm_registers",
}
hopper = loops["sm_90a"]
parts = {"FFMA": ["FFMA"], "global loads": ["LDG"], "shared loads": ["LDS"]}
shares = pd.DataFrame(
    {
        part: {label: hopper.count(k, *opcodes) / hopper.count(k) for label, k in KERNELS.items()}
        for part, opcodes in parts.items()
    }
)
shares["the rest"] = 1 - shares.sum(axis=1, skipna=False)
fig, ((axes,),) = figure(height=2.1)
for part, color in zip(shares, ["ours", "peer", "step", "muted"], strict=True):
    before = shares.cumsum(axis=1)[part] - shares[part]
    axes.barh(shares.index, 100 * shares[part], 0.7, 100 * before, color=COLORS[color], label=part)
axes.set(xlim=(0, 100), xlabel="% of the main loop's instructions")
axes.invert_yaxis()
fig.legend(loc="outside upper center", ncols=4)
show(fig, "What the three main loops are made of.", source=hopper, key="sgemm_mix")
glue("sgemm_share", shares["FFMA"]["register tiles"], ".0%")

# %% [markdown]
# ```{glue} sgemm_mix
# ```
#
# ## Does it matter?
#
# We predict a small gain from shared tiles and a large one from register tiles. The peer is cuBLAS,
# through PyTorch, in true float32. Every contender is held against NumPy in float64, with a bound
# that TF32, the tensor cores' float32 with 10 bits of mantissa, would not meet.


# %% tags=["hide-input"]
def make():
    a, b = rng.standard_normal((2, side, side), np.float32)
    return [a, b], [Near(a.astype(float) @ b, np.array(16 * side * 2.0**-24), "float32")]


def ours(label, tile):
    def run(a, b):
        c = View.of(a).empty((side, side), "float32")
        kernel = Kernel(Source("sass/sgemm.cu"), KERNELS[label])
        kernel.launch((side // tile) ** 2, 256, a, b, c, np.int32(side))
        return [c.array]

    return Contender(label, run, min_capability=(7, 5))


# %%
contenders = [
    ours("naive", 16),
    ours("shared tiles", 16),
    ours("register tiles", 128),
    peers.MATMUL,
]
case = Case(f"f32 {side}", make, contenders, input="normal", ceiling=False, rounds=9)
runs = chapter.measure("sgemm", [case])

# %% tags=["hide-input"]
fig, rows = figure(len(runs), height=2)
for run, (axes,) in zip(runs, rows, strict=True):
    labels, colors = {c.name: c.name for c in contenders}, ["step", "step", "ours", "peer"]
    run_bars(
        axes, run, case.name, labels, colors, unit="TFLOP/s", work=2e-6 * side**3, format_spec=".1f"
    )
color_key(fig, {"step": "a step", "ours": "our last", "peer": "cuBLAS"})
show(fig, f"A product of float32 squares of side {side:,}.", source=runs)
observed(
    "shared-tiles-gain-little",
    "Shared tiles are faster than the naive kernel, but not twice as fast.",
    lambda run: run.speedup(case.name, "shared tiles", "naive"),
    on=runs,
    at_least=1.05,
    at_most=2,
    unit="× the speed",
)
observed(
    "register-tiles-pay",
    "Register tiles are over three times as fast as shared tiles alone.",
    lambda run: run.speedup(case.name, "register tiles", "shared tiles"),
    on=runs,
    at_least=3,
    unit="× the speed",
)
observed(
    "sgemm-nears-cublas",
    "They reach at least 80% of the speed of cuBLAS.",
    lambda run: run.speedup(case.name, "register tiles", "torch"),
    on=runs,
    at_least=0.8,
    unit="× the speed",
)

# %% tags=["remove-cell"]
glue("sgemm_gain", runs.book.speedup(case.name, "register tiles", "naive"), ".1f")
glue("sgemm_of_cublas", runs.book.speedup(case.name, "register tiles", "torch"), ".0%")

# %% [markdown]
# On the H100, register tiles are {glue:text}`sgemm_gain` times as fast as the naive kernel, and
# reach {glue:text}`sgemm_of_cublas` of the speed of cuBLAS. Shared tiles alone gain little: they
# make each load cheaper, but still leave more loads than `FFMA`s.

# %% [markdown]
# ## Exercise
#
# The shared tiles need two barriers on each trip. Why do the register tiles need only one?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "two-buffers-one-barrier",
    "They have two buffers, and fill them in turn. Whoever fills one has passed the barrier after the last use of it, so nobody still reads it.",
    lambda code: [len(code.find(f"sgemm_{k}", "BAR")) for k in ("shared", "registers")] == [2, 1],
    on=loops,
)

# %% [markdown]
# ## Limits
#
# These kernels take only squares whose side is a power of two, so they check no edges. They are for
# reading. Where the operands may be rounded, tensor cores are many times as fast: [the GEMM
# study](../gemm/ladder.ipynb) climbs that ladder.
#
# The timings are for the H100; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
