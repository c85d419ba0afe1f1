"""The table of importers: one function over arrays for each op, from some opset on.

An importer's positional parameters are the node's inputs, and its attributes come by keyword, so one parameter serves
where an attribute became an input. The annotation of a parameter says in what form it takes an input:

- `Array`: on the device.
- `Value`: known if all such inputs are, so that shape arithmetic folds, and otherwise on the device.
- `int`, `float`, `bool`, a list of them, or `Host`: its elements, read from the device if they are not known.
- `Any`: as it is.

Lengths that vary are fixed, except in an `Array`, an `Any | Sizes`, a `list[int]` and a `Count`.

A parameter named `outputs` gets the number of the node's outputs. Several results are returned as a list.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from spvkit.api.array.array import Array
from spvkit.base.errors import BadValueError
from spvkit.onnx.protos import AttributeProto, TensorProto
from spvkit.onnx.sizes import Sizes, plain
from spvkit.onnx.values import MAX_KNOWN, known, known_integers, on_device

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Choice = TypeVar("_Choice")
_Functions = Sequence[Callable[..., Any]]

FIRST_OPSET, LAST_OPSET = 7, 29
STRINGS = "tensors of strings"
_UNEXPANDABLE = {"SequenceMap"}
"""Its function depends on the type of a sequence, which an empty tuple does not have."""
_BLOCKED_LAYOUT = (
    "com.microsoft.nchwc, whose weights are in an order that suits one processor and that the file does not record "
    "(have onnxruntime save the model at ORT_ENABLE_EXTENDED)"
)

_FORMS: dict[str, Callable[[Any], Any]] = {
    "Array": on_device,
    "Value": on_device,
    "Host": known,
    "int": lambda value: int(known(value).item()),
    "Count": lambda value: known_integers(value)[0] if isinstance(value, Sizes) else int(known(value).item()),
    "float": lambda value: float(known(value).item()),
    "bool": lambda value: bool(known(value).item()),
    "list[int]": known_integers,
    "list[float]": lambda value: [float(number) for number in known(value).flat],
    "Any": plain,
    "Any | Sizes": lambda value: value,
}


class Importer:
    def __init__(
        self, function: Callable[..., Any], choices: Mapping[str, Collection[Any]], forwards_to: _Functions
    ) -> None:
        self.function, self._forwards_to = function, forwards_to
        self.choices = choices

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _keywords(self) -> set[str]:
        return {
            name for function in (self.function, *self._forwards_to) for name in inspect.signature(function).parameters
        }

    def takes(self, attribute: str) -> bool:
        return attribute in self._keywords or attribute in self.choices

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.kind < parameter.KEYWORD_ONLY]

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int) -> list[Any]:
        keywords = {key: value for key, value in attributes.items() if key in self._keywords}
        keywords |= {"outputs": outputs} if "outputs" in self.parameters else {}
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
        if operands and all(map(_is_for_host, operands)):
            with np.errstate(all="ignore"):
                results = call(["Any" if form == "Value" else form for form in forms])
            if all(isinstance(result, Array) or result.size <= MAX_KNOWN for result in results):
                return [result if isinstance(result, Array) else np.asarray(result) for result in results]
        return call(forms)


def _is_for_host(value: Any) -> bool:
    """NumPy would fix lengths that vary, which a program's cannot be."""
    if isinstance(value, Sizes):
        return value.size <= MAX_KNOWN and not value.must_vary()
    return not isinstance(value, Array) and np.size(value) <= MAX_KNOWN


_IMPORTERS: dict[str, dict[int, Importer]] = {}


def op(
    *names: str, since: int = 1, forwards_to: _Functions = (), **choices: Collection[Any]
) -> Callable[[_Function], _Function]:
    """A name outside ONNX's own domain has that domain and a dot before it.

    `choices` has the supported values of an attribute, where the op has more; the importer need not take it.
    `forwards_to` has the functions whose parameters the importer's `**` stands for.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            _IMPORTERS.setdefault(name, {})[since] = Importer(function, choices, forwards_to)
        return function

    return register


def importer_for(name: str, opset: int) -> Importer | None:
    versions = _IMPORTERS.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def schema_for(name: str, opset: int) -> Any:
    from onnx import defs

    domain, _, op_type = name.rpartition(".")
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def lacks(name: str, opset: int, attributes: Sequence[AttributeProto]) -> Iterator[str]:
    """What keeps a node from running."""
    if "." not in name and (nearest := min(max(opset, FIRST_OPSET), LAST_OPSET)) != opset:
        # Outside the range, an op is supported if it has not changed since.
        own, supported = schema_for(name, opset), schema_for(name, nearest)
        if own and supported and own.since_version != supported.since_version:
            yield f"{name} of opset {opset} (onnx.version_converter can bring it to opset {nearest})"
            return
    if importer := importer_for(name, opset):
        for attribute in attributes:
            given = attribute.i if attribute.type == AttributeProto.INT else attribute.s.decode(errors="replace")
            if not importer.takes(attribute.name):
                yield f"{name} with the attribute {attribute.name}"
            elif given not in importer.choices.get(attribute.name, [given]):
                yield f"{name} with the {attribute.name} {given}"
            elif attribute.t.data_type == TensorProto.STRING or (name, given) == ("Cast", TensorProto.STRING):
                yield STRINGS
        return
    schema = schema_for(name, opset)
    if name in _UNEXPANDABLE or not (schema and (schema.has_function or schema.has_context_dependent_function)):
        yield _BLOCKED_LAYOUT if name.startswith("com.microsoft.nchwc.") else name
        return
    yield from (f"{name} with the attribute {own.name}" for own in attributes if own.name not in schema.attributes)


def chosen(choices: Mapping[Any, _Choice], key: Any, what: str) -> _Choice:
    if key not in choices:
        raise BadValueError(f"{what} {key!r} is not supported; it must be one of {', '.join(map(str, choices))}")
    return choices[key]
