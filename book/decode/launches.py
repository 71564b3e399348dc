# %% [markdown]
# # Launches before bytes
#
# In a CUDA graph, a model of 8B random FP4 weights writes {glue:text}`fp4_graph` tokens a second on an H100, against
# {glue:text}`bf16_graph` in bfloat16. Launched *eagerly*, one kernel at a time from Python, it writes {glue:text}`fp4_eager` in FP4
# and {glue:text}`bf16_eager` in bfloat16. Until the graph is on, the host sets the pace, however fast the kernel is.
#
# ```{glue} tokens
# ```

# %% tags=["parameters"]
deepest = 4  # layers; 32 is the whole model, and needs 30 GB
context = 1024  # tokens in the cache at the start

# %% tags=["hide-input"]

import numpy as np
import pandas as pd

from warpbook import InputError, decode, fp4, gemm
from warpbook.measure import Case, Contender, Graph
from warpbook.notebook import (
    COLORS,
    Chapter,
    color_key,
    figure,
    glue,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.decode import eager, fused, rungs
from warpbook.studies.decode.looping import Loop
from warpbook.studies.decode.model import Shape, Stack

if deepest < 4 or context < 1:
    raise InputError(f"deepest must be at least 4 and context 1, not {deepest} and {context}.")
chapter = Chapter("decode")
IMP = "The imp inference engine, on an RTX 5090,"

# %% [markdown]
# ## The question, and a prediction
#
# [The ladder](ladder.ipynb) times one GEMM inside a CUDA graph. What is a faster GEMM worth to a whole model?
#
# The host queues launches, and the GPU works through the queue. They run side by side, so a token takes as long
# as the slower of the two. Fewer bytes help only the GPU. With the shapes of Llama 3 8B, and the bandwidth on
# the H100's data sheet:

# %%
WHOLE, BANDWIDTH = Shape(), 3.35e12
BYTES = {"bfloat16": 2, "MXFP4": 17 / 32}  # of a weight
floor_us = {name: WHOLE.weights * size / BANDWIDTH * 1e6 for name, size in BYTES.items()}


def predicted(weights, launch_us):
    """Tokens a second, at most."""
    return 1e6 / np.maximum(floor_us[weights], WHOLE.launches * launch_us)


# %% tags=["remove-input"]
fig, [[ax]] = figure(height=3)
cost = np.geomspace(1, 200, 200)
for weights, color in [("MXFP4", "ours"), ("bfloat16", "peer")]:
    style = "-" if weights == "MXFP4" else "--"
    ax.plot(cost, predicted(weights, cost), style, color=COLORS[color], label=weights)
ax.set(xscale="log", xlabel="the host's µs for a launch", ylabel="tokens a second, at most", ylim=0)
ax.xaxis.set_major_formatter("{x:,.0f}")
ax.grid()
ax.legend()
caption = "The prediction. Where the curves have met, FP4 gains nothing."
show(fig, caption, source="Computed from the H100's data sheet, and not measured.")
glue("launches", WHOLE.launches)
glue("each", floor_us["MXFP4"] / WHOLE.launches, ".1f")

# %% tags=["hide-input"]
observed(
    "fp4-leaves-4-us-a-launch",
    "At the H100's nominal bandwidth, this model's FP4 weights take under 4 µs for each launch.",
    floor_us["MXFP4"] / WHOLE.launches,
    at_most=4,
    unit="µs",
)

# %% [markdown]
# A token takes {glue:text}`launches` launches, and in FP4 each has on average {glue:text}`each` µs of bytes to read.
# A *CUDA graph* records the launches once, and replays them all with one call. We predict that a faster
# kernel gains little until the graph is on.
#
# ## What one call costs
#
# Before a kernel starts, the host must check the arguments, choose a kernel and its grid, allocate the output, pack
# the arguments, and call the driver. Only the allocation and the driver's call differ from one call to the next. All else
# follows from the shapes, the strides and the types, which a model repeats for every token.
#
# So Warpbook does that work once for each kind of call, and notes what came of it: the allocations, and the launches
# with their packed arguments. The next call of that kind runs this *plan*, with its own addresses put in.

# %% tags=["remove-input"]
source("warpbook/cuda/plans.py", "call")

# %% [markdown]
# To see the host alone, we call each function 200 times in a row, on inputs so small that the GPU keeps up. Beside it
# stands PyTorch's nearest function in bfloat16. PyTorch has no FP4 quantizer, so there it is `x.float()`. The KV cache has given scales.
# The last three rows each take two launches.

# %%
small = eager.cases()
calls = chapter.measure("calls", small)

# %% tags=["hide-input"]
for run in calls:
    who = [eager.OURS, eager.OURS_ON_CUPY, eager.PYTORCH]
    each_call = pd.DataFrame({w: {c.name: run.us(c.name, w) for c in small} for w in who})
    caption = "µs of the host's time for one eager call. The first column is on PyTorch's tensors."
    table(each_call, caption, source=run, formats=dict.fromkeys(who, ".1f"))

# %% tags=["hide-input"]
ONE_KERNEL = [case.name for case in eager.of_one_kernel()]
observed(
    "a-planned-call-is-quick",
    "On the book's host, a function of one kernel takes at most 25 µs a call.",
    lambda run: np.max([run.us(name, eager.OURS) for name in ONE_KERNEL]),
    on=calls.book,
    at_most=25,
    unit="µs",
)
observed(
    "attention-calls-are-quick",
    "Attention launches two kernels, and takes at most 50 µs.",
    lambda run: np.max([run.us(c.name, eager.OURS) for c in eager.of_attention()]),
    on=calls.book,
    at_most=50,
    unit="µs",
)

# %% [markdown]
# ## The model
#
# The weights are random, so its text is nonsense, but its work is a real model's. A layer has four GEMMs, two
# norms, rotary positions, a gate, and a step of attention over [the FP4 cache](cache.ipynb), with given scales. The lengths and the
# last token stay on the GPU, so one graph serves every position.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the model", "code_prompt_hide": "Hide the model"}
source("warpbook/studies/decode/model.py")

# %% [markdown]
# ## Fuse what lies between
#
# Four of a layer's eleven launches move next to no bytes: two norms, the rotation and the gate. Each still makes the next product wait. All four can go into a product's *epilogue*, the code that stores its sums.
#
# - **The gate** multiplies output i by a function of output i + 14,336. **The rotation** mixes channels c and c + 64 of a head. We reorder the weights' rows once, so that each such pair are rows g and g + 8 of one tile, and end up in one thread.
# - **The residual sum** needs only the output's own place in the stream.
# - **The norm** divides x by one number. So multiply by x as it is, and divide the sums instead. Each thread block finds that number for itself, from the 8 KB that it has just read.

# %% tags=["remove-input"]
source("kernels/decode/between.cuh")
source("kernels/decode/fused_layer.cu")

# %% [markdown]
# That leaves seven launches, of which three are attention's.
#
# ## A loop on the GPU
#
# A plain graph writes one token, and the host must launch it again. A *conditional graph* has a `while` node, whose body runs until a kernel in it says stop. The token is chosen on the GPU already, so one more kernel, of one thread, is all that it takes.

# %% tags=["remove-input"]
source("kernels/decode/go_on.cu", "go_on")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show how the graph is built", "code_prompt_hide": "Hide how the graph is built"}
source("warpbook/studies/decode/looping.py")

# %% [markdown]
# ## The experiment
#
# Three kernels multiply by the very same values: `warpbook.gemm` on bfloat16, which
# [keeps up with cuBLAS](../gemm/baselines.ipynb) at one row, and the ladder's first and last rungs. The fourth model is the last rung, fused.

# %%
KERNELS = {  # how it copies the weights, and how it multiplies
    "bf16": (lambda q: fp4.dequantize(q, "bfloat16"), lambda x, w: gemm.matmul(x, w.T)),
    "fp4 table": (
        lambda q: (q.data.copy(), q.scales.copy()),
        lambda x, w: rungs.gemv("gemv_table", x, *w),
    ),
    "fp4 unfused": (decode.repack, decode.linear),
    "fp4": None,
}

# %% [markdown]
# Each writes eight tokens, in four ways: eagerly, by a graph for each, by one conditional graph, and by a graph with a *round trip*. There the host reads each
# token and sends it back, as a server does that samples or checks for the end on the CPU.

# %%
TOKENS, WAYS = 8, ["eager", "graph", "loop", "round trip"]


# %% tags=["hide-input"]
class Writer:
    def __init__(self, shape, kernel):
        how, self.graph, self.loop = KERNELS[kernel], None, None
        sizes = {"context": context, "room": TOKENS}
        self.model = Stack(shape, *how, **sizes) if how else fused.FusedStack(shape, **sizes)

    def step(self):
        self.logits = self.model.step()
        return [self.logits]

    def write(self, way):
        if way == "loop":
            self.loop = self.loop or Loop(self.model, context + TOKENS)
            self.model.rewind()
            self.loop.run()
            return [self.loop.logits]
        if way != "eager" and self.graph is None:
            self.model.rewind()
            self.graph = Graph(self.step, [[]], launches=1, uses_torch=False)
            self.logits_in_graph = self.logits
        self.model.rewind()
        for _ in range(TOKENS):
            if way == "eager":
                self.step()
            else:
                self.graph.replay()
            if way == "round trip":
                self.model.token.set(self.model.token.get())
        return [self.logits if way == "eager" else self.logits_in_graph]


# %% [markdown]
# The time is the host's, from the first launch until the GPU has finished. Before that, each way must end
# with the same logits as a first eager run, bit for bit, and the four models must agree on the first token's.


# %% tags=["hide-input"]
def case(layers):
    writers = {}

    def make():
        writers.update({kernel: Writer(Shape(layers), kernel) for kernel in KERNELS})
        first = np.stack([writer.step()[0].get()[0] for writer in writers.values()]).astype(float)
        if not np.corrcoef(first).min() > 0.98:
            raise RuntimeError("The models disagree on the first token.")
        return [], {kernel: [w.write("eager")[0].get()] for kernel, w in writers.items()}

    contenders = [
        Contender(f"{k}, {way}", lambda k=k, way=way: writers[k].write(way), answer=k)
        for k in KERNELS
        for way in WAYS
    ]
    options = {"wall": True, "ceiling": False, "rounds": 7, "live": layers <= deepest}
    return Case(
        f"{layers} layers, {TOKENS} tokens", make, contenders, input="uniform codes", **options
    )


# %%
DEPTHS = [4, 32]
cases = [case(layers) for layers in DEPTHS]
runs = chapter.measure("stack", cases)

# %% tags=["hide-input"]
NAMES = {
    "bf16": "bfloat16",
    "fp4 table": "FP4, first rung",
    "fp4 unfused": "FP4, last rung",
    "fp4": "FP4, fused",
}
for run in runs:
    times = {
        way: {
            (f"{n} layers", NAMES[k]): run.us(c.name, f"{k}, {way}") / TOKENS
            for n, c in zip(DEPTHS, cases, strict=True)
            for k in KERNELS
        }
        for way in WAYS
    }
    times = pd.DataFrame(times)
    launches = [
        Shape(n).launches if how else fused.launches(Shape(n))
        for n in DEPTHS
        for how in KERNELS.values()
    ]
    more = {
        "the graph adds": times["eager"] / times["graph"] - 1,
        "the round trip costs": 1 - times["loop"] / times["round trip"],
        "eager µs a launch": times["eager"] / launches,
    }
    formats = dict.fromkeys(WAYS, ",.0f") | dict(zip(more, [".0%", ".0%", ".1f"], strict=True))
    table(
        (1e6 / times).assign(**more),
        "The first four columns are tokens a second.",
        source=run,
        formats=formats,
    )


# %% tags=["remove-cell"]
def rate(run, kernel, way):
    """Tokens a second, of the whole model."""
    return TOKENS * 1e6 / run.us(cases[-1].name, f"{kernel}, {way}")


deep = [run for run in runs if run is runs.book or rate(run, "fp4", "graph") > 0]
fig, axes = figure(len(deep), 3, height=2.4, sharey=True)
for run, panels in zip(deep, axes, strict=True):
    for way, ax in zip(WAYS[:3], panels, strict=True):
        labels = {f"{kernel}, {way}": label for kernel, label in NAMES.items()}
        look = {"unit": "tokens a second", "work": TOKENS * 1e6, "room": 1.3}
        label = f"tokens a second\non {run.label}"
        run_bars(
            ax, run, cases[-1].name, labels, ["peer", "step", "step", "ours"], label=label, **look
        )
        ax.set(title=way)
color_key(fig, {"peer": "bfloat16", "step": "FP4", "ours": "FP4, fused"})
show(
    fig,
    "One sequence through 32 layers. The rungs are those of the GEMV ladder.",
    source=deep,
    key="tokens",
)
for kernel in ("bf16", "fp4"):
    for way in ("eager", "graph"):
        glue(f"{kernel}_{way}", rate(runs.book, kernel, way), ",.0f")
glue("fast_enough", 1e6 / rate(runs.book, "fp4 unfused", "graph") / WHOLE.launches, ".1f")
glue(
    "trip",
    1e6 / rate(runs.book, "fp4", "round trip") - 1e6 / rate(runs.book, "fp4", "loop"),
    ".0f",
)

# %% [markdown]
# Launched eagerly through 32 layers, the last rung is hardly faster than bfloat16, and loses a little to the first rung, whose call has less to check. Only the fused model gains much, since it has fewer launches.
# The three unfused models are alike for two different reasons. In bfloat16 the GPU needs about as long for a token as the host does, so the graph
# has little to remove. In FP4 the GPU finishes early and waits for the next launch, and a planned call is still too slow to feed it.
# A host that needed under {glue:text}`fast_enough` µs for each launch would keep up with the graph. PyTorch's own calls, in the
# first table, are slower than that too.

# %% tags=["hide-input"]
observed(
    "eager-launches-hide-the-kernel",
    "With 32 layers and eager launches, the last rung gains under 15% on the first, and on bfloat16.",
    lambda run: np.max(
        [rate(run, "fp4 unfused", "eager") / rate(run, k, "eager") for k in ("bf16", "fp4 table")]
    ),
    on=runs,
    at_most=1.15,
    unit="× the speed",
    public="batch-1 decode is bound by launches first and memory second.",
    source=IMP,
    verdict="depends on the code",
)
observed(
    "faster-kernel-needs-the-graph",
    "In a graph, the model is at least 30% faster with the last rung than with the first.",
    lambda run: rate(run, "fp4 unfused", "graph") / rate(run, "fp4 table", "graph"),
    on=runs,
    at_least=1.3,
    unit="× the speed",
)
observed(
    "graphs-add-little-in-bf16",
    "In bfloat16 the GPU sets the pace, and the graph adds under 25%.",
    lambda run: rate(run, "bf16", "graph") / rate(run, "bf16", "eager") - 1,
    on=runs.book,
    at_most=0.25,
    unit="% more",
)
observed(
    "graphs-add-much",
    "With the last rung's FP4 kernel, the graph adds at least 95%.",
    lambda run: rate(run, "fp4 unfused", "graph") / rate(run, "fp4 unfused", "eager") - 1,
    on=runs,
    at_least=0.95,
    unit="% more",
    public="CUDA graphs add 95 to 376%.",
    source=IMP,
    verdict="depends on the code",
)

# %% [markdown]
# ## How near is the whole model to its bytes?
#
# A large layer alone, launched again and again, runs near the memory's limit. Most of a model's layers are smaller, and attention runs between them while few weights move. Fusing wins back a part of that.

# %% tags=["hide-input"]
ladder = chapter.measured("peers").book
shares = {
    f"one layer of {n}×{k}, alone": n
    * k
    * BYTES["MXFP4"]
    * 1e6
    / BANDWIDTH
    / ladder.us(f"mxfp4 1x{n}x{k}", "warpbook")
    for n, k in [(28672, 8192), (14336, 4096), (4096, 4096)]
} | {
    f"the whole model, {name}": rate(runs.book, kernel, "graph") * floor_us["MXFP4"] / 1e6
    for kernel, name in [("fp4 unfused", "unfused"), ("fp4", "fused")]
}
glue("model_of_sheet", shares["the whole model, fused"], ".0%")
caption = "How fast the weights go by, as a share of the 3,350 GB/s of the H100's data sheet."
table(pd.DataFrame({"share": shares}), caption, source=[ladder, runs.book], formats=".0%")
observed(
    "fusing-pays",
    "In a graph, the fused model is at least 5% faster than the unfused one.",
    lambda run: rate(run, "fp4", "graph") / rate(run, "fp4 unfused", "graph"),
    on=runs,
    at_least=1.05,
    unit="× the speed",
)
observed(
    "a-whole-model-stays-under-70",
    "Over a whole token, the weights still move at under 70% of the H100's nominal bandwidth.",
    lambda run: rate(run, "fp4", "graph") * floor_us["MXFP4"] / 1e6,
    on=runs.book,
    at_most=0.7,
    unit="%",
)

# %% [markdown]
# ## What a round trip costs
#
# A round trip is paid once for a token, and takes about {glue:text}`trip` µs. So its share depends on the model: it
# is larger with 4 layers, and would reach a quarter only if a token took under a tenth of a millisecond.
#
# imp reports a far higher cost for leaving its conditional graph. Here is the same comparison:

# %% tags=["hide-input"]
observed(
    "round-trip-costs-little-at-8b",
    "With 32 layers, a round trip for each token costs under 5%, against the conditional graph's loop.",
    lambda run: np.max([1 - rate(run, k, "round trip") / rate(run, k, "loop") for k in KERNELS]),
    on=runs,
    at_most=0.05,
    unit="% more",
    public="a host round trip for each token costs 27 to 45%, against a conditional graph's loop.",
    source=IMP,
    verdict="does not carry over",
)

# %% [markdown]
# ## Limits
#
# - Our host is Python. An engine in C++ launches faster, and gains less from a graph. Hosts differ too, even
#   beside the same GPU, so compare the eager figures only with PyTorch's from the same run. The table's last column places ours on the figure of the prediction.
# - `compute-sanitizer` is unreliable on a conditional graph, even on one of two trivial kernels. Ours passes `memcheck` on a GPU that no other process uses. `racecheck` has passed the same step only outside the graph.
# - The round trip copies four bytes each way. A server does more in that gap.
# - All four use the FP4 cache with given scales. Only the last rung uses programmatic dependent launch, and only it has a fused form. Fusing would save bfloat16 about as many microseconds, which is a far smaller share of its time.
# - The norms have no learned gains, and tokens share 256 rows of embeddings.
