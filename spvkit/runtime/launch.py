"""Compiles a hand-written kernel for a device, and launches it on views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.base.guards import Guards
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.emit.lines import source_texts
from spvkit.compiler.options import Options
from spvkit.ir.core import Function
from spvkit.ir.printer import print_function
from spvkit.ir.types import MemoryType
from spvkit.runtime.device import Device
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.executable import Executable
from spvkit.runtime.storage import Range

_WORK_PER_INVOCATION = 16
"""A guess, used only to decide when queued work is worth starting."""


def compile_cached(kernel: Function, target: Target, options: Options) -> bytes:
    """The IR already holds the kernel's helpers and the values of its globals, so it is the whole key."""

    def compile() -> bytes:
        from spvkit.compiler.pipeline import compile_kernel

        return compile_kernel(kernel, target, options)

    return cached(repr((print_function(kernel, locations=True), source_texts(kernel), target, options)), compile)


class Launcher:
    """One kernel, built for one list of argument types, on one device."""

    def __init__(self, kernel: Function, guards: Guards, device: Device, options: Options) -> None:
        self.guards = guards
        self.executable = Executable(device, compile_cached(kernel, device.target, options))
        self._splits = options.split_grid
        given = [value.name for value in kernel.body.arguments if not isinstance(value.type, MemoryType)]
        self._positions = [[*given, *grid.MEMBERS].index(name) for name in self.executable.member_names]
        self._work = self.executable.invocations * _WORK_PER_INVOCATION

    def launch(self, ranges: tuple[Range, ...], scalars: Sequence[Any], groups: grid.Grid) -> None:
        """`scalars` has a value for each of the kernel's parameters that is not a buffer."""
        if self._splits:
            for piece, members in grid.pieces(groups, self.executable.device.target):
                self._dispatch(ranges, [*scalars, *members.values()], piece)
        else:
            self._dispatch(ranges, scalars, groups)

    def _dispatch(self, ranges: tuple[Range, ...], scalars: Sequence[Any], groups: grid.Grid) -> None:
        executable = self.executable
        if count := groups[0] * groups[1] * groups[2]:
            packed = executable.packer.pack(*map(scalars.__getitem__, self._positions))
            aliased = len({allocation for allocation, _, _ in ranges}) < len(ranges)
            executable.run(ranges, packed, groups, count * self._work, aliased)
