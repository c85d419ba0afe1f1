"""xDSL's parser, with what it needs to read all that MLIR 22 writes in the supported dialects."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap, AffineSet
from xdsl.parser import AffineParser, Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token
from xdsl.utils.mlir_lexer import StringLiteral

from spvkit.base.errors import CompileError, Error
from spvkit.base.location import Location

# Importing a dialect registers its translations.
from spvkit.mlir.dialects import affine, arith, control, linalg, memrefs, printing, tensors, vectors  # noqa: F401
from spvkit.mlir.dialects.registry import TRANSLATIONS, unsupported
from spvkit.mlir.ir import Refusal
from spvkit.mlir.reading.draft import SYNTAX, Draft
from spvkit.mlir.reading.literals import Plain, element_of, from_bytes, from_numbers
from spvkit.mlir.reading.skipping import Unread, end_of_member

MAX_NESTING = 48
MAX_EXPANSION = 1_000_000
GENERIC_FORM = "`mlir-opt --mlir-print-op-generic` writes the generic form, which spvkit reads"
_OPERATORS = {kind.get_token(): kind for kind in AffineBinaryOpKind}


class SemiAffineParser(AffineParser):
    """Also takes products and quotients of symbols, which upstream's passes write for dynamic sizes."""

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: Any) -> AffineExpr:
        if binop.text == "-":
            return lhs - rhs
        return AffineBinaryOpExpr(_OPERATORS[binop.text], lhs, rhs)


@cache
def _unregistered(name: str) -> type[Operation]:
    return builtin.UnregisteredOp.with_name(name)


def _context() -> Context:
    context = Context(allow_unregistered=True)
    for name, make in get_all_dialects().items():
        context.register_dialect(name, make)
    return context


class Reader(Parser):
    def __init__(self, text: str, path: str) -> None:
        self._text, self._path = text, path
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._depth = 0
        self._is_in_member = False
        self.unread: list[Unread] = []
        self._alias_lengths: dict[str, int] = {}
        self.places: dict[Operation, tuple[str, Location]] = {}
        """Each op's name, and where that stands."""
        self.blobs: dict[str, bytes] = {}
        super().__init__(_context(), text, path)

    def location(self, position: int) -> Location:
        line = bisect_right(self._line_starts, position)
        return Location(self._path, line, len(self._text[self._line_starts[line - 1] : position].encode()) + 1)

    def _parse_alias_def(self) -> None:
        """A few lines of aliases that each use the last one twice can stand for terabytes."""
        start = self.pos
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        name, _, text = (part.strip() for part in self._text[start : self.pos].partition("="))
        used = () if text.startswith("loc") else re.findall(r"[#!][\w$.-]+", text)
        added = sum(self._alias_lengths.get(alias, 0) for alias in used)
        if added > max(MAX_EXPANSION, len(self._text)):
            raise CompileError(f"{name} expands to more than {MAX_EXPANSION:,} characters", self.location(start))
        self._alias_lengths[name] = len(text) + added

    def explained(self, problem: Exception) -> Error:
        if isinstance(problem, Error):
            return problem
        if isinstance(problem, ParseError):
            return CompileError(f"syntax error: {problem.msg}", self.location(problem.span.start))
        if isinstance(problem, RecursionError):
            return CompileError("this is nested too deeply", self.location(self.pos))
        # xDSL meets some malformed text with an assertion or a failed conversion.
        return CompileError(f"cannot parse what ends here: {problem}", self.location(self.pos))

    def parse_operation(self) -> Operation:
        """A member of a module that cannot be read is skipped, since nothing may use it."""
        token = self._current_token
        if self._is_in_member or token.text.strip('"') in ("module", "builtin.module"):
            return self._operation()
        scope = self.ssa_values, self.blocks, self.forward_block_references, self.forward_ssa_references, self._depth
        self.ssa_values, self.forward_ssa_references, self._is_in_member = dict(scope[0]), dict(scope[3]), True
        known = len(self.places)
        try:
            return self._operation()
        except Exception as problem:
            error, start = self.explained(problem), token.span.start
            if "." not in token.text or not (end := end_of_member(self._text, token.span.end)):
                raise
            self.unread.append(Unread.of(self._text[start:end], error))
            self.ssa_values, self.blocks, self.forward_block_references, self.forward_ssa_references, self._depth = (
                scope
            )
            while len(self.places) > known:
                self.places.popitem()
            self._resume_from(end)
            return _unregistered("unread").create()
        finally:
            self._is_in_member = False

    def _operation(self) -> Operation:
        names = self._parse_op_result_list()
        token = self._current_token
        location = self.location(token.span.start)
        if (name := self.parse_optional_str_literal()) is not None:
            op = self._parse_generic_operation(_unregistered(name))
        else:
            name = self._full_name(self._parse_token(Token.BARE_IDENT, "expected the name of an op").text)
            op = self._custom(name, location)
            self.parse_optional_location()
        self.places[op] = name, location
        if names and (count := sum(size for _, size in names)) != len(op.results):
            raise CompileError(f"{name} has {len(op.results)} results, but {count} are named", location)
        results = list(op.results)
        for span, size in names:
            self._register_ssa_definition(span.text[1:], results[:size], span)
            del results[:size]
        return op

    def _full_name(self, name: str) -> str:
        if "." in name:
            return name
        return "builtin.module" if name == "module" else f"func.{name}" if f"func.{name}" in TRANSLATIONS else name

    def _custom(self, name: str, location: Location) -> Operation:
        try:
            if name in SYNTAX:
                SYNTAX[name](draft := Draft(self, name))
                return draft.finished(_unregistered(name))
            if definition := xdsl_syntax(name, self.ctx):
                return definition.parse(self)
        except (Error, RecursionError):
            raise
        except Refusal as refusal:
            raise CompileError(f"{name} {refusal}", location) from None
        except Exception as problem:
            if name not in TRANSLATIONS:
                raise CompileError(unsupported(name), location) from None
            # xDSL knows only part of some ops' syntax, and does not always fail with a ParseError.
            cause = problem.msg if isinstance(problem, ParseError) else "it is malformed"
            place = self.location(problem.span.start) if isinstance(problem, ParseError) else location
            raise CompileError(f"cannot parse {name}: {cause}. If it is valid, {GENERIC_FORM}", place) from None
        if name in TRANSLATIONS:
            raise CompileError(f"xDSL cannot parse the custom syntax of {name}; {GENERIC_FORM}", location)
        raise CompileError(unsupported(name), location)

    def parse_optional_region(self, arguments: Any = None) -> Any:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise CompileError(f"regions are nested more than {MAX_NESTING} deep", self.location(self.pos))
        region = super().parse_optional_region(arguments)
        self._depth -= 1
        return region

    def parse_optional_argument(self, expect_type: bool = True) -> Any:
        argument = super().parse_optional_argument(expect_type)
        if argument is not None:
            self.parse_optional_location()
        return argument

    def parse_optional_str_literal(self) -> str | None:
        """mlir-opt escapes each byte of a letter that is not ASCII, and xDSL takes such a string for no text."""
        if token := self._parse_optional_token(Token.BYTES_LIT):
            return StringLiteral.from_span(token.span).bytes_contents.decode(errors="replace")
        return super().parse_optional_str_literal()

    def parse_optional_location(self) -> Any:
        """Errors name the place in this file, so a location is only skipped. It may use aliases that come later."""
        if not self.parse_optional_keyword("loc"):
            return None
        self.skip_brackets("(", ")")
        return builtin.UnknownLoc()

    def skip_brackets(self, opening: str, closing: str) -> None:
        self.parse_characters(opening)
        depth = 1
        while depth:
            token = self._consume_token()
            if token.kind is Token.EOF:
                self.raise_error(f"expected '{closing}'")
            depth += (token.text == opening) - (token.text == closing)

    def parse_affine_map(self) -> AffineMap:
        return SemiAffineParser(self._parser_state).parse_affine_map()

    def parse_affine_set(self) -> AffineSet:
        return SemiAffineParser(self._parser_state).parse_affine_set()

    def affine_expression(self, operand: Callable[[], AffineExpr | None]) -> AffineExpr:
        return SemiAffineParser(self._parser_state)._parse_affine_expr(operand)

    def elements(self, type: Any) -> Any:
        """A constant whose type is known, and so is not in the text."""
        is_dense = self.parse_keyword_in(("dense", "dense_resource")) == "dense"
        return (self._parse_builtin_dense_attr if is_dense else self._parse_builtin_dense_resource_attr)(type)

    def _type_of_elements(self) -> Any:
        self.parse_punctuation(":")
        return self._parse_dense_literal_type()

    def _parse_builtin_dense_attr(self, type: Any = None) -> Any:
        """A NumPy array, of rank 0 for a splat. xDSL would expand the splat, and misread a float's hexadecimal bits."""
        start = self.pos
        with self.in_angle_brackets():
            raw = self.parse_optional_str_literal()
            is_listed = raw is None and self._current_token.kind is not Token.GREATER
            items, nesting = self._parse_tensor_literal() if is_listed else ([], [])
        type = type or self._type_of_elements()
        try:
            element, shape = element_of(type.element_type), tuple(type.get_shape())
            if raw is not None:
                return Plain(from_bytes(bytes.fromhex(raw.removeprefix("0x")), element, shape), type)
            if nesting and tuple(nesting) != shape:
                raise ValueError(nesting)
            values = from_numbers([_number(item, element) for item in items], element)
            return Plain(values.reshape(shape if nesting or not items else ()), type)
        except Refusal as refusal:
            raise CompileError(str(refusal), self.location(start)) from None
        except (ValueError, TypeError, OverflowError):
            self.raise_error(f"these elements do not make a {type}", start)

    def _parse_builtin_dense_resource_attr(self, type: Any = None) -> Any:
        """Its name, for its bytes come at the end of the file."""
        with self.in_angle_brackets():
            name = self.parse_identifier_or_str_literal()
        return Plain(name, type or self._type_of_elements())

    def _parse_single_dialect_resources(self) -> None:
        def resource() -> None:
            name = self.parse_identifier_or_str_literal()
            self.parse_punctuation(":")
            text = self.parse_str_literal()
            if not re.fullmatch("0x[0-9A-Fa-f]*", text) or len(text) % 2:
                self.raise_error(f"the resource {name} is not hexadecimal bytes")
            # The first four bytes are its alignment.
            self.blobs[name] = bytes.fromhex(text[2:])[4:]

        self.parse_identifier()
        self.parse_punctuation(":")
        self.parse_comma_separated_list(self.Delimiter.BRACES, resource)


def xdsl_syntax(name: str, context: Context | None = None) -> type[Operation] | None:
    """xDSL's class for the op, if that can parse its custom syntax."""
    definition = (context or _context()).get_op(name)
    can_parse = any("parse" in vars(base) for base in definition.__mro__ if base is not Operation)
    return definition if can_parse and not issubclass(definition, builtin.UnregisteredOp) else None


def _number(item: Any, element: Any) -> Any:
    if element.is_complex:
        return complex(*item.value)
    if element.is_float and type(item.value) is int and item.span.text.startswith("0x"):
        return np.frombuffer(item.value.to_bytes(element.itemsize, "little"), element.dtype)[0]
    if isinstance(item.value, float) != element.is_float:
        raise TypeError(item.value)
    return item.value
