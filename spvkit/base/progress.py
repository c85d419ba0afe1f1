"""A bar on standard error during long work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 24


@contextmanager
def progress_bar(doing: str, things: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the things done and their total. The bar is only for a terminal, and is gone afterwards."""
    shown = ""

    def show(text: str) -> None:
        nonlocal shown
        if sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{text.ljust(len(shown))}", end="" if text else "\r", file=sys.stderr, flush=True)
        shown = text

    try:
        yield lambda done, total: show(
            f"{doing} [{'#' * (_WIDTH * done // max(total, 1)):{_WIDTH}}] {done}/{total} {things}"
        )
    finally:
        show("")
