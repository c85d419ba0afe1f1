"""Finds all that a model is sure to need and spvkit lacks, before any work is done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from spvkit.base.errors import CompileError, InvalidModuleError
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph, Node, opsets_of, qualified
from spvkit.onnx.protos import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto
from spvkit.onnx.registry import LAST_OPSET, STRINGS
from spvkit.spirv.text import printable

MAX_NESTING = 32
"""Of subgraphs and calls of functions."""
MAX_NODES = 200_000
"""With every call expanded. A few kilobytes of functions that call each other can stand for billions."""


def own_functions(model: ModelProto) -> dict[str, FunctionProto]:
    return {qualified(function.domain, function.name, function.overload): function for function in model.functions}


def require_readable(model: ModelProto) -> None:
    if (opset := opsets_of(model.opset_import).get("", 0)) > LAST_OPSET:
        from onnx.defs import onnx_opset_version

        if opset > (last := onnx_opset_version()):
            raise CompileError(f"the model has opset {opset}, but the installed onnx package ends at {last}")
    _Survey(own_functions(model)).visit(model.graph.node, 0, {})


def require_supported(model: ModelProto, graph: Graph, functions: Functions) -> None:
    """A node in a branch that may never be taken raises only when it is reached."""

    @cache
    def lacking(graph: Graph) -> dict[Node, None]:
        found: dict[Node, None] = {}
        for node in graph.nodes:
            inner = [functions.body(node, ())] if node.op in functions.own else node.subgraphs
            parts = list(map(lacking, inner))
            found |= {node: None} if node.lacks else {}
            if node.op != "If" or all(parts):
                found |= {culprit: None for part in parts for culprit in part}
        return found

    missing: dict[str, list[str]] = defaultdict(list)
    for node in lacking(graph):
        for lack in node.lacks:
            missing[lack].append(node.label.removesuffix(f" ({node.op})"))
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.STRING:
            missing[STRINGS].append(repr(value.name))
        elif value.type.WhichOneof("value") in ("map_type", "sparse_tensor_type", "opaque_type"):
            missing["maps, and sparse or opaque values"].append(repr(value.name))
    if missing:
        lines = [printable(f"  {what}: {', '.join(dict.fromkeys(places))}") for what, places in missing.items()]
        raise CompileError("\n".join(["the model needs what spvkit does not support:", *lines]))


class _Extent(NamedTuple):
    height: int
    """The levels of nesting below some nodes."""
    nodes: int
    """Their number, with all calls expanded."""


class _Survey:
    def __init__(self, functions: Mapping[str, FunctionProto]) -> None:
        self.functions = functions
        self._extents: dict[Hashable, _Extent] = {}

    def visit(self, nodes: Iterable[NodeProto], depth: int, given: Mapping[str, _Extent]) -> _Extent:
        """`given` has the graphs that the function around these nodes was given as attributes."""
        height = count = 0
        for node in nodes if depth <= MAX_NESTING else ():
            name = qualified(node.domain, node.op_type, node.overload)
            graphs = self._graphs(node.attribute, depth, given)
            inner = list(graphs.values())
            if function := self.functions.get(name):
                if (key := (name, *graphs.items())) not in self._extents:
                    defaults = self._graphs(function.attribute_proto, depth, {})
                    self._extents[key] = self.visit(function.node, depth + 1, defaults | graphs)
                inner.append(self._extents[key])
            height = max([height, *(1 + extent.height for extent in inner)])
            if (count := count + 1 + sum(extent.nodes for extent in inner)) > MAX_NODES:
                raise InvalidModuleError(f"the model has more than {MAX_NODES:,} nodes, with its functions expanded")
        if depth + height > MAX_NESTING:
            raise InvalidModuleError(f"functions and subgraphs are recursive, or nested more than {MAX_NESTING} deep")
        return _Extent(height, count)

    def _graphs(
        self, attributes: Iterable[AttributeProto], depth: int, given: Mapping[str, _Extent]
    ) -> dict[str, _Extent]:
        return {
            own.name: given.get(own.ref_attr_name) or self.visit(own.g.node, depth + 1, given)
            for own in attributes
            if own.ref_attr_name in given or own.HasField("g")
        }
