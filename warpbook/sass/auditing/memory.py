"""The rules about memory: spills, narrow accesses, and loads that nothing hides."""

import re
from collections import defaultdict
from collections.abc import Iterator

from warpbook.sass.auditing.survey import Hit, Survey, leaves
from warpbook.sass.model import Instruction

AT_ONCE = 16  # instructions from a load to its use; the load takes hundreds of cycles
LEAST_IN_TURN = 3  # outside loops. One load that leads to the others is everyday code

_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}
_ADDRESS = re.compile(r"\[([^\[\]]*?)(?:\+(-?0x[0-9a-f]+))?\]$")
_FRAME = re.compile(r"\[R1(?:\+-?0x[0-9a-f]+)?\]")
_BULK = ("UTMALDG", "UBLKCP")


def spills(survey: Survey) -> Iterator[Hit]:
    """nvdisasm marks a spill. Else R1 is the stack pointer, and any other address is computed."""
    code = survey.code
    if not (places := survey.find("STL", "LDL")):
        return
    marked = {n for n in places if "SpillRefill" in code[n].text}
    arguments = {  # printf takes its arguments in local memory. The call is a finding already
        n
        for block in survey.blocks
        if code[block.end - 1].matches("CALL.ABS")
        for n in range(block.start, block.end)
        if code[n].opcode == "STL"
    }
    others = [n for n in places if n not in marked and n not in arguments]
    indexed = not all(_FRAME.search(code[n].text) for n in others)
    message = (
        "an array in local memory, indexed at run time"
        if indexed
        else "spilled registers, or values whose address is taken"
    )
    yield from (Hit("spilled registers", n, survey.first_use(n)) for n in marked)
    yield from (Hit(message, n, survey.first_use(n)) for n in others)


def narrow_accesses(survey: Survey) -> Iterator[Hit]:
    code, adjacent = survey.code, set()
    for run in _adjacent_runs(survey):
        size = _size(code[run[0]])
        if len(run) >= 4 or len(run) * size >= 16:
            adjacent.update(run)
            verb = "loads" if code[run[0]].opcode == "LDG" else "stores"
            message = f"{8 * size}-bit {verb} of adjacent addresses, which wider ones could cover"
            yield from (Hit(message, n, survey.first_use(n)) for n in run)

    loads = _plain(survey, "LDG", "LDGSTS")
    widest = max((_size(code[n]) for n in loads), default=0)
    if widest <= 4 and not survey.find(*_BULK):
        message = f"no global load of this kernel is wider than {8 * widest} bits"
        for n in loads:
            if n not in adjacent and (widest < 4 or survey.depth(n)):
                yield Hit(message, n, survey.first_use(n))


def exposed_loads(survey: Survey) -> Iterator[Hit]:
    """A load that is used at once, while the warp has no other load in flight."""
    code, loads, lone = survey.code, _plain(survey, "LDG"), []
    busy_until = -1
    for n, following in zip(loads, [*loads[1:], len(code)], strict=False):
        use = survey.first_use(n)
        alone = n >= busy_until
        busy_until = max(busy_until, use[0] if use else _straight_end(survey, n))
        if alone and use and use[0] <= min(following, n + AT_ONCE):
            same_trip = survey.loop_of[use[0]] is survey.loop_of[n]
            if same_trip and not _is_prefetched_beside(survey, n, loads):
                lone.append((n, use))
    enough = sum(not survey.depth(n) for n, _ in lone) >= LEAST_IN_TURN
    for n, use in lone:
        if enough or survey.depth(n):
            yield Hit("a load is used at once, with no other load in flight", n, use)


def _straight_end(survey: Survey, load: int) -> int:
    """A load whose use is not in sight stays in flight until the code jumps away."""
    ends = (n for n in range(load, len(survey.code)) if leaves(survey.code[n]))
    loop = survey.loop_of[load]
    return loop.indices[-1] if loop else next(ends, len(survey.code))


def _is_prefetched_beside(survey: Survey, load: int, loads: list[int]) -> bool:
    """Whether its loop has a later load for the next trip, which is in flight at the top."""
    loop = survey.loop_of[load]
    later = (n for n in loads if loop and n > load and survey.loop_of[n] is loop)
    return any(
        not (use := survey.first_use(n)) or survey.loop_of[use[0]] is not loop for n in later
    )


def _adjacent_runs(survey: Survey) -> Iterator[list[int]]:
    """Accesses in one block, under one guard, from one value of an address register."""
    code = survey.code
    narrow = {n for n in _plain(survey, "LDG", "STG") if _size(code[n]) < 16}
    for block in survey.blocks:
        if len(inside := sorted(narrow.intersection(range(block.start, block.end)))) < 2:
            continue
        written: dict[str, int] = {}
        groups: dict[object, dict[int, int]] = defaultdict(dict)
        for n in range(inside[0], inside[-1] + 1):
            instruction = code[n]
            addresses = map(_ADDRESS.search, instruction.operands) if n in narrow else ()
            if address := next(filter(None, addresses), None):
                names = re.findall(r"U?[RP]\d+", f"{address[1]} {instruction.predicate}")
                values = tuple(written.get(name) for name in names)
                key = instruction.mnemonic, instruction.predicate, address[1], values
                groups[key].setdefault(int(address[2] or "0", 16), n)
            written |= dict.fromkeys(survey.access(n).writes, n)
        for group in groups.values():
            run: list[int] = []
            for offset, n in sorted(group.items()):
                run.append(n)
                if offset + _size(code[n]) not in group:
                    yield run
                    run = []


def _plain(survey: Survey, *opcodes: str) -> list[int]:
    """Without volatile accesses, which may be neither moved nor merged."""
    return [n for n in survey.find(*opcodes) if not survey.code[n].matches(".STRONG.SYS")]


def _size(instruction: Instruction) -> int:
    return next((_BYTES[m] for m in instruction.modifiers if m in _BYTES), 4)
