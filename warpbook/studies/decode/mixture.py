"""The chapter on experts: its sort in NumPy, its emulated counts, and its timed case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook import decode, fp4
from warpbook.cuda.arrays import numpy_dtype, upload
from warpbook.decode import experts_gpu
from warpbook.emulator import EmulatedGpu
from warpbook.measure import Case, Contender
from warpbook.studies.decode.cases import product_case, repacked
from warpbook.studies.decode.peers import quantized

COUNTS = ["sectors", "instructions"]


def sort(chosen: NDArray[Any], rows: int) -> tuple[list[int], list[tuple[int, int, int]]]:
    """The pairs by expert, and each segment's expert, first place and count."""
    counts = np.bincount(chosen.ravel())
    firsts = (counts.cumsum() - counts).tolist()
    segments = [
        (expert, firsts[expert] + taken, min(count - taken, rows))
        for expert, count in enumerate(counts.tolist())
        for taken in range(0, count, rows)
    ]
    return np.argsort(chosen.ravel(), kind="stable").tolist(), segments


def scattered_and_dense(gpu: EmulatedGpu) -> Iterator[dict[str, object]]:
    x, rng = _ones(gpu, 1, 2048), np.random.default_rng(0)
    decode.linear(x, _layer(8 * 32, 2048))
    stacked = decode.stack([_layer(32, 2048)] * 128)
    decode.experts(x, stacked, gpu.array(rng.permutation(128)[None, :8]))
    for kernel, run in zip(("one dense layer", "8 scattered experts"), gpu.runs[-2:], strict=True):
        yield {"kernel": kernel, "sectors": run.global_sectors, "instructions": run.instructions}


def sorted_and_not(gpu: EmulatedGpu) -> Iterator[dict[str, object]]:
    stacked = decode.stack([_layer(16, 2048)] * 4)
    chosen = np.arange(48).reshape(24, 2) % 4
    for way, calls in [("a token at a time", 24), ("sorted", 1)]:
        sectors = 0
        for some in np.split(chosen, calls):
            decode.experts(_ones(gpu, len(some), 2048), stacked, gpu.array(some))
            run = gpu.runs[-1]
            past_l1 = [i.opcode == "LDG" and "NA" in i.modifiers for i in run.listing]  # the codes
            sectors += run.counts["global_sectors"][past_l1].sum()
        yield {"way": way, "sectors of weights": sectors}


def case(slots: int, experts: int, n: int, k: int) -> Case:
    """One token through `slots` of the experts, beside one dense layer of their weights."""
    spare: list[tuple[decode.Experts, Any]] = []

    def scatter(x: Any, data: Any, scales: Any) -> Sequence[Any]:
        """A stack serves several copies of the case, each of which has experts of its own in it."""
        if not spare:
            rows = (slice(first, first + n) for first in range(0, slots * n, n))
            layers = [decode.repack(quantized(data[each], scales[each])) for each in rows]
            places = np.random.default_rng().permutation(experts)
            stacked = decode.stack([layers[i % slots] for i in places.argsort()])
            spare.extend((stacked, upload(chosen)) for chosen in places.reshape(-1, 1, slots))
        return [x, *spare.pop()]

    contenders = [
        Contender("warpbook", lambda *x: [decode.experts(*x).reshape(1, -1)], prepare=scatter),
        Contender("dense", lambda x, w: [decode.linear(x, w)], prepare=repacked),
    ]
    dense = product_case("nvfp4", 1, slots * n, k, contenders)

    def make() -> Any:
        spare.clear()
        return dense.make()

    return replace(dense, name=f"nvfp4 experts {slots} of {experts} 1x{n}x{k}", make=make)


def prompt_case(tokens: int, slots: int, experts: int, n: int, k: int) -> Case:
    """An even router's choices. Each expert has the first one's rows, moved on by its number."""
    tiled = Contender("warpbook", lambda *x: [decode.experts(*x)], prepare=_stacked)
    untiled = replace(tiled, name="decode kernel", run=_in_small_segments)
    one = product_case("nvfp4", tokens, n, k, [tiled])

    def make() -> Any:
        answers: Any
        (x, data, scales), answers = one.make()
        chosen = np.random.default_rng().random((tokens, experts)).argsort()[:, :slots].copy()
        rows = (np.arange(experts)[:, None] + np.arange(n)) % n
        (near,), of_pairs = answers[""], (np.arange(tokens)[:, None, None], rows[chosen])
        answer = replace(near, value=near.value[of_pairs], bound=near.bound[of_pairs])
        return [x, chosen, data[rows], scales[rows]], [answer]

    name = f"nvfp4 experts {slots} of {experts} {tokens}x{n}x{k}"
    return Case(name, make, [tiled, untiled], input=one.input, ceiling=False, rounds=11)


def _in_small_segments(x: Any, stacked: decode.Experts, chosen: Any) -> Sequence[Any]:
    return [experts_gpu.experts(x, stacked, chosen, tiled=False)]


def _stacked(x: Any, chosen: Any, data: Any, scales: Any) -> Sequence[Any]:
    layers = [decode.repack(quantized(*each)) for each in zip(data, scales, strict=True)]
    return [x, decode.stack(layers), chosen]


def _layer(n: int, k: int) -> decode.Weights:
    return decode.repack(fp4.quantize(np.ones((n, k), np.float32), "nvfp4").to("cuda"))


def _ones(gpu: EmulatedGpu, *shape: int) -> Any:
    return gpu.array(np.ones(shape, numpy_dtype("bfloat16")))
