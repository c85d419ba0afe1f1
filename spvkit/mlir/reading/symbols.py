"""Reads a file, and converts the functions and globals that are asked for."""

from __future__ import annotations

from typing import Any

from xdsl import ir as xdsl

from spvkit.base.errors import CompileError, Error
from spvkit.base.location import Location
from spvkit.mlir.attributes import is_named, typed
from spvkit.mlir.branches import structured
from spvkit.mlir.dialects.registry import TRANSLATIONS, unsupported
from spvkit.mlir.ir import Block, Op, Refusal, Value, blaming
from spvkit.mlir.named_ops import generalize
from spvkit.mlir.reading import formats  # noqa: F401 (it declares syntax)
from spvkit.mlir.reading.literals import from_bytes, plain, type_of
from spvkit.mlir.reading.parser import Reader

MAX_OPS = 200_000


class Symbols:
    """The functions and globals of a file. One that nothing uses may hold anything."""

    def __init__(self, text: str, path: str) -> None:
        self._reader = _parsed(text, path)
        self._found: dict[str, xdsl.Operation] = {}
        self._converted: dict[str, Op] = {}
        self._values: dict[xdsl.SSAValue, Value] = {}
        self._blocks: dict[xdsl.Block, Block] = {}
        self._sizes: dict[Op, int] = {}
        self._open: list[str] = []
        self.functions: dict[str, bool] = {}
        """For each function with a body, whether it is public."""
        for op, (name, location) in self._reader.places.items():
            if name in ("func.func", "memref.global"):
                given = {**op.attributes, **op.properties}
                symbol = str(plain(given.get("sym_name")))
                if self._found.setdefault(symbol, op) is not op:
                    raise CompileError(f"@{symbol} is defined twice", location)
                if name == "func.func" and op.regions and op.regions[0].blocks:
                    self.functions[symbol] = plain(given.get("sym_visibility")) not in ("private", "nested")
        unread = self._reader.unread
        self._errors = {member.symbol: member.error for member in unread}
        self.functions |= {str(member.symbol): member.is_public for member in unread if member.is_function}
        for member in unread:
            if not self.functions or (member.is_function and not member.symbol):
                raise member.error

    def callees(self) -> set[str]:
        calls = [op for op, (name, _) in self._reader.places.items() if name == "func.call"]
        unread = {name for member in self._reader.unread for name in member.callees}
        return {plain({**op.attributes, **op.properties}.get("callee")) for op in calls} | unread

    def __getitem__(self, name: str) -> Op:
        if name in self._open:
            raise Refusal(f"makes @{name} recursive, which SPIR-V does not allow")
        if name not in self._found:
            raise self._errors.get(name) or Refusal(f"names @{name}, which this file does not define")
        if name not in self._converted:
            self._open.append(name)
            self._converted[name] = op = self._op(self._found[name])
            self._open.pop()
            self._sizes[op] = self._size(op)
            if self._sizes[op] > MAX_OPS:
                raise CompileError(f"@{name} has more than {MAX_OPS:,} ops, with its calls inlined", op.location)
        return self._converted[name]

    def _size(self, op: Op) -> int:
        """With calls inlined. A `while` has its first region twice: before the loop, and in it."""
        regions = [*op.regions, *op.regions[: op.name == "scf.while"]]
        sizes = {region: sum(map(self._size, region.ops)) for region in set(regions) if region}
        return 1 + self._sizes.get(op.get("symbol"), 0) + sum(sizes[region] for region in regions if region)

    def _value(self, value: xdsl.SSAValue, location: Location) -> Value:
        if value not in self._values:
            self._values[value] = Value(type := type_of(value.type), value.name_hint or "")
            if type.problem:
                raise CompileError(type.problem, location)
        return self._values[value]

    def _block(self, block: xdsl.Block, location: Location) -> Block:
        if block not in self._blocks:
            self._blocks[block] = Block([self._value(argument, location) for argument in block.args])
        return self._blocks[block]

    def _region(self, region: xdsl.Region, location: Location) -> Block | None:
        blocks = [self._block(block, location) for block in region.blocks]
        for block, given in zip(blocks, region.blocks, strict=True):
            # xDSL adds the terminators that the text leaves out.
            block.ops = [self._op(op) for op in given.ops if op in self._reader.places]
        return structured(blocks, location) if blocks else None

    def _op(self, given: xdsl.Operation) -> Op:
        name, location = self._reader.places[given]
        if name not in TRANSLATIONS:
            raise CompileError(unsupported(name), location)
        op = Op(name, [self._value(operand, location) for operand in given.operands], {}, location)
        op.results = [self._value(result, location) for result in given.results]
        for result in op.results:
            result.op = op
        op.successors = [self._block(successor, location) for successor in given.successors]
        with blaming(name, location):
            self._attributes(op, given)
            op.regions = [self._region(region, location) for region in given.regions]
            generalize(op)
            for own in op.region.ops if "payload" in op.attributes else [op]:
                if own.name not in TRANSLATIONS:
                    raise CompileError(unsupported(own.name), location)
                if own.name in ("func.call", "memref.get_global"):
                    own.attributes["symbol"] = self[own["callee" if own.name == "func.call" else "name"]]
        return op

    def _attributes(self, op: Op, given: xdsl.Operation) -> None:
        takes = TRANSLATIONS[op.name].attributes
        for name, attribute in (*given.properties.items(), *given.attributes.items()):
            if name == "operandSegmentSizes":
                op.segments = plain(attribute)
            elif name in takes or name in ("payload", "payload_attributes"):
                try:
                    op.attributes[name] = self._resolved(op, name, typed(op.name, name, plain(attribute)))
                except (KeyError, TypeError, ValueError, AttributeError):
                    raise Refusal(f"cannot have {name} = {plain(attribute)}") from None
            elif name in given.properties or is_named(name):
                # By MLIR's rules any other attribute may be discarded, without changing what the op means.
                raise Refusal(f"has the attribute {name}, which is not supported")

    def _resolved(self, op: Op, name: str, value: Any) -> Any:
        if op.name == "ub.poison" or name not in ("value", "initial_value") or not isinstance(value, str):
            return value
        if value not in self._reader.blobs:
            raise Refusal(f"needs the resource {value}, whose data is not in this file")
        given = self._found[self._open[-1]]
        type = op.type if op.results else plain({**given.attributes, **given.properties}["type"])
        return from_bytes(self._reader.blobs[value], type.element, type.static_shape)


def _parsed(text: str, path: str) -> Reader:
    reader = Reader.__new__(Reader)
    try:
        # Making the parser already reads a token.
        Reader.__init__(reader, text, path)
        reader.parse_module()
    except Error:
        raise
    except Exception as problem:
        raise reader.explained(problem) from None
    return reader
