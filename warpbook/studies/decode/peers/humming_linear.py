"""Humming, vLLM's back end for quantized weights, on the very codes and scales that we get."""

from collections.abc import Sequence
from typing import Any

import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

from warpbook.measure.graphs import as_torch


def prepare(x: Any, data: Any, scales: Any) -> Sequence[Any]:
    n, k = len(data), 2 * data.shape[1]
    nvfp4 = k == 16 * scales.shape[1]
    config = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}
    tensors = {
        "weight": as_torch(data).view(torch.int32),
        "weight_scale": as_torch(scales).view(
            torch.float8_e4m3fn if nvfp4 else torch.float8_e8m0fnu
        ),
    }
    if nvfp4:
        config |= {"group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"}
        tensors["weight_scale_2"] = torch.ones(1)
    padding = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}  # its tiles need whole ones
    layer = HummingLayer(
        shape_n=n, shape_k=k, weight_config=config, torch_dtype=torch.bfloat16, **padding
    )
    layer.cuda().load_from_tensors(tensors)
    layer.transform()
    return [x, layer]


def linear(x: Any, layer: Any, pdl: bool | None = None, stream_k: bool = True) -> list[Any]:
    """With no option, as it comes. Otherwise its own choice of tiles, with those two set."""
    if pdl is None:
        return [layer(x)]
    tuning = get_heuristics_config(layer.humming_config, shape_m=len(x))
    return [layer(x, tuning_config=tuning | {"use_pdl": pdl, "use_stream_k": stream_k})]
