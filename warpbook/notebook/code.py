"""Machine code as evidence: one set of kernels for each architecture, compiler and contributor."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from warpbook import sass
from warpbook.notebook.evidence import Evidence, NotRecordedError
from warpbook.sass.blocks import only


@dataclass(frozen=True)
class Code(Evidence):
    """Kernels for one architecture. What asks for a kernel that is not here is "not checked".

    Attributes:
        linked: Whether its source lines are those of today's files.
        compilers: In the book's own recordings, what compiled each kernel.
        shown: The kernels that a view on this page has had a tab for.
    """

    arch: str
    kernels: dict[str, sass.Kernel]
    linked: bool = True
    compilers: dict[str, str] = field(default_factory=dict)
    shown: set[str] = field(default_factory=set)

    def origin(self, *kernels: str) -> str:
        """The provenance, with only those compilers that made these kernels."""
        if not (used := dict.fromkeys(filter(None, map(self.compilers.get, kernels)))):
            return self.provenance
        return f"Recorded: compiled for {self.arch} by {' and '.join(used)}."

    def kernel(self, name: str) -> sass.Kernel:
        if name not in self.kernels:
            raise NotRecordedError(name)
        return self.kernels[name]

    def find(self, kernel: str, *mnemonics: str) -> list[sass.Instruction]:
        """The instructions that match any of these mnemonics, such as "LDG.128"."""
        return [i for i in self.kernel(kernel).body if any(map(i.matches, mnemonics or [""]))]

    def count(self, kernel: str, *mnemonics: str) -> float:
        """How many `find` gives, or NaN."""
        return float(len(self.find(kernel, *mnemonics))) if kernel in self.kernels else math.nan

    def controls(self, kernel: str, *mnemonics: str) -> list[sass.Control]:
        found = self.find(kernel, *mnemonics)
        controls = [instruction.control for instruction in found if instruction.control]
        if len(controls) < len(found):
            raise NotRecordedError(f"the control codes of {kernel}")
        return controls

    def loops(self, kernel: str) -> list[list[sass.Instruction]]:
        """The instructions of each loop."""
        whole = self.kernel(kernel)
        return [[whole.instructions[n] for n in loop.indices] for loop in sass.loops(whole)]

    def writers(self, kernel: str, mnemonic: str) -> list[sass.Instruction]:
        """The instructions whose results those with this mnemonic read."""
        whole = self.kernel(kernel)
        reads = zip(whole.body, sass.dataflow(whole).writers, strict=True)
        found = {n for i, by in reads if i.matches(mnemonic) for ns in by.values() for n in ns}
        return [whole.instructions[n] for n in sorted(found)]


@dataclass(frozen=True)
class Codes:
    """The book's recordings, then contributed dumps, then what the reader's compiler made.

    Attributes:
        recompiled: For each architecture, how the reader's compiler differs, in words.
    """

    codes: Sequence[Code]
    recompiled: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Code]:
        return iter(self.codes)

    def __getitem__(self, arch: str) -> Code:
        """The book's own recording for an architecture."""
        return {code.label: code for code in self.codes}[arch]

    def main_loops(self) -> "Codes":
        """Each kernel cut down to its main loop."""
        codes = [
            replace(code, kernels={name: sass.main_loop(k) for name, k in code.kernels.items()})
            for code in self.codes
        ]
        return replace(self, codes=codes)

    def loops_with(self, opcode: str) -> "Codes":
        """Those kernels that have a loop with this opcode, each cut down to the shortest."""

        def cut(code: Code) -> Iterator[tuple[str, sass.Kernel]]:
            for name, kernel in code.kernels.items():
                places = {n for n, i in enumerate(kernel.instructions) if i.opcode == opcode}
                if found := [x.indices for x in sass.loops(kernel) if places & {*x.indices}]:
                    yield name, only(kernel, min(found, key=len))

        return replace(self, codes=[replace(code, kernels=dict(cut(code))) for code in self.codes])

    def about(self, *archs: str) -> "Codes":
        """For a claim about these architectures: elsewhere it may differ."""
        codes = [replace(c, binding=c.binding and c.arch in archs) for c in self.codes]
        return replace(self, codes=codes)

    def of(self, *kernels: str) -> "Codes":
        """Those that have all of these kernels or, to show the gap, the first."""
        return replace(
            self, codes=[c for c in self.codes if {*kernels} <= {*c.kernels}] or self.codes[:1]
        )
