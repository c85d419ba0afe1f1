"""Sorts, selection and scans beside NumPy, with the dispatches that each takes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Contender, check, figure, jitted, race, table

import spvkit as sk


def _argsort(xp: Any, x: Any) -> Any:
    return xp.argsort(x, stable=True)


def _greatest(count: int, xp: Any, x: Any) -> Any:
    return sk.topk(x, count).values if xp is sk else -np.sort(np.partition(-x, count - 1)[..., :count])


CASES: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    "argsort, 1M": (_argsort, (1 << 20,)),
    "argsort, 4096 x 100": (_argsort, (4096, 100)),
    "top 40 of 50,257": (partial(_greatest, 40), (50_257,)),
    "top 1000 of 1M": (partial(_greatest, 1000), (1 << 20,)),
    "top 2 of 4096 x 64": (partial(_greatest, 2), (4096, 64)),
    "cumsum, 1M": (lambda xp, x: xp.cumsum(x), (1 << 20,)),
}


def main() -> None:
    rows = []
    for name, (function, shape) in CASES.items():
        x, ours = np.random.default_rng(0).standard_normal(shape, np.float32), partial(function, sk)
        on_host = partial(function, np, x)
        times = race({sk: check(name, jitted(ours, x), on_host()), np: Contender(on_host, on_host)}, 5)
        on_device = sk.asarray(x)
        with sk.profile() as profile:
            sk.jit(ours)(on_device)
        rows.append([name, str(len(profile.launches)), *(figure(times[xp] * 1e3) for xp in (sk, np))])
    print(f"{sk.default_device().name}\n\n" + table(["Work", "Dispatches", "Milliseconds", "NumPy"], rows))


if __name__ == "__main__":
    main()
