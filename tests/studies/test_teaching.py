"""What the chapters say in prose and in diagrams is what the kernels do."""

import re

import numpy as np
import pytest

from warpbook import emulator, paths
from warpbook.cuda import nvrtc
from warpbook.decode import prefill_tilings
from warpbook.studies.hopper.pictures import descriptor_of

pytestmark = pytest.mark.compiler


def test_each_line_of_ptx_in_the_prose_is_one_that_a_kernel_compiles_to():
    files = ["gemm/sm90_gemm.cu", "gemm/sm90_ladder.cu", "gemm/tiled.cu", "basics/fragments.cu"]
    compiled = b" ".join(nvrtc.build(paths.KERNELS / file, "compute_90a", []) for file in files)
    switches = [("DIM", 64), ("FLOAT16", 0), ("CAUSAL", 0)]
    compiled += nvrtc.build(paths.KERNELS / "attention/flash.cu", "compute_90a", switches)
    switches = prefill_tilings.on_wgmma(256, 2).kernel("mxfp4", "bfloat16").source.defines
    compiled += nvrtc.build(paths.KERNELS / "decode/sm90_prefill.cu", "compute_90a", switches)
    compiled += nvrtc.build(paths.KERNELS / "attention/sm90_int8_attention.cu", "compute_90a", [])
    prose = "".join(path.read_text() for path in paths.BOOK.glob("*/*.py"))
    blocks = "".join(re.findall(r"(?ms)^# ```c\n(.*?)^# ```$", prose))
    taught = {*re.findall(r"(?m)^# ([a-z]+\.[\w.:]+)", blocks)}
    assert len(taught) > 20
    assert taught - {*re.findall(r"[\w.:]+", compiled.decode())} == set()


def test_the_drawn_descriptor_is_the_kernels(tmp_path):
    (tmp_path / "k.cu").write_text(
        '#include "swizzle.cuh"\nextern "C" __global__ void k(unsigned long long* out) {'
        " __shared__ __align__(1024) Swizzled<128, 128> tile; out[0] = shared_address(&tile);"
        " out[1] = tile.descriptor(64); out[2] = tile.at(3, 40) - tile.bytes; }"
    )
    out = np.zeros(3, np.uint64)
    emulator.launch(
        tmp_path / "k.cu", "k", 1, 1, [out], "sm_90a", 0, [f"-I{paths.KERNELS}/include"]
    )
    address, descriptor, place = out.tolist()
    assert (descriptor, place) == (descriptor_of(address + 64 * 128), 408)
