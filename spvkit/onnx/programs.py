"""A whole model in one trace: for a Program, or as part of the user's jitted function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.arguments import as_target
from spvkit.api.array.array import Array
from spvkit.api.jit.capture import Captured
from spvkit.api.jit.jit import Jit
from spvkit.api.programs.parameters import Parameters
from spvkit.api.programs.program import Program
from spvkit.base.errors import CompileError
from spvkit.compiler.options import Options
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph
from spvkit.onnx.values import NeedsData, Setting, setting
from spvkit.onnx.walk import Values, Walker, fetch
from spvkit.runtime.device import Device
from spvkit.runtime.plans import Progress


class _NeedsInput(CompileError):
    def __init__(self, name: str, reader: str) -> None:
        super().__init__(f"{reader} needs the elements of the input {name!r} while compiling; give it as a NumPy array")
        self.name = name


def _trace_whole(graph: Graph, functions: Functions, given: Values, device: Device | None = None) -> list[Any]:
    """A NumPy array among the values is a constant."""
    values, walker = dict(given), Walker(functions)
    token = setting.set(Setting(device))
    try:
        for node in graph.nodes:
            walker.apply(node, graph, values)
        return [fetch(name, graph, values) for name in graph.outputs]
    except NeedsData as need:
        for name, value in given.items():
            if isinstance(value, Array) and value is need.array:
                raise _NeedsInput(name, node.label) from None
        raise CompileError(
            f"at {node.label}, shapes or control flow depend on data, so the model cannot become one program; "
            "run it as it is"
        ) from None
    finally:
        setting.reset(token)


def trace_in_jit(graph: Graph, functions: Functions, given: Values, device: Device) -> list[Any]:
    """A NumPy array is captured like any other, unless its elements decide a shape."""
    values = {name: tracing.traced(x) if isinstance(x, np.ndarray) else x for name, x in given.items()}
    while True:
        try:
            return _trace_whole(graph, functions, values, device)
        except _NeedsInput as need:
            if not isinstance(given[need.name], np.ndarray):
                raise
            values[need.name] = given[need.name]


def compile_model(
    graph: Graph, functions: Functions, outputs: Sequence[str], target: Any, progress: Progress | None, given: Values
) -> Program:
    """An input whose elements decide a shape is compiled in, and is not one of the program's arguments."""
    constants: Values = {name: value for name, value in given.items() if value is None}

    def model(**inputs: Any) -> dict[str, Any]:
        return dict(zip(outputs, _trace_whole(graph, functions, inputs | constants), strict=True))

    jitted = Jit(model, (), Options(), watch=False, compiler=partial(Captured.compile, progress=progress))
    while True:
        try:
            inputs = {name: given[name] for name in given if name not in constants}
            program = jitted._export((), inputs, as_target(target), Options().with_environment())
            break
        except _NeedsInput as need:
            if not isinstance(given[need.name], np.ndarray | Array):
                raise
            constants[need.name] = np.array(given[need.name])
    by_position = [parameter._replace(keyword_only=False) for parameter in program.parameters.parameters]
    program.parameters = Parameters("model", by_position, program.parameters.leaves)
    program._owns_hosts = True
    return program
