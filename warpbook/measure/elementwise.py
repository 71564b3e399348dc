"""The simplest contender: a kernel that fills one output with the shape of its first input."""

from typing import Any

from warpbook.cuda import Kernel, Source
from warpbook.cuda.arrays import View
from warpbook.errors import InputError
from warpbook.measure.cases import Contender

THREADS = 256


def elementwise(
    name: str, file: str, kernel: str, *scalars: Any, per_thread: int = 1, min_sm: int = 75
) -> Contender:
    """It launches `kernel(*inputs, output, *scalars)` in thread blocks of 256."""

    def run(*inputs: Any) -> list[Any]:
        first = View.of(inputs[0])
        blocks, left_over = divmod(first.size, THREADS * per_thread)
        if left_over:
            raise InputError(
                f"{kernel} takes a multiple of {THREADS * per_thread} values, not {first.size}."
            )
        output = first.empty(first.shape, first.dtype)
        Kernel(Source(file), kernel).launch(blocks, THREADS, *inputs, output, *scalars)
        return [output.array]

    return Contender(name, run, min_capability=divmod(min_sm, 10))
