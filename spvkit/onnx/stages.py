"""Splits a graph in which only some nodes see their shapes change, as in a decoder whose cache grows.

The other nodes then keep their plans from call to call. Stages that are alike, such as each layer's attention, share
one graph, so a new length is traced and planned once and not for every layer.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.onnx.graph import Graph, Node

MANY_NODES = 48
"""A smaller graph is planned as quickly in one piece."""


class Stage(NamedTuple):
    graph: Graph
    reads: Sequence[str]
    makes: Sequence[str]
    """This stage's own names for the graph's captures and outputs."""


def form(value: Any) -> Hashable:
    """All of a value or an attribute that a plan depends on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(form, value))
    return (value.dtype, value.shape) if hasattr(value, "shape") else value


def stages_of(graph: Graph, varies: Sequence[bool]) -> list[Stage]:
    """Steady and varying nodes take turns, each as early as it can. With too few steady ones, there are no stages."""
    if len(varies) < MANY_NODES or not 0 < sum(varies) <= len(varies) // 2:
        return []
    turn_of = dict.fromkeys((*graph.inputs, *graph.captures), 0)
    turns: dict[int, list[Node]] = {}
    on_constants = []
    for node, is_varying in zip(graph.nodes, varies, strict=True):
        earliest = max((turn_of[name] for name in node.reads if name in turn_of), default=None)
        if earliest is None and not any(name in graph.outputs for name in node.outputs):
            # Each stage that needs it gets it, so that a decoded weight is still never stored.
            on_constants.append(node)
        else:
            turn = (earliest or 0) + ((earliest or 0) + is_varying) % 2
            turn_of.update(dict.fromkeys(node.outputs, turn))
            turns.setdefault(turn, []).append(node)
    stages, wanted, shared = [], set(graph.outputs), dict[Hashable, Graph]()
    for turn in sorted(turns, reverse=True):
        makes = [name for node in turns[turn] for name in node.outputs if name and name in wanted]
        own = Graph((), {}, [*on_constants, *turns[turn]], makes)
        wanted.update(own.captures)
        stages.append(Stage(shared.setdefault(_structure(own), own), own.captures, makes))
    return stages[::-1] if len(stages) > 1 else []


def _structure(graph: Graph) -> Hashable:
    numbers = {"": -1}

    def numbered(names: Sequence[str]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(name, len(numbers)) for name in names)

    nodes = tuple(
        (node.op, node.opset, numbered(node.inputs), numbered(node.outputs), form(list(node.attributes.items())))
        for node in graph.nodes
    )
    return nodes, numbered(graph.outputs)
