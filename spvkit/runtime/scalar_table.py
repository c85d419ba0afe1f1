"""A buffer from which recorded launches read their scalars and their grids, so that these may change between calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import add, gt
from struct import Struct as Packer
from struct import calcsize
from typing import Any, NamedTuple

from spvkit.runtime.device import Device
from spvkit.runtime.picking import picker
from spvkit.runtime.storage import Range, Storage, padded
from spvkit.vulkan.batch import Indirect, LoopPaces

_GRID = "3I"


class Passed(NamedTuple):
    """Stands for one of a call's scalars."""

    position: int


class Row(NamedTuple):
    """The numbers of one launch, each a constant or Passed."""

    format: str
    """That of its members, for `struct`."""
    members: Sequence[Any]
    groups: Sequence[Any]
    work: Sequence[Any]
    """Its operations and its traffic."""
    loop_paces: LoopPaces | None


class ScalarTable:
    def __init__(self, device: Device, rows: Sequence[Row]) -> None:
        """Equal rows, as those of a model's layers are, share a place."""
        self._context = device.context
        # Their text tells apart what Python finds equal, such as 0.0 and -0.0.
        distinct = {repr(row): row for row in rows}
        self._numbers = {text: number for number, text in enumerate(distinct)}
        self._places: list[tuple[int, int]] = []
        """The offset and the size of each row's members. Its grid follows them."""
        format, alignment = "<", device.target.binding_alignment
        for row in distinct.values():
            self._places.append((calcsize(format), size := calcsize(row.format)))
            format += f"{row.format.removeprefix('<')}{_GRID}{-(size + calcsize(_GRID)) % alignment}x"
        self._pack, self._storage = Packer(format).pack, Storage(device, calcsize(format))
        paced = zip(distinct.values(), self._places, strict=True)
        self._paced = [(row.loop_paces, slice(start, start + size)) for row, (start, size) in paced if row.loop_paces]

        entries = [item for row in distinct.values() for item in (*row.members, *row.groups)]
        operations, traffic = zip(*(row.work for row in distinct.values()), strict=True)
        self._constants = [item for item in (*entries, *operations, *traffic) if type(item) is not Passed]
        first, constants = len(self._constants), iter(range(len(self._constants)))

        def position(item: Any) -> int:
            """Among the constants and then the scalars, some of which are counted from the end."""
            return item.position + first * (item.position >= 0) if type(item) is Passed else next(constants)

        self._pick, self._operations, self._traffic = (
            picker([*map(position, items)]) for items in (entries, operations, traffic)
        )
        self._limits_by_size: dict[int, tuple[int, ...]] = {}
        self._limits: tuple[int, ...] = ()
        """The most work that each row may have in the recordings for this call."""

    def write(self, scalars: Sequence[Any]) -> Hashable:
        """Gives all that a recording assumes of these scalars, which is how long its launches may take."""
        numbers = [*self._constants, *scalars]
        data = self._pack(*self._pick(numbers))
        self._context.upload(self._storage.allocation, 0, data)
        works = [*map(add, self._operations(numbers), self._traffic(numbers))]
        limits = self._limits_by_size.get(size := sum(works).bit_length())
        if not limits or any(map(gt, works, limits)):
            pairs = zip(works, limits or works, strict=True)
            limits = self._limits_by_size[size] = tuple(max(2 * work, limit) for work, limit in pairs)
        self._limits = limits
        return limits, *[paces.of(data[members]) for paces, members in self._paced]

    def find(self, row: Row) -> tuple[Range, Indirect, int]:
        """Where its members lie, where its grid lies, and the work to allow for."""
        start, size = self._places[number := self._numbers[repr(row)]]
        allocation = self._storage.allocation
        return (allocation, start, padded(size)), Indirect(allocation, start + size), self._limits[number]
