"""Everything besides the IR and the Target that decides what the compiler makes."""

from __future__ import annotations

import os
from typing import NamedTuple


class Options(NamedTuple):
    fast_math: bool = False
    """Use the driver's own functions, which have no promised accuracy."""
    reports_faults: bool = True
    """Of bad indices and failed assertions. A module that is exported by itself has no one to report to."""
    source: bool = False
    """The module carries the text of the lines that it was made from."""
    strip: bool = False
    """It does not even carry their numbers."""
    guards_loops: bool = False
    """Report it if the driver cut a loop short; see `reports.guard_loops`."""
    split_grid: bool = False
    """The grid is past the device's limit, so it runs as several dispatches; see `grid`."""
    emulate: bool = False
    """Emulate every type but the basic four, even where the target has it."""
    schedule: str | None = None
    """The family of schedules for tensor code: "software", "gpu" or "plain". None chooses by the Target."""
    dynamic_sizes: bool = False
    """Pass the sizes and strides of tensor code as push constants, so that one module serves many shapes."""
    tunes: bool = False
    """Choose the schedules of tensor code by timing them."""
    pages: tuple[int, ...] = ()
    """For each buffer, the bindings that it is spread over, if any needs several; see `paging`."""

    def with_environment(self) -> Options:
        """Adds what the user's environment variables ask for."""
        return self._replace(
            emulate=self.emulate or os.environ.get("SPVKIT_EMULATE", "") not in ("", "0"),
            tunes=self.tunes or os.environ.get("SPVKIT_TUNE", "") not in ("", "0"),
            schedule=self.schedule or os.environ.get("SPVKIT_SCHEDULE") or None,
        )
