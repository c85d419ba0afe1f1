"""Each element on its own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Elementwise, ceil_divide, dispatch_1d


@sl.func
def store_vector(first: Scalar, width: int, compute: Function, store: Function) -> None:
    """All loads come before all stores, so that each kind can merge into wide accesses."""
    values = [compute(first + part) for part in range(width)]
    for part, value in enumerate(values):
        store(first + part, value)


@sl.func
def elementwise(count: Scalar, compute: Function, store: Function, width: int, iterations: int) -> None:
    """An invocation takes a vector of `width` neighbours in each iteration. The first few also take a leftover each."""
    vectors, lanes = count // width, sl.workgroup_size(0)
    for i in range(iterations):
        vector = sl.global_id(0) if iterations == 1 else (sl.group_id(0) * iterations + i) * lanes + sl.local_id(0)
        if vector < vectors:
            store_vector(vector * width, width, compute, store)
    if width > 1 and count % width != 0 and sl.global_id(0) < count % width:
        store_vector(vectors * width + sl.global_id(0), 1, compute, store)


def _settings(work: Elementwise) -> Iterator[tuple[int, int, int]]:
    device = heuristics_for(work.target)
    if work.family == "plain" or work.is_general or work.size < device.least_for_vectors:
        yield 64, 1, 1
    elif work.family == "software" and device.elementwise_iterations > 1 and work.size >= device.least_for_iterations:
        yield 64, WIDE, device.elementwise_iterations
    yield 256, WIDE, 1
    # Where the driver limits an invocation's iterations, an op that loops must not be inside another loop.
    yield from product((64, 256), (4, 8), (1,) if work.target.max_loop_iterations else (1, 16))


def _dispatch(work: Elementwise, setting: tuple[int, int, int]) -> Dispatch:
    size, width, iterations = setting
    invocations = max(ceil_divide(work.size // width, iterations), 1)
    return dispatch_1d(elementwise, work.target, invocations, size, width=width, iterations=iterations)


register(Schedule("elementwise", "elementwise", FAMILIES, _settings, _dispatch))
