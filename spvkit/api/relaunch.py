"""The short way to launch a kernel that has been launched with such arguments before."""

from __future__ import annotations

import marshal
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from spvkit.api.parameters import Parameter
from spvkit.base.dtypes import int32
from spvkit.base.recent import Recent
from spvkit.compiler.grid import Grid
from spvkit.lang.annotations import Const
from spvkit.lang.host_numbers import Arithmetic, computed
from spvkit.lang.parameters import Argument, NumberArgument
from spvkit.runtime.device import Device
from spvkit.runtime.launch import Launcher
from spvkit.runtime.picking import picker
from spvkit.runtime.storage import Range, View

# os.environ.get would take an eighth of a launch. This undecoded value serves only as a key.
_debug_variable = partial(os.environ._data.get, os.environ.encodekey("SPVKIT_DEBUG"))  # type: ignore[attr-defined]


MAX_VARIANTS = 8
_WIDE = NumberArgument(int, is_wide=True)


class Numbers:
    """Does a kernel's arithmetic on Python numbers."""

    def __init__(self, name: str, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._name = arithmetic, name
        self._pick = picker([position for position, _ in arithmetic.arguments])
        self._known: Recent[bytes, list[tuple[int, Any]]] = Recent(256)
        numbers = (number for _, number in arithmetic.arguments)
        self.is_plain = (
            not arithmetic.steps
            and len(arithmetic.passed) == len(arithmetic.arguments)
            and all(
                type(number.example) is float or (number.least, number.greatest) == (int32.least, int32.greatest)
                for number in numbers
            )
        )
        """Whether numbers that fit 32 bits can be passed as they are."""

    def fill(self, scalars: list[Any]) -> bool:
        """Converts the numbers among the scalars, and adds those made from them; unless the kernel does not hold."""
        key = marshal.dumps(self._pick(scalars), 2)  # Unlike a tuple, it tells 0.0 from -0.0.
        if (passed := self._known.get(key)) is None:
            if (values := self.converted(scalars)) is None:
                return False
            pairs = zip(self._arithmetic.passed, values, strict=True)
            passed = self._known.keep(key, [(each.position, each.dtype.passed(value)) for each, value in pairs])
        for position, value in passed:
            scalars[position : position + 1] = (value,)
        return True

    def converted(self, scalars: Sequence[Any] | Mapping[int, Any]) -> list[Any] | None:
        values = self._arithmetic.values(scalars, computed)
        if not all(number.allows(value) for number, value in values.items()):
            return None
        return [
            dtype.fit(values[number], f"{self._name}'s number {number.name}") if number else 0
            for _, number, dtype in self._arithmetic.passed
        ]


class Launchers(Recent[Any, list[tuple[Numbers | None, Launcher]]]):
    """One kernel's, by device and argument types, and then by the ranges of its numbers and by the values outside."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        super().__init__(256)
        self._parameters = parameters

    @staticmethod
    def key(kinds: Sequence[Argument], device: Device, splits: bool) -> tuple[Any, ...]:
        return *kinds, device, _debug_variable(), splits

    def add(self, key: Any, numbers: Numbers | None, launcher: Launcher) -> None:
        self.keep(key, [(numbers, launcher), *self.get(key, [])[: MAX_VARIANTS - 1]])

    def launch_again(self, values: Sequence[Any], grid: Grid, threads: Grid, device: Any) -> bool:
        """Takes Python numbers, constants, and views that a launch has seen. It refuses nothing, and says if it ran."""
        kind: Any
        key: list[Any] = []
        ranges: list[Range] = []
        scalars: list[Any] = []
        for parameter, value in zip(self._parameters, values):  # noqa: B905 (a keyword makes zip slow)
            if isinstance(value, View):
                if not (value.as_argument and parameter.takes_any_view):
                    return False
                kind, bound, layout, owner = value.as_argument
                if owner is not device and device is not None:
                    return False
                device = owner
                ranges.append(bound)
                scalars += layout
            elif number := parameter.numbers.get(type(value)):
                kind, least, greatest = number
                if not least <= value <= greatest:
                    if type(kind) is not NumberArgument or kind.type is not int:
                        return False
                    kind = _WIDE
                scalars.append(value)
            elif isinstance(parameter.declared, Const):
                kind = parameter.kind(value)
            else:
                return False
            key.append(kind)
        if type(device) is not Device:
            return False
        x, y, z = device.target.max_groups
        key += device, _debug_variable(), grid[0] > x or grid[1] > y or grid[2] > z
        for numbers, launcher in self.get(tuple(key), ()):
            if launcher.guards.hold() and (not numbers or numbers.is_plain or numbers.fill(scalars)):
                launcher.launch(tuple(ranges), scalars, grid, threads)
                return True
        return False
