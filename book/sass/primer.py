# %% [markdown]
# # A primer: from CUDA to SASS
#
# SASS is the code that a GPU really runs, and a small kernel's is short enough to read line by
# line: {glue:text}`primer_count` instructions scale an array. The same kernel in numba-cuda has
# {glue:text}`numba_count`, and takes {glue:text}`numba_ratio` times as long on an H100.
#
# ```{glue} primer_path
# ```

# %% tags=["parameters"]
millions = 16  # values in each timed array, in units of 2**20
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import numpy as np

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
    step_through,
    time_bars,
)

chapter = Chapter("sass")
codes = chapter.code("sass/primer.cu", "sass/primer_numba.py", compiler=compiler)
n, rng = millions * 2**20, np.random.default_rng()

# %% tags=["remove-cell"]
steps = [
    ("CUDA C++:  y[i] = a * x[i]", "step", "nvcc or NVRTC"),
    ("PTX:  mul.f32 %f3, %f2, %f1", "peer", "ptxas, for one architecture"),
    ("SASS:  FMUL R7, R2, UR6", "ours", "128 bits for each instruction"),
    ("an SM's warp scheduler", "accent", ""),
]
diagrams.show(
    diagrams.flow(steps),
    "From your source to the GPU. Only the last language says which registers are used, and who waits.",
    key="primer_path",
)

# %% [markdown]
# ## Two compilers, three languages
#
# This part of the book assumes [warps, lanes and schedulers](../basics/machine.ipynb). What does this kernel become? Expect a load, a multiply and a store, and something to work out
# where.

# %% tags=["remove-input"]
source("kernels/sass/primer.cu", "primer_scale")

# %% [markdown]
# A first compiler turns CUDA C++ into **PTX**, a documented assembly language for a GPU that does
# not exist. It has as many registers as it likes and says nothing about time.

# %% tags=["remove-input"]
chapter.ptx("sass/primer.cu")

# %% [markdown]
# A second compiler, `ptxas`, turns PTX into **SASS** for one architecture. It picks the
# instructions, gives out the real registers and puts everything in order. Questions about speed are
# settled here.
#
# | Target | Family | For example |
# |---|---|---|
# | sm_80 | Ampere | A100 |
# | sm_89 | Ada | L4, RTX 4090 |
# | sm_90a | Hopper | H100 |
# | sm_100a | Blackwell, data center | B200 |
# | sm_120a | Blackwell, desktop | RTX 5090 |
#
# Below is the kernel's SASS, with a tab for each target. A source line and its instructions share a
# tint.

# %% tags=["remove-input"]
listing(codes, "primer_scale")

# %% [markdown]
# ## The anatomy of an instruction
#
# Take `IMAD.WIDE R2, R7, 0x4, R2`. The *opcode*, `IMAD`, is an integer multiply and add. The
# *modifier*, `.WIDE`, asks for a 64-bit result. The result comes first (a store puts its address
# there), so this is `R2 = R7 × 4 + R2`: the address of `x[i]`. A 64-bit value takes two registers
# and names only the first, so `R2` here means R2 and R3.
#
# | Operand | Is |
# |---|---|
# | `R7`, `RZ` | a 32-bit register, of which each thread has its own; `RZ` is always zero |
# | `UR4` | a uniform register: one for the whole warp, the 32 threads (or *lanes*) that run together |
# | `P0`, `PT` | a predicate, one bit for each thread; `PT` is always true. `@P0` in front makes an instruction conditional |
# | `c[0x0][0x210]` | constant memory, where the driver leaves the kernel's arguments |
# | `SR_TID.X` | a special register, here `threadIdx.x` |
# | `desc[UR4][R2.64]` | global memory at the address in R2 and R3; the descriptor in UR4 is boilerplate |
#
# `LDG` and `STG` load and store global memory, and `LDC` loads from constant memory. A leading `F`
# means float32, as in `FMUL`, and a leading `U` means uniform. The first instruction, which loads
# the stack pointer into R1, is boilerplate too. Every instruction takes 16 bytes, which is why the
# addresses on the left go up by `0x10`.
#
# ## How a thread learns its index
#
# The three parts of `blockIdx.x * blockDim.x + threadIdx.x` come from two places. The thread's and
# the block's index are the special registers `SR_TID.X` and `SR_CTAID.X`, read by `S2R`, or by
# `S2UR` into a uniform register. `blockDim.x` is the same for the whole launch, so it lies in
# constant memory, at `c[0x0][RZ]` on sm_90a. One `IMAD` joins them.
#
# A line like the next is a [claim](../ledger.md). OBS marks one that is checked at every build. Click
# it to see where it holds.


# %% tags=["hide-input"]
def special_registers(code):
    return {i.operands[1] for i in code.find("primer_scale", "S2R", "S2UR")}


observed(
    "index-from-special-registers",
    "The kernel reads just two special registers, the thread's index and the block's.",
    lambda code: special_registers(code) == {"SR_TID.X", "SR_CTAID.X"},
    on=codes,
)

# %% [markdown]
# ## Step through it
#
# The quickest way to believe a listing is to watch it run. Below, [an emulator](../emulator/running.ipynb) has executed the
# sm_90a code on the CPU, for `a = 3` and `x = 0, 0.5, 1, ...`. You follow the block's second warp, whose lanes are threads 32 to 63.
#
# Press **Step**, or click a line. The table has a row for each lane. It shows the registers that the instruction reads, and after
# an arrow those that it writes. Watch `S2R` give each lane its own number, and `IMAD.WIDE` turn that into an address 4 bytes
# from its neighbor's. (R3 is the address's upper half. The emulator puts `x` at 2⁴⁰, so that is 256.) At `LDG`, a picture shows which pieces of memory the warp asks for.

# %% tags=["hide-input"]
halves = np.arange(64, dtype=np.float32) / 2
arguments = [halves, np.zeros_like(halves), np.float32(3)]
step_through(codes["sm_90a"], "primer_scale", 64, arguments, warp=1, start_at="S2R")

# %% [markdown]
# ## Control codes
#
# In each cycle, a scheduler picks one of its warps that is ready, and *issues* (starts) that warp's
# next instruction. A CPU finds out while it runs which instruction must wait for which. A GPU
# leaves that to the compiler, which writes its orders into a *control code* in every instruction.
# They fill the column between the address and the opcode.
#
# | Field | Says | In the listing |
# |---|---|---|
# | stall | how many cycles pass before this warp issues again; enough for results that take a fixed time | the gray number |
# | yield | that another warp should go next | `y` |
# | write barrier | which of six *scoreboards* to hold until the result arrives; for results that take an unknown time | a disc, with the scoreboard's number |
# | read barrier | which scoreboard to hold until the sources have been read, and may be overwritten | a disc too |
# | wait mask | which scoreboards must be free before this instruction starts | a ring |

# %% tags=["remove-input"]
if "primer_scale" in codes["sm_90a"].kernels:
    (load,) = codes["sm_90a"].find("primer_scale", "LDG")
    control = load.control
    fields = [
        diagrams.Field(105, 4, f"stall: {control.stall}"),
        diagrams.Field(109, 1, "yield, when it is 0"),
        diagrams.Field(110, 3, f"write barrier: scoreboard {control.write_barrier}"),
        diagrams.Field(113, 3, "read barrier: 7 is none"),
        diagrams.Field(116, 6, "wait mask: a bit for each scoreboard"),
        diagrams.Field(122, 4, "reuse: operands to keep at hand"),
    ]
    picture = diagrams.bit_fields(load.encoding, fields, low=105, bits=21, title=load.text)
    diagrams.show(
        picture,
        "The control code of this kernel's load: 21 of the instruction's 128 bits.",
        source=codes["sm_90a"],
    )

# %% [markdown]
# These barriers have nothing to do with `__syncthreads`. Follow the line from the disc at `LDG`
# down to the ring at `FMUL`. The load does not stop the warp, which goes on to the next
# instruction. It is the first *use* of the value that waits.


# %% tags=["hide-input"]
def use_waits_for_load(code):
    (load,), (use,) = (code.controls("primer_scale", opcode) for opcode in ("LDG", "FMUL"))
    return load.write_barrier in use.waits


observed(
    "the-use-waits",
    "The load sets a scoreboard, and the multiply waits on that one.",
    use_waits_for_load,
    on=codes,
)

# %% [markdown]
# ## One change: Python
#
# Each chapter changes one thing and compares. Here it is the language. numba-cuda has its own way
# to PTX, and from there the same `ptxas` takes over, so we expect the same work. Our kernel takes
# raw pointers, as the C++ does; array arguments would add index arithmetic. The diff ignores which
# registers were chosen. It marks a line as removed (`−`), added (`+`), changed (`~`), moved (`↕`),
# or *rewired* (`*`): the same, but fed by other instructions.

# %% tags=["remove-input"]
sass_diff(codes, "primer_scale", "primer_numba")

# %% [markdown]
# The load, the multiply and the store are the same, but the addresses are not. numba's integers
# have 64 bits, so on sm_90a the index is shifted, and each address takes two adds (`IADD3`) where
# C++ had one `IMAD.WIDE`.


# %% tags=["hide-input"]
def difference(code, *mnemonics):
    return code.count("primer_numba", *mnemonics) - code.count("primer_scale", *mnemonics)


observed(
    "numba-same-work",
    "numba-cuda and C++ give the same number of loads, multiplies and stores.",
    lambda code: sum(abs(difference(code, opcode)) for opcode in ("LDG", "FMUL", "STG")),
    on=codes.of("primer_scale", "primer_numba"),
    equals=0,
)
observed(
    "numba-longer",
    "numba-cuda's listing is a few instructions longer.",
    difference,
    on=codes.of("primer_scale", "primer_numba"),
    at_least=1,
    at_most=6,
    unit="more instructions",
)

# %% [markdown]
# ## Does it matter?
#
# Each kernel is checked against NumPy and then [timed](../guide/method.md). `read` is a baseline:
# it only reads, as many bytes as the others read and write.


# %%
def make():
    x = rng.standard_normal(n, np.float32)
    return [x], [3 * x]


kernels = [
    elementwise("C++", "sass/primer.cu", "primer_scale", np.float32(3)),
    elementwise("numba-cuda", "sass/primer_numba.py", "primer_numba", np.float32(3)),
]
CASE = f"scale {millions} Mi"
runs = chapter.measure("primer", [Case(CASE, make, kernels, input="standard normal")])

# %% tags=["hide-input"]
observed(
    "numba-costs-little",
    "The two take the same time, to within 3%.",
    lambda run: run.speedup(CASE, "C++", "numba-cuda"),
    on=runs,
    at_least=0.97,
    at_most=1.03,
    unit="× the speed",
)

# %% tags=["remove-cell"]
fig = time_bars(runs, {CASE: CASE}, {"C++": "ours", "numba-cuda": "step", "read": "muted"})
caption = (
    "Scaling float32 values, one a thread, beside a kernel that only reads as many bytes."
    " Mi is 2²⁰."
)
show(fig, caption, source=runs, key="primer_times")
glue("primer_count", codes["sm_90a"].count("primer_scale"), ".0f")
glue("numba_count", codes["sm_90a"].count("primer_numba"), ".0f")
glue("numba_ratio", runs.book.speedup(CASE, "C++", "numba-cuda"), ".2f")

# %% [markdown]
# ```{glue} primer_times
# ```
#
# That is the first lesson in reading SASS: a longer listing need not be a slower kernel. These
# threads spend most of their time at the `FMUL`, waiting for the load, and a few more instructions
# fit into the wait.

# %% [markdown]
# ## Exercise
#
# Write `256` in place of `blockDim.x`. Which instruction now joins the block's index and the
# thread's?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "fixed-block-is-a-shift",
    "It is LEA, a shift and an add: 256 is a power of two, so the multiply becomes a shift by 8.",
    lambda code: sum(i.operands[-1] == "0x8" for i in code.find("primer_fixed", "LEA")),
    on=codes,
    equals=1,
)
sass_diff(codes, "primer_scale", "primer_fixed")

# %% [markdown]
# ## Limits
#
# NVIDIA names the opcodes but does not document SASS. The bits of the control codes were worked out
# by the authors of maxas, turingas and CuAssembler. The method of this study, and the claims that
# its chapters test, come from Florian Mattana's [SASS
# King](https://github.com/florianmattana/sass-king). To read your own kernels this way, see [the
# tools](../guide/sass.md).
#
# Only sm_90a has run here; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
