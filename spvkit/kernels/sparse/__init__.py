"""The loops of sparse tensors."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    Constant: TypeAlias = Any
    """`sl.Const`, under a name that lets a type checker allow any use of the value."""
else:
    from spvkit.lang import Const as Constant

__all__ = ["Constant"]
