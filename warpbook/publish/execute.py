"""Executing one chapter with papermill, and reading back what it claimed and what it lacked."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jupytext

from warpbook import errors, paths
from warpbook.notebook.claims import Claim
from warpbook.notebook.output import METADATA_KEY
from warpbook.notebook.settings import Settings

Progress = Callable[[str], None]

_PORTABLE_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# Jupyter picks a kernel's ports before the kernel binds them, so another process can take one.
_STARTS, _NOT_STARTED = 3, "Kernel died before replying to kernel_info"


class BookError(Exception):
    """The book itself is wrong: a chapter crashed, a claim failed or a page has a warning."""


@dataclass(frozen=True)
class Executed:
    """A notebook that has run to its end."""

    chapter: Path
    path: Path
    notebook: dict[str, Any]

    @property
    def title(self) -> str:
        lines = "".join(self.notebook["cells"][0]["source"]).splitlines()
        return next((line[2:] for line in lines if line.startswith("# ")), self.chapter.stem)

    @property
    def fingerprint(self) -> str:
        """Of all that went into it: the chapter, the library, the kernels and the data."""
        return str(self.notebook["metadata"][METADATA_KEY]["fingerprint"])

    @property
    def claims(self) -> list[Claim]:
        return [Claim.from_json(fields) for fields in _facts(self.notebook["cells"], "claim")]

    @property
    def sections(self) -> dict[str, str]:
        """For each claim's id, the heading under which it stands."""
        found, heading = dict[str, str](), ""
        for cell in self.notebook["cells"]:
            if cell["cell_type"] == "markdown":
                heading = [heading, *re.findall(r"(?m)^## (.+)", "".join(cell["source"]))][-1]
            found |= {claim["id"]: heading for claim in _facts([cell], "claim")}
        return found

    @property
    def figures(self) -> list[str]:
        """The HTML of each plot that has timings of the reader's own GPU."""
        return [
            "".join(output["data"]["text/html"])
            for output in _outputs(self.notebook["cells"])
            if "live" in output.get("metadata", {}).get(METADATA_KEY, {})
        ]

    @property
    def gaps(self) -> list[dict[str, str]]:
        return _facts(self.notebook["cells"], "gap")


def name_of(chapter: Path) -> str:
    return f"{chapter.parent.name}/{chapter.stem}"


def execute(
    chapter: Path,
    path: Path,
    settings: Settings,
    progress: Progress,
    parameters: Mapping[str, object] | None = None,
    fingerprint: str = "",
) -> Executed:
    """Run the chapter in this Python, and save it at `path` with as much output as it reached."""
    progress(name_of(chapter))
    with tempfile.TemporaryDirectory(prefix="warpbook-") as name:
        work = Path(name)
        _prepare(work, chapter, parameters or {})
        settings = replace(settings, progress=work / "progress")
        notebook: dict[str, Any] = {"cells": [], "metadata": {}}
        status = None
        try:
            for _ in range(_STARTS):
                status = _papermill(
                    work, settings, lambda line: progress(f"{name_of(chapter)}: {line}")
                )
                if not status or _NOT_STARTED not in (work / "log").read_text(errors="replace"):
                    break
        finally:
            with contextlib.suppress(OSError, ValueError):  # killed before or while it saved
                notebook = json.loads((work / "out.ipynb").read_text("utf-8"))
                notebook["metadata"]["kernelspec"] = _PORTABLE_KERNEL
                notebook["metadata"][METADATA_KEY] = {"fingerprint": fingerprint * (status == 0)}
                paths.write_whole(path, json.dumps(notebook, indent=1))
        if status:
            raise _failure(chapter, path, notebook, (work / "log").read_text(errors="replace"))
    return Executed(chapter, path, notebook)


def load_if_current(chapter: Path, path: Path, fingerprint: str) -> Executed | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        notebook = json.loads(path.read_text("utf-8"))
        if notebook["metadata"][METADATA_KEY]["fingerprint"] == fingerprint:
            return Executed(chapter, path, notebook)
    return None


def _prepare(work: Path, chapter: Path, parameters: Mapping[str, object]) -> None:
    notebook = jupytext.read(chapter)
    notebook.metadata = {"kernelspec": _PORTABLE_KERNEL}
    jupytext.write(notebook, work / "in.ipynb")
    (work / "parameters.json").write_text(json.dumps(dict(parameters), ensure_ascii=False), "utf-8")
    (work / "progress").touch()
    # Our own kernel, since the user's "python3" may be another environment's.
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    # Colab's settings ask every kernel for a class and an extension that only its own Python has.
    argv += [
        "--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel",
        "--InteractiveShellApp.reraise_ipython_extension_failures=False",
    ]
    spec = {"argv": argv, "display_name": "Warpbook", "language": "python"}
    paths.write_whole(work / "kernels" / "warpbook" / "kernel.json", json.dumps(spec))


def _papermill(work: Path, settings: Settings, progress: Progress) -> int:
    command = [sys.executable, "-m", "papermill", "in.ipynb", "out.ipynb", "--kernel", "warpbook"]
    command += ["-f", "parameters.json", "--cwd", str(Path.cwd()), "--no-progress-bar"]
    environment = (
        os.environ | settings.environment() | {"JUPYTER_PATH": str(work), "PYTHONUTF8": "1"}
    )
    environment["WARPBOOK_DATA"] = str(paths.data_dir().resolve())
    with (
        (work / "log").open("w") as log,
        (work / "progress").open(encoding="utf-8") as steps,
        subprocess.Popen(
            command, cwd=work, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                for line in steps.readlines():
                    progress(line.strip())
                if process.returncode is not None:
                    return process.returncode
        finally:
            process.kill()  # the kernel watches its parent, and follows it


def _failure(chapter: Path, path: Path, notebook: dict[str, Any], log: str) -> Exception:
    for output in _outputs(notebook["cells"]):
        if output["output_type"] == "error":
            if output["ename"] in ("InputError", "NoKernelError", "SetupError"):
                return getattr(errors, output["ename"])(output["evalue"])  # type: ignore[no-any-return]
            cause = f"{output['ename']}: {output['evalue']}. The traceback is in {path}"
            return BookError(f"{name_of(chapter)} stopped at {cause}")
    last = log.strip().splitlines()[-1] if log.strip() else "papermill was killed"
    return BookError(
        f"{name_of(chapter)} did not finish ({last}). See that memory did not run out."
    )


def _facts(cells: list[dict[str, Any]], kind: str) -> list[Any]:
    facts = (output.get("metadata", {}).get(METADATA_KEY, {}) for output in _outputs(cells))
    return [fact[kind] for fact in facts if kind in fact]


def _outputs(cells: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for cell in cells:
        yield from cell.get("outputs", ())
