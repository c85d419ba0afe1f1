"""Applies nodes to values. Inside a trace that records them; outside one it runs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from spvkit.base.errors import BadValueError, CompileError, Error, InvalidModuleError
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph, Node
from spvkit.onnx.registry import importer_for
from spvkit.onnx.sizes import Sizes, folded, plain
from spvkit.onnx.tensors import Weight
from spvkit.onnx.values import setting
from spvkit.spirv.text import printable
from spvkit.tensor.trace import active_trace

Values: TypeAlias = dict[str, Any]

MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
"""The importers trust a model to follow the standard's rules, so these mean that it does not."""


@dataclass
class Body:
    """A subgraph as a function of its inputs."""

    graph: Graph
    captured: Values
    run: Callable[[Graph, Values], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return list(map(plain, self.run(self.graph, self.captured | dict(zip(self.graph.inputs, inputs, strict=True)))))


class Walker:
    def __init__(self, functions: Functions) -> None:
        self.functions = functions

    def run(self, graph: Graph, values: Values) -> list[Any]:
        assert active_trace()
        for node in graph.nodes:
            self.apply(node, graph, values)
        return [fetch(name, graph, values) for name in graph.outputs]

    def apply(self, node: Node, graph: Graph, values: Values) -> None:
        inputs = [fetch(name, graph, values) for name in node.inputs]
        shared = setting.get()
        outer, shared.node = shared.node, f"{shared.node}: {node.label}" if shared.node else node.label
        try:
            results = self._results(node, inputs, graph, values)
            if len(results) < len(node.outputs):
                raise InvalidModuleError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        except Error as error:
            error.message = f"{_place(node, inputs)}: {error.message}"
            error.args = (error.message,)
            raise
        except MALFORMED as problem:
            raise BadValueError(f"{_place(node, inputs)}: its inputs or attributes are invalid: {problem}") from problem
        finally:
            shared.node = outer
        values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])

    def _results(self, node: Node, inputs: list[Any], graph: Graph, values: Values) -> list[Any]:
        if node.lacks:
            raise CompileError(printable(f"it needs what spvkit does not support: {'; '.join(node.lacks)}"))
        if node.call is None and (importer := importer_for(node.op, node.opset)):
            attributes = {
                name: Body(value, _captured(value, graph, values), self.run) if isinstance(value, Graph) else value
                for name, value in node.attributes.items()
            }
            run = partial(importer, attributes=attributes, outputs=len(node.outputs))
            kinds = set(map(type, inputs))
            is_on_sizes = Sizes in kinds and kinds <= {Sizes, np.ndarray, type(None)}
            return (is_on_sizes and folded(node.op, inputs, attributes, run)) or run(inputs)
        body = self.functions.body(node, inputs)
        given = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        return self.run(body, _captured(body, graph, values) | given)


def fetch(name: str, graph: Graph, values: Mapping[str, Any]) -> Any:
    if not name or name in values:
        return values.get(name)
    if name not in graph.constants:
        raise InvalidModuleError(f"the value {name!r} is used, but nothing makes it")
    constant = graph.constants[name]
    return constant.on(setting.get().device) if isinstance(constant, Weight) else constant


def _captured(inner: Graph, outer: Graph, values: Values) -> Values:
    return {name: fetch(name, outer, values) for name in inner.captures}


def _place(node: Node, inputs: Sequence[Any]) -> str:
    tensors = [f"{x.dtype}[{','.join(map(str, x.shape))}]" for x in inputs if hasattr(x, "shape")]
    return printable(f"{node.label} on {', '.join(tensors)}" if tensors else node.label)
