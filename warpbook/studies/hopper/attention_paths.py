"""Every way to attend that the Hopper study compares, as contenders on bfloat16 Q, K and V."""

import functools
from typing import Any

from warpbook import attention
from warpbook.attention import gpu
from warpbook.attention.rounding import Recipe
from warpbook.measure.cases import ONLY_HOPPER, Case, Contender
from warpbook.studies.attention import peers, whole_head
from warpbook.studies.attention.prompts import Prompt, prompt_case

# A contender's name, and what it is.
LABELS = {
    "warpbook": "ours: MXFP4, P in FP8",
    "warpbook fp8": "ours: FP8",
    "warpbook int8": "ours: INT8",
    "nvfp4": "ours: NVFP4",
    "ladder": "ours: NVFP4, the ladder's kernel",
    "cudnn": "cuDNN: bf16",
    "flash3": "FlashAttention-3: bf16",
    "flash2": "FlashAttention-2: bf16",
    "cudnn fp8": "cuDNN: FP8, quantized beforehand",
    "triton fp8": "Triton: FP8, quantized beforehand",
}


def contenders(causal: bool) -> dict[str, Contender]:
    """By name, in the order of `LABELS`."""
    of_ladder = functools.partial(whole_head.scaled_dot_product_attention, is_causal=causal)
    every = [
        _public("warpbook", "mxfp4 fp8-p", is_causal=causal, format="mxfp4", p_format="fp8"),
        _public("warpbook fp8", "fp8", is_causal=causal, format="fp8"),
        _public("warpbook int8", "int8", is_causal=causal, format="int8"),
        _public("nvfp4", "library nvfp4", is_causal=causal),
        Contender("ladder", lambda *x: [of_ladder(*x)], answer="nvfp4"),
        peers.flash3(causal),
        *peers.contenders(causal),
        *peers.in_fp8(causal),
    ]
    return {name: next(c for c in every if c.name == name) for name in LABELS}


def tuned(name: str, **switches: int) -> Contender:
    """FP8 with no mask, and with switches of kernels/attention/sm90_fp8_attention.cu."""
    recipe, tuning = Recipe("fp8", fp8_p=True), tuple(switches.items())
    run = functools.partial(gpu.attention, recipe=recipe, tuning=tuning)
    return Contender(name, lambda *x: [run(*x)], answer="fp8", **ONLY_HOPPER)


def race(prompt: Prompt, format: str) -> Case:
    """The public function, against those 16-bit peers that take this prompt as it is."""
    mask = {"is_causal": prompt.causal, "window": prompt.window}
    rivals = [_public("warpbook", format, format=format, enable_gqa=True, **mask)]
    if not prompt.window:
        rivals.append(peers.contenders(prompt.causal)[1])
    if prompt.dim in (64, 128, 256):
        rivals.append(peers.flash3(prompt.causal, prompt.window))
    return prompt_case(format, prompt, rivals)


def _public(name: str, answer: str, **options: Any) -> Contender:
    run = functools.partial(attention.scaled_dot_product_attention, **options)
    return Contender(name, lambda *x: [run(*x)], answer=answer)
