"""What each study would do on cards that we do not have, from their descriptions alone.

No kernel runs. Where one would, the H100's recorded row stands in, and is written nowhere.
"""

import functools
import runpy
import sys
from dataclasses import replace

import pytest

from warpbook import SetupError, paths
from warpbook.cuda import Device, Kernel, Source, launch
from warpbook.measure import harness, peers, profiling
from warpbook.notebook import chapter as chapter_module
from warpbook.notebook import experiments, figures, output
from warpbook.notebook.claims import Claim
from warpbook.publish import rerun
from warpbook.records import homes, profiles, runs
from warpbook.records.studies import all_studies


def card(name, capability, gib, l2_mib, multiprocessors, shared_kib):
    sizes = gib << 30, l2_mib << 20, 0, multiprocessors, shared_kib << 10
    return Device(name, capability, "580.1", *sizes)


SMALL = card("an RTX 3070", (8, 6), 8, 4, 46, 99)
CARDS = [
    card("a T4", (7, 5), 15, 4, 40, 64),
    SMALL,
    card("an L4", (8, 9), 22, 48, 58, 99),
    card("a B200", (10, 0), 179, 126, 148, 227),
    card("an RTX 5060", (12, 0), 8, 32, 30, 99),
]
CHAPTERS = [(study, chapter) for study in all_studies() for chapter in study.chapters]
# They choose their kernel by the card, so the H100's recording does not say what another runs.
CHOOSERS = {"warpbook", "warpbook, CuPy arrays", "warpbook fp8", "warpbook int8"}
ON_WGMMA = ("hopper_", "sm90_")


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    """Executes a chapter as on SMALL, with no peer and no permission for counters."""
    (tmp_path / "ncu").write_text(f"#!{sys.executable}\nprint('==ERROR== ERR_NVGPUCTRPERM')\n")
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(peers, "installed_version", lambda _: None)
    monkeypatch.setattr(chapter_module, "find_device", lambda: SMALL)
    measure, cases, shown = experiments.measure, [], []
    monkeypatch.setattr(output, "display", lambda *parts, metadata, **_: shown.append(metadata))
    monkeypatch.setattr(figures, "_as_svg", lambda *_: "")  # the built book has drawn them
    monkeypatch.setattr(experiments, "display", lambda *_, **__: None)

    def stand_in(study, experiment, *rest):
        found = paths.data_dir().glob(f"runs/h100*/{study}/{experiment}.csv")
        recorded = {(r.case, r.contender): r for path in found for r in runs.read_run(path)}

        def measure_case(case, device, progress):
            rows = [recorded.get((r.case, r.contender), r) for r in harness.plan(case, device)]
            cases.append((case, rows))
            pairs = zip(harness.plan(case, device), rows, strict=True)
            return [new if new.note else replace(old, gpu=device.name) for new, old in pairs]

        monkeypatch.setattr(experiments, "measure_case", measure_case)
        return measure(study, experiment, *rest)

    def count_cycles(calls, device):
        (path,) = paths.data_dir().glob("profiles/h100*/sass/latency.csv")
        return profiles.read_profile(path).table.assign(gpu=device.name).to_dict("records")

    monkeypatch.setattr(experiments, "measure", stand_in)
    monkeypatch.setattr(profiling, "count_cycles", count_cycles)

    def run(chapter):
        runpy.run_path(str(chapter))
        return cases, [facts.get(output.METADATA_KEY, {}) for facts in shown]

    return run


@functools.cache
def compiled(source, arch):
    """To keep this quick, with the file's own switches, of which only forms.cu has none.

    And a file that compiles for the oldest target and for the newest is taken to be portable.
    """
    if source.file.endswith("forms.cu"):
        return source.cubin(arch)
    plain = Source(source.file)
    is_portable = all(homes.todays_hashes(plain, end) for end in ("sm_80", "sm_120a"))
    return is_portable or plain.cubin(arch)


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("study", "chapter"), CHAPTERS, ids=[f"{s.name}/{c.stem}" for s, c in CHAPTERS]
)
def test_a_chapter_runs_or_says_why_not(rehearse, study, chapter):
    cases, facts = rehearse(chapter)
    claims = [Claim.from_json(each["claim"]) for each in facts if "claim" in each]
    assert claims and [claim.id for claim in claims if claim.broken] == []
    bounded = [claim for claim in claims if any("wanted at" in o.detail for o in claim.outcomes)]
    assert [claim.id for claim in bounded if not any(o.found for o in claim.outcomes)] == []
    for device in (each for each in CARDS if each.capability >= study.min_capability):
        for case, recorded in cases:
            planned = harness.plan(case, device)
            for contender, row in zip(case.contenders, planned, strict=False):
                assert row.note.startswith("It needs") or not (row.note or contender.needs)
            running = [old for new, old in zip(planned, recorded, strict=True) if not new.note]
            for row in running:
                for kernel in runs.parse_kernels(row.kernels):
                    if not (row.contender in CHOOSERS and kernel.name.startswith(ON_WGMMA)):
                        assert compiled(homes.todays_source(kernel, row.arch), device.arch), (
                            row,
                            device.name,
                        )
            if (size := max(row.bytes or 0 for row in recorded)) and not (case.cold or case.wall):
                sets = harness.count_sets(size // 2, size // 2, device, case.rotation)
                # Each contender keeps outputs of its own, which are at most half of the bytes.
                needed = sets * size * (1 + len(running) / 2)
                assert needed < device.memory_bytes, (case.name, device.name)


@pytest.mark.parametrize("study", all_studies(), ids=lambda study: study.name)
def test_a_study_fits_eight_gigabytes_and_all_but_sass_need_sm_80(study, monkeypatch):
    assert study.memory_gb * 1e9 <= SMALL.memory_bytes
    monkeypatch.setattr(rerun, "find_device", lambda: CARDS[0])
    if study.name == "sass":
        assert rerun.device_for(study) is CARDS[0]
    else:
        with pytest.raises(SetupError, match="needs sm_80 or later, and a T4 is sm_75"):
            rerun.device_for(study)


@pytest.mark.compiler
def test_a_kernel_that_wants_more_shared_memory_than_there_is_says_so(kernels, monkeypatch):
    monkeypatch.setattr(launch, "find_device", lambda _: SMALL)
    with pytest.raises(SetupError, match="needs 100 KB of shared memory"):
        launch._load(Kernel(Source("toy/fill.cu"), "fill"), 0, 100 << 10)


def test_counting_cycles_on_a_t4_says_what_it_needs():
    with pytest.raises(SetupError, match="needs sm_80"):
        profiling.count_cycles([], CARDS[0])
