"""An emulated GPU, on which the library's own functions run through their own launch code."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpbook.cuda import Device, Kernel, standin
from warpbook.cuda.structs import Argument
from warpbook.emulator.arguments import bytes_at, memory_of
from warpbook.emulator.driver import Launch
from warpbook.emulator.machine import LIMIT, Machine
from warpbook.emulator.memory import Region
from warpbook.emulator.program import find_target, from_cubin
from warpbook.emulator.results import Run
from warpbook.emulator.tensor_maps import TensorMap
from warpbook.errors import SetupError

_ALIGNMENT, _UNWRITTEN = 512, 0xFF
_DLPACK_CUDA = 2


class Array(np.ndarray[Any, Any]):
    """A NumPy array that the library takes for one on the GPU."""

    def __dlpack_device__(self) -> Any:
        return _DLPACK_CUDA, 0

    def get(self) -> Any:
        """A copy for the CPU, as CuPy's method of this name gives."""
        return np.array(self)


class EmulatedGpu:
    """What `gpu` gives.

    Attributes:
        runs: One for each kernel that was launched, in order.
    """

    def __init__(self, arch: str) -> None:
        target = find_target(arch)
        self.device = Device(
            name=f"emulated {arch}",
            capability=target.capability,
            driver="none",
            memory_bytes=0,
            l2_bytes=0,
            multiprocessors=target.multiprocessors,
            shared_bytes=target.shared_bytes,
        )
        self.runs: list[Run] = []

    def array(self, host: Any) -> Any:
        """A copy of a NumPy array, on this GPU."""
        copy = self.empty(np.shape(host), np.asarray(host).dtype)
        copy[...] = host
        return copy

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """Aligned as a GPU's, and full of NaN, so that what no kernel wrote shows."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        room = np.full(size + 2 * _ALIGNMENT, _UNWRITTEN, np.uint8)
        return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape).view(Array)

    def __getattr__(self, name: str) -> Any:
        """As CuPy, it has NumPy's functions, which leave their results on this GPU."""
        function = getattr(np, name)
        return lambda *arguments: self.array(function(*arguments))

    def tensor_map(self, matrix: Any, box_rows: int, box_bytes: int, swizzled: bool) -> bytes:
        """Of a matrix as rows of bytes. A swizzle is as wide as the box."""
        rows = matrix.view(np.uint8)
        return TensorMap(rows, (box_rows, box_bytes), box_bytes * swizzled).encode(rows.ctypes.data)

    def launch(
        self,
        kernel: Kernel,
        blocks: int | tuple[int, int],
        threads: int,
        arguments: Sequence[Argument],
        shared: int,
    ) -> None:
        """The kernel knows each array by its address on the host."""
        if shared > self.device.shared_bytes:
            raise SetupError(
                f"It needs {shared >> 10} KB of shared memory, more than this GPU has."
            )
        program = from_cubin(kernel.source.cubin(self.device.arch), kernel.name)
        arrays = [x.array for each in arguments for x in each.addresses if x.array is not None]
        data = [argument.data for argument in arguments]
        grid = (*blocks, 1) if isinstance(blocks, tuple) else (blocks, 1, 1)
        launch = Launch(program, grid, (threads, 1, 1), data, _regions(arrays), shared)
        self.runs.append(Machine(launch, LIMIT, races=True, trace=None).run())


@contextlib.contextmanager
def gpu(arch: str) -> Iterator[EmulatedGpu]:
    """Inside, what its `array` makes is a GPU array to every function, and kernels are emulated."""
    token = standin.current.set(emulated := EmulatedGpu(arch))
    try:
        yield emulated
    finally:
        standin.current.reset(token)


def _regions(arrays: Sequence[Any]) -> list[Region]:
    """Views that overlap become one region."""
    spans: list[tuple[int, int, str]] = []
    for low, size, name in sorted(_span(array) for array in arrays if array.size):
        if spans and low < sum(spans[-1][:2]):
            start, length, name = spans.pop()
            low, size = start, max(length, low + size - start)
        spans.append((low, size, name))
    return [Region(name, low, bytes_at(low, size)) for low, size, name in spans]


def _span(array: Any) -> tuple[int, int, str]:
    low, data = memory_of(array)
    return low, len(data), f"the array {array.dtype}{list(array.shape)}"
