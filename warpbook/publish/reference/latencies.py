"""What the latency chapter's recordings say of each opcode."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from warpbook.measure.chains import CHAINS
from warpbook.measure.latency import cycles
from warpbook.records import origins, runs


class Latency(NamedTuple):
    """In cycles. What was not measured, or has gone stale, is NaN.

    Attributes:
        sender: A contribution's id, or empty for the book.
        latency: Until a dependent instruction can use the result.
        interval: Between independent ones on one scheduler.
    """

    mnemonic: str
    gpu: str
    sender: str
    latency: float
    interval: float


def find_latencies(root: Path) -> dict[str, list[Latency]]:
    """By opcode, with the book's own first."""
    found = defaultdict(list)
    for path in runs.find_runs(root, "sass", "latency"):
        for timed in _latencies(runs.read_run(path), origins.contributor(path, root)):
            found[timed.mnemonic.partition(".")[0]].append(timed)
    return dict(found)


def _latencies(rows: Sequence[runs.Row], sender: str) -> Iterator[Latency]:
    times = {(r.case, r.contender): r.median_us for r in rows if r.freshness() != "stale"}

    def us(case: str, contender: str) -> float:
        return times.get((case, contender)) or math.nan

    for chain in CHAINS.values():
        latency, interval = (cycles(us, chain.mnemonic, kind) for kind in ("chain", "stream"))
        if latency > 0 or interval > 0:
            yield Latency(chain.mnemonic, rows[0].gpu, sender, latency, interval)
