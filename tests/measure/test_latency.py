import math

import pytest

from warpbook import paths
from warpbook.cuda import find_device, nvrtc
from warpbook.measure import latency, measure_case, sweeps
from warpbook.measure.chains import CHAINS
from warpbook.records.tables import read_figures


@pytest.mark.parametrize("name", CHAINS)
def test_skipping_the_repeats_of_a_chain_changes_nothing(name):
    chain = CHAINS[name]
    value, *others = chain.operands
    for steps in range(40):
        assert chain.after(steps) == value
        value = chain.step(value, *others) % (1 << chain.bits)


@pytest.mark.parametrize("mhz", [1000, 1980])
@pytest.mark.parametrize(("kind", "warps"), [("chain", 1), ("stream", 4)])
def test_cycles_leave_out_the_launch_the_upkeep_and_the_clock(mhz, kind, warps):
    def us(case, contender):
        label, size = contender.split()
        ticks = int(size) if label == "spin" else latency.TRIPS * warps * (9 + 2.5 * int(size))
        return 7 + ticks / mhz

    assert latency.cycles(us, "FFMA", kind) == pytest.approx(2.5)


def test_without_times_there_are_no_cycles():
    assert math.isnan(latency.cycles(lambda *_: math.nan, "FFMA", "chain"))


def recorded(name):
    table = read_figures(paths.data_dir() / f"results/sass/{name}.csv", "results")
    if {*table["software"]} != {nvrtc.version()}:
        pytest.skip("The table is from another compiler.")
    return table


@pytest.mark.compiler
def test_the_table_of_loops_describes_the_code_that_is_timed():
    rows = recorded("loops").query("arch == 'sm_90a'").set_index(["mnemonic", "kind"])
    assert rows["code"].to_dict() == {
        (chain.mnemonic, kind): latency.loop_code(name, kind, "sm_90a")
        for name, chain in CHAINS.items()
        for kind in latency.KINDS
    }


@pytest.mark.compiler
@pytest.mark.parametrize("name", sweeps.SWEEPS)
def test_a_sweep_has_all_its_points_and_its_last_is_todays(name):
    (file, points), table = sweeps.SWEEPS[name], recorded(name)
    assert len(table) == len(points) * len(sweeps.ARCHS)
    row = sweeps.point(file, points[-1], sweeps.ARCHS[-1])
    assert table.iloc[-1][list(row)].to_dict() == row


@pytest.mark.gpu
@pytest.mark.parametrize("name", CHAINS)
def test_each_loop_gives_what_its_steps_give_in_python(name, monkeypatch):
    monkeypatch.setattr(latency, "TRIPS", 13)  # few, for the sanitizer's sake
    rows = measure_case(latency.latency_case(name), find_device(), rounds=1)
    assert {(row.status, row.note) for row in rows} == {("ok", "")}
