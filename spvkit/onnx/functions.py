"""Expands calls of functions: the model's own, and the standard's for ops that have no importer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from spvkit.base.cache import BoundedCache
from spvkit.base.errors import InvalidModuleError
from spvkit.ir.lengths import varies
from spvkit.onnx.graph import Graph, Node, Reader, opsets_of
from spvkit.onnx.protos import AttributeProto, FunctionProto, NodeProto, TypeProto
from spvkit.onnx.registry import schema_for


class Functions:
    def __init__(self, own: Mapping[str, FunctionProto], reader: Reader) -> None:
        self.own = {name: function.SerializeToString() for name, function in own.items()}
        self._reader = reader
        self._bodies: BoundedCache[Any, Graph] = BoundedCache(4096)

    def body(self, node: Node, inputs: Sequence[Any]) -> Graph:
        """Equal calls share one body. The standard's functions may differ with the types and shapes of their inputs."""
        is_own = node.op in self.own
        types = is_own or tuple(None if x is None else (np.dtype(x.dtype), _open(x.shape)) for x in inputs)
        key = node.op, node.call, node.opset, types
        return self._bodies.get(key) or self._bodies.keep(key, self._expand(node, inputs))

    def _expand(self, node: Node, inputs: Sequence[Any]) -> Graph:
        call = NodeProto.FromString(node.call or b"")
        if node.op in self.own:
            function = FunctionProto.FromString(self.own[node.op])
            defaults = list(function.attribute_proto)
        else:
            schema = schema_for(node.op, node.opset)
            function = FunctionProto.FromString(_standard_function(schema, node, inputs))
            defaults = [entry.default_value for entry in schema.attributes.values() if entry.default_value.name]
        _bind(function.node, {attribute.name: attribute for attribute in (*defaults, *call.attribute)})
        reader = self._reader._replace(opsets={**self._reader.opsets, **opsets_of(function.opset_import)})
        outputs = [formal if actual else "" for formal, actual in zip(function.output, node.outputs, strict=False)]
        return reader.body(function.input, function.node, outputs, {})


def _open(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(None if varies(length) else length for length in shape)


def _standard_function(schema: Any, node: Node, inputs: Sequence[Any]) -> bytes:
    from onnx import helper

    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((version for version in versions if version <= node.opset), default=min(versions))
    if not schema.has_context_dependent_function:
        return bytes(schema.get_function_with_opset_version(version))

    def type_of(x: Any) -> TypeProto:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), _open(x.shape))

    serialized = [b"" if x is None else type_of(x).SerializeToString() for x in inputs]
    if not (body := schema.get_context_dependent_function_with_opset_version(version, node.call, serialized)):
        raise InvalidModuleError("ONNX does not define it for these attributes and inputs")
    return bytes(body)


def _bind(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    """Puts the call's attributes in place of the references to them."""
    for node in nodes:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _bind(attribute.g.node, given)
