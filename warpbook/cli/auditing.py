"""An audit of many kernels: which findings fail it, its running totals, and its progress."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from warpbook import sass
from warpbook.cli.console import say
from warpbook.errors import InputError

_LOG_EVERY, _SHOW_EVERY = 10.0, 0.2  # seconds


@dataclass
class Tally:
    """Totals, which are all that is kept of a kernel once it is printed.

    Attributes:
        fail_on: For each rule that fails the audit, the least depth of loop at which it does.
        anywhere: For each rule, in how many kernels it found something.
        in_loops: The same, for findings in a loop.
        failed: How many findings fail the audit.
    """

    fail_on: dict[str, int]
    kernels: int = 0
    instructions: int = 0
    silent: int = 0
    failed: int = 0
    anywhere: Counter[str] = field(default_factory=Counter)
    in_loops: Counter[str] = field(default_factory=Counter)

    def fails(self, finding: sass.Finding) -> bool:
        return finding.rule in self.fail_on and finding.depth >= self.fail_on[finding.rule]

    def add(self, audit: sass.Audit) -> None:
        self.kernels += 1
        self.instructions += len(audit.kernel.body)
        self.silent += not audit.findings
        self.failed += sum(map(self.fails, audit.findings))
        self.anywhere.update({finding.rule for finding in audit.findings})
        self.in_loops.update({finding.rule for finding in audit.findings if finding.depth})


def failing_depths(options: Iterable[str]) -> dict[str, int]:
    """What --fail-on says, as in "spill,any:loop"."""
    depths: dict[str, int] = {}
    for word in (word.strip() for option in options for word in option.split(",")):
        name = word.removesuffix(":loop")
        if name not in ("any", *sass.RULES):
            raise InputError(
                f"--fail-on has no rule {word!r}. Choose from any, {', '.join(sass.RULES)}, "
                "and add :loop to count only findings in a loop."
            )
        for rule in sass.RULES if name == "any" else [name]:
            depths[rule] = min(depths.get(rule, 1), int(name != word))
    return depths


class Meter:
    """Progress on standard error: one line redrawn in a terminal, and a line now and then in a log.

    It says nothing of an audit that is soon over.
    """

    def __init__(self, tally: Tally, clock: Callable[[], float] = time.monotonic) -> None:
        self._tally, self._clock, self._live = tally, clock, sys.stderr.isatty()
        self._start = clock()
        self._due = self._start + (1 if self._live else _LOG_EVERY)
        self._share: float | None = None
        self._drawn = ""

    def advance(self, share: float | None = None) -> None:
        self._share = self._share if share is None else share
        if (now := self._clock()) < self._due:
            return
        self._due = now + (_SHOW_EVERY if self._live else _LOG_EVERY)
        read = "" if self._share is None else f"{self._share:.0%} read, "
        line = f"[{now - self._start:4.0f} s] {read}{self._tally.kernels:,} kernels audited"
        if self._live:
            self._draw(line)
        else:
            say(line, stderr=True)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Take the line away while something else is printed."""
        line = self._drawn
        self.clear()
        yield
        sys.stdout.flush()
        self._draw(line)

    def clear(self) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        if line or self._drawn:
            print(f"\r{' ' * len(self._drawn)}\r{line}", end="", file=sys.stderr, flush=True)
        self._drawn = line
