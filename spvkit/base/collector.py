"""Keeps Python's cycle collector out of work that makes many objects and frees few."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1


@contextmanager
def collector_paused() -> Iterator[None]:
    """Each collection would walk all the IR built so far, and the user's objects too."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def full_collections_paused() -> Iterator[None]:
    """For work that also runs the user's code, or leaves much garbage. Young cycles are still freed."""
    young, middle, full = gc.get_threshold()
    if full == _NEVER:
        # An outer use, or another thread's, restores it, and may do so at any moment.
        yield
        return
    try:
        gc.set_threshold(young, middle, _NEVER)
        yield
    finally:
        if (now := gc.get_threshold())[2] == _NEVER:
            gc.set_threshold(*now[:2], full)
