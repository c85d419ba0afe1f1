"""Prints the errors that docs/accuracy.md sums up, for the default device."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

import spvkit as sk

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import linalg_checks as checks

_LENGTHS = 59, 1000, 3**7, 10_007, 2**16
_ORDERS = 3, 30
_BLOCKED_ORDER = 200


def transform_row(dtype: str) -> list[str]:
    cells = []
    for length in _LENGTHS:
        x = checks.gaussian(length, dtype)
        exact = scipy.fft.fft(x.astype(np.clongdouble))
        gaps = [np.linalg.norm(np.asarray(fft(x)) - exact) for fft in (sk.fft.fft, scipy.fft.fft)]
        cells.append("{:.1f} ({:.1f})".format(*np.float64(gaps / np.linalg.norm(exact) / np.finfo(dtype).eps)))
    return cells


def decomposition_row(dtype: str, order: int) -> list[str]:
    a = checks.hard_matrices(order, order, dtype)
    hermitian = a / 2 + checks.adjoint(a) / 2
    cases = ("qr", a), ("eigh", hermitian), ("svd", a), ("eig", a)
    return [f"{getattr(checks, name + '_errors')(x, getattr(sk.linalg, name)(x)).max():.0f}" for name, x in cases]


def blocked_row(dtype: str) -> list[str]:
    """Each beside LAPACK's error in the same precision."""
    hard = checks.hard_matrices(_BLOCKED_ORDER, _BLOCKED_ORDER, dtype)
    a, b = checks.gaussian((2, 4, _BLOCKED_ORDER, _BLOCKED_ORDER), dtype)
    positive = a @ checks.adjoint(a) + np.eye(_BLOCKED_ORDER, dtype=dtype)

    def errors(library: Any, **lower: bool) -> list[float]:
        factor = checks.wide(library.cholesky(positive, **lower))
        return [
            checks.qr_errors(hard, library.qr(hard)).max(),
            checks.solve_errors(a, b, library.solve(a, b)).max(),
            checks.errors(factor @ checks.adjoint(factor), positive, positive).max(),
        ]

    pairs = zip(errors(sk.linalg), errors(scipy.linalg, lower=True), strict=True)
    return [f"{ours:.0f} ({theirs:.0f})" for ours, theirs in pairs]


def main() -> None:
    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    row("Length", *(f"{length:,}" for length in _LENGTHS))
    print("|---" + "|---:" * len(_LENGTHS) + "|")
    for dtype in "complex64", "complex128":
        row(f"`{dtype}`", *transform_row(dtype))
    print("\n| Type | Order | `qr` | `eigh` | `svd` | `eig` |\n|---" + "|---:" * 5 + "|")
    for dtype in "float32", "complex64", "float64", "complex128":
        for order in _ORDERS:
            row(f"`{dtype}`", order, *decomposition_row(dtype, order))
    print(f"\n| Blocked, at order {_BLOCKED_ORDER} | `qr` | `solve` | `cholesky` |\n|---" + "|---:" * 3 + "|")
    for dtype in "float32", "complex64":
        row(f"`{dtype}`", *blocked_row(dtype))


if __name__ == "__main__":
    main()
