"""The machine code and the constants inside a cubin, read without a disassembler."""

import hashlib
import struct
from typing import NamedTuple


class Function(NamedTuple):
    """`symbol` is the number by which nvdisasm knows it, `size` is in bytes, and `digest` is a
    hash of its name and code."""

    symbol: int
    name: str
    size: int
    digest: bytes


def kernel_code(cubin: bytes) -> dict[str, bytes]:
    """Each kernel's instruction encodings, by name."""
    found = _sections(cubin)
    return {name.removeprefix(".text."): code for name, code in found if name.startswith(".text.")}


def functions(cubin: bytes) -> list[Function] | None:
    """Those with code of their own, in the order of the file. None if it is not a sound cubin."""
    try:
        sections = dict(_sections(cubin))
        symbols = struct.iter_unpack("<I20x", sections[".symtab"])
        number = {_string(sections[".strtab"], at): n for n, (at,) in enumerate(symbols)}
        return [
            Function(number[name], name, len(code), hashlib.sha256(name.encode() + code).digest())
            for section, code in sections.items()
            if code and (name := section.removeprefix(".text.")) != section
        ]
    except (struct.error, LookupError, ValueError, OverflowError):
        return None


def constant(cubin: bytes, name: str) -> bytes:
    """The value of an `extern "C" __constant__` variable. KeyError if there is none."""
    sections = _sections(cubin)
    symbols, names = (dict(sections)[table] for table in (".symtab", ".strtab"))
    for name_at, _, _, section, offset, size in struct.iter_unpack("<IBBHQQ", symbols):
        if _string(names, name_at) == name:
            return bytes(sections[section][1][offset : offset + size])
    raise KeyError(name)


def _sections(cubin: bytes) -> list[tuple[str, bytes]]:
    """A cubin is a little-endian 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", cubin, 0x3A)
    # (name, type, flags, address, offset, size) of each section
    headers = [struct.unpack_from("<IIQQQQ", cubin, table + i * entry_size) for i in range(count)]
    names = headers[names_index][4]
    return [(_string(cubin, names + h[0]), cubin[h[4] : h[4] + h[5]]) for h in headers]


def _string(content: bytes, at: int) -> str:
    return content[at : content.index(0, at)].decode()
