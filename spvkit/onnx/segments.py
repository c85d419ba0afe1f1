"""Runs a graph as segments, each of which is a jitted function of the values that enter it.

Most graphs are one segment. A trace ends early at a node that needs data: either the elements of one value, which
are then read and compiled into the next segment, or to run outside a trace.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import value_of
from spvkit.api.array.trees import Node
from spvkit.api.calls.compiled import Compiled
from spvkit.api.jit.capture import Captured
from spvkit.api.jit.jit import Jit
from spvkit.base.cache import BoundedCache
from spvkit.base.collector import collector_paused
from spvkit.base.errors import IndexingError
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph
from spvkit.onnx.sizes import plain
from spvkit.onnx.values import Host, NeedsData, Setting, setting
from spvkit.onnx.walk import Values, Walker, fetch
from spvkit.runtime.device import Device
from spvkit.tensor.trace import active_trace


class Runner(Walker):
    def __init__(self, functions: Functions, device: Device) -> None:
        super().__init__(functions)
        self.device = device
        self.setting = Setting(device)
        self._segments: BoundedCache[tuple[Graph, int], Jit] = BoundedCache(4096)

    def run(self, graph: Graph, values: Values, hosts: Mapping[str, Host] | None = None) -> list[Any]:
        """`hosts` has the NumPy arrays that some of the values were uploaded from."""
        if active_trace():
            return super().run(graph, values)
        position, hosts = 0, hosts or {}
        extremes = {name: (int(x.min()), int(x.max())) for name, x in hosts.items() if x.size and x.dtype.kind == "i"}
        while position < len(graph.nodes):
            if not (jitted := self._segments.get((graph, position))):
                segment = _Segment(Walker(self.functions), graph, position)
                jitted = Jit(segment.onnx, (), Options(), watch=False, compiler=segment.compile)
                self._segments.keep((graph, position), jitted)
            values = _live(values, graph, position)
            position, needed, made = jitted.run((_marked(values), extremes), {}, self.device)
            values |= made
            if needed:
                values[needed] = np.array(hosts[needed] if needed in hosts else values[needed])
            elif position < len(graph.nodes):
                self.apply(graph.nodes[position], graph, values)
                position += 1
        return [fetch(name, graph, values) for name in graph.outputs]


class _Segment:
    """The nodes of a graph from `start`, as far as one trace gets."""

    def __init__(self, walker: Walker, graph: Graph, start: int) -> None:
        self._walker, self._graph, self._start = walker, graph, start

    @collector_paused()
    def onnx(self, given: Values, extremes: Mapping[str, tuple[int, int]]) -> tuple[int, str | None, Values]:
        """Gives the first node that it leaves undone, the value whose elements that needs if any, and what it made."""
        graph, values, end, needed = self._graph, dict(given), self._start, None
        try:
            with Setting(setting.get().device, can_cut=True).active() as own:
                for node in graph.nodes[end:]:
                    self._walker.apply(node, graph, values)
                    end += 1
        except NeedsData as need:
            named = (*given.items(), *_live(values, graph, end).items())
            needed = None if need.array is None else next((name for name, x in named if x is need.array), None)
        if needed in given or end == self._start:
            # A value that enters can be read before the segment, so there is no need for a cut.
            tracing.current().builder.region.ops.clear()
            return self._start, needed, {}
        _require_in_range(given, extremes, own.indices)
        return end, needed, _marked({name: x for name, x in _live(values, graph, end).items() if name not in given})

    @collector_paused()
    def compile(self, captured: Captured, target: Target, options: Options) -> Compiled:
        """The NumPy arrays that it captured are the model's constants, so they are uploaded once."""
        shared = setting.get()
        assert shared.device
        return captured.compile(target, options, shared.progress).with_hosts_on(shared.device)


class _Known(Node):
    """Takes a value that is known while tracing into a jitted function or out of it, by compiling it in."""

    def __init__(self, value: Any) -> None:
        self.value = value = plain(value)
        is_array = isinstance(value, np.ndarray | np.generic)
        self.form = (value.dtype, value.shape, value.tobytes()) if is_array else value

    def _to_tree(self) -> tuple[Hashable, dict[str, Any]]:
        return self, {}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Any:
        return static.value

    def __hash__(self) -> int:
        return hash(self.form)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Known) and self.form == other.form


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: item if type(item) is Array else _marked(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map(_marked, value))
    return value if isinstance(value, Array) else _Known(value)


def _live(values: Values, graph: Graph, position: int) -> Values:
    return {name: value for name, value in values.items() if graph.last_use.get(name, -1) >= position}


def _require_in_range(given: Values, extremes: Mapping[str, tuple[int, int]], uses: list[tuple[Array, int]]) -> None:
    """The host can refuse a wrong token id at once, and name the input. The comparisons guard later calls too."""
    for indices, length in uses:
        for name, ends in extremes.items():
            if isinstance(x := given.get(name), Array) and x.storage is indices.storage and x.size == indices.size:
                for index in ends:
                    if not -length <= index < length:
                        raise IndexingError(
                            f"the input {name!r} holds the index {value_of(index)}, for an axis of length {length}"
                        )
