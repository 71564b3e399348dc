"""What chapters call: measurements, listings, figures and claims."""

from warpbook.notebook.chapter import Chapter
from warpbook.notebook.claims import hypothesis, inferred, observed
from warpbook.notebook.elsewhere import contributions, recompiled
from warpbook.notebook.evidence import same_gpu
from warpbook.notebook.figures import COLOURS, bars, figure, grid, show, time_bars
from warpbook.notebook.output import glue
from warpbook.notebook.sources import source
from warpbook.notebook.tables import table
from warpbook.notebook.views import listing, sass_diff

__all__ = [
    "COLOURS",
    "Chapter",
    "bars",
    "contributions",
    "figure",
    "glue",
    "grid",
    "hypothesis",
    "inferred",
    "listing",
    "observed",
    "recompiled",
    "same_gpu",
    "sass_diff",
    "show",
    "source",
    "table",
    "time_bars",
]
