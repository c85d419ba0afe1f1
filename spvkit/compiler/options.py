"""Everything besides the IR and the Target that decides what the compiler makes."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    fast_math: bool = False
    """Use the driver's own functions, which have no promised accuracy."""
    debug: bool = False
    """Report bad indices and failed assertions."""
    guards_loops: bool = False
    """Report it if the driver cut a loop short; see `loop_guard`."""
    split_grid: bool = False
    """The grid is past the device's limit, so it runs as several dispatches; see `grid`."""
    schedule: str | None = None
    """The family of schedules for tensor code: "software", "gpu" or "plain". None chooses by the Target."""
    dynamic_sizes: bool = False
    """Pass the sizes and strides of tensor code as push constants, so that one module serves many shapes."""
