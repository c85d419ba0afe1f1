"""Derives the float64 library's polynomials and long constants: `python tools/fit_float64.py`. It needs mpmath.

It rewrites spvkit/kernels/float64/coefficients.py, and prints each polynomial's length and greatest error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fit_polynomials import entry
from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "spvkit/kernels/float64/coefficients.py"
NODES = 100
UNIT = 2**63
LEAST_ANGLE_EXPONENT = -30

mp.prec = 300

Curve = Callable[[mpf], mpf]


class Fit(NamedTuple):
    """Asks for the shortest P that is within 2**-bits of `function` from 0 to `high`, relative to `size`."""

    name: str
    formula: str
    high: float
    function: Curve
    bits: float = 58
    size: Curve | None = None
    """By default, the function."""
    exact_at_zero: bool = False


def odd(function: Curve) -> Curve:
    """The P for which the function is x P(x**2)."""
    return lambda square: function(mp.sqrt(square)) / mp.sqrt(square)


def erfc_argument(place: mpf) -> mpf:
    return (1 + 3 * place) / (1 - place)


# pow magnifies the error of LOG2 by up to 2**9.5, and expm1 that of EXP2 by 2**4.
FITS = (
    Fit("EXP2", "2**x = P(x)", 1, lambda x: 2**x, 61, exact_at_zero=True),
    Fit("EXPM1", "expm1(x) = x P(x + 1/16)", 0.125, lambda x: mp.expm1(x - 0.0625) / (x - 0.0625)),
    Fit("LOG2", "log2((1 + x) / (1 - x)) = 2 x P(x**2)", 0.02944, odd(lambda x: mp.atanh(x) / mp.ln2), 63.5),
    Fit("SIN", "sin(x pi / 2) = x P(x**2)", 1, odd(lambda x: mp.sinpi(x / 2))),
    Fit("ATAN", "atan(x) = x P(x**2)", 1, odd(mp.atan), 57),
    Fit("ERF", "erf(x) = x P(x**2)", 1, odd(mp.erf), 56),
    Fit(
        "ERFC",
        "1 - erf(x) = 4 exp(-x**2) P((x - 1) / (x + 3))",
        *(0.556, lambda place: mp.erfc(erfc_argument(place)) * mp.exp(erfc_argument(place) ** 2) / 4, 56),
        # The error counts as it does in erf, but is never so free that P runs wild.
        size=lambda place: min(mp.exp(erfc_argument(place) ** 2) / 4, 2**30),
    ),
)


def candidates(fit: Fit) -> Iterator[tuple[list[int], mpf]]:
    """Ever longer polynomials, with their errors. Least squares on Chebyshev's nodes is close to the best fit."""
    nodes = [fit.high * (1 + mp.cospi(mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    values = [fit.function(x) for x in nodes]
    sizes = [fit.size(x) for x in nodes] if fit.size else values
    head = [fit.function(mpf(0))] if fit.exact_at_zero else []
    target = mp.matrix([(value - sum(head)) / size for value, size in zip(values, sizes, strict=True)])
    for terms in itertools.count(6):
        powers = range(len(head), terms)
        basis = mp.matrix([[x**power / size for power in powers] for x, size in zip(nodes, sizes, strict=True)])
        solution = mp.lu_solve(basis, target)
        yield [int(mp.nint(c * UNIT)) for c in (*head, *solution)], mp.norm(basis * solution - target, mp.inf)


def check_range(fit: Fit, coefficients: list[int]) -> None:
    """Horner's sums must fit the formats that `functions.polynomial` reads them in."""
    for x in mp.linspace(0, fit.high, NODES):
        *earlier, last = itertools.accumulate(reversed(coefficients), lambda total, c, x=x: total * x + c)
        if max(map(abs, earlier)) >= UNIT or not 0 < last < 2 * UNIT:
            raise ArithmeticError(f"{fit.name} leaves its fixed-point range at {mp.nstr(x)}")


def hexadecimal(number: int) -> str:
    return f"{'-' * (number < 0)}0x{abs(number):016X}"


def polynomial(fit: Fit) -> str:
    coefficients, error = next(found for found in candidates(fit) if found[1] < 2**-fit.bits)
    if fit.exact_at_zero:
        # 2**x must stay below 2.
        coefficients[-1] -= max(sum(coefficients) - (2 * UNIT - 1), 0)
    check_range(fit, coefficients)
    print(f"{fit.name:6} {len(coefficients):2} terms, 2**{float(mp.log(error, 2)):.1f}")
    return entry(fit.name, list(map(hexadecimal, coefficients)), f"{fit.formula}, for P from 0 to {fit.high}.")


def constant(name: str, value: mpf) -> str:
    fraction, exponent = mp.frexp(value)
    return f"{name} = ({exponent - 1}, {hexadecimal(int(mp.nint(fraction * 2**64)))})\n"


def turns_per_radian() -> Iterator[str]:
    yield f'LEAST_ANGLE_EXPONENT = {LEAST_ANGLE_EXPONENT}\n"""Below 2**this, sin(x) and tan(x) round to x."""\n'
    count = (1023 - LEAST_ANGLE_EXPONENT) // 64 + 4
    with mp.workprec(64 * (count + 1)):
        digits = int(mp.ldexp(1 / (2 * mp.pi), LEAST_ANGLE_EXPONENT - 52 + 64 * count))
    words = [hexadecimal((digits >> 64 * place) % 2**64) for place in reversed(range(count))]
    yield entry("TURNS_PER_RADIAN", words, "The turns in the last place of the least angle, in base 2**64.")


def entries() -> Iterator[str]:
    yield from map(polynomial, FITS)
    values = {"LOG2_E": 1 / mp.ln2, "LN_2": +mp.ln2, "LOG10_2": mp.log10(2), "HALF_PI": mp.pi / 2}
    yield "# Each is an exponent and a significand.\n" + "".join(itertools.starmap(constant, values.items()))
    yield from turns_per_radian()


if __name__ == "__main__":
    header = '"""Made by tools/fit_float64.py. Each P is listed from its lowest power up, in units of 2**-63."""\n'
    OUTPUT.write_text("\n".join([header, *entries()]))
