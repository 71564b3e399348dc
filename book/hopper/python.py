# %% [markdown]
# # TMA from Python: CuTe DSL and Triton
#
# The same tile copy and the same small GEMM, written three ways, all compile to the same copy and MMA instructions. CuTe DSL hides the encoding of maps and descriptors, and leaves you every barrier, so its GEMM has
# {glue:text}`cute_size` instructions where CUDA's has {glue:text}`cuda_size`. Triton hides the barriers too, and builds a pipeline that we did not write, in {glue:text}`triton_size`. On an H100, that pipeline makes it up to {glue:text}`triton_lead` times as fast as the one in CUDA.
#
# ```{glue} who_decides
# ```

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from warpbook import sass
from warpbook.notebook import (
    Chapter,
    Code,
    diagrams,
    glue,
    observed,
    sass_diff,
    source,
    table,
)
from warpbook.studies.hopper.from_python import timed

chapter = Chapter("hopper")
recorded = chapter.results("three_ways", ["task", "way", "wrong", "listing", "cute_map"])
kernels = {k.name: k for text in recorded.table.listing for k in sass.parse(text)}
code = Code("sm_90a", recorded.provenance, True, "sm_90a", kernels, linked=False)
WAYS = {"cuda": "CUDA", "cute": "CuTe DSL", "triton": "Triton"}

# %% tags=["remove-cell"]
# For each job, how many of the three ways, from the left, leave it to you.
JOBS = {
    "the tile's shape": 3,
    "the swizzle": 2,
    "shared memory": 2,
    "barriers and phases": 2,
    "the MMA's shape": 2,
    "the tensor map's fields": 1,
    "wgmma's descriptors": 1,
    "which lane has which sum": 1,
}
yours = np.array([*JOBS.values()])[:, None] > np.arange(3)
diagrams.show(
    diagrams.tiles(
        np.where(yours, "you", "the tool"),
        np.where(yours, "accent", "step"),
        cell=(76, 22),
        rows=list(JOBS),
        columns=list(WAYS.values()),
    ),
    "Who decides what, in this chapter's kernels.",
    key="who_decides",
)

# %% [markdown]
# ## The two tasks
#
# **The copy.** Each thread block moves one tile of 64 × 64 float16 from a matrix to shared memory, and from there to another matrix.
#
# **The GEMM.** Each block works out 64 × 64 of A times Bᵀ. For each 64 of K, it loads two tiles and runs four `wgmma`.
#
# ## In CUDA
#
# This is [the chapter on TMA](tma.ipynb) at its smallest. The host encodes each map with `cuTensorMapEncodeTiled`. Ours describe bytes, so the tile in row 1 and column 2 has its corner at row 64 and byte 256.
# The barrier expects 64 × 128 = 8,192 bytes.

# %% tags=["remove-input"]
source("kernels/gemm/sm90_by_hand.cu", "by_hand_copy", "by_hand_gemm")

# %% [markdown]
# ## In CuTe DSL
#
# CuTe DSL is NVIDIA's Python front end to CUTLASS's algebra of *layouts*. A layout is a shape with strides: a function from a coordinate to an offset. A *tensor* is a pointer with a layout, and an *atom* is one instruction with the layouts of its operands.
#
# `make_tiled_tma_atom` runs on the host. It takes the matrix and the layout that a tile shall have in shared memory, and reads the map's sizes, strides, box and swizzle off those two. It returns the atom, which holds the map, and a second tensor.
# That one is the surprise: it has no pointer. Its "offsets" are coordinates, since that is what TMA wants. Cut it into tiles as you would the matrix, ask for tile (1, 2), and you get the corner (128, 64), innermost first.
#
# `pair_up` does the cutting. For a matrix of 128 × 320, `zipped_divide` gives the shape ((64, 64), (2, 5)): first the place in a tile, then the tile. `group_modes` makes the tile in shared memory one such pair too, and `tma_partition` puts
# both sides into the order in which the instruction moves them. In `from_x[None, (row, column)]`, `None` keeps all of the first part, as `:` does in NumPy. A swizzled layout has two parts: `outer` is the plain strides, and `inner` the XOR that follows.

# %% tags=["remove-input"]
IN_CUTE = "warpbook/studies/hopper/from_python/in_cute.py"
source(IN_CUTE, "swizzled_layout", "allocate_tile", "pair_up", "copy_kernel", "copy")

# %% [markdown]
# The barrier, its bytes and its phase are still yours, line for line as in CUDA. One thing differs: `cute.copy` sees to it by itself that a single thread starts the copy, so it stands outside `elect_one`.
#
# In the GEMM, the layouts take over the two pieces of arithmetic that are easiest to get wrong. `make_fragment_A` makes [the descriptors](wgmma.ipynb), and `partition_C` knows where each lane's sums belong.

# %% tags=["remove-input"]
source(IN_CUTE, "gemm_kernel", "gemm")

# %% [markdown]
# ## In Triton
#
# A Triton program is written for a whole block, and has no threads. The host passes `TensorDescriptor.from_tensor(x, [64, 64])`, and `load` gives the tile as a value. Where that value lies, and who waits for it, is the compiler's affair.

# %% tags=["remove-input"]
source("warpbook/studies/hopper/from_python/in_triton.py", "copy", "gemm")

# %% [markdown]
# ## What they compile to
#
# All three compile for sm_90a with no GPU. We gave each cubin to [the emulator](../emulator/running.ipynb), with matrices of 128 × 320 and 192 × 320 small whole numbers, whose sums are exact.

# %% tags=["hide-input"]
WATCHED = ["UTMALDG", "UTMASTG", "HGMMA", "SYNCS.EXCH", "BAR", "STS"]
counts = pd.DataFrame.from_dict(
    {
        (task, name): [code.count(f"{way}_{task}", each) for each in ["", *WATCHED]]
        for task in ("copy", "gemm")
        for way, name in WAYS.items()
    },
    orient="index",
    columns=["all", *WATCHED],
)
table(
    counts,
    "Instructions in each listing. SYNCS.EXCH sets up an mbarrier, and BAR is __syncthreads.",
    source=recorded,
    formats=".0f",
)
for way, name in WAYS.items():
    glue(f"{way}_size", counts["all"]["gemm", name], ".0f")
observed(
    "all-three-ways-are-right",
    "All six kernels give every value exactly.",
    lambda found: found.table.wrong.max(),
    on=recorded,
    equals=0,
)
observed(
    "three-ways-one-instruction",
    "Each copy has one TMA load and one TMA store, and each GEMM has four HGMMA.64x64x16.",
    lambda code: np.max(
        [
            abs(code.count(f"{way}_{task}", mnemonic) - wanted)
            for way in WAYS
            for task, mnemonic, wanted in [
                ("copy", "UTMALDG.2D", 1),
                ("copy", "UTMASTG.2D", 1),
                ("gemm", "HGMMA.64x64x16", 4),
            ]
        ]
    ),
    on=code,
    equals=0,
)

# %% [markdown]
# ### CuTe DSL against CUDA
#
# They differ in how they wait. Our loop tries the barrier again and again. CuTe's tries it once, and then puts the warp to sleep with `NANOSLEEP.SYNCS`. Ours also has the fences of `publish_barriers`.

# %% tags=["hide-input"]
ASYNC = ["UTMALDG", "HGMMA", "SYNCS", "BAR", "NANOSLEEP", "FENCE"]
sass_diff(code, "cuda_copy", "cute_copy")
sass_diff(code, "cuda_gemm", "cute_gemm", ASYNC, only_watched=True)

# %% [markdown]
# ### Triton against CUDA
#
# The source had one load of each tile, and the listing has three. Triton has made [a pipeline](pipeline.ipynb) of three stages: it sets up three barriers, fills two stages before the loop, and the third inside it. It keeps its warps in step with `BAR`, where a kernel with a producer warp needs none.
# And it takes the sums through shared memory at the end, so that each thread stores 16 bytes in a row.

# %% tags=["hide-input"]
sass_diff(code, "cuda_gemm", "triton_gemm", ASYNC, only_watched=True)
observed(
    "triton-makes-a-pipeline",
    "Triton's GEMM sets up three mbarriers, where the others have one.",
    lambda code: np.max(
        [
            abs(code.count(f"{way}_gemm", "SYNCS.EXCH") - n)
            for way, n in zip(WAYS, (1, 1, 3), strict=True)
        ]
    ),
    on=code,
    equals=0,
)

# %% [markdown]
# ## On the clock
#
# With one stage, a thread block loads, waits, multiplies, and only then loads again. We predict that Triton's pipeline counts for much when each SM has one block, and for little when it has many, since they then fill each other's waits. We time CUDA and Triton. CuTe DSL's kernels have not run on a card.

# %%
copy, few, many = (
    timed.copy_case(8192),
    timed.gemm_case(256, 256, 16384),
    timed.gemm_case(4096, 4096, 1024),
)
runs = chapter.measure("python", [copy, few, many])

# %% tags=["hide-input"]
TASKS = {
    copy.name: "copy, 8192 × 8192",
    few.name: "GEMM, 16 blocks, K = 16,384",
    many.name: "GEMM, 4,096 blocks, K = 1,024",
}
for run in runs:
    times = {WAYS[way]: {TASKS[c]: run.us(c, way) for c in TASKS} for way in ("cuda", "triton")}
    table(pd.DataFrame(times), "µs. Lower is better.", source=run, formats=".1f")
glue("triton_lead", runs.book.speedup(few.name, "triton", "cuda"), ".1f")
observed(
    "many-blocks-hide-the-waits",
    "With many thread blocks, and in the copy, the two are within 5% of each other.",
    lambda run: np.max([abs(run.speedup(c.name, "triton", "cuda") - 1) for c in (copy, many)]),
    on=runs,
    at_most=0.05,
    unit="% apart",
)
observed(
    "the-shortest-source-is-fastest",
    "With few thread blocks and a long K, Triton's GEMM is over 1.5 times as fast as the one in CUDA.",
    lambda run: run.speedup(few.name, "triton", "cuda"),
    on=runs,
    at_least=1.5,
    unit="× the speed",
)

# %% [markdown]
# ## Can CuTe DSL encode a map by hand?
#
# gau-nernst has noted that CuTe DSL does not expose `cuTensorMapEncodeTiled`, which made TMA the one thing that could not be written there as in CUDA. The release that we used has `create_tensor_map_tiled` in `cutlass.experimental.cuda`, with that function's fields.

# %% tags=["hide-input"]
FIELDS = {"global_address", "global_dims", "global_strides", "box_dims", "swizzle", "l2_promotion"}
observed(
    "cute-has-a-map-by-hand",
    "It takes the address, sizes, strides, box, swizzle and L2 promotion as arguments. We read its signature, and have not used it.",
    lambda found: {*found.table.cute_map.iloc[0].split()} >= FIELDS if len(found.table) else np.nan,
    on=recorded,
    public="CuTe DSL does not expose cuTensorMapEncodeTiled, so TMA cannot be written there as in CUDA C++.",
    source="gau-nernst",
    verdict="does not carry over",
)

# %% [markdown]
# ## Exercise
#
# Triton's copy uses 128 threads, and one of them does all the work. How many times do the others meet it at a `BAR`, and how many of those does the copy need?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "a-copy-needs-no-bar",
    "Four times, and it needs none: the CUDA copy has no BAR. To Triton a tile is a value that all threads share, so all must wait for it.",
    lambda code: code.count("triton_copy", "BAR") - code.count("cuda_copy", "BAR"),
    on=code,
    equals=4,
)

# %% [markdown]
# ## Limits
#
# - CuTe DSL's two kernels are emulated only, with the emulator's own tensor maps. So their host side is not tested.
# - Triton's listings and its times come from different releases, which the captions name.
# - CuTe DSL was compiled for fixed sizes, and the other two take N and K as arguments.
# - The listings are recordings, so this page needs neither package. To make them again, install `nvidia-cutlass-dsl` and `triton`, delete `data/results/hopper/three_ways.csv`, and run `warpbook record --no-timings hopper`.
