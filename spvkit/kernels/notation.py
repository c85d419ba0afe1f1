"""Names for annotating kernel-language code, whose values no Python type describes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    Constant: TypeAlias = Any
    """`sl.Const`, under a name that lets a type checker allow any use of the value."""
else:
    from spvkit.lang import Const as Constant  # noqa: F401

Scalar: TypeAlias = Any
"""A device value, or a Python number."""
Memory: TypeAlias = Any
"""A buffer, a shared array or a local array."""
Function: TypeAlias = Any
"""Code that is passed to a schedule, which is how prologues and epilogues are fused into it."""
