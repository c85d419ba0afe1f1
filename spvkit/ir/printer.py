"""The IR as text, in the form that `parser` reads back."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from spvkit.base.location import UNKNOWN, Location
from spvkit.ir.core import Attributes, Constant, Function, LengthValue, Op, Region, Value

PLAIN_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


def print_function(function: Function, *, locations: bool = False) -> str:
    printer = _Printer(locations)
    head = f"func {_quoted(function.name)}{_attributes(function.attributes)}"
    printer.region(function.body, head, "")
    printer.lines[-1] += printer.location(function.location)
    return "\n".join(printer.lines) + "\n"


def _quoted(name: str) -> str:
    return name if PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(str, value))})"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)


def _attributes(attributes: Attributes) -> str:
    if not attributes:
        return ""
    return f" [{', '.join(f'{_quoted(name)} = {_attribute(attributes[name])}' for name in sorted(attributes))}]"


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()

    def define(self, value: Value) -> str:
        """`%x` for the first value named x, `%x#7` for a later one, `%7` for one with no name."""
        name = _quoted(value.name) if value.name else str(len(self.names))
        if name in self.taken:
            name += f"#{len(self.names)}"
        self.taken.add(name)
        self.names[value] = "%" + name
        return f"%{name}: {value.type}"

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self.use(value) for value in values)

    def use(self, value: Value) -> str:
        if isinstance(value, LengthValue):
            return f"({value.number!r}):{value.type}"
        if not isinstance(value, Constant):
            return self.names.get(value, "%<undefined>")
        if value.number != value.number or value.dtype.is_complex:
            return f"0x{value.bits[::-1].hex()}:{value.type}"
        return f"{str(value.number).lower()}:{value.type}"

    def region(self, region: Region, head: str, indent: str) -> None:
        arguments = f" ({', '.join(map(self.define, region.arguments))})" if region.arguments else ""
        self.lines.append(f"{head}{arguments} {{")
        for op in region.ops:
            self.op(op, indent + "  ")
        if region.yields:
            self.lines.append(f"{indent}  yield({self.uses(region.yields)})")
        self.lines.append(indent + "}")

    def op(self, op: Op, indent: str) -> None:
        results = ", ".join(map(self.define, op.results)) + " = " if op.results else ""
        call = f"{op.definition.name}({self.uses(op.operands)})"
        self.lines.append(indent + results + call + _attributes(op.attributes))
        for name, region in zip(op.definition.regions, op.regions, strict=False):
            self.region(region, f"{self.lines.pop()} {name}", indent)
        self.lines[-1] += self.location(op.location)

    def location(self, location: Location | None) -> str:
        if not self.locations or location is None or location == UNKNOWN:
            return ""
        return f" @ {json.dumps(location.file)}:{location.line}:{location.column}{self.location(location.caller)}"
