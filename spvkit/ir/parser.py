"""Reads the text form of the IR."""

from __future__ import annotations

import builtins
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, OutOfRangeError
from spvkit.base.images import DIMENSIONS, FORMATS
from spvkit.base.location import UNKNOWN, Location
from spvkit.ir import control_ops, conversion_ops, matrix_ops, memory_ops, parallel_ops, report_ops, scalar_ops, types  # noqa: F401
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant, integer
from spvkit.ir.lengths import maximum
from spvkit.ir.opdef import op_named
from spvkit.ir.printer import PLAIN_NAME
from spvkit.ir.types import SPACES, Type

MAX_NESTING = 100
_MAX_FACTORS = 16
_OF_LENGTHS: dict[str, Callable[[Any, Any], Any]] = {"max": maximum, "floordiv": operator.floordiv}

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"//[^\n]*|%(?:{_STRING}|[\w.]+)(?:#\d+)?|{_STRING}|-?[\w.]+(?:[+-]\d+)?|\S", re.ASCII)
_POINTEES = ("vector", "matrix", "atomic", *SPACES)
_Item = TypeVar("_Item")


def parse_function(text: str, file: str = "<ir>", lengths: Mapping[str, Any] | None = None) -> Function:
    """The function in `text`, verified. A fault is a CompileError at its line and column in `file`.

    `lengths` has those that it may name.
    """
    parser = _Parser(text, file, lengths or {})
    function = parser.function()
    if parser.next:
        raise parser.error("expected the end of the text")
    return function


class _Parser:
    def __init__(self, text: str, file: str, lengths: Mapping[str, Any]) -> None:
        self.text, self.file, self.lengths = text, file, lengths
        self.tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text) if not match[0].startswith("//")]
        self.tokens.append(("", len(text)))
        self.position = 0
        self.scopes: list[dict[str, Value]] = []

    @property
    def next(self) -> str:
        return self.tokens[self.position][0]

    def error(self, message: str, position: int | None = None) -> CompileError:
        offset = self.tokens[self.position if position is None else position][1]
        place = Location(self.file, self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset))
        return CompileError(message, place)

    def read(self, what: str, convert: Callable[[str], _Item]) -> _Item:
        """The next token, as `convert` reads it."""
        try:
            if not self.next:
                raise ValueError
            item = convert(self.next)
        except (ValueError, KeyError):
            raise self.error(f"expected {what}, found {self.next[:40] or 'the end'}") from None
        self.position += 1
        return item

    def accept(self, token: str) -> bool:
        found = self.next == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        self.read(token, (token,).index)

    def items(self, item: Callable[[], _Item], opening: str, closing: str) -> list[_Item]:
        self.expect(opening)
        found = [] if self.next == closing else [item()]
        while self.accept(","):
            found.append(item())
        self.expect(closing)
        return found

    def function(self) -> Function:
        """One that is an attribute sees none of the values around it."""
        self.expect("func")
        name, outer = self.read("a name", _name), self.scopes
        attributes, self.scopes = self.attributes(), [{} for _ in outer]
        function = Function(name, self.region(), attributes, self.location() or UNKNOWN)
        self.scopes = outer
        return function

    def region(self) -> Region:
        if len(self.scopes) > MAX_NESTING:
            raise self.error(f"regions are nested more than {MAX_NESTING} deep")
        arguments = self.items(self.declaration, "(", ")") if self.next == "(" else []
        region = Region([value for _, value in arguments])
        self.scopes.append({})
        for label, value in arguments:
            self.define(label, value)
        self.expect("{")
        while self.next not in ("}", "yield"):
            region.ops.append(self.op())
        if self.accept("yield"):
            region.yields = self.items(self.operand, "(", ")")
        self.expect("}")
        self.scopes.pop()
        return region

    def op(self) -> Op:
        declared = []
        while self.next.startswith("%"):
            declared.append(self.declaration())
            if not self.accept(","):
                self.expect("=")
                break
        start = self.position
        definition = self.read("an op", op_named)
        operands = self.items(self.operand, "(", ")")
        attributes = self.attributes(definition.attributes)
        regions = []
        for name in definition.regions:
            self.expect(name)
            regions.append(self.region())
        builder = Builder(location=self.location() or UNKNOWN)
        try:
            op = builder.make(definition, operands, attributes, regions)
        except CompileError as problem:
            raise self.error(problem.message, start) from None
        if [value.type for _, value in declared] != [result.type for result in op.results]:
            raise self.error(f"{definition.name} gives ({', '.join(str(value.type) for value in op.results)})", start)
        for (label, value), result in zip(declared, op.results, strict=True):
            result.name = value.name
            self.define(label, result)
        return op

    def define(self, label: str, value: Value) -> None:
        if any(label in scope for scope in self.scopes):
            raise self.error(f"{label} is defined twice", self.position - 1)
        self.scopes[-1][label] = value

    def declaration(self) -> tuple[str, Value]:
        label = self.next
        name = self.read("a value such as %x", _value_name)
        self.expect(":")
        return label, Value(self.type(), name=name)

    def operand(self) -> Value:
        if self.next.startswith("%"):
            scope = next((scope for scope in self.scopes if self.next in scope), {})
            return self.read("a value that is defined here", scope.__getitem__)
        if self.accept("("):
            length = self.formula()
            for token in ")", ":", "int32":
                self.expect(token)
            return integer(length)
        start, literal = self.position, self.read("an operand", str)
        self.expect(":")
        dtype = self.dtype()
        try:
            return _constant(literal, dtype)
        except (ValueError, KeyError, OverflowError, OutOfRangeError):
            raise self.error(f"{literal[:40]} is not a {dtype}", start) from None

    def dtype(self) -> DType:
        return self.read("an element type", dtypes.BY_NAME.__getitem__)

    def word(self, what: str, choices: Sequence[_Item]) -> _Item:
        return self.read(what, {str(choice): choice for choice in choices}.__getitem__)

    def name_among(self, what: str, names: Iterable[str]) -> str:
        return self.read(what, {json.dumps(name): name for name in names}.__getitem__)

    def size(self) -> int:
        return self.read("a size", lambda token: range(2**63).index(int(token)))

    def formula(self, depth: int = 0) -> Any:
        """An integer, or a sum of products of lengths."""
        total = self.product(depth)
        while (sign := 1 if self.accept("+") else -1 if self.accept("-") else 0) != 0:
            total += sign * self.product(depth)
        return total

    def product(self, depth: int) -> Any:
        factors: list[Any] = []
        while not factors or self.accept("*"):
            if depth + len(factors) > _MAX_FACTORS:
                raise self.error("a length's formula is too long")
            if self.accept("$"):
                factors.append(self.read("the name of a length", self.lengths.__getitem__))
            elif self.next in _OF_LENGTHS:
                function = self.read("a function", _OF_LENGTHS.__getitem__)
                self.expect("(")
                factors.append(function(self.formula(depth + 1), self.after_comma(lambda: self.formula(depth + 1))))
                self.expect(")")
            else:
                factors.append(self.read("an integer", int))
        return math.prod(factors)

    def is_at_formula(self) -> bool:
        following = self.tokens[min(self.position + 1, len(self.tokens) - 1)][0]
        return self.next == "$" or following == "*" or (self.next in _OF_LENGTHS and following == "(")

    def after_comma(self, item: Callable[[], _Item]) -> _Item:
        self.expect(",")
        return item()

    def type(self, kinds: Sequence[str] = (*_POINTEES, "pointer", "tensor", "image")) -> Type:
        if self.next in dtypes.BY_NAME:
            return self.dtype()
        if self.accept("sampler"):
            return types.SAMPLER
        kind = self.word("a type", kinds)
        self.expect("<")
        type: Type
        if kind == "pointer":
            type = types.pointer_type(self.word("a space", SPACES), self.after_comma(lambda: self.type(_POINTEES)))
        elif kind == "image":
            element, dimension = self.dtype(), self.after_comma(lambda: self.name_among("a dimension", DIMENSIONS))
            type = types.image_type(
                element, dimension, self.after_comma(lambda: self.name_among("a format", ["", *FORMATS]))
            )
        elif kind == "atomic":
            type = types.atomic_type(self.dtype())
        elif kind == "matrix":
            element, rows, columns = self.dtype(), self.after_comma(self.size), self.after_comma(self.size)
            use = self.after_comma(lambda: self.word("a use", types.MATRIX_USES))
            type = types.matrix_type(element, rows, columns, use)
        else:
            type = self.sized_type(kind)
        self.expect(">")
        return type

    def sized_type(self, kind: str) -> Type:
        element, sizes, format = self.dtype(), [], ""
        while not format and self.accept(","):
            if kind == "tensor" and self.next.startswith('"'):
                format = self.read("a format", _name)
            else:
                sizes.append(self.formula() if kind == "tensor" and self.is_at_formula() else self.size())
        if kind == "tensor":
            return types.tensor_type(element, tuple(sizes), format)
        if len(sizes) != (kind != "buffer"):
            raise self.error(f"a {kind} type has {'no' if kind == 'buffer' else 'one'} size")
        if kind == "vector":
            return types.vector_type(element, *sizes)
        return types.memory_type(next(space for space in SPACES if space == kind), element, *sizes)

    def attributes(self, kinds: Mapping[str, builtins.type] | None = None) -> dict[str, Any]:
        pairs = self.items(lambda: self.attribute(kinds or {}), "[", "]") if self.next == "[" else []
        if len(attributes := dict(pairs)) < len(pairs):
            raise self.error("an attribute is given twice", self.position - 1)
        return attributes

    def attribute(self, kinds: Mapping[str, builtins.type]) -> tuple[str, Any]:
        name = self.read("an attribute's name", _name)
        self.expect("=")
        if from_function := getattr(kinds.get(name), "from_function", None):
            return name, from_function(self.function())
        if self.next == "(":
            return name, tuple(self.items(self.formula, "(", ")"))
        if self.is_at_formula():
            return name, self.formula()
        return name, self.dtype() if self.next in dtypes.BY_NAME else self.read("an attribute's value", _literal)

    def location(self) -> Location | None:
        places: list[tuple[str, int, int]] = []
        while self.accept("@"):
            if len(places) > MAX_NESTING:
                raise self.error(f"a location has more than {MAX_NESTING} callers")
            file = self.read("a file name", _name)
            self.expect(":")
            line = self.read("a line", int)
            self.expect(":")
            places.append((file, line, self.read("a column", int)))
        location = None
        for place in reversed(places):
            location = Location(*place, location)
        return location


def _name(token: str) -> str:
    if token.startswith('"'):
        return str(json.loads(token))
    if not PLAIN_NAME.fullmatch(token):
        raise ValueError
    return token


def _literal(token: str) -> bool | int | str:
    if not isinstance(value := json.loads(token), bool | int | str):
        raise ValueError
    return value


def _value_name(token: str) -> str:
    if len(token) < 2 or token[0] != "%":
        raise ValueError
    name = re.sub(r"#\d+$", "", token[1:])
    return "" if name.isdigit() else _name(name)


def _constant(literal: str, dtype: DType) -> Constant:
    if dtype.is_bool:
        return constant({"true": True, "false": False}[literal], dtype)
    if literal.startswith("0x"):
        return Constant.of(dtype, int(literal, 16).to_bytes(4 * dtype.words, "little"))
    return constant(dtype.python_type(literal), dtype)
