"""Finds all that a model needs and spvkit lacks, before any work is done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from spvkit.base.errors import CompileError, InvalidModuleError
from spvkit.onnx.functions import schema_for
from spvkit.onnx.graph import domain_of, name_of, opsets_of, qualified
from spvkit.onnx.protos import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto
from spvkit.onnx.registry import importer_for
from spvkit.spirv.text import printable

FIRST_OPSET, LAST_OPSET = 7, 29
MAX_NESTING = 32
"""Of subgraphs and calls of functions."""
MAX_NODES = 200_000
"""With every call expanded. A few kilobytes of functions that call each other can stand for billions."""
_UNEXPANDABLE = {"SequenceMap"}
"""Its function depends on the type of a sequence, which an empty tuple does not have."""


def own_functions(model: ModelProto) -> dict[str, FunctionProto]:
    return {qualified(function.domain, function.name, function.overload): function for function in model.functions}


def require_supported(model: ModelProto) -> None:
    opsets = opsets_of(model.opset_import)
    if (opset := opsets.get("", 0)) > LAST_OPSET:
        from onnx.defs import onnx_opset_version

        if opset > (last := onnx_opset_version()):
            raise CompileError(f"the model has opset {opset}, but the installed onnx package ends at {last}")
    survey = _Survey(own_functions(model))
    survey.visit(model.graph.node, opsets, 0, {})
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.STRING:
            survey.missing["tensors of strings"].append(repr(value.name))
        elif value.type.WhichOneof("value") in ("map_type", "sparse_tensor_type", "opaque_type"):
            survey.missing["maps, and sparse or opaque values"].append(repr(value.name))
    if survey.missing:
        lines = [printable(f"  {what}: {', '.join(places)}") for what, places in survey.missing.items()]
        raise CompileError("\n".join(["the model needs what spvkit does not support:", *lines]))


class _Extent(NamedTuple):
    height: int
    """The levels of nesting below some nodes."""
    nodes: int
    """Their number, with all calls expanded."""


class _Survey:
    def __init__(self, functions: Mapping[str, FunctionProto]) -> None:
        self.functions = functions
        self.missing: dict[str, list[str]] = defaultdict(list)
        self._extents: dict[Hashable, _Extent] = {}

    def visit(
        self, nodes: Iterable[NodeProto], opsets: Mapping[str, int], depth: int, given: Mapping[str, _Extent]
    ) -> _Extent:
        """`given` has the graphs that the function around these nodes was given as attributes."""
        height = count = 0
        for node in nodes if depth <= MAX_NESTING else ():
            name = qualified(node.domain, node.op_type, node.overload)
            graphs = self._graphs(node.attribute, opsets, depth, given)
            inner = list(graphs.values())
            if function := self.functions.get(name):
                if (key := (name, *graphs.items())) not in self._extents:
                    own = {**opsets, **opsets_of(function.opset_import)}
                    defaults = self._graphs(function.attribute_proto, own, depth, {})
                    self._extents[key] = self.visit(function.node, own, depth + 1, defaults | graphs)
                inner.append(self._extents[key])
            else:
                for lack in _lacks(node, name, opsets.get(domain_of(node.domain), 1)):
                    self.missing[lack].append(name_of(node))
            height = max([height, *(1 + extent.height for extent in inner)])
            if (count := count + 1 + sum(extent.nodes for extent in inner)) > MAX_NODES:
                raise InvalidModuleError(f"the model has more than {MAX_NODES:,} nodes, with its functions expanded")
        if depth + height > MAX_NESTING:
            raise InvalidModuleError(f"functions and subgraphs are recursive, or nested more than {MAX_NESTING} deep")
        return _Extent(height, count)

    def _graphs(
        self, attributes: Iterable[AttributeProto], opsets: Mapping[str, int], depth: int, given: Mapping[str, _Extent]
    ) -> dict[str, _Extent]:
        return {
            own.name: given.get(own.ref_attr_name) or self.visit(own.g.node, opsets, depth + 1, given)
            for own in attributes
            if own.ref_attr_name in given or own.HasField("g")
        }


def _lacks(node: NodeProto, name: str, opset: int) -> Iterator[str]:
    if not node.output:
        raise InvalidModuleError(f"{name_of(node)} ({printable(name)}) has no outputs")
    if not domain_of(node.domain) and (nearest := min(max(opset, FIRST_OPSET), LAST_OPSET)) != opset:
        # Outside the range, an op is supported if it has not changed since.
        own, supported = schema_for(node, opset), schema_for(node, nearest)
        if own and supported and own.since_version != supported.since_version:
            yield f"{name} of opset {opset} (onnx.version_converter can bring it to opset {nearest})"
            return
    if importer := importer_for(name, opset):
        for attribute in node.attribute:
            if not importer.takes(attribute.name):
                yield f"{name} with the attribute {attribute.name}"
            elif (text := attribute.s.decode(errors="replace")) not in importer.choices.get(attribute.name, [text]):
                yield f"{name} with the {attribute.name} {text}"
            elif attribute.t.data_type == TensorProto.STRING or (name, attribute.i) == ("Cast", TensorProto.STRING):
                yield "tensors of strings"
        return
    schema = schema_for(node, opset)
    if name in _UNEXPANDABLE or not (schema and (schema.has_function or schema.has_context_dependent_function)):
        yield name
