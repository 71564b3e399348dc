# %% [markdown]
# # Stall counts against the clock
#
# For most arithmetic, the GPU does not check whether an operand is ready: the compiler writes the
# wait into the code. So a listing is a table of latencies. This chapter holds it against the H100's
# cycle counter for {glue:text}`latency_count` instructions. Of those that wait by a stall alone, only
# `IMAD.HI` takes more cycles than its stall says.
#
# ```{glue} latency_cycles
# ```

# %% tags=["parameters"]
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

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
    show,
    source,
    table,
)
from warpbook.studies.sass.chains import CHAINS
from warpbook.studies.sass.latency import (
    KINDS,
    LENGTHS,
    PROFILED_TRIPS,
    chain_calls,
    counted_calls,
    cycles,
)

chapter = Chapter("sass")
codes = chapter.code("sass/latency.cu", compiler=compiler)
MNEMONICS = [chain.mnemonic for chain in CHAINS.values()]

# %% [markdown]
# ## The question, and a prediction
#
# Two numbers describe an instruction. Its *latency* is the cycles until the next can use its
# result. Its *interval* is the cycles until the same scheduler can start another that does not need
# it. To find the first, one warp runs a chain in which every step needs the last.

# %% tags=["remove-input"]
listing(codes.loops_with("FFMA"), "op_ffma_chain_32")

# %% [markdown]
# From one `FFMA` to the next the stalls add up to four. The loop's counting hides in the first
# gaps, and only its branch adds time. Since nothing else protects the result, we predict that the
# clock will show the same four.

# %% tags=["remove-input"]
chain = {"a": [diagrams.Span(4 * n, 4 * n + 4, f"step {n}") for n in range(3)]}
stream = {
    name: [diagrams.Span(n + 4 * k, n + 4 * k + 4, f"step {k}", n) for k in range(3)]
    for n, name in enumerate("abcd")
}
look = {"end": 12, "unit": "cycles", "ticks": range(0, 12, 4)}
diagrams.show(
    [
        diagrams.timeline(chain, title="A chain shows the latency", **look),
        diagrams.timeline(stream, title="Independent chains show the interval", **look),
    ],
    "Each box is one FFMA, from its issue to its result. A row is one sum.",
)

# %% [markdown]
# ## One change: a special function

# %% tags=["remove-input"]
listing(codes.loops_with("MUFU"), "op_rsq_chain_32")

# %% [markdown]
# Now each step also holds a [scoreboard](scoreboards.ipynb), and the next waits for it. Here the
# stall is only the least that the wait can be, so we predict that the clock will show more.
#
# ## Timing just one instruction
#
# A compiler folds, reorders and replaces whatever it can, and a loop has its own upkeep. So each
# loop comes in two lengths, of 32 and 64 steps. We take the difference of their cycles, and check
# that the difference of their listings is the 32 instructions that we mean to time. For the
# interval we time a *stream*: four warps on each scheduler run eight chains each. `Op::step` is one
# line of PTX, such as the one beside each listing above.
#
# A scheduler does not give its warps equal turns. With equal work, one warp would end early and the
# last would run alone, with nothing to hide its loop's upkeep. So the warps get equal *time*: each
# runs rounds until a deadline, and reports how many it made. `clock()` reads the SM's own counter.

# %% tags=["remove-input"]
source("kernels/sass/latency.cu", "repeat")

# %% tags=["hide-input"]
loops = chapter.results(
    "loops", ["arch", "mnemonic", "kind", "own", "others", "stall", "scoreboard", "apart"]
)
facts = loops.table.assign(
    pure=(loops.table["own"] == LENGTHS[1] - LENGTHS[0]) & (loops.table["others"].fillna("") == "")
)


def encoded(arch, kind):
    rows = facts[(facts["arch"] == arch) & (facts["kind"] == kind)]
    return rows.set_index("mnemonic").reindex(MNEMONICS)


observed(
    "the-loops-are-pure",
    "For sm_90a, every longer loop has 32 more of its own instruction, and more of no other but NOP, which only carries a stall.",
    lambda _: sum(
        encoded("sm_90a", kind)["pure"].astype(float).sum(skipna=False) for kind in KINDS
    ),
    on=loops,
    equals=len(KINDS) * len(CHAINS),
)
APART = {"chain": 1, "stream": [4 if name in ("DADD", "DMUL", "DFMA") else 8 for name in MNEMONICS]}
observed(
    "the-chains-are-kept",
    "In a chain each step needs the last. In a stream the nearest that it needs is eight back, or four in float64, where the compiler reorders the steps.",
    lambda _: sum(
        (encoded("sm_90a", kind)["apart"] - APART[kind]).abs().sum(skipna=False) for kind in KINDS
    ),
    on=loops,
    equals=0,
)

# %% [markdown]
# Each loop's result is checked against the same steps in Python. Many chains soon repeat their
# values, so it is the listing, and not the result, that shows how many steps ran. No time is taken
# and no clock rate assumed, which matters, since a GPU changes its clock with its load.

# %%
runs = chapter.cycles("latency", counted_calls())


def measured(run, kind):
    return pd.Series({c.mnemonic: cycles(run.value, name, kind) for name, c in CHAINS.items()})


# %% tags=["hide-input"]
chain, stream = encoded("sm_90a", "chain"), encoded("sm_90a", "stream")
waits = chain["scoreboard"] == 1
for run in runs:
    columns = {
        "waits by": waits.map({True: "scoreboard", False: "stall"}),
        "stall, chained": chain["stall"],
        "latency, counted": measured(run, "chain"),
        "stall, independent": stream["stall"],
        "interval, counted": measured(run, "stream"),
    }
    caption = "Cycles for one instruction on one scheduler: as encoded for sm_90a, and as counted."
    table(pd.DataFrame(columns), caption, source=[run, loops], formats=".1f")
plain = ~waits & (waits.index != "IMAD.HI")
observed(
    "a-stall-is-the-latency",
    "Where there is no scoreboard, the latency is the encoded stall to within 2%, but for IMAD.HI.",
    lambda run: (measured(run, "chain") / chain["stall"] - 1)[plain].abs().max(skipna=False),
    on=runs,
    at_most=0.02,
    unit="% apart, at most",
)
observed(
    "a-scoreboard-hides-the-latency",
    "Where there is one, the latency is over 1.5 times the stall.",
    lambda run: (measured(run, "chain") / chain["stall"])[waits].min(skipna=False),
    on=runs,
    at_least=1.5,
    unit="× as long",
)
observed(
    "a-scheduler-issues-once-a-cycle",
    "FADD, FMUL and FFMA have an interval of one cycle, to within 2%.",
    lambda run: (measured(run, "stream")[["FADD", "FMUL", "FFMA"]] - 1).abs().max(skipna=False),
    on=runs,
    at_most=0.02,
    unit="% apart, at most",
)
observed(
    "integers-issue-at-half-rate",
    "IADD3, LOP3 and PRMT have about twice the interval of FADD.",
    lambda run: (
        np.mean(measured(run, "stream")[["IADD3", "LOP3", "PRMT"]].to_numpy())
        / measured(run, "stream")["FADD"]
    ),
    on=runs,
    at_least=1.8,
    at_most=2.2,
    unit="× as long",
)

# %% tags=["remove-cell"]
fig, (panels,) = figure(1, 2, height=6.4, sharey=True)
places = np.arange(len(MNEMONICS))
titles = {"chain": "latency: each needs the last", "stream": "interval: independent"}
for (kind, title), panel in zip(titles.items(), panels, strict=True):
    panel.barh(
        places,
        encoded("sm_90a", kind)["stall"],
        0.6,
        color=COLORS["step"],
        label="stall, for sm_90a",
    )
    for run, marker in zip(runs, "oDs^v" * len(runs), strict=False):
        if (timed := measured(run, kind)).notna().any():
            panel.scatter(
                timed,
                places,
                s=26 if run.binding else 9,
                marker=marker,
                color=COLORS["peer" if run.binding else "ink"],
                label=f"counted on {run.label}",
                zorder=3,
            )
    panel.set(title=title, xlabel="cycles for one instruction", ylim=(len(places) - 0.4, -0.6))
    panel.grid(axis="x")
panels[0].set_yticks(places, MNEMONICS)
panels[0].tick_params(axis="y", length=0)
fig.legend(*panels[1].get_legend_handles_labels(), loc="outside upper left", ncols=2)
show(
    fig,
    "What the compiler encodes, and what the clock shows. On the left, those from POPC to F2I and"
    " from SHFL to LDSM also wait on a scoreboard, so their stall is only a minimum.",
    source=[loops, *runs],
    key="latency_cycles",
)
glue("latency_count", len(CHAINS))

# %% [markdown]
# ## One that disagrees
#
# `IMAD.HI` takes half as long again as its stall. For a second opinion we ask Nsight Compute. It
# also counts the cycles that the warp spent in a fixed *wait*, and those in which it issued. `FFMA`
# and the four MMAs are the controls.

# %% tags=["hide-input"]
METRICS = {
    "by the profiler": "sm__cycles_active.max",
    "of which waiting": "smsp__warps_issue_stalled_wait.sum",
    "issuing": "smsp__warps_issue_stalled_selected.sum",
}
CHECKED = ["imad_hi", "ffma", "hmma", "imma", "hmma_sp", "imma_sp"]
calls = [call for name in CHECKED for call in chain_calls(name)]
counters = chapter.counters("cycles", calls, list(METRICS.values()))


def profiled(profile, metric="by the profiler"):
    def step(name):
        short, long = (profile.value(f"op_{name}_chain_{n}", METRICS[metric]) for n in LENGTHS)
        return (long - short) / (LENGTHS[1] - LENGTHS[0]) / PROFILED_TRIPS

    return pd.Series({CHAINS[name].mnemonic: step(name) for name in CHECKED})


names = [CHAINS[name].mnemonic for name in CHECKED]
columns = {"stall": chain["stall"][names], "by the kernel": measured(runs[0], "chain")[names]}
columns |= {metric: profiled(counters[0], metric) for metric in METRICS}
caption = "Cycles for one step of a chain."
table(pd.DataFrame(columns), caption, source=[runs[0], counters[0]], formats=".1f")
observed(
    "two-counters-agree",
    "The profiler's count is the kernel's own, to within 1%.",
    lambda profile: (profiled(profile) / columns["by the kernel"] - 1).abs().max(skipna=False),
    on=counters[0],
    at_most=0.01,
    unit="% apart, at most",
)
observed(
    "imad-hi-waits-past-its-stall",
    "IMAD.HI takes three cycles more than its stall, and they count as a fixed wait.",
    lambda profile: (profiled(profile, "of which waiting") + 1 - chain["stall"])["IMAD.HI"],
    on=counters,
    at_least=2.9,
    at_most=3.1,
    unit="cycles",
)

# %% [markdown]
# So for `IMAD.HI` the stall is not the whole story: something other than the control code holds the
# warp, and we have not found what.

# %% [markdown]
# These counts are also the rates of [the cycle model](../tuning/cycles.ipynb). Run this chapter on another card, and the model can [use that card's](../guide/cycles.md#rates).
#
# ## Other architectures
#
# The compiler knows every GPU's pipelines, and so its listings describe cards that we do not have.
# A dash marks a step that waits on a scoreboard there, or whose PTX became other instructions.

# %% tags=["hide-input"]
archs = facts["arch"].unique()
stalls = pd.DataFrame(
    {arch: encoded(arch, "chain").query("pure and scoreboard == 0")["stall"] for arch in archs}
)
fixed = stalls.reindex(waits.index[~waits])
caption = "The stall between two dependent instructions. Compiled only."
table(fixed, caption, source=loops, formats=".0f")
king = chapter.published("cycles", ["mnemonic", "cycles"])
glue("king_hmma", king.table.set_index("mnemonic")["cycles"].get("HMMA", np.nan), ".0f")
glue("listed_hmma", encoded("sm_120a", "chain")["stall"]["HMMA.16816"], ".0f")

# %% [markdown]
# These are what the compiler writes, and a card can take longer. For a chain of `HMMA` on sm_120a the stalls add up to
# {glue:text}`listed_hmma` cycles. Florian Mattana timed such a chain on an SM120 card, for
# [SASS King](https://github.com/florianmattana/sass-king), and found about {glue:text}`king_hmma`. His is the measurement, and
# we have no card on which to look into the difference. At a GeForce card's published rate, one such `HMMA` takes the tensor core for 32 cycles, which may be most of it.

# %% tags=["remove-input"]
caption = "Cycles for one step of a dependent chain, roughly, as measured on an SM120 card."
table(king.table.set_index("mnemonic"), caption, source=king, formats=".0f")

# %% [markdown]
# ## Exercise
#
# How many independent `FFMA`s must a scheduler have at hand, to start one in every cycle?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "four-ffmas-fill-the-pipe",
    "The latency over the interval: four. They can be four chains in one warp, or one chain in each of four warps.",
    lambda _: chain["stall"]["FFMA"] / stream["stall"]["FFMA"],
    on=loops,
    equals=4,
)

# %% [markdown]
# ## Limits
#
# Each instruction feeds one of its own kind; a result that crosses to another pipeline can take a
# cycle or two more. `HFMA2` is left out: for sm_80 and sm_90a the compiler sends it to two
# pipelines in turn, and reorders its chains, so that we could write no pure loop. The loads have no
# bank conflicts, and hit their caches. [Global memory](../basics/machine.ipynb#the-memories) is not here, since its latency is the cache's
# and not the instruction's.
#
# The counts are for the H100; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
