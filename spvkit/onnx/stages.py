"""Splits a graph in which only some nodes see their shapes change, as in a decoder whose cache grows.

The other nodes then keep their plans from call to call. Stages that are alike, such as each layer's attention, share
one graph, so a new length is traced and planned once and not for every layer.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.onnx.graph import Graph, Node
from spvkit.spirv.text import printable

MANY_NODES = 48
"""A smaller graph is planned as quickly in one piece."""


class Stage(NamedTuple):
    graph: Graph
    reads: Sequence[str]
    makes: Sequence[str]
    """This stage's own names for the graph's captures and outputs."""


def form(value: Any) -> Hashable:
    """All of a value or an attribute that a plan depends on."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(form, value))
    return (value.dtype, value.shape) if hasattr(value, "shape") else value


def stages_of(graph: Graph, varies: Sequence[bool], fault_texts: str) -> list[Stage]:
    """Steady and varying stages alternate, with each node as early as it can be. Too few steady nodes give no stages.

    A stage is not shared if one of the `fault_texts` names a node of it.
    """
    if len(varies) < MANY_NODES or not 0 < sum(varies) <= len(varies) // 2:
        return []
    stage_of = dict.fromkeys((*graph.inputs, *graph.captures), 0)
    members: dict[int, list[Node]] = {}
    on_constants = []
    for node, is_varying in zip(graph.nodes, varies, strict=True):
        earliest = max((stage_of[name] for name in node.reads if name in stage_of), default=None)
        if earliest is None and not any(name in graph.outputs for name in node.outputs):
            # Each stage that needs it gets it, so that a decoded weight is still never stored.
            on_constants.append(node)
        else:
            number = (earliest or 0) + ((earliest or 0) + is_varying) % 2
            stage_of.update(dict.fromkeys(node.outputs, number))
            members.setdefault(number, []).append(node)
    stages, wanted, shared = [], set(graph.outputs), dict[Hashable, Graph]()
    for number in sorted(members, reverse=True):
        makes = [name for node in members[number] for name in node.outputs if name and name in wanted]
        own = Graph((), {}, [*on_constants, *members[number]], makes)
        wanted.update(own.captures)
        stages.append(Stage(own, own.captures, makes))
    firsts = (s._replace(graph=shared.setdefault(_structure(s.graph, fault_texts), s.graph)) for s in reversed(stages))
    return list(firsts) if len(stages) > 1 else []


def _structure(graph: Graph, fault_texts: str) -> Hashable:
    numbers = {"": -1}

    def numbered(names: Sequence[str]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(name, len(numbers)) for name in names)

    nodes = tuple(
        (node.op, node.opset, numbered(node.inputs), numbered(node.outputs), form(list(node.attributes.items())))
        for node in graph.nodes
    )
    named = tuple(node.label for node in graph.nodes if printable(node.label) in fault_texts)
    return nodes, numbered(graph.outputs), named
