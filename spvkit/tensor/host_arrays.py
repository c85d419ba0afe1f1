"""The NumPy arrays that a trace captures. Each call reads them, unless Python changed one after an op had used it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Used(NamedTuple):
    """A NumPy array, and what it held when it became the trace's parameter of this number."""

    position: int
    host: np.ndarray[Any, Any]
    shape: tuple[int, ...]
    contents: bytes

    def has_changed(self) -> bool:
        return self.host.shape != self.shape or self.host.tobytes() != self.contents

    def as_it_was(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.contents, self.host.dtype).reshape(self.shape)
