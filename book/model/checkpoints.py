# %% [markdown]
# # Checkpoints: the same bytes under four conventions
#
# Projects that store NVFP4 weights agree on the codes and on the block scales. They differ in names, in packing and in one
# number: compressed-tensors keeps the *reciprocal* of the tensor scale, and a loader that misses this makes the
# weights of this chapter's matrix {glue:text}`too_large` times too large.
#
# ```{glue} conventions
# ```

# %% tags=["hide-input"]
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from warpbook import InputError, checkpoints, fp4
from warpbook.notebook import Chapter, diagrams, glue, observed, source, table
from warpbook.studies.model.borrowed import read_header

chapter = Chapter("model")
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)

# %% [markdown]
# ## One weight, several tensors
#
# A *safetensors* file starts with a header in JSON, which gives each tensor's name, type, shape and place. The tensors' bytes follow.
# It has no way to say that three tensors are one matrix. So each project has a *convention*: names for the parts, and an entry in the model's `config.json` that says which convention applies.
#
# Here is one real matrix of SmolLM2-135M, saved in the conventions of NVIDIA's ModelOpt, of vLLM's compressed-tensors and of OpenAI's gpt-oss. The fourth, [GGUF](#gguf-packs-differently), is another kind of file. gpt-oss has only MXFP4, which needs no tensor scale.

# %%
weight = chapter.tensors("smollm2-135m")["self_attn.k_proj.weight"]
FORMATS = {"modelopt": "nvfp4", "compressed-tensors": "nvfp4", "gpt-oss": "mxfp4"}
files = {convention: folder / f"{convention}.safetensors" for convention in FORMATS}
for convention, format in FORMATS.items():
    checkpoints.save(files[convention], {"k.weight": fp4.quantize(weight, format)}, convention)

# %% tags=["hide-input"]
headers = {convention: read_header(file) for convention, file in files.items()}
parts = pd.DataFrame.from_dict(
    {
        (convention, name): {
            "type": part.dtype,
            "shape": " × ".join(map(str, part.shape)) or "scalar",
        }
        for convention, header in headers.items()
        for name, part in sorted(header.items())
    },
    orient="index",
)
table(
    parts,
    f"The parts of a {weight.shape[0]} × {weight.shape[1]} matrix. A byte holds two codes.",
    source="Read from the files that this build wrote.",
)
ours, theirs = ({n: p.read() for n, p in headers[c].items()} for c in list(FORMATS)[:2])
observed(
    "conventions-share-their-bytes",
    "The ModelOpt file and the compressed-tensors file hold the same codes and the same block scales.",
    ours["k.weight"].tobytes() == theirs["k.weight_packed"].tobytes()
    and ours["k.weight_scale"].tobytes() == theirs["k.weight_scale"].tobytes(),
)

# %% [markdown]
# ## A factor, or a divisor
#
# NVFP4's tensor scale `g` takes the matrix's largest magnitude to the largest code times the largest block scale, 6 × 448 = 2688. One can write that down in two ways.
# ModelOpt stores `g = amax / 2688`, and multiplies by it to decode. compressed-tensors stores `2688 / amax`, by which it multiplied to encode, and divides by it to decode.
#
# By hand: with a largest magnitude of 0.65625, ModelOpt stores 1/4096 and compressed-tensors 4096. The code 6 under the block scale 448 then means 2688 / 4096 = 0.65625 in both.
# Take the divisor for a factor, and it means 2688 × 4096, about eleven million. Both numbers are one positive float32, so no check of a type or a shape can object:

# %%
codes, scales = theirs["k.weight_packed"], theirs["k.weight_scale"]
by_hand = fp4.Quantized("nvfp4", weight.shape, codes, scales, theirs["k.weight_global_scale"])
loaded = checkpoints.load(files["compressed-tensors"])["k.weight"]

# %% tags=["hide-input"]
largest = float(np.abs(weight).max())
too_large = float(np.abs(fp4.dequantize(by_hand)).max()) / largest
observed(
    "a-divisor-as-a-factor",
    "Assembled by hand, the weights are too large by the square of 2688 / amax.",
    bool(np.isclose(too_large, (2688 / largest) ** 2)),
)
observed(
    "loading-inverts-the-divisor",
    "Loaded by its names, the largest weight is right to a millionth.",
    abs(float(np.abs(fp4.dequantize(loaded)).max()) / largest - 1) < 1e-6,
)
glue("too_large", float(f"{too_large:.2g}"), ",.0f")

# %% tags=["remove-cell"]
place = np.unravel_index(np.abs(weight).argmax(), weight.shape)
exact = float(fp4.dequantize(loaded)[place])
block_scale = float(scales[place[0], place[1] // 16])
code = round(exact / block_scale / float(loaded.tensor_scale), 1)


def decoding(title, codes_name, last_step):
    places = [
        (f"{codes_name}: the code {code:g}", "step", f"× {block_scale:g}, from weight_scale"),
        (f"{code * block_scale:g}", "step", last_step),
        (f"the weight {exact:.3g}", "ours", ""),
    ]
    return diagrams.flow(places, title, width=290)


factor, divisor = ours["k.weight_scale_2"].item(), theirs["k.weight_global_scale"].item()
diagrams.show(
    [
        decoding("ModelOpt", "weight", f"× {factor:.3g}, from weight_scale_2"),
        decoding(
            "compressed-tensors", "weight_packed", f"÷ {divisor:.0f}, from weight_global_scale"
        ),
    ],
    "The largest weight of one of SmolLM2-135M's matrices, decoded from each file.",
    source="Read from the files that this build wrote.",
    key="conventions",
)

# %% [markdown]
# Only the name tells the two apart. So a loader must go by the names, and refuse a layer that has one convention's name for its codes and the other's for its scale.
# Saving works the other way round. The scale of a layer's activations, if there is one, differs in the same way.

# %% tags=["remove-input"]
source("warpbook/checkpoints/conventions.py", "split")

# %% [markdown]
# ## GGUF packs differently
#
# llama.cpp's [GGUF](../decode/blocks.ipynb) keeps each block's scale beside its codes, so that one read fetches both. In NVFP4, 36 bytes hold four scales and then four blocks of 16. The tensor scale is a separate tensor, a factor, which is left out when it is 1.
#
# The nibbles are in another order too. In safetensors, byte *j* of a block holds elements 2*j* and 2*j* + 1. In GGUF it holds *j* and *j* + 8, or *j* + 16 in MXFP4.
# A CPU can then mask all the low nibbles with one vector instruction, and shift all the high ones with another, and each result is in order.

# %% tags=["remove-input"]
block = fp4.quantize(np.random.default_rng(0).standard_normal(32, np.float32), "mxfp4")
nibbles = np.stack([block.data & 15, block.data >> 4])
orders = {"safetensors": np.arange(32).reshape(16, 2).T, "GGUF": np.arange(32).reshape(2, 16)}
diagrams.show(
    [
        diagrams.tiles(
            order,
            np.where(order < 16, "step", "peer"),
            title=name,
            cell=(24, 22),
            rows=["low", "high"],
            columns=range(16),
            across="byte",
        )
        for name, order in orders.items()
    ],
    "Which element of an MXFP4 block each nibble holds.",
    legend={"step": "the first half of the block", "peer": "the second"},
)
low, high = nibbles.T.reshape(-1)[orders["GGUF"]]
observed(
    "gguf-splits-a-block-in-halves",
    "A GGUF block is its scale, and then the nibbles as drawn.",
    fp4.to_gguf(block).tolist() == [*block.scales.tolist(), *(low | high << 4).tolist()],
)

# %% [markdown]
# ## Whole, or not at all
#
# A large model takes minutes to save, and a safetensors header must list every tensor before the first one's bytes. So `save` writes the tensors to a scratch file as they come, and then the header and a copy of them to the real one.
# All of that happens in a hidden folder beside the target. A rename gives the result its name, and a rename is atomic: a reader finds everything or nothing.


# %%
def tensors():
    yield "k.weight", fp4.quantize(weight, "nvfp4")
    yield "odd.weight", fp4.quantize(weight[:, :24], "nvfp4")


try:
    checkpoints.save(folder / "model", tensors(), "modelopt")
except InputError as error:
    print(error)

# %% tags=["hide-input"]
observed(
    "a-failed-save-leaves-nothing",
    "After that error, the folder holds only the three files from before.",
    set(folder.iterdir()) == set(files.values()),
)
scratch.cleanup()

# %% [markdown]
# ## Exercise
#
# A checkpoint's tensor scale for a layer is 10752, and nothing says which convention it follows. What is the layer's largest weight under each, and which is it?

# %% tags=["remove-input", "hide-output"] mystnb={"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
observed(
    "a-scale-of-10752-is-a-divisor",
    "As a divisor it gives 2688 / 10752 = 0.25, and as a factor 29 million. No trained weight is that large, so it is a divisor.",
    bool(np.isclose(fp4.quantize(np.float32([0.25]), "nvfp4").tensor_scale, 1 / 10752)),
)

# %% [markdown]
# ## Limits
#
# - This chapter reads back files that Warpbook wrote. The tests hold each convention against its own project's package, as [the guide](../guide/checkpoints.md) lists.
# - No serving engine has loaded these files.
# - A layer that needs more than its weights, such as a rotation of its inputs, is refused.
