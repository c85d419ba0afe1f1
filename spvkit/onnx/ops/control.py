"""If, Loop and Scan. A loop stays in the trace if its length is known and its shapes do not change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import is_zero
from spvkit.onnx.graph import Graph
from spvkit.onnx.inputs import Declared
from spvkit.onnx.ops.indexing import take
from spvkit.onnx.registry import op
from spvkit.onnx.values import Host, Value, is_compiled_whole, known, leave_trace, on_device, setting
from spvkit.onnx.walk import Body
from spvkit.tensor.trace import active_trace

Step = Callable[[Array, list[Any]], list[Any]]
"""From the number of the iteration and the state, to the next state followed by the values to collect."""

_MOST_TRACED_ITERATIONS = 1 << 20
"""Exporters write a huge count for a loop that only its condition ends."""
MAX_ITERATIONS = 1 << 24
"""Of a loop that no condition ends. Each waits for the device, so this many take about an hour."""


def _require_few(iterations: float) -> None:
    if iterations > MAX_ITERATIONS:
        raise BadValueError(f"it would run more than {MAX_ITERATIONS:,} iterations")


def _keeps_its_condition(body: Graph) -> bool:
    """Whether the condition that it yields is the same in each iteration that runs."""
    changing = {body.inputs[0], *body.inputs[2:]}
    for node in body.nodes:
        may_differ = node.call or node.op.startswith(("Random", "Bernoulli", "If", "Loop"))
        if may_differ or not changing.isdisjoint(node.reads):
            changing.update(node.outputs)
    return body.outputs[0] not in changing


@op("If")
def if_(condition: bool, *, then_branch: Body, else_branch: Body) -> list[Any]:
    return then_branch() if condition else else_branch()


def repeat(iterations: int, step: Step, state: Sequence[Any]) -> list[Any]:
    """The last state, then each collected value with a first axis for the iteration."""
    _require_few(iterations)
    if not active_trace():
        rows = []
        for iteration in range(iterations):
            results = step(on_device(np.array(iteration, np.int32)), list(state))
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return [*state, *map(_stacked, zip(*rows, strict=True))]
    state = list(map(on_device, state))
    # This trial gives the shapes. Nothing uses its values, so it costs no kernel, and loops inside it need no more.
    with replace(setting.get(), is_trial=True, may_evaluate=False).active():
        trial = step(sk.zeros((), sk.int32), state)
    for before, after in zip(state, trial, strict=False):
        if not isinstance(before, Array) or (before.shape, before.dtype) != (after.shape, after.dtype):
            leave_trace()
    if is_zero(iterations) or setting.get().is_trial:
        return [*state, *(sk.zeros((iterations, *row.shape), row.dtype) for row in trial[len(state) :])]

    def advance(carried: list[Array], iteration: Array) -> tuple[list[Array], list[Array]]:
        results = list(map(on_device, step(iteration, carried)))
        return results[: len(carried)], results[len(carried) :]

    last, tables = sk.scan(advance, state, iota(iterations))
    return [*last, *tables]


def _stacked(rows: Sequence[Value]) -> Array:
    """By assignment, which takes the same kernel for any number of rows."""
    first = on_device(rows[0])
    table = sk.empty((len(rows), *first.shape), first.dtype, device=first.device)
    for iteration, row in enumerate(rows):
        if row.shape != first.shape:
            raise ShapeError(f"a scan output changes its shape from {first.shape} to {row.shape}")
        table[iteration] = row
    return table


def _no_rows(row: Declared) -> Host:
    """A body that never ran leaves only what the model declares. An open length is 0, as in onnxruntime."""
    return np.empty((0, *(n if isinstance(n, int) else 0 for n in row.shape or ())), row.dtype or sk.float32)


@op("Loop")
def loop(iterations: int | None = None, goes_on: bool | None = None, *initial: Any, body: Body) -> list[Any]:
    """As in onnxruntime, the body's condition counts even where the node has none."""
    true, state = np.array(True), list(initial)
    if goes_on is False or (iterations is not None and iterations <= 0):
        return [*state, *map(_no_rows, body.graph.declared_outputs[1 + len(state) :])]
    if is_compiled_whole():
        if iterations is None or iterations > _MOST_TRACED_ITERATIONS:
            leave_trace()

        def step(iteration: Array, state: list[Any]) -> list[Any]:
            condition, *results = body(iteration.astype(sk.int64), true, *state)
            if isinstance(condition, Array) or not condition.item():
                leave_trace()
            return results

        return repeat(iterations or 0, step, state)
    rows = []
    for iteration in count() if iterations is None else range(iterations):
        condition, *results = body(on_device(np.array(iteration, np.int64)), true, *map(on_device, state))
        state = results[: len(state)]
        rows.append(results[len(state) :])
        if not known(condition).item():
            break
        if not iteration and _keeps_its_condition(body.graph):
            _require_few(inf if iterations is None else iterations)
    return [*state, *map(_stacked, zip(*rows, strict=True))]


@op("Scan", since=9)
def scan(
    *operands: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    state, zeros = operands[:-num_scan_inputs], [0] * (len(operands) + len(body.graph.outputs))
    given = zip(operands[len(state) :], scan_input_axes or zeros, scan_input_directions or zeros, strict=False)
    series = [sk.moveaxis(x, axis, 0)[:: -1 if backwards else 1] for x, axis, backwards in given]
    if any(x.shape[0] != series[0].shape[0] for x in series):
        raise ShapeError("its scan inputs differ in length")
    pick: Any = partial(take, axis=0) if active_trace() else lambda x, iteration: x[int(iteration)]
    results = repeat(series[0].shape[0], lambda at, state: body(*state, *(pick(x, at) for x in series)), state)
    made = zip(results[len(state) :], scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    collected = (sk.moveaxis(x[:: -1 if backwards else 1], 0, axis) for x, axis, backwards in made)
    return [*results[: len(state)], *collected]


@op("Scan", since=8)
def scan_batches(
    lengths: list[int] | None, *operands: Array, body: Body, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Any]:
    """Every operand has a first axis for the batch, and a short sequence's outputs are padded with zeros."""
    states, longest, items = len(operands) - num_scan_inputs, operands[-1].shape[1], []
    for item, length in enumerate(lengths or [longest] * len(operands[0])):
        own = [x[item] if at < states else x[item, :length] for at, x in enumerate(operands)]
        results = scan(*own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        padded = [sk.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in results[states:]]
        items.append([*map(on_device, results[:states]), *padded])
    return [sk.stack(parts) for parts in zip(*items, strict=True)]
