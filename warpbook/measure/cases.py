"""What a chapter hands to the harness."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]
# With less, loads that ask not to be kept look faster than they are: see book/decode/rules.py.
STREAMING = 32


@dataclass(frozen=True)
class Near:
    """An output of type `dtype`, each element of which must lie within `bound` of `value`.

    `bound` is broadcast to the shape of `value`.
    """

    value: NDArray[Any]
    bound: NDArray[Any]
    dtype: str


Outputs = Sequence[NDArray[Any] | Near]
Answers = Outputs | Mapping[str, Outputs]


@dataclass(frozen=True)
class Contender:
    """One way to compute a case.

    Attributes:
        run: Takes the case's inputs on the GPU, and returns its outputs as GPU arrays.
        needs: The peer packages that it uses. With "torch" among them, inputs are PyTorch's.
        configs: Keyword arguments for `run`. Each is checked and timed, and the fastest competes.
            One that raises SetupError is left out, as is one of a peer that raises anything.
        min_capability: The oldest GPU that can run it.
        max_capability: The newest.
        answer: Which of the case's answers it must give, if the case has several.
        prepare: Turns each set of CuPy's inputs into what `run` takes, once and untimed. It is for
            work that a user does once too, such as repacking weights.
    """

    name: str
    run: Callable[..., Sequence[Any]]
    _: KW_ONLY
    needs: tuple[str, ...] = ()
    configs: Sequence[Mapping[str, Any]] = ({},)
    min_capability: tuple[int, int] = (8, 0)
    max_capability: tuple[int, int] = (99, 9)
    answer: str = ""
    prepare: Callable[..., Sequence[Any]] | None = None


# For a contender whose code is for sm_90a, which no later card runs.
ONLY_HOPPER: dict[str, Any] = {"min_capability": (9, 0), "max_capability": (9, 0)}


@dataclass(frozen=True)
class Case:
    """One problem, at one size, and those who compete on it.

    Attributes:
        make: Returns fresh inputs and the outputs that they must give, in NumPy. Contenders
            that round differently have an answer each, by name. It is called only on a GPU.
        input: The inputs' distribution, in words.
        cold: Time single launches after flushing L2, in place of a graph that rotates past it.
        wall: Time plain calls by the host's clock, so that Python and launching count. Inputs do
            not rotate, so they must be larger than L2, or too small to matter.
        calls: With `wall`, how many calls in a row make one timing.
        ceiling: Also time `read`, over as many bytes as the inputs and outputs hold.
        pdl: Some contenders use programmatic dependent launch, so `read` may too.
        rounds: How often each contender is timed. Slow kernels need fewer.
        small_outputs: Only the inputs need to rotate past L2, since the outputs are tiny.
        rotation: How many times the L2 the rotating buffers come to, if memory allows. Twice is
            enough for plain loads, and `STREAMING` is for those that ask not to be kept.
        operations: Its multiplications and additions, where a chapter gives a rate.
        live: If false, its recordings are shown, and it is not measured here.
    """

    name: str
    make: Callable[[], tuple[Arrays, Answers]]
    contenders: Sequence[Contender]
    _: KW_ONLY
    input: str
    cold: bool = False
    wall: bool = False
    calls: int = 1
    ceiling: bool = True
    pdl: bool = False
    rounds: int = 21
    small_outputs: bool = False
    rotation: int = 2
    operations: float = 0
    live: bool = True
