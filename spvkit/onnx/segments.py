"""Runs a graph as jitted segments, which are kept by the shapes and the known values that enter them.

Most graphs are one segment. A trace ends early at a node that needs data: either the elements of one value, which
are then read and become part of the next segment's key, or to run outside a trace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.trees import Structure, flatten, unflatten
from spvkit.api.calls.compiled import Compiled
from spvkit.api.calls.signature import Call, Signature
from spvkit.api.jit.capture import Captured, capture
from spvkit.base.cache import BoundedCache
from spvkit.base.collector import collector_paused
from spvkit.base.errors import IndexingError
from spvkit.compiler.options import Options
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph
from spvkit.onnx.stages import Stage, form, stages_of
from spvkit.onnx.values import Host, NeedsData, Setting, setting
from spvkit.onnx.walk import Values, Walker, fetch
from spvkit.runtime.device import Device
from spvkit.runtime.storage import View
from spvkit.tensor.trace import active_trace

Progress = Callable[[int, int], None]

MAX_PLANS = 256
_SIGNATURE = Signature(lambda *arrays: None, "onnx", ())


class Packed:
    """Values as a list of device arrays, and the rest of them, which is known."""

    def __init__(self, values: Values) -> None:
        leaves: list[Any] = []
        self.structure: Structure = flatten(values, leaves)
        self.arrays = [leaf for leaf in leaves if isinstance(leaf, Array)]
        self._known = [Array if isinstance(leaf, Array) else leaf for leaf in leaves]

    def key(self) -> Hashable:
        return self.structure, *(x if x is Array else form(x) for x in self._known)

    def with_arrays(self, arrays: Sequence[Array]) -> Values:
        remaining = iter(arrays)
        values: Values = unflatten(self.structure, (next(remaining) if x is Array else x for x in self._known))
        return values


@dataclass
class Segment:
    end: int
    """The first node that it leaves undone."""
    reads: str | None = None
    """The value whose elements that node needs. Without one, the node runs outside a trace."""
    compiled: Compiled | None = None
    made: Packed | None = None
    index_ranges: list[tuple[str, int]] = field(default_factory=list)
    """The values that enter it as indices, each with the length of the axis."""


class Runner(Walker):
    def __init__(self, functions: Functions, device: Device) -> None:
        super().__init__(functions)
        self.device = device
        self.progress: Progress | None = None
        self.setting = Setting(device)
        self._segments: BoundedCache[Hashable, Segment] = BoundedCache(MAX_PLANS)
        self._compiled_from: BoundedCache[tuple[Graph, int], bool] = BoundedCache(4096)
        self._forms: BoundedCache[Graph, list[Hashable]] = BoundedCache(MAX_PLANS)
        """Of what each node of a graph read and made when it was last traced."""
        self._stages: BoundedCache[Graph, list[Stage]] = BoundedCache(MAX_PLANS)

    def run(self, graph: Graph, values: Values, hosts: Mapping[str, Host] | None = None) -> list[Any]:
        """`hosts` has the NumPy arrays that some of the values were uploaded from."""
        if active_trace():
            return super().run(graph, values)
        position, hosts = 0, hosts or {}
        while position < len(graph.nodes):
            values = _live(values, graph, position)
            entering = Packed(values)
            call = _SIGNATURE.split(tuple(entering.arrays), {})[1]
            key = graph, position, entering.key(), call
            if not (segment := self._segments.get(key)):
                if not position and (stages := self._stages.get(graph)):
                    return self._run_stages(stages, graph, values, hosts)
                with collector_paused():
                    segment = self._segments.keep(key, self._trace(graph, position, entering, call))
            for name, length in segment.index_ranges:
                if name in hosts:
                    _require_in_range(name, hosts[name], length)
            if segment.compiled and segment.made:
                values |= segment.made.with_arrays(segment.compiled.run(entering.arrays, self.device))
            position = segment.end
            if name := segment.reads or "":
                values[name] = np.array(hosts[name] if name in hosts else values[name])
            elif position < len(graph.nodes):
                self.apply(graph.nodes[position], graph, values)
                position += 1
        return [fetch(name, graph, values) for name in graph.outputs]

    def _run_stages(self, stages: list[Stage], graph: Graph, values: Values, hosts: Mapping[str, Host]) -> list[Any]:
        for stage, reads, makes in stages:
            names = list(zip(stage.captures, reads, strict=True))
            given = {own: fetch(name, graph, values) for own, name in names}
            results = self.run(stage, given, {own: hosts[name] for own, name in names if name in hosts})
            values.update(zip(makes, results, strict=True))
        return [fetch(name, graph, values) for name in graph.outputs]

    def _note_forms(self, graph: Graph, values: Values) -> None:
        forms = [form([values.get(name) for name in (*node.reads, *node.outputs)]) for node in graph.nodes]
        if earlier := self._forms.get(graph):
            stages = self._stages.keep(graph, stages_of(graph, list(map(operator.ne, forms, earlier))))
            for stage in stages:
                self._compiled_from.keep((stage.graph, 0), True)
        self._forms.keep(graph, forms)

    def _trace(self, graph: Graph, start: int, entering: Packed, call: Call) -> Segment:
        segment = Segment(start)

        def record(*arrays: Array) -> list[Array]:
            given = entering.with_arrays(arrays)
            values = dict(given)
            try:
                for node in graph.nodes[start:]:
                    self.apply(node, graph, values)
                    segment.end += 1
                if not start:
                    self._note_forms(graph, values)
            except NeedsData as need:
                live = _live(values, graph, segment.end)
                names = (name for name, value in (*given.items(), *live.items()) if value is need.array)
                segment.reads = None if need.array is None else next(names, None)
                if segment.reads in given:
                    # It can be read before the segment, so there is no need for a cut.
                    segment.end = start
                    return []
            segment.index_ranges = _index_ranges(given)
            segment.made = Packed(
                {name: x for name, x in _live(values, graph, segment.end).items() if name not in given}
            )
            made, segment.made.arrays = segment.made.arrays, []
            return made

        token = setting.set(Setting(self.device, can_cut=True))
        try:
            captured = capture(record, _SIGNATURE, call)
        finally:
            setting.reset(token)
        if segment.end > start:
            segment.compiled = self._compile(captured, (graph, start))
        return segment

    def _compile(self, captured: Captured, place: tuple[Graph, int]) -> Compiled:
        """Sizes are compiled in the first time. Once they have changed they are likely to again, and so are passed."""
        options = Options(dynamic_sizes=place in self._compiled_from).with_environment()
        self._compiled_from.keep(place, True)
        inputs = tuple(View.upload(self.device, x) if isinstance(x, np.ndarray) else x for x in captured.routing.inputs)
        captured = captured._replace(routing=captured.routing._replace(inputs=inputs))
        for parameter in captured.function.body.arguments:
            # A kernel's buffers are named after these, which would keep plans from sharing it.
            parameter.name = ""
        return captured.compile(self.device.target, options, self.progress)


def _live(values: Values, graph: Graph, position: int) -> Values:
    return {name: value for name, value in values.items() if graph.last_use.get(name, -1) >= position}


def _index_ranges(given: Values) -> list[tuple[str, int]]:
    return [
        (name, length)
        for indices, length in setting.get().indices
        for name, value in given.items()
        if isinstance(value, Array) and value.storage is indices.storage and value.size == indices.size
    ]


def _require_in_range(name: str, indices: Host, length: int) -> None:
    """The host can refuse a wrong token id at once, and name the input."""
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -length <= index < length:
            raise IndexingError(f"the input {name!r} holds the index {index}, for an axis of length {length}")
