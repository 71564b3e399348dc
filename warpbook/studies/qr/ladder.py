"""Launching the rungs of kernels/qr."""

from typing import Any, NamedTuple

import numpy as np

from warpbook import InputError
from warpbook.cuda import Kernel, Source, plans
from warpbook.cuda.arguments import supported_view
from warpbook.cuda.streams import callers_stream
from warpbook.cuda.structs import POINTER, Struct
from warpbook.fp4.formats import ceil_div

PANEL, LARGEST = 32, 1024


class Rung(NamedTuple):
    """With no kernel for the update, the other one factors the whole matrix."""

    title: str
    panel: str
    update: str = ""


RUNGS = {
    "columns": Rung("1. a column at a time", "qr_columns"),
    "panels": Rung("2. panels in registers", "qr_panel", "qr_update_ffma"),
    "look_ahead": Rung("3. look-ahead", "qr_look_ahead", "qr_update_ffma"),
    "tensor_cores": Rung("4. three TF32 products", "qr_look_ahead", "qr_update_3xtf32"),
}
VARIANTS = RUNGS | {"plain_tf32": Rung("one TF32 product", "qr_look_ahead", "qr_update_tf32")}

_BATCH = Struct(
    "qr/reflector.cuh", "Batch", a=POINTER, taus=POINTER, t=POINTER, n=np.int32, first=np.int32
)


def geqrf(matrices: Any, rung: str = "tensor_cores") -> tuple[Any, Any]:
    """As torch.geqrf: R with the reflectors below it, and their taus. It is for (batch, n, n)."""
    by_columns, taus = plans.call(_launch_all, (matrices,), (rung,))
    return by_columns.swapaxes(1, 2), taus


def _launch_all(matrices: Any, rung: str) -> list[Any]:
    given, (_, panel, update) = supported_view(matrices), VARIANTS[rung]
    is_square = len(given.shape) == 3 and 1 <= given.shape[1] == given.shape[2] <= LARGEST
    if not is_square or given.dtype != "float32" or not given.contiguous:
        raise InputError(
            f"It takes contiguous float32 of shape (batch, n, n), with n from 1 to {LARGEST}, "
            f"and not {given.dtype} of shape {given.shape} with strides {given.strides}."
        )
    count, n, _ = given.shape
    with callers_stream(given):
        a, taus = given.empty(given.shape, "float32"), given.empty((count, n), "float32")
        t, scales = (
            given.empty((count, PANEL, PANEL), "float32"),
            given.empty((count, n), "float32"),
        )

        def launch(
            file: str, name: str, blocks: int, threads: int, *rest: Any, first: int = 0
        ) -> None:
            source = panel_source(n - first) if file == "panel" else Source(f"qr/{file}.cu")
            batch = _BATCH(a=a, taus=taus, t=t, n=n, first=first)
            Kernel(source, name).launch(count * blocks, threads, batch, *rest)

        launch("scaling", "qr_scale_columns", ceil_div(n, 32), 256, given, scales)
        if not update:
            launch("columns", panel, 1, 1024)
        for first in range(0, n, PANEL) if update else ():
            launch("panel", panel, 1, 32 * PANEL, first=first)
            if (right := n - first - PANEL) > 0:
                launch("update", update, ceil_div(right, 64), 128, first=first)
        launch("scaling", "qr_restore_columns", n, 64, scales)
    return [a.array, taus.array]


def panel_source(rows: int) -> Source:
    """A lane has 4, 8, 16 or 32 values, so that there are only four builds."""
    values = max(1 << (ceil_div(rows, 32) - 1).bit_length(), 4)
    return Source("qr/panel.cu", (("VALUES", values),) if values > 4 else ())
