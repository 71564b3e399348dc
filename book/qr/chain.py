# %% [markdown]
# # QR: when each step waits for the last
#
# A GEMM's tiles can be done in any order. A QR factorization is a *chain*: column k + 1 cannot start until column k has ended. By [the cycle model](../tuning/cycles.ipynb), one link of our kernel takes at least {glue:text}`link` cycles however many SMs there are,
# so for small matrices the chain, and not the arithmetic, sets the floor. This chapter shortens the chain, and [the next](blocked.ipynb) moves the bulk of the arithmetic to tensor cores, and times the result.
#
# ```{glue} qr_steps
# ```

# %% tags=["hide-input"]
import numpy as np

from warpbook.notebook import (
    Chapter,
    bars,
    contributions,
    diagrams,
    figure,
    glue,
    listing,
    observed,
    show,
    source,
    table,
)
from warpbook.studies.qr import cases, checks, pictures

chapter = Chapter("qr")
codes = chapter.code().about("sm_90a")
rungs = chapter.results("rungs", ["rung", "n", "kind", "sectors", "instructions"])
links = chapter.results("chain", ["rows", "cycles"])

# %% tags=["remove-cell"]
diagrams.show(
    [pictures.step(k) for k in range(3)],
    "Each step makes a reflector from one column, and applies it to all that lie to its right. The next column is among those.",
    legend={"muted": "finished", "accent": "makes the reflector", "step": "is changed by it"},
    key="qr_steps",
)

# %% [markdown]
# ## Householder's method
#
# QR writes a matrix A as Q times R, where Q is orthogonal and R is zero below its diagonal. It solves least squares, and makes a basis orthonormal. We take many square matrices of float32 at once, as GPU MODE's QR task does.
#
# A *Householder reflector* is a mirror, H = I − τ v vᵀ, placed so that it takes a column x to (β, 0, …, 0). A mirror keeps lengths, so β is plus or minus the norm of x. With α for the first value of x:
#
# | | Formula | For x = (3, 4) |
# |---|---|---|
# | β | the norm, with the sign that α does not have | −5 |
# | v | (1, the rest of x over α − β) | (1, 0.5) |
# | τ | (β − α) / β | 1.6 |
#
# Any other column c becomes c − τ (v · c) v. For c = (2, 1), v · c is 2.5, and c becomes (2 − 4, 1 − 2) = (−2, −1).
#
# Q is never formed. The zeros that a reflector makes leave just enough room for its v, whose 1 is understood. So the output is one matrix, with R on and above the diagonal, and a vector of τ. LAPACK and `torch.geqrf` do the same.

# %%
packed, taus = checks.lapack(np.array([[3, 2], [4, 1]]))

# %% tags=["remove-input"]
observed(
    "a-reflector-by-hand",
    "LAPACK gives [[−5, −2], [0.5, −1]], and a first τ of 1.6.",
    np.allclose(packed, [[-5, -2], [0.5, -1]]) and np.allclose(taus, [1.6, 0]),
)
source("kernels/qr/reflector.cuh", "Reflector")

# %% [markdown]
# The norm hides a trap. The square of 10⁻³⁰ is zero in float32, and that of 10³⁰ is infinite. LAPACK rescales as it sums, which would lengthen our chain. We do it once, beforehand: multiplying a column of A by a power of two leaves Q as it is, and only scales that column of R.
# The kernel that does so also transposes, since every step goes down columns.
#
# ## Rung 1: a column at a time
#
# A thread block takes a matrix. One warp makes the reflector, and then each warp takes later columns in turn.

# %% tags=["remove-input"]
source("kernels/qr/columns.cu", "qr_columns")

# %% [markdown]
# It has two faults. Every step reads and writes all that is left of the matrix, for two multiply-adds on each value. And while warp 0 makes the reflector, 31 warps wait at the barrier.
#
# ## Rung 2: a panel in registers
#
# Only the next few columns need a reflector at once. So take a *panel* of 32 columns, factor it alone, and let the rest of the matrix catch up [in one pass](blocked.ipynb) afterwards.
#
# A panel of 1,024 rows is 128 KB, and an SM has 256 KB of registers. So each of 32 warps keeps one column: row 32i + lane is that lane's value number i. Row 70 is value 2 of lane 6. A dot product is then a few FFMAs and five shuffles, inside one warp.
# Only v goes through shared memory. And the index into the registers never depends on k, since the panel's whole diagonal is in value 0.

# %% tags=["remove-input"]
source("kernels/qr/panel.cuh", "Column")


# %% tags=["hide-input"]
def per_matrix(found, rung, count):
    t = found.table
    return t[count][(t.rung == rung) & (t.n == 100)].mean()


observed(
    "panels-cut-the-traffic",
    "For a matrix of 100 × 100, rung 1 asks global memory for over five times the sectors of rung 2, its update included.",
    lambda found: per_matrix(found, "columns", "sectors") / per_matrix(found, "panels", "sectors"),
    on=rungs,
    at_least=5,
    unit="× the sectors",
)

# %% [markdown]
# ## Rung 3: look ahead
#
# Rung 2 still takes turns: one warp makes a reflector, and then all apply it. But reflector k + 1 needs only its own column to be up to date. So its warp can go straight on, while the others are still applying reflector k. That is *look-ahead*.

# %% tags=["remove-input"]
diagrams.show(
    [pictures.turns(look_ahead=False), pictures.turns(look_ahead=True)],
    "A sketch, and no measurement. Warps share the schedulers and shared memory, so some end later than others.",
    legend={"accent": "makes a reflector", "step": "applies one"},
)
source("kernels/qr/panel.cuh", "factor_panel")

# %% [markdown]
# One barrier in each step is left. Two reflectors are now alive at a time, so `v_smem` has two halves: the owner of column k + 1 writes one while the others read the other. The barrier keeps it from getting two steps ahead. `products_smem` and `find_t` are for [the next chapter](blocked.ipynb#many-reflectors-as-one).

# %% [markdown]
# ## The floor that the chain sets
#
# What is left cannot overlap: the barrier, a dot product, a subtraction, a sum of squares, a root and a division. `qr_chain` is just that, for one warp with an SM to itself. Here is its loop, for panels of up to 128 rows:

# %% tags=["hide-input"]
listing(codes.main_loops(), "qr_chain")
observed(
    "a-link-has-two-reductions",
    "A link has two sums over the warp, of five shuffles each, and one more shuffle for α.",
    lambda code: code.count("qr_chain", "SHFL"),
    on=codes.main_loops(),
    equals=11,
)

# %% tags=["hide-input"]
cycles = links.table.set_index("rows").cycles.reindex([128, 256, 512, 1024]).astype(float)
table(
    cycles.rename("cycles for a link").rename_axis("rows, up to").to_frame(),
    "Estimated by the cycle model, from the sm_90a listings.",
    source=links,
    formats=",.0f",
)
glue("link", cycles[128], ",.0f")
observed(
    "a-link-is-mostly-latency",
    "With eight times the rows, a link takes less than twice as long.",
    lambda _: cycles[1024] / cycles[128],
    on=links,
    at_most=2,
    unit="× the cycles",
)

# %% [markdown]
# So a link is mostly waiting: each shuffle needs the one before, and so does each step of the root and the division. A matrix has n links. Against that stands the other floor, 4n³/3 operations for each matrix at an H100's 67 TFLOP/s in float32. That one binds rungs 1 to 3. Tensor cores can go below it, until [memory stops them](blocked.ipynb#exercise).

# %% tags=["hide-input"]
floors = cases.floors(links.table)
fig, [axes] = figure(1, 2, height=2.4, sharey=True)
for ax, (name, floor), color in zip(axes, floors.items(), ["accent", "step"], strict=True):
    bars(ax, floor, color, label="µs at the least", better="shorter", scale="floor")
    ax.set_title(name)
show(
    fig,
    "Two floors under the time of a batch on an H100. The higher one counts.",
    source="Estimated at 1.98 GHz, from the cycle model and the data sheet. These are no times.",
)
ratio = floors["the chain"] / floors["the arithmetic"]
observed(
    "small-batches-wait-for-the-chain",
    "For 40 matrices of 176 × 176, the chain's floor is over ten times the arithmetic's.",
    lambda _: ratio.iloc[0],
    on=links,
    at_least=10,
    unit="× as high",
)
observed(
    "large-batches-wait-for-arithmetic",
    "For 640 of 512 × 512, it is under a fifth of it.",
    lambda _: ratio.iloc[2],
    on=links,
    at_most=0.2,
    unit="× as high",
)

# %% [markdown]
# gau-nernst has written that the chain is the crux of this task. By these estimates that is so for small batches of small matrices. With 640 matrices there is work enough to fill the waits, and what counts most is [the update](blocked.ipynb).
#
# ## Exercises
#
# 1. Why does β take the sign that α does not have? Try the other sign on x = (1, 0.0001), in float32.
# 2. What is the reflector of x = (0, 2)?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answers", "code_prompt_hide": "Hide the answers"}
x = np.float32([1, 1e-4])
observed(
    "the-wrong-sign-cancels",
    "1. The norm rounds to 1, so α − β would be 0, and v infinite.",
    float(x[0] - np.sqrt(x @ x)),
    equals=0,
)
packed, taus = checks.lapack(np.array([[0, 1], [2, 0]]))
observed(
    "a-reflector-that-swaps",
    "2. β is −2, v is (1, 1) and τ is 1. It swaps the two rows, and changes their signs.",
    np.allclose([*packed[:, 0], taus[0]], [-2, 1, 1]),
)

# %% [markdown]
# ## Limits
#
# - The floor is that of *this* link: one reduction could serve for both sums, at the price of more arithmetic, and an approximate root and reciprocal would be shorter.
# - The cycle model is known to be [too fast for roots and divisions](../tuning/cycles.ipynb), so a real link is likely longer.
# - The floor leaves out the updates and the launches, which are on the chain too: the next panel waits for them.
# - A panel takes a whole SM. So 40 matrices leave most of an H100 idle, and 640 take five waves, each with its own chain.

# %% tags=["remove-input"]
contributions(codes)
