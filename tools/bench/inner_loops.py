"""Counts the instructions in the inner loops of matmul and attention, as a GPU's own compiler makes them.

    tools/simulate-gpu rdna3 tools/bench/inner_loops.py

Matmul stands beside each setting of the GLSL in trials/, and attention beside examples/flash_attention.py. It needs
glslang 13 or later; GLSLANG names it. A driver that shows no machine code gives the whole kernel's count. On a
software driver it times the two attentions.
"""

from __future__ import annotations

import re
import runpy
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from trials.sweep import SETTINGS, compile_trial

import spvkit as sk
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.compiler.tensor.program import plan_program

# By the names of RADV, NVK, Turnip and Honeykrisp.
SPILLS = "Spilled VGPRs", "Spilled SGPRs", "Spills to memory", "STP Count", "Spills"
LABEL = re.compile(r"^(BB\d+|l\d+):|^block\S* \d+ (L\d+)|^\s*\d+\[\w+\] (l\d+):")
JUMP = re.compile(r"\b(?:s_c?branch\w*|bra|br|jump)\b.*?\b(BB\d+|[Ll]\d+)\b")
NO_INSTRUCTION = re.compile(r"^\s*(;|$|}|block)")
NEVER_GOES_ON = re.compile(r"\b(s_branch|s_endpgm|bra pT|exit|jump|end)\b")
SIDE = 4096
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "flash_attention.py"))


class Count(NamedTuple):
    instructions: int
    spills: int


def longest_loop(code: str) -> list[str]:
    """Its instructions. A driver may put a block that leaves the loop between two that are in it."""
    labels, lines = {}, []
    for line in code.splitlines():
        if label := LABEL.match(line):
            labels[label[label.lastindex or 0]] = len(lines)
        elif not NO_INSTRUCTION.match(line):
            lines.append(line)
    targets = [labels[jump[1]] if (jump := JUMP.search(line)) else None for line in lines]
    loops: list[set[int]] = [set()]
    for last, first in enumerate(targets):
        if first is not None and first <= last:
            loops.append(body := {last})
            for at in range(last - 1, first - 1, -1):
                if targets[at] in body or (at + 1 in body and not NEVER_GOES_ON.search(lines[at])):
                    body.add(at)
    return [lines[at] for at in sorted(max(loops, key=len))]


def count(module: sk.Module) -> Count:
    statistics, code = module.kernel().inspect()
    whole = next(value for name, value in statistics.items() if re.fullmatch(r"Instruction(s| [Cc]ount)", name))
    # Turnip writes a repeated instruction once.
    repeats = [int(found[1]) if (found := re.search(r"\(rpt(\d)\)", line)) else 0 for line in longest_loop(code)]
    return Count(len(repeats) + sum(repeats) or int(whole), sum(int(statistics.get(name, 0)) for name in SPILLS))


def best_trial(family: str, transposes: bool) -> tuple[float, str]:
    """The fewest instructions for each multiply-add, among the settings that fit the device."""
    target, found = sk.default_device().target, []
    for setting in SETTINGS[family]:
        # Every invocation must have a vector of each operand to load.
        vectors = min(setting["BM"], setting["BN"]) * setting["BK"] // 8
        if (
            setting.get("NT", 0) == transposes
            and vectors >= setting.get("WM", 0) * setting.get("WN", 0) * target.subgroup_size
        ):
            with tempfile.TemporaryDirectory() as folder:
                module = sk.Module.load(compile_trial(folder, family, setting, target.subgroup_size))
            try:
                instructions, spills = count(module)
            except sk.DeviceError:
                continue
            products = (
                setting["BM"] * setting["BN"] * setting["BK"] / module.reflect().entry_points[0].workgroup_size[0]
            )
            name = " ".join(f"{key}={value}" for key, value in setting.items()) + f", {spills} spills" * bool(spills)
            found.append((instructions / products, name))
    return min(found)


def own(function: Callable[..., sk.Array], *specs: sk.ArraySpec) -> tuple[Count, tuple[int, ...]]:
    """With the default tile, whose last number is its invocations."""
    target = sk.default_device().target
    _, ((recipe, options),) = plan_program(sk.jit(function).lower(*specs), {}, target, Options())
    return count(sk.Module(compile_kernel(recipe.build(target), target, options))), dict(recipe.arguments)["tiling"]


def compare_matmul(dtype: str, family: str, transposes: bool) -> bool:
    found, (*tile, invocations) = own(
        lambda a, b: a @ (b.T if transposes else b), *[sk.ArraySpec((SIDE, SIDE), dtype)] * 2
    )
    ours, (best, setting) = found.instructions * invocations / prod(tile), best_trial(family, transposes)
    name, shape = f"{dtype} a @ b{'.T' * transposes}", " x ".join(map(str, tile))
    print(f"  {name}: {ours:.4f} ({shape}, {found.spills} spills); the best trial {best:.4f} ({setting})")
    return ours <= best and not found.spills


def count_attention(features: int, is_causal: bool) -> tuple[float, float]:
    specs = [sk.ArraySpec((64, 2048, features), "float16")] * 3
    found, (queries, keys, invocations) = own(partial(sk.nn.attention, is_causal=is_causal), *specs)
    taught = count(EXAMPLE["attention"].compile(*specs, is_causal).modules[0]).instructions
    scores = prod(EXAMPLE["tile_for"](sk.float16)) / EXAMPLE["flash"].workgroup_size[0]
    return found.instructions * invocations / (queries * keys), taught / scores


def time_attention(features: int, is_causal: bool) -> tuple[float, float]:
    arrays = [sk.asarray(x) for x in np.random.default_rng(0).standard_normal((3, 4, 512, features)).astype("float16")]

    def milliseconds(function: Callable[..., sk.Array]) -> float:
        run = lambda: (function(*arrays, is_causal=is_causal), sk.synchronize())  # noqa: E731
        return 1e3 * min(timeit.repeat(run, timer=time.process_time, number=1, repeat=4))

    return milliseconds(sk.jit(sk.nn.attention, schedule="gpu")), milliseconds(EXAMPLE["attention"])


def main() -> int:
    target, holds = sk.default_device().target, True
    print(target.name)
    if is_gpu := target.kind != "software":
        print("Matmul: instructions for each multiply-add")
        cases = [("float16", "matmul_khr", each) for each in (False, True) if target.matrix_block("float16")]
        holds = all([compare_matmul(*case) for case in [("float32", "matmul_f32", False), *cases]])  # noqa: C419
    if is_gpu and not target.matrix_block("float16"):
        return not holds  # A product in registers is a loop within the loop, which a count cannot weigh.
    print("Attention in float16:", "instructions for each score" if is_gpu else "processor milliseconds")
    for features, is_causal in ((64, False), (128, True)):
        library, example = (count_attention if is_gpu else time_attention)(features, is_causal)
        name = f"{features} features{', causal' * is_causal}"
        print(f"  {name}: the library {library:.1f}, the example {example:.1f} ({example / library:.2f} times)")
    return not holds


if __name__ == "__main__":
    sys.exit(main())
