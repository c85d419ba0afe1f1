"""Compiles a hand-written kernel for a device, and launches it on views."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from operator import itemgetter
from typing import Any

from spvkit.base.cache import BoundedCache
from spvkit.base.guards import Guards
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.emit.interface import buffer_parameters, spec_parameters
from spvkit.compiler.emit.lines import source_texts
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.compiler.proofs import Proof
from spvkit.ir.core import Function, Value
from spvkit.ir.image_ops import sampled_pairs
from spvkit.ir.memory_ops import written_memory
from spvkit.ir.printer import print_function
from spvkit.ir.types import MemoryType
from spvkit.kernels.report_layout import LAUNCH, THREADS
from spvkit.runtime.device import Device
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.executable import Executable
from spvkit.runtime.picking import picker
from spvkit.runtime.sites import with_source
from spvkit.runtime.storage import Range, paged

_WORK_PER_INVOCATION = 16
"""A guess, which the queue corrects by timing."""
_MOST_PROOFS = 256
"""So many take about as long as compiling the module that reports."""
_WORTH_A_PROOF = 1 << 24
"""The work that saves more time than its proof takes."""


def compile_cached(kernel: Function, target: Target, options: Options) -> bytes:
    """The IR already holds the kernel's helpers and the values of its globals, so it is the whole key."""
    options = options.with_environment()._replace(guards_loops=target.max_loop_iterations is not None)
    description = repr(
        (print_function(kernel, locations=True), options.source and source_texts(kernel), target, options)
    )
    return cached(description, lambda: compile_kernel(kernel, target, options))


class Launcher:
    """One kernel, built for one list of argument types, on one device.

    It has a module that reports faults, and a faster one for launches that are proved to have none. Each is compiled
    when it is first needed.
    """

    def __init__(self, kernel: Function, guards: Guards, device: Device, options: Options) -> None:
        self.guards = guards
        written = written_memory(kernel)
        self.written = [buffer in written for buffer in buffer_parameters(kernel)]
        self._kernel, self._device = kernel, device
        self._options = options._replace(split_grid=options.split_grid or grid.reads_grid_size(kernel))
        self._work = prod(kernel.attributes["workgroup_size"]) * _WORK_PER_INVOCATION
        self._positions = positions = {
            value: at for at, value in enumerate(v for v in kernel.body.arguments if not isinstance(v.type, MemoryType))
        }
        self._proof = Proof(kernel)
        self._proof_key = picker([*(positions[value] for value in self._proof.parameters), -3, -2, -1])
        self._chosen: BoundedCache[Any, _Module] = BoundedCache(256)
        self._proofs = 0
        self._is_indirect = grid.is_indirect(kernel)
        self.samples = sampled_pairs(kernel)

    def launch(self, ranges: tuple[Range, ...], scalars: list[Any], groups: grid.Grid, threads: grid.Grid) -> None:
        """`scalars` has a value for each of the kernel's parameters that is not a buffer, and is extended."""
        count = groups[0] * groups[1] * groups[2]
        if not count:
            return
        work = self._work * count
        scalars += threads
        if self._proof.is_needed:
            module = self._chosen.get(key := self._proof_key(scalars)) or self._choose(groups, work, key)
        else:
            module = self._proved
        aliased = len(set(map(_allocation, ranges))) < len(ranges)
        if module.run and not aliased:
            module.run(ranges, module.pack(*module.members(scalars)), groups, work)
        else:
            module.launch(ranges, scalars, groups, work, aliased)

    def _choose(self, groups: grid.Grid, work: int, key: tuple[Any, ...]) -> _Module:
        """The key has the proof's scalars, and then the threads."""
        if self._is_indirect or (self._proofs >= _MOST_PROOFS and work < _WORTH_A_PROOF):
            return self._reporting
        self._proofs += 1
        is_proved = self._proof.holds(groups, key[-3:], dict(zip(self._proof.parameters, key, strict=False)))
        return self._chosen.keep(key, self._proved if is_proved else self._reporting)

    @cached_property
    def _proved(self) -> _Module:
        return _Module(self._kernel, self._positions, self._device, self._options._replace(reports_faults=False))

    @cached_property
    def _reporting(self) -> _Module:
        return _Module(self._kernel, self._positions, self._device, self._options)


class _Module:
    def __init__(self, kernel: Function, positions: Mapping[Value, int], device: Device, options: Options) -> None:
        self._executable = executable = Executable(
            device, compile_cached(kernel, device.target, options), guesses_work=True
        )
        self._splits, self._pages, self._sites = (
            options.split_grid,
            options.pages,
            with_source(executable.sites, kernel),
        )
        self._constants = [(positions[value], "<" + value.dtype.code) for value in spec_parameters(kernel)]
        self._specialized: BoundedCache[bytes, Executable] = BoundedCache(64)
        by_name = {name: at for at, name in enumerate([*(value.name for value in positions), *THREADS, *grid.MEMBERS])}
        by_name[LAUNCH] = by_name[THREADS[0]]  # Any word will do, since the executable fills it in.
        self.members = picker([by_name[name] for name in executable.member_names])
        self.pack = executable.packer.pack
        self.run = None if self._constants or self._splits or self._pages else executable.runner(False, self._sites)
        """The short way, where one pipeline and one dispatch will do."""

    def launch(
        self, ranges: tuple[Range, ...], scalars: list[Any], groups: grid.Grid, work: int, aliased: bool
    ) -> None:
        executable = self._with_constants(scalars) if self._constants else self._executable
        parts = grid.pieces(groups, executable.device.target) if self._splits else [(groups, {})]
        pieces = [
            (self.pack(*self.members([*scalars, *members.values()])), piece, grid.share(work, piece, groups))
            for piece, members in parts
        ]
        if self._pages:
            ranges = paged(ranges, self._pages, executable.device.target.page_bytes)
        executable.run_pieces(ranges, pieces, aliased, self._sites)

    def _with_constants(self, scalars: Sequence[Any]) -> Executable:
        """A constant wider than 32 bits has an id for each word."""
        data = b"".join(struct.pack(code, scalars[position]) for position, code in self._constants)
        if known := self._specialized.get(data):
            return known
        words = {at // 4: data[at : at + 4] for at in range(0, len(data), 4)}
        return self._specialized.keep(data, self._executable.specialized(words))


_allocation = itemgetter(0)
