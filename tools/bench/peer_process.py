"""Runs a contender in a process of its own, which sees one driver and is stopped between its runs.

A peer's idle threads may spin, as IREE's do on lavapipe, and would take the cores from whoever runs next.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from harness import Contender, seconds
from workloads import Workload, waits

_SECONDS_TO_PREPARE = 300
_SECONDS_TO_RUN = 15


class PeerError(Exception):
    """The peer cannot do this work, crashed, or took too long."""


def use_only_the_default_driver() -> None:
    """Peers choose devices in their own ways, so they are shown no other driver."""
    import spvkit as sk
    from spvkit.vulkan import discovery

    name = sk.default_device().name
    listed = os.environ.get(discovery.driver_list_variable() or "", "")
    manifests = listed.split(os.pathsep) if listed else discovery.system_manifests()
    for manifest in (*manifests, *(driver.manifest for driver in discovery.added_drivers())):
        alone = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(manifest)) | {"SPVKIT_DEVICE": ""}
        command = [sys.executable, "-m", "spvkit", "devices"]
        if name in subprocess.run(command, env=os.environ | alone, capture_output=True, text=True).stdout:
            os.environ.update(alone)
            return
    raise SystemExit(f"the driver of {name} was not found; name it in VK_DRIVER_FILES")


def _serve(connection: Connection, module: str, workload: Workload) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Peers print banners, and the tables go there.
    try:
        contender = importlib.import_module(module).prepare(workload)
        connection.send(None)
        while True:
            is_run = connection.recv() == "run"
            connection.send(sum(seconds(contender) for _ in waits(workload)) if is_run else contender.fetch())
    except Exception as problem:
        connection.send(PeerError(f"{type(problem).__name__}: {problem}".strip().splitlines()[0][:200]))


class PeerProcess:
    """Holds what the module's `prepare` makes of the workload."""

    def __init__(self, module: str, workload: Workload) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, module, workload))
        self._process.start()
        theirs.close()
        self.contender = Contender(partial(self._ask, "run"), partial(self._ask, "fetch"), times_itself=True)
        self._answer(_SECONDS_TO_PREPARE)

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, request: str) -> Any:
        self._signal(signal.SIGCONT)
        self._connection.send(request)
        return self._answer(_SECONDS_TO_RUN)

    def _answer(self, patience: int) -> Any:
        try:
            answer = (
                self._connection.recv() if self._connection.poll(patience) else PeerError(f"took over {patience} s")
            )
        except EOFError:
            answer = PeerError("crashed")
        if isinstance(answer, PeerError):
            self.close()
            raise answer
        self._signal(signal.SIGSTOP)
        return answer

    def _signal(self, number: int) -> None:
        assert self._process.pid
        os.kill(self._process.pid, number)
