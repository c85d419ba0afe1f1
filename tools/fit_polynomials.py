"""Derives the math library's polynomials and long constants: `python tools/fit_polynomials.py`.

It rewrites spvkit/kernels/math/coefficients.py, and prints each polynomial's greatest relative error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

OUTPUT = Path(__file__).parents[1] / "spvkit/kernels/math/coefficients.py"
NODES = 2000
ROUNDS = 400

Curve = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    """Asks for the P of `terms` coefficients that makes `head + factor * P(variable)` closest to `function`."""

    name: str
    formula: str
    terms: int
    low: float
    high: float
    function: Curve
    head: Curve
    factor: Curve
    variable: Curve = np.positive
    size: Curve | None = None
    """What an error is relative to, if not the function."""


def odd(name: str, terms: int, high: float, function: Curve) -> Fit:
    formula = f"{name.lower()}(x) = x + x**3 P(x**2)"
    return Fit(name, formula, terms, 0, high, function, np.positive, lambda x: x**3, np.square)


def log_ratio(s: np.ndarray) -> np.ndarray:
    return 2 * np.arctanh(s)


erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

# Each interval is a little wider than its range reduction's, which rounds.
FITS = (
    Fit("EXP", "exp(x) = 1 + x P(x)", 5, -0.3467, 0.3467, np.exp, np.ones_like, np.positive),
    Fit("EXPM1", "expm1(x) = x + x**2 P(x)", 5, -0.3467, 0.3467, np.expm1, np.positive, np.square),
    odd("SINH", 3, 1, np.sinh),
    Fit(
        "LOG",
        "log((1 + x) / (1 - x)) = 2 x + x**3 P(x**2)",
        *(3, 0, 0.1716, log_ratio, lambda x: 2 * x, lambda x: x**3, np.square),
    ),
    Fit(
        "POW_LOG2",
        "log2((1 + x) / (1 - x)) = 2 x / log(2) + x**3 P(x**2)",
        *(3, 0, 0.063, lambda x: log_ratio(x) / math.log(2), lambda x: 2 * x / math.log(2), lambda x: x**3, np.square),
    ),
    odd("SIN", 3, 0.787, np.sin),
    Fit("COS", "cos(x) = 1 + x**2 P(x**2)", 4, 0, 0.787, np.cos, np.ones_like, np.square, np.square),
    odd("TAN", 7, 0.787, np.tan),
    odd("ASIN", 5, 0.5, np.arcsin),
    odd("ATAN", 8, 1, np.arctan),
    Fit("ERF", "erf(x) = x P(x**2)", 6, 0, 0.875, erf, np.zeros_like, np.positive, np.square),
    Fit(
        "ERFC_LOG2",
        "log2(1 - erf(x)) = P(x)",
        *(6, 0.875, 4, lambda x: np.log2(erfc(x)), np.zeros_like, np.ones_like),
        size=lambda x: erf(x) / erfc(x) / math.log(2),
    ),
)


def minimax(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, again and again, with more weight where the error was large."""
    weights = np.ones_like(target)
    for _ in range(ROUNDS):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        weights *= np.abs(basis @ solution - target)
        weights /= weights.max()
    return solution


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """The coefficients, lowest power first, and the error. Each is rounded before the rest are fitted again."""
    x = fit.low + (fit.high - fit.low) * (1 + np.cos(np.pi * (np.arange(NODES) + 0.5) / NODES)) / 2
    size = np.abs((fit.size or fit.function)(x))
    basis = np.vander(fit.variable(x), fit.terms, increasing=True) * (fit.factor(x) / size)[:, None]
    rest = (fit.function(x) - fit.head(x)) / size
    coefficients = []
    for power in range(fit.terms):
        coefficients.append(np.float32(minimax(basis[:, power:], rest)[0]))
        rest -= basis[:, power] * float(coefficients[-1])
    return coefficients, np.abs(rest).max()


def exact_pi() -> Fraction:
    """To some 400 bits, as 4 (atan(1/2) + atan(1/3))."""
    return 4 * sum(Fraction((-1) ** k, (2 * k + 1) * n ** (2 * k + 1)) for n in (2, 3) for k in range(200))


def pieces(value: Fraction, *widths: int) -> Iterator[float]:
    """Floats of so many significant bits each, whose sum is nearest to the value."""
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        piece = round(value / unit) * unit
        value -= piece
        yield float(piece)


def entry(name: str, items: list[str], meaning: str) -> str:
    line = f"{name} = ({', '.join(items)})"
    if len(line) > 120:
        line = f"{name} = (\n" + "".join(f"    {item},\n" for item in items) + ")"
    return f'{line}\n"""{meaning}"""\n'


def entries() -> Iterator[str]:
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"{fit.name:10} {error:.1e}")
        yield entry(fit.name, list(map(str, coefficients)), f"{fit.formula}, from {fit.low} to {fit.high}.")
    pi = exact_pi()
    yield entry("HALF_PI", list(map(repr, pieces(pi / 2, 12, 12, 12, 24))), "A sum. The first three have 12 bits each.")
    words = [f"0x{int(2 / pi * 2 ** (32 * index)) % 2**32:08X}" for index in range(8)]
    yield entry("TWO_OVER_PI", words, "In base 2**32, with the point after the first digit.")


if __name__ == "__main__":
    header = '"""Made by tools/fit_polynomials.py. Each P is listed from its lowest power up."""\n'
    OUTPUT.write_text("\n".join([header, *entries()]))
