# %% [markdown]
# # The ladder: from a first kernel to the memory limit
#
# On an H100, `fp4.quantize` moves its bytes at {glue:text}`f32_of_read` of the speed of a kernel
# that only reads them, from float32, and at {glue:text}`bf16_of_read` from bfloat16. Wide loads and
# rounding without branches get it there, and a kernel in [Triton](../hopper/python.ipynb), a Python language for GPUs, that is given the same two ideas comes
# very close.
#
# ```{glue} ladder_lanes
# ```

# %% tags=["parameters"]
size = 8192  # rows and columns of the large cases; the small ones have half as many

# %% tags=["hide-input"]
import functools

import ml_dtypes
import numpy as np
import pandas as pd

from warpbook import InputError, fp4
from warpbook.cuda import Kernel, Source
from warpbook.measure import Case, Contender
from warpbook.notebook import (
    Chapter,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    hypothesis,
    inferred,
    listing,
    observed,
    run_bars,
    sass_diff,
    show,
    source,
    table,
)
from warpbook.studies.quantization import peers
from warpbook.studies.quantization.borrowed import Tuning, View, quantize_tuned_as

if size <= 0 or size % 64:
    raise InputError(f"size must be a positive multiple of 64, not {size}.")
chapter = Chapter("quantization")
codes = chapter.code()
hopper = codes.about("sm_90a")

# %% tags=["remove-cell"]
value = np.arange(32)
owners = {
    "A thread a block": value * 0,
    "A warp a block": value,
    "Eight values a thread": value // 8,
}
diagrams.show(
    [
        diagrams.tiles([lanes], [lanes], cell=(13, 22), title=title)
        for title, lanes in owners.items()
    ],
    "Three ways to share out one block of 32 values. A cell is a value, with the lane that takes it. The third is the fast one.",
    key="ladder_lanes",
)

# %% [markdown]
# ## The question, and a prediction
#
# How fast can a GPU turn a large tensor into [MXFP4](format.ipynb)? For each float32 value the
# kernel reads four bytes, and writes half a byte of code and a thirty-second of a byte of scale. It
# does a few comparisons in between. So memory should set the limit, and the fair yardstick is `read`:
# a tuned kernel that reads that many bytes and does nothing else. At 8192×8192 that is 304 MB, or about
# 100 µs.
#
# Our prediction: every version that is slower than `read` is wasting either memory requests or
# instructions, and the machine code will say which. That machine code is SASS, NVIDIA's assembly
# language. [The primer](../sass/primer.ipynb) teaches it, but this chapter needs only these instructions:
#
# | Instruction | What it does |
# |---|---|
# | `LDG`, `STG` | load from and store to global memory; `.128` moves 16 bytes a thread |
# | `SHFL` | pass a register to another lane (thread) of the warp, a group of 32 that runs together |
# | `FSETP`, `BRA` | compare two floats; branch |
# | `BSSY` | mark where lanes that branch apart will meet again |
# | `FFMA`, `FMNMX` | multiply and add; minimum or maximum |
# | `HFMA2` | multiply and add two 16-bit floats at once |
#
# ## The experiment
#
# Each rung is a kernel, and the number of threads that it gives to a block of 32 values. (A *block*
# here is always MXFP4's; CUDA's is a *thread block*.)


# %% tags=["hide-input"]
def rung(name, file, lanes):
    def run(x):
        view = View.of(x)
        rows, k = view.shape
        data, scales = (view.empty((rows, k // per), "uint8").array for per in (2, 32))
        kind = {"float32": "f32", "bfloat16": "bf16"}[view.dtype]
        kernel = Kernel(Source(f"quantization/{file}"), f"ladder_{name}_{kind}")
        kernel.launch(-(-scales.size * lanes // 256), 256, x, data, scales, scales.size)
        return data, scales

    return Contender(name, run)


def quantize(x, format="mxfp4", **options):
    q = fp4.quantize(x, format, **options)
    return q.data, q.scales


# %%
numba = rung("numba", "first.py", lanes=1)
lanes = {"thread": 1, "warp": 32, "wide": 4, "branchfree": 4}
rungs = [rung(name, "ladder.cu", count) for name, count in lanes.items()]
warpbook = Contender("warpbook", quantize)
rivals = [peers.EAGER, peers.COMPILED_PLAIN, peers.COMPILED, peers.TRITON]

# %% [markdown]
# The same `quantize` runs in NumPy to give the right answer. A contender must match it bit for bit
# before it is timed; the [method](../guide/method.md) has the rest.


# %% tags=["hide-input"]
def normal(n, dtype):
    return np.random.default_rng().standard_normal((n, n), np.float32).astype(dtype)


def case(name, draw, contenders, answer=quantize, input="standard normal", **options):
    def make():
        x = draw()
        return [x], answer(x)

    return Case(name, make, contenders, input=input, **options)


# %%
cases = [
    case(
        f"mxfp4 {kind} {n}x{n}",
        functools.partial(normal, n, dtype),
        [*first, *rungs, warpbook, *rivals],
    )
    for n in (size, size // 2)
    for kind, dtype, first in [("f32", "float32", [numba]), ("bf16", "bfloat16", [])]
]
F32, BF16, SMALL_F32, SMALL_BF16 = (c.name for c in cases)
runs = chapter.measure("ladder", cases)

# %% tags=["remove-cell"]
LABELS = {
    "numba": "1. numba-cuda",
    "thread": "2. a thread a block",
    "warp": "3. a warp a block",
    "wide": "4. wide loads",
    "branchfree": "5. no branches",
    "warpbook": "6. tuned: fp4.quantize",
    "torch eager": "PyTorch, eager",
    "torch.compile plain": "torch.compile, plain",
    "torch.compile": "torch.compile, tuned",
    "triton": "Triton, autotuned",
    "read": "read: the ceiling",
}
colors = ["step"] * 5 + ["ours"] + ["peer"] * 4 + ["muted"]
fig, axes = figure(len(runs), 2, height=3.9, sharey=True)
for run, row in zip(runs, axes, strict=True):
    for name, ax in zip((F32, BF16), row, strict=True):
        work = run.case(name)["bytes"].max() / 1e3
        run_bars(ax, run, name, LABELS, colors, unit="GB/s", work=work, room=1.25)
        ax.set(title=name.removeprefix("mxfp4 "))
color_key(
    fig, {"step": "a rung", "ours": "the library's", "peer": "a peer", "muted": "the ceiling"}
)
show(fig, "Bytes read and written each second, quantizing to MXFP4.", source=runs, key="ladder")

glue("f32_of_read", runs.book.speedup(F32, "warpbook", "read"), ".0%")
glue("bf16_of_read", runs.book.speedup(BF16, "warpbook", "read"), ".0%")
for name in ("numba", "thread", "warp", "wide", "branchfree"):
    glue(f"{name}_of_read", runs.book.speedup(F32, name, "read"), ".0%")
glue("branchfree_bf16_of_read", runs.book.speedup(BF16, "branchfree", "read"), ".0%")


def step(before, after):
    """One step of the ladder: the two rungs' GB/s, and their share of the ceiling."""
    rows = {
        (run.label, LABELS[name]): {
            "float32, GB/s": run.case(F32)["gbps"].get(name, np.nan),
            "of read": run.speedup(F32, name, "read"),
            "bfloat16, GB/s": run.case(BF16)["gbps"].get(name, np.nan),
            "of read ": run.speedup(BF16, name, "read"),
        }
        for run in runs
        for name in (before, after)
    }
    frame = pd.DataFrame.from_dict(rows, orient="index")
    formats = {column: ",.0f" if "GB/s" in column else ".1%" for column in frame}
    table(frame, f"Before and after, at {size}×{size}.", source=runs, formats=formats)


# %% [markdown]
# ```{glue} ladder
# ```
#
# ## 1. A first version, in numba-cuda
#
# Give each thread one block. It scans the block for the largest magnitude, takes the scale from that
# value's exponent, and scans again to round. This is the definition of the format, written as loops.

# %% tags=["remove-input"]
source("kernels/quantization/first.py", "ladder_numba_f32")

# %% [markdown]
# It is correct, and runs at {glue:text}`numba_of_read` of the ceiling. Is Python to blame?
#
# ## 2. One thread a block, in CUDA
#
# The same plan in C++. The block stays in registers between the two scans, and a chain of `if`s
# finds each code.
#
# The scale needs no logarithm, since a float already holds its exponent. Take amax = 5.0, which is 1.25 × 2², so its exponent field is 127 + 2 = 129. The scale's byte is that less 2:
# 127, which stands for 1. To divide by it, multiply by the float whose exponent field is 254 − 127. `round_up` is 0 for the floor rule.

# %% tags=["remove-input"]
fields = [
    diagrams.Field(31, 1, "the sign"),
    diagrams.Field(23, 8, "the exponent field: 129"),
    diagrams.Field(0, 23, "the mantissa, which the floor rule ignores"),
]
diagrams.show(
    diagrams.bit_fields(int(np.float32(5).view(np.uint32)), fields, title="amax = 5.0"),
    "A shift by 23 leaves the exponent field.",
)
source("kernels/include/formats.cuh", "BlockScale", "Mxfp4")

# %% tags=["remove-input"]
source("kernels/quantization/ladder.cu", "code_by_branches", "floor_scale", "by_thread")
sass_diff(codes, "ladder_numba_f32", "ladder_thread_f32", ["LDG", "LDG.128", "STG", "BRA", "BSSY"])
step("numba", "thread")

# %% [markdown]
# That is faster, but at {glue:text}`thread_of_read` the language was not the main trouble. Both
# versions load one value at a time, and the 32 lanes of a warp are a whole block apart. Memory is served in [sectors](../basics/memory.ipynb) of 32
# bytes, so each load asks for 32 different sectors and uses a few bytes of each.

# %% tags=["remove-input"]
diagrams.show(
    diagrams.sectors(128 * np.arange(32), title="A warp's first load"),
    "With a thread to a block, each lane starts 128 bytes after the last.",
    legend={"ours": "asked for", "peer": "comes along unasked"},
)

# %% tags=["hide-input"]
scalar_loads = observed(
    "thread-scalar-loads",
    "With a thread to a block, the compiler merges none of the 32 neighboring loads.",
    lambda code: (
        code.count("ladder_thread_f32", "LDG") - code.count("ladder_thread_f32", "LDG.128")
    ),
    on=hopper.of("ladder_thread_f32"),
    equals=32,
)
observed(
    "language-is-not-the-limit",
    "With a thread to a block, neither numba-cuda nor C++ reaches half of the ceiling.",
    lambda run: np.max([run.speedup(F32, name, "read") for name in ("numba", "thread")]),
    on=runs,
    at_most=0.5,
    unit="% of read",
)

# %% [markdown]
# ## 3. One warp a block, coalesced
#
# The textbook cure is to let neighboring lanes read neighboring values, so that a warp's load is one
# short run of sectors. Each lane now holds one value, and the lanes find the block's maximum together,
# by [a butterfly of shuffles](../sass/reductions.ipynb).

# %% tags=["remove-input"]
source("kernels/include/vectors.cuh", "amax_across")
source("kernels/quantization/ladder.cu", "by_warp")
sass_diff(codes, "ladder_thread_f32", "ladder_warp_f32", ["LDG", "SHFL", "STG", "BRA"])
step("thread", "warp")

# %% [markdown]
# The loads are now perfect, and nothing is gained: {glue:text}`warp_of_read` of the ceiling. The
# listing is shorter, but it now serves one value where it served 32. Every value pays for its own
# address, its own scale and a round of shuffles, and each thread has just one small load in flight.

# %% tags=["hide-input"]
observed(
    "warp-spends-more-instructions",
    "With a warp to a block, the listing has at least half as many instructions again for each value.",
    lambda code: code.count("ladder_warp_f32") / (code.count("ladder_thread_f32") / 32),
    on=hopper.of("ladder_warp_f32"),
    at_least=1.5,
    unit="× as many",
)
observed(
    "coalescing-is-not-enough",
    "Coalesced loads of one value a thread stay below half of the ceiling.",
    lambda run: run.speedup(F32, "warp", "read"),
    on=runs,
    at_most=0.5,
    unit="% of read",
)

# %% [markdown]
# ## 4. Wide loads
#
# Take the middle way: eight values a thread, loaded 16 bytes at a time. Four lanes share a block, so two
# shuffles find its maximum, and eight codes fill exactly one 32-bit store.

# %% tags=["remove-input"]
own = np.array([1.5, 4.0, 0.5, 2.0, 3.0, 1.0, 7.0, 2.5])
lane = np.arange(8)
pairs = np.maximum(own, own[lane ^ 1])
rows = {
    "amax of its 8": own,
    "max with lane ^ 1": pairs,
    "max with lane ^ 2": np.maximum(pairs, pairs[lane ^ 2]),
}
diagrams.show(
    diagrams.lanes(rows, lane // 4),
    "Two blocks, with four lanes each. After two shuffles every lane has its block's amax.",
)
source("kernels/include/vectors.cuh", "load_vec8")
source("kernels/quantization/ladder.cu", "by_vec8")
sass_diff(codes, "ladder_warp_f32", "ladder_wide_f32", ["LDG", "LDG.128", "SHFL", "BRA", "BSSY"])
step("warp", "wide")

# %% [markdown]
# That brings {glue:text}`wide_of_read`. Now compare the two input types. From bfloat16 there are about
# half the bytes to move, yet the kernel takes nearly as long: memory is not what it is waiting for.

# %% tags=["hide-input"]
observed(
    "wide-loads",
    "Eight float32 values arrive in two 128-bit loads.",
    lambda code: code.count("ladder_wide_f32", "LDG.128"),
    on=hopper.of("ladder_wide_f32"),
    equals=2,
)
same_time = observed(
    "wide-ignores-bytes",
    "With the chain of ifs, bfloat16 takes over 90% of the time of float32, for little over half the bytes.",
    lambda run: run.us(BF16, "wide") / run.us(F32, "wide"),
    on=runs,
    at_least=0.9,
    unit="× the time",
)

# %% [markdown]
# ## 5. Rounding without branches
#
# The `BSSY` column gave it away: the chain of `if`s became real branches, one chain for each value.
# On random data the lanes of a warp take different ways through it, and the warp has to walk each way
# in turn.
#
# Plot the code against the magnitude, and the chain can go. The grid's spacing doubles at 2 and again
# at 4, so the codes lie on three straight lines, each less steep than the last. The code of any
# magnitude is the lowest of the three lines, capped at 7, and rounded to a whole number.

# %% tags=["hide-input"]
y = np.linspace(0, 7, 1401, dtype=np.float32)
fig, [[ax]] = figure(height=2.7)
ax.step(y, fp4.reference.encode(y), color="C0", linewidth=2.2, label="the code")
for line, label, color in [
    (2 * y, "2y", "C1"),
    (y + 2, "y + 2", "C2"),
    (y / 2 + 4, "y/2 + 4", "C3"),
]:
    ax.plot(y, line, color=color, linewidth=1, linestyle="--", label=label)
ax.set(xlabel="magnitude y, after scaling", ylabel="code", xlim=(0, 7), ylim=(-0.2, 8))
ax.legend(loc="lower right", ncols=2)
show(fig, "The staircase of codes follows the lowest of three lines.", source="Computed in NumPy.")

# %% [markdown]
# Take y = 2.6. The lines give 5.2, 4.6 and 5.3. The lowest rounds to 5, which is the code of 3.
#
# The rounding is free too. From 2²³ up, a float32 has no bits left for a fraction. So adding 2²³ makes the adder round to a whole number, with ties to even, and leaves that number in the
# float's low bits. 2²³ + 4.6 becomes the bits `0x4b000005`.

# %% tags=["remove-input"]
source("kernels/include/e2m1.cuh", "code_by_lines", "encode_by_lines")
sass_diff(
    codes, "ladder_wide_f32", "ladder_branchfree_f32", ["BRA", "BSSY", "FSETP", "FFMA", "FMNMX"]
)
step("wide", "branchfree")

# %% [markdown]
# Each line is a single instruction that rounds once, so ties go to even and no low bit is lost. From
# float32 this rung is at {glue:text}`branchfree_of_read` of the ceiling.

# %% tags=["hide-input"]
no_branches = observed(
    "lines-have-no-branch",
    "Rounding by lines compiles to no branch at all.",
    lambda code: code.count("ladder_branchfree_f32", "BRA"),
    on=hopper.of("ladder_branchfree_f32"),
    equals=0,
)
faster = observed(
    "lines-double-the-speed",
    "Rounding by lines about doubles the speed from bfloat16, with the same loads and stores.",
    lambda run: run.speedup(BF16, "branchfree", "wide"),
    on=runs,
    at_least=1.8,
    at_most=2.2,
    unit="× the speed",
)
inferred(
    "branches-were-the-limit",
    "Once the loads are wide, it is divergent branches and not memory that limit the kernel.",
    rests_on=[same_time, no_branches, faster],
)

# %% [markdown]
# ## 6. The tuned kernel
#
# float32 has little left to gain. bfloat16, at {glue:text}`branchfree_bf16_of_read`, has half the time
# for the same work on each value, and half the bytes in flight for each thread. The tuned kernel
# therefore gives every thread one whole sector, 32 bytes, whatever the type. It also rounds bfloat16
# two values at a time, without widening them: from 64 up, a bfloat16 counts in halves, so 64 does there what 2²³ did in float32.
# `__byte_perm` then gathers the codes' bytes, as its last argument's digits say.

# %% tags=["remove-input"]
source("kernels/include/e2m1.cuh", "encode_packed")
sass_diff(
    codes, "ladder_branchfree_bf16", "quantize_mxfp4_bf16", ["LDG.128", "SHFL", "FFMA", "HFMA2"]
)
step("branchfree", "warpbook")

# %% tags=["hide-input"]
observed(
    "packed-saves-instructions",
    "From bfloat16 the tuned kernel spends under 70% of rung 5's instructions on each value.",
    lambda code: (
        (code.count("quantize_mxfp4_bf16") / 16) / (code.count("ladder_branchfree_bf16") / 8)
    ),
    on=hopper.of("ladder_branchfree_bf16", "quantize_mxfp4_bf16"),
    at_most=0.7,
    unit="% are left",
)
at_ceiling = observed(
    "f32-at-the-ceiling",
    "From float32, fp4.quantize reaches 95% of the read ceiling.",
    lambda run: run.speedup(F32, "warpbook", "read"),
    on=runs,
    at_least=0.95,
    unit="% of read",
)
observed(
    "bf16-at-the-ceiling",
    "From bfloat16, fp4.quantize reaches 92% of the read ceiling.",
    lambda run: run.speedup(BF16, "warpbook", "read"),
    on=runs,
    at_least=0.92,
    unit="% of read",
)

# %% [markdown]
# Which of those choices matter? Turn one knob at a time, away from the tuned setting.


# %%
def turned(name, **knob):
    def run(x):
        q = quantize_tuned_as(x, "mxfp4", tuning=Tuning(**knob))
        return q.data, q.scales

    return Contender(name, run)


settings = [
    turned("as tuned"),
    turned("16 bytes a thread", bytes=16),
    turned("64 bytes a thread", bytes=64),
    turned("not packed", packed=False),
    turned("64 threads", threads=64),
    turned("512 threads", threads=512),
]
knobs = chapter.measure("knobs", [case(BF16, lambda: normal(size, "bfloat16"), settings)])

# %% tags=["remove-input"]
shares = {run.label: {s.name: run.speedup(BF16, s.name, "read") for s in settings} for run in knobs}
table(pd.DataFrame(shares), f"Share of the ceiling, {BF16}.", source=knobs, formats=".1%")

# %% [markdown]
# None of them matters much alone. Either the wider load or the packed rounding is enough to leave the
# kernel waiting for memory, and then nothing else shows.

# %% tags=["hide-input"]
observed(
    "knobs-are-flat",
    "No single knob moves the tuned kernel by more than 2%.",
    lambda run: np.max([abs(run.speedup(BF16, s.name, "as tuned") - 1) for s in settings]),
    on=knobs,
    at_most=0.02,
    unit="% apart, at most",
)

# %% [markdown]
# ## Against the peers
#
# A peer that is written carelessly proves nothing, so ours have the same rounding by lines. Triton's
# tile, warps, packing and cache hint are tuned for each case. `torch.compile` appears twice: once on
# the code that one would write first, and once on code arranged so that it fuses into a single kernel.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the peers", "code_prompt_hide": "Hide the peers"}
source("warpbook/studies/quantization/peers/torch_quantize.py", "plain", "paired")
source("warpbook/studies/quantization/peers/triton_quantize.py", "kernel")

# %% tags=["hide-input"]
lead = {
    (run.label, c.name): {LABELS[r.name]: run.speedup(c.name, "warpbook", r.name) for r in rivals}
    for run in runs
    for c in cases
}
table(
    pd.DataFrame.from_dict(lead, orient="index"),
    "How many times as fast fp4.quantize is. Read a ratio within 1% of one as a tie.",
    source=runs,
    formats=".3f",
)
tie = observed(
    "triton-ties-on-f32",
    "From large float32 tensors, fp4.quantize and autotuned Triton are within 1% of each other.",
    lambda run: run.speedup(F32, "warpbook", "triton"),
    on=runs,
    at_least=0.99,
    at_most=1.01,
    unit="× the speed",
)
observed(
    "ahead-of-triton-on-bf16",
    "From bfloat16, fp4.quantize is more than 1% ahead of autotuned Triton at both sizes.",
    lambda run: np.min([run.speedup(c, "warpbook", "triton") for c in (BF16, SMALL_BF16)]),
    on=runs,
    at_least=1.01,
    unit="× the speed",
)
rewritten = observed(
    "torch-compile-needs-help",
    "Arranging the PyTorch code for fusion more than doubles the speed of torch.compile from float32.",
    lambda run: run.speedup(F32, "torch.compile", "torch.compile plain"),
    on=runs,
    at_least=2,
    unit="× the speed",
)
inferred(
    "memory-decides",
    "From float32, any single kernel with wide loads and no branches lands near the same limit, which memory sets.",
    rests_on=[at_ceiling, tie, rewritten],
)

# %% [markdown]
# ## NVFP4, and the way back
#
# The same kernel makes NVFP4, with a division or two for each block's scale. If the caller does not
# give the tensor's scale, a first pass has to read everything once more to find it, so a little over
# half of the ceiling is all there is to get. Dequantizing has the opposite mix, mostly writes.


# %% tags=["hide-input"]
def to_bf16(data, scales):
    return [fp4.dequantize(fp4.Quantized("mxfp4", (size, size), data, scales), "bfloat16")]


def make_packed():
    packed = quantize(normal(size, "bfloat16"))
    return packed, to_bf16(*packed)


def nvfp4(name, **options):
    run = functools.partial(quantize, format="nvfp4", **options)
    return case(name, lambda: normal(size, "bfloat16"), [Contender("warpbook", run)], answer=run)


# %%
shape = f"bf16 {size}x{size}"
others = [
    nvfp4(f"nvfp4 {shape} given scale", tensor_scale=6 / (6 * 448)),
    nvfp4(f"nvfp4 {shape}"),
    Case(
        f"dequantize mxfp4 {shape}",
        make_packed,
        [Contender("warpbook", to_bf16)],
        input="standard normal",
    ),
]
formats = chapter.measure("formats", others)

# %% tags=["hide-input"]
shares = {
    run.label: {c.name: run.speedup(c.name, "warpbook", "read") for c in others} for run in formats
}
table(pd.DataFrame(shares), "Share of the ceiling.", source=formats, formats=".1%")
observed(
    "nvfp4-and-back",
    "NVFP4 with a given tensor scale, and dequantizing MXFP4, both reach 85% of the read ceiling.",
    lambda run: np.min([run.speedup(c.name, "warpbook", "read") for c in (others[0], others[2])]),
    on=formats,
    at_least=0.85,
    unit="% of read",
)
observed(
    "nvfp4-two-passes",
    "Finding NVFP4's tensor scale first leaves between 50% and 60% of the read ceiling.",
    lambda run: run.speedup(others[1].name, "warpbook", "read"),
    on=formats,
    at_least=0.5,
    at_most=0.6,
    unit="% of read",
)

# %% [markdown]
# With `scale_rule="mse"`, each block [tries nine scales](../model/rounding.ipynb). That is some fifty instructions for a value, so arithmetic sets the pace here, and memory no longer does.

# %%
searched = nvfp4(f"nvfp4 mse {shape} given scale", tensor_scale=6 / (6 * 448), scale_rule="mse")
search = chapter.measure("search", [searched])

# %% tags=["hide-input"]
observed(
    "the-search-is-bound-by-arithmetic",
    "It reaches between a quarter and a half of the ceiling.",
    lambda run: run.speedup(searched.name, "warpbook", "read"),
    on=search,
    at_least=0.25,
    at_most=0.5,
    unit="%",
)

# %% [markdown]
# ## Scored as Tensara scores it
#
# [Tensara](https://tensara.org), a site for kernel contests, poses this very problem: the floor rule, on
# float32 that is uniform in [−1, 1), at four shapes. It times single launches after flushing the L2
# cache, and its score is the geometric mean of the four times.


# %%
def uniform(shape):
    return np.random.default_rng().random(shape, np.float32) * 2 - 1


contest = [
    case(
        f"mxfp4 f32 {rows}x{k}",
        functools.partial(uniform, (rows, k)),
        [warpbook, peers.EAGER, peers.COMPILED, peers.TRITON],
        input="uniform in [-1, 1)",
        cold=True,
    )
    for rows, k in [(1024, 1024), (2048, 2048), (4096, 8192), (8192, 4096)]
]
tensara = chapter.measure("tensara", contest)

# %% tags=["hide-input"]
cited = chapter.published("tensara", ["entry", "gpu", "score_us"])

times = pd.concat(
    {run.label: run.table["median_us"].unstack("case", sort=False) for run in tensara}
)
times = times.rename(columns=lambda name: name.split()[-1]).rename_axis([None, None])
times["score"] = np.exp(np.log(times).mean(axis=1, skipna=False))
for entry in cited.table.itertuples():
    times.loc[(f"{entry.gpu} (cited)", entry.entry), "score"] = entry.score_us
table(times, "Microseconds for one cold launch.", source=[*tensara, cited], formats=".1f")

# %% [markdown]
# The cited score comes from another GPU and from Tensara's own harness, whose overhead we cannot see.
# It gives a sense of scale and is no race result. A cold launch also pays for starting up, and for
# pushing the flush's own writes out of the cache, so `read` is only a rough guide here.
#
# ## With hardware for the job
#
# Blackwell GPUs round to FP4 in one instruction, `cvt.rn.satfinite.e2m1x2.f32`, two values at a time.
# The same source uses it wherever the target has it. We have no such card: this code is **emulated,
# and has run on no card of ours**. Compare the two tabs, and look for `F2FP`.

# %% tags=["hide-input"]
listing(codes, "quantize_mxfp4_f32")
observed(
    "blackwell-uses-cvt",
    "For sm_120a, eight float32 values are rounded by four F2FP instructions.",
    lambda code: code.count("quantize_mxfp4_f32", "F2FP.E2M1"),
    on=codes.about("sm_120a").of("quantize_mxfp4_f32"),
    equals=4,
)

# %% [markdown]
# Does it round as our reference does? [The emulator](../emulator/running.ipynb) executes that machine code on the CPU, here for all 65,536
# values of bfloat16. It takes the kernel as it stands in `kernels/`, so this cell can check a change of yours with no GPU.


# %%
def every_value(card):
    values = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    x = np.random.default_rng(0).permutation(values.reshape(-1, 8)).reshape(-1, 64)
    got, wanted = fp4.quantize(card.array(x), "mxfp4"), fp4.quantize(x, "mxfp4")
    same = (got.data.get() == wanted.data).all() and (got.scales.get() == wanted.scales).all()
    yield {"same": same, "by_cvt": any(i.matches("F2FP.E2M1") for i in card.runs[-1].listing)}


observed(
    "emulated-cvt-gives-the-same-bits",
    "Emulated, the kernel with cvt gives the reference's codes and scales.",
    lambda found: bool(found.table[["same", "by_cvt"]].all(axis=None)),
    on=[chapter.emulate(arch, every_value) for arch in ("sm_120a", "sm_121a")],
)

# %% tags=["hide-input"]
hypothesis(
    "cvt-gains-little",
    "On Blackwell the cvt instruction gains under 5% from float32, since rung 5 already waits for memory.",
    experiment="run `warpbook run quantization` on an SM100 or SM120 card, and compare rungs 5 and 6.",
)

# %% [markdown]
# ## The whole kernel
#
# This is the kernel behind `fp4.quantize`, for both formats and every input type. It is launched with one thread for every 32 bytes of input. A *group* is eight values, and a
# `Layout` turns a group's number into addresses: `Flat` for contiguous rows of whole blocks, and another for any view.

# %% tags=["remove-input"]
source("kernels/quantization/quantize.cu", "find_amax", "encode", "quantize")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the headers that it includes", "code_prompt_hide": "Hide the headers"}
for header in ("formats", "vectors", "e2m1", "layouts"):
    source(f"kernels/include/{header}.cuh")

# %% [markdown]
# ## Exercises
#
# 1. A block's amax is 0.3. What is its scale's byte, and what does the value 0.1 in it become?
# 2. What do the three lines give for y = 2.5, and for 3.5?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
q = fp4.quantize(np.float32([0.3, 0.1]), "mxfp4")
observed(
    "a-scale-by-hand",
    "1. 0.3 is 1.2 × 2⁻², so its exponent field is 125, and the byte is 123: a scale of 1/16. Then 0.1 × 16 = 1.6 rounds to 1.5, which stands for 0.09375.",
    (q.scales.item(), fp4.dequantize(q)[1]) == (123, 0.09375),
)
observed(
    "the-lines-break-ties-to-even",
    "2. The lowest is y + 2 both times: 4.5 and 5.5. Ties go to even, so the codes are 4 and 6, which are the values 2 and 4.",
    fp4.reference.encode(np.float32([2.5, 3.5])).tolist() == [4, 6],
)

# %% [markdown]
# ## Limits
#
# - These times are for contiguous tensors whose rows are whole blocks. Other views take a general
#   kernel, which gives the same bits and is not timed here.
# - Every tensor comes from memory and goes back to it. One that is still in L2 from the kernel before
#   it will be faster, and a small one is ruled by the cost of the launch.
# - `read` writes nothing, so a kernel that must write cannot be expected to equal it.
# - The peers take finite input only. Our kernels also turn a block that holds NaN or Inf into NaN.
# - The counts in the SASS tables are of instructions in the listing, not of instructions executed.

# %% tags=["remove-input"]
contributions(codes)
