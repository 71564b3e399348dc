"""A converted model against the same model in bfloat16, for the harness."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpbook.cuda.arrays import numpy_dtype
from warpbook.measure import Case, Contender, Near
from warpbook.measure.cases import Answers, Arrays
from warpbook.measure.peers import late
from warpbook.studies.model import traffic

SIDES, PARTS = ("warpbook", "transformers"), ("projections", "output layer")
WAYS = ("", "eager")  # of reading a prompt: the first is compiled
CONTEXT, PROMPT = 1024, 8192
_STEPS = "warpbook.studies.model.steps"
_LLAMA_8B = {
    "num_hidden_layers": traffic.LAYERS,
    "hidden_size": traffic.HIDDEN,
    "intermediate_size": traffic.INNER,
    "num_attention_heads": traffic.HIDDEN // traffic.DIM,
    "num_key_value_heads": traffic.KEY_HEADS,
    "vocab_size": traffic.VOCABULARY,
    "max_position_embeddings": PROMPT,
}


def contender(side: str, part: str = "") -> str:
    return f"{side}, {part}" if part else side


def cases(model: str = "") -> tuple[Case, Case]:
    """A step and a prompt, with the shapes of the model of that name, or of Llama 3's 8B model."""
    label = model or "llama-8b"
    return (
        _case(f"{label} 1x{CONTEXT}", model, "step", CONTEXT, ("", *PARTS), calls=8, rounds=11),
        _case(f"{label} prefill 1x{PROMPT}", model, "prompt", PROMPT, WAYS, calls=1, rounds=5),
    )


def _answer(who: str, first: Any) -> Any:
    """Every call of ours must give the bits of its first. PyTorch promises no such thing.

    One other rounding spreads through the layers, and moves a logit by a fraction of their spread.
    """
    if who.startswith("warpbook"):
        return first.astype(numpy_dtype("bfloat16"))
    return Near(first, np.asarray(first.std() / 2), "bfloat16")


def _case(
    name: str, model: str, kind: str, tokens: int, parts: tuple[str, ...], calls: int, rounds: int
) -> Case:
    made: dict[str, Callable[[], Any]] = {}

    def make() -> tuple[Arrays, Answers]:
        for side, each in late(_STEPS, "both")(model, _LLAMA_8B).items():
            for part, call in late(_STEPS, kind)(each, tokens).items():
                made[contender(side, part)] = call
        first = {who: call().float().numpy(force=True) for who, call in made.items()}
        if not all(np.isfinite(x).all() for x in first.values()):
            raise RuntimeError("The model's outputs are not finite.")
        return [], {who: [_answer(who, x)] for who, x in first.items()}

    def timed(who: str) -> Contender:
        return Contender(
            who,
            lambda call: [call()],
            needs=("torch", "transformers"),
            answer=who,
            prepare=lambda: [made.pop(who)],  # so that the models go when the case has ended
        )

    contenders = [timed(contender(side, part)) for side in SIDES for part in parts]
    return Case(
        name,
        make,
        contenders,
        input="random weights",
        wall=True,
        ceiling=False,
        calls=calls,
        rounds=rounds,
    )
