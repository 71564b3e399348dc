"""Record the real tensors and the whole-model results that the accuracy chapter shows.

    pip install '.[models]'
    python scripts/record_smollm2.py

It downloads SmolLM2-135M, runs on the CPU for some minutes, and writes data/models and
data/results. The text is Python's own documentation topics, so it depends on Python's version.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import smollm2
import torch

from warpbook import fp4, paths
from warpbook.text import FORMAT_VERSION, write_table

SCRIPT = "scripts/record_smollm2.py"
LAYER = 15
SCHEMES: dict[str, dict[str, str]] = {
    **{
        f"mxfp4 {r}": {"format": "mxfp4", "scale_rule": r}
        for r in ("floor", "even", "rceil", "ceil")
    },
    "nvfp4": {"format": "nvfp4"},
}


def round_trip(weight: Any, scheme: str) -> Any:
    return torch.from_numpy(fp4.dequantize(fp4.quantize(weight, **SCHEMES[scheme])))


def sample_tensors(model: Any, tokens: Any) -> dict[str, Any]:
    """Three weights of the middle layer and the inputs of two of them, cut to under 3 MB."""
    layers, prefix = smollm2.linear_layers(model), f"layers.{LAYER}."
    query, key, down = "self_attn.q_proj", "self_attn.k_proj", "mlp.down_proj"
    found = {f"{name}.weight": layers[prefix + name].weight for name in (query, key)}
    found[f"{down}.weight"] = layers[prefix + down].weight[:192]
    hooks = [
        layers[prefix + name].register_forward_pre_hook(
            lambda _, inputs, name=name: found.update({f"{name}.input": inputs[0][0, :256]})
        )
        for name in (query, down)
    ]
    model(tokens)
    for hook in hooks:
        hook.remove()
    return {name: tensor.detach().numpy().astype("bfloat16") for name, tensor in found.items()}


def weight_errors(model: Any) -> Iterator[dict[str, object]]:
    """Each matrix's relative error under each scheme, and how far its MXFP4 scales range."""
    for name, layer in smollm2.linear_layers(model).items():
        weight = layer.weight.double()
        errors = {s: (round_trip(layer.weight, s) - weight).norm() / weight.norm() for s in SCHEMES}
        span = int(np.ptp(fp4.quantize(layer.weight, "mxfp4").scales))
        yield {"tensor": name, **{s: round(float(e), 5) for s, e in errors.items()}, "span": span}


def losses(model: Any, texts: dict[str, Any]) -> Iterator[dict[str, object]]:
    """For each scheme and text, the mean loss and KL divergence from the original, in nats."""
    layers = smollm2.linear_layers(model)
    originals = {name: layer.weight.clone() for name, layer in layers.items()}
    exact = {topic: smollm2.hidden_states(model, tokens) for topic, tokens in texts.items()}
    for scheme in ["original", *SCHEMES]:
        print(scheme, flush=True)
        for name, weight in originals.items():
            layers[name].weight.copy_(round_trip(weight, scheme) if scheme in SCHEMES else weight)
        for topic, tokens in texts.items():
            yield {"scheme": scheme, "topic": topic, **smollm2.score(model, tokens, exact[topic])}


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--data", type=Path, default=paths.HOME / "data", help="where to write")
    parser.add_argument("--topics", type=int, default=32, help="how many texts to score")
    options = parser.parse_args()
    model, provenance = smollm2.load(), smollm2.provenance(SCRIPT)
    texts = dict(list(smollm2.windows().items())[: options.topics])

    topic = next(iter(texts))
    header = provenance | {"license": "Apache-2.0", "format_version": str(FORMAT_VERSION)}
    header |= {"layer": str(LAYER), "text": f"pydoc_data.topics.topics[{topic!r}]"}
    content = safetensors.numpy.save(sample_tensors(model, texts[topic]), header)
    paths.write_whole(options.data / "models" / "smollm2-135m.safetensors", content)
    results = options.data / "results" / "quantization"
    write_table(results / "weights.csv", (row | provenance for row in weight_errors(model)))
    write_table(results / "perplexity.csv", (row | provenance for row in losses(model, texts)))


if __name__ == "__main__":
    main()
