"""The allocator: lists of freed allocations by size in front, blocks that join their holes behind."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast

from spvkit.vulkan.device import Device, OutOfMemoryError
from spvkit.vulkan.memory import Allocation, Block, MemoryType, SplitAllocation
from spvkit.vulkan.queue import Queue

_GRANULE = 256
"""Every size is a multiple of this, the largest offset alignment that Vulkan allows a device to ask for."""
_PAGE = 4096
"""No block is shorter, which kernels that load by address rely on."""
_LEAST_BLOCK = 4 << 20
_GREATEST_BLOCK = 64 << 20
_GREATEST_SHARED = 16 << 20
"""A larger allocation gets a block of its own."""
_GREATEST_SPARE = 1 << 30
_SCALAR_BLOCK = 1 << 20
_USABLE_SHARE = 7 / 8
"""The rest of a heap is left to staging buffers and to other programs, while another has room."""


def _step(nbytes: int) -> int:
    """Eight sizes lie between two powers of two, so that rounding up to one wastes at most an eighth."""
    return _GRANULE if nbytes < 16 * _GRANULE else 1 << (nbytes.bit_length() - 4)


@lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    mask = _step(nbytes) - 1
    return (nbytes + mask) & ~mask or _GRANULE


class Heap:
    """Only `reuse`, `kept` and an allocation's `free` are used without the context's lock, by atomic operations."""

    def __init__(
        self, device: Device, queue: Queue, memory_types: Sequence[MemoryType], for_scalars: MemoryType | None = None
    ) -> None:
        """Each type is on a heap of its own, and is used when those before it are full.

        The smallest allocations come from one block of `for_scalars` while it has room. That type is mapped, so a loss
        or a token is read without a copy's submission. The host reads it too slowly for anything larger.
        """
        self._device = device
        self._queue = queue
        self._types = memory_types
        self._total_bytes = sum(each.heap_bytes for each in memory_types)
        limit = min(device.adapter.limits.max_allocation_bytes, max(each.heap_bytes for each in memory_types))
        self._largest = limit & -_step(limit)
        self._part_bytes = device.adapter.target.part_bytes
        self._capacity = self._total_bytes
        if device.adapter.kind == "software" and hasattr(os, "sysconf"):
            # Some name a heap of 2 GiB, and then allocate whatever they are asked for.
            self._capacity = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._blocks: list[Block] = []
        self._scalar_type = for_scalars
        self._scalars: Block | None = None
        self._freed: dict[int, list[Allocation]] = {}
        self.kept: dict[Hashable, Any] = {}
        """Spare memory that its last user would like back, oldest first.

        Dropping an entry frees its `nbytes`. Its user clears its `is_idle`.
        """
        self.reserved_bytes = 0
        self.spare_limit = min(self._total_bytes // 8, _GREATEST_SPARE)
        """How many bytes of freed allocations survive a `trim`."""

    def reuse(self, nbytes: int) -> Allocation | None:
        """The allocation of this size that was freed last, with its epochs, so that its hazards carry over."""
        try:
            return self._freed[size_class(nbytes)].pop()
        except (KeyError, IndexError):
            return None

    def allocate(self, nbytes: int) -> Allocation:
        if nbytes > self._largest:
            return cast(Allocation, self._allocate_parts(nbytes))
        allocation = self._find_room(nbytes)
        allocation.free = partial(self._freed.setdefault(allocation.nbytes, []).append, allocation)
        return allocation

    def _allocate_parts(self, nbytes: int) -> SplitAllocation:
        if nbytes > (most := self._capacity if self._part_bytes <= self._largest else self._largest):
            raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes: {self._device.adapter.name} has {most:,}")
        parts: list[Allocation] = []
        try:
            for size in (min(nbytes - start, self._part_bytes) for start in range(0, nbytes, self._part_bytes)):
                if not (part := self.reuse(size)) and self.reserved_bytes + size > self._capacity:
                    raise self._out_of_memory(nbytes, sum(own.nbytes for own in parts))
                parts.append(part or self.allocate(size))
        except BaseException:
            for part in parts:
                part.free()
            raise
        return SplitAllocation(parts, self._part_bytes)

    def _out_of_memory(self, nbytes: int, taken: int = 0) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"out of memory on {self._device.adapter.name}: {nbytes:,} bytes were asked for, with "
            f"{self.reserved_bytes - taken:,} of its {self._capacity:,} held for live arrays"
        )

    def _find_room(self, nbytes: int) -> Allocation:
        size = size_class(nbytes)
        if allocation := (size == _GRANULE and self._carve_scalar()) or self._carve(size):
            return allocation
        self._drop_idle()
        if allocation := self.reuse(size):
            return allocation
        self.trim()
        try:
            return self._carve(size) or self._grow(size, self._block_size(size))
        except OutOfMemoryError:
            pass
        try:
            return self._grow(size, max(size, _PAGE))
        except OutOfMemoryError:
            raise self._out_of_memory(nbytes) from None

    def _drop_idle(self) -> None:
        """Before the heap grows, frees what was kept and has not been used since the last time that it had no room."""
        for key, entry in self.kept.copy().items():
            if entry.is_idle:
                self.kept.pop(key, None)
            entry.is_idle = True

    def _carve_scalar(self) -> Allocation | None:
        if memory_type := self._scalar_type:
            self._scalar_type = None
            with suppress(OutOfMemoryError):
                self._scalars = Block(self._device, memory_type, _SCALAR_BLOCK)
        return self._scalars.carve(_GRANULE) if self._scalars else None

    def _carve(self, size: int) -> Allocation | None:
        if size <= _GREATEST_SHARED:
            for block in reversed(self._blocks):
                if allocation := block.carve(size):
                    return allocation
        return None

    def _block_size(self, size: int) -> int:
        """Blocks grow with the heap, so that a small program holds little and a large one has few of them."""
        if size > _GREATEST_SHARED:
            return size
        return min(max(_LEAST_BLOCK, 2 * size, self.reserved_bytes // 8), _GREATEST_BLOCK, self._largest)

    def _grow(self, size: int, block_size: int) -> Allocation:
        block = self._new_block(block_size)
        self._blocks.append(block)
        self.reserved_bytes += block_size
        allocation = block.carve(size)
        assert allocation is not None
        return allocation

    def _new_block(self, nbytes: int) -> Block:
        """A driver may overfill a heap and then fail or crawl, so those that have room are asked first."""

        def is_full(memory_type: MemoryType) -> bool:
            held = sum(block.nbytes for block in self._blocks if block.heap == memory_type.heap)
            return held + nbytes > memory_type.heap_bytes * _USABLE_SHARE

        *preferred, last = sorted((each for each in self._types if nbytes <= each.heap_bytes), key=is_full)
        for memory_type in preferred:
            with suppress(OutOfMemoryError):
                return Block(self._device, memory_type, nbytes)
        return Block(self._device, last, nbytes)

    def trim(self) -> None:
        """Bounds the freed allocations that are kept for reuse."""
        if self.reserved_bytes > self.spare_limit:
            self._release_spares(self.spare_limit)

    def release_unused(self) -> None:
        """Gives the driver back all that no live allocation needs."""
        self._queue.wait_for_all()
        self._release_spares(0)

    def _release_spares(self, keep: int) -> None:
        sizes = {key: entry.nbytes for key, entry in self.kept.copy().items()}
        held = sum(sizes.values())
        excess = held + sum(size * len(freed) for size, freed in self._freed.items()) - keep
        if excess <= 0:
            return
        # Half of the room is left to what anybody can reuse.
        for key, nbytes in sizes.items():
            if held > keep // 2:
                self.kept.pop(key, None)
                held -= nbytes
        for size in sorted(self._freed, reverse=True):
            while excess > 0 and (allocation := self.reuse(size)):
                allocation.block.give_back(allocation)
                excess -= size
        for block in [block for block in self._blocks if block.is_empty]:
            self._blocks.remove(block)
            self.reserved_bytes -= block.nbytes
            self._queue.after(block.used, block.destroy)

    def close(self) -> None:
        for block in filter(None, (*self._blocks, self._scalars)):
            block.destroy()
