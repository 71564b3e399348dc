"""The emulator against what an H100 gave, for each of the book's kernels and the random programs.

To keep this quick, each runs for one target. `warpbook record emulator` runs them for all seven.
While that recording is of today's code, it stands for them, and only one in SHARE is repeated.
"""

import functools

import pytest

from warpbook import paths
from warpbook.cuda import nvrtc
from warpbook.cuda.launch import watch_launches
from warpbook.records import results, runs
from warpbook.records.studies import find_study
from warpbook.studies.emulator import outcomes, programs

pytestmark = pytest.mark.compiler
CASES, CARD = outcomes.cases(), outcomes.recorded()
# A kernel runs for the card that its study is about, and these few for the H100 as well.
HOME = {"GEMM": "sm_89", "attention": "sm_120a", "quantization": "sm_120a", "decode": "sm_120a"}
ALSO_COUNTED = ["fp16_wmma", "int8_ptx_mma_k32", "gemm_deep", "mxfp4 causal", "cache 64"]
OTHERS = ["sm_80", "sm_86", "sm_89", "sm_100a", "sm_120a", "sm_121a"]
SHARE = 13  # odd, so that some of the seeds are


def all_are_recorded():
    study = find_study("emulator")
    (agreement,) = (wanted for wanted in study.results if "agreement" in wanted.tables)
    return results.is_current(paths.data_dir(), study, agreement)


def choices():
    share = SHARE if all_are_recorded() else 1
    for n, (group, name) in enumerate(CASES):
        if group != outcomes.RANDOM and n % share == 0:
            yield group, name, HOME.get(group, "sm_90a")
        yield from [(group, name, "sm_90a")] * (name in ALSO_COUNTED)
    for seed in range(0, programs.COVERING, share):
        yield outcomes.RANDOM, f"seed {seed}", "sm_90a"
        yield from [(outcomes.RANDOM, f"seed {seed}", OTHERS[seed // 2 % 6])] * (seed % 2)


@functools.cache
def inputs_are_the_cards():
    study = find_study("emulator")
    table = next(iter(CARD.values())).drop(columns="launched")
    return results.table_freshness(study, "card", table) == "fresh"


def same_code(card, launched):
    first = card.iloc[0]
    names = {runs.name_kernel(kernel, "sm_90a") for kernel in launched}
    return first["compiler"] == nvrtc.version() and names <= {*first["launched"].split()}


@pytest.mark.parametrize(
    ("group", "name", "arch"),
    [pytest.param(*each, marks=pytest.mark.xdist_group(each[0])) for each in choices()],
)
def test_it_gives_the_cards_outputs_and_counts(group, name, arch):
    """A kernel that was changed must still give the card's outputs. Only its counts are excused."""
    if not inputs_are_the_cards():
        pytest.skip("the workloads have changed: `warpbook record emulator` needs an H100")
    with watch_launches() as launched:
        outputs, emulated = CASES[group, name](arch)
    unchanged = arch == "sm_90a" and same_code(CARD[group, name], launched)
    found = outcomes.compare(CARD[group, name], outputs, emulated, counted=unchanged)

    if group == outcomes.RANDOM or (unchanged and not found["mufu"]):
        assert found["same_bits"]
    assert found["distance"] <= (1e-6 if unchanged else 1e-3)
    if unchanged and not (found["retries"] or found["names_p0"]):
        assert max(found[count] for count in outcomes.COUNTS) <= 0.01


def test_the_programs_are_seeded_and_differ():
    assert programs.source(3) == programs.source(3) != programs.source(4)
    assert len({CARD[outcomes.RANDOM, f"seed {n}"]["digest"].iloc[0] for n in range(9)}) == 9


def test_for_blackwell_the_compiler_widens_one_square_with_zeros_and_all_else_agrees():
    (out, totals), (other, other_totals) = (
        outcomes.emulate_program(2, arch)[0] for arch in ("sm_90a", "sm_120a")
    )
    statements = [line for line in programs.source(2).splitlines() if " result = " in line]
    differing = [statements[n] for n, row in enumerate(out != other) if row.any()]
    assert differing in ([], ["  result = __mul24(int(x6), int(x6));"])
    assert (out.astype("u4") == other.astype("u4")).all() and (totals == other_totals).all()
