# %% [markdown]
# # The machine
#
# A GPU is many small processors that share one slow memory. An H100 can do about {glue:text}`ridge` operations on
# its tensor cores in the time that one byte takes to arrive, so nearly every trick in this book is a way to move fewer bytes,
# or to stay busy while they move.
#
# ```{glue} machine
# ```
#
# These five opening chapters are for a programmer who has written a CUDA kernel and little more. They give the words and the
# arithmetic that all later chapters use.

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook.notebook import COLORS, Chapter, diagrams, figure, glue, observed, show, source, table
from warpbook.studies.basics import pictures, timed
from warpbook.studies.basics.borrowed import counted_calls, cycles, forms

chapter = Chapter("basics")

# %% tags=["remove-cell"]
diagrams.show(
    [pictures.card(), pictures.multiprocessor()],
    "An H100. Data rises from global memory, through L2 and an SM's own memory, to the registers, where arithmetic can reach it.",
    source="The sizes are from NVIDIA's data sheet and tuning guide for the H100 SXM.",
    key="machine",
)

# %% [markdown]
# ## SMs, warps and schedulers
#
# When you launch a kernel, the GPU deals its thread blocks out to its *streaming multiprocessors*, the SMs. A block stays
# on one SM until it ends. An SM holds several blocks if they fit, and takes another when one is done.
#
# An SM does not run threads one by one. It runs *warps*: groups of 32 threads that share one instruction at a time. A thread's place
# in its warp, from 0 to 31, is its *lane*. One add instruction makes 32 sums, one in each lane.
#
# Each warp belongs to one of the SM's four *schedulers*. In every cycle a scheduler picks one of its warps that is not waiting for
# anything, and *issues* (starts) that warp's next instruction. Changing from one warp to another is free, because every
# resident warp keeps its registers the whole time. That is why the registers are as large as the SM's cache.
#
# ## The memories
#
# | Memory | Size on an H100 | Who sees it | In CUDA |
# |---|---|---|---|
# | registers | 256 KB an SM; at most 255 for a thread, of 4 bytes each | one thread | local variables |
# | shared memory | up to 228 KB an SM | one thread block | `__shared__`; you fill it yourself. Over 48 KB it must be [dynamic](../gemm/feeding.ipynb). |
# | L1 cache | what shared memory leaves of 256 KB | one SM | automatic |
# | L2 cache | 50 MB | all SMs | automatic |
# | global memory | 80 GB | all SMs, and the host | `cudaMalloc`, and every tensor |
#
# Each step down is larger, and slower to answer. [A later chapter](../sass/latency.ipynb) counts cycles with the SM's own clock. From
# its recordings, here are the two numbers that describe an instruction. The *latency* is how long its result takes. The *interval*
# is how soon the scheduler can start another, if that does not need the result.

# %% tags=["hide-input"]
STEPS = {
    "ffma": "multiply and add, in FP32",
    "lds": "load from shared memory",
    "hmma": "a 16×8×16 product on the tensor core",
}
clocks = chapter.counted("sass/latency", counted_calls(STEPS))
counted = {
    words: {
        "latency": cycles(clocks[0].value, name, "chain"),
        "interval": cycles(clocks[0].value, name, "stream"),
    }
    for name, words in STEPS.items()
}
table(
    pd.DataFrame(counted).T,
    "Cycles for one warp's instruction, on one scheduler.",
    source=clocks[0],
    formats=".0f",
)

# %% [markdown]
# ### How far away is memory?
#
# A load from global memory has no one latency. It depends on which cache has the value. To measure it, let one thread follow a chain of links, where
# each load gives the address of the next. Nothing can overlap, so the time of a step is the latency. This is called *pointer chasing*.
#
# The links visit every 128-byte line of an array once, in random order, and then start again. We predict stairs: an array that fits in a cache is answered from there,
# and a larger one from the level below.

# %% tags=["remove-input"]
source("kernels/basics/timed.cu", "follow_links")

# %%
chases = {kilobytes: timed.follow_links(kilobytes) for kilobytes in 2 ** np.arange(4, 19)}
latencies = chapter.cycles("links", list(chases.values()))

# %% tags=["hide-input"]
fig, [[ax]] = figure(height=2.9)
for run in latencies:
    ax.plot(list(chases), [run.cycles(call) for call in chases.values()], "o-", label=run.label)
ax.set(xscale="log", xlabel="size of the array", ylabel="cycles a load (lower is better)")
ax.set_xticks([16, 256, 4096, 65536], ["16 KB", "256 KB", "4 MB", "64 MB"])
ax.set_ylim(bottom=0)
ax.minorticks_off()
ax.grid()
ax.legend()
show(
    fig,
    "The latency of a load from global memory. Each point is the mean of 4,096.",
    source=latencies,
)
for level, kilobytes in {"l1": 32, "l2": 4096, "memory": 262144}.items():
    glue(f"{level}_latency", latencies[0].cycles(chases[kilobytes]), ".0f")
observed(
    "l2-is-far-behind-l1",
    "A load from an array of 1 MB takes over four times as long as from one of 32 KB.",
    lambda run: run.cycles(chases[1024]) / run.cycles(chases[32]),
    on=latencies,
    at_least=4,
    unit="× as long",
)
observed(
    "memory-is-behind-l2",
    "From one of 256 MB, it takes over 1.5 times as long again.",
    lambda run: run.cycles(chases[262144]) / run.cycles(chases[1024]),
    on=latencies,
    at_least=1.5,
    unit="× as long",
)

# %% [markdown]
# On the H100, a step takes {glue:text}`l1_latency` cycles from L1, {glue:text}`l2_latency` from L2, and {glue:text}`memory_latency` from global memory itself. A few of those go to working out the address.
# The stair out of L2 begins before its 50 MB, since L2 is built in two halves, and an SM is served by the nearer one.
#
# In the time of one load from memory, a scheduler could issue hundreds of instructions. [The fifth chapter](occupancy.ipynb) is about filling that time.
#
# ## Two limits, on a napkin
#
# **Arithmetic.** A scheduler starts one multiply-add in every cycle, for 32 lanes. That counts as two operations, so
#
# > 132 SMs × 4 schedulers × 32 lanes × 2 operations × 1.98 GHz = 67 TFLOP/s in FP32.
#
# *Tensor cores* multiply small matrices, and are far faster. In FP16, a loop of nothing but [their fastest instruction](../hopper/wgmma.ipynb) measures {glue:text}`tensor_roof` TFLOP/s.
# The older one in the table does two thirds as much in a cycle.
#
# **Memory.** The data sheet says 3.35 TB/s. A kernel that only reads gets {glue:text}`bandwidth` TB/s. The book calls that kernel `read`, and
# times it beside every kernel that mostly moves data.
#
# A kernel cannot finish before its operations are done, nor before its bytes have moved. So its time is at least the larger of
#
# > operations / peak rate, and bytes / bandwidth.
#
# Which of the two is larger depends only on the kernel's *arithmetic intensity*: its operations for each byte of global memory. Work two cases by hand.
#
# - **`c = a + b`** on floats reads 8 bytes and writes 4 for one add. Its intensity is 1/12. On 16 million values that is 201 MB, or
#   64 µs of memory, against a quarter of a microsecond of arithmetic. It is *memory-bound*.
# - **A matrix product (GEMM)** of two FP16 squares of side 4096 has 2 × 4096³ = 137 billion operations, on three matrices of 34 MB. Its intensity is 1,365. That is
#   32 µs of memory against some 150 µs of tensor cores. It is *compute-bound*, if each byte is fetched only once.
#
# ## The experiment: a roofline
#
# Plot speed against intensity, and the two limits make a slope and a roof. That is the *roofline*. We predict that no
# kernel lies above it, and that a well-made one lies close. To test that, take five kernels that later chapters build and time.

# %%
N = 16 * 2**20
KERNELS = {  # the experiment, case and contender, the operations, and the roof that applies
    "vector add": ("sass/add", "add 16 Mi", "checked", N, "FP32"),
    "FP32 GEMM, naive": ("sass/sgemm", "f32 2048", "naive", 2 * 2048**3, "FP32"),
    "FP32 GEMM, tiled": ("sass/sgemm", "f32 2048", "register tiles", 2 * 2048**3, "FP32"),
    "FP4 matrix × vector": (
        "decode/ladder",
        "mxfp4 1x14336x4096",
        "overlap",
        2 * 14336 * 4096,
        "tensor cores",
    ),
    "FP16 GEMM": ("hopper/ladder", "f16 4096", "held", 2 * 4096**3, "tensor cores"),
}

# %% tags=["hide-input"]
wanted = dict.fromkeys([*(kernel[0] for kernel in KERNELS.values()), "gemm/roofs"])
runs = {name: chapter.measured(name).book for name in wanted}
bandwidth = runs["sass/add"].case("add 16 Mi")["gbps"].get("read", np.nan) / 1000
bare = next(form for form in forms.FORMS if form.name == "wgmma f16")
roofs = {
    "FP32": 132 * 4 * 32 * 2 * 1.98e-3 / cycles(clocks[0].value, "ffma", "stream"),
    "tensor cores": bare.operations / runs["gemm/roofs"].us(bare.name, "loop") / 1e6,
}
rows = {}
for label, (experiment, case, contender, operations, roof) in KERNELS.items():
    moved = runs[experiment].case(case)["bytes"].get(contender, np.nan)
    rows[label] = {
        "operations a byte": operations / moved,
        "least µs": np.max([operations / roofs[roof], moved / bandwidth]) / 1e6,
        "measured µs": runs[experiment].us(case, contender),
        "TFLOP/s": operations / runs[experiment].us(case, contender) / 1e6,
    }
points = pd.DataFrame(rows).T
points["of the limit"] = points["least µs"] / points["measured µs"]

fig, [[ax]] = figure(height=3.9)
x = np.geomspace(0.03, 5000, 300)
for (name, roof), color in zip(roofs.items(), ("step", "ours"), strict=True):
    ax.plot(x, np.minimum(bandwidth * x, roof), color=COLORS[color], label=f"the limit with {name}")
for label, point in points.dropna().iterrows():
    place = point["operations a byte"], point["TFLOP/s"]
    ax.scatter(*place, color=COLORS["step" if KERNELS[label][-1] == "FP32" else "ours"], zorder=3)
    left = 1 < place[0] < 100  # of the slope, where there is room
    offset, align = ((-8, 4), "right") if left else ((0, -15), "center" if place[0] > 1 else "left")
    ax.annotate(label, place, offset, textcoords="offset points", ha=align)
ax.set(xscale="log", yscale="log", xlim=(0.03, 5000), ylim=(0.05, 2000))
ax.set(
    xlabel="arithmetic intensity, in operations a byte",
    ylabel="TFLOP/s on an H100 (higher is better)",
)
for axis in (ax.xaxis, ax.yaxis):
    axis.set_major_formatter("{x:,g}")
ax.grid()
ax.legend(loc="upper left")
used = list(runs.values())
show(
    fig,
    "The roofline. Left of its bend memory sets the limit, and right of it arithmetic does.",
    source=used,
)
formats = {"of the limit": ".0%", "operations a byte": ",.2f"} | dict.fromkeys(
    ["least µs", "measured µs"], ",.0f"
)
table(
    points.drop(columns="TFLOP/s"),
    "The napkin's time, and the clock's.",
    source=used,
    formats=formats,
)
glue("ridge", round(roofs["tensor cores"] / bandwidth, -1), ".0f")
glue("tensor_roof", roofs["tensor cores"], ".0f")
glue("bandwidth", bandwidth, ".2f")
observed(
    "nothing-beats-the-roofline",
    "No kernel is faster than its limit.",
    points["of the limit"].max(skipna=False),
    on=runs["sass/add"],
    at_most=1,
    unit="% of it, at most",
)
observed(
    "good-kernels-near-the-roofline",
    "All but the naive GEMM reach over 60% of theirs.",
    points["of the limit"].drop("FP32 GEMM, naive").min(skipna=False),
    on=runs["sass/add"],
    at_least=0.6,
    unit="%, at least",
)

# %% [markdown]
# Lines like those two are the book's [claims](../ledger.md). OBS marks one that is checked against the data at every build. Click one to see its check.
#
# The naive GEMM has the same intensity as the tiled one, and a fraction of its speed. The napkin counted each byte once, but that kernel
# asks the caches for each value again for every multiply. So the roofline does not predict a time. It says when to stop tuning, and whether
# bytes or instructions are the place to look.
#
# ## Exercise
#
# A language model makes one token by multiplying a vector with its weights. With FP16 weights, what is the intensity? How many tokens must go through
# the same weights together before the tensor cores, and not memory, set the limit?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "the-ridge-is-near-300-tokens",
    "A weight takes 2 bytes, and 2 operations for each token, so the intensity is the number of tokens. It must reach the bend: the tensor cores' rate over the bandwidth, which is about 300.",
    roofs["tensor cores"] / bandwidth,
    on=runs["gemm/roofs"],
    at_least=250,
    at_most=350,
    unit="tokens",
)

# %% [markdown]
# That is why [decoding](../decode/ladder.ipynb) gains from weights of four bits, although it does no less arithmetic.
#
# ## Limits
#
# - The FP32 roof takes the highest clock. Under a heavy load the card meets its power limit and slows down, which [lowers the roofs](../gemm/baselines.ipynb).
# - Data that stays in L2 from one kernel to the next is not bound by this slope. [Our timings](../guide/method.md) keep it out of L2.
# - `warpbook run basics` measures the stairs on your card. The roofline's kernels belong to later studies.
