# %% [markdown]
# # Coalescing and bank conflicts
#
# One load instruction carries 32 addresses, one for each lane, and its cost depends on how they lie. In global memory they should
# be close together. In shared memory they should be spread over its 32 banks. Two small rules give the exact count for each.
#
# ```{glue} coalescing
# ```

# %% tags=["parameters"]
arch = "sm_90a"  # for which the experiments are compiled and emulated

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import emulator
from warpbook.cuda import Source
from warpbook.notebook import Chapter, diagrams, figure, glue, observed, show, source, table
from warpbook.studies.basics import timed

chapter = Chapter("basics")
FILE, lane = Source("basics/access.cu").path, np.arange(32)
x = np.arange(2048, dtype=np.float32)

# %% tags=["remove-cell"]
patterns = {
    "x[lane]": lane,
    "x[lane + 1]": lane + 1,
    "x[2 * lane]": 2 * lane,
    "x[8 * lane]": 8 * lane,
}
diagrams.show(
    [diagrams.sectors(4 * index, title=name) for name, index in patterns.items()],
    "Four loads of 32 floats from global memory. A cell is 4 bytes, with the lane that asks for it. Each outline is a sector.",
    legend={"ours": "asked for", "peer": "comes along unasked"},
    key="coalescing",
)

# %% [markdown]
# ## Global memory: sectors
#
# The caches move data in *sectors*: aligned pieces of 32 bytes. A warp's load costs one for each different sector that its lanes touch.
#
# > sectors = the number of different values of `address / 32`
#
# The best case is 32 neighboring floats: 128 bytes, in 4 sectors. Such an access is called *coalesced*. Now let lane `l` load `x[2 * l]`. Lanes 0 to 3 have
# the addresses 0, 8, 16 and 24, all in sector 0. Lane 4 starts sector 1. That makes 8 sectors, and half of their bytes are not wanted. From a
# stride of 8 floats on, each lane has a sector to itself, and the count can get no higher.
#
# To test the rule, run one warp in [the emulator](../emulator/running.ipynb), whose counts are those of NVIDIA's profiler. In machine code, a load from
# global memory is called `LDG`, and one from shared memory `LDS`.

# %% tags=["remove-input"]
source("kernels/basics/access.cu", "load_global")


# %%
def count(kernel, opcode, what, *arguments):
    """What one warp loaded, and what its one load of this kind cost."""
    y = np.zeros(32, np.float32)
    run = emulator.launch(FILE, kernel, 1, 32, [x, y, *map(np.int32, arguments)], arch=arch)
    return y, run.counts[run.counts["instruction"].str.contains(opcode)][what].sum()


def in_global(_):
    for stride, offset in [(1, 0), (1, 1), (2, 0), (4, 0), (8, 0), (32, 0), (0, 0)]:
        by_rule = len(np.unique(4 * (offset + stride * lane) // 32))
        _, counted = count("load_global", "LDG", "global_sectors", stride, offset)
        yield {"load": f"x[{offset} + {stride} * lane]", "by the rule": by_rule, "counted": counted}


sectors = chapter.emulate(arch, in_global)


# %% tags=["hide-input"]
def as_predicted(found):
    return bool((found.table["by the rule"] == found.table["counted"]).all())


if len(sectors.table):
    table(sectors.table.set_index("load"), "Sectors for one warp's load.", source=sectors)
observed("sectors-follow-the-rule", "The rule gives every count.", as_predicted, on=sectors)

# %% [markdown]
# ### What a stride costs on the clock
#
# Now time it. A kernel loads four million values, and only the stride changes. If sectors are what costs time, each doubling of the stride doubles the time, up to a stride of 8.

# %% tags=["remove-input"]
source("kernels/basics/timed.cu", "sum_strided")

# %%
strided = {stride: timed.strided_sum(stride, 4 << 20) for stride in (1, 2, 4, 8, 16, 32)}
runs = chapter.measure("strides", list(strided.values()))


# %% tags=["hide-input"]
def slower(run, stride, than):
    return run.us(strided[stride].name, "sum") / run.us(strided[than].name, "sum")


fig, [[ax]] = figure(height=2.9)
for run in runs:
    times = np.array([run.us(case.name, "sum") for case in strided.values()])
    spread = [run.case(case.name)["spread"].get("sum", np.nan) for case in strided.values()]
    ax.errorbar(list(strided), times, times * spread / 2, marker="o", label=run.label)
ax.set(xscale="log", xlabel="stride, in values of 4 bytes", ylabel="µs (lower is better)")
ax.set_xticks(list(strided), list(strided))
ax.set_ylim(bottom=0)
ax.minorticks_off()
ax.grid()
ax.legend()
show(
    fig,
    "The time for 4 Mi loads from global memory. The spread is smaller than the dots.",
    source=runs,
)
observed(
    "time-follows-the-sectors",
    "From a stride of 4 to one of 8, the time about doubles, as the sectors do.",
    lambda run: slower(run, 8, 4),
    on=runs,
    at_least=1.7,
    at_most=2.1,
    unit="× as long",
)
observed(
    "memory-is-read-in-pairs-of-sectors",
    "From 8 to 16 it about doubles again, though the sectors are as many.",
    lambda run: slower(run, 16, 8),
    on=runs,
    at_least=1.7,
    at_most=2.1,
    unit="× as long",
)

# %% [markdown]
# So the prediction holds, and then goes on for a step too far. Sectors are the unit between the caches. L2 reads the memory chips in larger pieces, of 64 bytes here, and the
# other half of such a piece comes along unasked too.
#
# A wasted sector is not always a slow one. If the next instruction wants the other bytes, it finds them in L1. [Vector loads](../sass/vectors.ipynb) times such a
# case, and finds a tie. The harm comes when nobody uses them, or when the requests themselves become the limit.
#
# ## Shared memory: banks
#
# Shared memory does not care how far apart addresses are. It is built from 32 *banks*, and successive words of 4 bytes lie in successive banks:
#
# > bank = `address / 4 % 32`
#
# In one pass, called a *wavefront*, each bank can give one word. Lanes that want the *same* word all get it at once. Lanes that want *different* words of one bank have
# to take turns, and that is a *bank conflict*.
#
# > wavefronts = the most different words that any one bank must give

# %% tags=["remove-input"]
patterns = {"words[lane]": lane, "words[2 * lane]": 2 * lane, "words[3 * lane]": 3 * lane}
CONFLICTS = {"ours": "alone in its bank", "peer": "in conflict"}
diagrams.show(
    [diagrams.banks(4 * index, title=name) for name, index in patterns.items()],
    "Three loads from shared memory. A column is a bank, and a row is 128 bytes. With a stride of 2, lanes 0 and 16 meet in bank 0. A stride of 3 has no conflict.",
    legend=CONFLICTS,
)
source("kernels/basics/access.cu", "load_shared")


# %%
STRIDES = (1, 2, 3, 4, 32, 33, 0)


def passes(stride):
    return np.bincount(np.unique(stride * lane) % 32).max()


def in_shared(_):
    for stride in STRIDES:
        _, counted = count("load_shared", "LDS", "shared_wavefronts", stride)
        yield {"load": f"words[{stride} * lane]", "by the rule": passes(stride), "counted": counted}


wavefronts = chapter.emulate(arch, in_shared)

# %% tags=["hide-input"]
if len(wavefronts.table):
    table(wavefronts.table.set_index("load"), "Wavefronts for one warp's load.", source=wavefronts)
observed("wavefronts-follow-the-rule", "The rule gives every count.", as_predicted, on=wavefronts)

# %% [markdown]
# An SM's shared memory should serve one wavefront in a cycle. To test that on a card, sixteen warps repeat one of those loads, and the SM's own counter times them.

# %%
reloads = {stride: timed.reload_shared(stride) for stride in STRIDES}
clocks = chapter.cycles("banks", list(reloads.values()))

# %% tags=["hide-input"]
by_rule = pd.Series({f"words[{stride} * lane]": passes(stride) for stride in STRIDES})
cycles = {f"cycles on {run.label}": list(map(run.cycles, reloads.values())) for run in clocks}
table(
    pd.DataFrame({"wavefronts": by_rule, **cycles}),
    "What one warp's load costs the SM.",
    source=clocks,
    formats=dict.fromkeys(cycles, ".2f"),
)
observed(
    "a-wavefront-takes-a-cycle",
    "Each load takes as many cycles as it has wavefronts, to within 5%.",
    lambda run: np.max([abs(run.cycles(reloads[each]) / passes(each) - 1) for each in STRIDES]),
    on=clocks,
    at_most=0.05,
    unit="% apart, at most",
)

# %% [markdown]
# ## Two cures: padding and swizzling
#
# The stride of 32 is the worst, and the commonest: it is a column of `float tile[32][32]`. Every row starts in bank 0, so a whole column lies in one bank.
#
# **Padding** makes each row one word longer: `tile[32][33]`. Row `r` then starts in bank `r`. It is simple, but it costs room and spoils the rows' alignment.
#
# **Swizzling** keeps the rows as they are, and reorders each one: column `c` of row `r` is stored at place `c ^ r`. Column 0 of rows 0, 1, 2 and 3 is then in banks 0, 1, 2
# and 3. Column 5 is in banks 5, 4, 7 and 6. XOR with a fixed number only permutes 0 to 31, so a row still covers every bank, and now each column does too.
# The writer and the reader must use the same formula.

# %% tags=["hide-input"]
places = {"Plain": 32 * lane + 5, "Padded": 33 * lane + 5, "Swizzled": 32 * lane + (5 ^ lane)}
diagrams.show(
    [diagrams.banks(4 * index, title=name) for name, index in places.items()],
    "Each lane reads column 5 of its own row.",
    legend=CONFLICTS,
)
source("kernels/basics/access.cu", "load_swizzled")


def every_column(_):
    for column in (0, 5, 31):
        y, counted = count("load_swizzled", "LDS", "shared_wavefronts", column)
        yield {"good": counted == 1 and (y == x[32 * lane + column]).all()}


observed(
    "a-swizzle-clears-the-conflict",
    "Swizzled, a column comes back right, in one wavefront.",
    lambda found: bool(found.table["good"].all()),
    on=chapter.emulate(arch, every_column),
)
ladder = chapter.measured("gemm/ladder").book
glue("swizzle_gain", ladder.speedup("f16 4096", "mma spread", "mma long"), ".1f")

# %% [markdown]
# ### Wider loads
#
# A wavefront carries 128 bytes at most. So when each lane loads 16 bytes, the warp is served 8 lanes at a time, in at least 4 wavefronts, and only the
# lanes of one such group can conflict. Think of shared memory then as 8 columns of 16-byte *chunks*, and swizzle whole chunks. For rows of 128 bytes, that is `chunk ^ (row % 8)`.
#
# That is the form that tensor-core kernels use. In [our GEMM](../gemm/feeding.ipynb), one such XOR makes the whole kernel {glue:text}`swizzle_gain` times as fast on an H100.
#
# ## Exercises
#
# 1. Each lane loads the field `x` of `struct { float x, y, z; } points[32]`, from global memory. How many sectors is that?
# 2. The same array lies in shared memory. How many wavefronts?
# 3. And with a fourth field, `w`?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
def structs(_):
    yield {
        "sectors": count("load_global", "LDG", "global_sectors", 3, 0)[1],
        **{n: count("load_shared", "LDS", "shared_wavefronts", n)[1] for n in (3, 4)},
    }


found = chapter.emulate(arch, structs)
observed(
    "a-struct-of-three-takes-twelve-sectors",
    "1. The array is 384 bytes, and the loads touch all 12 of its sectors.",
    lambda found: found.table["sectors"].item(),
    on=found,
    equals=12,
)
observed(
    "an-odd-stride-has-no-conflict",
    "2. One. An odd stride has no factor in common with 32, so it visits every bank before it repeats.",
    lambda found: found.table[3].item(),
    on=found,
    equals=1,
)
observed(
    "a-stride-of-four-takes-four",
    "3. Four. Lanes 0, 8, 16 and 24 meet in bank 0. In general it is the greatest common divisor of the stride and 32.",
    lambda found: found.table[4].item(),
    on=found,
    equals=4,
)

# %% [markdown]
# ## Limits
#
# The counts are emulated, and the timed kernels do nothing but load. In a real kernel, a count matters only when that memory is what it waits for. Atomics and
# `cp.async`, a copy from global to shared memory, have [rules of their own](../emulator/running.ipynb#where-the-counts-differ).
