import csv
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpbook import InputError
from warpbook.cuda import Kernel, Source
from warpbook.records import runs


@pytest.fixture
def file(tmp_path, row):
    path = tmp_path / "run.csv"
    runs.write_run(path, [row(us=12.5), row(contender="peer", us=None, note="Not installed.")])
    return path


@given(note=st.text(st.sampled_from("=+-@'\",; aµ\n"), max_size=8).map(str.strip))
def test_any_text_comes_back_and_no_cell_is_a_formula(tmp_path, row, note):
    runs.write_run(tmp_path / "run.csv", [row(note=note)])
    assert runs.read_run(tmp_path / "run.csv") == [row(note=note)]
    with (tmp_path / "run.csv").open(encoding="utf-8", newline="") as text:
        assert not next(csv.DictReader(text))["note"].startswith(tuple("=+-@"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    rows = runs.read_run(file)
    file.write_bytes((file.read_text() + "\n,,,\n").replace("\n", "\r\n").encode(encoding))
    assert runs.read_run(file) == rows


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_spreadsheets_delimiter_reads_the_same(file, delimiter):
    rows = runs.read_run(file)
    file.write_text(file.read_text().replace(",", delimiter).replace("case", "Case"))
    assert runs.read_run(file) == rows


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: text[:-20], "line 3: .* cells"),
        (lambda text: "My results\n" + text, "in its first line"),
        (lambda text: text.replace("p90_us", "p95_us"), "no column 'p90_us'"),
        (lambda text: text.replace(",1\n", ",2\n"), "newer Warpbook"),
        (lambda text: text + "Total" + "," * 22, "line 4: format_version is ''.* reads 1.$"),
        (lambda text: text.replace("12.5", '"12,5"', 1), "line 2: median_us is '12,5'"),
        (lambda text: text.replace("12.5", "nan", 1), "median_us is 'nan'"),
        (lambda text: text.replace("12.5", "", 1), "needs median_us"),
        (lambda text: text.replace("12.5", "99", 1), "outside"),
        (lambda text: text.replace(",ok,", ",failed,"), "cannot have a time"),
        (lambda text: text.replace(",ok,", ",fine,"), "status is 'fine'"),
        (lambda text: text.replace("peer", "ours"), "twice"),
        (lambda text: text.replace("H100", "L4", 1), "second GPU"),
        (lambda text: text.replace("2026-01-31", "31/01/2026"), "date is"),
    ],
)
def test_a_damaged_file_names_the_cause(file, edit, cause):
    file.write_text(edit(file.read_text()))
    with pytest.raises(InputError, match=cause):
        runs.read_run(file)


def test_a_binary_file_is_not_text(file):
    file.write_bytes(b"\x7fELF\xff\xfe")
    with pytest.raises(InputError, match="not text"):
        runs.read_run(file)


@pytest.mark.compiler
def test_only_other_machine_code_makes_a_row_stale(kernels, row):
    recorded = runs.describe_code(row(), [Kernel(Source("toy/fill.cu", (("VALUE", 3),)), "fill")])
    source = kernels / "toy/fill.cu"
    source.write_text("// A comment moves every line.\n" + source.read_text())
    assert recorded.freshness() == "fresh"
    source.write_text(source.read_text().replace("= VALUE", "= -VALUE"))
    assert recorded.freshness() == "stale"
    assert replace(recorded, compiler="nvrtc 1.0.0").freshness() == "unknown"
    source.unlink()
    assert recorded.freshness() == "stale"
