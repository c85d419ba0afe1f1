"""A compiled program and a loaded one beside the same function under jit, in CPU time.

Usage: python tools/bench/programs.py [KIND ...]        such as matmul or minilm; by default all the workloads.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Contender, check, figure, race, table
from peer_spvkit import FUNCTIONS
from workloads import HEADLINE, MODELS, Workload

import spvkit as sk

ROUNDS = 7


def contender(function: Callable[..., Any], operands: list[Any]) -> Contender:
    """CPU time counts a software driver's threads, and not the machine's other work."""

    def run() -> float:
        start = time.process_time()
        function(*operands)
        sk.synchronize()
        return time.process_time() - start

    def fetch() -> Any:
        result = function(*operands)
        return np.asarray(next(iter(result.values())) if isinstance(result, dict) else result)

    return Contender(run, fetch, times_itself=True)


def row(workload: Workload) -> list[str]:
    operands = list(map(sk.asarray, workload.arrays))
    function: Any = sk.onnx.load(workload.published()) if workload.kind in MODELS else sk.jit(FUNCTIONS[workload.kind])
    program = function.compile(*operands)
    with tempfile.TemporaryDirectory() as folder:
        program.save(folder)
        ways = {"jit": function, "compiled": program, "loaded": sk.load(folder)}
        ways["saved modules"] = sk.load(folder, recompile=False)
    contenders = {name: check(name, contender(way, operands), workload.expected) for name, way in ways.items()}
    jitted, *others = race(contenders, ROUNDS, min).values()
    return [workload.name, figure(jitted * 1e3), *(f"{other / jitted:.2f}" for other in others)]


if __name__ == "__main__":
    chosen = [workload for workload in HEADLINE if workload.kind in (sys.argv[1:] or [workload.kind])]
    print(f"{sk.default_device().name}; the least of {ROUNDS} runs, and programs as multiples of jit's\n")
    print(table(["Workload", "jit, ms", "compile", "sk.load", "sk.load, recompile=False"], map(row, chosen)))
