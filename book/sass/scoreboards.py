# %% [markdown]
# # Scoreboards: where a kernel waits
#
# A load does not stop a warp; the first instruction that needs the value does. A kernel whose
# threads start four loads before they use any is {glue:text}`together_gain` times as fast on an
# H100 as one that waits for each in turn, with the very same instructions.
#
# ```{glue} scoreboards_waits
# ```

# %% tags=["parameters"]
millions = 16  # values in each timed array, in units of 2**20
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np

from warpbook.cuda import Kernel, Source
from warpbook.measure import Case, Launch, elementwise
from warpbook.notebook import (
    Chapter,
    contributions,
    diagrams,
    glue,
    inferred,
    listing,
    observed,
    recompiled,
    show,
    time_bars,
)

chapter = Chapter("sass")
codes = chapter.code("sass/scoreboards.cu", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()
KING = "SASS King (Florian Mattana, for SM120)"


# %% tags=["remove-cell"]
def trips_to_memory(title, starts):
    rows = {
        f"load {n}": [
            diagrams.Span(t, t + 4, "in flight"),
            diagrams.Span(t + 4, t + 4.5, "", "ours"),
        ]
        for n, t in enumerate(starts)
    }
    return diagrams.timeline(rows, title=title, end=18)


diagrams.show(
    [trips_to_memory("In turn", [0, 4.5, 9, 13.5]), trips_to_memory("Together", [0, 0.5, 1, 1.5])],
    "One warp loads, multiplies and stores four values. The order of its instructions decides whether the trips to memory overlap.",
    source="A sketch, and not a measurement.",
    legend={"step": "a load holds its scoreboard", "ours": "the multiply and the store"},
    key="scoreboards_waits",
)

# %% [markdown]
# ## The question, and a prediction
#
# A load can take hundreds of cycles, and the compiler cannot know how many. So it has the load
# raise a counter, a *scoreboard*, which falls again when the value arrives. An instruction that
# needs the value waits until that counter is zero. A warp has six of them. How does the compiler
# share them out?
#
# We predict that two loads with one consumer will share, since the consumer needs both anyway.
# Follow the line through the two discs below, or point at the `FADD`. (`.CONSTANT` marks a load of
# read-only global memory.)

# %% tags=["remove-input"]
listing(codes, "loads_one_consumer")

# %% [markdown]
# ## One change: a consumer each
#
# Now the first multiply could start while the second load is still under way, if each load has a
# scoreboard of its own.

# %% tags=["remove-input"]
listing(codes, "loads_two_consumers")


# %% tags=["hide-input"]
def scoreboards_of_loads(code, kernel):
    return len({control.write_barrier for control in code.controls(kernel, "LDG")})


observed(
    "one-consumer-one-scoreboard",
    "Two loads that feed one add use one scoreboard.",
    lambda code: scoreboards_of_loads(code, "loads_one_consumer"),
    on=codes,
    equals=1,
    public="loads that feed the same instruction share a scoreboard.",
    source=KING,
    verdict="confirmed",
)
observed(
    "two-consumers-two-scoreboards",
    "With a consumer each, they use two.",
    lambda code: scoreboards_of_loads(code, "loads_two_consumers"),
    on=codes,
    equals=2,
)

# %% [markdown]
# ## Four loads, in turn
#
# Speed depends on how many loads are in flight at once. The next kernel looks as if it had four.
# But `y` might overlap `x`, so the compiler may not move a load above the store before it.
#
# To see what that does, we ask Nsight Compute, NVIDIA's profiler. It looks at the warps at regular intervals, and
# notes the instruction at which each one stands. The red bars on the sm_90a tab are those *stall
# samples*.

# %%
FILE, VARIANTS = "sass/scoreboards.cu", ["loads_in_turn", "loads_together"]
x = rng.standard_normal(n, np.float32)
launches = [
    Launch(Kernel(Source(FILE), name), n // 1024, 256, [x, np.empty_like(x)]) for name in VARIANTS
]
profiles = chapter.profile("stalls", launches)
listing(codes, "loads_in_turn", stalls=profiles)

# %% [markdown]
# The samples do not land on the loads. They land on the rings: each `FMUL` sits out a whole trip to
# memory. A profile blames the instruction that waits, and the scoreboard leads back to the one that
# it waits for.
#
# ## One change: load first
#
# Read all four values into variables before the first store.

# %% tags=["remove-input"]
listing(codes, "loads_together", stalls=profiles)

# %% [markdown]
# The four trips now overlap. The first `FMUL` does most of the waiting. The last two loads share a
# scoreboard, so the third `FMUL` waits for both and the last hardly waits at all. Marking both
# pointers `__restrict__`, a promise that they do not overlap, lets the compiler make the same move
# by itself.


# %% tags=["hide-input"]
def loads_before_a_store(code, kernel):
    return [i.opcode for i in code.find(kernel, "LDG", "STG")].index("STG")


def share(profile, kernel, reason="samples", opcode=""):
    """The share of a kernel's samples that have this reason, on instructions with this opcode."""
    stalls = profile.stalls(kernel)
    chosen = stalls.index.get_level_values("instruction").str.startswith(opcode)
    return stalls.loc[chosen, reason].sum() / stalls["samples"].sum()


one = observed(
    "aliasing-serializes-loads",
    "If the pointers may overlap, only one load starts before the first store.",
    lambda code: loads_before_a_store(code, "loads_in_turn"),
    on=codes,
    equals=1,
)
four = observed(
    "restrict-gathers-loads",
    "Loaded by hand, or with __restrict__, all four do.",
    lambda code: min(loads_before_a_store(code, k) for k in ("loads_together", "loads_restrict")),
    on=codes,
    equals=4,
)
blamed = observed(
    "samples-land-on-the-consumer",
    "In loads_in_turn, most samples fall on multiplies that wait for a load: long scoreboard, in the profiler's words.",
    lambda profile: share(profile, "loads_in_turn", "stall_long_sb", "FMUL"),
    on=profiles,
    at_least=0.6,
    unit="%",
)

# %% [markdown]
# ## Does it matter?
#
# We time both kernels, and the first again with `__restrict__`.

# %%
names = {"in turn": "loads_in_turn", "together": "loads_together", "__restrict__": "loads_restrict"}
kernels = [elementwise(label, FILE, name, per_thread=4) for label, name in names.items()]
CASE = f"scale {millions} Mi"
runs = chapter.measure(
    "scoreboards", [Case(CASE, lambda: ([x], [3 * x]), kernels, input="standard normal")]
)

# %% tags=["hide-input"]
faster = observed(
    "loads-together-are-faster",
    "Starting the four loads together gains over 5%.",
    lambda run: run.speedup(CASE, "together", "in turn"),
    on=runs,
    at_least=1.05,
    unit="× the speed",
)
inferred(
    "bytes-in-flight",
    "With one 4-byte load in flight for each thread, an H100 cannot keep its memory busy.",
    rests_on=[one, four, blamed, faster],
)

# %% tags=["remove-cell"]
colors = {"in turn": "step", "together": "ours", "__restrict__": "ours", "read": "muted"}
caption = "Scaling float32 values, four a thread, beside a kernel that only reads as many bytes."
show(time_bars(runs, {CASE: CASE}, colors), caption, source=runs, key="scoreboards_times")
glue("together_gain", runs.book.speedup(CASE, "together", "in turn"), ".2f")

# %% [markdown]
# ```{glue} scoreboards_times
# ```
#
# The gain is far less than four times, because [other warps run](../basics/occupancy.ipynb) while one waits. They hide most of
# the wait, but not all.

# %% [markdown]
# ## Exercise
#
# Eight loads have a consumer each. There are six scoreboards, and the index and the pointers use
# some. What does the compiler do?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "loads-share-when-short",
    "The first few loads get one each, and the last five or more share one. Their first consumer then waits for them all.",
    lambda code: (
        len({c.write_barrier for c in code.controls("loads_eight", "LDG")[3:]}) == 1
        and scoreboards_of_loads(code, "loads_eight") > 2
    ),
    on=codes,
)
listing(codes, "loads_eight")

# %% [markdown]
# ## Limits
#
# Samples count warps, not the kernel's time, and come from one launch under the profiler. The times
# come from runs without it. Where `ncu` is missing or may not read counters, the recorded profile
# is shown alone.
#
# Only sm_90a has run here; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
