"""A graph as plain data, in an order in which it can run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from spvkit.base.errors import InvalidModuleError
from spvkit.onnx.inputs import Declared, declared
from spvkit.onnx.phases import with_whole_phases
from spvkit.onnx.prepacking import prepacked
from spvkit.onnx.protos import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto
from spvkit.onnx.registry import LAST_OPSET, importer_for, lacks
from spvkit.onnx.tensors import Weight, decode, decode_sparse
from spvkit.onnx.values import MAX_KNOWN, Host
from spvkit.spirv.text import printable

_ADOPTED = {"com.microsoft.CausalConvWithState", "com.microsoft.LinearAttention"}
"""Ops of onnxruntime's that became standard ones."""


@dataclass(eq=False)
class Node:
    op: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    label: str
    attributes: dict[str, Any] = field(default_factory=dict)
    call: bytes | None = None
    """The NodeProto without its names, if it calls a function."""
    lacks: tuple[str, ...] = ()
    """What keeps it from running."""

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for graph in self.subgraphs for name in graph.captures)]


class Graph:
    def __init__(
        self, inputs: Sequence[str], constants: dict[str, Host | Weight], nodes: Sequence[Node], outputs: Sequence[str]
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.nodes = _needed(with_whole_phases(_ordered(nodes)), outputs)
        self.last_use = {name: position for position, node in enumerate(self.nodes) for name in node.reads}
        self.last_use |= dict.fromkeys(filter(None, outputs), len(self.nodes))
        self.constants = {name: value for name, value in constants.items() if name in self.last_use}
        own = {*inputs, *constants, *(name for node in self.nodes for name in node.outputs)}
        self.captures = tuple(name for name in self.last_use if name not in own)
        """The values that it reads from the graphs around it."""
        self.declared_outputs: list[Declared] = []


def _ordered(nodes: Sequence[Node]) -> Sequence[Node]:
    """The file's own order if that is valid, as it should be."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.outputs}
    sources = {at: [makers[name] for name in node.reads if name in makers] for at, node in enumerate(nodes)}
    if all(source < at for at in sources for source in sources[at]):
        return nodes
    try:
        return [nodes[at] for at in TopologicalSorter(sources).static_order()]
    except CycleError as cycle:
        raise InvalidModuleError(f"the graph has a cycle, through {nodes[cycle.args[1][0]].label}") from None


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    wanted, kept = set(filter(None, outputs)), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def qualified(domain: str, name: str, overload: str = "") -> str:
    return ".".join(filter(None, (domain_of(domain), name))) + (f":{overload}" if overload else "")


def name_of(node: NodeProto) -> str:
    """Many exporters leave nodes unnamed."""
    return f"node {node.name!r}" if node.name else f"the node that makes {next(iter(node.output), '')!r}"


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


def _anonymous(call: NodeProto) -> NodeProto:
    inputs, outputs = (["given" * bool(name) for name in names] for names in (call.input, call.output))
    return NodeProto(input=inputs, output=outputs, attribute=call.attribute, op_type=call.op_type, domain=call.domain)


def _standardized(proto: NodeProto) -> NodeProto:
    """Without the attributes that only onnxruntime has, where they are off."""
    kept = [own for own in proto.attribute if own.i or own.name not in ("state_window", "channels_last")]
    kept = [own for own in kept if (own.name, own.i) != ("ndim", 1)]
    return NodeProto(name=proto.name, op_type=proto.op_type, input=proto.input, output=proto.output, attribute=kept)


class Reader(NamedTuple):
    opsets: Mapping[str, int]
    functions: frozenset[str]
    """The names of the model's own."""
    path: Path | None

    def graph(self, proto: GraphProto, raw_data: Sequence[bytes | None] = ()) -> Graph:
        raw_data = raw_data or [None] * len(proto.initializer)
        stored = zip(proto.initializer, raw_data, strict=True)
        arrays = {t.name: decode(t, self.path, raw) for t, raw in stored if t.data_type != TensorProto.STRING}
        strings = [NodeProto(op_type="Constant", output=[t.name]) for t in proto.initializer if t.name not in arrays]
        for node in strings:
            node.attribute.add(name="value", t=TensorProto(data_type=TensorProto.STRING))
        arrays |= {tensor.values.name: decode_sparse(tensor, self.path) for tensor in proto.sparse_initializer}
        graph = self.body(
            [v.name for v in proto.input], [*strings, *proto.node], [v.name for v in proto.output], arrays
        )
        graph.declared_outputs = list(map(declared, proto.output))
        return graph

    def body(
        self, inputs: Sequence[str], protos: Iterable[NodeProto], outputs: Sequence[str], arrays: dict[str, Host]
    ) -> Graph:
        nodes = []
        for node in map(self._node, protos):
            if node.op == "Constant" and not node.lacks and (importer := importer_for(node.op, node.opset)):
                arrays[node.outputs[0]] = importer.function(**node.attributes)
            else:
                nodes.append(node)
        nodes = prepacked(nodes, arrays, inputs)
        constants = {name: array if array.size <= MAX_KNOWN else Weight(array) for name, array in arrays.items()}
        return Graph(inputs, constants, nodes, outputs)

    def _node(self, proto: NodeProto) -> Node:
        op, opset = qualified(proto.domain, proto.op_type, proto.overload), self.opsets.get(domain_of(proto.domain), 1)
        if op in _ADOPTED:
            proto, op, opset = _standardized(proto), proto.op_type, LAST_OPSET
        node = Node(op, opset, _trimmed(proto.input), _trimmed(proto.output), f"{name_of(proto)} ({op})")
        if not proto.output:
            raise InvalidModuleError(f"{name_of(proto)} ({printable(op)}) has no outputs")
        if op not in self.functions and (missing := tuple(lacks(op, opset, proto.attribute))):
            return replace(node, lacks=missing)
        if op in self.functions or not importer_for(op, opset):
            node.call = _anonymous(proto).SerializeToString()
        node.attributes = {attribute.name: self._attribute(attribute) for attribute in proto.attribute}
        return node

    def _attribute(self, proto: AttributeProto) -> Any:
        match proto.type:
            case AttributeProto.GRAPH:
                return self.graph(proto.g)
            case AttributeProto.TENSOR:
                return decode(proto.t, self.path)
            case AttributeProto.SPARSE_TENSOR:
                return decode_sparse(proto.sparse_tensor, self.path)
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in proto.strings]
            case AttributeProto.INT | AttributeProto.FLOAT:
                return proto.i if proto.type == AttributeProto.INT else proto.f
        return [*proto.ints, *proto.floats]
