"""The three shader examples beside the same algorithms in hand-written GLSL, which needs glslangValidator.

python tools/bench/shaders.py                             times them on the default device
tools/simulate-gpu rdna3 tools/bench/shaders.py --count   counts their instructions, as a GPU's driver reports them
"""

from __future__ import annotations

import argparse
import importlib.util
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from harness import Contender, figure, race, table

import spvkit as sk

HERE = Path(__file__).resolve().parent
EXAMPLES = {
    "bloom": ("downsample", "upsample", "tone_map"),
    "particles": ("emit", "simulate", "splat", "develop"),
    "path_tracer": ("trace",),
}
INSTRUCTIONS = "Instructions", "Instruction count", "Instruction Count"
"""As RADV and Honeykrisp, NVK, and Turnip name them."""


def load(name: str) -> ModuleType:
    """A new copy of the example."""
    spec = importlib.util.spec_from_file_location(name, HERE.parents[1] / "examples" / f"{name}.py")
    assert spec and spec.loader
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    return example


def from_glsl(name: str) -> sk.Module:
    with tempfile.TemporaryDirectory() as folder:
        source, output = HERE / "glsl" / f"{name}.comp", Path(folder, "module.spv")
        subprocess.run(["glslangValidator", "--quiet", "--target-env", "vulkan1.1", source, "-o", output], check=True)
        return sk.Module.load(output)


def contender(example: ModuleType, clock: Callable[[], float]) -> Contender:
    draw = example.prepare()

    def run() -> float:
        start = clock()
        draw()
        sk.synchronize()
        return clock() - start

    return Contender(run, lambda: np.asarray(draw()).astype(int), times_itself=True)


def times(name: str, rounds: int, clock: Callable[[], float]) -> list[float]:
    ours, theirs = load(name), load(name)
    vars(theirs).update({kernel: from_glsl(kernel).kernel() for kernel in EXAMPLES[name]})
    contenders = {"spvkit": contender(ours, clock), "GLSL": contender(theirs, clock)}
    # The last bit of a rounding can send a path another way.
    if (differing := np.mean(abs(np.subtract(*(each.fetch() for each in contenders.values()))) > 1)) > 0.01:
        raise SystemExit(f"the pictures of {name} differ in {differing:.1%} of their numbers")
    return [1e3 * seconds for seconds in race(contenders, rounds, min).values()]


def instructions(module: sk.Module) -> int:
    statistics: dict[str, Any] = module.statistics()
    for key in statistics.keys() & INSTRUCTIONS:
        return int(statistics[key])
    raise SystemExit(f"{sk.default_device().name} does not count instructions; use tools/simulate-gpu")


def counts(name: str) -> dict[str, list[int]]:
    example = load(name)
    modules = {kernel: (getattr(example, kernel).compile(), from_glsl(kernel)) for kernel in EXAMPLES[name]}
    return {kernel: list(map(instructions, pair)) for kernel, pair in modules.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE", help=f"of {', '.join(EXAMPLES)}; by default all")
    parser.add_argument("--count", action="store_true", help="count instructions")
    parser.add_argument("--cpu-time", action="store_true", help="for a software driver on a busy machine")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    figures: dict[str, Any] = {}
    for name in arguments.names or EXAMPLES:
        if arguments.count:
            kernels = counts(name)
            figures[name] = np.sum(list(kernels.values()), axis=0)
            figures |= {f"{name}: {kernel}": pair for kernel, pair in kernels.items() if len(kernels) > 1}
        else:
            figures[name] = times(
                name, arguments.rounds, time.process_time if arguments.cpu_time else time.perf_counter
            )
    shown = str if arguments.count else figure
    rows = [[name, shown(ours), shown(theirs), f"{ours / theirs:.2f}"] for name, (ours, theirs) in figures.items()]
    print(f"{'Instructions' if arguments.count else 'Milliseconds'} on {sk.default_device().name}\n")
    print(table(["Example", "spvkit", "GLSL", "Ratio"], rows))


if __name__ == "__main__":
    main()
