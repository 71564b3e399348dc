# %% [markdown]
# # A starved pipeline

# %% tags=["parameters"]
side = 4096  # M, N and K

# %% tags=["hide-input"]
import functools

from warpbook.cuda import Kernel, Source
from warpbook.gemm import hopper
from warpbook.measure import Call, Contender
from warpbook.measure.multiplying import gemm_case, operands
from warpbook.notebook import Chapter

chapter = Chapter("hopper")

# %%
KERNELS = {"two stages": "hopper_starved", "four stages": "hopper_specialised"}


def launcher(kernel):
    return functools.partial(hopper.product, Kernel(Source("hopper/ladder.cu"), kernel), "float16")


contenders = [
    Contender(name, launcher(kernel), min_capability=(9, 0), max_capability=(9, 0))
    for name, kernel in KERNELS.items()
]
case = gemm_case("f16", [side] * 3, contenders, ceiling=False, rounds=41)
runs = chapter.measure("starved", [case])

# %%
METRICS = {
    "tensor cores busy, %": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    "eligible warps a cycle": "smsp__warps_eligible.avg.per_cycle_active",
    "issue slots used, %": "smsp__issue_active.avg.pct_of_peak_sustained_active",
    "occupancy, %": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "DRAM, % of peak": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2, % of peak": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
}
BRANCHES = {
    "threads an instruction": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "branches": "smsp__inst_executed_op_branch.sum",
    "divergent": "smsp__sass_branch_targets_threads_divergent.sum",
    "uniform, %": "smsp__sass_average_branch_targets_threads_uniform.pct",
}
draw = functools.partial(operands, "f16", side, side, side)
calls = [Call(kernel, launcher(kernel), draw) for kernel in KERNELS.values()]
lockstep = Call("hopper_pipelined", launcher("hopper_pipelined"), draw)
wanted = [*METRICS.values(), *BRANCHES.values()]
counters = chapter.counters("symptoms", [*calls, lockstep], wanted, only_on="sm_90a")

# %%
profiles = chapter.profile("stalls", calls, only_on="sm_90a")
