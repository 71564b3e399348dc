"""Launching a kernel, on CuPy's current device and stream."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpbook.cuda import elf, journal, maps, standin
from warpbook.cuda.compiler import Source
from warpbook.cuda.device import find_device
from warpbook.cuda.structs import Address, Argument, as_argument
from warpbook.cuda.wheels import driver_library, require
from warpbook.errors import InputError, SetupError

_launched: ContextVar[list["Kernel"] | None] = ContextVar("launched", default=None)


@dataclass(frozen=True)
class Kernel:
    """An `extern "C"` kernel in a source file. It is compiled at its first launch."""

    source: Source
    name: str

    def launch(
        self,
        blocks: int | tuple[int, int],
        threads: int,
        *arguments: Any,
        shared_bytes: int = 0,
        pdl: bool = False,
    ) -> None:
        """Arrays pass as pointers and Python integers as int64; NumPy scalars keep their type.

        `pdl` asks for a programmatic dependent launch. It is only for a kernel that calls
        `pdl_wait_and_launch_dependents`, from kernels/include/pdl.cuh.
        """
        device = find_device()
        packed = self.pack(device.arch, arguments)
        if emulated := standin.current.get():
            if blocks:
                note_launch(self)
                emulated.launch(self, blocks, threads, packed, shared_bytes)
            return
        cuda = require("cupy").cuda
        cuda.runtime.setDevice(device.index)  # which gives a new thread its context
        function = _load(self, device.index, shared_bytes)
        if blocks:
            pdl = pdl and device.capability >= (9, 0)
            launch = Launch(self, function, blocks, threads, packed, shared_bytes, pdl)
            journal.note(journal.Entry("launch", launch))
            journal.note(journal.Entry("hold", packed))
            launch.run(cuda.get_current_stream().ptr)

    def pack(self, arch: str, arguments: Sequence[Any]) -> list[Argument]:
        """InputError unless they are as many, and as large, as the cubin says."""
        packed = [as_argument(argument) for argument in arguments]
        given, wanted = [len(each.data) for each in packed], _parameter_sizes(self, arch)
        if given != wanted:
            raise InputError(f"{self.name} takes arguments of {wanted} bytes, and got {given}.")
        return packed

    def shape(self, arch: str) -> tuple[int, ...]:
        """The integers that the source keeps for its launch, in a constant named <kernel>_shape."""
        return _shape(self, arch)


class Launch:
    """A kernel and its arguments as the driver takes them. It can run again, on other arrays.

    Attributes:
        addresses: Where the arguments hold addresses, from the start of them all.
        words: All the arguments, as 64-bit words that can be written.
    """

    def __init__(
        self,
        kernel: Kernel,
        function: Any,
        blocks: int | tuple[int, int],
        threads: int,
        arguments: Sequence[Argument],
        shared_bytes: int,
        pdl: bool,
    ) -> None:
        driver = require("cuda.bindings.driver")
        self._kernel, self._driver, self._stream = kernel, driver, 0
        # Two threads can each load the module, and the cache keeps one. This keeps ours loaded.
        self._function = function
        self._config = config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY = blocks if isinstance(blocks, tuple) else (blocks, 1)
        config.gridDimZ = 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared_bytes
        if pdl:
            early, names = driver.CUlaunchAttribute(), driver.CUlaunchAttributeID
            early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1

        # Every argument starts where a tensor map could, since the driver edits those in place.
        data, starts = b"", []
        self.addresses: list[Address] = []
        for argument in arguments:
            starts.append(len(data))
            self.addresses += (  # without their arrays, which a plan must not keep alive
                x._replace(offset=x.offset + len(data), array=None) for x in argument.addresses
            )
            data += argument.data + bytes(-len(argument.data) % maps.MAP_BYTES)
        memory = maps.aligned(data)
        self._in_maps: dict[int, int] = {}
        self.words, self._base = memory.data.cast("Q"), memory.ctypes.data
        self._table = np.array(starts, np.uint64) + self._base  # a pointer to each argument
        call = map(ctypes.c_void_p, (config.getPtr(), function.ptr, self._table.ctypes.data, None))
        self._launch = functools.partial(driver_library().cuLaunchKernelEx, *call)

    def set_map_address(self, offset: int, pointer: int) -> None:
        """Turn the tensor map at this offset to another matrix, unless it points there already."""
        if self._in_maps.get(offset) != pointer:
            maps.replace_address(self._base + offset, pointer)
            self._in_maps[offset] = pointer

    def run(self, stream: int) -> None:
        """The driver copies the arguments, so they may change as soon as this returns."""
        note_launch(self._kernel)
        if stream != self._stream:
            self._config.hStream, self._stream = self._driver.CUstream(stream), stream
        if status := self._launch():
            raise require("cupy").cuda.driver.CUDADriverError(int(status))


def forget_kernels() -> None:
    """After a kernel's file has changed, so that the next launch reads it again."""
    for cached in (_module, _load, _shape, _parameter_sizes):
        cached.cache_clear()


@contextlib.contextmanager
def watch_launches() -> Iterator[list[Kernel]]:
    """Collect the kernels launched inside, so that a recording can name the code it measured."""
    seen: list[Kernel] = []
    token = _launched.set(seen)
    try:
        yield seen
    finally:
        _launched.reset(token)


def note_launch(kernel: Kernel) -> None:
    if (seen := _launched.get()) is not None and kernel not in seen:
        seen.append(kernel)


@functools.cache
def _parameter_sizes(kernel: Kernel, arch: str) -> list[int]:
    if kernel.name not in kernel.source.code_hashes(arch):
        raise InputError(f"{kernel.source.file} has no kernel named {kernel.name!r}.")
    return [each.size for each in elf.parameters(elf.data(kernel.source.cubin(arch)), kernel.name)]


@functools.cache
def _shape(kernel: Kernel, arch: str) -> tuple[int, ...]:
    stored = elf.constant(kernel.source.cubin(arch), f"{kernel.name}_shape")
    return tuple(np.frombuffer(stored, np.int32).tolist())


@functools.cache
def _module(source: Source, device: int) -> Any:
    module = require("cupy").cuda.function.Module()
    module.load(source.cubin(find_device(device).arch))
    return module


@functools.cache
def _load(kernel: Kernel, device: int, shared_bytes: int) -> Any:
    if shared_bytes > find_device(device).shared_bytes:
        raise SetupError(
            f"It needs {shared_bytes >> 10} KB of shared memory, more than this GPU has."
        )
    function = _module(kernel.source, device).get_function(kernel.name)
    driver = require("cupy").cuda.driver
    limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    if shared_bytes > driver.funcGetAttribute(limit, function.ptr):
        driver.funcSetAttribute(function.ptr, limit, shared_bytes)
    return function
