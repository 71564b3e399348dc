"""A stack of transformer layers with random MXFP4 weights, which writes one token at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpbook import decode
from warpbook.cuda import Kernel, Source, plans
from warpbook.cuda.arrays import View, numpy_dtype, upload
from warpbook.fp4.formats import Quantized, ceil_div

_SOURCE = Source("decode/layer.cu")
_NULL = np.uint64(0)


@dataclass(frozen=True)
class Shape:
    """By default, that of Llama 3 8B. Widths are multiples of 32, and the vocabulary of 8."""

    layers: int = 32
    heads: int = 32
    key_heads: int = 8
    dim: int = 128
    inner: int = 14336
    vocabulary: int = 128256

    @property
    def width(self) -> int:
        return self.heads * self.dim

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """(N, K) of each product of a layer, and of the head after the last."""
        return {
            "qkv": (self.width + 2 * self.key_heads * self.dim, self.width),
            "out": (self.width, self.width),
            "up": (2 * self.inner, self.width),
            "down": (self.width, self.inner),
            "head": (self.vocabulary, self.width),
        }

    @property
    def weights(self) -> int:
        sizes = self.matrices.items()
        return sum(n * k * (1 if name == "head" else self.layers) for name, (n, k) in sizes)

    @property
    def launches(self) -> int:
        """For each token, if a product is one launch."""
        return 11 * self.layers + 4


def random_weights(n: int, k: int, seed: int) -> Quantized:
    """Uniform codes on the GPU, under one scale that keeps an output about as large as an input."""
    data = np.frombuffer(np.random.default_rng(seed).bytes(n * k // 2), np.uint8).reshape(n, -1)
    scales = np.full((n, k // 32), 127 - round(np.log2(3 * k**0.5)), np.uint8)
    return Quantized("mxfp4", (n, k), upload(data), upload(scales))


class Stack:
    """One sequence, after `context` random tokens, with `room` for more. CuPy holds its arrays.

    Its caches have given scales of 1, which suit its standard normal values.

    Args:
        prepare: Turns weights into a copy of them in the form that `product` takes. Every layer has
            the same values, in memory of its own.
        product: Takes x (1, K) in bfloat16 and such weights, and gives (1, N).
    """

    def __init__(
        self,
        shape: Shape,
        prepare: Callable[[Quantized], Any],
        product: Callable[[Any, Any], Any],
        context: int,
        room: int,
    ) -> None:
        self.shape, self._product, self._context = shape, product, context
        self._weights = {}
        for seed, (name, size) in enumerate(shape.matrices.items()):
            q = self._arranged(name, random_weights(*size, seed))
            self._weights[name] = [prepare(q) for _ in range(1 if name == "head" else shape.layers)]
        rng, bf16 = np.random.default_rng(0), numpy_dtype("bfloat16")
        self.table = upload(rng.standard_normal((256, shape.width)).astype(bf16))
        sizes = (1, shape.key_heads, context, shape.dim)
        past = [upload(rng.standard_normal(sizes).astype(bf16)) for _ in "kv"]
        given: dict[str, Any] = {"like": self.table, "key_scale": 1.0, "value_scale": 1.0}
        self.caches = [
            decode.KVCache(1, shape.key_heads, context + room, shape.dim, **given)
            for _ in range(shape.layers)
        ]
        for cache in self.caches:
            cache.append(*past)
        self.token = upload(np.zeros(1, np.int32))

    def _arranged(self, name: str, q: Quantized) -> Quantized:
        """A subclass may want a matrix's rows in another order."""
        return q

    def rewind(self) -> None:
        self.token.fill(0)
        for cache in self.caches:
            cache.lengths.fill(self._context)

    def step(self) -> Any:
        """Replace `token` by the next one, and give its logits. The host waits for nothing."""
        stream = plans.call(_embed, (self.table, self.token), ())
        logits = self._product(self._layers(stream), self._weights["head"][0])
        plans.call(_choose, (logits, self.token), ())
        return logits

    def _layers(self, stream: Any) -> Any:
        """The normed stream, after the last of them."""
        s, change = self.shape, None

        def product(name: str, layer: int, x: Any) -> Any:
            return self._product(x, self._weights[name][layer])

        for layer, cache in enumerate(self.caches):
            qkv = product("qkv", layer, normed(stream, change))
            plans.call(_rotate, (qkv, cache.lengths), (s.heads + s.key_heads, s.dim))
            change = product("out", layer, self._attend(qkv, cache))
            both = product("up", layer, normed(stream, change))
            change = product("down", layer, plans.call(_gate, (both,), ()))
        return normed(stream, change)

    def _attend(self, qkv: Any, cache: decode.KVCache) -> Any:
        s = self.shape
        heads, values = qkv.reshape(1, -1, s.dim), s.heads + s.key_heads
        cache.append(heads[:, s.heads : values], heads[:, values:])
        return decode.attention(heads[:, : s.heads], cache).reshape(1, -1)


def normed(stream: Any, change: Any = None) -> Any:
    """Adds `change` to the stream first."""
    return plans.call(_add_and_norm, (stream, change), ())


def _embed(table: Any, token: Any) -> Any:
    """The residual stream of a new token."""
    rows, width = table.shape
    stream = View.of(table).empty((width,), "float32")
    _launch("embed", ceil_div(width, 256), 256, table, rows, token, stream, width)
    return stream.array


def _add_and_norm(stream: Any, change: Any) -> Any:
    x = View.of(stream).empty((1, stream.size), "bfloat16")
    _launch("add_and_norm", 1, 1024, stream, _NULL if change is None else change, x, stream.size)
    return x.array


def _rotate(qkv: Any, lengths: Any, heads: int, dim: int) -> None:
    _launch("rotate", heads, dim // 2, qkv, lengths)


def _gate(both: Any) -> Any:
    gated = View.of(both).empty((1, both.size // 2), "bfloat16")
    _launch("gate", ceil_div(gated.size, 256), 256, both, gated, gated.size)
    return gated.array


def _choose(logits: Any, token: Any) -> None:
    _launch("choose", 1, 1024, logits, logits.size // 8, token)


def _launch(name: str, blocks: int, threads: int, *arguments: Any) -> None:
    Kernel(_SOURCE, name).launch(blocks, threads, *arguments, pdl=True)
