"""Times sk.fft and sk.linalg beside NumPy, in single precision. Each result is checked first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Contender, check, race

import spvkit as sk

Case = tuple[str, tuple[int, ...], Callable[[Any, Any], Any]]
"""A name, the operand's shape, and a function of the namespace and the operand that has one right answer."""

_LARGE = 500, 500
_TRANSFORMS: list[Case] = [
    ("fft", shape, lambda xp, x: xp.fft.fft(x)) for shape in ((1024, 1024), (100_000,), (1_000_000,), (100_003,))
]
_FACTORIZATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "solve": lambda xp, a: xp.linalg.solve(a, a[..., :1]),
    "cholesky": lambda xp, a: xp.linalg.cholesky(a),
    "qr": lambda xp, a: xp.linalg.qr(a).R,
    "inv": lambda xp, a: xp.linalg.inv(a),
    "slogdet": lambda xp, a: xp.linalg.slogdet(a).logabsdet,
}
_SPECTRA: dict[str, Callable[[Any, Any], Any]] = {
    "eigh": lambda xp, a: xp.linalg.eigh(a).eigenvalues,
    "svd": lambda xp, a: xp.linalg.svd(a).S,
}


def _cases() -> list[Case]:
    small = 10_000, 3, 3
    return [
        *_TRANSFORMS,
        *((name, shape, function) for name, function in _FACTORIZATIONS.items() for shape in (small, (1024, 1024))),
        *((name, shape, function) for name, function in _SPECTRA.items() for shape in (small, _LARGE)),
        *(("eig", shape, lambda xp, a: xp.sum(xp.linalg.eig(a).eigenvalues, -1)) for shape in (small, (200, 200))),
    ]


def _operand(name: str, shape: tuple[int, ...]) -> Any:
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    if name in ("cholesky", "eigh", "solve", "inv"):
        return x @ x.mT + shape[-1] * np.eye(shape[-1], dtype=np.float32)
    return x.astype(np.complex64) if name == "fft" else x


def _times(name: str, shape: tuple[int, ...], function: Callable[[Any, Any], Any]) -> dict[str, float]:
    host = _operand(name, shape)
    on_device = sk.asarray(host)
    ours = Contender(lambda: (function(sk, on_device), sk.synchronize()), lambda: np.asarray(function(sk, on_device)))
    numpy = Contender(lambda: function(np, host), lambda: function(np, host))
    return race({"spvkit": check(name, ours, numpy.fetch()), "NumPy": numpy}, rounds=1 if shape == _LARGE else 3)


def main() -> None:
    print(f"On {sk.default_device().name}, after a first call: the median of 3 runs, or one run at {_LARGE}.\n")
    print("| Function | Shape | spvkit, ms | NumPy, ms | Ratio |\n|---|---|---:|---:|---:|")
    for name, shape, function in _cases():
        times = _times(name, shape, function)
        ours, numpy = times["spvkit"] * 1e3, times["NumPy"] * 1e3
        print(f"| `{name}` | {shape} | {ours:,.1f} | {numpy:,.1f} | {ours / numpy:.1f} |", flush=True)


if __name__ == "__main__":
    main()
