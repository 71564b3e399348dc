"""Emulating a workload or a random program, and how that run compares with the card's."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from warpbook import emulator, paths
from warpbook.cuda import nvrtc
from warpbook.records.tables import read_figures
from warpbook.studies.emulator import programs
from warpbook.studies.emulator.fingerprints import digest, distance, sketch
from warpbook.studies.emulator.workloads import Workload, everything

COUNTS = ("instructions", "global_sectors", "shared_wavefronts")
PROGRAMS, RANDOM = 3 * programs.COVERING, "random programs"
Outcome = tuple[list[Any], list[emulator.Run]]  # the outputs, and each launch


@functools.lru_cache(8)
def program_cubin(seed: int, arch: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.cu")).write_text(programs.source(seed), "utf-8")
        return nvrtc.build(path, arch, [])


def emulate_program(seed: int, arch: str) -> Outcome:
    arguments = programs.arguments(seed)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.cubin")).write_bytes(program_cubin(seed, arch))
        run = emulator.launch(path, "program", programs.BLOCKS, programs.THREADS, arguments)
    return arguments[1:3], [run]


def emulate_workload(workload: Workload, arch: str) -> Outcome:
    with emulator.gpu(arch) as gpu:
        return [x.get() for x in workload.run()], gpu.runs


def cases() -> dict[tuple[str, str], Callable[[str], Outcome]]:
    """By group and name, each workload and each program. It takes a target, and emulates."""
    found = {
        (each.group, each.name): functools.partial(emulate_workload, each) for each in everything()
    }
    for seed in range(PROGRAMS):
        found[RANDOM, f"seed {seed}"] = functools.partial(emulate_program, seed)
    return dict(found)


def recorded() -> dict[Any, pd.DataFrame]:
    """The card's rows, by group and name."""
    table = read_figures(paths.data_dir() / "results/emulator/card.csv", "results")
    return dict(iter(table.groupby(["group", "name"])))


def compare(
    card: pd.DataFrame, outputs: Sequence[Any], runs: Sequence[emulator.Run], counted: bool
) -> dict[str, Any]:
    """`card` has a row for each launch of one workload. With `counted`, it ran the same code."""
    first = card.iloc[0]
    issued = [run.listing[n] for run in runs for n in np.flatnonzero(run.counts["instructions"])]
    same = digest(outputs) == first["digest"]
    found = {
        "group": first["group"],
        "name": first["name"],
        "same_bits": int(same),
        "distance": 0.0 if same else float(f"{distance(sketch(outputs), first['sketch']):.2g}"),
        "names_p0": int(any(i.opcode == "LDGSTS" and "P0" in i.text for i in issued)),
        "retries": int(any(map(_retries, runs))),
        "mufu": int(any(i.opcode == "MUFU" for i in issued)),
        "float_mma": int(any(i.opcode in ("HMMA", "QMMA", "OMMA") for i in issued)),
    }
    for count in COUNTS if counted else ():
        ours, theirs = np.array([getattr(run, count) for run in runs]), card[count].to_numpy()
        found[count] = float(f"{(abs(ours - theirs) / np.maximum(theirs, 1)).max():.2g}")
    return found


def _retries(run: emulator.Run) -> bool:
    """Whether a warp repeated a compare-and-swap, or can poll an mbarrier.

    On a card, how often depends on timing.
    """
    if any(i.opcode == "SYNCS" for i in run.listing):
        return True
    issued = run.counts["instructions"]
    swaps = [n for n, i in enumerate(run.listing) if {"CAS", "CAST"} & {*i.modifiers}]
    return bool((issued[swaps] > issued[0]).any())
