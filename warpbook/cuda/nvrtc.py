"""CUDA C++ to a cubin, through NVRTC."""

import ctypes
import functools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warpbook import paths
from warpbook.cuda.wheels import require
from warpbook.errors import InputError, SetupError

FLAGS = "--std=c++17 -lineinfo"


@functools.cache
def version() -> str:
    """Such as "nvrtc 13.0.88". The API stops at 13.0, but PTX carries the whole number."""
    require("cuda.core")
    try:
        empty = _ptx(b"__global__ void empty() {}", "empty.cu", "sm_80")
    except RuntimeError as error:
        raise SetupError(
            "NVRTC cannot be loaded. Install it with `pip install 'cuda-toolkit[nvrtc]==13.0.*'`."
        ) from error
    return "nvrtc {}".format(re.findall(r"V(\d+\.\d+\.\d+)", empty)[0])


def build(
    path: Path, arch: str, defines: Sequence[tuple[str, int]], library: Path | None = None
) -> bytes:
    """`library` is a folder of others' headers, whose functions all count as the device's."""
    core = _binding("cuda.core")
    options = core.ProgramOptions(
        name=str(path),
        arch=arch,
        std="c++17",
        lineinfo=True,
        include_path=[str(paths.KERNELS / "include"), *_cuda_headers()]
        + ([str(library)] if library else []),
        device_as_default_execution_space=True if library else None,
        define_macro=[(name, str(value)) for name, value in defines] or None,
    )
    try:
        text = path.read_text("utf-8-sig", errors="replace")
        return bytes(core.Program(text, "c++", options).compile("cubin").code)
    except Exception as error:  # cuda-core does not export the class of its compile errors
        if 'cannot open source file "crt/' in str(error):
            raise SetupError(
                "WMMA needs CUDA's crt headers: `pip install 'cuda-toolkit[crt]==13.0.*'`."
            ) from error
        raise InputError(f"{path.name} does not compile for {arch}: {error}") from error


def ptx(path: Path, arch: str) -> str:
    """The PTX of a file that includes nothing. cuda-core would ask a driver before giving it."""
    return _ptx(path.read_bytes(), path.name, arch)


def _ptx(code: bytes, name: str, arch: str) -> str:
    nvrtc = _binding("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(code, name.encode(), 0, [], [])
    try:
        options = [b"--std=c++17", f"-arch={arch.replace('sm_', 'compute_')}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            raise InputError(
                f"{name} does not compile to PTX for {arch}. It must have no #include."
            )
        text = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
        nvrtc.nvrtcGetPTX(program, text)
        return str(text.rstrip(b"\0").decode())
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _binding(module: str) -> Any:
    """WARPBOOK_NVRTC names another release's library. The bindings take one that is loaded."""
    if library := os.environ.get("WARPBOOK_NVRTC"):
        try:
            ctypes.CDLL(library).nvrtcVersion  # noqa: B018  (any other library would be ignored)
        except (OSError, AttributeError) as error:
            raise SetupError(f"WARPBOOK_NVRTC names no NVRTC library: {error}.") from error
    return require(module)


@functools.cache
def _cuda_headers() -> list[str]:
    """For WMMA, and for a reader's kernels."""
    find = require("cuda.pathfinder").find_nvidia_header_directory
    folders = [folder for name in ("cudart", "cccl") if (folder := find(name))]
    # PyTorch's wheels bring mma.h, but not the crt/ that it includes. A toolkit has that.
    if nvcc := shutil.which("nvcc"):
        folders.append(str(Path(nvcc).resolve().parents[1] / "include"))
    return folders
