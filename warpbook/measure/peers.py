"""The packages of other people's kernels, which are optional, and imported late."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from warpbook.cuda.wheels import installed
from warpbook.errors import SetupError

PACKAGES = {
    "torch": "torch",
    "triton": "triton",
    "cublas": "nvidia-cublas",
    "cudnn-frontend": "nvidia-cudnn-frontend",
    "cusolver": "nvidia-cusolver",
    "cutlass": "nvidia-cutlass",
    "flashinfer": "flashinfer-python",
    "humming": "humming-kernels",
}
REMEDY = "Install the extra for peers: `pip install '.[peers]'` in a checkout."


def installed_version(name: str) -> str | None:
    """The peer's version, found without importing it."""
    package = PACKAGES.get(name, name)
    return installed(package) or installed(f"{package}-cu12")


def versions(needs: Sequence[str]) -> str:
    """Such as "torch 2.11.0, triton 3.6.0", or a SetupError if one of them cannot run here."""
    if missing := [name for name in needs if installed_version(name) is None]:
        raise SetupError(f"It needs {' and '.join(missing)}. {REMEDY}")
    if "torch" in needs and not import_module("torch").cuda.is_available():
        raise SetupError("This PyTorch cannot use the GPU: install a build of it for CUDA.")
    return ", ".join(f"{name} {installed_version(name)}" for name in needs)


def late(module: str, function: str) -> Callable[..., Any]:
    """A function of a module that is imported at the first call."""

    def run(*inputs: Any, **config: Any) -> Any:
        return getattr(import_module(module), function)(*inputs, **config)

    return run
