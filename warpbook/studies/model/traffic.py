"""The bytes that one step of Llama 3's 8B model reads, and the closing chapter's plots."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from warpbook import decode
from warpbook.notebook import COLORS

LAYERS, HIDDEN, INNER, KEY_HEADS, DIM, VOCABULARY = 32, 4096, 14336, 8, 128, 128256
H100_GB_PER_S = 3350  # of the SXM card's data sheet
_MARKS = {"nothing": ("o", "bfloat16"), "all": ("s", "converted"), "all, with GPTQ": ("^", "GPTQ")}


def gigabytes(batch: int, context: int, weight_bits: float | None) -> dict[str, float]:
    """With no `weight_bits`, all is in 16 bits. With them, the cache is our default."""
    weights = HIDDEN * (2 * HIDDEN + 2 * KEY_HEADS * DIM + 3 * INNER)
    head = decode.KVCache(1, 1, context, DIM).nbytes if weight_bits else 2 * context * DIM * 2
    return {
        "layers": LAYERS * weights * (weight_bits or 16) / 8e9,
        "output layer": VOCABULARY * HIDDEN * 2 / 1e9,
        "cache": LAYERS * batch * KEY_HEADS * head / 1e9,
    }


def stored_gigabytes(context: int, weight_bits: float | None) -> float:
    """One sequence's model also holds its embeddings, of which a step reads only a row."""
    read = gigabytes(1, context, weight_bits)
    return sum(read.values()) + read["output layer"]


def stacked_bars(ax: Any, read: pd.DataFrame, label: str) -> None:
    names, starts = list(read.index), read.cumsum(axis=1) - read
    for part, color in zip(read, ("ours", "accent", "step"), strict=True):
        drawn = ax.barh(names, read[part], 0.7, starts[part], color=COLORS[color], label=part)
    ax.bar_label(drawn, [f"{total:.1f}" for total in read.sum(axis=1)], padding=3)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlabel(f"{label} (shorter is better)")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)


def quality_against_memory(ax: Any, summaries: Mapping[str, pd.DataFrame]) -> None:
    """A color for each model, and a marker for each recipe."""
    for (name, rows), color in zip(summaries.items(), ("step", "ours", "accent"), strict=False):
        for recipe, (marker, words) in _MARKS.items():
            point = rows["weights, MB"][recipe], rows.perplexity[recipe]
            ax.plot(*point, marker, color=COLORS[color], label=name if marker == "o" else None)
            ax.annotate(words, point, xytext=(7, -3), textcoords="offset points")
    ax.margins(x=0.2, y=0.1)
    ax.set(xlabel="MB of weights", ylabel="perplexity")
    ax.legend(frameon=False)


def quality_against_speed(ax: Any, kl: pd.Series, plain: float, converted: float) -> None:
    """`kl` is by recipe, and the speeds are in tokens a second."""
    for recipe, (marker, words) in _MARKS.items():
        point = plain if recipe == "nothing" else converted, kl[recipe]
        ax.plot(*point, marker, color=COLORS["ours"])
        ax.annotate(words, point, xytext=(7, -3), textcoords="offset points")
    ax.margins(x=0.3, y=0.15)
    ax.set(xlabel="tokens a second, on an H100", ylabel="KL divergence, nats", xlim=0)
