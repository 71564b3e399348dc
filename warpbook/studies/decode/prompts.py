"""The chapter on prompts: what the two kernels of the linear layer execute for many tokens."""

from collections.abc import Iterator

import numpy as np

from warpbook import decode, fp4
from warpbook.cuda.arrays import View, numpy_dtype
from warpbook.decode import prefill_gpu, prefill_tilings, reference
from warpbook.emulator import EmulatedGpu

TOKENS, OUTPUTS, COLUMNS = 128, 128, 256


def both_kernels(gpu: EmulatedGpu) -> Iterator[dict[str, object]]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((TOKENS, COLUMNS)).astype(numpy_dtype("bfloat16"))
    q = fp4.quantize(rng.standard_normal((OUTPUTS, COLUMNS), np.float32), "mxfp4")
    there, w, out = gpu.array(x), decode.repack(q.to("cuda")), gpu.empty((TOKENS, OUTPUTS), x.dtype)
    values = fp4.dequantize(q)
    wanted = reference.linear(x, values)
    bound = reference.linear_bound(x, values, wanted, "bfloat16")

    def counted(kernel: str, got: np.ndarray) -> dict[str, object]:
        run = gpu.runs[-1]
        multiplies = [
            i.opcode in ("HMUL2", "HFMA2") and "BF16_V2" in i.modifiers for i in run.listing
        ]
        return {
            "kernel": kernel,
            "right": bool((abs(got.astype(float) - wanted) <= bound).all()),
            "unpacked": 64 * int(run.counts["instructions"][multiplies].sum()) / values.size,
        }

    yield counted("decode", decode.linear(there, w).get())
    tiling = prefill_tilings.on_wgmma(TOKENS, warpgroups=2)
    prefill_gpu.launch(tiling, 1, w, View.of(there), View.of(out), None)
    yield counted("prefill", out.get())
