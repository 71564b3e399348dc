"""Putting our layers, our attention and our cache into a model."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from transformers import GenerationMixin

from warpbook import decode, fp4
from warpbook.cuda.arguments import either
from warpbook.errors import InputError, UnconvertedWarning
from warpbook.models import attention as our_attention
from warpbook.models import cache as our_cache
from warpbook.models import joint, linear
from warpbook.models.weights import as_sample, quantize

_FORMATS = {
    "weights": ("nvfp4", "mxfp4", None),
    "attention": ("int8", "fp8", "nvfp4", "mxfp4", None),
    "cache": ("nvfp4", "fp8", None),
}


def convert(
    model: Any,
    *,
    weights: str | None = "nvfp4",
    attention: str | None = "int8",
    cache: str | None = "nvfp4",
    calibration: Iterable[Any] | None = None,
) -> Any:
    """Change a causal language model in place, for inference, and return it.

    A part with the format None stays as it is. So does what we cannot serve, with a warning.

    Args:
        model: From transformers, in bfloat16 or float16, on the CPU or a GPU.
        weights: "nvfp4" or "mxfp4", for the linear layers but the output layer.
        attention: "int8", "fp8", "nvfp4" or "mxfp4", for attention over a prompt.
        cache: "nvfp4" or "fp8", for the cache that `generate` makes.
        calibration: Tensors of token ids, each (batch, tokens), on which GPTQ rounds the weights.
    """
    check_formats(weights=weights, attention=attention, cache=cache)
    if not isinstance(model, GenerationMixin) or model.config.is_encoder_decoder:
        raise InputError(f"model must be a causal language model, not a {type(model).__name__}.")
    if hasattr(model, "_warpbook_unconverted"):
        raise InputError("This model is converted already. Load it again for other formats.")
    if model.dtype not in (torch.bfloat16, torch.float16):
        raise InputError(f"The model is in {model.dtype}: load it with dtype=torch.bfloat16.")
    if elsewhere := {p.device.type for p in model.parameters()} - {"cpu", "cuda"}:
        raise InputError(f"The model must be on the CPU or CUDA GPUs, not on {min(elsewhere)}.")
    if calibration is not None and weights is None:
        raise InputError("calibration is for the weights, and weights is None.")
    sample = None if calibration is None else as_sample(model, calibration)

    layers = linear.weighted_layers(model) if weights else {}
    left = {name: why for name, layer in layers.items() if (why := linear.obstacle(name, layer))}
    served = {name: layer for name, layer in layers.items() if name not in left}
    quantized = quantize(model.eval(), served, weights, sample) if weights and served else {}
    del layers, served  # so that each layer's memory is freed as it is replaced
    return install(model, quantized, attention, cache, left)


def unconverted(model: Any) -> dict[str, str]:
    """The reason for each layer that was asked for and left, and for "attention" and "cache"."""
    if not hasattr(model, "_warpbook_unconverted"):
        raise InputError("This model has not been converted.")
    return dict(model._warpbook_unconverted)


def check_formats(**chosen: Any) -> None:
    for part, format in chosen.items():
        if format not in _FORMATS[part]:
            raise InputError(f"{part} must be {either(_FORMATS[part])}, not {format!r:.40}.")


def install(
    model: Any,
    quantized: Mapping[str, fp4.Quantized],
    attention: str | None,
    cache: str | None,
    left: dict[str, str],
) -> Any:
    for name, q in quantized.items():
        model.set_submodule(name, linear.Linear(decode.repack(q), model.get_submodule(name).bias))
    if model.config.model_type in our_attention.FAMILIES:  # others may need contiguous outputs
        joint.join_siblings(model)
    if quantized:
        model.save_pretrained = _refuse_to_save

    if (attention or cache) and (reason := our_attention.obstacle(model.config)):
        left |= {part: reason for part, on in [("attention", attention), ("cache", cache)] if on}
    elif attention or cache:
        _own_config(model)._warpbook_attention = attention
        model.set_attn_implementation(our_cache.IMPLEMENTATION)
        if cache and (reason := our_cache.obstacle(model.config)):
            left["cache"] = reason
        elif cache:
            prepare = partial(our_cache.prepare_for_generation, model, cache)
            model._prepare_cache_for_generation = prepare

    model._warpbook_unconverted = left
    if left:
        warnings.warn(_summary(left), UnconvertedWarning, stacklevel=3)
    return model.eval().requires_grad_(False)


def _own_config(model: Any) -> Any:
    """Two models that were made from one config share it, and only this one is to change."""
    shared, own = model.config, copy.deepcopy(model.config)
    for module in model.modules():
        if getattr(module, "config", None) is shared:
            module.config = own
    return own


def _summary(left: Mapping[str, str]) -> str:
    names = defaultdict(list)
    for name, reason in left.items():
        names[reason].append(name)
    lines = [
        f"{', '.join(some[:2])}{f' and {len(some) - 2} more' if some[2:] else ''}: {reason}."
        for reason, some in names.items()
    ]
    return "\n  ".join(["These stay as they were. models.unconverted(model) names all.", *lines])


def _refuse_to_save(*_: Any, **__: Any) -> None:
    raise InputError(
        "The weights are now in the kernels' order, which no loader reads. To keep a model in "
        "FP4, write it with checkpoints.save, and open that with models.load."
    )
