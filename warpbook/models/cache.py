"""`decode.KVCache` behind transformers' interface for a cache."""

from typing import Any, NamedTuple

import torch
from transformers import cache_utils

from warpbook import decode
from warpbook.cuda.arguments import either
from warpbook.decode.cache import DIMS, as_size
from warpbook.decode.dynamic.layout import FORMATS
from warpbook.errors import InputError

IMPLEMENTATION = "warpbook"  # our name among transformers' attention functions
_SPARE = 256  # tokens, by which a cache grows at least


class NewKeys(NamedTuple):
    """What a layer hands to attention in place of all its keys. Attention then appends them."""

    keys: Any
    layer: "Layer"


class Layer(cache_utils.CacheLayerMixin):
    """transformers counts a batch's positions, padding included. The KVCache holds no padding.

    Only the `first` layer counts: on a GPU, each counter would cost every step a launch.
    """

    is_croppable, is_sliding = True, False

    def __init__(self, format: str, capacity: int | None, first: "Layer | None") -> None:
        super().__init__()
        self.format, self.capacity, self.is_empty = format, capacity, True
        self.is_compileable = capacity is not None
        self.first = first
        self.positions: Any = 0

    def lazy_initialization(self, key_states: Any, value_states: Any) -> None:
        batch, heads, tokens, dim = key_states.shape
        capacity = self.capacity or tokens + _SPARE
        self.kv = decode.KVCache(batch, heads, capacity, dim, like=key_states, format=self.format)
        self.is_initialized = True
        if self.is_compileable:  # a CUDA graph cannot count in Python, and keeps addresses
            self.positions = key_states.new_zeros((), dtype=torch.int64)
            if not torch.compiler.is_compiling():
                for array in (*self.kv.arrays(), self.positions):
                    torch._dynamo.mark_static_address(array)

    def update(self, key_states: Any, value_states: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        """Nothing changes yet, so a call that attention refuses leaves the cache as it was."""
        return NewKeys(key_states, self), value_states

    def make_room(self, keys: Any) -> decode.KVCache:
        if not self.is_initialized:
            self.lazy_initialization(keys, keys)
        if self.first is None:
            self.positions += keys.shape[2]
        self.is_empty, positions = False, self.get_seq_length()
        if not self.is_compileable and positions > self.kv.shape[2]:
            self.kv = self.kv.grown(positions + positions // 4 + _SPARE)
        return self.kv

    def get_mask_sizes(self, query_length: int) -> tuple[int, Any]:
        """The mask covers only the new tokens. Each pass through the model asks this once."""
        if self.is_compileable and self.is_initialized:
            fits = self.get_seq_length() + query_length <= self.capacity
            torch._assert_async(fits, "The tokens do not fit the capacity of the cache.")
        return query_length, self.get_seq_length()

    def get_seq_length(self) -> Any:
        return (self if self.first is None else self.first).positions

    def get_max_length(self) -> int:
        return self.capacity or -1

    def crop(self, tokens_to_remove: int) -> None:
        """The latest tokens, none of which may be padding."""
        if tokens_to_remove > 0:
            raise InputError(f"To drop tokens, crop by a negative number, not {tokens_to_remove}.")
        if self.is_initialized and tokens_to_remove:  # generate crops by 0 after every token
            self.kv.lengths.add_(tokens_to_remove).clamp_(min=0)
            if self.is_compileable:
                self.positions.add_(tokens_to_remove).clamp_(min=0)
            else:
                self.positions = max(self.positions + tokens_to_remove, 0)

    def reset(self) -> None:
        self.crop(-self.kv.shape[2] if self.is_initialized else 0)
        self.is_empty = True

    def reorder_cache(self, beam_idx: Any) -> None:
        for array in self.kv.arrays() if self.is_initialized else ():
            array.copy_(array[beam_idx.to(array.device)])


class Cache(cache_utils.Cache):
    """An empty cache for a converted model. `generate` makes one by itself.

    Args:
        model: What `convert` or `load` gave.
        format: "nvfp4" or "fp8".
        capacity: The most positions, padding included. With None it grows, and cannot be captured
            in a CUDA graph.
    """

    def __init__(self, model: Any, format: str = "nvfp4", *, capacity: int | None = None) -> None:
        if getattr(getattr(model, "config", None), "_attn_implementation", "") != IMPLEMENTATION:
            raise InputError("This cache needs a model whose attention was converted.")
        if reason := obstacle(model.config):
            raise InputError(f"This model cannot have the cache: {reason}.")
        if format not in FORMATS:
            raise InputError(f"format must be {either(FORMATS)}, not {format!r:.40}.")
        capacity = None if capacity is None else as_size("capacity", capacity)
        first, others = Layer(format, capacity, None), range(1, model.config.num_hidden_layers)
        super().__init__([first, *(Layer(format, capacity, first) for _ in others)])

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(layer.kv.nbytes for layer in self.layers if layer.is_initialized)


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def obstacle(config: Any) -> str | None:
    dim = head_size(config)
    return None if dim in DIMS else f"its heads have {dim} channels, and not {either(DIMS)}"


def prepare_for_generation(
    model: Any,
    format: str,
    generation_config: Any,
    model_kwargs: dict[str, Any],
    generation_mode: Any,
    batch_size: int,
    max_cache_length: int,
) -> None:
    """In place of the model's method, which still serves a cache that is given or named."""
    kind = generation_config.cache_implementation
    is_ours = model.config._attn_implementation == IMPLEMENTATION and kind in (None, "static")
    if not is_ours or model_kwargs.get("cache") is not None or not generation_config.use_cache:
        type(model)._prepare_cache_for_generation(
            model, generation_config, model_kwargs, generation_mode, batch_size, max_cache_length
        )
    elif kind is None:
        model_kwargs["cache"] = Cache(model, format)
    else:
        # A power of two, since each new capacity compiles the model again.
        needed = max(max_cache_length, generation_config.max_cache_len or 0)
        cache = model_kwargs["cache"] = Cache(
            model, format, capacity=1 << (needed - 1).bit_length()
        )
        batch_size *= max(generation_config.num_beams, generation_config.num_return_sequences)
        heads, dim = model.config.num_key_value_heads, head_size(model.config)
        cache.early_initialization(batch_size, heads, dim, model.dtype, model.device)
