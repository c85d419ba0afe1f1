"""What the benchmarks share: interleaved timing, checked results, and tables."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Key = TypeVar("_Key")


class Contender(NamedTuple):
    run: Callable[[], Any]
    """Does the work once, and waits for it."""
    fetch: Callable[[], np.ndarray[Any, Any]]
    times_itself: bool = False
    """Then `run` gives the seconds that it took."""


def error_of(contender: Contender, expected: np.ndarray[Any, Any]) -> float:
    """The largest, as a share of the largest value."""
    return float(np.abs(np.ravel(contender.fetch()) - np.ravel(expected)).max() / np.abs(expected).max())


def check(name: str, contender: Contender, expected: np.ndarray[Any, Any]) -> Contender:
    if not (error := error_of(contender, expected)) < 1e-4:
        raise SystemExit(f"{name} gave a wrong result: its largest error is {error:.1e} of the largest value")
    return contender


def seconds(contender: Contender) -> float:
    start = time.perf_counter()
    own = contender.run()
    return float(own) if contender.times_itself else time.perf_counter() - start


def race(
    contenders: Mapping[_Key, Contender], rounds: int, summary: Callable[[list[float]], float] = statistics.median
) -> dict[_Key, float]:
    """Each one's time. They are interleaved, so that a slow spell of the machine falls on all of them."""
    times: dict[_Key, list[float]] = {key: [] for key in contenders}
    for _ in range(rounds):
        for key, contender in contenders.items():
            times[key].append(seconds(contender))
    return {key: summary(samples) for key, samples in times.items()}


def jitted(function: Callable[..., Any], *arrays: Any) -> Contender:
    """spvkit with its default options, and the operands already on the device."""
    import spvkit as sk

    compiled, operands = sk.jit(function), list(map(sk.asarray, arrays))
    return Contender(lambda: (compiled(*operands), sk.synchronize()), lambda: np.asarray(compiled(*operands)))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown, with the figures to the right."""
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(number: float) -> str:
    """With three digits at most, and no exponent."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:.1f}" if number >= 0.995 else f"{number:.2f}"
