"""A table of many shapes, shown whole."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warpbook.measure import Case
from warpbook.notebook import table
from warpbook.notebook.evidence import Run


def sweep_speeds(run: Run, cases: Sequence[Case], peer: str) -> NDArray[np.float64]:
    """Ours in each case, as a multiple of the peer's."""
    return np.array([run.speedup(case.name, "warpbook", peer) for case in cases])


def geometric_mean(speeds: NDArray[np.float64]) -> float:
    return float(np.exp(np.log(speeds).mean()))


def show_sweep(run: Run, cases: Sequence[Case], peer: str, peer_name: str) -> None:
    names = [case.name for case in cases]
    speeds = sweep_speeds(run, cases, peer)
    columns = {
        "ours, µs": [run.us(name, "warpbook") for name in names],
        f"{peer_name}, µs": [run.us(name, peer) for name in names],
        "our speed": speeds,
        "our spread": [run.case(name)["spread"].get("warpbook") for name in names],
    }
    mean, least = geometric_mean(speeds), speeds.min()
    caption = f"By M×N×K, against {peer_name}."
    if not np.isnan(mean):
        caption += f" The geometric mean of our speed is {mean:.2f}, and the least is {least:.2f}."
    formats = dict(zip(columns, [".1f", ".1f", ".2f", ".0%"], strict=True))
    table(pd.DataFrame(columns, names), caption, source=run, formats=formats)
