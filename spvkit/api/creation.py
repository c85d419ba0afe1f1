"""What a pickled array calls. Stored pickles hold this path, so it never moves."""

from __future__ import annotations

from typing import Any

import spvkit as sk


def asarray(host: Any, dtype: Any) -> Any:
    return sk.asarray(host, dtype)
