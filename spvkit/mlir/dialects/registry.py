"""The table of supported ops. The reader checks a file against it, and the manual's table is made from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from spvkit.mlir.ir import TERMINATORS, Refusal
from spvkit.spirv.text import printable

_Run = TypeVar("_Run", bound=Callable[..., Any])


class Translation(NamedTuple):
    run: Callable[..., Any]
    """Takes a level, the op and its operands. Gives the result, or a list of the results."""
    attributes: frozenset[str]
    """An op with any other property is refused."""
    is_grouped: bool
    """Whether `run` takes a list for each group of operands."""


TRANSLATIONS: dict[str, Translation] = {}
_REASONS = {
    **dict.fromkeys(
        (f"{dialect}.dma_{step}" for dialect in ("memref", "affine") for step in ("start", "wait")),
        "a Vulkan kernel cannot start a transfer; use memref.copy",
    ),
    "memref.extract_aligned_pointer_as_index": "a Vulkan buffer has no address",
    "memref.view": "a buffer has one element type",
}


def translates(names: str | Iterable[str], attributes: str = "", is_grouped: bool = False) -> Callable[[_Run], _Run]:
    def register(run: _Run) -> _Run:
        translation = Translation(run, frozenset(attributes.split()), is_grouped)
        TRANSLATIONS.update(dict.fromkeys(names.split() if isinstance(names, str) else names, translation))
        return run

    return register


def unsupported(name: str) -> str:
    return f"the op {printable(name)} is not supported" + (f": {_REASONS[name]}" if name in _REASONS else "")


@translates("tensor.parallel_insert_slice", "static_offsets static_sizes static_strides")
@translates("cf.switch", "case_values case_operand_segments")
@translates("cf.cond_br", "branch_weights")
@translates("func.func", "function_type sym_name sym_visibility arg_attrs res_attrs no_inline")
@translates("memref.global", "sym_name sym_visibility type initial_value constant alignment")
@translates(TERMINATORS)
def _misplaced(level: Any, op: Any, *operands: Any) -> None:
    """The op around it gives each of these its meaning."""
    raise Refusal("cannot stand here")
