"""What a length that jit has not seen costs, beside a warm call with that length compiled in. Both get new arrays."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from harness import figure, table

import spvkit as sk

_WIDTH, _HEADS, _CONTEXT = 256, 4, 8192
_LENGTHS = range(101, 131)
_COMPILED_IN = 115, 116
"""An odd length and an aligned one."""


def _elementwise(x: sk.Array) -> sk.Array:
    return sk.tanh(x) * 2 + 1


def _block(x: sk.Array, w: sk.Array) -> sk.Array:
    h = (sk.nn.rms_norm(x) @ w).reshape(len(x), _HEADS, -1).swapaxes(0, 1)
    x = x + sk.nn.attention(h, h, h, is_causal=True).swapaxes(0, 1).reshape(x.shape) @ w
    return x + sk.nn.silu(x @ w) @ w


def _decode(cache: sk.Array, position: int, k: sk.Array) -> sk.Array:
    cache[:, position : position + 1] = k
    return sk.nn.attention(k, cache[:, : position + 1], cache[:, : position + 1])


def _microseconds(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> tuple[float, float]:
    """The medians of this thread's own time, and of the time until the result is there."""
    own, whole = [], []
    for arguments in calls:
        sk.synchronize()
        start, clock = time.thread_time(), time.perf_counter()
        function(*arguments)
        own.append(time.thread_time() - start)
        sk.synchronize()
        whole.append(time.perf_counter() - clock)
    return 1e6 * statistics.median(own), 1e6 * statistics.median(whole)


def _row(name: str, function: Any, make: Callable[[int], tuple[Any, ...]], static: Sequence[str] = ()) -> list[str]:
    general, warm = sk.jit(function), []
    for length in (99, 98, 97, 95, 93):
        general(*make(length))
    new = _microseconds(general, list(map(make, _LENGTHS)))
    for length in _COMPILED_IN:
        calls, fixed = [make(length) for _ in _LENGTHS], sk.jit(function, static_argnames=static)
        _microseconds(fixed, [make(length) for _ in range(5)])
        warm.append(_microseconds(fixed, calls))
    (own, whole) = map(statistics.mean, zip(*warm, strict=True))
    return [name, *map(figure, (own, new[0], whole, new[1])), f"{new[1] / whole:.2f}"]


def main() -> None:
    w, k = sk.eye(_WIDTH), sk.ones((_HEADS, 1, 64))
    small, large = (sk.zeros((_HEADS, slots, 64)) for slots in (_LENGTHS.stop, _CONTEXT))
    rows = [
        _row("A small elementwise function", _elementwise, lambda n: (sk.ones(n),)),
        _row("A transformer block", _block, lambda n: (sk.ones((n, _WIDTH)), w)),
        _row(f"Decoding, in a cache of {_LENGTHS.stop}", _decode, lambda n: (small, n, k), ["position"]),
        _row(f"Decoding, in a cache of {_CONTEXT:,}", _decode, lambda n: (large, n, k), ["position"]),
    ]
    print(f"On {sk.default_device().name}, in µs, at {_LENGTHS.start} to {_LENGTHS.stop - 1} rows.\n")
    print(table(["", "Python, warm", "Python, new", "In all, warm", "In all, new", "Ratio"], rows))


if __name__ == "__main__":
    main()
