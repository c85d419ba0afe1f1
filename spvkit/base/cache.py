"""A bounded memo."""

from __future__ import annotations

from typing import TypeVar

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class BoundedCache(dict[_Key, _Item]):
    """A dict that forgets its oldest half when full. Reading costs what a plain dict's does, and takes no lock."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def keep(self, key: _Key, item: _Item) -> _Item:
        if len(self) >= self.capacity:
            for old in list(self)[: self.capacity // 2]:
                self.pop(old, None)
        self[key] = item
        return item
