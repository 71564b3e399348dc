"""A batch of QRs, for the harness."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from warpbook.measure import Case, Contender, Near
from warpbook.studies.qr import checks, cusolver, ladder

SHAPES = [(40, 176), (40, 352), (640, 512), (60, 1024)]  # matrices, and their side
NAMES = {rung: rung for rung in ladder.RUNGS} | {"tensor_cores": "warpbook"}  # in recordings
_DIFFERENT = 4
_MHZ, _FLOP_PER_US = 1980, 66.9e6  # of an H100, in float32


def case(count: int, n: int) -> Case:
    """The harness compares elements. So the diagonal is large, and every right QR is near LAPACK's.

    No kernel's time depends on the values.
    """

    def make() -> tuple[Sequence[Any], list[Near]]:
        rng = np.random.default_rng()
        a = (rng.standard_normal((_DIFFERENT, n, n)) / np.sqrt(n) + 4 * np.eye(n)).astype("f4")
        picks, bound = rng.integers(_DIFFERENT, size=count), np.array(200 * checks.EPSILON)
        return [a[picks]], [Near(x[picks], bound, "float32") for x in checks.lapack(a)]

    def contender(rung: str) -> Contender:
        return Contender(NAMES[rung], lambda a: ladder.geqrf(a, rung))

    torch = Contender(
        "torch", lambda a: importlib.import_module("torch").geqrf(a), needs=("torch",)
    )
    on_streams = Contender(
        "cusolver",
        cusolver.Batch.geqrf,
        needs=("cusolver",),
        prepare=lambda a: [cusolver.Batch(a)],
    )
    return Case(
        f"f32 {count}x{n}",
        make,
        [*map(contender, ladder.RUNGS), torch, on_streams],
        input=f"normal, plus 4 on the diagonal; each matrix is one of {_DIFFERENT}",
        wall=True,
        ceiling=False,
        rounds=3,
        operations=count * 4 * n**3 / 3,
    )


def floors(links: pd.DataFrame) -> pd.DataFrame:
    """Each shape's least microseconds. `links` has the cycles of a link, by its panel's rows."""
    heights = np.array([128, 256, 512, 1024])
    cycles = links.set_index("rows").cycles.reindex(heights).to_numpy(float)

    def chain_us(n: int) -> float:
        rows_of_panel = n - np.arange(n) // ladder.PANEL * ladder.PANEL
        return float(cycles[heights.searchsorted(rows_of_panel)].sum() / _MHZ)

    rows = {
        f"{count} of {n} × {n}": [chain_us(n), case(count, n).operations / _FLOP_PER_US]
        for count, n in SHAPES
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["the chain", "the arithmetic"])
