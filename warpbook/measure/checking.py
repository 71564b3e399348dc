"""Holding a contender's outputs against the right ones, on the GPU, element by element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpbook.cuda.arrays import View, numpy_dtype, upload
from warpbook.measure.cases import Near


class WrongResultError(Exception):
    """A contender's output is not the reference's."""


class Exactly:
    """The same bits. The poison is their inverse, so that an unwritten element must differ."""

    def __init__(self, right: NDArray[Any]) -> None:
        self.shape, self.dtype = right.shape, right.dtype.name
        self._bits = View.of(upload(right)).bits()

    def poison(self, output: Any) -> None:
        View.of(output).bits()[...] = ~self._bits

    def judge(self, output: Any) -> None:
        if wrong := int((View.of(output).bits() != self._bits).sum()):
            raise WrongResultError(f"{wrong} of {self._bits.size} values differ from the reference")


class Within:
    """Floats within a bound. The poison is NaN, which never passes."""

    def __init__(self, right: Near) -> None:
        self.shape, self.dtype = right.value.shape, right.dtype
        self._value, self._bound = (
            upload(np.asarray(x, np.float32)) for x in (right.value, right.bound)
        )

    def poison(self, output: Any) -> None:
        bits = View.of(output).bits()
        bits[...] = np.iinfo(bits.dtype).max

    def judge(self, output: Any) -> None:
        bits = View.of(output).bits().copy()
        if self.dtype == "bfloat16":
            values = (bits.astype(np.uint32) << 16).view(np.float32)
        elif self.dtype == "float8_e4m3fn":
            codes = np.arange(256, dtype=np.uint8).view(numpy_dtype(self.dtype))
            values = upload(codes.astype(np.float32))[bits]
        else:
            values = bits.view(self.dtype)
        if wrong := values.size - int((abs(values - self._value) <= self._bound).sum()):
            raise WrongResultError(f"{wrong} of {values.size} values lie outside their bound")


Expected = Exactly | Within


def expect(right: NDArray[Any] | Near) -> Expected:
    return Within(right) if isinstance(right, Near) else Exactly(right)


def size_of(right: NDArray[Any] | Near) -> int:
    return (right.value if isinstance(right, Near) else right).size * numpy_dtype(
        right.dtype
    ).itemsize


def check_shapes(outputs: Sequence[Any], expected: Sequence[Expected]) -> None:
    sides: list[Sequence[Expected | View]] = [[View.of(x) for x in outputs], expected]
    got, wanted = ([f"{x.dtype}{list(x.shape)}" for x in side] for side in sides)
    if got != wanted:
        raise WrongResultError(f"it returns {got}, not {wanted}")
