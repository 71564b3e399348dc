"""The one search that the audit makes, of blocks and of values alike."""

from collections.abc import Callable, Iterable


def reached(starts: Iterable[int], edges: Callable[[int], Iterable[int]]) -> set[int]:
    seen, pending = set(), list(starts)
    while pending:
        if (n := pending.pop()) not in seen:
            seen.add(n)
            pending += edges(n)
    return seen
