"""A jitted function, compiled for one list of argument types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.arguments import HostArrays
from spvkit.api.array import Array
from spvkit.api.trees import Structure, unflatten
from spvkit.base.dtypes import DType
from spvkit.base.errors import DeviceError
from spvkit.base.target import Target
from spvkit.compiler.tensor.plan import Plan
from spvkit.runtime.device import Device
from spvkit.runtime.replay import Replay
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, contiguous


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


class Routing(NamedTuple):
    """How the leaves of a call's arguments reach a plan, and how its outputs become the results."""

    inputs: tuple[Argument | View | np.ndarray[Any, Any], ...]
    """For each input of the plan: an argument, or the array that the function captured."""
    scalars: tuple[int, ...]
    """For each of the plan's scalars but the leads, the leaf that is its value."""
    results: tuple[Any, ...]
    """Each a Result, or a Python object that the function returned as it is."""
    structure: Structure


class Compiled:
    def __init__(self, name: str, plan: Plan, codes: Sequence[bytes], target: Target, routing: Routing) -> None:
        self.name = name
        self.plan = plan
        self.codes = codes
        self.target = target
        self.routing = routing
        self.writes = any(input.written for input in plan.inputs)
        self.trusted = True
        self._replays: dict[Device, Replay] = {}
        used = {position for step in plan.steps for position in step.scalars.values()}
        self._numbers = [
            (position, leaf, scalar.dtype.fit, f"the argument {scalar.name}")
            for position, (leaf, scalar) in enumerate(zip(routing.scalars, plan.scalars, strict=False))
            if position in used
        ]

    def run(self, leaves: Sequence[Any], device: Device) -> Any:
        """The leaves must be of the kinds that this was compiled for."""
        replay = self._replays.get(device) or self._replays.setdefault(
            device, Replay(self.plan, self.codes, device, self.trusted)
        )
        scalars: list[Any] = [0] * len(self.plan.scalars)
        for position, leaf, fit, what in self._numbers:
            scalars[position] = fit(leaves[leaf], what)
        hosts: HostArrays | None = None
        views, ranges = [], []
        for source, input in zip(self.routing.inputs, self.plan.inputs, strict=True):
            view = leaves[source.leaf] if isinstance(source, Argument) else source
            if isinstance(view, np.ndarray):
                hosts = hosts or HostArrays(device)
                if input.written:
                    hosts.will_write(view, f"the argument {input.name}")
                view = hosts.upload(view)
            elif view.storage.device is not device:
                raise DeviceError(f"{self.name} captured an array on {view.storage.device!r}, but runs on {device!r}")
            elif isinstance(source, Argument) and source.whole:
                view = View(view.storage, view.dtype, contiguous((input.elements,)))
            bound, lead, _ = view.binding()
            if input.lead is not None:
                scalars[input.lead] = lead // input.alignment
            views.append(view)
            ranges.append(bound)
        outputs = replay(ranges, scalars)
        if hosts:
            hosts.copy_back()
        results = [
            _array(result, views, outputs) if isinstance(result, Result) else result for result in self.routing.results
        ]
        return results[0] if self.routing.structure is None else unflatten(self.routing.structure, iter(results))


def _array(result: Result, inputs: Sequence[View], outputs: Sequence[Any]) -> Array:
    position, dtype, layout, of_input = result
    if of_input:
        return Array(inputs[position].storage, dtype, layout.shifted(inputs[position].layout.span[0]))
    return Array(outputs[position], dtype, layout)
