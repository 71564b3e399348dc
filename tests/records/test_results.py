"""A study's declared results: made by `record`, and stale once what they depend on changes."""

import sys

import pytest

from warpbook import paths
from warpbook.records.digests import digest

MAKER = """
from warpbook.records.results import Made

def make():
    return Made("toy 1", {"errors": [{"error": 0.5}]})
"""
DECLARED = """
[[results]]
tables = ["errors"]
maker = "book.toy.maker:make"
depends = ["kernels/toy/fill.cu"]
"""


@pytest.fixture
def home(toy_book, kernels, monkeypatch):
    home = toy_book(
        "from warpbook.notebook import Chapter\nChapter('toy').results('errors', ['error'])"
    )
    (home / "book/toy/maker.py").write_text(MAKER)
    with (home / "book/toy/study.toml").open("a") as file:
        file.write(DECLARED)
    monkeypatch.syspath_prepend(home)
    yield home
    for name in ("book", "book.toy", "book.toy.maker"):
        sys.modules.pop(name, None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_result_is_made_once_and_again_only_when_stale(cli, home, kernels):
    data = ("--data", home / "data")
    table = home / "data/results/toy/errors.csv"
    assert cli("record", "--no-timings", *data)[0] == 0
    first = table.stat().st_ino
    edit(kernels / "toy/fill.cu", "{ *x", "{  // only a comment\n *x")
    assert cli("record", "--no-timings", *data)[0] == 0
    assert table.stat().st_ino == first and "stale" not in cli("check", *data)[1]

    edit(kernels / "include/value.cuh", "VALUE 1", "VALUE 2")
    assert "stale" in cli("check", *data)[1]
    assert cli("record", "--no-timings", *data)[0] == 0
    assert "stale" not in cli("check", *data)[1]


def test_a_result_that_this_machine_cannot_make_is_named(cli, home):
    with (home / "book/toy/study.toml").open("a") as file:
        file.write('needs = ["no_such_module"]\n')
    status, _, error = cli("record", "--no-timings", "--data", home / "data")
    assert (status, "errors. It needs no_such_module" in error) == (1, True)
    assert not (home / "data/results").exists()


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("def make():", 'def make() -> Made:\n    """Words."""  # and more', False),
        ("0.5", "0.25", True),
        ('"error"', '"errors"', True),
    ],
)
def test_only_what_python_does_counts(home, old, new, matters):
    before = digest(["book/toy/maker.py"])
    edit(home / "book/toy/maker.py", old, new)
    assert (digest(["book/toy/maker.py"]) != before) == matters


@pytest.mark.compiler
def test_a_result_from_the_gpu_goes_stale_with_a_kernel_that_it_launched(tmp_path, monkeypatch):
    import shutil

    from warpbook.records import homes, results, tables
    from warpbook.records.studies import find_study

    table = tables.read_figures(paths.HOME / "data/results/hopper/accuracy.csv", "results")
    launched = [name for name in table["launched"][0].split() if ":fp8_pack:" in name]
    table["launched"] = launched[0]
    monkeypatch.setattr(paths, "KERNELS", shutil.copytree(paths.KERNELS, tmp_path / "kernels"))
    monkeypatch.setattr(homes, "todays_hashes", homes.todays_hashes.__wrapped__)
    if results.table_freshness(find_study("hopper"), "accuracy", table) != "fresh":
        pytest.skip("The book's own table is stale.")
    edit(paths.KERNELS / "attention/fp8_tiles.cuh", "kContainer = 8", "kContainer = 4")
    assert results.table_freshness(find_study("hopper"), "accuracy", table) == "stale"
