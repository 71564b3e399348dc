"""The cubins inside a library, found without unpacking them.

cuobjdump unpacks every cubin of a file before it prints a line, which for a large library takes
gigabytes. Given one cubin at a time, it needs only the room for that one.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

MAGIC = b"\x50\xed\x55\xba"

_CONTAINER = struct.Struct("<4sHHQ")  # magic, version, size of this header, size of its entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, sizes of header and payload, SM number, flags
_SECTION = struct.Struct("<I20xQQ")  # name, offset, size
_CUBIN = 2
_FOR_A_FAMILY = 1 << 21
_FATBINS = b".nv_fatbin\0"


@dataclass(frozen=True)
class Image:
    """Where one cubin lies in its file, with its header.

    Attributes:
        sm: 90 for sm_90 and for sm_90a.
        family: Whether its target ends in f, which the cubin itself does not say.
    """

    sm: int
    family: bool
    offset: int
    size: int

    def alone(self, file: BinaryIO) -> bytes:
        """A fatbin of this cubin and nothing else."""
        file.seek(self.offset)
        return _CONTAINER.pack(MAGIC, 1, _CONTAINER.size, self.size) + file.read(self.size)


def images(file: BinaryIO) -> list[Image]:
    """Those of a fatbin or a 64-bit ELF file. Of any other file, or a damaged one, none."""
    try:
        return list(_walk(file, *_extent(file)))
    except (struct.error, ValueError, OverflowError, OSError):
        return []


def _extent(file: BinaryIO) -> tuple[int, int]:
    head, length = _read(file, 0, 64), file.seek(0, 2)
    if head.startswith(MAGIC):
        return 0, length
    if head.startswith(b"\x7fELF\x02\x01"):
        table, step, count, names = struct.unpack_from("<Q10xHHH", head, 0x28)
        places = (table + n * step for n in range(count))
        sections = [_SECTION.unpack(_read(file, at, _SECTION.size)) for at in places]
        for name, offset, size in sections if names < count else ():
            named = _read(file, sections[names][1] + name, len(_FATBINS))
            if named == _FATBINS and offset + size <= length:
                return offset, offset + size
    return 0, 0


def _walk(file: BinaryIO, at: int, end: int) -> Iterator[Image]:
    while at < end:
        magic, version, header, size = _CONTAINER.unpack(_read(file, at, _CONTAINER.size))
        at, last = at + header, at + header + size
        if (magic, version, header) != (MAGIC, 1, _CONTAINER.size) or last > end:
            raise ValueError("not a fatbin of the known kind")
        while at < last:
            kind, header, size, sm, flags = _ENTRY.unpack(_read(file, at, _ENTRY.size))
            if header < _ENTRY.size or at + header + size > last:
                raise ValueError("an entry that does not fit")
            if kind == _CUBIN:
                yield Image(sm, bool(flags & _FOR_A_FAMILY), at, header + size)
            at += header + size
        at += -at % 8


def _read(file: BinaryIO, at: int, size: int) -> bytes:
    file.seek(at)
    return file.read(size)
