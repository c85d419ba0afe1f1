"""Finds all that a model needs and spvkit lacks, before any work is done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from spvkit.base.errors import CompileError, InvalidModuleError
from spvkit.onnx.functions import schema_for
from spvkit.onnx.graph import domain_of, name_of, opsets_of, qualified
from spvkit.onnx.protos import FunctionProto, ModelProto, NodeProto, TensorProto
from spvkit.onnx.registry import importer_for
from spvkit.spirv.text import printable

FIRST_OPSET, LAST_OPSET = 7, 29
MAX_NESTING = 32
"""Of subgraphs and calls of functions."""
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
    survey.visit(model.graph.node, opsets, 0)
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.STRING:
            survey.missing["tensors of strings"].append(repr(value.name))
        elif value.type.WhichOneof("value") in ("map_type", "sparse_tensor_type", "opaque_type"):
            survey.missing["maps, and sparse or opaque values"].append(repr(value.name))
    if survey.missing:
        lines = [printable(f"  {what}: {', '.join(places)}") for what, places in survey.missing.items()]
        raise CompileError("\n".join(["the model needs what spvkit does not support:", *lines]))


class _Survey:
    def __init__(self, functions: Mapping[str, FunctionProto]) -> None:
        self.functions = functions
        self.missing: dict[str, list[str]] = defaultdict(list)
        self._heights: dict[str, int] = {}

    def visit(self, nodes: Iterable[NodeProto], opsets: Mapping[str, int], depth: int) -> int:
        """Gives the levels of nesting below these nodes."""
        height = 0
        for node in nodes if depth <= MAX_NESTING else ():
            name = qualified(node.domain, node.op_type, node.overload)
            if function := self.functions.get(name):
                if name not in self._heights:
                    inner = {**opsets, **opsets_of(function.opset_import)}
                    self._heights[name] = 1 + self.visit(function.node, inner, depth + 1)
                height = max(height, self._heights[name])
            else:
                for lack in _lacks(node, name, opsets.get(domain_of(node.domain), 1)):
                    self.missing[lack].append(name_of(node))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    height = max(height, 1 + self.visit(attribute.g.node, opsets, depth + 1))
        if depth + height > MAX_NESTING:
            raise InvalidModuleError(f"functions and subgraphs are recursive, or nested more than {MAX_NESTING} deep")
        return height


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
            if attribute.name not in importer.parameters:
                yield f"{name} with the attribute {attribute.name}"
            elif (text := attribute.s.decode(errors="replace")) not in importer.choices.get(attribute.name, [text]):
                yield f"{name} with the {attribute.name} {text}"
            elif attribute.t.data_type == TensorProto.STRING or (name, attribute.i) == ("Cast", TensorProto.STRING):
                yield "tensors of strings"
        return
    schema = schema_for(node, opset)
    if name in _UNEXPANDABLE or not (schema and (schema.has_function or schema.has_context_dependent_function)):
        yield name
