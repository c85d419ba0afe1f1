"""`spvkit.onnx.load`, and the model that it gives."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import spvkit.onnx.ops  # noqa: F401 (registers the importers)
from spvkit.api.array import tracing
from spvkit.api.array.arguments import ArraySpec, as_target, common_device
from spvkit.api.array.array import Array
from spvkit.api.array.trees import flatten, unflatten
from spvkit.api.jit.capture import Captured
from spvkit.api.jit.jit import Jit
from spvkit.api.programs.parameters import Parameters
from spvkit.api.programs.program import Program
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, Error, InvalidModuleError, ShapeError
from spvkit.compiler.options import Options
from spvkit.onnx.files import parse_model, read_model
from spvkit.onnx.functions import Functions
from spvkit.onnx.graph import Graph, Node, Reader, opsets_of
from spvkit.onnx.inputs import bind, declared, disagreement
from spvkit.onnx.protos import ModelProto
from spvkit.onnx.segments import Runner
from spvkit.onnx.support import own_functions, require_readable, require_supported
from spvkit.onnx.values import NeedsData, Setting
from spvkit.onnx.walk import MALFORMED, Values, Walker, fetch
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.plans import Progress
from spvkit.spirv.files import AnyPath, as_path, naming
from spvkit.tensor.trace import active_trace

_Result = TypeVar("_Result")


class Model:
    """An ONNX model. Calling it with its inputs gives a dict of arrays by output name."""

    def __init__(self, proto: ModelProto, raw_data: Sequence[bytes | None], path: Path | None, device: Any) -> None:
        require_readable(proto)
        functions = own_functions(proto)
        reader = Reader(opsets_of(proto.opset_import), frozenset(functions), path)
        defaults = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = {value.name: declared(value, value.name in defaults) for value in proto.graph.input}
        self.outputs = {value.name: declared(value) for value in proto.graph.output}
        self.progress: Progress | None = None
        self._graph = _with_own_results(reader.graph(proto.graph, raw_data))
        self._functions = Functions(functions, reader)
        require_supported(proto, self._graph, self._functions)
        if not all(isinstance(name, str) for name in (*self.inputs, *self.outputs)):
            raise InvalidModuleError("the model is damaged: the name of an input or output is not UTF-8")
        if self._graph.captures:
            raise InvalidModuleError(f"the value {self._graph.captures[0]!r} is used, but nothing makes it")
        self.device = None if device is None else as_device(device)
        self._runners: dict[Device, Runner] = {}

    def __call__(self, /, *positional: Any, **named: Any) -> dict[str, Any]:
        """Gives a dict of new device arrays, by output name, without waiting for them."""
        results = self._with_inputs(self._trace if active_trace() else self._run, positional, named)
        return {name: list(x) if isinstance(x, tuple) else x for name, x in zip(self.outputs, results, strict=True)}

    def compile(self, /, *positional: Any, target: Any = None, **named: Any) -> Program:
        """Takes arrays or ArraySpecs, which default to the declared shapes. A named target needs no device."""
        required = [name for name, input in self.inputs.items() if not input.is_optional]
        symbols: dict[str, str] = {}
        for name in required[len(positional) :]:
            input = self.inputs[name]
            if name not in named and set(named) <= set(self.inputs):
                if input.shape is None:
                    raise ArgumentError(f"the input {name!r} is {input}, and a program needs its shape; give it")
                lengths = (f"{name}_{axis}" if n is None else n for axis, n in enumerate(input.shape))
                shape = [_length_name(n, symbols) if isinstance(n, str) else n for n in lengths]
                named[name] = ArraySpec(shape, input.dtype)
        return self._with_inputs(partial(self._compile, self.device if target is None else target), positional, named)

    def _with_inputs(
        self, work: Callable[[dict[str, Any]], _Result], positional: Sequence[Any], named: dict[str, Any]
    ) -> _Result:
        given = bind(self.inputs, positional, named)
        absent = {name: None for name in self.inputs if given.get(name) is None and name not in self._graph.constants}
        try:
            return work({name: value for name, value in given.items() if value is not None} | absent)
        except BadValueError as error:
            if hint := disagreement(self.inputs, given):
                raise ShapeError(f"{hint}; {error.message}") from None
            raise

    def _trace(self, given: Values) -> list[Any]:
        """Inside `jit`. A NumPy array is captured like any other, unless its elements decide a shape."""
        values = {name: tracing.traced(x) if isinstance(x, np.ndarray) else x for name, x in given.items()}
        while True:
            try:
                return self._trace_whole(values, as_device(self.device or tracing.current().device))
            except _NeedsInput as need:
                if not isinstance(given[need.name], np.ndarray):
                    raise
                values[need.name] = given[need.name]

    def _trace_whole(self, given: Values, device: Device | None = None, may_evaluate: bool = False) -> list[Any]:
        """A NumPy array among the values is a constant."""
        graph, values, walker = self._graph, dict(given), Walker(self._functions)
        try:
            with Setting(device, may_evaluate=may_evaluate).active():
                for node in graph.nodes:
                    walker.apply(node, graph, values)
                return [fetch(name, graph, values) for name in graph.outputs]
        except NeedsData as need:
            for name, value in given.items():
                if isinstance(value, Array) and value is need.array:
                    raise _NeedsInput(name, node.label) from None
            if tracing.current().evaluate and not may_evaluate:
                return self._trace_whole(given, device, True)
            raise CompileError(
                f"at {node.label}, shapes or control flow depend on data, so the model cannot become one program; "
                "run it as it is"
            ) from None

    def _compile(self, target: Any, given: Values) -> Program:
        """An input whose elements decide a shape is compiled in, and is not one of the program's arguments."""
        constants: Values = {name: value for name, value in given.items() if value is None}

        def model(**inputs: Any) -> dict[str, Any]:
            return dict(zip(self.outputs, self._trace_whole(inputs | constants), strict=True))

        jitted = Jit(model, (), Options(), watch=False, compiler=partial(Captured.compile, progress=self.progress))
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

    def _run(self, given: dict[str, Any]) -> list[Any]:
        leaves: list[Any] = []
        structure = flatten(given, leaves)
        if any(isinstance(leaf, ArraySpec) for leaf in leaves):
            raise ArgumentError("a model runs on arrays; an ArraySpec is for its compile method")
        device = common_device(leaves, self.device)
        runner = self._runners.get(device) or self._runners.setdefault(device, Runner(self._functions, device))
        values = unflatten(structure, (Array.upload(device, x) if isinstance(x, np.ndarray) else x for x in leaves))
        with replace(runner.setting, indices=[], progress=self.progress).active():
            return runner.run(self._graph, values, {name: x for name, x in given.items() if isinstance(x, np.ndarray)})

    def __getstate__(self) -> dict[str, Any]:
        """Like an unpickled array, an unpickled model belongs to the default device."""
        return vars(self) | {"device": None, "_runners": {}, "progress": None}

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {input}" for name, input in self.inputs.items() if not input.is_optional)
        return f"<spvkit.onnx.Model ({inputs}) -> {', '.join(self.outputs)}>"


def _with_own_results(graph: Graph) -> Graph:
    """The caller may write to a result, so none can be a view of a weight, an input or another result."""
    outputs = {name: f"\0{name}" for name in graph.outputs}
    copies = [Node("spvkit.Result", 1, (name,), (own,), f"the output {name!r}") for name, own in outputs.items()]
    return Graph(graph.inputs, graph.constants, [*graph.nodes, *copies], list(outputs.values()))


def load(model: AnyPath | ModelProto | bytes, *, device: Any = None) -> Model:
    """The model in a file, with any external data beside it, or in a ModelProto or its bytes."""
    path = None if isinstance(model, ModelProto | bytes) else as_path(model)
    with naming(str(path) if path else None):
        if isinstance(model, ModelProto):
            proto, raw_data = model, list[bytes | None]()
        else:
            proto, raw_data = parse_model(io.BytesIO(model)) if isinstance(model, bytes) else read_model(as_path(model))
        try:
            return Model(proto, raw_data, path and path.absolute(), device)
        except Error:
            raise
        except MALFORMED as problem:
            raise InvalidModuleError(f"the model is damaged: {problem}") from problem


class _NeedsInput(CompileError):
    def __init__(self, name: str, reader: str) -> None:
        super().__init__(f"{reader} needs the elements of the input {name!r} while compiling; give it as a NumPy array")
        self.name = name


def _length_name(symbol: str, names: dict[str, str]) -> str:
    """A symbol may be any text. Those that differ get different names, which are kept in `names`."""
    name = re.sub(r"^(?=\d)|\W", "_", symbol, flags=re.ASCII)
    while symbol not in names and name in names.values():
        name += "_"
    return names.setdefault(symbol, name)
