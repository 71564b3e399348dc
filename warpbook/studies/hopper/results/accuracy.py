"""The error of every attention path and peer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpbook import paths
from warpbook.attention import count_misfits
from warpbook.cuda import nvrtc
from warpbook.cuda.arrays import numpy_dtype, upload
from warpbook.measure import Contender, peers
from warpbook.measure.graphs import as_torch
from warpbook.records.results import Made
from warpbook.records.tensors import read_tensors
from warpbook.studies.attention.cases import FP8_OUTPUT
from warpbook.studies.attention.recipes import cosine
from warpbook.studies.attention.whole_head import reference
from warpbook.studies.attention.whole_head.reference import Array
from warpbook.studies.hopper import attention_paths


def inputs() -> dict[str, list[Array]]:
    """Q, K and V with four axes and as many heads, as all the peers take them."""
    bf16 = numpy_dtype("bfloat16")
    stored = read_tensors(paths.data_dir() / "models" / "smollm2-135m-attention.safetensors")
    real = np.broadcast_arrays(*(stored[name].reshape(1, -1, 512, 64) for name in "qkv"))
    normal = np.random.default_rng(0).standard_normal((3, 1, 2, 2048, 128))
    return {"normal": list(normal.astype(bf16)), "real": [x.astype(bf16, "C") for x in real]}


def output(contender: Contender, x: Sequence[Array]) -> Array:
    given: Sequence[Any] = [upload(each) for each in x]
    given = contender.prepare(*given) if contender.prepare else given
    if "torch" not in contender.needs:
        return np.asarray(contender.run(*given)[0].get(), float)
    out = contender.run(*map(as_torch, given), **contender.configs[0])[0].float().cpu().numpy()
    unit = reference.container_unit(x[2]) if contender.answer == FP8_OUTPUT else 1
    return np.asarray(out * unit, float)


def rows() -> Iterator[dict[str, object]]:
    for label, (q, k, v) in inputs().items():
        exact = reference.attention(q, k, v, True, recipe=reference.EXACT)
        misfits = count_misfits(q, k, v)
        for name, contender in attention_paths.contenders(causal=True).items():
            out = output(contender, [q, k, v])
            yield {
                "input": label,
                "contender": name,
                "error": round(float(np.linalg.norm(out - exact) / np.linalg.norm(exact)), 5),
                "cosine": round(cosine(out, exact), 6),
                "misfits": misfits,
            }


def make() -> Made:
    software = (
        f"{nvrtc.version()}, {peers.versions(['torch', 'triton', 'cudnn-frontend', 'flashinfer'])}"
    )
    return Made(software, {"accuracy": rows()})
