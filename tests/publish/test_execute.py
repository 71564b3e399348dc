import sys

import pytest

from warpbook.notebook.settings import Settings
from warpbook.publish import execute


@pytest.mark.parametrize(("deaths", "ends"), [(1, True), (2, False)])
def test_a_kernel_that_dies_at_its_start_is_started_again(
    toy_book, tmp_path, monkeypatch, deaths, ends
):
    """As one does that finds its port taken."""
    chapter, starts = toy_book("print(size)") / "book/toy/one.py", tmp_path / "starts"
    launcher = tmp_path / "python"
    launcher.write_text(
        f'#!/bin/sh\nif [ "$2" = ipykernel_launcher ]; then\n  echo >> "{starts}"\n'
        f'  [ $(wc -l < "{starts}") -gt {deaths} ] || exit 1\nfi\nexec "{sys.executable}" "$@"\n'
    )
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    monkeypatch.setattr(execute, "_STARTS", 2)
    arguments = chapter, tmp_path / "one.ipynb", Settings(recorded=True), print
    if ends:
        assert execute.execute(*arguments).notebook["cells"][-1]["outputs"][0]["text"] == ["8\n"]
    else:
        with pytest.raises(execute.BookError, match="Kernel died"):
            execute.execute(*arguments)
    assert starts.read_text() == "\n\n"
