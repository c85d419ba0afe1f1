"""The table of importers: one function over arrays for each op, from some opset on.

An importer's positional parameters are the node's inputs, and its attributes come by keyword, so one parameter serves
where an attribute became an input. The annotation of a parameter says in what form it takes an input:

- `Array`: on the device.
- `Value`: known if all such inputs are, so that shape arithmetic folds, and otherwise on the device.
- `int`, `float`, `bool`, a list of them, or `Host`: its elements, read from the device if they are not known.
- `Any`: as it is.

A parameter named `outputs` gets the number of the node's outputs. Several results are returned as a list.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from spvkit.api.array.array import Array
from spvkit.base.errors import BadValueError
from spvkit.onnx.values import MAX_KNOWN, known, on_device

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Choice = TypeVar("_Choice")
_Functions = Sequence[Callable[..., Any]]

_FORMS: dict[str, Callable[[Any], Any]] = {
    "Array": on_device,
    "Value": on_device,
    "Host": known,
    "int": lambda value: int(known(value).item()),
    "float": lambda value: float(known(value).item()),
    "bool": lambda value: bool(known(value).item()),
    "list[int]": lambda value: [int(number) for number in known(value).flat],
    "list[float]": lambda value: [float(number) for number in known(value).flat],
    "Any": lambda value: value,
}


class Importer:
    def __init__(
        self, function: Callable[..., Any], choices: Mapping[str, Collection[str]], forwards_to: _Functions
    ) -> None:
        self.function, self._forwards_to = function, forwards_to
        self.choices = choices

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def takes(self, attribute: str) -> bool:
        others = (inspect.signature(function).parameters for function in self._forwards_to)
        return attribute in self.parameters or any(attribute in parameters for parameters in others)

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.kind < parameter.KEYWORD_ONLY]

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int) -> list[Any]:
        keywords = {**attributes, "outputs": outputs} if "outputs" in self.parameters else attributes
        parameters = [self._inputs[min(at, len(self._inputs) - 1)] for at in range(len(inputs))]
        # A lambda has no annotations, and takes arrays.
        forms = ["Array" if p.annotation is p.empty else p.annotation.removesuffix(" | None") for p in parameters]

        def call(forms: list[str]) -> list[Any]:
            arguments = [
                _FORMS[form](value) if value is not None else None if p.default is p.empty else p.default
                for value, form, p in zip(inputs, forms, parameters, strict=True)
            ]
            results = self.function(*arguments, **keywords)
            return results if isinstance(results, list) else [results]

        operands = [value for value, form in zip(inputs, forms, strict=True) if form == "Value"]
        if operands and not any(isinstance(value, Array) or np.size(value) > MAX_KNOWN for value in operands):
            with np.errstate(all="ignore"):
                results = call(["Any" if form == "Value" else form for form in forms])
            if all(isinstance(result, Array) or result.size <= MAX_KNOWN for result in results):
                return [result if isinstance(result, Array) else np.asarray(result) for result in results]
        return call(forms)


_IMPORTERS: dict[str, dict[int, Importer]] = {}


def op(
    *names: str, since: int = 1, forwards_to: _Functions = (), **choices: Collection[str]
) -> Callable[[_Function], _Function]:
    """A name outside ONNX's own domain has that domain and a dot before it.

    `choices` has the supported values of an attribute, where the standard has more. `forwards_to` has the
    functions whose parameters the importer's `**` stands for.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            _IMPORTERS.setdefault(name, {})[since] = Importer(function, choices, forwards_to)
        return function

    return register


def importer_for(name: str, opset: int) -> Importer | None:
    versions = _IMPORTERS.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def chosen(choices: Mapping[Any, _Choice], key: Any, what: str) -> _Choice:
    if key not in choices:
        raise BadValueError(f"{what} {key!r} is not supported; it must be one of {', '.join(map(str, choices))}")
    return choices[key]
