"""`print`, `assert` and f-strings. The device records numbers, and the host makes the text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spvkit.base import dtypes
from spvkit.ir.core import Value
from spvkit.ir.report_ops import ASSERT, PRINT, literal, render
from spvkit.lang.composites import Struct, Vector, parts_of, structure
from spvkit.lang.objects import Context, KernelObject, describe, is_compile_time
from spvkit.lang.scalars import cast

MAX_CHARACTERS = 10_000


@dataclass(frozen=True, eq=False)
class Text(KernelObject):
    template: str
    values: tuple[Value, ...] = ()

    description = "a text with device values in it"


def joined(pieces: Iterable[Text | str], separator: str = "") -> Text:
    texts = [piece if isinstance(piece, Text) else Text(literal(piece)) for piece in pieces]
    template = literal(separator).join(text.template for text in texts)
    return Text(template, tuple(value for text in texts for value in text.values))


def shown(context: Context, value: Any, specification: str = "") -> Text:
    """The value as `format` would show it. The specification applies to each number in it."""
    if isinstance(value, Text) and not specification:
        return value
    if is_compile_time(value):
        return Text(literal(context.outside.call(format, value, specification)))
    if isinstance(value, Value):
        text = Text(f"{{:{specification}}}", (value,))
        # A specification that does not suit every value of the type fails now, at its line.
        render(text.template, [value.dtype(value.dtype.greatest)])
        return text
    if structure(value) is None:
        raise context.error(f"{describe(value)} cannot be printed; print its elements")
    parts = [Text(literal(repr(p))) if type(p) is str else shown(context, p, specification) for p in parts_of(value)]
    if isinstance(value, Struct):
        parts = [joined([name, "=", part]) for name, part in zip(value.names, parts, strict=True)]
    opening, closing = (
        "[]" if isinstance(value, list | Vector) else ("(", ",)") if type(value) is tuple and len(value) == 1 else "()"
    )
    return joined([opening, joined(parts, ", "), closing])


def print_line(context: Context, *items: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    if type(sep) is not str or type(end) is not str:
        raise context.error("sep and end must be strings")
    text = _short(context, joined([joined((shown(context, item) for item in items), sep), end]))
    context.builder.do(PRINT, *text.values, text=text.template)


def assert_that(context: Context, condition: Any, message: Any, source: str | None) -> None:
    """`source` stands for a missing message."""
    text = _short(context, joined(["assertion failed"] if source else ["assertion failed: ", shown(context, message)]))
    hints = {"source": literal(source)} if source else {}
    if condition is False and context.journal.is_unconditional and not text.values:
        raise context.error(render(text.template, []) + (f": {source}" if source else ""))
    holds = cast(context, condition, dtypes.bool)
    context.builder.do(ASSERT, holds, *text.values, text=text.template, error="assert", **hints)


def _short(context: Context, text: Text) -> Text:
    if len(text.template) > MAX_CHARACTERS:
        raise context.error(f"a kernel's message can have at most {MAX_CHARACTERS:,} characters")
    return text
