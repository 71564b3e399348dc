"""cuSOLVER at its best. It has no batched QR, so the matrices go to many streams, in one graph."""

import ctypes
from ctypes import byref, c_int, c_void_p
from typing import Any

from warpbook.cuda.wheels import require

_STREAMS = 32


class Batch:
    """It owns the outputs. Transposing the input to LAPACK's order is done once, and not timed."""

    def __init__(self, matrices: Any) -> None:
        cupy, (count, n, _) = require("cupy"), matrices.shape
        found = require("cuda.pathfinder").load_nvidia_dynamic_lib("cusolver")
        self._library, self._main = ctypes.CDLL(found.abs_path), cupy.cuda.get_current_stream()
        self._given = cupy.ascontiguousarray(matrices.swapaxes(1, 2))
        self._a, self._taus = self._given.copy(), cupy.empty((count, n), "float32")
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(_STREAMS)]
        self._handles, size = [c_void_p() for _ in self._streams], c_int()
        for handle, stream in zip(self._handles, self._streams, strict=True):
            self._call("Create", byref(handle))
            self._call("SetStream", handle, c_void_p(stream.ptr))
        self._call("Sgeqrf_bufferSize", handle, n, n, _address(self._a), n, byref(size))
        self._work = [cupy.empty(size.value, "float32") for _ in self._streams]
        self._infos = cupy.empty((count, 1), "int32")
        self._launch()  # a capture cannot load kernels
        self._main.begin_capture()
        try:
            self._launch()
        finally:
            self._graph = self._main.end_capture()

    def geqrf(self) -> list[Any]:
        self._graph.launch(self._main)
        return [self._a.swapaxes(1, 2), self._taus]

    def __del__(self) -> None:
        for handle in getattr(self, "_handles", ()):
            self._library.cusolverDnDestroy(handle)

    def _launch(self) -> None:
        self._a[...] = self._given  # it factors in place
        copied, n = self._main.record(), self._a.shape[1]
        for first, (handle, stream, work) in enumerate(
            zip(self._handles, self._streams, self._work, strict=True)
        ):
            stream.wait_event(copied)
            for index in range(first, len(self._a), _STREAMS):
                a, taus, info = (_address(x[index]) for x in (self._a, self._taus, self._infos))
                self._call("Sgeqrf", handle, n, n, a, n, taus, _address(work), work.size, info)
            self._main.wait_event(stream.record())

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"cusolverDn{name}")(*arguments):
            raise RuntimeError(f"cusolverDn{name} returned {status}.")


def _address(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)
