# %% [markdown]
# # Shared memory, and the price of a remainder
#
# Passing a value through shared memory takes three instructions, but wrapping its index with `%`
# can double the listing, since the GPU has no instruction to divide. On an H100, a kernel that sums
# sixteen neighbors takes {glue:text}`many_cost` times as long with `% blockDim.x` as with `% 256`;
# with one neighbor, the wait for memory hides the difference.
#
# ```{glue} shared_times
# ```

# %% tags=["parameters"]
millions = 16  # values in each timed array, in units of 2**20
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np

from warpbook.measure import Case, elementwise
from warpbook.notebook import (
    Chapter,
    contributions,
    diagrams,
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
codes = chapter.code("sass/shared.cu", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()
KING = "SASS King (Florian Mattana, for SM120)"

# %% [markdown]
# ## The question, and a prediction
#
# Each thread puts a value into shared memory and takes its neighbor's, and the last one wraps
# round to the first. We predict a store, a barrier and a load, and that `% 256` costs only a mask.

# %% tags=["remove-input"]
listing(codes, "shared_constant")

# %% [markdown]
# `STS` stores, `BAR.SYNC` holds each warp until the whole thread block has arrived, and `LDS`
# loads. A shared address has 32 bits, so it needs no `IMAD.WIDE`. The remainder is the `LOP3`, here
# a plain AND with `0x3fc`: 255, times four bytes. From sm_90a on, a few uniform instructions also
# work out where this block's shared memory begins.

# %% tags=["hide-input"]
observed(
    "syncthreads-is-bar-sync",
    "The exchange is STS, BAR.SYNC and LDS, in that order.",
    lambda code: (
        [i.opcode for i in code.find("shared_constant", "STS", "BAR.SYNC", "LDS")]
        == ["STS", "BAR", "LDS"]
    ),
    on=codes,
    public="__syncthreads compiles to BAR.SYNC.",
    source=KING,
    verdict="confirmed",
)
observed(
    "power-of-two-is-a-mask",
    "A remainder by 256 is a mask, with no call and no reciprocal.",
    lambda code: (
        any("0x3fc" in i.operands for i in code.find("shared_constant", "LOP3"))
        and not code.find("shared_constant", "CALL", "MUFU")
    ),
    on=codes,
    public="a modulo by a power of two brings no CALL.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# Neighboring words lie in neighboring [banks](../basics/memory.ipynb#shared-memory-banks).
# Step through the block's last warp to see both accesses use every bank once. At `LDS` the lanes have moved along by one, and
# lane 31 has wrapped round to the start of the tile.

# %% tags=["hide-input"]
values = np.arange(256, dtype=np.float32)
arguments = [values, np.zeros_like(values), np.uint32(256)]
step_through(
    codes["sm_90a"], "shared_constant", 256, arguments, shared_bytes=1024, warp=7, start_at="LDS"
)

# %% [markdown]
# ## One change: `blockDim.x` for 256
#
# The code is more general and the divisor is the same, but the compiler no longer knows its value.

# %% tags=["remove-input"]
sass_diff(codes, "shared_constant", "shared_block_dim")

# %% [markdown]
# That is a division, built from what the GPU has. `I2F` makes the divisor a float, `MUFU.RCP`
# estimates its reciprocal, and `F2I` turns that into an integer. Multiplies refine it and give a
# quotient, and two conditional subtractions correct the remainder.
#
# The Blackwell tabs have a `CALL` instead, to a subroutine after the `EXIT`. Masks of `0xffff`
# suggest why: there the compiler uses its knowledge that a thread's index and a block's size fit in
# 16 bits, and picks a 16-bit routine. Take the divisor from an argument, `size`, which could be any
# 32-bit number, and the call is gone, as the Blackwell tabs below show.

# %% tags=["hide-input"]
listing(codes, "shared_argument")
observed(
    "block-dim-calls-on-blackwell",
    "For Blackwell, a remainder by blockDim.x calls a subroutine.",
    lambda code: code.count("shared_block_dim", "CALL"),
    on=codes.about("sm_100a", "sm_120a"),
    equals=1,
    public="a modulo by a run-time value brings a CALL.",
    source=KING,
    verdict="depends on the architecture",
)
observed(
    "block-dim-divides-inline",
    "Before Blackwell, it is inline.",
    lambda code: [i.opcode for i in code.find("shared_block_dim", "MUFU.RCP", "CALL")] == ["MUFU"],
    on=codes.about("sm_80", "sm_89", "sm_90a"),
)
observed(
    "argument-divides-inline",
    "A remainder by an unsigned argument is inline everywhere: one reciprocal, and no call.",
    lambda code: [i.opcode for i in code.find("shared_argument", "MUFU.RCP", "CALL")] == ["MUFU"],
    on=codes,
)

# %% tags=["remove-input"]
reciprocal = int(2**32 / 192 * (1 - 2**-22))  # a little low, as the estimate is made to be
quotient = 384 * reciprocal >> 32
steps = [
    ("the divisor, 192", "step", "I2F, MUFU.RCP, F2I"),
    (f"about 2³² / 192: {reciprocal:,}", "peer", "IMAD.HI: times 384, over 2³²"),
    (f"a quotient of {quotient}, perhaps too low", "peer", "IMAD: 384 − quotient × 192"),
    (f"{384 - quotient * 192}", "peer", "if it is 192 or more, subtract 192"),
    (f"the remainder, {(384 - quotient * 192) - 192}", "ours", ""),
]
diagrams.show(
    diagrams.flow(steps),
    "384 % 192, from a reciprocal. The real code also refines the reciprocal, and tests for the correction twice.",
)

# %% [markdown]
# ## Does it matter?
#
# Each thread sums one neighbor, or the sixteen after it, as a small filter would.

# %% tags=["remove-input"]
source("kernels/sass/shared.cu", "gather")


# %%
def case(count):
    def make():
        x = rng.integers(2**16, size=(n // 256, 256)).astype(np.float32)
        return [x], [sum(np.roll(x, -k, axis=1) for k in range(1, count + 1))]

    names = {"% 256": "constant", "% blockDim.x": "block_dim", "% size": "argument"}
    kernels = [
        elementwise(label, "sass/shared.cu", f"shared_{name}_{count}", np.uint32(256))
        for label, name in names.items()
    ]
    return Case(
        f"sum of {count}, {millions} Mi",
        make,
        kernels,
        input="whole numbers below 2^16",
        ceiling=False,
    )


cases = [case(1), case(16)]
ONE, MANY = (c.name for c in cases)
runs = chapter.measure("shared", cases)

# %% tags=["hide-input"]
observed(
    "remainders-add-up",
    "With sixteen neighbors, the kernel takes over 1.5 times as long with blockDim.x as with 256.",
    lambda run: run.speedup(MANY, "% 256", "% blockDim.x"),
    on=runs,
    at_least=1.5,
    unit="× the time",
)
observed(
    "one-remainder-is-hidden",
    "With one, the difference is under 3%.",
    lambda run: abs(run.speedup(ONE, "% 256", "% blockDim.x") - 1),
    on=runs,
    at_most=0.03,
    unit="% apart",
)
observed(
    "reciprocal-is-shared",
    "With the divisor as an argument, the sixteen remainders share one reciprocal.",
    lambda code: code.count("shared_argument_16", "MUFU.RCP"),
    on=codes,
    equals=1,
)

# %% tags=["remove-cell"]
colors = {"% 256": "ours", "% blockDim.x": "step", "% size": "step"}
fig = time_bars(runs, {MANY: "16 neighbors", ONE: "1 neighbor"}, colors)
show(
    fig,
    f"Summing neighbors through shared memory, for {millions} Mi values. size is an argument.",
    source=runs,
    key="shared_times",
)
glue("many_cost", runs.book.speedup(MANY, "% 256", "% blockDim.x"), ".1f")

# %% [markdown]
# `I2F`, `MUFU.RCP` and `F2I` in sequence usually mean an integer division or remainder. Make the
# divisor a constant or a template argument, and they go.

# %% [markdown]
# ## Exercise
#
# The divisor is a constant again, but no power of two: `% 192`. Is the reciprocal back?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "constant-divisor-multiplies",
    "No. The compiler works out a reciprocal itself, and multiplies by it as an integer: the bits 1010…1011.",
    lambda code: (
        any({"0x2ab", "-0x55555555"} & {*i.operands} for i in code.find("shared_192", "IMAD"))
        and not code.find("shared_192", "MUFU", "CALL")
    ),
    on=codes,
)
sass_diff(codes, "shared_constant", "shared_192")

# %% [markdown]
# ## Limits
#
# Neighboring threads use neighboring words here, so there are no bank conflicts. The subroutine
# that Blackwell calls has not been timed.
#
# Only sm_90a has run here; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
