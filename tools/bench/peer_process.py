"""Runs a peer in a process of its own, which is stopped between its turns.

A peer's idle threads may spin, as IREE's do on lavapipe, and would take the cores from whoever runs next.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from harness import Contender

_held: list[Any] = []
"""In the peer's process: the peer, then its contenders."""


def _hold(make: Callable[..., Any], *arguments: Any) -> int:
    _held.append(make(*arguments))
    return len(_held) - 1


def _prepare(workload: str, *arguments: Any) -> int:
    return _hold(getattr(_held[0], workload), *arguments)


def _run(position: int) -> None:
    _held[position].run()


def _fetch(position: int) -> Any:
    return _held[position].fetch()


class PeerProcess:
    def __init__(self, peer: Callable[..., Any], *arguments: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid).result()
        self._pool.submit(_hold, peer, *arguments).result()

    def contender(self, workload: str, *arguments: Any) -> Contender:
        position = self._turn(_prepare, workload, *arguments)
        return Contender(partial(self._turn, _run, position), partial(self._turn, _fetch, position))

    def close(self) -> None:
        os.kill(self._pid, signal.SIGCONT)
        self._pool.shutdown()

    def _turn(self, function: Callable[..., Any], *arguments: Any) -> Any:
        os.kill(self._pid, signal.SIGCONT)
        result = self._pool.submit(function, *arguments).result()
        os.kill(self._pid, signal.SIGSTOP)
        return result
