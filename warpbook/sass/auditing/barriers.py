"""The rule about barriers. Shared memory needs them, so it is about those with little between."""

import itertools
from collections.abc import Iterator

from warpbook.sass.auditing.survey import Hit, Survey

LEAST_WORK = 48  # instructions for each barrier
LEAST_IN_A_ROW = 4  # outside loops, as in a reduction that is written out

_ASYNCHRONOUS = ("HGMMA", "IGMMA", "QGMMA", "UTC", "UTMA", "UBLK")  # one is a great deal of work


def barriers(survey: Survey) -> Iterator[Hit]:
    """A profiler counts the wait at the instruction after the barrier."""
    code = survey.code
    waits = [n for n in survey.find("BAR") if "ARV" not in code[n].modifiers]
    for loop in survey.loops:
        mine = [n for n in waits if survey.loop_of[n] is loop]
        if len(loop.indices) < LEAST_WORK * len(mine) and all(
            survey.loop_of[n] is loop and not code[n].opcode.startswith(_ASYNCHRONOUS)
            for n in loop.indices
        ):
            message = f"a barrier for every {len(loop.indices) // len(mine)} instructions of a trip"
            yield from (Hit(message, n, [n + 1]) for n in mine)

    runs: list[list[int]] = []
    for before, n in itertools.pairwise([-LEAST_WORK, *(n for n in waits if not survey.depth(n))]):
        if n - before >= LEAST_WORK or any(map(survey.depth, range(before, n))):
            runs.append([])
        runs[-1].append(n)
    for run in runs:
        if len(run) >= LEAST_IN_A_ROW:
            yield from (Hit("barriers in a row, with little between", n, [n + 1]) for n in run)
