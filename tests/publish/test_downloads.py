"""What a reader takes away from the site: a chapter's notebook, and the commands for a dump."""

import json
import os
import subprocess
import sys

from warpbook import paths
from warpbook.notebook.settings import Settings
from warpbook.publish import recipes
from warpbook.publish.execute import Executed, execute


def test_a_downloaded_notebook_runs_in_an_empty_folder(tmp_path):
    chapter, folder = paths.BOOK / "sass/add.py", tmp_path / "downloads"
    built = execute(chapter, folder / "add.ipynb", Settings(recorded=True), print)
    assert str(paths.HOME) not in built.path.read_text("utf-8")

    environment = {k: v for k, v in os.environ.items() if not k.startswith("WARPBOOK_")}
    # With none of the user's own kernels, and no GPU.
    environment |= {"JUPYTER_DATA_DIR": str(tmp_path / "jupyter"), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "papermill", "add.ipynb", "again.ipynb"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    path = folder / "again.ipynb"
    again = Executed(chapter, path, json.loads(path.read_text("utf-8")))
    assert again.claims == built.claims != []
    assert sorted(file.name for file in folder.iterdir()) == ["add.ipynb", "again.ipynb"]


def test_no_command_overwrites_the_dump_of_another():
    files = [recipes.commands(dump)[-1].split()[-1] for dump in recipes.wanted_dumps()]
    assert len(set(files)) == len(files) > 0
