"""A jitted function, compiled for one list of argument types."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.binder import Binder
from spvkit.api.array.formulas import Formulas
from spvkit.api.array.traced_lengths import TracedScope
from spvkit.api.array.trees import Structure, joiner
from spvkit.base.dtypes import DType
from spvkit.base.errors import DeviceError
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.tensor.plan import Plan, Varying, example_of
from spvkit.ir.lengths import Length, extremes, mapped
from spvkit.kernels.report_layout import Site
from spvkit.runtime.device import Device
from spvkit.runtime.picking import picker
from spvkit.runtime.replay import Replay
from spvkit.runtime.storage import Binding, Operand, Range, Storage, View
from spvkit.tensor.layout import Layout, contiguous, strided

_MANY_INPUTS = 8
_RECENT_CALLS = 4
"""Results that are fed back take turns among a few allocations."""
_Items = TypeVar("_Items")
Inputs: TypeAlias = tuple[Sequence[View], list[Range]]
_Outputs: TypeAlias = Sequence[tuple[Storage, Range]]
_Maker: TypeAlias = Callable[[Sequence[Any], Sequence[View], _Outputs], Any]


class Argument(NamedTuple):
    """An input that is a leaf of the arguments, or with `whole`, all of that leaf's storage."""

    leaf: int
    whole: bool = False


class Result(NamedTuple):
    """A leaf of the results that is an array: a view of one of the plan's outputs, or of one of its inputs."""

    position: int
    dtype: DType
    layout: Layout
    of_input: bool = False
    kind: type[Array] = Array


class Number(NamedTuple):
    """A leaf of the results that is one of the call's values."""

    position: int


class Condition(NamedTuple):
    """What a program needs of its lengths."""

    position: int
    """Of a truth value among the call's values."""
    text: str
    is_of_plan: bool
    """Whether the function itself does not need it."""


class Routing(NamedTuple):
    """How the leaves of a call's arguments reach a plan, and how its outputs become the results."""

    inputs: tuple[Argument | View | np.ndarray[Any, Any], ...]
    """For each input of the plan: an argument, or the array that the function captured."""
    scalars: tuple[int, ...]
    """For each of the plan's scalars but the base offsets, its position among the call's values."""
    results: tuple[Any, ...]
    """Each a Result, a Number, or a Python object that the function returned as it is."""
    structure: Structure
    formulas: Formulas | None = None
    """What makes the call's values from its leaves, where they are not the same."""
    lengths: tuple[int, ...] = ()
    """For each `Varying` in the plan and in the results, its position among the call's values."""
    conditions: tuple[Condition, ...] = ()


def with_places(scope: TracedScope, items: _Items, first: int = 0) -> tuple[_Items, list[int]]:
    """Puts a `Varying` for each length, counted from `first`, and closes the scope. Also gives their traced numbers."""
    found: dict[int, tuple[Varying, int]] = {}

    def varying(length: Length) -> Varying:
        if id(length) not in found:
            own = Varying(first + len(found), length.value, extremes(length)[1])
            found[id(length)] = own, scope.number_for(length).position
        return found[id(length)][0]

    items = mapped(varying, items)
    scope.close()
    return items, [position for _, position in found.values()]


class Compiled:
    def __init__(
        self,
        name: str,
        plan: Plan,
        codes: Sequence[bytes],
        target: Target,
        routing: Routing,
        untrusted: Container[int] = (),
    ) -> None:
        self.name = name
        self.plan = plan
        self.codes = codes
        self.target = target
        self.routing = routing
        self.writes = any(input.written for input in plan.inputs)
        self.untrusted = untrusted
        """The positions of the modules that may leave their buffers."""
        self._replays: dict[Device, Replay] = {}
        used = {position for step in plan.steps for position in step.scalars.values()}
        first_made = routing.formulas.leaves if routing.formulas else math.inf
        self._numbers = [
            (
                position,
                leaf,
                scalar.dtype.fit if scalar.dtype.is_basic else scalar.dtype.passed,
                f"{'a number made from ' * (leaf >= first_made)}the argument {scalar.name}",
            )
            for position, (leaf, scalar) in enumerate(zip(routing.scalars, plan.scalars, strict=False))
            if position in used
        ]
        self._zeros: list[Any] = [0] * len(plan.scalars)
        self._lengths = picker(routing.lengths) if routing.lengths else None
        self._sources = [
            (
                source.leaf if isinstance(source, Argument) and not source.whole else None,
                input.base_offset,
                input.alignment,
            )
            for source, input in zip(routing.inputs, plan.inputs, strict=True)
        ]
        leaves = [direct for direct, base_offset, _ in self._sources if direct is not None and base_offset is None]
        self._pick_inputs = picker(leaves) if len(leaves) == len(self._sources) >= _MANY_INPUTS else None
        """If each is one of a call's values, and starts its binding. A model has hundreds, so that case is fast."""
        self._recent: deque[tuple[list[Binding], list[Range]]] = deque(maxlen=_RECENT_CALLS)
        self._make_result = _tree_maker(routing.structure, (_maker(x, plan, routing.lengths) for x in routing.results))

    def bind_at_once(self, leaves: Sequence[Any]) -> Inputs | None:
        """None unless there are many, all on the device, and they share no memory or none is written."""
        if not self._pick_inputs:
            return None
        views = self._pick_inputs(leaves)
        try:
            bindings = [view._binding for view in views]
            for known, ranges in self._recent.copy():
                if bindings == known:
                    return views, ranges
            ranges = [binding.range for binding in bindings]
        except AttributeError:
            # An array of the host has no binding, and neither has one of the device before its first use.
            return None
        if self.writes and len({view.storage for view in views}) < len(views):
            return None
        self._recent.appendleft((bindings, ranges))
        return views, ranges

    def __reduce__(self) -> tuple[Any, ...]:
        """Captured arrays go as they are now. Source files go by their names alone."""
        steps = (
            step._replace(lines=tuple(map(Location.exported, step.lines)), sites=tuple(map(Site.exported, step.sites)))
            for step in self.plan.steps
        )
        plan = self.plan._replace(steps=tuple(steps))
        return Compiled, (self.name, plan, self.codes, self.target, self.routing, self.untrusted)

    def with_hosts_on(self, device: Device) -> Compiled:
        """For captured NumPy arrays that never change, which a call would otherwise upload."""
        inputs = tuple(View.upload(device, x) if isinstance(x, np.ndarray) else x for x in self.routing.inputs)
        routing = self.routing._replace(inputs=inputs)
        return Compiled(self.name, self.plan, self.codes, self.target, routing, self.untrusted)

    def run(self, leaves: Sequence[Any], device: Device, bound: Inputs | None = None) -> Any:
        """Takes a call's values, of the kinds that this was compiled for, on this device or the host."""
        if (replay := self._replays.get(device)) is None:
            replay = self._replays[device] = Replay(self.plan, self.codes, device, self.untrusted)
        scalars = self._zeros.copy()
        for position, leaf, fit, what in self._numbers:
            scalars[position] = fit(leaves[leaf], what)
        binder: Binder | None = None
        inputs: Any = []
        ranges = []
        if bound or (self._pick_inputs and (bound := self.bind_at_once(leaves))):
            inputs, ranges = bound[0], bound[1].copy()
        for direct, base_offset, alignment in () if bound else self._sources:
            if direct is None or not isinstance(view := leaves[direct], View):
                binder = binder or Binder(device)
                view = self._indirect_input(len(inputs), leaves, device, binder)
            binding = view._binding or view.binding()
            if base_offset is not None:
                scalars[base_offset] = binding.base_offset // alignment
            inputs.append(view)
            ranges.append(binding.range)
        if self._lengths:
            scalars += self._lengths(leaves)
        outputs = replay(ranges, scalars)
        if binder:
            binder.copy_back()
        return self._make_result(leaves, inputs, outputs)

    def _indirect_input(self, slot: int, leaves: Sequence[Any], device: Device, binder: Binder) -> View:
        source, input = self.routing.inputs[slot], self.plan.inputs[slot]
        array = leaves[source.leaf] if isinstance(source, Argument) else source
        if not isinstance(array, View):
            view = binder.buffer(array, what := f"the argument {input.name}")
            if input.written:
                binder.will_write(array, what)
            return view
        if array.storage.device is not device:
            raise DeviceError(f"{self.name} captured an array on {array.storage.device!r}, but runs on {device!r}")
        return (
            View(array.storage, array.dtype, contiguous((input.elements,))) if isinstance(source, Argument) else array
        )


def _tree_maker(structure: Structure, makers: Iterator[_Maker]) -> _Maker:
    if structure is None:
        return next(makers)
    join, children = joiner(structure), [_tree_maker(child, makers) for child in structure.children]
    return lambda leaves, inputs, outputs: join([make(leaves, inputs, outputs) for make in children])


def _maker(result: Any, plan: Plan, lengths: Sequence[int]) -> _Maker:
    """Gives one leaf of the results from a call's values, its inputs and the buffers that it made."""
    if isinstance(result, Number):
        return lambda leaves, inputs, outputs: leaves[result.position]
    if not isinstance(result, Result):
        return lambda leaves, inputs, outputs: result
    position, dtype, layout, of_input, kind = result
    slot = position if of_input else plan.outputs[position] - len(plan.inputs)
    rank, numbers = len(layout.shape), [*layout.shape, *layout.strides, layout.offset]
    varying = [(at, lengths[number.position]) for at, number in enumerate(numbers) if isinstance(number, Varying)]

    def layout_for(leaves: Sequence[Any]) -> Layout:
        own = numbers.copy()
        for at, place in varying:
            own[at] = leaves[place]
        shape, strides = tuple(own[:rank]), tuple(own[rank:-1])
        is_canonical = min(shape, default=0) > 1
        return tuple.__new__(Layout, (shape, strides, own[-1])) if is_canonical else strided(shape, strides, own[-1])

    def input_view(leaves: Sequence[Any], inputs: Sequence[View], outputs: _Outputs) -> Array:
        whole, own = inputs[position], layout_for(leaves) if varying else layout
        origin = whole.layout.offset - whole.binding().operand.layout.offset
        return kind(whole.storage, dtype, own.shifted(origin * whole.dtype.itemsize // dtype.itemsize))

    if varying and not of_input:
        return lambda leaves, inputs, outputs: kind(outputs[slot][0], dtype, layout_for(leaves))
    if of_input:
        return input_view
    operand, starts_storage = Operand(dtype, layout), layout.span[0] == 0
    starts_storage &= example_of(plan.buffers[slot]) <= plan.page_bytes

    def output_view(leaves: Sequence[Any], inputs: Sequence[View], outputs: _Outputs) -> Array:
        # A result is often the next call's argument, and here its binding is known without working it out.
        storage, bound = outputs[slot]
        return kind(storage, dtype, layout, tuple.__new__(Binding, (bound, 0, operand)) if starts_storage else None)

    return output_view
