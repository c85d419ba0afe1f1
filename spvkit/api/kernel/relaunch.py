"""The short way to launch a kernel that has been launched with such arguments before."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from spvkit.api.calls.source import Source
from spvkit.api.kernel.parameters import Parameter
from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import DType, float32, int32
from spvkit.compiler.grid import Grid
from spvkit.lang.annotations import Const
from spvkit.lang.host_numbers import Arithmetic, Number
from spvkit.lang.parameters import Argument, NumberArgument
from spvkit.runtime.device import Device
from spvkit.runtime.launch import Launcher
from spvkit.runtime.storage import Range, View

# os.environ.get would take an eighth of a launch. This undecoded value serves only as a key.
_debug_variable = partial(os.environ._data.get, os.environ.encodekey("SPVKIT_DEBUG"))  # type: ignore[attr-defined]

Filler: TypeAlias = Callable[[list[Any]], bool]
"""Converts the Python numbers among the scalars and adds those made from them, if the kernel holds for their ranges."""

MAX_VARIANTS = 8
_WIDE = NumberArgument(int, is_wide=True)


def filler(kernel: str, arithmetic: Arithmetic, convert: Callable[..., Any] = DType.passed) -> Filler:
    """Generates the code that does a kernel's arithmetic on Python numbers."""
    source, lines = Source(), []
    names: dict[Number, str] = {}
    for position, number in arithmetic.arguments:
        names[number] = f"n{len(names)}"
        lines.append(f"{names[number]} = scalars[{position}]")
    for step in arithmetic.steps:
        operands = [names[x] if type(x) is Number else source.constant(x) for x in step.operands]
        names[step] = f"n{len(names)}"
        lines.append(f"{names[step]} = {source.call(step.function, *operands)}")
    for number, name in names.items():
        if type(number.example) is int:
            lines.append(
                f"if not {source.constant(number.least)} <= {name} <= {source.constant(number.greatest)}: return False"
            )
    for position, given, dtype in arithmetic.passed:
        value = names[given] if given else source.constant(convert(dtype, 0))
        if given and (dtype is not int32 or (given.least, given.greatest) != (int32.least, int32.greatest)):
            converted = source.call(partial(convert, dtype, what=f"{kernel}'s number {given.name}"), value)
            is_plain = dtype is float32 and type(given.example) is float
            value = f"{value} if -1e38 < {value} < 1e38 else {converted}" if is_plain else converted
        is_argument = any(position == at for at, _ in arithmetic.arguments)
        lines.append(f"scalars[{position}] = {value}" if is_argument else f"scalars.append({value})")
    return source.function("scalars", [*lines, "return True"])


class Launchers(BoundedCache[Any, list[tuple[Filler | None, Launcher]]]):
    """One kernel's, by device and argument types, and then by the ranges of its numbers and by the values outside."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        super().__init__(256)
        self._parameters = parameters

    @staticmethod
    def key(kinds: Sequence[Argument], device: Device, splits: bool) -> tuple[Any, ...]:
        return *kinds, device, _debug_variable(), splits

    def add(self, key: Any, fill: Filler | None, launcher: Launcher) -> None:
        self.keep(key, [(fill, launcher), *self.get(key, [])[: MAX_VARIANTS - 1]])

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
        for fill, launcher in self.get(tuple(key), ()):
            if launcher.guards.hold() and (not fill or fill(scalars)):
                launcher.launch(tuple(ranges), scalars, grid, threads)
                return True
        return False
