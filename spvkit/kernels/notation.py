"""Names for annotating kernel-language code, whose values no Python type describes."""

from __future__ import annotations

from typing import Any, TypeAlias

Scalar: TypeAlias = Any
"""A device value, or a Python number."""
Memory: TypeAlias = Any
"""A buffer, a shared array or a local array."""
Function: TypeAlias = Any
"""Code that is passed to a schedule, which is how prologues and epilogues are fused into it."""
