"""Remembers the outside values that compiled code was built from, to notice when one changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from numbers import Number
from typing import Any


class Guards:
    def __init__(self) -> None:
        self._watched: dict[Hashable, tuple[Callable[[], Any], Any]] = {}

    def read(self, key: Hashable, getter: Callable[[], Any]) -> Any:
        """Gives what `getter` gives, and expects the same from it from now on."""
        value = getter()
        self._watched[key] = getter, value
        return value

    def require(self, test: Callable[[], Any]) -> None:
        """Expects True from it, whatever it gives now."""
        self._watched[test] = test, True

    def include(self, other: Guards) -> None:
        self._watched.update(((id(other), key), watched) for key, watched in other._watched.items())

    def __bool__(self) -> bool:
        return bool(self._watched)

    def hold(self) -> bool:
        try:
            for getter, value in self._watched.values():
                if (now := getter()) is not value and not is_same(now, value):
                    return False
        except (LookupError, AttributeError, ValueError):
            return False
        return True


def is_same(a: Any, b: Any) -> bool:
    """Whether no code can tell them apart, short of asking for their identity."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, int | str | bytes | range | frozenset):
        return bool(a == b)
    # Comparing the text tells 0.0 from -0.0, and finds NaN equal to itself.
    return isinstance(a, Number) and repr(a) == repr(b)
