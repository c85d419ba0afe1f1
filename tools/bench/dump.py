"""Times `spvkit dump` as a whole process: a small module, then ever larger ones, to show that it grows linearly.

python tools/bench/dump.py [MODULE.spv ...]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spvkit.spirv.tools import assemble

SMALL_BUDGET = 0.2
LARGE_BYTES, LARGE_BUDGET = 2_600_000, 3.0
GROWTH_BUDGET = 1.5
"""How much more a byte may cost in the largest module than in one an eighth its size."""

_HEAD = """; Version: 1.3
OpCapability Shader
OpCapability Linkage
%glsl = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
{names}
%float = OpTypeFloat 32
%vector = OpTypeVector %float 4
%pointer = OpTypePointer Private %vector
%signature = OpTypeFunction %float %float
%state = OpVariable %pointer Private
"""
_FUNCTION = """%f{n} = OpFunction %float None %signature
%x{n} = OpFunctionParameter %float
%start{n} = OpLabel
%loaded{n} = OpLoad %vector %state Aligned 16
%part{n} = OpCompositeExtract %float %loaded{n} 1
%product{n} = OpFMul %float %part{n} %k{n}
%sum{n} = OpFAdd %float %product{n} %x{n}
%root{n} = OpExtInst %float %glsl Sqrt %sum{n}
OpReturnValue %root{n}
OpFunctionEnd
"""
_BYTES_A_FUNCTION = 200


def synthetic_module(size: int) -> bytes:
    """About `size` bytes of small named functions, each with a constant of its own."""
    numbers = range(max(1, size // _BYTES_A_FUNCTION))
    head = _HEAD.format(names="\n".join(f'OpName %f{n} "function{n}"' for n in numbers))
    constants = "".join(f"%k{n} = OpConstant %float {n}.1\n" for n in numbers)
    return assemble(head + constants + "".join(_FUNCTION.format(n=n) for n in numbers))


def best_time(arguments: list[str], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def time_dump(label: str, path: Path, repeats: int) -> float:
    seconds = best_time(["-m", "spvkit", "dump", str(path)], repeats)
    print(f"{label:<28}{path.stat().st_size:>12,} bytes{1000 * seconds:>9.0f} ms", flush=True)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", type=Path, help="real modules to time as well")
    arguments = parser.parse_args()
    print(f"{'Python alone':<46}{1000 * best_time(['-c', 'pass'], 7):>9.0f} ms")
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "synthetic.spv")
        for size in (4000, LARGE_BYTES // 4, LARGE_BYTES, 2 * LARGE_BYTES):
            path.write_bytes(synthetic_module(size))
            seconds[size] = time_dump("synthetic", path, 7 if size == 4000 else 2)
    for path in arguments.modules:
        time_dump(path.name, path, 2)
    small, quarter, large, double = seconds.values()
    growth = (double - small) / (8 * (quarter - small))
    results = (
        ("a small module, in seconds", small, SMALL_BUDGET),
        ("2.6 MB, in seconds", large, LARGE_BUDGET),
        ("the cost of a byte at 8 times the size", growth, GROWTH_BUDGET),
    )
    for what, measured, budget in results:
        print(f"{'ok  ' if measured <= budget else 'MISS'} {what}: {measured:.2f} (budget {budget})")
    return int(any(measured > budget for _, measured, budget in results))


if __name__ == "__main__":
    sys.exit(main())
