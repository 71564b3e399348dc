# %% [markdown]
# # Pages, ragged batches and speculation
#
# A server's sequences differ in length, and come and go. *Pages* give each one only the memory that it uses, for {glue:text}`page_cost` more instructions in the loop. Sharing the work out by tokens
# cuts the longest thread block of a ragged batch from {glue:text}`by_sequences` tiles to {glue:text}`by_tokens`. On an H100, a step over long paged sequences {glue:text}`against_flashinfer` FlashInfer's in FP8.
#
# ```{glue} table
# ```

# %% tags=["hide-input"]
import ml_dtypes
import numpy as np
import pandas as pd

from warpbook import decode
from warpbook.notebook import Chapter, diagrams, glue, observed, source, table
from warpbook.studies.decode import peers, schedule, served
from warpbook.studies.decode.borrowed import layout, reference

chapter = Chapter("decode")

# %% tags=["remove-cell"]
TABLE = np.array([[5, 2, 7, 0], [3, 6, -1, -1]])
owners = {page: where for where, page in np.ndenumerate(TABLE) if page >= 0}
diagrams.show(
    [
        diagrams.tiles(
            TABLE,
            np.where(TABLE >= 0, np.arange(2)[:, None], None),
            title="The block table",
            cell=(44, 24),
            rows=["sequence 0", "sequence 1"],
            columns=range(0, 256, 64),
            across="from token",
            outlines=[(0, 2, 1, 1)],
        ),
        diagrams.tiles(
            [[64 * owners[page][1] if page in owners else "free" for page in range(8)]],
            [[int(owners[page][0]) if page in owners else None for page in range(8)]],
            title="The pool: each page's first token",
            cell=(38, 24),
            columns=range(8),
            across="page",
            outlines=[(0, 7, 1, 1)],
        ),
    ],
    "Two sequences in a pool of eight pages of 64 tokens. The outlines follow token 150 of sequence 0.",
    legend={0: "sequence 0", 1: "sequence 1"},
    key="table",
)

# %% [markdown]
# ## Pages
#
# Take a batch with one long sequence and 31 short ones. If each has room for the longest, nearly all of the memory is empty.

# %%
longest = 32768
ragged = [longest] + [256] * 31
roomy = decode.KVCache(batch=32, heads=1, capacity=longest, dim=128)
paged = decode.KVCache(batch=32, heads=1, capacity=longest, dim=128, pages=sum(ragged) // 16)

# %% tags=["hide-input"]
table(
    pd.DataFrame({"MiB for a head": {"room for the longest": roomy.nbytes, "pages": paged.nbytes}})
    / 2**20,
    f"One sequence of {longest:,} tokens, and 31 of 256.",
    source="Computed at this build.",
    formats=".1f",
)
del roomy, paged

# %% [markdown]
# *Paged attention*, from vLLM, does what an operating system does. It cuts the memory into pages of a few tokens, and a *block table* says which page holds each run of a sequence. A sequence takes a page when it needs one,
# and two with the same prompt can point at the same pages.
#
# [Our tile](cache.ipynb) already holds 16 tokens with all of their scales, so a page is just one or more tiles for each head. Follow token 150 of sequence 0, in head 1 of 2, with pages of 64 tokens:
#
# 1. It is token 6 of tile 9, since 150 = 16 × 9 + 6.
# 2. A page has four tiles of each head. So that is entry 9 >> 2 = 2 of the table, which says page 7, and tile 9 & 3 = 1 of that page.
# 3. Its tile is number (7 × 2 + 1) × 4 + 1 = 61 of the pool.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_cache.cuh", "DynamicCache")
rng = np.random.default_rng(0)
k, v = rng.standard_normal((2, 2, 2, 200, 64)).astype(ml_dtypes.bfloat16)
cache = decode.KVCache(2, 2, 256, 64, pages=8, page_size=64)
cache.block_table = TABLE
cache.append(k, v, np.array([150, 0]))
before = cache.stored().tiles.copy()
cache.append(k, v, np.array([1, 0]))
observed(
    "a-token-lands-in-its-page",
    "Appending that token changes two tiles of the pool: 57 for head 0, and 61 for head 1.",
    np.flatnonzero((cache.stored().tiles != before).any(axis=-1)).tolist() == [57, 61],
)

# %% [markdown]
# The danger is a chain of waits: a tile's address now comes from memory too, so each trip would wait for memory twice. The loop avoids that by reading the table one trip earlier than the tiles. In `add_whole_tiles`, `refill` loads a tile from a
# page that it already knows, and then asks for the next page. A warp still waits once a trip.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_attention.cu", "Walk")
loops = chapter.results(
    "loops", ["arch", "build", "instructions", "sectors", "registers", "spills"]
)
hopper = loops.table[loops.table["arch"] == "sm_90a"].set_index("build").drop(columns="arch")
hopper = hopper.drop("given scales", errors="ignore").rename_axis(None)
caption = "What one more tile costs a warp on sm_90a, and the kernel's registers and spills. A head has 128 channels, but in the last row."
table(hopper, caption, source=loops, formats=".0f")
issued = hopper["instructions"].reindex(["default", "pages", "pages, FP8"])
glue("page_cost", issued["pages"] / issued["default"] - 1, ".0%")
observed(
    "pages-cost-few-instructions",
    "Pages add under 7% to a tile's instructions.",
    lambda _: issued["pages"] / issued["default"] - 1,
    on=loops,
    at_most=0.07,
    unit="% more",
)
observed(
    "no-build-of-the-cache-spills",
    "None of these builds spills a register, for sm_89, sm_90a or sm_120a.",
    lambda _: loops.table["spills"].max(),
    on=loops,
    equals=0,
)

# %% [markdown]
# The table and the lengths are read by the kernel, and never by the host. So one CUDA graph serves every step, whatever pages the server hands out in between. An entry that names no page is never followed, and that sequence's output is NaN.
#
# The last rows are other builds of the same loop. An FP8 code becomes a bfloat16 much as an FP4 one does: 0x38 means 1, and shifted left by four it is the bfloat16 0x0380, or 2⁻¹²⁰. One `HMUL2` makes up the difference.
# With 256 channels the accumulators and the query double, so only two thread blocks fit an SM, each with twice the bytes in flight.
#
# ## Ragged batches
#
# An H100 holds 528 of our thread blocks at once. With 8 key heads, that is 66 *slots* for each head. [The first kernel](cache.ipynb) gives each of 32 sequences two of them. The short ones are done at once, and then
# 16 thread blocks read the long one, while most SMs stand idle.
#
# The cure is to share the work out by tokens, as *stream-K* does for a GEMM. The host cannot do that without waiting for the lengths. So each thread block works out its own share:
#
# 1. Count each sequence's work in tiles. The 16-bit tiles count as 16, and the edges, which we come to below, as 8.
# 2. Lay all of it end to end, by a prefix sum, and cut it into one equal share for each slot.
# 3. A share can hold a part of one sequence, or several whole ones. Write a partial result for each such *piece*, at the place slot + sequence. One of the two goes up from each piece to the next, so no two pieces have the same place.

# %% tags=["remove-input"]
LENGTHS, SLOTS = [112, 1392, 48, 240], 5
works, size = [schedule.work(n) for n in LENGTHS], schedule.share(LENGTHS, SLOTS)
starts, places = np.cumsum([0, *works]), schedule.places(LENGTHS, SLOTS)
Span = diagrams.Span
pieces = [
    Span(max(starts[n], (at - n) * size), min(starts[n + 1], (at - n + 1) * size), at, n)
    for n in range(len(LENGTHS))
    for at in places[n]
]
diagrams.show(
    diagrams.timeline(
        {
            "sequence": [Span(starts[n], starts[n + 1], n, n) for n in range(len(LENGTHS))],
            "slot": [Span(n * size, (n + 1) * size, n, "muted") for n in range(SLOTS)],
            "place": pieces,
        },
        unit="tiles of work",
        ticks=range(0, starts[-1], size),
    ),
    "Four sequences share five slots, in eight pieces.",
)

# %% [markdown]
# Here the sequences have 112, 1,392, 48 and 240 tokens, so 28, 108, 24 and 36 tiles of work. That is 196, and a share is 40. Slot 0 takes all of sequence 0, and the first 12 tiles of sequence 1. Slots 1, 2 and 3
# take the rest of that one, so its partial results are at places 1 to 4, side by side for the kernel that joins them.

# %% tags=["remove-input"]
observed(
    "the-schedule-by-hand",
    "The schedule's code gives the same.",
    (works, size, places[1]) == ([28, 108, 24, 36], 40, range(1, 5)),
)
source("kernels/decode/dynamic_schedule.cuh", "find_piece")
source("kernels/decode/dynamic_attention.cu", "dynamic_attend")
batches = {"ragged": ragged, "even": [sum(ragged) // 32] * 32}
most = pd.DataFrame(
    {
        name: {"by sequences": max(lengths) / 16 / 2, "by tokens": schedule.share(lengths, 66)}
        for name, lengths in batches.items()
    }
).T
caption = "The most tiles of work that one thread block takes, for the batch above and for the same tokens spread evenly. Only the default cache has 16-bit tiles and edges."
table(most, caption, source="Computed at this build.", formats=".0f")
glue("by_sequences", most["by sequences"]["ragged"], ",.0f")
glue("by_tokens", most["by tokens"]["ragged"], ",.0f")
observed(
    "ragged-is-as-even",
    "Shared by tokens, a thread block has at most 5% more work in the ragged batch than in the even one.",
    most["by tokens"]["ragged"] / most["by tokens"]["even"],
    at_most=1.05,
    unit="× the work",
)

# %% [markdown]
# ## Several queries, and a window
#
# In *speculative decoding*, a small model guesses a few tokens, and the large one checks them all in one step. The guesses are appended, and each attends to the tokens up to itself. Those that fail are dropped by lowering `lengths`.
#
# The MMA's second operand has eight columns, and a group of four query heads fills only half. So a column becomes one query *token* of one head, and a second token costs nothing. Beyond eight columns, more thread blocks read the same tiles.
#
# A *sliding window* of w lets the query at position n see only n − w + 1 to n. Both rules cut only at the ends of a sequence, so the main loop needs no mask. It takes the tiles that every query sees whole. At most two tiles before those, and two after, are
# *edges*: each goes to one warp, with a mask.

# %% tags=["remove-input"]
LENGTH, QUERIES, WINDOW = 200, 4, 90
positions = np.arange(LENGTH - QUERIES, LENGTH)
first, begin = (positions[0] + 1 - WINDOW) // 16, -(-(LENGTH - WINDOW) // 16)
end = (LENGTH - layout.LATEST) // 16
drawn = {f"query {n}": [Span(n + 1 - WINDOW, n + 1, f"{n + 1 - WINDOW} to {n}")] for n in positions}
drawn["tiles"] = [
    Span(16 * n, 16 * n + 16, n, "ours" if begin <= n < end else "accent" if n >= first else None)
    for n in range(layout.FIRST // 16, -(-(LENGTH - layout.LATEST) // 16))
]
drawn["ring"] = [Span(LENGTH - layout.LATEST, LENGTH, "", "peer")]
diagrams.show(
    diagrams.timeline(drawn, unit="tokens", ticks=range(0, LENGTH, 32)),
    "Four queries at the end of 200 tokens, with a window of 90.",
    legend={"step": "seen", "ours": "main loop", "accent": "edge", "peer": "16 bits"},
)

# %% [markdown]
# The last query sees from token 110 on, so tile 7, at 112, is the first that all see whole. The first query sees from 107, so tile 6 is an edge. The latest 16 tokens start at 184, in the middle of tile 11, which is
# the other edge. The main loop takes tiles 7 to 10. Nothing before tile 6 is read, so those pages can go back to the pool.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_schedule.cuh", "Span")
source("kernels/decode/dynamic_attention.cu", "Mask")

# %% [markdown]
# Here is that case on an emulated L4, with shuffled pages of which the first six have been freed.


# %%
def speculate(card):
    keys, values = k[:1, :1], v[:1, :1]
    q = rng.standard_normal((1, 2, QUERIES, 64)).astype(k.dtype)
    cache = decode.KVCache(1, 1, LENGTH, 64, like=card.array(q), pages=13)
    cache.block_table[0] = rng.permutation(13)
    cache.append(card.array(keys), card.array(values))
    held = cache.dequantize(0)
    cache.block_table[0, :6] = -1
    out = decode.attention(card.array(q), cache, window=WINDOW).get().astype(float)
    for j, n in enumerate(positions):
        given = q[0, :, j], *(x[:, n + 1 - WINDOW : n + 1] for x in held), 64**-0.5
        error = abs(out[0, :, j] - reference.attention(*given))
        yield {"of the bound": (error / reference.attention_bound(*given, "bfloat16")).max()}


# %% tags=["remove-input"]
observed(
    "each-query-sees-its-own-window",
    "Each query's output lies within the bound of float64 attention over its own 90 tokens.",
    lambda run: run.table["of the bound"].max(skipna=False) if len(run.table) else np.nan,
    on=chapter.emulate("sm_89", speculate),
    at_most=1,
    unit="% of the bound",
)

# %% [markdown]
# ## Speed
#
# The peer is FlashInfer's paged decode, with its cache in FP8 and the same pages of 16 tokens, shuffled. cuDNN reads a cache in bfloat16, with no pages. Last comes the ragged batch above, against the same tokens spread evenly.

# %%
SIZES = [(8, 32768), (32, 2048), (1, 8192)]  # sequences, and their tokens
paged = [served.case("paged nvfp4", *size, [peers.FLASHINFER]) for size in SIZES]
plain, uneven = served.case("nvfp4", *SIZES[0], [peers.CUDNN]), served.ragged_case(ragged)
runs = chapter.measure("pages", [*paged, plain, uneven])

# %% tags=["hide-input"]
RIVALS = [*((case, "flashinfer fp8") for case in paged), (plain, "cudnn"), (uneven, "even")]
for run in runs:
    rows = {
        case.name.removeprefix("kv ").replace("x", "×"): {
            "ours, µs": run.us(case.name, "warpbook"),
            "against": rival,
            "its µs": run.us(case.name, rival),
            "our speed": run.speedup(case.name, "warpbook", rival),
            "of a read": run.speedup(case.name, "warpbook", "read"),
        }
        for case, rival in RIVALS
    }
    formats = {"ours, µs": ".1f", "its µs": ".1f", "our speed": ".2f", "of a read": ".0%"}
    caption = "One step over the default cache, by batch × heads × key heads × tokens × channels."
    table(pd.DataFrame(rows).T, caption, source=run, formats=formats)
glue("over_cudnn", runs.book.speedup(plain.name, "warpbook", "cudnn"), ".1f")
glue("against_flashinfer", runs.book.compared(paged[0].name, "warpbook", "flashinfer fp8"))
observed(
    "pages-beat-flashinfer",
    "At each size, ours is at least 1.5 times as fast as FlashInfer's.",
    lambda run: np.min([run.speedup(c.name, "warpbook", "flashinfer fp8") for c in paged]),
    on=runs,
    at_least=1.5,
    unit="× the speed",
)
observed(
    "pages-cost-little",
    "Shuffled pages cost under 5%.",
    lambda run: run.us(paged[0].name, "warpbook") / run.us(plain.name, "warpbook") - 1,
    on=runs,
    at_most=0.05,
    unit="% more",
)
observed(
    "ragged-keeps-the-speed",
    "The ragged batch has at least 0.8 of the even one's speed.",
    lambda run: run.speedup(uneven.name, "warpbook", "even"),
    on=runs,
    at_least=0.8,
    unit="× the speed",
)

# %% [markdown]
# For one sequence, what counts is how many waits come one after the other. A thread block waits for the lengths, then for its query, then for the block table, and only then for a tile. So its 128 threads make the query together, with eight loads each, and hand it to all four warps through shared memory.
# The kernel that joins the parts asks for 32 of them before it uses the first.

# %% tags=["remove-input"]
source("kernels/decode/dynamic_attention.cu", "Queries", "Joined")
observed(
    "one-sequence-is-bound-by-latency",
    "One sequence of 8,192 tokens is read at between a tenth and a half of the H100's nominal bandwidth: latency does bound it, but not to a few percent.",
    lambda run: run.table["gbps"][paged[2].name, "warpbook"] / 3350,
    on=runs.book,
    at_least=0.1,
    at_most=0.5,
    unit="%",
    public="paged attention at batch 1 is bound by latency, at a few percent of the memory's speed.",
    source="The imp inference engine, on an RTX 5090,",
    verdict="depends on the code",
)

# %% [markdown]
# ## The whole kernel

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the kernel", "code_prompt_hide": "Hide the kernel"}
for file in ("cache.cuh", "shares.cuh", "schedule.cuh", "attention.cu"):
    source(f"kernels/decode/dynamic_{file}")

# %% [markdown]
# ## Exercise
#
# Give the four sequences above only two slots. Which pieces does each slot take, and where do their partial results go?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "two-slots-by-hand",
    "A share is 98 tiles. Slot 0 takes sequence 0 and 70 tiles of sequence 1, for places 0 and 1. Slot 1 takes the other 38, and sequences 2 and 3, for places 2, 3 and 4.",
    schedule.share(LENGTHS, 2) == 98
    and [[*each] for each in schedule.places(LENGTHS, 2)] == [[0], [1, 2], [3], [4]],
)

# %% [markdown]
# ## Limits
#
# - Only NVFP4 with one query token is timed, on 32 heads of 128 channels.
# - That the 16-bit tiles count as 16, and the edges as 8, is a guess from their bytes and waits.
# - A sequence's splits depend on the others' lengths, and its last bits with them.
# - Eight query tokens for a group of four heads unpack the cache four times.
# - You hand out the pages. There is no allocator, and no scheduler.
