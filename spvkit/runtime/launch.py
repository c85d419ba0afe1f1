"""Compiles a hand-written kernel for a device, and launches it on views."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from spvkit.base.guards import Guards
from spvkit.base.recent import Recent
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.emit.interface import spec_parameters
from spvkit.compiler.emit.lines import source_texts
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.compiler.work import WorkEstimate
from spvkit.ir.core import Function
from spvkit.ir.printer import print_function
from spvkit.ir.types import MemoryType
from spvkit.kernels.report_layout import LAUNCH, THREADS
from spvkit.runtime.device import Device
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.executable import Executable
from spvkit.runtime.picking import picker
from spvkit.runtime.sites import with_source
from spvkit.runtime.storage import Range

_FEW_GROUPS = 4
"""So few cannot be divided on any device, so their work is not worth estimating."""


def compile_cached(kernel: Function, target: Target, options: Options) -> bytes:
    """The IR already holds the kernel's helpers and the values of its globals, so it is the whole key."""
    options = options.with_environment()._replace(guards_loops=target.max_loop_turns is not None)
    description = repr(
        (print_function(kernel, locations=True), options.source and source_texts(kernel), target, options)
    )
    return cached(description, lambda: compile_kernel(kernel, target, options))


class Launcher:
    """One kernel, built for one list of argument types, on one device."""

    def __init__(self, kernel: Function, guards: Guards, device: Device, options: Options) -> None:
        self.guards = guards
        options = options._replace(split_grid=options.split_grid or grid.reads_grid_size(kernel))
        self.executable = executable = Executable(
            device, compile_cached(kernel, device.target, options), guesses_work=True
        )
        self._splits = options.split_grid
        given = [value.name for value in kernel.body.arguments if not isinstance(value.type, MemoryType)]
        positions = {name: at for at, name in enumerate([*given, *THREADS, *grid.MEMBERS])}
        positions[LAUNCH] = positions[THREADS[0]]  # Any word will do, since the executable fills it in.
        self._members = picker([positions[name] for name in executable.member_names])
        self._constants = [(positions[value.name], "<" + value.dtype.code) for value in spec_parameters(kernel)]
        self._specialized: Recent[bytes, Executable] = Recent(64)
        self._sites = with_source(executable.sites, kernel)
        self._run = None if self._constants or self._splits else executable.runner(False, self._sites)
        self._pack = executable.packer.pack
        self._estimate = WorkEstimate(kernel)
        self._loop_scalars = picker([positions[value.name] for value in self._estimate.parameters])
        self._work: Recent[Any, int] = Recent(256)

    def launch(self, ranges: tuple[Range, ...], scalars: list[Any], groups: grid.Grid, threads: grid.Grid) -> None:
        """`scalars` has a value for each of the kernel's parameters that is not a buffer, and is extended."""
        count = groups[0] * groups[1] * groups[2]
        if not count:
            return
        executable = self._with_constants(scalars) if self._constants else self.executable
        aliased = len(set(map(_allocation, ranges))) < len(ranges)
        work = executable.invocations * count
        if count > _FEW_GROUPS:
            key = groups, self._loop_scalars(scalars)
            work = self._work.get(key) or self._estimated(*key)
        scalars += threads
        if not self._splits:
            run = self._run if self._run and not aliased else executable.runner(aliased, self._sites)
            run(ranges, self._pack(*self._members(scalars)), groups, work)
            return
        pieces = [
            (self._pack(*self._members([*scalars, *members.values()])), piece)
            for piece, members in grid.pieces(groups, executable.device.target)
        ]
        executable.run_pieces(ranges, pieces, work // len(pieces), aliased, self._sites)

    def _estimated(self, groups: grid.Grid, scalars: tuple[Any, ...]) -> int:
        given = dict(zip(self._estimate.parameters, scalars, strict=True))
        return self._work.keep((groups, scalars), self._estimate.of(groups, given))

    def _with_constants(self, scalars: Sequence[Any]) -> Executable:
        """A constant wider than 32 bits has an id for each word."""
        data = b"".join(struct.pack(code, scalars[position]) for position, code in self._constants)
        if known := self._specialized.get(data):
            return known
        words = {at // 4: data[at : at + 4] for at in range(0, len(data), 4)}
        return self._specialized.keep(data, self.executable.specialized(words))


_allocation = itemgetter(0)
