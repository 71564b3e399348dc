"""The commands that make a dump of each of the book's kernels, as the guide prints them."""

import re

from warpbook.cuda import nvcc
from warpbook.records.studies import WantedDump, all_studies

_BLOCK = re.compile(r"(<!-- commands: [^\n]*-->\n).*?(<!-- end of commands -->)", re.DOTALL)


def wanted_dumps() -> list[WantedDump]:
    return [d for study in all_studies() for d in study.dumps if d.source.endswith(".cu")]


def commands(dump: WantedDump) -> list[str]:
    """For a POSIX shell at the root of a checkout, with the target in ARCH."""
    stem = dump.source.removesuffix(".cu").replace("/", "-")  # several studies have a ladder.cu
    arch = dump.archs[0] if dump.fixed else "$ARCH"
    compile_it = ["nvcc", *nvcc.arguments(f"kernels/{dump.source}", arch, f"{stem}.cubin")]
    return [
        " ".join(compile_it),
        f"cuobjdump -sass -fun {','.join(dump.kernels)} {stem}.cubin > {stem}.sass",
    ]


def filled_in(page: str) -> str:
    """A page with today's commands between its two markers."""
    block = "\n\n".join("\n".join(commands(dump)) for dump in wanted_dumps())
    return _BLOCK.sub(lambda match: f"{match[1]}```sh\n{block}\n```\n{match[2]}", page)
