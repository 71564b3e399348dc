# %% [markdown]
# # Spills: when the registers run out
#
# A value that has no register goes to local memory, and comes back at every use. In this chapter's
# loop, such *spills* can start when the live values are {glue:text}`spills_spare` short of the cap
# on registers. On an H100, a loop full of them takes {glue:text}`spills_slower` times as long as
# one with none.
#
# ```{glue} spills_sweep
# ```

# %% tags=["parameters"]
millions = 4  # values in each timed array, in units of 2**20
trips = 64  # of the timed loop
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np

from warpbook import sass
from warpbook.measure import Case, elementwise
from warpbook.notebook import (
    COLORS,
    Chapter,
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
    table,
    time_bars,
)

chapter = Chapter("sass")
codes = chapter.code("sass/spills.cu", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()
KING = "SASS King (Florian Mattana, for SM120)"

# %% [markdown]
# ## The question, and a prediction
#
# An SM has 65,536 registers for all its threads, so a kernel that uses fewer can have [more warps in
# flight](../basics/occupancy.ipynb#occupancy). `__launch_bounds__`, `__maxnreg__` and `-maxrregcount` all set a cap. Here 32 sums live
# through a loop. Under a cap of 64 they fit. Under 24 we predict that about ten do not, and that
# each costs a load and a store on every trip.

# %% tags=["remove-input"]
source("kernels/sass/spills.cu", "keep")

# %% [markdown]
# ## One change: the cap
#
# The table counts the instructions in one trip of the loop, under a cap of 64 and then of 24.

# %% tags=["hide-input"]
sass_diff(
    codes.main_loops(),
    "spill_none",
    "spill_capped",
    watch=["FFMA", "LDL", "STL"],
    only_watched=True,
)
observed(
    "a-cap-brings-spills",
    "Under a cap of 24 the loop has STL and LDL. Under 64 the kernel has neither.",
    lambda code: (
        {"STL", "LDL"} <= {*sass.mix(code.loops("spill_capped")[0])}
        and not code.find("spill_none", "STL", "LDL")
    ),
    on=codes,
    public="32 accumulators under a cap of 24 bring STL and LDL.",
    source=KING,
    verdict="confirmed",
)
observed(
    "spills-outnumber-the-work",
    "That loop has more spills than arithmetic.",
    lambda code: code.count("spill_capped", "STL", "LDL") / code.count("spill_capped", "FFMA"),
    on=codes.main_loops(),
    at_least=1,
    unit="× as many",
)

# %% [markdown]
# `STL` and `LDL` store and load *local* memory: each thread's stack, with `R1` as its pointer. It
# lies in global memory, behind the same L1. We expected about ten of each, and there are more than
# twice as many. To bring one sum in, the compiler sends another out, and so most of the sums go
# through memory.

# %% tags=["remove-input"]
way = [
    ("a sum, in local memory", "peer", "LDL"),
    ("a register, freed by another sum's STL", "step", "FFMA: the only work"),
    ("the new sum", "ours", "STL, to free it for the next"),
    ("local memory", "peer", ""),
]
diagrams.show(
    diagrams.flow(way),
    "What one spilled sum goes through on every trip. A sum with a register of its own takes only the FFMA.",
)

# %% [markdown]
# ## Where it begins
#
# A sweep compiles this kernel for many counts of sums, under four caps. A cap
# below 24 is not obeyed.

# %% tags=["hide-input"]
sweep = chapter.results("spilling", ["arch", "cap", "count", "spills_in_loops", "registers"])
points = sweep.table.rename(columns={"spills_in_loops": "spills"})
first = points[points["spills"] > 0].groupby(["cap", "arch"])["count"].min().unstack()
first = first.reindex(columns=points["arch"].unique())
table(first, "The fewest sums that spill in the loop, under each cap.", source=sweep, formats=".0f")
by_cap = points.set_index(["cap", "arch", "count"])[["spills", "registers"]].sort_index()
observed(
    "the-floor-is-24",
    "A cap of 16 gives as many spills and registers as a cap of 24, at every count and for every architecture.",
    lambda _: by_cap.loc[16].equals(by_cap.loc[24]) if len(points) else np.nan,
    on=sweep,
    public="the compiler will not go below 24 registers.",
    source=KING,
    verdict="confirmed",
)
spare = -first.sub(np.maximum(first.index, 24), axis="index")
observed(
    "spills-begin-near-the-cap",
    "No loop spills unless its sums come within four of the cap.",
    lambda _: spare.max(axis=None),
    on=sweep,
    at_most=4,
    unit="registers",
)

# %% tags=["remove-cell"]
caps = [24, 32, 64]
fig, (panels,) = figure(1, len(caps), height=2.9, sharey=True)
for cap, panel in zip(caps, panels, strict=True):
    for arch, rows in points[points["cap"] == cap].groupby("arch", sort=False):
        panel.plot(rows["count"], rows["spills"], marker="o", markersize=3, label=arch)
    panel.axvline(cap, color=COLORS["muted"], linestyle=":")
    panel.set(title=f"a cap of {cap}", xlabel="sums in the loop", xticks=range(cap - 8, cap + 9, 4))
    panel.grid(axis="y")
panels[0].set_ylabel("STL and LDL in the loop")
fig.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
show(
    fig,
    "Spills against live values, compiled only. The dotted line is the cap. The architectures nearly coincide.",
    source=sweep,
    key="spills_sweep",
)
glue("spills_spare", float(spare.max(axis=None)), ".0f")

# %% [markdown]
# The sums cannot have every register. The loop's own values and the stack pointer need some, and
# the code never names the top two that the cap allows.
#
# ## Does it matter?
#
# An H100's SM does 128 `FFMA`s in a cycle, but only 32 loads or stores. We predict that the spills
# take several times as long as the work, even if they stay in L1.


# %%
def make():
    x = rng.integers(2**16, size=n).astype(np.float32)
    return [x], [sum(x + k + trips for k in range(32))]


NAMES = {"a cap of 64": "none", "a cap of 24": "capped"}
contenders = [
    elementwise(label, "sass/spills.cu", f"spill_{name}", np.float32(1), np.int32(trips))
    for label, name in NAMES.items()
]
case = Case(
    f"{trips} trips, {millions} Mi",
    make,
    contenders,
    input="whole numbers below 2^16",
    ceiling=False,
    rounds=9,
)
runs = chapter.measure("spills", [case])

# %% tags=["hide-input"]
fig = time_bars(runs, {case.name: "32 sums"}, dict(zip(NAMES, ["ours", "step"], strict=True)))
show(fig, f"{trips} trips, in each of {millions} Mi threads.", source=runs)
observed(
    "spills-in-a-loop-are-dear",
    "The kernel that spills takes over three times as long.",
    lambda run: run.speedup(case.name, *NAMES),
    on=runs,
    at_least=3,
    unit="× the time",
)

# %% tags=["remove-cell"]
glue("spills_slower", runs.book.speedup(case.name, *NAMES), ".0f")

# %% [markdown]
# On the H100 it takes {glue:text}`spills_slower` times as long, which is worse than we predicted.
# Each spilled sum adds a load and a store to its `FFMA` on every trip, but at the rates above those
# explain only part of the loss. We have not traced the rest.

# %% [markdown]
# ## Local memory without a shortage
#
# An instruction names its registers, and cannot choose one at run time. So an array with an index
# that the compiler does not know goes to the stack, unless it is tiny. The disassembler tells the
# two causes apart: it marks only true spills `SpillRefill`, so the mark is missing below.
# That takes a recent `nvdisasm`: 13.5, which Warpbook installs, prints the mark, and 13.3 does not.

# %% tags=["hide-input"]
source("kernels/sass/spills.cu", "count")
listing(codes, "spill_indexed")
observed(
    "an-unknown-index-goes-local",
    "Eight counters with an index from the data bring LDL and STL, and none is marked as a spill.",
    lambda code: (
        [
            {"SpillRefill" in i.text for i in code.find(f"spill_{k}", "LDL", "STL")}
            for k in ("indexed", "capped")
        ]
        == [{False}, {True}]
    ),
    on=codes,
)
observed(
    "four-counters-stay-in-registers",
    "With four counters, the same source needs no local memory.",
    lambda code: code.count("spill_four", "LDL", "STL"),
    on=codes,
    equals=0,
)

# %% [markdown]
# ## Exercise
#
# Keep all eight counters in registers.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "known-indices-stay-in-registers",
    "Visit every counter, and add one where the index matches. Each index is then a constant, and the stack is gone.",
    lambda code: code.count("spill_compared", "LDL", "STL"),
    on=codes,
    equals=0,
)
listing(codes, "spill_compared")

# %% [markdown]
# ## Limits
#
# This is the worst case: every value is used on every trip. A word that is spilled before a long
# loop and loaded after it costs next to nothing, and may buy a second thread block on the SM. What
# matters is whether `LDL` lies in the loop, which [`warpbook sass audit`](../guide/audit.md) tells you.
#
# The timings are for the H100; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
