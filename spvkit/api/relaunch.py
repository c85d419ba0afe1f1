"""The short way to launch a kernel that has been launched with such arguments before."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from spvkit.api.parameters import Parameter
from spvkit.base.recent import Recent
from spvkit.compiler.grid import Grid
from spvkit.lang.annotations import Const
from spvkit.lang.parameters import Argument
from spvkit.runtime.device import Device
from spvkit.runtime.launch import Launcher
from spvkit.runtime.storage import Range, View

# os.environ.get would take an eighth of a launch. This undecoded value serves only as a key.
_debug_variable = partial(os.environ._data.get, os.environ.encodekey("SPVKIT_DEBUG"))  # type: ignore[attr-defined]


class Launchers(Recent[Any, Launcher]):
    """One kernel's, by device and argument types."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        super().__init__(256)
        self._parameters = parameters

    @staticmethod
    def key(kinds: Sequence[Argument], device: Device, splits: bool) -> tuple[Any, ...]:
        return *kinds, device, _debug_variable(), splits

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
                    return False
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
        launcher = self.get(tuple(key))
        if launcher is None or not launcher.guards.hold():
            return False
        launcher.launch(tuple(ranges), scalars, grid, threads)
        return True
