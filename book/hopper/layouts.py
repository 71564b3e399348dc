# %% [markdown]
# # Any layout, with no copy
#
# [Our kernel](kernel.ipynb) wants K to run along memory in both operands, as in `x @ w.T`. In a plain `a @ b`, it is N that runs along B's rows. The tensor cores can read that too, if the boxes and the descriptor change.
# Then no operand needs a copy, and [the layout costs no time](#does-a-layout-cost-time).
#
# ```{glue} two_majors
# ```

# %% tags=["hide-input"]
import numpy as np

from warpbook import gemm
from warpbook.measure import Contender
from warpbook.notebook import Chapter, diagrams, observed, source, table
from warpbook.studies.hopper import any_shape
from warpbook.studies.hopper.borrowed import layer_case, peers, show_sweep, with_row_major_b

chapter = Chapter("hopper")

# %% tags=["remove-cell"]
wgmmas = np.arange(4)
diagrams.show(
    [
        diagrams.tiles(
            [wgmmas] * 2,
            [["step", None, None, None]] * 2,
            title="K-major: a line is one N",
            cell=(52, 72),
            rows=["N 0 to 63", "N 64 to 127"],
            columns=16 * wgmmas,
            across="K",
        ),
        diagrams.tiles(
            np.tile(wgmmas, 2)[:, None],
            [["step"], [None], [None], [None]] * 2,
            title="N-major: a line is one K",
            cell=(208, 18),
            rows=[f"K from {16 * i}" for i in wgmmas] * 2,
            columns=["N 0 to 63, and below it N 64 to 127"],
            across=" ",
            outlines=[(0, 0, 4, 1), (4, 0, 4, 1)],
        ),
    ],
    "B's tile in shared memory, for 128 of N and 64 of K. Both ways it is 128 lines of 128 bytes, drawn before the swizzle. The numbers say which of a step's four wgmma reads each part, and the two panels are outlined.",
    key="two_majors",
)

# %% [markdown]
# ## The problem
#
# An operand is *K-major* if neighbors along K are neighbors in memory. Otherwise it is *M-major* or *N-major*, and together those are called *MN-major*. With row-major arrays:
#
# | The call | A | B | Where you meet it |
# |---|---|---|---|
# | `x @ w.T` | K-major | K-major | a linear layer |
# | `a @ b` | K-major | N-major | the textbook's product; a layer's gradient for its input |
# | `a.T @ b` | M-major | N-major | a layer's gradient for its weights |
# | `a.T @ w.T` | M-major | K-major | seldom |
#
# The easy way is to transpose into a copy first. On a napkin, for 128×4096×4096: B is 34 MB, and the product does little but read it once. A copy reads it and writes it before that, so three times as many bytes move.
#
# ## The boxes
#
# TMA does not transpose. So the tile arrives as it lies, and a line of 128 bytes holds 64 values of N for *one* K. A step of K is 64 such lines, which we call a *panel*. A swizzled box cannot be wider than 128 bytes,
# so a tile with 256 of N is four panels, and four requests. The tensor map describes B as it is stored, K rows of N, with a box of 64 rows.
#
# By hand, for the tile that starts at column 512, in step 3: panel 1 is the box at row 3 × 64 = 192, and at byte (512 + 64) × 2 = 1,152. It lands 8,192 bytes into the tile.
# In [a cluster](persistent.ipynb) of two, each block fetches 32 lines of every panel for both.

# %% tags=["remove-input"]
source("kernels/gemm/sm90_any_layout.cuh", "Operand", "KMajor", "MnMajor")

# %% [markdown]
# ## The descriptor
#
# The last two operands of [`wgmma`](wgmma.ipynb) say whether A and B are MN-major. This is `a @ b`:
#
# ```c
# wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16
#     {d0, d1, ..., d127}, descriptor_a, descriptor_b, add, 1, 1, 0, 1;
# ```
#
# The hardware still takes lines in groups of eight. But what lies in each direction has changed, so one more field of the descriptor counts:
#
# | | K-major | MN-major |
# |---|---|---|
# | the stride, in bits 32 to 45 | 1,024 bytes, to the next 8 of N | 1,024 bytes, to the next 8 of K |
# | the leading offset, in bits 16 to 29 | not used | 8,192 bytes, to the next 64 of N |
# | from one `wgmma` to the next | 32 bytes along the line: add 2 | 16 lines down: add 128 |
#
# All are stored over 16. So a tile at address 17,408 has the descriptor `0x4000004002000440`, and the next three end in `4c0`, `540` and `5c0`.

# %% tags=["remove-input"]
source("kernels/gemm/sm90_any_layout.cuh", "AnyTiles", "AnyWgmma")

# %% [markdown]
# The producer, the consumers and the epilogue are [those that you know](kernel.ipynb). `kSplitK` belongs to [the next chapter](waves.ipynb). In the SASS, the `HGMMA`'s descriptor gains the suffix `.tnspB`.
#
# The mistake to avoid is leaving the leading offset at 0, as every K-major kernel may. Each panel is then read from the first one's place. A test with N up to 64 passes:

# %% tags=["hide-input"]
columns = chapter.emulate("sm_90a", any_shape.right_columns)
right = columns.table.reindex(columns=["kernel", "right"]).set_index("kernel")["right"]
observed(
    "the-leading-offset-finds-the-next-panel",
    "With the leading offset, all 128 columns of a product are exact. Without it, 64 are.",
    lambda _: right.tolist() == [128, 64],
    on=columns,
)

# %% [markdown]
# ## The same on `mma.sync`
#
# Before Hopper the operands go through registers, and [`ldmatrix`](../basics/fragments.ipynb) does the turning. Plain, it gives lane 4g + t the values 2t and 2t + 1 of line g. With `.trans`, it gives value g of the lines 2t and 2t + 1.
# If a line is one K, those are two neighbors along K for one N, which is just what the MMA wants.
#
# ```c
# ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {r0, r1, r2, r3}, [line];
# ```
#
# Here a panel is as wide as a warp's tile, and [the swizzle](../gemm/feeding.ipynb) follows the width of its lines. For a warp with 32 of N, a line has 64 bytes, and the value with N = 40 and K = 5 is value 8 of line 5 in panel 1.

# %% tags=["remove-input"]
source("kernels/gemm/any_layout.cuh", "Panels", "AnyWarp")

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the copies", "code_prompt_hide": "Hide the copies"}
source("kernels/gemm/any_layout.cuh", "OperandCopier", "AnyCopier")

# %% tags=["hide-input"]
loads = chapter.emulate("sm_89", any_shape.fragment_loads)
by_layout = loads.table.reindex(columns=["B", "launches", "wavefronts", "exact"]).set_index("B")
caption = "A product of 64³. The wavefronts are those of ldmatrix."
table(by_layout[["launches", "wavefronts"]], caption, source=loads, formats=",.0f")
observed(
    "transposing-loads-cost-no-wavefront",
    "In both layouts the product is exact, is one launch, and has as many wavefronts.",
    lambda _: bool(
        by_layout["exact"].all()
        and (by_layout["launches"] == 1).all()
        and by_layout["wavefronts"].nunique() == 1
    ),
    on=loads,
)

# %% [markdown]
# ## Does a layout cost time?
#
# We time `a @ b` beside cuBLAS, which reads the same row-major arrays. Those cases end in "nn". The first is `x @ w.T`, to compare with.

# %%
rivals = [Contender("warpbook", lambda a, b: [gemm.matmul(a, b.T)]), peers.CUBLAS]
shapes = [(4096,) * 3, (1024,) * 3, (128, 4096, 4096), (8, 4096, 4096)]
k_major = [layer_case(shape, rivals) for shape in shapes]
cases = [k_major[0], *map(with_row_major_b, k_major)]
runs = chapter.measure("layouts", cases)

# %% tags=["hide-input"]
for run in runs:
    show_sweep(run, cases, "cublas", "cuBLAS")
observed(
    "a-layout-costs-no-time",
    "With B row-major, every one of these has at least 90% of the speed of cuBLAS.",
    lambda run: np.min([run.speedup(case.name, "warpbook", "cublas") for case in cases[1:]]),
    on=runs,
    at_least=0.9,
    unit="× the speed",
)

# %% [markdown]
# ## Exercise
#
# B is N-major, and its tile has 256 of N. How far into the tile is the value with N = 200 and K = 37, before the swizzle and after it? Which `wgmma` of the step reads it?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
plain = 200 // 64 * 8192 + 37 * 128 + 200 % 64 * 2
observed(
    "an-n-major-value-by-hand",
    "It is value 8 of line 37 in panel 3, at 24,576 + 4,736 + 16 = 29,328. That is chunk 1 of its line, and 1 XOR (37 mod 8) is chunk 4, so it lies at 29,376. The third wgmma has K from 32 to 47.",
    (plain, plain ^ plain // 128 % 8 * 16, 37 // 16) == (29328, 29376, 2),
)

# %% [markdown]
# ## Limits
#
# - Both instructions transpose only 16-bit values. An MN-major operand in INT8 is copied, and so is any operand whose rows do not start and end on 16 bytes.
