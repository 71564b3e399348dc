"""The FP4 linear layer as a PyTorch module, and which of a model's layers it can replace."""

from typing import Any

import torch

from warpbook import decode

# A model only calls these. Of others, such as a router or a state-space layer, it may read the
# weights directly.
_PROJECTIONS = {f"{name}_proj" for name in ("q", "k", "v", "o", "qkv", "gate", "up", "down")}
_PROJECTIONS.add("gate_up_proj")


class Linear(torch.nn.Module):
    """The weights are buffers, so that they follow the model from one device to another."""

    def __init__(self, weights: decode.Weights, bias: Any) -> None:
        super().__init__()
        self.format, (self.out_features, self.in_features) = weights.format, weights.shape
        self.register_buffer("codes", weights.codes)
        self.register_buffer("scales", weights.scales)
        # As integers, which `model.half()` leaves alone.
        self.register_buffer("factor_bits", weights.factors.view(torch.int32))
        self.register_parameter("bias", bias)

    def forward(self, x: Any) -> Any:
        shape, factors = (self.out_features, self.in_features), self.factor_bits.view(torch.float32)
        weights = decode.Weights(self.format, shape, self.codes, self.scales, factors)
        return decode.linear(x, weights, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, format={self.format!r}"


def weighted_layers(model: Any) -> dict[str, Any]:
    """The modules that hold a matrix, but for the embeddings and the output layer."""
    return {
        name: module
        for name, module in model.named_modules()
        if any(parameter.ndim > 1 for parameter in module.parameters(recurse=False))
        and not isinstance(module, torch.nn.Embedding)
        and module is not model.get_output_embeddings()
    }


def obstacle(name: str, layer: Any) -> str | None:
    """Why a layer cannot be replaced, if it cannot."""
    if type(layer) is not torch.nn.Linear:
        return f"it is a {type(layer).__name__}, and no plain torch.nn.Linear"
    if name.rpartition(".")[2] not in _PROJECTIONS:
        return "it is none of the projections of attention or of an MLP"
    if "forward" in vars(layer) or layer._forward_hooks or layer._forward_pre_hooks:
        return "it has a hook, which would be lost"
    return None
