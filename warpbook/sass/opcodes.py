"""What each opcode and modifier does, from opcodes.toml and modifiers.toml."""

import functools
import re
import tomllib
from importlib import resources
from typing import Any, NamedTuple


class Opcode(NamedTuple):
    """`stated` follows NVIDIA's documentation, and `inferred` goes beyond it."""

    group: str
    stated: str
    inferred: str = ""

    @property
    def meaning(self) -> str:
        return f"{self.stated} {self.inferred}".strip()


UNKNOWN = Opcode("other", "Not yet described.")


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _parts(meaning: str) -> tuple[str, str]:
    first, stop, rest = meaning.partition(". ")
    return first + stop.strip(), rest


_GROUPS = _load("opcodes.toml")
_INFERRED, _TWINS = _GROUPS.pop("inferred"), _GROUPS.pop("twins")

OPCODES = {
    opcode: Opcode(group, "", meaning) if opcode in _INFERRED else Opcode(group, *_parts(meaning))
    for group, entries in _GROUPS.items()
    for opcode, meaning in entries.items()
}


def describe(opcode: str) -> Opcode:
    if opcode in OPCODES:
        return OPCODES[opcode]
    if twin := OPCODES.get(opcode.removeprefix("U")):
        difference = "Done once for the warp, on uniform registers."
    elif twin := OPCODES.get(re.sub(r"_?32I$", "", opcode)):
        difference = "One operand is a 32-bit constant."
    else:
        return UNKNOWN
    if opcode in _TWINS:
        return twin._replace(stated=f"{twin.stated} {difference}")
    return Opcode(twin.group, "", f"{twin.meaning} {difference}")


def describe_modifier(opcode: str, modifier: str) -> str:
    """What it means on this opcode, as far as that is inferred; or nothing."""
    if opcode.endswith("MMA") and re.fullmatch(r"\d{1,3}x\d{1,3}x\d{1,3}", modifier):
        return "the shape m{}n{}k{}".format(*modifier.split("x"))
    meanings = _modifiers()
    return meanings.get((opcode, modifier)) or meanings.get(
        (opcode.removeprefix("U"), modifier), ""
    )


@functools.cache
def _modifiers() -> dict[tuple[str, str], str]:
    return {
        (opcode, modifier): meaning
        for opcodes, entries in _load("modifiers.toml").items()
        for opcode in opcodes.split()
        for modifier, meaning in entries.items()
    }
