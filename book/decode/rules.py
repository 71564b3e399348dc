# %% [markdown]
# # Rules of thumb on trial
#
# Much advice on decode kernels is about registers, and what it really changes is how many loads a warp has in
# flight. With no `__launch_bounds__`, our `__dp4a` GEMV waits for its weights {glue:text}`waits_plain` times in each trip
# of its loop. Adding `__launch_bounds__(128, 1)` brings that down to {glue:text}`waits_roomy`, and on an H100 gains
# {glue:text}`bounds_gain`. Full occupancy loses time here, since it spills. And `__ldcs` on weights gains only in a
# benchmark that rotates through too little memory.
#
# ```{glue} waits
# ```

# %% tags=["parameters"]
rows = 14336  # of the weights
columns = 4096

# %% tags=["hide-input"]
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from warpbook import InputError
from warpbook.measure import Contender
from warpbook.notebook import (
    COLORS,
    Chapter,
    bars,
    contributions,
    figure,
    glue,
    hypothesis,
    observed,
    sass_diff,
    show,
    source,
    table,
)
from warpbook.studies.decode.borrowed import cache_gpu
from warpbook.studies.decode.cases import cache_case, cached, product_case, rung

if rows < 256 or columns < 256 or columns % 32:
    raise InputError(
        f"rows and columns must be at least 256, and columns a multiple of 32, not {rows} and {columns}."
    )
chapter = Chapter("decode")
codes = chapter.code("decode/rules.cu", "decode/ladder.cu", "decode/attention.cu").about("sm_90a")
codes = codes.of("gemv_dp4a", "rule_no_bounds")
loops = codes.main_loops()
IMP = "The imp inference engine, on an RTX 5090,"

# %% [markdown]
# ## The question, and a prediction
#
# The notes of the imp inference engine give rules for decode kernels, from an RTX 5090. Do they travel? We
# make each one a single change to a kernel of this study: mostly to [the ladder's](ladder.ipynb) `__dp4a` rung. A kernel
# that is bound by memory needs bytes in flight, from many warps or from many loads in each. So we predict that
# a rule matters only where it changes their product.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the changes", "code_prompt_hide": "Hide the changes"}
source("kernels/decode/rules.cu")

# %%
BASE = "gemv_dp4a"
CAPS = [f"rule_{n}_registers" for n in (32, 40, 48)]
BOUNDS = ["rule_no_bounds", "rule_bounds_threads", "rule_bounds_12_blocks"]
CALLS = ["rule_called_by_reference", "rule_called_by_value"]
TEAMS = {  # by rows, and by K
    "__dp4a": (BASE, "rule_dp4a_by_k"),
    "a table in shared memory": ("gemv_table", "rule_table_by_k"),
    "a table in registers": ("gemv_prmt", "rule_prmt_by_k"),
    "exp2f": ("rule_computed", "rule_computed_by_k"),
}
names = [*CAPS, *BOUNDS, *CALLS, "rule_ldcs_weights", *(n for pair in TEAMS.values() for n in pair)]
gemv = product_case("mxfp4", 1, rows, columns, [rung(name) for name in names])


def attending(file, kernel):
    tuning = cache_gpu.Tuning(f"decode/{file}", kernel)
    return Contender(
        kernel, lambda q, c: [cache_gpu.attention(q, c.stored(), 128**-0.5, tuning)], prepare=cached
    )


pair = [attending("rules.cu", f"rule_{way}_cache") for way in ("plain", "ldcs")]
cache = cache_case(8, 32, 8, 8192, 128, [*pair, attending("attention.cu", "cache_attend")])
shallow = {  # the same again, with too little rotation: see the rule on __ldcs
    case.name: replace(case, name=f"{case.name} shallow", rotation=2, contenders=some)
    for case, some in [(gemv, [rung(BASE), rung("rule_ldcs_weights")]), (cache, pair)]
}
runs = chapter.measure("rules", [gemv, cache, *shallow.values()])

# %% [markdown]
# Each GPU gets a verdict of its own, from its times. A change within 1%, or within the spread of the two timings,
# is no effect.


# %% tags=["hide-input"]
def verdict(run, case, before, after, low, high):
    """The gain in speed, held against a rule that puts it between `low` and `high`."""
    times = run.case(case.name).reindex([before, after])
    gain = np.round(run.speedup(case.name, after, before) - 1, 3)  # as the tables print it
    noise = max(0.01, times["spread"].max())
    if np.isnan(gain):
        return gain, "not timed"
    if abs(gain) <= noise:
        return gain, "holds" if low <= 0 <= high else "no effect"
    if low <= gain <= high:
        return gain, "holds"
    same_way = (gain > 0 and high > 0) or (gain < 0 and low < 0)
    return gain, "the same way, by another amount" if same_way else "does not hold"


def judge(trials, caption, case=gemv):
    """`trials` has, for each label, the two kernels and what the rule says of the second."""
    for run in runs:
        lines = {
            label: [*(run.us(case.name, k) for k in trial[:2]), *verdict(run, case, *trial)]
            for label, trial in trials.items()
        }
        frame = pd.DataFrame(
            lines.values(), list(lines), ["µs before", "µs after", "gain", "the rule"]
        )
        formats = {"µs before": ".1f", "µs after": ".1f", "gain": "+.1%"}
        table(frame, caption, source=run, formats=formats)


def loads_weights(instruction):
    """The other wide loads are those of x, which is marked as constant."""
    return instruction.matches("LDG.128") and not instruction.matches("LDG.CONSTANT")


def waits(code, kernel):
    """How often a trip of the loop waits for weights. Those loaded before a wait come together."""
    count, pending = 0, set()
    for i in code.kernel(kernel).instructions:
        if pending & {*i.control.waits}:
            count, pending = count + 1, set()
        if loads_weights(i):
            pending.add(i.control.write_barrier)
    return count


def registers(code, kernel):
    return 1 + max(int(n) for i in code.find(kernel) for n in re.findall(r"\bR(\d+)", i.text))


# %% tags=["remove-cell"]
SHOWN = {
    "at most 32 registers": "rule_32_registers",
    "no bounds": "rule_no_bounds",
    "at most 48 registers": "rule_48_registers",
    "__launch_bounds__(128, 1)": BASE,
}


def each_shown(function, code):
    return pd.Series(
        {label: function(code, k) if k in code.kernels else np.nan for label, k in SHOWN.items()}
    )


whole, trip = next(iter(codes)), next(iter(loops))
fig, [axes] = figure(1, 2, height=2, sharey=True)
bars(axes[0], each_shown(registers, whole))
bars(axes[1], each_shown(waits, trip), better="shorter")
axes[0].set_title("registers that the code names")
axes[1].set_title("waits for weights in a trip")
axes[1].locator_params(axis="x", integer=True)
show(fig, "One source, whose loop loads four rows of weights.", source=whole, key="waits")
glue("waits_plain", each_shown(waits, trip)["no bounds"], ".0f")
glue("bounds_gain", runs.book.speedup(gemv.name, BASE, "rule_no_bounds") - 1, ".0%")
glue("waits_roomy", each_shown(waits, trip).iloc[-1], ".0f")

# %% [markdown]
# ## Do 48 registers give full occupancy?
#
# [Occupancy](../basics/occupancy.ipynb) is the share of an SM's room for warps that a kernel can fill. An SM has 65,536 registers, a quarter
# for each scheduler, and hands them out in eights. It has room for 64 warps on an H100, and 48 on an RTX 5090.


# %%
def occupancy(registers, room):
    return min(4 * (16384 // (32 * (registers + -registers % 8))) / room, 1)


ROOM = {"H100": 64, "RTX 5090": 48}
most = pd.DataFrame(
    {card: {n: occupancy(n, room) for n in (32, 40, 48, 64)} for card, room in ROOM.items()}
)

# %% tags=["hide-input"]
table(
    most.rename_axis("registers"),
    "The most occupancy that the registers allow.",
    source="Computed from the limits that CUDA's own headers state, in arch_traits.h.",
    formats=".0%",
)
observed(
    "48-registers-are-not-full-occupancy",
    "By those limits, 48 registers fill under 85% of either card. Full occupancy takes 40 on one, and 32 on the other.",
    most.loc[48].max(),
    at_most=0.85,
    unit="%",
    public="up to 48 registers a thread give full occupancy.",
    source=IMP,
    verdict="refuted",
)

# %% [markdown]
# Is full occupancy worth having? `__maxnreg__` caps the registers. At 32 the H100 can be full, and the loop no
# longer fits: it *spills* to local memory (`STL` and `LDL`).

# %% tags=["remove-input"]
sass_diff(loops, BOUNDS[0], "rule_32_registers", ["LDG.128", "STL", "LDL"], only_watched=True)
observed(
    "full-occupancy-spills-the-gemv",
    "Capped at 32 registers, the loop reloads spilled values. At 48 it does not.",
    lambda code: (
        bool(code.find("rule_32_registers", "LDL")) and not code.find("rule_48_registers", "LDL")
    ),
    on=loops,
)
judge(
    {f"at most {name.split('_')[1]}": (BOUNDS[0], name, 0, np.inf) for name in CAPS},
    "A cap on registers, against the compiler's own choice. The rule is that more occupancy does no harm.",
)
observed(
    "full-occupancy-is-slower",
    "At 32 registers the kernel is at least 8% slower than with no cap.",
    lambda run: run.speedup(gemv.name, BOUNDS[0], "rule_32_registers"),
    on=runs,
    at_least=1.08,
    unit="× the time",
)

# %% [markdown]
# A cap of 48 gains, because it is more than the compiler would have taken.
#
# ## Does `__launch_bounds__` cost time?
#
# It has two arguments: the most threads in a block, and how many blocks an SM should hold. Without the second,
# the compiler aims at high occupancy, and saves registers by loading each row just before its use. Told that one
# block is enough, it loads all four first.

# %% tags=["remove-input"]
fig, [[ax]] = figure(height=1.8)
forms = {"(128, 1)": BASE, "no bounds": "rule_no_bounds"}
for y, kernel in enumerate(forms.values()):
    loop = trip.find(kernel) if kernel in trip.kernels else []
    products = [n for n, i in enumerate(loop) if i.matches("IDP")]
    loads = [n for n, i in enumerate(loop) if loads_weights(i)]
    ax.plot(products, [y] * len(products), "|", color=COLORS["muted"], markersize=10)
    ax.plot(loads, [y + 0.3] * len(loads), "v", color=COLORS["ours"])
ax.set(yticks=[0, 1], yticklabels=list(forms), ylim=(-0.4, 1.6), xlabel="place in the loop")
show(fig, "A triangle is a load of weights, and a stroke is a __dp4a.", source=trip)
sass_diff(loops, "rule_no_bounds", BASE, ["LDG.128", "LDG.U8"], only_watched=True)
observed(
    "launch-bounds-gather-the-loads",
    "With __launch_bounds__(128, 1), a trip waits for weights at most half as often as with no bounds.",
    lambda code: waits(code, BASE) / waits(code, "rule_no_bounds"),
    on=loops,
    at_most=0.5,
    unit="× as many",
)
bounded = {"(128)": BOUNDS[1], "(128, 1)": BASE, "(128, 12)": BOUNDS[2]}
judge(
    {label: (BOUNDS[0], name, -0.2, -0.045) for label, name in bounded.items()},
    "Three forms of __launch_bounds__, against none. The rule is that they cost time.",
)
observed(
    "launch-bounds-need-not-cost",
    "None of these three costs 2%. A fourth, (128, 16), would cap the registers at 32, which cost time above.",
    lambda run: np.min([run.speedup(gemv.name, name, BOUNDS[0]) for name in bounded.values()]),
    on=runs,
    at_least=0.98,
    unit="× the speed",
    public="__launch_bounds__ costs 4.5 to 20%.",
    source=IMP,
    verdict="depends on the code",
)

# %% [markdown]
# ## Do `__noinline__` helpers spill?
#
# We make the dot product a function that is really called. If it takes `x` by reference, `x` needs an address,
# and registers have none: it is stored to local memory. By value, it stays in registers.

# %% tags=["remove-input"]
for name in CALLS:
    sass_diff(codes, BASE, name, ["CALL", "STL", "LDL"], only_watched=True)
observed(
    "called-helper-spills-its-reference",
    "Taking x by reference, the called helper makes the kernel use local memory.",
    lambda code: bool(code.find(CALLS[0], "CALL") and code.find(CALLS[0], "STL")),
    on=codes,
    public="__noinline__ helpers spill.",
    source=IMP,
    verdict="depends on the code",
)
observed(
    "call-by-value-does-not-spill",
    "The cause is the reference. Taking x by value, the helper is still called, and nothing is in local memory.",
    lambda code: bool(code.find(CALLS[1], "CALL")) and not code.find(CALLS[1], "STL", "LDL"),
    on=codes,
)
judge(
    {name.removeprefix("rule_").replace("_", " "): (BASE, name, -1, -0.01) for name in CALLS},
    "A call, against inlining. The rule is that it costs time.",
)

# %% [markdown]
# ## Does `__ldcs` help the KV cache, and not the weights?
#
# `__ldcs` marks a load's bytes as the first to be evicted (`.EF`). That can help only if something else in L1 or L2
# is worth keeping. The cache here has [given scales](cache.ipynb).

# %% tags=["remove-input"]
sass_diff(loops, BASE, "rule_ldcs_weights", ["LDG.128", "LDG.EF"], only_watched=True)
judge(
    {"on weights": (BASE, "rule_ldcs_weights", 0, 0)},
    "__ldcs, against plain loads. The rule is that nothing changes.",
)
sass_diff(loops, "rule_plain_cache", "rule_ldcs_cache", ["LDG.128", "LDG.EF"], only_watched=True)
judge(
    {"on the cache": ("rule_plain_cache", "rule_ldcs_cache", 0.02, 0.04)},
    "The same, on attention's KV cache. The rule is that it gains a little.",
    cache,
)
observed(
    "ldcs-is-one-modifier",
    "In both kernels, __ldcs marks the loads of codes, and the loop keeps its length.",
    lambda code: all(
        code.find(after, "LDG.EF") and len(code.find(after)) == len(code.find(before))
        for before, after in [(BASE, "rule_ldcs_weights"), ("rule_plain_cache", "rule_ldcs_cache")]
    ),
    on=loops,
)

HINTS = {  # the case, the plain kernel, and the one with __ldcs
    "on weights": (gemv, BASE, "rule_ldcs_weights"),
    "on the cache": (cache, "rule_plain_cache", "rule_ldcs_cache"),
}


def gains(run, ending=""):
    return pd.Series(
        {where: run.speedup(c.name + ending, b, a) - 1 for where, (c, a, b) in HINTS.items()}
    )


observed(
    "ldcs-does-nothing-for-weights",
    "On weights, it changes the speed by under 1%.",
    lambda run: abs(gains(run)["on weights"]),
    on=runs,
    at_most=0.01,
    unit="% apart",
)
observed(
    "ldcs-helps-the-cache-a-little",
    "On the cache, it gains between 1% and 4%.",
    lambda run: gains(run)["on the cache"],
    on=runs,
    at_least=0.01,
    at_most=0.04,
    unit="% more",
    public="__ldcs gives 2 to 4% on a KV cache, and none on weights.",
    source=IMP,
    verdict="confirmed",
)

# %% [markdown]
# ### A trap for benchmarks
#
# It is usual to rotate through buffers of twice the L2's size, so that each has left the cache before its next turn.
# That assumes that the oldest bytes leave first, and `__ldcs` asks for another order. Here are the same kernels,
# timed both ways.

# %% tags=["hide-input"]
for run in runs:
    lines = {
        (where, size): [
            run.us(c.name + ending, a),
            run.us(c.name + ending, b),
            gains(run, ending)[where],
        ]
        for where, (c, a, b) in HINTS.items()
        for size, ending in {"twice the L2": " shallow", "up to 32 times": ""}.items()
    }
    formats = {"µs, plain": ".1f", "µs, __ldcs": ".1f", "gain": "+.1%"}
    frame = pd.DataFrame(lines, list(formats)).T
    table(frame, "By the size of the rotation.", source=run, formats=formats)
observed(
    "shallow-rotation-flatters-ldcs",
    "With buffers of twice the L2, both kernels with __ldcs look at least 3% faster than they are.",
    lambda run: np.min(
        [run.us(c.name, k) / run.us(shallow[c.name].name, k) for c, _, k in HINTS.values()]
    ),
    on=runs,
    at_least=1.03,
    unit="× the speed",
)
hypothesis(
    "marked-bytes-linger-in-l2",
    "Marked bytes push out each other, so a part of the buffers stays in L2 from one turn to the next.",
    experiment="count the L2's hits over a whole graph, with the profiler's cache control off.",
)

# %% [markdown]
# A real model reads gigabytes before it returns to a layer. Our own kernels load with `no_allocate`, a similar hint,
# and so this study times all contenders with the larger rotation.

# %% [markdown]
# ## By rows, or by K?
#
# In *row-parallel* work each warp has rows of its own. In *K-parallel* work the four warps of a thread block share
# their rows, and add their sums after a barrier. There are then four times as many warps, each with a quarter of
# the work. We try both with four ways to unpack, from the cheapest to one that computes each value with `exp2f`.

# %% tags=["remove-input"]
sass_diff(codes, BASE, "rule_dp4a_by_k", ["SHFL", "STS", "BAR", "LDS"], only_watched=True)
words = {label: trip.count(pair[0]) / 16 for label, pair in TEAMS.items()}  # 16 to a trip
judge(
    {f"{label} ({words[label]:.0f})": (*pair, 0.01, np.inf) for label, pair in TEAMS.items()},
    "K-parallel against row-parallel. In brackets are sm_90a's instructions for eight weights. The rule on trial is that K-parallel is faster.",
)
observed(
    "dear-unpacking-does-not-favor-k",
    "The dearest unpacking gains no more from K-parallel work than the cheapest.",
    lambda run: (
        run.speedup(gemv.name, *TEAMS["exp2f"][::-1])
        / run.speedup(gemv.name, *TEAMS["__dp4a"][::-1])
    ),
    on=runs,
    at_most=1,
    unit="× the gain",
)

# %% [markdown]
# There is no trend: the two tables cost about the same instructions, and move in opposite directions. By rows, this
# layer already has 27 warps for each SM of an H100. Splitting K pays where warps are scarce, as in
# [the ladder's fifth rung](ladder.ipynb).

# %% [markdown]
# ## What the trials say
#
# Our prediction half held. The largest gains came from gathering the loads. But two of the three largest losses came
# with spills, which it did not foresee. Look for both in the SASS before you trust a rule.
#
# ## Limits
#
# - The rules come from other kernels on another card. A verdict here is about these kernels on the GPU that it names.
# - Every time of the `__dp4a` rung includes the launch that quantizes `x`, which dilutes a gain.
# - In a whole model, `__ldcs` could keep something of use in L2 for the next kernel. A kernel timed alone cannot show that.

# %% tags=["remove-input"]
contributions(codes)
