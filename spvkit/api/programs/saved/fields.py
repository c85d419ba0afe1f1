"""Typed access to JSON from outside. Every complaint names the place, such as dispatches[2].groups."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv.text import clipped, printable

MAX_ITEMS = 65_536
"""In any one list."""

_CONTAINERS: dict[type, str] = {dict: "an object", list: "a list"}
_Choice = TypeVar("_Choice")


class Field(NamedTuple):
    value: Any
    path: str = ""

    def refuse(self, problem: str) -> NoReturn:
        raise InvalidModuleError(f"{self.path or 'the top level'} {problem}")

    def _expect(self, holds: bool, wanted: str) -> None:
        if not holds:
            found = _CONTAINERS.get(type(self.value)) or clipped(json.dumps(self.value), 60)
            self.refuse(f"must be {wanted}, not {found}")

    def has(self, key: str) -> bool:
        self._expect(isinstance(self.value, dict), "an object")
        return key in self.value

    def get(self, key: str) -> Field:
        if not self.has(key):
            self.refuse(f"lacks {key!r}")
        return Field(self.value[key], f"{self.path}.{key}".lstrip("."))

    def items(self, length: int | None = None, most: int = MAX_ITEMS) -> list[Field]:
        self._expect(isinstance(self.value, list), "a list")
        if len(self.value) > most or length not in (None, len(self.value)):
            self.refuse(
                f"has {len(self.value):,} items, but must have {f'at most {most:,}' if length is None else length}"
            )
        return [Field(item, f"{self.path}[{at}]") for at, item in enumerate(self.value)]

    def integer(self, least: int = 0, most: int = 2**63 - 1) -> int:
        self._expect(type(self.value) is int and least <= self.value <= most, f"an integer from {least} to {most}")
        return int(self.value)

    def position(self, count: int, among: str) -> int:
        self._expect(type(self.value) is int and 0 <= self.value < count, f"the position of one of the {count} {among}")
        return int(self.value)

    def flag(self) -> bool:
        self._expect(type(self.value) is bool, "true or false")
        return bool(self.value)

    def text(self) -> str:
        self._expect(isinstance(self.value, str), "a string")
        return str(self.value)

    def name(self) -> str:
        """Text that will be shown."""
        return printable(self.text())

    def choice(self, table: Mapping[str, _Choice]) -> _Choice:
        self._expect(isinstance(self.value, str) and self.value in table, f"one of {', '.join(table)}")
        return table[self.value]


def parse(data: bytes) -> Field:
    try:
        return Field(json.loads(data.decode("utf-8-sig"), object_pairs_hook=_object))
    except RecursionError:
        raise InvalidModuleError("its JSON is nested too deeply") from None
    except ValueError as problem:
        raise InvalidModuleError(f"not JSON in UTF-8: {problem}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers differ on which of two equal keys wins."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise InvalidModuleError(f"an object has the key {clipped(key, 60)!r} twice")
        members[key] = value
    return members
