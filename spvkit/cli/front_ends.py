"""The files that `run` and `compile` hand to a front end, which is chosen by suffix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, Protocol

import numpy as np

from spvkit.api.array.arguments import ArraySpec
from spvkit.api.numpy.creation import asarray
from spvkit.api.programs.program import Program
from spvkit.base.errors import ArgumentError
from spvkit.base.progress import progress_bar
from spvkit.base.target import Target
from spvkit.cli.values import from_file_type, split_values, zeros
from spvkit.runtime.device import as_device
from spvkit.spirv.text import printable


class FrontEnd(Protocol):
    """`texts` are the values on the command line."""

    def run(self, texts: Sequence[str], device: str | None) -> list[tuple[str, Any]]: ...

    def compile(self, texts: Sequence[str], target: Target, **lines: bool) -> Program: ...


class _Onnx:
    def __init__(self, path: str, entry: str | None) -> None:
        from spvkit.onnx import load

        if entry is not None:
            raise ArgumentError(f"an ONNX model has one graph, so there is no {printable(entry)} to choose")
        self._model = load(path)

    def run(self, texts: Sequence[str], device: str | None) -> list[tuple[str, Any]]:
        self._model.device = as_device(device)
        positional, named = self._values(texts, zeros)
        with progress_bar("compiling", "kernels") as self._model.progress:
            results = self._model(*positional, **named)
        return [
            (f"{name}_{at}" if isinstance(result, list) else name, item)
            for name, result in results.items()
            for at, item in enumerate(result if isinstance(result, list) else [result])
        ]

    def compile(self, texts: Sequence[str], target: Target, **lines: bool) -> Program:
        """A model has no source lines."""
        positional, named = self._values(texts, ArraySpec)
        if "target" in named:
            raise ArgumentError("an input named target must be given by position")
        with progress_bar("compiling", "kernels") as self._model.progress:
            return self._model.compile(*positional, target=target, **named)

    def _values(self, texts: Sequence[str], make_array: Any) -> tuple[list[Any], dict[str, Any]]:
        inputs = self._model.inputs
        positional, named = split_values(texts, make_array, inputs)
        types = [input.dtype for input in inputs.values() if not input.is_optional]
        positional[: len(types)] = map(from_file_type, positional, types)
        named |= {name: from_file_type(named[name], inputs[name].dtype) for name in inputs.keys() & named}
        return positional, named


class _Mlir:
    def __init__(self, path: str, entry: str | None) -> None:
        from spvkit.mlir import load

        self._function = load(path, entry)

    def run(self, texts: Sequence[str], device: str | None) -> list[tuple[str, Any]]:
        values = [asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in self._values(texts, zeros)]
        returned = self._function(*values)
        results = [(f"result_{at}", x) for at, x in enumerate(returned)] if isinstance(returned, tuple) else []
        results += [] if returned is None or results else [("result", returned)]
        pairs = zip(self._function.parameters, values, strict=True)
        return results + [(parameter.name, value) for parameter, value in pairs if parameter.kind == "memref"]

    def compile(self, texts: Sequence[str], target: Target, **lines: bool) -> Program:
        program: Program = self._function.compile(*self._values(texts, ArraySpec), target=target, **lines)
        return program

    def _values(self, texts: Sequence[str], make_array: Any) -> list[Any]:
        parameters = self._function.parameters
        values, named = split_values(texts, make_array)
        for at, parameter in enumerate(parameters):
            if parameter.name in named:
                values.insert(at, named.pop(parameter.name))
        if named:
            names = ", ".join(parameter.name for parameter in parameters) or "no arguments"
            raise ArgumentError(printable(f"{self._function.name} takes {names}, not {min(named)}"))
        values[: len(parameters)] = map(from_file_type, values, (parameter.dtype for parameter in parameters))
        return values


_BY_SUFFIX: dict[str, Callable[[str, str | None], FrontEnd]] = {".onnx": _Onnx, ".mlir": _Mlir}


def front_end_for(path: str) -> Callable[[str, str | None], FrontEnd] | None:
    """What opens the file, given its path and the name of the function in it, if one was chosen."""
    return _BY_SUFFIX.get(PurePath(path).suffix.lower())
