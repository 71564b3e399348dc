"""Projections that read the same input, as one layer: fewer launches, and longer ones."""

from collections.abc import Sequence
from typing import Any

import torch

from warpbook import decode
from warpbook.decode.weights import SPARE_STEPS, TILE
from warpbook.models.linear import Linear

_SIBLINGS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


class Joint(Linear):
    """The layers' tiles, one after the other. Each row has a factor, so each keeps its scale."""

    def __init__(self, layers: Sequence[Any]) -> None:
        first, self.widths = layers[0], [layer.out_features for layer in layers]
        codes, scales = (
            torch.cat([*(x[:-SPARE_STEPS] for x in arrays[:-1]), arrays[-1]])
            for arrays in ([layer.codes for layer in layers], [layer.scales for layer in layers])
        )
        factors = torch.cat([layer.factor_bits for layer in layers]).view(torch.float32)
        shape, bias = (sum(self.widths), first.in_features), None
        if first.bias is not None:
            bias = torch.nn.Parameter(torch.cat([layer.bias for layer in layers]))
        super().__init__(decode.Weights(first.format, shape, codes, scales, factors), bias)
        self.waiting: Any = None

    def take(self, x: Any, part: int) -> Any:
        """The first part that is asked for computes all. The others wait, while x is the same."""
        unwatched = torch.compiler.is_compiling() or x.is_inference()
        version = None if unwatched else x._version  # which a change in place raises
        seen, seen_version, outputs = self.waiting or (None, None, {})
        if seen is not x or seen_version != version or part not in outputs:
            outputs = dict(enumerate(self(x).split(self.widths, dim=-1)))
        out = outputs.pop(part)
        self.waiting = (x, version, outputs) if outputs else None
        return out


class Part(torch.nn.Module):
    """What the model calls under a projection's old name."""

    def __init__(self, joint: Joint, part: int) -> None:
        super().__init__()
        self.place = joint, part  # in a tuple, so that the weights are not listed again here
        self.in_features, self.out_features = joint.in_features, joint.widths[part]

    def forward(self, x: Any) -> Any:
        joint, part = self.place
        return joint.take(x, part)


def join_siblings(model: Any) -> None:
    for parent in [module for module in model.modules() if not isinstance(module, Linear)]:
        for name, siblings in _SIBLINGS.items():
            layers = [getattr(parent, sibling, None) for sibling in siblings]
            if _can_join(layers):
                parent.add_module(name, joint := Joint(layers))
                for part, sibling in enumerate(siblings):
                    parent.add_module(sibling, Part(joint, part))


def _can_join(layers: Sequence[Any]) -> bool:
    if not all(isinstance(x, Linear) and x.out_features % TILE == 0 for x in layers):
        return False
    return len({(x.format, x.in_features, x.bias is None, x.codes.device) for x in layers}) == 1
