# %% [markdown]
# # The same weights for a prompt
#
# [The decode kernel](ladder.ipynb) is built to read weights. A prompt has hundreds of tokens, and is bound by arithmetic instead. Here the same packed weights feed `wgmma` from registers, and each is unpacked once for up to 256 tokens.
# On 40 shapes of real layers, `decode.linear` then has {glue:text}`sweep_mean` times the speed of Humming on an H100, and {glue:text}`sweep_least` at the least.
#
# ```{glue} prefill_paths
# ```

# %% tags=["parameters"]
swept = 40  # shapes of real models' layers, to time on a GPU

# %% tags=["hide-input"]
import numpy as np

from warpbook import decode
from warpbook.measure import Contender
from warpbook.notebook import Chapter, diagrams, glue, observed, source
from warpbook.studies.decode import peers, prompts
from warpbook.studies.decode.borrowed import geometric_mean, model_shapes, show_sweep, sweep_speeds
from warpbook.studies.decode.cases import product_case, repacked

chapter = Chapter("decode")

# %% tags=["remove-cell"]
weights = [
    ("codes and scales, in global memory", "accent", "TMA, still 4 bits each"),
    ("shared memory", "peer", "each lane loads 16 bytes, and unpacks"),
    ("16-bit fragments, in registers", "ours", ""),
]
tokens = [
    ("x, in global memory", "accent", "a small kernel reorders K"),
    ("a copy, in L2", "accent", "TMA, swizzled"),
    ("shared memory, by descriptor", "ours", ""),
]
diagrams.show(
    [
        diagrams.flow(weights, "The MMA's A: weights", 300),
        diagrams.flow(tokens, "The MMA's B: tokens", 300),
    ],
    "The two ways to the tensor cores. Weights never lie in any memory as 16-bit values.",
    key="prefill_paths",
)
race = chapter.measured("peers").book
at_32 = race.us("mxfp4 32x14336x4096", "other knobs")
glue("at_32", at_32, ".0f")
glue("rate_at_32", 2 * 32 * 14336 * 4096 / at_32 / 1e6, ".0f")

# %% [markdown]
# ## The problem
#
# The decode kernel takes 32 tokens through a layer of 14336×4096 in {glue:text}`at_32` µs on an H100. That is {glue:text}`rate_at_32` TFLOP/s, and we expect no more with more tokens: for each further 32, it reads and unpacks every weight again.
# [A 16-bit GEMM](../hopper/kernel.ipynb) has several times that rate.
#
# We could unpack the layer into a 16-bit copy, and call that GEMM. But each weight would then move 4.5 bytes in place of 0.5, which only a long prompt repays. Or we could keep a second copy for good, and lose the memory that FP4 saved.
# The usual answer is a *mixed-input GEMM*, which unpacks inside its main loop. This chapter builds on [`wgmma`](../hopper/wgmma.ipynb) and [the pipeline](../hopper/pipeline.ipynb), so read those first.
#
# ## Weights are A
#
# `wgmma` always takes B from shared memory. A may come from registers, in [the same fragments](../basics/fragments.ipynb) as for `mma.sync`: each warp of the four has 16 rows.
#
# ```c
# wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16
#     {d0, d1, ..., d127}, {a0, a1, a2, a3}, descriptor_b, add, 1, 1, 0;
# ```
#
# So the operands change places, as they did for decoding, and we compute W xᵀ. A warp unpacks its own tile of 16 rows of W, with the very code of the decode kernel. The tokens are the MMA's N, which the library [cuts to fit](../hopper/waves.ipynb#a-tile-that-is-cut-to-fit), in eights up to 256. A thread block has two warpgroups, or three if their sums fit the registers. With up to 128 tokens, a warp can also take two tiles of W, and then issues each MMA twice. That number is `kWarpTiles`.
#
# On a napkin: a step of 64 columns takes a warp about 60 instructions to unpack, in bfloat16, and the loop around those has some 50 more. With 256 tokens, its four MMAs then keep the tensor core busy for 512 cycles. With 64 tokens that is 128 cycles, and unpacking starts to count.

# %% tags=["hide-input"]
counts = chapter.emulate("sm_90a", prompts.both_kernels)
by_kernel = counts.table.reindex(columns=["kernel", "right", "unpacked"]).set_index("kernel")
observed(
    "prefill-unpacks-once",
    "For 128 tokens, the decode kernel unpacks each weight four times, and this one once. Both results are within their bound.",
    lambda _: by_kernel["unpacked"].tolist() == [4, 1] and bool(by_kernel["right"].all()),
    on=counts,
)

# %% [markdown]
# ## The order of K
#
# There is one catch. Of 32 columns, lane t of each four holds the eight neighbors from 8t on, as four pairs. But the hardware multiplies that lane's pair p by the places 8p + 2t and 8p + 2t + 1 of B.
# The decode kernel did not mind, since each lane loaded its own x to match. Now the tensor core reads x by itself.
#
# A sum does not care about the order of its terms, if both operands have the same one. So we reorder x. By hand: lane 1's pair 2 is columns 12 and 13, and it meets places 18 and 19. That is where those two values of x must go.

# %% tags=["remove-input"]
columns = np.arange(32).reshape(4, 8)
places = columns.reshape(4, 4, 2).swapaxes(0, 1).reshape(4, 8)
diagrams.show(
    [
        diagrams.tiles(order, order // 8, title=title, cell=(30, 24), rows=range(0, 32, 8))
        for order, title in [(columns, "32 columns of x"), (places, "As wgmma must find them")]
    ],
    "Read each in lines of eight, from the place at its left. As 4 × 4 pairs, one is the other's transpose.",
    legend={t: f"lane {t}'s weights" for t in range(4)},
)
source("kernels/decode/reorder_k.cu", "reorder_k")
observed(
    "reordering-by-hand",
    "Places 18 and 19 hold columns 12 and 13.",
    places.ravel()[18:20].tolist() == [12, 13],
)

# %% [markdown]
# TMA cannot do this on the way, since it moves nothing smaller than 16 bytes. So it costs a launch, which reads and writes x once. On a napkin, that is 4 bytes beside 2N operations, for each value of x. With N = 28,672 it is 2% of the time, but with N = 2,048 a fifth.
#
# So there is a second way, which leaves x in place and transposes the weights. Lane t reads the words of all four lanes from shared memory, and takes pair t of each. In the example, lane 1 then has columns 18 and 19 as its pair 2, and those meet places 18 and 19.
# The price is that the pair's place in its word now differs from lane to lane. It takes four instructions to pick out, where most took two.

# %% tags=["remove-input"]
source("kernels/decode/unpack.cuh", "LanesSlot")
source("kernels/decode/sm90_prefill.cu", "LaneWeights")

# %% [markdown]
# With some 200 tokens in a tile, most of that hides behind the MMAs. With few it does not, but then x is small, and so is its copy. The library estimates both ways, and takes the quicker: x stays in place for many tokens through a narrow layer.
# Packing the weights in `wgmma`'s order would spare both, but the decode kernel would then need four loads of x for each that it has now.
#
# ## Unpack while the last MMAs run
#
# A `wgmma` goes on reading its registers after it has been issued. So the next weights must be unpacked into *other* registers. We cut a step into two halves of 32 columns, each with its own fragments, and each a group of its own.
# After a half is committed, `wgmma_wait<1>` waits for the half *before* it. That frees the registers which the next half needs.
#
# In the code, `upper` and `lower` are lane 4g + t's rows g and g + 8. Pairs 0 and 1 of both make the first MMA's four registers, and pairs 2 and 3 the second's. Each MMA moves x's descriptor on by 2, so a half moves it by 4.
# The codes and the scales have tensor maps with no swizzle: their rows are tiles of W, and the lanes read them in order.

# %% tags=["remove-input"]
Span = diagrams.Span
halves = range(4)
diagrams.show(
    diagrams.timeline(
        {
            "warp": [
                Span(
                    max(3 * i - 2, 0) + (i == 1),
                    max(3 * i - 2, 0) + (i == 1) + 1,
                    "ab"[i % 2],
                    i % 2,
                )
                for i in halves
            ],
            "tensor core": [
                Span(1 + 3 * i, 4 + 3 * i, f"MMAs on {'ab'[i % 2]}", i % 2) for i in halves
            ],
        },
        title="Two sets of fragments, a and b",
        arrows=[("tensor core", 4, "warp", 4), ("tensor core", 7, "warp", 7)],
    ),
    "The warp unpacks into one set while the tensor core reads the other. An arrow is the end of a wait. Not to scale.",
)
source("kernels/decode/sm90_prefill.cu", "Stage", "start_half", "consume")

# %% [markdown]
# A stage is released one half late, for the same reason: until then its x is still being read. The producer warp and the persistent grid work as in the 16-bit GEMM.
#
# ## The sums lie on their side
#
# Since we computed W xᵀ, a lane holds neighboring *tokens* of one output. In memory those are a whole row apart. So four warps turn their 64 outputs over in shared memory, with [the fitted GEMM's `Transposer`](../hopper/waves.ipynb#a-tile-that-is-cut-to-fit), and store whole lines.
# The rows' factors and the bias are applied on the way. A lane needs only two of each, and loads them before the main loop, so that the end waits for no memory. `ROUTED` is for [a mixture of experts](experts.ipynb#a-prompt-segments-as-tiles).

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the epilogue", "code_prompt_hide": "Hide the epilogue"}
source("kernels/decode/prefill.cuh", "Work", "Epilogue")

# %% [markdown]
# 64 tokens through 4,096 outputs are only 32 thread blocks' work. Such a layer is [split along K](../hopper/waves.ipynb), and only the first part adds the bias.
#
# ## Without `wgmma`
#
# On other cards both operands come from registers, so nothing needs reordering. Four warps share 64 tokens in shared memory, and each has two tiles of W. A lane loads its 16 bytes of x from there, and the decode kernel's own step does the rest.

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the whole kernel", "code_prompt_hide": "Hide the whole kernel"}
source("kernels/decode/prefill.cu")

# %% [markdown]
# ## Against Humming
#
# We time four batches beside Humming, vLLM's kernel, at the best of four settings. For each shape, the library takes this chapter's kernel or the decode kernel, by an estimate.

# %%
ours = Contender("warpbook", lambda x, w: [decode.linear(x, w)], prepare=repacked)
BATCHES = [(32, 4096, 14336), (64, 28672, 4096), (256, 4096, 14336), (2048, 28672, 4096)]
batches, cases = (
    [product_case("mxfp4", *shape, [ours, peers.HUMMING_SET]) for shape in shapes]
    for shapes in (BATCHES, sorted(model_shapes.drawn(swept)))
)
four = chapter.measure("prefill", batches)

# %% tags=["hide-input"]
for run in four:
    show_sweep(run, batches, "humming", "Humming")
observed(
    "prefill-nears-a-16-bit-gemm",
    "2,048 tokens go through a layer of 28672×4096 at over 550 TFLOP/s.",
    lambda run: 2 * np.prod(BATCHES[-1]) / run.us(batches[-1].name, "warpbook") / 1e6,
    on=four.book,
    at_least=550,
    unit="TFLOP/s",
)

# %% [markdown]
# Four shapes are few. So here is a seeded sweep, to which the estimate was not fitted: layers of five models, with 1 to 4,096 tokens.

# %%
sweep = chapter.measure("sweep", cases)

# %% tags=["hide-input"]
for run in sweep:
    show_sweep(run, cases, "humming", "Humming")
TOKENS = np.array([m for m, _, _ in sorted(model_shapes.drawn(swept))])
speeds = sweep_speeds(sweep.book, cases, "humming")
glue("sweep_mean", geometric_mean(speeds), ".2f")
glue("sweep_least", speeds.min(), ".2f")
observed(
    "the-sweep-leads-humming",
    "Over the sweep, the geometric mean of our speed is at least 1.2 times Humming's.",
    lambda run: geometric_mean(sweep_speeds(run, cases, "humming")),
    on=sweep,
    at_least=1.2,
    unit="× the speed",
)
observed(
    "the-lead-comes-from-few-tokens",
    "From 256 tokens on, that mean is between 1 and 1.15.",
    lambda run: geometric_mean(sweep_speeds(run, cases, "humming")[TOKENS >= 256]),
    on=sweep.book,
    at_least=1,
    at_most=1.15,
    unit="× the speed",
)

# %% [markdown]
# With many tokens, both kernels wait for the same tensor cores, and what is left to win is how well the tiles fill the SMs. Our worst shape, 647×3584×18944, makes 112 tiles for 132 SMs. Humming has stream-K, which fills them all.

# %% [markdown]
# ## Exercise
#
# A stage has 256 tokens and eight tiles of W in NVFP4. How many bytes must its barrier expect, and what share of them is weights?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
of_weights = 8 * 16 * 64 // 2 + 8 * 16 * 64 // 16
observed(
    "a-stage-is-mostly-tokens",
    "x has 256 × 128 = 32,768, the codes 8 × 512, and the scales 8 × 64. That is 37,376, of which 12% is weights. In a prompt, it is the tokens that cost the traffic.",
    (256 * 128 + of_weights, round(of_weights / 37376, 2)) == (37376, 0.12),
)

# %% [markdown]
# ## Limits
#
# - Only the kernel on `wgmma` is timed here. Other cards choose theirs by the H100's rates.
# - The epilogue does not overlap the next tile's MMAs, and no cluster shares x.
# - Around 32 tokens, a split layer is three launches: the copy of x, the product and the sum.
