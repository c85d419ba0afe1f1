"""A bar on standard error while kernels compile."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 24


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Gives a function of the kernels done and their total. The bar is only for a terminal, and is gone afterwards."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    shown = ""

    def show(text: str) -> None:
        nonlocal shown
        print(f"\r{text.ljust(len(shown))}", end="" if text else "\r", file=sys.stderr, flush=True)
        shown = text

    try:
        yield lambda done, total: show(
            f"compiling [{'#' * (_WIDTH * done // max(total, 1)):{_WIDTH}}] {done}/{total} kernels"
        )
    finally:
        show("")
