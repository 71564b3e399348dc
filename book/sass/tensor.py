# %% [markdown]
# # Tensor cores: one PTX instruction, four opcodes
#
# `mma.sync` becomes `HMMA`, `IMMA`, `QMMA` or `OMMA`, by the type of its operands. That it compiles
# does not mean that one instruction does it: on sm_90a an FP8 MMA is two FP16 MMAs and
# {glue:text}`tensor_conversions` conversions.
#
# ```{glue} tensor_counts
# ```

# %% tags=["parameters"]
compiler = "nvrtc"  # what recompiles the kernels here: "nvrtc", or "nvcc" from your path

# %% tags=["hide-input"]
import pandas as pd

from warpbook.notebook import (
    Chapter,
    bars,
    color_key,
    contributions,
    diagrams,
    figure,
    glue,
    listing,
    observed,
    recompiled,
    sass_diff,
    show,
    table,
)
from warpbook.studies.sass.latency import counted_calls, cycles

chapter = Chapter("sass")
FILES = [f"sass/tensor{part}.cu" for part in ("", "_fp8", "_fp4", "_store")]
codes = chapter.code(*FILES, compiler=compiler)
MMAS = "HMMA", "IMMA", "QMMA", "OMMA"
KING = "SASS King (Florian Mattana, for SM120)"

# %% [markdown]
# ## The question, and a prediction
#
# A warp multiplies a 16 × 16 tile of A by a 16 × 8 tile of B, with each lane holding [a few values](../basics/fragments.ipynb)
# of each. We predict one instruction.

# %% tags=["remove-input"]
listing(codes, "tensor_f16")

# %% [markdown]
# Read `HMMA.16816.F32` as M = 16, N = 8 and K = 16, with sums in float32. It computes D = A × B +
# C. Its operands come in that order, and each names the first of several registers: four for A, two
# for B and four for the sums. `RZ` for C starts the sums at zero.
#
# ## One change: the type
#
# Each step down in stored width doubles K, so that the registers stay the same. [FP4](../quantization/format.ipynb), a float of four bits, can be stored a
# value to a byte or packed, and *scaled* forms also take a power of two for each block of 32. A
# *sparse* A has two zeros in every four values, which are not stored, and doubles K again.

# %% tags=["remove-input"]
registers = [
    diagrams.tiles(
        [[f"k = {k}" if count < 8 else k for k in reversed(range(count))]],
        list(range(count)),
        cell=(240 / count, 24),
        title=f"{name}: K = {8 * count}",
    )
    for name, count in {"FP16": 2, "FP8 and INT8": 4, "packed FP4": 8}.items()
]
diagrams.show(
    registers,
    "Lane 0's first register of A, with its low bits on the right. Four lanes and two such registers make a row.",
)

# %% tags=["hide-input"]
FORMS = {
    "FP16": "tensor_f16",
    "FP16, sparse": "tensor_f16_sparse",
    "INT8": "tensor_s8",
    "INT8, sparse": "tensor_s8_sparse",
    "FP8": "tensor_e4m3",
    "FP8, sparse": "tensor_e4m3_sparse",
    "FP4 in bytes": "tensor_f8f6f4",
    "FP4 in bytes, scaled": "tensor_mxf8f6f4",
    "FP4, scaled": "tensor_mxf4",
    "FP4, scaled, sparse": "tensor_mxf4_sparse",
}


def products(code, kernel):
    """Each MMA's opcode, with what it says of scales, sparsity and shape."""
    return [
        ".".join([i.opcode, *(m for m in i.modifiers if m in ("SF", "SP") or m.isdigit())])
        for i in code.find(kernel, *MMAS)
    ]


def cell(code, kernel):
    found = products(code, kernel) if kernel in code.kernels else [None]
    return found[0] if len(found) == 1 else f"{len(found)} × {found[0]}"


cells = pd.DataFrame({c.label: {form: cell(c, k) for form, k in FORMS.items()} for c in codes})
matrix = cells.replace(r"\.\d+$", "", regex=True)
matrix.insert(0, "K", cells["sm_120a"].astype(str).str.extract(r"\.168(\d+)$")[0].astype(float))
table(
    matrix, "What one mma.sync becomes. A dash: the target does not take that form.", source=codes
)
observed(
    "sparsity-adds-sp",
    "FP16 is one HMMA and INT8 one IMMA. Their sparse forms add .SP, and double K.",
    lambda code: (
        [products(code, kernel) for kernel in list(FORMS.values())[:4]]
        == [["HMMA.16816"], ["HMMA.SP.16832"], ["IMMA.16832"], ["IMMA.SP.16864"]]
    ),
    on=codes,
    public="sparsity adds .SP.",
    source=KING,
    verdict="confirmed",
)
fp4 = codes.of("tensor_mxf4").about("sm_120a")
observed(
    "f8f6f4-is-qmma",
    "On sm_120a, FP4 that is stored a value to a byte runs on QMMA, as FP8 does.",
    lambda code: products(code, "tensor_f8f6f4") == products(code, "tensor_e4m3") == ["QMMA.16832"],
    on=fp4,
    public="kind::f8f6f4 is QMMA.",
    source=KING,
    verdict="confirmed",
)
observed(
    "block-scaling-adds-sf",
    "Block scales add .SF. Packed FP4 has an opcode of its own, OMMA, dense and sparse.",
    lambda code: (
        [products(code, kernel) for kernel in list(FORMS.values())[-3:]]
        == [["QMMA.SF.16832"], ["OMMA.SF.16864"], ["OMMA.SF.SP.168128"]]
    ),
    on=fp4,
    public="block scaling is QMMA.SF or OMMA.SF.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# [The attention study](../attention/forms.ipynb) takes the FP4 forms apart. The surprise here is
# the FP8 row. In its listing, each `F2FP` is a conversion.

# %% tags=["hide-input"]
listing(codes, "tensor_e4m3")
fp8 = codes.of("tensor_e4m3")
observed(
    "fp8-mma-is-emulated",
    "For sm_90a and sm_100a, the compiler converts FP8 operands to FP16, and runs two HMMAs.",
    lambda code: (
        products(code, "tensor_e4m3") == ["HMMA.16816"] * 2
        and bool(code.find("tensor_e4m3", "F2FP.E4M3"))
    ),
    on=fp8.about("sm_90a", "sm_100a"),
)

# %% tags=["remove-cell"]
SHOWN = ["FP16", "FP8", "FP8, sparse"]
having = list(fp8)
fig, (panels,) = figure(1, 3, height=1.4 + 0.3 * len(having), sharey=True)
for form, panel in zip(SHOWN, panels, strict=True):
    sizes = pd.Series({code.label: code.count(FORMS[form]) for code in having})
    emulated = [str(cell(code, FORMS[form]))[0].isdigit() for code in having]
    bars(panel, sizes, ["peer" if flag else "ours" for flag in emulated])
    panel.set(title=form, xlim=(0, 220))
panels[0].set_xlabel("instructions in the kernel\nshorter is better", loc="left")
color_key(fig, {"ours": "native", "peer": "built from other instructions"})
show(fig, "A kernel of one mma.sync.", source=having, key="tensor_counts")
glue("tensor_conversions", codes["sm_90a"].count("tensor_e4m3", "F2FP"), ".0f")

# %% [markdown]
# The H100 and the B200 both have FP8 tensor cores, but behind newer instructions: [`wgmma`](../hopper/wgmma.ipynb) and
# [`tcgen05`](../blackwell/tmem.ipynb). The signs of this emulation are more MMAs than you wrote, in a wider type, with
# conversions before them.
#
# ## Feeding them
#
# [`ldmatrix`](../basics/fragments.ipynb#ldmatrix) deals a tile in shared memory out to the lanes, as
# `mma.sync` wants it. `cp.async` brings the tile to shared
# memory without passing through registers.

# %% tags=["hide-input"]
sass_diff(codes, "stage_by_hand", "stage_async")
observed(
    "staging-opcodes",
    "The copy is LDGSTS, its commit LDGDEPBAR and its wait DEPBAR.LE. ldmatrix is LDSM. No LDG or STS is left.",
    lambda code: (
        [
            i.opcode
            for i in code.find(
                "stage_async", "LDG", "STS", "LDGSTS", "LDGDEPBAR", "DEPBAR.LE", "LDSM"
            )
        ]
        == ["LDGSTS", "LDGDEPBAR", "DEPBAR", "LDSM"]
    ),
    on=codes,
    public="ldmatrix is LDSM, and cp.async is LDGSTS, LDGDEPBAR and DEPBAR.LE.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# `LDGDEPBAR` closes a group of copies, and counts it on a scoreboard. `DEPBAR.LE` waits until no
# more than a given number of groups are still on their way, which is what lets [a
# GEMM](../gemm/feeding.ipynb) keep several tiles in flight. It waits for this thread's copies only,
# so the barrier stays. From sm_90a on there are also `LDS` under `@!PT`, a predicate that is never
# true: they load nothing.
#
# From sm_90a on, `stmatrix` does the reverse of `ldmatrix`.

# %% tags=["hide-input"]
listing(codes, "stage_out")
observed(
    "stmatrix-is-stsm",
    "stmatrix is one STSM.",
    lambda code: code.count("stage_out", "STSM"),
    on=codes.of("stage_out"),
    equals=1,
    public="stmatrix is STSM.",
    source=KING,
    verdict="confirmed",
)

# %% [markdown]
# ## Does it matter?
#
# A sparse MMA does twice the work of a dense one. But between independent MMAs on sm_90a,
# the compiler encodes a longer stall for it. From those stalls we predict about 1.5 times the
# speed, and not twice. The cycles are those that [the previous chapter](latency.ipynb) counted.

# %% tags=["hide-input"]
loops = chapter.results("loops", ["arch", "mnemonic", "kind", "stall"])
stalls = loops.table.query("arch == 'sm_90a' and kind == 'stream'").set_index("mnemonic")["stall"]
PRODUCTS = ["hmma", "hmma_sp", "imma", "imma_sp"]
runs = chapter.counted("latency", counted_calls(PRODUCTS))
K = pd.Series({"HMMA.16816": 16, "HMMA.SP.16832": 32, "IMMA.16832": 32, "IMMA.SP.16864": 64})
work = 4 * 2 * 16 * 8 * K  # operations, when each of an SM's four schedulers starts one


def rates(run):
    return work / [cycles(run.value, name, "stream") for name in PRODUCTS]


speeds = pd.DataFrame(
    {"from the stalls": work / stalls.reindex(K.index)}
    | {f"counted on {run.label}": rates(run) for run in runs}
)
table(
    speeds,
    "Operations in a cycle, on one SM, counting those with a sparse A's zeros.",
    source=[loops, *runs],
    formats=",.0f",
)
observed(
    "sparse-gains-less-than-double",
    "In FP16, the sparse MMA is between 1.3 and 1.7 times as fast as the dense one.",
    lambda run: rates(run)["HMMA.SP.16832"] / rates(run)["HMMA.16816"],
    on=runs,
    at_least=1.3,
    at_most=1.7,
    unit="× the speed",
)

# %% [markdown]
# ## Exercise
#
# `.reuse` keeps an operand at hand for the next instruction, which spares the register file a read.
# Three MMAs share their B. Is it marked when each adds to the sums of the last? And when they
# have sums of their own?


# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
def reuses_b(code, kernel):
    return [".reuse" in i.operands[2] for i in code.find(kernel, "HMMA")] == [True, True, False]


observed(
    "chains-reuse-b-before-hopper",
    "It depends on the target. In a chain, B is marked for sm_80 and sm_89, and for no later one.",
    lambda code: reuses_b(code, "tensor_chain") == code.arch.startswith("sm_8"),
    on=codes,
    public="chains of HMMA reuse B.",
    source=KING,
    verdict="does not carry over",
)
observed(
    "separate-sums-reuse-b",
    "With sums of their own, it is marked for sm_90a and sm_100a too. For sm_120a we see it in neither kernel.",
    lambda code: reuses_b(code, "tensor_apart") != code.arch.startswith("sm_12"),
    on=codes,
)
sass_diff(codes, "tensor_chain", "tensor_apart")

# %% [markdown]
# ## Limits
#
# SASS King's claim about `.reuse`, in the exercise, was made for sm_120a under a later compiler
# than ours, and for another kernel; a flag like this can change with either, and [does change with
# the compiler](compilers.ipynb). `QMMA` and `OMMA` have run on no card of ours, only in [the emulator](../emulator/running.ipynb): the first needs an sm_89 or
# an sm_120 card, and the second an sm_120.
#
# The timings are for the H100; the other architectures are compiled and read. To see what [your
# compiler](../guide/rerunning.md#with-your-own-compiler) makes of these kernels, set `compiler`.

# %% tags=["remove-input"]
recompiled(codes)
contributions(codes)
