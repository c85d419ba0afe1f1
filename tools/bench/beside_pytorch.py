"""Times spvkit on a card beside PyTorch, with TF32 off, and checks each result. It goes on past a failure."""

from __future__ import annotations

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import Contender, error_of, figure, race, seconds, table
from pytorch_cases import CASES, Cases, to_host

import spvkit as sk

_ROUND_SECONDS = 0.02
"""A round makes so many calls before its one wait."""
_HEADING = ["Case", "spvkit, µs", "PyTorch, µs", "Of PyTorch's speed", "TFLOP/s", "GB/s", "First call, s"]


def on_host(result: Any) -> np.ndarray[Any, Any]:
    """In a type in which errors can be computed."""
    array = to_host(result) if isinstance(result, torch.Tensor) else np.asarray(result)
    return array.astype(np.float32) if array.itemsize < 4 else array


def repeated(call: Callable[[], Any], wait: Callable[[], None]) -> tuple[float, Contender]:
    """The seconds of the first call, and a contender whose run gives those of a later one."""
    once = Contender(lambda: (call(), wait()), lambda: on_host(call()))
    first = seconds(once)
    count = int(min(max(_ROUND_SECONDS / seconds(once), 1), 300))

    def run() -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    return first, Contender(run, once.fetch, times_itself=True)


def measure(name: str, options: argparse.Namespace) -> list[str]:
    warnings.filterwarnings("ignore", module="torch|pytorch_cases")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    case = CASES[name](Cases(options.torch_device, options.shrink))
    first, ours = repeated(case.ours, sk.synchronize)
    _, theirs = repeated(case.theirs, getattr(torch, options.torch_device).synchronize)
    if not (error := error_of(ours, theirs.fetch())) <= case.tolerance:
        raise ValueError(f"the results differ by {error:.1e} of the largest value")
    mine, other = race({"spvkit": ours, "PyTorch": theirs}, options.rounds).values()
    rates = [figure(cost / mine) if cost else "" for cost in (case.operations / 1e12, case.traffic / 1e9)]
    return [name, figure(mine * 1e6), figure(other * 1e6), f"{other / mine:.0%}", *rates, figure(first)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases whose names start so; by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=240, help="for all the cases; none gets more than a quarter")
    parser.add_argument("--torch-device", default="cuda", help="cpu tries this script without a card")
    parser.add_argument("--shrink", type=int, default=1, help="divides the long axes")
    options = parser.parse_args()
    if not getattr(torch, options.torch_device).is_available():
        raise SystemExit(f"this PyTorch has no {options.torch_device} device")
    print(f"{sk.default_device().name}, beside PyTorch {torch.__version__} on {options.torch_device}\n")
    print(table(_HEADING, []), flush=True)
    deadline, failures, pool = time.monotonic() + options.seconds, 0, None
    for name in (name for name in CASES if name.startswith(tuple(options.names) or "")):
        try:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError("no time was left")
            pool = pool or multiprocessing.get_context("spawn").Pool(1)
            row = pool.apply_async(measure, (name, options)).get(min(left, options.seconds / 4))
        except Exception as error:
            # A driver may have crashed, hung or lost the device, so the next case gets a new process.
            pool, failures = pool and pool.terminate(), failures + 1
            cause = " ".join(str(error).split())[:200] or "it crashed, or took too long"
            row = [name, f"failed: {type(error).__name__}: {cause}"]
        print(f"| {' | '.join(row)} |", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
