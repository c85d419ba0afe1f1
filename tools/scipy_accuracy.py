"""Measures sk.special, sk.ndimage and sk.signal beside SciPy, on the default device.

Prints the tables, or with --write puts them in docs/accuracy.md. Most of its time goes to compiling.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import spvkit as sk

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import ndimage_cases  # noqa: E402
import signal_cases  # noqa: E402
from scipy_checks import error_of  # noqa: E402
from special_cases import GROUPS  # noqa: E402

TYPES = ("float32", "float64")


def figure(error: float) -> str:
    return f"{error:.1f}" if 0 < error < 10 else f"{error:,.0f}"


def special_rows() -> Iterator[str]:
    yield "| Functions | Arguments | Least scale | `float32` | `float64` |\n|---|---|---:|---:|---:|"
    for group in GROUPS:
        names, errors = group.names.split(), []
        for dtype in TYPES:
            given = group.arguments(dtype, 2000)
            errors.append(
                max(group.error(name, given, np.asarray(getattr(sk.special, name)(*given))) for name in names)
            )
        cells = ", ".join(f"`{name}`" for name in names), "; ".join(map(str, group.ranges)), f"{group.floor or ''}"
        yield f"| {' | '.join((*cells, *map(figure, errors)))} |"


def family_rows(count: int) -> Iterator[str]:
    yield "| Family | `float32` | `float64` |\n|---|---:|---:|"
    for module in ndimage_cases, signal_cases:
        for family in module.FAMILIES:
            errors = dict.fromkeys(TYPES, 0.0)
            for dtype, seed in ((dtype, seed) for dtype in TYPES for seed in range(count)):
                call = getattr(module.Draws(seed, dtype, (20, 40) if module is ndimage_cases else (200, 700)), family)()
                for found, wanted in zip(call.on_device(), call.expected(), strict=True):
                    if found.real.dtype.name == dtype or dtype == "float32" or found.dtype.kind in "biu":
                        errors[dtype] = max(errors[dtype], error_of(found, wanted) / float(np.finfo(dtype).eps))
            yield f"| {family.replace('_', ' ').capitalize()} | {' | '.join(map(figure, errors.values()))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--only", choices=("special", "families"))
    parser.add_argument("--count", type=int, default=6, help="the random calls for each family and type")
    options, page = parser.parse_args(), ROOT / "docs/accuracy.md"
    for name, rows in {"special": special_rows(), "families": family_rows(options.count)}.items():
        if options.only in (None, name):
            print(text := f"On {sk.default_device().name}:\n\n" + "\n".join(rows) + "\n")
            if options.write:
                table = re.compile(rf"(?<=<!-- scipy_accuracy {name} -->\n).*?(?=<!-- done -->)", re.DOTALL)
                page.write_text(table.sub(text, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
