"""Cycles from times: the loops of kernels/sass/latency.cu, beside a kernel that counts cycles."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from warpbook import sass
from warpbook.cuda import Kernel, Source
from warpbook.cuda.arrays import View
from warpbook.cuda.disassemble import disassemble
from warpbook.measure.cases import Answers, Arrays, Case, Contender
from warpbook.measure.chains import CHAINS
from warpbook.measure.profiling import Call

SOURCE = Source("sass/latency.cu")
LENGTHS, TRIPS = (32, 64), 4096
SPINS = (1 << 20, 1 << 21)  # cycles
_SCHEDULERS = 4  # of an SM


class Kind(NamedTuple):
    """One thread block runs, so it has an SM to itself."""

    chains: int
    threads: int


KINDS = {"chain": Kind(1, 32), "stream": Kind(8, 512)}


def latency_case(name: str) -> Case:
    """It is named after the instruction. Contenders are such as "chain 32" and "spin 1048576"."""
    chain = CHAINS[name]
    loops = {f"{kind} {length}": (kind, length) for kind in KINDS for length in LENGTHS}

    def make() -> tuple[Arrays, Answers]:
        answers = {f"spin {n}": [np.full(32, n, np.uint64)] for n in SPINS}
        for label, (kind, length) in loops.items():
            chains, threads = KINDS[kind]
            total = chains * chain.after(TRIPS * length // chains) % (1 << chain.bits)
            answers[label] = [np.full(threads, total, np.uint64)]
        return _operands(name), answers

    runs = {label: functools.partial(_loop, name, *loop) for label, loop in loops.items()}
    runs |= {f"spin {n}": functools.partial(_spin, n) for n in SPINS}
    contenders = [Contender(label, run, answer=label) for label, run in runs.items()]
    options: dict[str, Any] = {"cold": True, "ceiling": False, "rounds": 9}
    return Case(chain.mnemonic, make, contenders, input="fixed operands", **options)


def chain_calls(name: str) -> list[Call]:
    """An instruction's chain in both lengths, for the profiler."""
    make = functools.partial(_operands, name)
    return [
        Call(f"op_{name}_chain_{n}", functools.partial(_loop, name, "chain", n), make)
        for n in LENGTHS
    ]


def cycles(us: Callable[[str, str], float], mnemonic: str, kind: str) -> float:
    """For one instruction on one scheduler. `us` gives the time of a case's contender."""

    def longer_by(label: str, sizes: tuple[int, int]) -> float:
        short, long = (us(mnemonic, f"{label} {size}") for size in sizes)
        return (long - short) / (sizes[1] - sizes[0])

    warps = max(KINDS[kind].threads // 32 // _SCHEDULERS, 1)
    cycle = longer_by("spin", SPINS)
    return longer_by(kind, LENGTHS) / cycle / (TRIPS * warps) if cycle > 0 else float("nan")


def loop_rows(arch: str) -> list[dict[str, Any]]:
    """What each loop holds. `code` ties a row to the machine code that it describes."""
    kernels = {kernel.name: kernel for kernel in disassemble(SOURCE.cubin(arch))}
    return [
        {"arch": arch, "mnemonic": chain.mnemonic, "kind": kind}
        | _loop_facts(kernels, name, kind)
        | {"code": loop_code(name, kind, arch)}
        for name, chain in CHAINS.items()
        for kind in KINDS
    ]


def loop_code(name: str, kind: str, arch: str) -> str:
    hashes = SOURCE.code_hashes(arch)
    return "#" + "+".join(hashes[f"op_{name}_{kind}_{length}"] for length in LENGTHS)


def _loop_facts(kernels: Mapping[str, sass.Kernel], name: str, kind: str) -> dict[str, Any]:
    """What the longer loop has more than the shorter: just that is timed.

    `own` counts the chain's instruction, and `others` names the rest but NOP, which only carries
    a stall. `stall` is for one step.
    """
    short, long = (sass.main_loop(kernels[f"op_{name}_{kind}_{n}"]).instructions for n in LENGTHS)
    mnemonic, more = CHAINS[name].mnemonic, Counter[str]()
    for sign, loop in ((-1, short), (1, long)):
        for i in loop:
            idle = i.predicate == "@!UPT"  # never true: it is the NOP of sm_80 and sm_89
            more["own" if i.matches(mnemonic) else "NOP" if idle else i.opcode] += sign
            more["stall"] += sign * (i.control.stall if i.control else 0)
    own, stall, _ = (more.pop(key, 0) for key in ("own", "stall", "NOP"))
    waits = sum(i.matches(mnemonic) and bool(i.control and i.control.holds) for i in long)
    return {
        "own": own,
        "others": " ".join(sorted(opcode for opcode, count in more.items() if count)),
        "stall": stall / (LENGTHS[1] - LENGTHS[0]),
        "scoreboard": int(waits > LENGTHS[1] // 2),
        "apart": min(_apart(kernels[f"op_{name}_{kind}_{n}"], mnemonic) for n in LENGTHS),
    }


def _apart(kernel: sass.Kernel, mnemonic: str) -> int:
    """The fewest steps from one in the loop to a later one that needs its result, or 0."""
    loop = max(sass.loops(kernel), key=lambda loop: len(loop.indices))
    own = [n for n in loop.indices if kernel.instructions[n].matches(mnemonic)]
    place, writers = {n: step for step, n in enumerate(own)}, sass.dataflow(kernel).writers
    needed = ((n, by) for n in own for each in writers[n].values() for by in each if by in place)
    return min(((place[n] - place[by] - 1) % len(own) + 1 for n, by in needed), default=0)


def _operands(name: str) -> Arrays:
    return [np.tile(np.array(CHAINS[name].operands, np.uint64), KINDS["stream"].threads)]


def _loop(name: str, kind: str, length: int, x: Any) -> list[Any]:
    threads = KINDS[kind].threads
    y = View.of(x).empty((threads,), "uint64")
    Kernel(SOURCE, f"op_{name}_{kind}_{length}").launch(1, threads, x, y, np.int32(TRIPS))
    return [y.array]


def _spin(count: int, x: Any) -> list[Any]:
    y = View.of(x).empty((32,), "uint64")
    Kernel(SOURCE, "spin").launch(1, 32, y, np.int32(count))
    return [y.array]
