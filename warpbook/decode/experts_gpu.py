"""Launching a mixture of experts, on the linear layer's kernels. Arguments are checked."""

from typing import Any

from warpbook.cuda import Kernel, Source, find_device
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.arrays import View
from warpbook.cuda.copies import aligned_rows
from warpbook.cuda.streams import callers_stream
from warpbook.decode import layers, linear_gpu, prefill_gpu, prefill_tilings, routing
from warpbook.decode.stacked import Experts
from warpbook.decode.weights import TILE
from warpbook.fp4.formats import ceil_div

# The dense layer's, but for two that would spill here, where a block also holds its expert's place.
CHOICES = linear_gpu.CHOICES | {8: [(1, 16, 2, 2), (1, 8, 4, 3), (1, 4, 4, 6)]}


def sorts(tokens: int, slots: int, experts: int) -> bool:
    """With up to a quarter as many pairs as experts, an even router repeats under one in eight."""
    return tokens > 1 and 4 * tokens * slots > experts


def segment_rows(pairs: int, experts: int) -> int:
    """Room for half as many again as an expert has on average, in eights up to 32."""
    return min(8 * ceil_div(3 * pairs, 16 * experts), 32)


def experts(array: Any, w: Experts, chosen: Any, bias: Any = None, tiled: bool = True) -> Any:
    """Without `tiled` it keeps to the kernel for decoding, however many the tokens are."""
    first, choice, (count, n, k) = supported_view(array), View.of(chosen), w.shape
    tokens, slots = choice.shape
    with callers_stream(first, bias, chosen, w.codes, w.scales, w.factors):
        out = first.empty((tokens, slots, n), first.dtype)
        if out.size == 0:
            return out.array
        x = aligned_rows(first if array.ndim == 2 else View.of(array.reshape(-1, k)))
        if bias is not None and not (bias := View.of(bias)).contiguous:
            bias = aligned_rows(View.of(bias.array.reshape(1, -1)))

        device, pairs, by_slot = find_device(x.device), tokens * slots, array.ndim == 3
        if tiled and (tiling := prefill_tilings.for_experts(device, pairs, count, n, k)):
            routed = routing.route(choice, count, by_slot, tiling.tokens)
            by_pair = View.of(out.array.reshape(pairs, n))
            prefill_gpu.launch(tiling, 1, w, routing.gathered(x, routed), by_pair, bias, routed)
            return out.array

        rows = segment_rows(pairs, count) if sorts(tokens, slots, count) else None
        routed = routing.route(choice, count, by_slot, rows)
        tuning = linear_gpu.Tuning.choose(device, rows or 1, routed.segments * n, CHOICES)
        source = Source("decode/experts.cu", tuning.switches(rows or 1, w.format, x.dtype))
        Kernel(source, "decode_experts").launch(
            routed.segments * ceil_div(n, TILE * tuning.tiles),
            32 * tuning.warps,
            layers.layer(w, x, out, bias=bias),
            routed.argument,
            pdl=True,
        )
    return out.array
