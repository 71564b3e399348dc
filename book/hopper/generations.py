# %% [markdown]
# # Three generations

# %% tags=["parameters"]
side = 4096  # M, N and K

# %% tags=["hide-input"]
import functools

from warpbook.cuda import Kernel, Source
from warpbook.gemm import hopper
from warpbook.measure import Contender
from warpbook.measure.multiplying import gemm_case
from warpbook.measure.peers import gemm as peers
from warpbook.notebook import Chapter

chapter = Chapter("hopper")

# %%
GENERATIONS = {  # the file, the kernel, and the GPU that runs it
    "mma.sync": ("hopper/ladder.cu", "hopper_tma", (9, 0)),
    "wgmma": ("hopper/ladder.cu", "hopper_specialised", (9, 0)),
    "tcgen05": ("hopper/blackwell.cu", "blackwell_gemm", (10, 0)),
}
contenders = [
    Contender(
        name,
        functools.partial(hopper.product, Kernel(Source(file), kernel), "float16"),
        min_capability=capability,
        max_capability=capability,
    )
    for name, (file, kernel, capability) in GENERATIONS.items()
]
case = gemm_case("f16", [side] * 3, [*contenders, peers.CUBLAS], ceiling=False)
runs = chapter.measure("generations", [case])
