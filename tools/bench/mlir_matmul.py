"""Times linalg.matmul beside sk.matmul, in float32."""

from __future__ import annotations

import argparse
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender, check, figure, race, table

import spvkit as sk
from spvkit import mlir

SHAPES = ["512x512x512", "1024x1024x1024", "333x517x771"]
PRODUCT = """func.func @product(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %a, %c0 : {a}
  %n = tensor.dim %b, %c1 : {b}
  %empty = tensor.empty({sizes}) : {c}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
  %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
  return %c : {c}
}}"""


def shape(text: str) -> tuple[int, int, int]:
    m, k, n = map(int, text.split("x"))
    if min(m, k, n) < 1:
        raise ValueError(text)
    return m, k, n


def loaded(m: int | str, k: int | str, n: int | str) -> Callable[..., Any]:
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "product.mlir")
        path.write_text(PRODUCT.format(a=a, b=b, c=c, sizes="%m, %n" * (m == "?")))
        return mlir.load(path)


def contender(function: Callable[..., Any], *arrays: sk.Array) -> Contender:
    return Contender(lambda: (function(*arrays), sk.synchronize()), lambda: np.asarray(function(*arrays)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=shape, default=list(map(shape, SHAPES)), metavar="MxKxN")
    parser.add_argument("--rounds", type=int, default=11, help="timed runs of each product")
    options = parser.parse_args()
    rows = []
    for m, k, n in options.shapes:
        a, b = (np.random.default_rng(0).standard_normal(size, np.float32) for size in ((m, k), (k, n)))
        arrays, expected = (sk.asarray(a), sk.asarray(b)), a.astype(np.float64) @ b
        functions = {
            "eager": sk.matmul,
            "jit": sk.jit(lambda x, y: sk.matmul(x, y)),
            "static": loaded(m, k, n),
            "dynamic": loaded("?", "?", "?"),
        }
        contenders = {name: check(name, contender(own, *arrays), expected) for name, own in functions.items()}
        rates = [2 * math.prod((m, k, n)) / seconds / 1e9 for seconds in race(contenders, options.rounds).values()]
        share = min(rates[2:]) / max(rates[:2])
        rows.append([f"{m} x {k} x {n}", *map(figure, rates), f"{share:.0%}"])
    print(f"{sk.default_device().name}; median GFLOP/s\n")
    print(
        table(["M x K x N", "`sk.matmul`", "Under `sk.jit`", "`linalg.matmul`", "Dynamic shapes", "Worst ratio"], rows)
    )


if __name__ == "__main__":
    main()
