"""Prints the errors that docs/accuracy.md sums up, for the default device."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import scipy.fft

import spvkit as sk

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import linalg_checks as checks

_LENGTHS = 59, 1000, 3**7, 10_007, 2**16
_ORDERS = 3, 30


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


if __name__ == "__main__":
    main()
