# %% [markdown]
# # Attention in eight bits

# %% tags=["parameters"]
length = 8192  # tokens, a multiple of 128

# %% tags=["hide-input"]
import functools

import numpy as np

from warpbook.attention import eight
from warpbook.cuda.arrays import numpy_dtype
from warpbook.measure import Call, attention_paths
from warpbook.measure.attending import attention_case
from warpbook.notebook import Chapter

chapter = Chapter("hopper")
SHAPE, LABEL = (2, 16, length, 128), "mxfp4 fp8-p"

# %%
STEPS = {
    "one": ("1. one warpgroup", eight.Tuning(groups=1, turn=0)),
    "two": ("2. two warpgroups", eight.Tuning(groups=2, turn=0)),
    "three": ("3. three warpgroups", eight.Tuning(turn=0)),
    "turns": ("4. they take turns", eight.Tuning()),
}
contenders = [attention_paths.tuned(name, tuning) for name, (_, tuning) in STEPS.items()]
steps = attention_case(LABEL, SHAPE, False, contenders, rounds=11)
runs = chapter.measure("overlap", [steps])


# %%
def race(shape, causal, names, rounds):
    paths = attention_paths.contenders(causal)
    return attention_case(LABEL, shape, causal, [paths[name] for name in names], rounds)


races = [race(SHAPE, causal, attention_paths.LABELS, 11) for causal in (False, True)]
every = chapter.measure("paths", races)

# %%
shapes = [(SHAPE, False), (SHAPE, True), ((4, 32, length // 4, 128), True)]
shapes += [((8, 32, length // 8, 128), True), ((2, 32, length // 2, 64), True)]
duels = [race(*each, ["warpbook", "cudnn", "warpbook fp8"], 31) for each in shapes]
final = chapter.measure("final", duels)

# %%
METRICS = {
    "tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    "xu": "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_active",
    "issue": "smsp__issue_active.avg.pct_of_peak_sustained_active",
}


def draw():
    drawn = np.random.default_rng().standard_normal((3, *SHAPE), np.float32)
    return list(drawn.astype(numpy_dtype("bfloat16")))


calls = [Call("hopper_attention", eight.attention, draw)]
counters = chapter.counters("pipes", calls, list(METRICS.values()), only_on="sm_90a")
