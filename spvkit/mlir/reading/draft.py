"""The means to declare a custom syntax that xDSL lacks, or reads only in part.

A format is a list of words. Any word that is not in this table is a keyword or punctuation.

| `%`, `%*` | A group of one operand, or of any number |
| `t0`, `r`, `f` | The types of the group 0; the result types; a function type with both |
| `t*` | One type for all the operands |
| `>t0`, `>e0`, `>index` | No text: a result has the type of the group 0, of its elements, or this one |
| `{}`, `traits`, `region` | Attributes, if any; attributes, or an alias of them; a region |
| `name=how` | An attribute, read by the method of Draft called `how` |
| `(? word ... ?)` | Optional, and present if its first word is. `word!name` also sets that attribute |
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Operation
from xdsl.ir.affine import AffineExpr

from spvkit.mlir.attributes import DYNAMIC, AffineMap
from spvkit.mlir.reading.literals import Plain, affine_map, plain

if TYPE_CHECKING:
    from spvkit.mlir.reading.parser import Reader

_Item = TypeVar("_Item")
INDEX = builtin.IndexType()
SYNTAX: dict[str, Callable[[Draft], None]] = {}


def syntax(*names: str) -> Callable[[Callable[[Draft], None]], Callable[[Draft], None]]:
    def register(read: Callable[[Draft], None]) -> Callable[[Draft], None]:
        SYNTAX.update(dict.fromkeys(names, read))
        return read

    return register


def formats(table: dict[str, str]) -> None:
    for names, format in table.items():
        syntax(*names.split())(lambda draft, format=format: draft.read(format))  # type: ignore[misc]


class Draft:
    """An op that is being read."""

    def __init__(self, parser: Reader, name: str) -> None:
        self.parser = parser
        self.name = name
        self.groups: list[list[Any]] = []
        self.properties: dict[str, Any] = {}
        self.attributes: dict[str, Any] = {}
        self.results: list[Any] = []
        self.regions: list[Any] = []
        self.successors: list[Any] = []

    def finished(self, definition: type[Operation]) -> Operation:
        properties = {"operandSegmentSizes": tuple(map(len, self.groups)), **self.properties}
        return definition.create(
            operands=[self.value(operand) for group in self.groups for operand in group],
            result_types=self.results,
            properties={name: Plain(value) for name, value in properties.items()},
            attributes=self.attributes,
            regions=self.regions,
            successors=self.successors,
        )

    def read(self, format: str) -> None:
        words = iter(format.split())
        for word in words:
            if word != "(?":
                self._word(word)
                continue
            (first, _, flag), rest = next(words).partition("!"), list(iter(words.__next__, "?)"))
            if self.has(first):
                self.properties.update({flag: True} if flag else {})
                self.read(" ".join(rest))
            else:
                self.groups += [[] for word in rest if word[0] == "%"]

    def _word(self, word: str) -> None:
        parser = self.parser
        name, _, how = word.partition("=")
        if word == "traits":
            traits = self.parser.parse_attribute()
            if not isinstance(traits, builtin.DictionaryAttr):
                parser.raise_error("expected a dictionary of attributes")
            self.attributes.update(traits.data)
        elif name and how:
            self.properties[name] = getattr(self, how)()
        elif word in ("%", "%*"):
            self.groups.append([parser.parse_unresolved_operand()] if word == "%" else self.operands())
        elif word[0] == "t" and word[1:].isdigit():
            group = self.groups[int(word[1:])]
            for position, operand in enumerate(group):
                self.read("," * bool(position))
                group[position] = parser.resolve_operand(operand, parser.parse_type())
        elif word == "t*":
            shared = parser.parse_type()
            self.groups = [[parser.resolve_operand(operand, shared) for operand in group] for group in self.groups]
        elif word == "f":
            type = parser.parse_function_type()
            operands = [operand for group in self.groups for operand in group]
            resolved = iter(parser.resolve_operands(operands, type.inputs.data, parser.pos))
            self.groups = [[next(resolved) for _ in group] for group in self.groups]
            self.results = list(type.outputs)
        elif word == "r":
            self.results = self.listed("()" if self.sees("(") else "", parser.parse_type)
        elif word[0] == ">" and word[1:]:
            like: Any = INDEX if word == ">index" else self.value(self.groups[int(word[2:])][0]).type
            self.results.append(like.element_type if word[1] == "e" else like)
        elif word == "{}":
            self.attributes.update(parser.parse_optional_attr_dict())
        elif word == "region":
            self.regions.append(parser.parse_region())
        else:
            parser.parse_characters(word)

    def has(self, word: str) -> bool:
        return self.parser.parse_optional_characters(word) is not None

    def sees(self, text: str) -> bool:
        return self.parser._current_token.text.startswith(text)

    def listed(self, brackets: str, item: Callable[[], _Item]) -> list[_Item]:
        delimiters = self.parser.Delimiter
        delimiter = {"": delimiters.NONE, "()": delimiters.PAREN, "[]": delimiters.SQUARE}[brackets]
        return self.parser.parse_comma_separated_list(delimiter, item)

    def operands(self) -> list[Any]:
        return self.listed("", self.parser.parse_unresolved_operand) if self.sees("%") else []

    def value(self, operand: Any) -> Any:
        """An operand whose type the text does not give."""
        if not hasattr(operand, "operand_name"):
            return operand
        known = self.parser.ssa_values.get(operand.operand_name, ())
        return self.parser.resolve_operand(operand, known[operand.index].type if operand.index < len(known) else INDEX)

    def argument(self) -> Any:
        return self.parser.parse_argument(expect_type=False)

    def assignments(self) -> tuple[list[Any], list[Any]]:
        """From `(%a = %b, ...)`: the arguments, and the operands that they start from."""

        def pair() -> tuple[Any, Any]:
            argument = self.argument()
            self.read("=")
            return argument, self.parser.parse_unresolved_operand()

        pairs = self.listed("()", pair)
        return [argument for argument, _ in pairs], [operand for _, operand in pairs]

    def body(self, arguments: Sequence[Any], types: Sequence[Any]) -> None:
        if len(arguments) != len(types):
            self.parser.raise_error(f"{self.name} has {len(arguments)} arguments, but {len(types)} types for them")
        self.regions.append(self.parser.parse_region([a.resolve(t) for a, t in zip(arguments, types, strict=True)]))

    def attribute(self) -> Any:
        return plain(self.parser.parse_attribute())

    def integer(self) -> int:
        return self.parser.parse_integer()

    def keyword(self) -> str:
        return self.parser.parse_identifier_or_str_literal()

    def symbol(self) -> str:
        return self.parser.parse_symbol_name().data

    def keywords(self) -> str:
        with self.parser.in_angle_brackets():
            return ",".join(self.listed("", self.keyword))

    def mixed(self, brackets: str = "[]") -> tuple[int, ...]:
        """A list of integers and operands. The operands become a group."""
        self.groups.append(operands := list[Any]())

        def entry() -> int:
            if not self.sees("%"):
                return self.integer()
            operands.append(self.parser.parse_unresolved_operand())
            return DYNAMIC

        return tuple(self.listed(brackets, entry))

    def basis(self) -> tuple[int, ...]:
        return self.mixed("()")

    def bare_map(self) -> AffineMap:
        given = self.parser.parse_affine_map()
        return affine_map(given.results, given.num_dims, given.num_symbols)

    def expression(self, operands: list[Any]) -> AffineExpr:
        """An affine expression of SSA values, which are added to the operands."""

        def operand() -> AffineExpr | None:
            is_symbol = self.has("symbol")
            if not is_symbol and not self.sees("%"):
                return None
            self.read("(" * is_symbol)
            operands.append(self.parser.parse_unresolved_operand())
            self.read(")" * is_symbol)
            return AffineExpr.dimension(len(operands) - 1)

        return self.parser.affine_expression(operand)

    def subscripts(self) -> AffineMap:
        self.groups.append(operands := list[Any]())
        return affine_map(self.listed("[]", lambda: self.expression(operands)), len(operands), 0)

    def applied(self) -> Any:
        """A map or a set, then its dimensions and symbols, which become one group."""
        attribute, operand = self.attribute(), self.parser.parse_unresolved_operand
        self.groups.append(self.listed("()", operand) + (self.listed("[]", operand) if self.sees("[") else []))
        return attribute
