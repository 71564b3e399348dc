"""The kernels that the library launches pass its own audit, but for what is listed here."""

from fnmatch import fnmatch

import pytest

from warpbook import sass
from warpbook.cuda import Device, Source
from warpbook.cuda.disassemble import disassemble
from warpbook.decode import experts_gpu, linear_gpu, prefill_tilings
from warpbook.fp4 import gpu
from warpbook.gemm import sm90, tiles

H100 = Device("NVIDIA H100", (9, 0), "580.1", 80 << 30, 50 << 20, 0, 132, 227 << 10)
HEADS = (("DIM", 128), ("FLOAT16", 1), ("NVFP4", 1))

EXACT = "it divides as NumPy does, to give the reference's very bits"
ANY_VIEW = "the fallback for any view, which finds each element from its strides"
ONCE = "it converts weights once, when they are loaded"
SMALL = "a step of decode on one token's few values"
ACCEPTED = {
    "*_strided": ("slow-math", ANY_VIEW),
    "copy_rows_[12]": ("narrow-access", "the fallback for rows that are not aligned"),
    "quantize_nvfp4_*": ("slow-math", EXACT),
    "tensor_scale_*": ("slow-math", EXACT),
    "cache_append": ("slow-math", EXACT),
    "dynamic_append": ("slow-math", EXACT),
    "fp4_pack": ("slow-math", EXACT),
    "to_gguf": ("narrow-access", "GGUF's blocks of 17 bytes are not aligned"),
    "from_gguf": ("slow-math", ANY_VIEW),
    "swizzle_scales": ("slow-math", ANY_VIEW),
    "scale_extremes": ("slow-math narrow-access exposed-load", ONCE),
    "rescale": ("slow-math", ONCE),
    "cache_join": ("narrow-access", "a thread joins one channel"),
    "dynamic_join": ("narrow-access", "a thread joins one channel"),
    "add_and_norm": ("exposed-load", "up to a width of 4,096 its loops make one trip"),
    "reorder_k": ("slow-math", "one division finds a thread block's row"),
    "gate": ("narrow-access", SMALL),
    "embed": ("slow-math", SMALL),
}
# For SM120 they have none. Elsewhere, widening the operands needs more registers than there are.
# The kernel on wgmma reloads one address in the loops of a window's edge and of the exact tiles.
SPILLS = {(name, "sm_90a") for name in ("fp4_attention", "fp8_attention", "sm90_fp8_attention")}


def linear(m, n):
    switches = linear_gpu.Tuning.choose(H100, m, n).switches(m, "nvfp4", "bfloat16")
    return Source("decode/linear.cu", switches)


FILES = """quantization/tensor_scale quantization/dequantize quantization/rearrange
quantization/to_nvfp4 copies/rows gemm/int8 decode/append decode/attention decode/layer
decode/dynamic_append decode/dynamic_attention quantization/search decode/sort_pairs
decode/prefill decode/reorder_k gemm/sum_parts"""
ATTENTION = Source("attention/fp4_attention.cu", HEADS)
EIGHT_EXPERTS = linear_gpu.Tuning.choose(H100, 1, 8 * 1536, experts_gpu.CHOICES)
SHIPPED = [
    gpu.Tuning().source(),
    *(tiles.choose(H100, m, 4096).kernel(()).source for m in (1, 4096)),
    linear(1, 28672),
    linear(32, 4096),
    Source("decode/experts.cu", EIGHT_EXPERTS.switches(1, "nvfp4", "bfloat16")),
    Source("attention/fp4_prepass.cu", HEADS),
    ATTENTION,
    sm90.Tiling().kernel(()).source,
    tiles.choose(H100, 4096, 4096).kernel((("MN_MAJOR_B", 1),)).source,
    prefill_tilings.choose(H100, 2048, 4096, 4096)[0].kernel("nvfp4", "bfloat16").source,
    *(
        Source(f"attention/{file}.cu", (("FP8", 1),))
        for file in ("fp8_prepass", "sm90_fp8_attention", "fp8_attention")
    ),
    *(Source(f"{file}.cu") for file in FILES.split()),
]


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("source", "arch"),
    [*((source, "sm_90a") for source in SHIPPED), (ATTENTION, "sm_120a")],
    ids=lambda each: getattr(each, "file", each),
)
def test_a_shipped_kernel_has_only_the_findings_that_we_accept(source, arch):
    found, accepted = {}, {}
    for kernel in disassemble(source.cubin(arch)):
        found[kernel.name] = {finding.rule for finding in sass.audit(kernel).findings}
        listed = (rules for name, (rules, _) in ACCEPTED.items() if fnmatch(kernel.name, name))
        accepted[kernel.name] = {*" ".join(listed).split()}
        accepted[kernel.name] |= {"spill"} if (kernel.name, arch) in SPILLS else set()
    assert found == accepted, "Fix a new finding or give its reason; strike out one that is gone."
