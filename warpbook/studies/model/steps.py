"""A transformers model with random weights on the GPU, and the calls of it that are timed."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers

from warpbook import models
from warpbook.models.linear import Linear

Call = Callable[[], Any]
_ROOM = 8  # tokens in a cache, past the prompt


def both(name: str, shapes: dict[str, int]) -> dict[str, Any]:
    """The model of that name, or else a Llama of those shapes: converted, and in bfloat16."""
    named = transformers.AutoConfig.from_pretrained
    config = named(name) if name else transformers.LlamaConfig(**shapes)
    with torch.device("cuda"):
        plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    plain.eval().requires_grad_(False)
    converted = models.convert(copy.deepcopy(plain))
    torch.cuda.empty_cache()
    return {"warpbook": converted, "transformers": plain}


@torch.no_grad()
def step(model: Any, context: int) -> dict[str, Call]:
    """The token after a prompt, and two parts of that work alone. Each is in a CUDA graph."""
    ids, cache = _ids(model, context + 1), _static_cache(model, context + _ROOM)
    model(ids[:, :-1], cache=cache, logits_to_keep=1)
    last, position = ids[:, -1:].clone(), ids.new_full((1, 1), context)

    def once(forward: Callable[..., Any]) -> Any:
        return forward(last, position_ids=position, cache=cache).logits

    eager = once(model)
    cache.crop(-1)
    compiled = functools.partial(once, _compiled(model))
    _must_agree(compiled(), eager)
    cache.crop(-1)
    counters = _counters(cache)
    saved = [x.clone() for x in counters]

    def rewound() -> Any:
        torch._foreach_copy_(counters, saved)  # so that every call is the same step
        return compiled()

    head = model.get_output_embeddings()
    layers = [m for m in model.modules() if isinstance(m, torch.nn.Linear | Linear) and m != head]
    rows = {m.in_features: eager.new_ones((1, m.in_features)) for m in (*layers, head)}
    return {
        "": _Captured(rewound),
        "projections": _Captured(lambda: [m(rows[m.in_features]) for m in layers][-1]),
        "output layer": _Captured(lambda: head(rows[head.in_features])),
    }


def prompt(model: Any, tokens: int) -> dict[str, Call]:
    """Reading a prompt into a new cache, compiled and not. Its long kernels need no graph."""
    ids, is_ours = _ids(model, tokens), hasattr(model, "_warpbook_unconverted")

    @torch.no_grad()
    def read(forward: Callable[..., Any]) -> Any:
        cache = models.Cache(model) if is_ours else transformers.DynamicCache(config=model.config)
        return forward(ids, cache=cache, logits_to_keep=1).logits

    compiled = functools.partial(read, _compiled(model))
    _must_agree(compiled(), read(model))
    return {"": compiled, "eager": functools.partial(read, model)}


def _compiled(model: Any) -> Any:
    return torch.compile(model.forward, fullgraph=True, dynamic=False)


def _ids(model: Any, tokens: int) -> Any:
    return torch.randint(model.config.vocab_size, (1, tokens), device="cuda")


def _static_cache(model: Any, capacity: int) -> Any:
    if hasattr(model, "_warpbook_unconverted"):
        return models.Cache(model, capacity=capacity)
    return transformers.StaticCache(model.config, capacity)


def _counters(cache: Any) -> list[Any]:
    """What a step adds one to, all as int32."""
    if isinstance(cache, models.Cache):
        found = [cache.get_seq_length(), *(layer.kv.lengths for layer in cache.layers)]
    else:
        found = [layer.cumulative_length for layer in cache.layers]
    return [x.view(-1).view(torch.int32) for x in found]


def _must_agree(compiled: Any, eager: Any) -> None:
    """The compiler rounds less often, so the bits differ."""
    if not torch.corrcoef(torch.cat([compiled, eager]).flatten(1).float())[0, 1] > 0.98:
        raise RuntimeError("The compiled model disagrees with the eager one.")


class _Captured:
    """The first call runs as written, and the second is captured. From then on it replays."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._out: Any = None
        self._graph: Any = None

    @torch.no_grad()
    def __call__(self) -> Any:
        if self._out is None:
            self._out = self._call()
            return self._out
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._out = self._call()
        self._graph.replay()
        return self._out
