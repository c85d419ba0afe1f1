"""Derives the Chebyshev series of sk.special, and writes spvkit/special/coefficients.py."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 40
_NODES = 48
_HEAD = '''"""Chebyshev series, written by tools/fit_special.py, which says what each stands for.

Each is the two ends of an interval, and then the coefficients on it.
"""

# fmt: off
'''


def _stirling_error(x: Any) -> Any:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def _erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


def _erfcinv_tail(s: Any) -> Any:
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) + s * s, s) / s


def _dawson(x: Any) -> Any:
    return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def _hankel(n: int, x: Any) -> Any:
    """P + iQ, the slow factor of J + iY."""
    return mp.hankel1(n, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(mp.pi * (2 * n + 1) / 4 - x)


def _of_root(function: Callable[[Any], Any], power: int = 1) -> Callable[[Any], Any]:
    """As a function of x², or of 1 / x²."""
    return lambda t: function(mp.sqrt(t) ** power)


def _bessel(n: int) -> dict[str, tuple[Any, ...]]:
    def y_regular(x: Any) -> Any:
        return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n

    def k_regular(x: Any) -> Any:
        return (mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x) / x**n

    return {
        f"J{n}": (_of_root(lambda x: mp.besselj(n, x) / x**n), 0, 25),
        f"Y{n}": (_of_root(y_regular), 0, 25),
        f"P{n}": (_of_root(lambda x: _hankel(n, x).real, -1), 0, 0.04),
        f"Q{n}": (_of_root(lambda x: _hankel(n, x).imag * x, -1), 0, 0.04),
        f"I{n}_FAR": (lambda t: mp.besseli(n, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t), 0, 0.125),
        f"K{n}": (_of_root(k_regular), 0, 1),
        f"K{n}_FAR": (lambda t: mp.besselk(n, 1 / t) * mp.exp(1 / t) / mp.sqrt(t), 0, 1),
    }


_ROOT = mp.findroot(mp.digamma, 1.5)
SERIES = {
    "LOG_GAMMA": (lambda f: mp.loggamma(2 + f) / f, -0.5, 0.5),
    "STIRLING": (_of_root(lambda x: x * _stirling_error(x), -1), 0, 0.024),
    "DIGAMMA": (lambda x: mp.digamma(x) / (x - _ROOT), 1, 2),
    "DIGAMMA_FAR": (_of_root(lambda x: (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) * x * x, -1), 0, 0.028),
    "ERFCX": (lambda t: _erfcx(4 / t - 4) * (4 / t - 3.5), 0, 1),
    "ERFINV": (_of_root(lambda y: mp.erfinv(y) / y), 0, 0.25),
    "ERFCINV": (lambda t: _erfcinv_tail(mp.exp(t)), -0.1875, 3.3125),
    "DAWSON": (_of_root(lambda x: _dawson(x) / x * (1 + x * x)), 0, 4),
    "DAWSON_MIDDLE": (lambda t: _dawson(1 / t) / t, 0.2, 0.5),
    "DAWSON_FAR": (_of_root(lambda x: _dawson(x) * x, -1), 0, 0.04),
    **_bessel(0),
    **_bessel(1),
}


def chebyshev(function: Callable[[Any], Any], low: float, high: float) -> list[float]:
    """By interpolation, and cut where the terms no longer matter in float64."""
    angles = [mp.pi * (at + mp.mpf(0.5)) / _NODES for at in range(_NODES)]
    values = [function(low + (mp.mpf(high) - low) * (1 + mp.cos(angle)) / 2) for angle in angles]
    terms = [mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * (2 if k else 1) / _NODES for k in range(_NODES)]
    count = 1 + max(k for k, term in enumerate(terms) if abs(term) > max(map(abs, terms)) * 2.0**-55)
    assert count < _NODES - 4
    return list(map(float, terms[:count]))


def main() -> None:
    text = _HEAD
    for name, (function, low, high) in SERIES.items():
        terms = chebyshev(function, low, high)
        rounded = [float(f"{term:.{max(17 + int(mp.log10(abs(term / terms[0]))), 1)}e}") for term in terms]
        numbers = textwrap.fill(", ".join(map(repr, (low, high, *rounded))) + ",", 116, break_on_hyphens=False)
        text += f"{name} = (\n{textwrap.indent(numbers, '    ')}\n)\n"
    (Path(__file__).parents[1] / "spvkit/special/coefficients.py").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
