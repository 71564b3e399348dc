# %% [markdown]
# # Tune your own kernel
#
# This chapter takes a kernel as one might first write it, and makes it {glue:text}`tuned_gain` times as fast in three small changes. Each comes from the same loop: read, predict, change, check, time.
# All but the last step need no GPU. Download the notebook, put your own kernel in, and it is your study.
#
# ```{glue} tuning_loop
# ```

# %% tags=["parameters"]
arch = "sm_90a"  # for which the listings are shown

# %%
import functools

import numpy as np
import pandas as pd
from IPython.display import display

from warpbook import sass, workbench
from warpbook.cuda import Source
from warpbook.measure import Near
from warpbook.notebook import Chapter, diagrams, glue, observed, show, source, table, time_bars

chapter = Chapter("tuning")
FILE = Source("tuning/density.cu").path
compiles = chapter.can_compile(arch)


@functools.cache
def compiled(name, arch=arch):
    return workbench.compile_file(FILE, arch, f"density_{name}")


# %% tags=["remove-cell"]
steps = {
    "read": "audit",
    "predict": "estimate",
    "change": "diff",
    "check": "emulate",
    "time": "race",
}
loop = diagrams.Panel(440, 84)
for n, (step, call) in enumerate(steps.items()):
    loop.box(90 * n, 0, 76, 46, f"{step}:\n{call}", "peer" if step == "time" else "ours")
    if n:
        loop.arrow((90 * n - 14, 23), (90 * n, 23))
loop.arrow((398, 46), (398, 72), (38, 72), (38, 46))
diagrams.show(
    loop,
    "One round of tuning, and the call for each step.",
    legend={"ours": "on any computer", "peer": "on a GPU"},
    key="tuning_loop",
)

# %% [markdown]
# ## The problem, and its right answer
#
# A *kernel density estimate* turns samples into a smooth curve. It puts a bell of width `h` on each sample, and adds the bells up at each point `x`.

# %% tags=["remove-input"]
source("kernels/tuning/density.cu", "density_first")

# %% [markdown]
# Before any tuning, write the answer down in NumPy, in float64, with how far a right kernel may be from it. A sum of 1,024 floats can lose 1,024 × 2⁻²⁴ of its value, which is 6 × 10⁻⁵. We allow 10⁻⁴. **That bound must not move later**, or any
# change can be made to pass.

# %%
WIDTH, SAMPLES, POINTS = np.float32(0.25), 1024, 1 << 18


def problem(points, samples):
    rng = np.random.default_rng(0)
    x, centers = (rng.standard_normal(count, np.float32) for count in (points, samples))
    y = np.zeros(points)
    for center in centers.astype(np.float64):
        y += np.exp(-0.5 * ((x - center) / WIDTH) ** 2)
    return [x, centers], [Near(y, 1e-4 * y + 1e-30, "float32")]


def is_right(kernel):
    """On the emulator, at a size that leaves a remainder after any unrolling."""
    (x, centers), (wanted,) = problem(256, 37)
    y = np.full(256, np.nan, np.float32)
    kernel.emulate(1, 256, [x, centers, y, np.int32(len(centers)), WIDTH])
    return bool((abs(y - wanted.value) <= wanted.bound).all())


# %% [markdown]
# Then the napkin. There are 2²⁸ terms and only 2 MB of data, so memory is no limit. Each term needs one exponential, and an H100's [special-function pipes](cycles.ipynb#pipes) make 16 in a cycle on each of 132 SMs. At 1.98 GHz
# that is **64 µs**. When we get near it, we stop.
#
# ## Round 1: read what the compiler made

# %%
if compiles:
    display(compiled("first").audit(block=256))

# %% [markdown]
# [The audit](../guide/audit.md) looks through a listing for known faults. It finds float64 in a kernel that has no `double`. The cause is the literal `0.5`, which is a double, and widens the whole expression, `exp` included. Write `0.5f` and `expf`.
#
# ## Round 2: move the division out
#
# The audit also names a division in the loop. The divisor `h * h` never changes, but the compiler may not turn a division into a multiplication, since that rounds differently. We may: our bound has room for it.

# %%
source("kernels/tuning/density.cu", "density_scaled")
if compiles:
    print(compiled("float").diff(compiled("scaled"), block=256))

# %% [markdown]
# The diff says that the change did what we meant, and nothing else: the division's `FCHK`, calls and branches are gone from the loop. In a notebook, leave out `print` to get both listings side by side.
#
# ## Round 3: ask what limits it now
#
# The audit has little left to say, so turn to the cycle model.

# %%
if compiles:
    estimate = sass.estimate(compiled("scaled").kernel, warps=4)
    print(estimate)
    print({part: share for part, share in estimate.busy.items() if share > 0.3})

# %% [markdown]
# The issue slot is full, and the special-function pipe, which the napkin counted, is not. So we need fewer instructions for each term. Most of them belong to `expf`, which takes care to round well over its whole range. The hardware's own
# exponential is in base 2, and is one instruction. Fold log₂e into the scale, and call that. With so short a term, unroll further too, so that the loop's own counting stays a small part.

# %%
source("kernels/tuning/density.cu", "fast_exp2", "density_fast")
if compiles:
    display(compiled("fast").show(block=256))

# %% [markdown]
# Now the special-function pipe is the limit, as on the napkin.
#
# ## Check, and predict
#
# Emulate each version against the answer. Then turn its cycles into a time: a scheduler works through its warps' terms one trip at a time. The busiest SM gets 8 of the 1,024 blocks, which is 16 warps for each scheduler.

# %%
VERSIONS = ["first", "float", "scaled", "fast"]


def check_and_predict(_):
    for name in VERSIONS:
        kernel = compiled(name, "sm_90a").kernel
        estimate = sass.estimate(kernel, warps=8)
        terms = sum(kernel.body[n].opcode == "LDG" for n in estimate.indices)  # in one trip
        cycles = estimate.cycles / estimate.warps / terms
        yield {
            "version": name,
            "right": is_right(compiled(name, "sm_90a")),
            "limit": estimate.limit,
            "cycles a term": cycles,
            "estimated µs": 16 * SAMPLES * cycles / 1980,
        }


predicted = chapter.emulate("sm_90a", check_and_predict)
observed(
    "every-version-is-right",
    "All four versions are within the bound.",
    lambda found: bool(found.table["right"].all()) if len(found.table) else np.nan,
    on=predicted,
)

# %% [markdown]
# ## Time it, beside a peer
#
# A time means little without the best that you could have had for free. Here that is `torch.compile`, which fuses the same formula into one kernel. A contender is a function from the inputs to the outputs.


# %%
def ours(name, x, centers):
    y = np.empty_like(x)  # of a CuPy array, this makes a CuPy array
    kernel = compiled(name, chapter.device.arch)
    kernel.launch(len(x) // 256, 256, [x, centers, y, np.int32(len(centers)), WIDTH])
    return y


@functools.cache
def by_pytorch():
    import torch

    def density(x, centers):
        return (-0.5 / float(WIDTH) ** 2 * (x[:, None] - centers) ** 2).exp().sum(dim=1)

    return torch.compile(density, options={"max_autotune": True, "coordinate_descent_tuning": True})


contenders = {name: functools.partial(ours, name) for name in VERSIONS}
peers = {"torch.compile": lambda *inputs: by_pytorch()(*inputs)}
make = functools.partial(problem, POINTS, SAMPLES)
case = workbench.as_case("density", contenders, make, peers, input="standard normal")
runs = chapter.measure("density", [case])

# %% [markdown]
# `chapter.measure` also shows the book's recording. In a notebook of your own, one call checks, times and gives a table:
#
# ```python
# workbench.race(contenders, *make(), torch_peers=peers)
# ```
#
# Either way it is [the book's harness](../guide/method.md). It poisons the outputs and checks them before it takes a time, keeps the inputs out of L2, lets the contenders take turns, and calls a lead inside the spread a tie.

# %% tags=["hide-input"]
colors = dict.fromkeys(VERSIONS, "step") | {"fast": "ours", "torch.compile": "peer"}
fig = time_bars(runs, {case.name: f"{POINTS:,} points, {SAMPLES:,} samples"}, colors)
show(fig, "The four versions, and the peer.", source=runs)
glue("tuned_gain", runs.book.speedup(case.name, "fast", "first"), ".0f")
glue("against_pytorch", runs.book.compared(case.name, "fast", "torch.compile"))
both = predicted.table.reindex(columns=["version", "limit", "cycles a term", "estimated µs"])
both = both.set_index("version").reindex(VERSIONS)
both["measured µs"] = pd.Series({name: runs.book.us(case.name, name) for name in VERSIONS})
table(
    both,
    "Estimated for an H100, and measured on one.",
    source=[predicted, runs.book],
    formats=".0f",
)
observed(
    "the-model-predicts-each-round",
    "Each estimate is within 20% of the time.",
    (both["estimated µs"] / both["measured µs"] - 1).abs().max(skipna=False),
    on=runs.book,
    at_most=0.2,
    unit="% apart, at most",
)
observed(
    "the-last-version-nears-the-napkin",
    "The last is within 25% of the napkin's 64 µs.",
    runs.book.us(case.name, "fast"),
    on=runs.book,
    at_most=80,
    unit="µs",
)

# %% [markdown]
# Our last version {glue:text}`against_pytorch` the peer, and is close to the napkin. The audit still offers wider loads, but the model says that they would gain nothing: the load/store pipe is not the limit. To go on, we would need fewer exponentials, which is a change of algorithm.
#
# ## Exercise
#
# Compile the first version with `--use_fast_math`. Does that spare you round 1?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}


def with_fast_math(_):
    kernel = workbench.compile_file(FILE, arch, "density_first", ["--use_fast_math"]).kernel
    yield {"rules": {finding.rule for finding in sass.audit(kernel).findings}}


observed(
    "fast-math-keeps-the-doubles",
    "No. The flag replaces only float32 operations, so the audit still finds float64.",
    lambda found: "fp64" in found.table["rules"].item() if len(found.table) else np.nan,
    on=chapter.emulate(arch, with_fast_math),
)

# %% [markdown]
# ## Making it your study
#
# 1. Point `FILE` at your source, or pass a string to `workbench.compile_text`. Flags go in `options`.
# 2. Rewrite `problem`, and derive its bound before you look at any kernel's error.
# 3. Do the napkin, in bytes and in operations.
# 4. Change one thing in a round, and write down what you expect first. When the clock disagrees, find out why before you go on.
#
# Most kernels wait for memory, as this one does not. For those, give `audit` a launch, and it names uncoalesced accesses and bank conflicts by source line. [The guide](../guide/workbench.md) has an example.
#
# ## Limits
#
# - The predicted times are for an H100 at its highest clock.
# - The peer is what the plain formula gives for free. Written in Triton with the same changes, it might well match ours.
