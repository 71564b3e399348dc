# %% [markdown]
# # The blocked update: tensor cores with float32's accuracy
#
# A panel's 32 reflectors can be applied as three matrix products, and so on tensor cores. On the emulator, plain TF32 makes the factorization {glue:text}`plain` times as wrong as float32 does. Splitting each value in two, and taking three products, brings that back to {glue:text}`split` times. On an H100, the whole QR is then {glue:text}`over_torch` times as fast as `torch.geqrf`, and {glue:text}`over_cusolver` times as fast as cuSOLVER at its best.
#
# ```{glue} qr_products
# ```

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook.notebook import (
    Chapter,
    diagrams,
    figure,
    glue,
    observed,
    run_bars,
    show,
    source,
    table,
)
from warpbook.studies.qr import cases, checks, ladder, pictures

chapter = Chapter("qr")
rungs = chapter.results(
    "rungs", ["rung", "n", "kind", "factor", "orthogonality", "column", "instructions"]
)

# %% tags=["remove-cell"]
diagrams.show(
    pictures.products(),
    "The panel's reflectors are the columns of V. C is all that lies to the panel's right.",
    key="qr_products",
)

# %% [markdown]
# ## Many reflectors as one
#
# [The last chapter](chain.ipynb) factored a panel, and left the columns to its right untouched. Applying 32 reflectors to those one by one would read them 32 times. But a product of reflectors has a compact form, called *WY*:
#
# H₀ H₁ … H₃₁ = I − V T Vᵀ
#
# V has the vectors as its columns, and T is a small upper triangle. Multiply two out to see why. (I − τ₀ v₀ v₀ᵀ)(I − τ₁ v₁ v₁ᵀ) has the term τ₀ τ₁ (v₀ · v₁) v₀ v₁ᵀ besides the obvious ones. So T has τ₀ and τ₁ on its diagonal, and −τ₀ τ₁ (v₀ · v₁) above it.
# Each further reflector adds a column to T in the same way: −τₖ times T so far, times its dot products with the earlier vectors.

# %%
v = np.array([[1, 0], [0.5, 1], [0.5, 1]])
taus = 2 / (v * v).sum(axis=0)  # 4/3 and 1
t = np.diag(taus)
t[0, 1] = -taus[0] * taus[1] * (v[:, 0] @ v[:, 1])  # -4/3

# %% tags=["remove-input"]
observed(
    "two-reflectors-as-one",
    "I − V T Vᵀ is the product of those two reflectors.",
    np.allclose(np.eye(3) - v @ t @ v.T, checks.form_q(np.pad(v, ((0, 0), (0, 1))), taus)),
)

# %% [markdown]
# The dot products add no step to the chain, though they compete with it for shared memory. A warp whose column is finished holds its v, and has nothing else to do, so it takes the same dot product as the others. The rows of T do not depend on each other, and each lane works out one.

# %% tags=["remove-input"]
source("kernels/qr/panel.cuh", "find_t")

# %% [markdown]
# The first reflector must be applied first, so the update takes the transpose: C − V Tᵀ Vᵀ C. Our columns are contiguous, so the kernel works out the transpose of that, in three products: W = Cᵀ V, then W T, and then Cᵀ − (W T) Vᵀ.
# It reads C twice, and writes it once. A warp has 16 columns of C, and goes down them 32 rows at a time, and then back up, since the rows that it read last are the likeliest to be still in L2. The next rows are on their way to registers while it multiplies these. So each product is made of pieces of 16 × 32 by 32 × 32, and one function serves them all. Rungs 2 and 3 use plain FFMAs for it.

# %% tags=["remove-input"]
source("kernels/qr/update.cu", "update")

# %% [markdown]
# ## Rung 4: three products in TF32
#
# Tensor cores take no float32. Their nearest type is *TF32*, which has the same exponent and only 10 of the 23 further bits. So write each value as a sum: `high` is the value rounded to TF32, and `low` is the rest.
#
# a × b = a.high × b.high + a.high × b.low + a.low × b.high + a.low × b.low
#
# The last term is some 2⁻²² of the first, about float32's own rounding, and we drop it. Take a = b = 1 + 2⁻¹². Its `high` is 1 and its `low` is 2⁻¹². One TF32 product gives 1. Three give 1 + 2⁻¹¹, and the exact square is only 2⁻²⁴ more.
#
# The MMA is `m16n8k8`, with one value in a register. Lane 4g + t has A's rows g and g + 8 at the columns t and t + 4, and B's rows t and t + 4 at column g. The sums lie [as in FP16](../basics/fragments.ipynb).

# %% tags=["remove-input"]
value = np.float32(np.pi)
bits = int(value.view(np.uint32))
high = np.uint32(bits + 0x1000 & ~0x1FFF).view(np.float32)
FIELDS = [
    diagrams.Field(23, 9, "sign and exponent"),
    diagrams.Field(13, 10, "what a tensor core reads"),
    diagrams.Field(0, 13, "what it ignores"),
]
diagrams.show(
    [
        diagrams.bit_fields(int(x.view(np.uint32)), FIELDS, title=f"{name} = {x:.8g}")
        for name, x in [("π", value), ("high", high), ("low", value - high)]
    ],
    "The low part has an exponent of its own, which brings the ignored bits to the front.",
)
source("kernels/qr/products.cuh", "Split", "mma_tf32", "Tf32")

# %% [markdown]
# There is a trap, which Ootomo and Yokota describe. [A tensor core cuts its sums toward zero](../emulator/running.ipynb), where an FADD rounds to nearest. Cuts all go one way, so they add up in a long sum. So the code keeps each sum on the tensor cores short, and keeps the small terms apart from the large.
#
# ## Is it right?
#
# GPU MODE's task has two tests, both in float64, with ε = 2⁻²³. A matrix's norm is the largest sum of a column's magnitudes. The tests are ‖R − QᵀA‖ ≤ 20nε‖A‖ and ‖QᵀQ − I‖ ≤ 100nε, and every matrix must pass.
# We add a sixth kind of matrix to its five, with columns from 10⁻³⁰ to 10³⁰. The largest column would hide any error in the small ones, so we also make the first test on each column alone.

# %% tags=["hide-input"]
small = rungs.table[rungs.table.n == 100]
errors = small.pivot_table("factor", "kind", "rung").reindex(
    index=list(checks.KINDS), columns=list(ladder.VARIANTS)
)
table(
    errors.set_axis(["rung 1", "rung 2", "rung 3", "rung 4", "plain TF32"], axis=1).rename_axis(
        None
    ),
    "The first test's error at n = 100, as a share of what it allows. Lower is better.",
    source=rungs,
    formats=".2%",
)
worst = errors.max(skipna=False)
glue("plain", worst["plain_tf32"] / worst["look_ahead"], ",.0f")
glue("split", worst["tensor_cores"] / worst["look_ahead"], ".1f")
observed(
    "every-rung-passes-both-tests",
    "All four rungs pass both tests and ours on every kind, and so does rung 4 on a dense matrix of 513 × 513.",
    lambda r: (
        r.table[["factor", "orthogonality", "column"]][r.table.rung != "plain_tf32"].max().max()
    ),
    on=rungs,
    at_most=1,
    unit="% of what is allowed",
)
observed(
    "three-products-match-float32",
    "Rung 4's worst error is at most twice that with FFMAs.",
    lambda _: worst["tensor_cores"] / worst["look_ahead"],
    on=rungs,
    at_most=2,
    unit="× the error",
)
observed(
    "plain-tf32-fails",
    "With one TF32 product, the first test fails.",
    lambda _: worst["plain_tf32"],
    on=rungs,
    at_least=1,
    unit="× what is allowed",
)

# %% [markdown]
# ## What it executes, and how long it takes

# %% tags=["hide-input"]
TITLES = {name: rung.title for name, rung in ladder.RUNGS.items()}
executed = small.groupby("rung").instructions.first().reindex(list(TITLES)).astype(float)
table(
    pd.DataFrame({"warp instructions": executed.rename(TITLES).rename_axis(None)}),
    "For one matrix of 100 × 100.",
    source=rungs,
    formats=",.0f",
)

# %% [markdown]
# At this size the panels are most of the work, and the update's share grows with n. So we predict that tensor cores pay only for large matrices, and by far less than their peak rate: splitting the values and loading them takes most of the instructions.
#
# `torch.geqrf` is a weak peer, which takes large matrices one after the other. So we also give cuSOLVER, NVIDIA's library of factorizations, its best chance: the matrices go to 32 streams, all in one CUDA graph, and are transposed beforehand.

# %%
batches = [cases.case(count, n) for count, n in cases.SHAPES]
runs = chapter.measure("ladder", batches)

# %% tags=["hide-input"]
SIZES = [f"{count} of {n} × {n}" for count, n in cases.SHAPES]
PEERS = {"torch": "torch.geqrf", "cusolver": "cuSOLVER, on 32 streams"}


def leads(run, name, other):
    return np.array([run.speedup(case.name, name, other) for case in batches])


for run in runs:
    fig, axes = figure(2, 2, height=2.2, sharey=True)
    for ax, case, size in zip(axes.flat, batches, SIZES, strict=True):
        ours = {cases.NAMES[r]: title for r, title in TITLES.items()} | {
            "cusolver": PEERS["cusolver"]
        }
        run_bars(ax, run, case.name, ours, ["step", "step", "step", "ours", "peer"], scale=size)
        ax.set_title(size)
    show(fig, "A batch's time by the host's clock. Each size has a scale of its own.", source=run)
    against = {f"× {label}": leads(run, "warpbook", peer) for peer, label in PEERS.items()}
    table(pd.DataFrame(against, SIZES), "How fast rung 4 is.", source=run, formats=".1f")
for peer in PEERS:
    found = leads(runs.book, "warpbook", peer)
    glue(f"over_{peer}", f"{found.min():.0f} to {found.max():.0f}" if found.min() > 0 else np.nan)
observed(
    "qr-beats-cusolver",
    "At every size, rung 4 is at least 1.5 times as fast as cuSOLVER.",
    lambda run: leads(run, "warpbook", "cusolver").min(),
    on=runs,
    at_least=1.5,
    unit="× the speed",
)
observed(
    "look-ahead-gains-little",
    "Look-ahead gains little: rung 3 is under a tenth faster than rung 2.",
    lambda run: leads(run, "look_ahead", "panels").max(),
    on=runs,
    at_most=1.1,
    unit="× the speed",
)
observed(
    "tensor-cores-pay-for-large-matrices",
    "From n = 512 on, rung 4 is over a tenth faster than rung 3.",
    lambda run: leads(run, "warpbook", "look_ahead")[2:].min(),
    on=runs,
    at_least=1.1,
    unit="× the speed",
)

# %% [markdown]
# How much is left? Set the times beside [the last chapter's two floors](chain.ipynb#the-floor-that-the-chain-sets).

# %% tags=["hide-input"]
links = chapter.results("chain", ["rows", "cycles"])
floors = cases.floors(links.table).add_prefix("floor of ")
floors["rung 4"] = [runs.book.us(case.name, "warpbook") for case in batches]
table(floors, "µs. The floors are estimates.", source=[runs.book, links], formats=",.0f")
observed(
    "qr-stays-above-its-floors",
    "No batch takes more than six times its higher floor.",
    lambda _: (floors["rung 4"] / floors.iloc[:, :2].max(axis=1)).max(skipna=False),
    on=runs.book,
    at_most=6,
    unit="× the floor",
)

# %% [markdown]
# Both floors leave something out. The small batches also wait for the updates, which the next panel needs. The large ones also wait for memory, as the exercise shows. We have not measured those shares.
#
# ## The whole QR

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the launches and the kernels", "code_prompt_hide": "Hide them"}
source("warpbook/studies/qr/ladder.py", "geqrf", "_launch_all")
for file in ("reflector.cuh", "scaling.cu", "panel.cuh", "products.cuh", "update.cu"):
    source(f"kernels/qr/{file}")

# %% [markdown]
# ## Exercise
#
# The update reads C twice and writes it once, and makes 4 × 32 operations on each value. How many is that for a byte? An H100 can do 20 in float32 for each byte of its memory. What follows, if C does not stay in L2?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
operations, moved = 4 * ladder.PANEL, 3 * np.dtype(np.float32).itemsize
observed(
    "a-panel-of-32-is-bound-by-memory",
    "128 / 12 is under 11, so memory would be the limit even with no tensor cores. Wider panels, or a second read from L2, would lift it.",
    operations / moved,
    at_most=11,
    unit="operations a byte",
)

# %% [markdown]
# ## Limits
#
# - The update splits V again in every warp, and the next panel does not start until all of it has ended.
# - The errors above are emulated. On a card, the tests hold each rung to the same two bounds.
# - It is study code, for square matrices up to 1024 × 1024. A NaN or Inf spoils its matrix.
