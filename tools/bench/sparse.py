"""Times float32 CSR times a vector beside the driver's copy rate, a row-an-invocation GLSL shader, and SciPy."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from harness import Contender, check, race

import spvkit as sk

BASELINE = Path(__file__).resolve().parents[2] / "shaders" / "spmv_rows.comp"


def matrix(rows: int, mean: int, is_skewed: bool) -> Any:
    """Square, with columns drawn uniformly. Row lengths are Poisson, or follow Zipf's law in a random order."""
    random = np.random.default_rng(0)
    weights = 1 / random.permutation(np.arange(1, rows + 1)) if is_skewed else np.ones(rows)
    lengths = random.poisson(weights / weights.sum() * rows * mean)
    places = np.repeat(np.arange(rows, dtype=np.int32), lengths), random.integers(0, rows, lengths.sum(), np.int32)
    return scipy.sparse.csr_array((random.standard_normal(lengths.sum(), np.float32), places), (rows, rows))


def stencil(entries: int) -> Any:
    """Each point of a cubic grid with its 26 neighbours, whose elements of x are near each other in memory."""
    side = round((entries / 27) ** (1 / 3))
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    m = scipy.sparse.kron(scipy.sparse.kron(line, line, "csr"), line, "csr")
    values = np.random.default_rng(0).standard_normal(m.nnz, np.float32)
    return scipy.sparse.csr_array((values, m.indices, m.indptr), m.shape)


def on_device(function: Callable[[], Any]) -> Contender:
    return Contender(lambda: (function(), sk.synchronize()), lambda: np.asarray(function()))


def baseline_kernel() -> Any:
    if not shutil.which("glslangValidator"):
        raise SystemExit("the baseline needs glslangValidator, which Debian has in glslang-tools")
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder) / "baseline.spv"
        subprocess.run(["glslangValidator", "--quiet", "-V", BASELINE, "-o", module], check=True)
        return sk.Module.load(module).kernel()


def table_row(name: str, m: Any, baseline: Any, rounds: int) -> str:
    rows = m.shape[0]
    host = np.random.default_rng(1).standard_normal(rows, np.float32)
    a, x, y = sk.sparse.from_scipy(m), sk.asarray(host), sk.empty(rows)
    values, (positions, coordinates), *_ = sk.sparse.unpack(a)
    # Each array once. The copy reads and writes as many bytes in all, so both meet the same caches.
    nbytes, expected = a.nbytes + x.nbytes + y.nbytes, m.astype(np.float64) @ host
    source = sk.ones(nbytes // 8)
    products = partial(sk.jit(lambda v, c, x: sk.sum(v * x[c])), values, coordinates, x)

    def by_rows() -> Any:
        baseline(values, positions, coordinates, x, y, rows=rows, threads=rows)
        return y

    contenders = {
        "copy": check("the copy", on_device(partial(sk.jit(lambda x: sk.copy(x)), source)), np.ones(source.shape)),
        "spvkit": check("spvkit", on_device(partial(sk.jit(lambda a, x: a @ x), a, x)), expected),
        "products": check("the sum without rows", on_device(products), expected.sum()),
        "SciPy": Contender(partial(m.dot, host), partial(m.dot, host)),
    }
    try:
        contenders["baseline"] = check("the baseline", on_device(by_rows), expected)
    except SystemExit as wrong:
        # A driver that cuts loops short does so to its longest row.
        print(f"{name}: {wrong}")
    times = race(contenders, rounds)
    own, gathered = times["spvkit"], nbytes + 4 * (m.nnz - rows)
    beside = f"{times['baseline'] * 1e3:.1f} | {times['baseline'] / own:.1f}" if "baseline" in times else "wrong | -"
    share = times["copy"] / own
    return (
        f"| {name} | {m.nnz:,} | {np.diff(m.indptr).max():,} | {own * 1e3:.1f} | {nbytes / times['copy'] / 1e9:.1f} "
        f"| {share:.0%} | {share * gathered / nbytes:.0%} | {times['products'] * 1e3:.1f} | {beside} "
        f"| {times['SciPy'] * 1e3:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1 << 21, help="roughly, in each matrix")
    parser.add_argument("--means", type=int, nargs="+", default=[16, 64], help="mean entries in a row")
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each product")
    options = parser.parse_args()
    baseline = baseline_kernel()
    lines = [
        table_row(f"{kind}, {mean} a row", matrix(options.entries // mean, mean, is_skewed), baseline, options.rounds)
        for mean in options.means
        for kind, is_skewed in (("Uniform", False), ("Power law", True))
    ]
    lines.append(table_row("Stencil, 27 a row", stencil(options.entries), baseline, options.rounds))
    print(f"{sk.default_device().name}; median times\n")
    print(
        "| Matrix | Entries | Longest row | spvkit, ms | Copy, GB/s | Share of the copy | With each read of x "
        "| Without rows, ms | GLSL rows, ms | Ratio | SciPy, ms |\n" + "|---" * 11 + "|"
    )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
