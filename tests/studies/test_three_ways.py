import numpy as np
import pytest

from warpbook.cuda import find_device
from warpbook.studies.hopper.from_python import timed


@pytest.mark.gpu
@pytest.mark.emulated("sm_90a")
def test_the_hosts_side_in_cuda_gives_every_value(gpu):
    if find_device().capability != (9, 0):
        pytest.skip("This GPU lacks the instructions.")
    a, b = (np.random.default_rng(n).integers(-4, 5, (n, 256)).astype("f2") for n in (128, 192))
    assert (gpu.get(*timed.copy_in_cuda(gpu.put(a))) == a).all()
    product = gpu.get(*timed.gemm_in_cuda(gpu.put(a), gpu.put(b)))
    assert (product == a.astype("f4") @ b.astype("f4").T).all()
