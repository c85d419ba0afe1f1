"""Each element on its own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.ir.lengths import maximum
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Elementwise, ceil_divide, dispatch_1d, vector_width


@sl.func
def store_all(places: Any, compute: Function, store: Function) -> None:
    """All loads come before all stores, so that each kind can merge into wide accesses."""
    values = [compute(at) for at in places]
    for at, value in zip(places, values, strict=True):
        store(at, value)


@sl.func
def elementwise(count: Scalar, compute: Function, store: Function, width: int, iterations: int, unroll: int) -> None:
    """In each iteration an invocation takes `unroll` vectors of `width`. The first few also take a leftover each."""
    step = width * unroll
    vectors, lanes = count // step, sl.workgroup_size(0)
    for i in range(iterations):
        vector = sl.global_id(0) if iterations == 1 else (sl.group_id(0) * iterations + i) * lanes + sl.local_id(0)
        if vector < vectors:
            firsts = [(at * vectors + vector) * width for at in range(unroll)]
            store_all([first + part for first in firsts for part in range(width)], compute, store)
    if step > 1 and count % step != 0 and sl.global_id(0) < count % step:
        store_all([vectors * step + sl.global_id(0)], compute, store)


def _settings(work: Elementwise) -> Iterator[tuple[int, int, int, int]]:
    """The workgroup's size, and the kernel's parameters."""
    device = heuristics_for(work.target)
    if work.family == "plain" or work.is_general or work.size < device.least_for_vectors:
        yield 64, 1, 1, 1
    elif work.family == "software" and device.elementwise_iterations > 1 and work.size >= device.least_for_iterations:
        yield 64, WIDE, device.elementwise_iterations, 1
    if work.family == "gpu":
        # Narrow types need wider vectors, or several, to have as many bytes in flight.
        width = vector_width(work.itemsize, 0, work.is_static) if work.size >= device.least_for_unrolling else WIDE
        unroll = max(16 // (work.itemsize * width), 1) if work.size >= device.least_for_unrolling else 1
        yield device.streaming.workgroup, width, 1, min(unroll, device.streaming.unroll)
        yield from product((128, 256, 512), [width], [1], (1, 2, 4))
    yield 256, WIDE, 1, 1
    # Where the driver limits an invocation's iterations, an op that loops must not be inside another loop.
    has_loops = work.family != "gpu" and not work.target.max_loop_iterations
    yield from product((64, 256), (4, 8), (1, 16) if has_loops else (1,), [1])


def _dispatch(work: Elementwise, setting: tuple[int, int, int, int]) -> Dispatch:
    size, width, iterations, unroll = setting
    invocations = maximum(ceil_divide(work.size // (width * unroll), iterations), 1)
    return dispatch_1d(elementwise, work.target, invocations, size, width=width, iterations=iterations, unroll=unroll)


register(Schedule("elementwise", "elementwise", FAMILIES, _settings, _dispatch, fits_any_size=True))
