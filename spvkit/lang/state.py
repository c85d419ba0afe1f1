"""The compile-time state of a kernel: variables and lists, with a journal that lets a branch be undone.

A variable holds a Python object, a device value, or a tuple or list that mixes them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Unusable:
    """What a variable holds when reading it is an error. The reason follows the variable's name."""

    reason: str


UNASSIGNED = Unusable("is used before it is assigned")
IRRELEVANT = Unusable("has no value here")
"""On a path that has already left the code that could read the variable, so that any value will do."""

# Hidden variables of a call. Each flag is a Python bool or a device bool.
SKIPPING = "$skipping"  # break, continue or return has run: the rest of the loop's body, or of the function, is skipped
BROKEN = "$broken"  # break or return has run: the innermost loop takes no more iterations
RETURNED = "$returned"
RESULT = "$result"


class Variables(dict[str, Any]):
    def __init__(self, born: int) -> None:
        super().__init__()
        self.born = born

    def __missing__(self, name: str) -> Any:
        return UNASSIGNED


class KernelList(list[Any]):
    """A list made by kernel code. Its length is known at compile time; its items may be device values."""

    def __init__(self, items: Iterable[Any], born: int) -> None:
        super().__init__(items)
        self.born = born
        self.stands_for_others = False
        """Set on the copy of one of two lists, chosen on the device: a write would have to reach the original."""


class Slot:
    """A variable, or an item of a list."""

    __slots__ = ("holder", "key")

    def __init__(self, holder: Variables | KernelList, key: Any) -> None:
        self.holder: Any = holder
        self.key = key

    @property
    def value(self) -> Any:
        return self.holder[self.key]

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    def __str__(self) -> str:
        if isinstance(self.holder, KernelList):
            return f"item {self.key} of a list"
        return "the returned value" if self.key == RESULT else str(self.key)


Changes: TypeAlias = dict[Slot, Any]


class Journal:
    """Records the writes inside a device branch or loop to whatever is older than that branch or loop."""

    def __init__(self) -> None:
        self.now = 0
        self._open: list[tuple[int, Changes]] = []

    @property
    def is_unconditional(self) -> bool:
        """Whether the code is outside every device branch and loop."""
        return not self._open

    @property
    def depth(self) -> int:
        return len(self._open)

    def is_local(self, holder: Variables | KernelList) -> bool:
        """Whether it was made inside the innermost device branch or loop."""
        return not self._open or holder.born >= self._open[-1][0]

    def write(self, holder: Any, key: Any, value: Any) -> None:
        if not self.is_local(holder):
            self._open[-1][1].setdefault(Slot(holder, key), holder[key])
        holder[key] = value

    @contextmanager
    def undone(self) -> Iterator[Changes]:
        """Undoes the block's writes at its end. From then on the dict has the last value of each written slot."""
        self.now += 1
        changes: Changes = {}
        self._open.append((self.now, changes))
        try:
            yield changes
        finally:
            self._open.pop()
            for slot, before in changes.items():
                changes[slot], slot.holder[slot.key] = slot.value, before
