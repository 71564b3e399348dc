# %% [markdown]
# # Fixed trips: a loop that is not there
#
# A loop of eight known trips becomes eight copies of its body, with no branch. In a kernel that
# does little else, on an H100, keeping the loop takes {glue:text}`rolled_cost` times as long, and
# adding a `break` that is never taken, {glue:text}`break_cost` times as long.
#
# ```{glue} trips_times
# ```

# %% tags=["parameters"]
millions = 16  # values in each timed array, in units of 2**20
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np

from warpbook import sass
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
    time_bars,
)

chapter = Chapter("sass")
codes = chapter.code("sass/trips.cu", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()
KING = "SASS King (Florian Mattana, for SM120)"

# %% [markdown]
# ## The question, and a prediction
#
# [The cascade](unroll.ipynb) was for a count that the compiler did not know. If it does know, we
# predict that it writes the body out and the loop is gone.

# %% tags=["remove-input"]
listing(codes, "trips_eight")

# %% [markdown]
# There is no counter, no compare and no branch. Look at the stall counts, too. Each `FFMA` needs
# the one before it, and the compiler holds the warp for just as many cycles as that result takes.

# %% tags=["hide-input"]
observed(
    "eight-trips-eight-ffmas",
    "Eight trips give eight FFMAs and no branch.",
    lambda code: [i.opcode for i in code.find("trips_eight", "FFMA", "BRA")] == ["FFMA"] * 8,
    on=codes,
    public="eight trips compile to eight FFMAs, with no branch back.",
    source=KING,
    verdict="confirmed",
)
observed(
    "dependent-ffma-stalls-four",
    "From one of these FFMAs to the next, the stall is four cycles.",
    lambda code: {control.stall for control in code.controls("trips_eight", "FFMA")[:-1]} == {4},
    on=codes,
)

# %% [markdown]
# ## One change: keep the loop
#
# `#pragma unroll 1` brings back the count (`IADD3`), the compare (`ISETP`) and the branch (`BRA`).

# %% tags=["hide-input"]
sass_diff(codes, "trips_eight", "trips_rolled")
observed(
    "unroll-one-keeps-the-loop",
    "With #pragma unroll 1 there is one loop, and it holds one FFMA.",
    lambda code: [sass.mix(loop)["FFMA"] for loop in code.loops("trips_rolled")] == [1],
    on=codes,
    public="#pragma unroll 1 keeps the loop.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# ## Another: a way out
#
# Add a `break` that depends on the data. Now the threads of one warp may want to leave on different
# trips.

# %% tags=["remove-input"]
listing(codes, "trips_break")

# %% [markdown]
# Two new instructions frame the loop. `BSSY` notes which threads are together before they can part,
# and `BSYNC` holds the early ones until the rest arrive, so that the store is one instruction for
# all of them again.

# %% tags=["remove-input"]
leaves = np.array([8, 2, 8, 5, 1, 8])
rows = {f"trip {trip}": np.where(trip < leaves, "step", "") for trip in range(8)}
rows["BSYNC, store"] = ["store"] * len(leaves)
colors = [np.where(row != "", "ours", "muted") for row in map(np.array, rows.values())]
diagrams.show(
    diagrams.lanes(rows, colors),
    "Six lanes, of which three break early. They wait, and the warp takes as many trips as its slowest lane.",
)

# %% [markdown]
# Between `BSSY` and `BSYNC`, the tabs disagree: up to sm_90a the loop is still written
# out, with a compare and a branch after each step but the last, while for Blackwell the compiler
# keeps it as a loop.

# %% tags=["hide-input"]
observed(
    "break-brings-bssy",
    "The break brings a BSSY and a BSYNC.",
    lambda code: [i.opcode for i in code.find("trips_break", "BSSY", "BSYNC")] == ["BSSY", "BSYNC"],
    on=codes,
    public="a break brings BSSY and BSYNC.",
    source=KING,
    verdict="confirmed",
)
observed(
    "break-stops-unrolling-on-blackwell",
    "For Blackwell, the loop with a break is not unrolled.",
    lambda code: [sass.mix(loop)["FFMA"] for loop in code.loops("trips_break")] == [1],
    on=codes.about("sm_100a", "sm_120a"),
)

# %% [markdown]
# ## Does it matter?
#
# We time the eight trips once, and 128 times over. `limit` is infinity, so the `break` is never
# taken: all three give the same answer, and we time only its test.

# %% tags=["remove-input"]
source("kernels/sass/trips.cu", "repeat")


# %%
def case(repeats):
    def make():
        x = rng.integers(2**20, size=n).astype(np.float32)
        return [x], [x + 3 * 8 * repeats]

    scalars = *np.float32([1, np.inf]), np.int32(repeats)
    names = {"written out": "eight", "kept as a loop": "rolled", "with a break": "break"}
    kernels = [
        elementwise(label, "sass/trips.cu", f"trips_{name}_timed", *scalars)
        for label, name in names.items()
    ]
    return Case(
        f"{repeats} x 8 trips, {millions} Mi",
        make,
        kernels,
        input="whole numbers below 2^20",
        ceiling=False,
    )


cases = [case(1), case(128)]
ONCE, OFTEN = (c.name for c in cases)
runs = chapter.measure("trips", cases)

# %% tags=["hide-input"]
observed(
    "upkeep-outweighs-work",
    "Repeated 128 times, the kept loop and the break each take over twice as long.",
    lambda run: np.min(
        [run.speedup(OFTEN, "written out", k) for k in ("kept as a loop", "with a break")]
    ),
    on=runs,
    at_least=2,
    unit="× the time",
)

# %% tags=["remove-cell"]
colors = {"written out": "ours", "kept as a loop": "step", "with a break": "step"}
fig = time_bars(runs, {OFTEN: "128 times over", ONCE: "once"}, colors)
show(
    fig, f"Eight trips of one FFMA on each of {millions} Mi values.", source=runs, key="trips_times"
)
glue("rolled_cost", runs.book.speedup(OFTEN, "written out", "kept as a loop"), ".1f")
glue("break_cost", runs.book.speedup(OFTEN, "written out", "with a break"), ".1f")

# %% [markdown]
# A `break` is meant to save work. With a body this light its tests cost more than the steps, so it
# can pay only if whole warps leave early.

# %% [markdown]
# ## Exercise
#
# `v = v > limit ? v : v * a + 3` has the effect of the `break`. Does it bring `BSSY` too?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "select-is-predicated",
    "No, and no branch either. Each FFMA after the first gets a predicate, so the warp stays together.",
    lambda code: (
        not code.find("trips_select", "BSSY", "BRA")
        and [bool(i.predicate) for i in code.find("trips_select", "FFMA")] == [False] + [True] * 7
    ),
    on=codes,
)
listing(codes, "trips_select")

# %% [markdown]
# ## Limits
#
# No thread ever leaves early here, so this is not the cost of divergence, nor the gain when a whole
# warp leaves. The timed kernels ask for their unrolling by pragma.
#
# Only sm_90a has run here; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
