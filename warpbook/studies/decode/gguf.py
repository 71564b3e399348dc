"""GGUF's Q8_0, Q4_K and Q6_K: their values in NumPy, and launching kernels/decode/gguf.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook import InputError, emulator, sass
from warpbook.cuda import Kernel, Source, find_device
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.arrays import View
from warpbook.cuda.streams import callers_stream
from warpbook.cuda.structs import POINTER, Struct
from warpbook.measure import STREAMING, Case, Contender, Near
from warpbook.workbench.counts import with_counts

BLOCKS: dict[str, np.dtype[Any]] = {
    "q8_0": np.dtype([("d", "<f2"), ("codes", "i1", 32)]),
    "q4_k": np.dtype([("d", "<f2"), ("dmin", "<f2"), ("scales", "u1", 12), ("codes", "u1", 128)]),
    "q6_k": np.dtype([("low", "u1", 128), ("high", "u1", 64), ("scales", "i1", 16), ("d", "<f2")]),
}
WEIGHTS = {"q8_0": 32, "q4_k": 256, "q6_k": 256}  # in a block
WAYS = {format: ["halves", "words", "staged", "split"] for format in BLOCKS}
WAYS["q4_k"].remove("halves")  # it is aligned
NAMES = {way: way for way in WAYS["q8_0"]} | {"staged": "warpbook"}  # as contenders
CHUNK = 2048
_H100_SCHEDULERS, _H100_GHZ, _H100_GB_PER_S = 4 * 132, 1.98, 3350

_PROBLEM = Struct(
    "decode/gguf.cu",
    "GgufProblem",
    blocks=POINTER,
    codes=POINTER,
    scales=POINTER,
    out=POINTER,
    n=np.int32,
    k=np.int32,
)


def dequantize(format: str, rows: NDArray[np.uint8]) -> NDArray[np.float64]:
    """From (N, bytes of a row) to (N, K)."""
    block = rows.view(BLOCKS[format]).ravel()
    d = block["d"].astype(np.float64)[:, None, None]
    if format == "q8_0":
        values = d * block["codes"][:, None]
    elif format == "q4_k":
        first, second, nibbles = np.split(block["scales"], 3, axis=1)
        scales = np.hstack([first & 63, first >> 6 << 4 | nibbles & 15])
        minimums = np.hstack([second & 63, second >> 6 << 4 | nibbles >> 4])
        codes = block["codes"].reshape(-1, 4, 1, 32) >> np.array([[0], [4]]) & 15
        values = d * scales[..., None] * codes.reshape(-1, 8, 32)
        values -= block["dmin"].astype(np.float64)[:, None, None] * minimums[..., None]
    else:
        low = block["low"].reshape(-1, 2, 1, 64) >> np.array([[0], [4]]) & 15
        high = block["high"].reshape(-1, 2, 1, 32) >> np.array([[0], [2], [4], [6]]) & 3
        codes = low.reshape(-1, 16, 16) + 16 * high.reshape(-1, 16, 16) - 32
        values = d * block["scales"][..., None] * codes
    return np.asarray(values.reshape(len(rows), -1))


def random_rows(rng: np.random.Generator, format: str, n: int, k: int) -> NDArray[np.uint8]:
    """Any bits, but for the float16 factors, which are finite."""
    kind = BLOCKS[format]
    rows = rng.integers(256, size=(n, k // WEIGHTS[format] * kind.itemsize), dtype=np.uint8)
    for factor in ("d", "dmin")[: 1 + (format == "q4_k")]:
        rows.view(kind)[factor] = rng.uniform(-0.01, 0.01, rows.view(kind).shape)
    return rows


def in_int8(x: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Codes, and for each 32 values their scale and their sum after rounding."""
    groups = x.astype(np.float32).reshape(-1, 32)
    scales = np.maximum(abs(groups).max(axis=1) / 127, np.finfo(np.float32).tiny)
    codes = np.rint(groups / scales[:, None]).astype(np.int8)
    return codes.ravel(), np.stack([scales, scales * codes.sum(axis=1)], axis=1, dtype=np.float32)


def gemv(format: str, way: str, rows: Any, codes: Any, scales: Any) -> Any:
    """`rows` is (N, bytes of a row), and the others are what `in_int8` gave, all on the GPU."""
    blocks, k = supported_view(rows), len(codes)
    n, row_bytes = blocks.shape[0], k // WEIGHTS[format] * BLOCKS[format].itemsize
    if n % 2 or k % CHUNK or blocks.shape != (n, row_bytes) or not blocks.contiguous:
        raise InputError(
            f"It takes an even number of contiguous rows, and K in multiples of {CHUNK}. "
            f"K is {k}, which takes {row_bytes} bytes, and the rows are {blocks.shape}."
        )
    kernel = Kernel(Source("decode/gguf.cu"), f"{format}_{way}")
    together, threads = kernel.shape(find_device(blocks.device).arch)
    with callers_stream(blocks, codes, scales):
        out = blocks.empty((n,), "float32")
        x = {"codes": View.of(codes), "scales": View.of(scales)}
        kernel.launch(-(-n // together), threads, _PROBLEM(blocks=blocks, out=out, n=n, k=k, **x))
    return out.array


def problem(format: str, n: int, k: int, seed: int | None = None) -> tuple[list[Any], Near]:
    """The arguments of `gemv`, and its answer. Each row is one of at most 256."""
    rng = np.random.default_rng(seed)
    rows, (codes, scales) = random_rows(rng, format, min(n, 256), k), in_int8(rng.normal(size=k))
    w, x = dequantize(format, rows), codes * scales[:, 0].astype(np.float64).repeat(32)
    picks = rng.permutation(n) % len(rows)
    # The integer sums are exact. A lane then adds k / 1024 terms, and under 32 roundings remain.
    bound = (k / 1024 + 32) * 2.0**-24 * (abs(w) @ abs(x))
    return [rows[picks], codes, scales], Near((w @ x)[picks], bound[picks], "float32")


def appetite(format: str, run: emulator.Run, warps: int = 4) -> dict[str, Any]:
    """By the cycle model: the bytes that its loop could take, over those of an H100's memory."""
    estimate = sass.estimate(with_counts(run.kernel, run), warps)
    trip_bytes = 2 * CHUNK // WEIGHTS[format] * BLOCKS[format].itemsize  # a warp takes two rows
    gb_per_s = _H100_SCHEDULERS * warps * trip_bytes / estimate.cycles * _H100_GHZ
    return {"appetite": gb_per_s / _H100_GB_PER_S, "limit": estimate.limit}


def case(format: str, n: int, k: int) -> Case:
    def make() -> tuple[Sequence[Any], list[Near]]:
        inputs, answer = problem(format, n, k)
        return inputs, [answer]

    def contender(way: str) -> Contender:
        return Contender(NAMES[way], lambda *inputs: [gemv(format, way, *inputs)])

    contenders, words = [*map(contender, WAYS[format])], "random bits; x is already in int8"
    name = f"{format} 1x{n}x{k}"
    return Case(name, make, contenders, input=words, small_outputs=True, rotation=STREAMING)
