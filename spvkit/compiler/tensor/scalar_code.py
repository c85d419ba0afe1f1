"""Writes the scalar code of one fusion group, by passing indices backwards from what it stores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, Number, int32, int64, uint64
from spvkit.base.target import Target
from spvkit.compiler.tensor.fusion import Group, gathered_place, row_length
from spvkit.compiler.tensor.recipe import Apply, First, Hook, Literal, Node, Parameter, check_text
from spvkit.ir.affine import Atom, Division, Index, Variable, variable
from spvkit.ir.conversion_ops import CAST
from spvkit.ir.core import Constant, LengthValue, Op, Value, constant
from spvkit.ir.lengths import Length, extremes, fixed, surely, typical, value_of, varies
from spvkit.ir.memory_ops import ATOMIC, LOAD, STORE, WIDE
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.scalar_ops import ADD, LESS, MAXIMUM, MINIMUM, MULTIPLY, NATIVE_DIVIDE, NATIVE_MODULO, POW
from spvkit.ir.types import TensorType
from spvkit.tensor import shapes
from spvkit.tensor.indexed_ops import CHECK, GATHER, SCATTER
from spvkit.tensor.primitives import (
    CONTRACT_PACKED,
    EMPTY,
    IOTA,
    MAP,
    SPLAT,
    UPDATE,
    VIEW,
    depth_of,
    layout_of,
    tensor_of,
)
from spvkit.tensor.shapes import index_type

_KEPT_CONSTANTS = (0, 1, -1)
_KEPT_EXPONENTS = (2, 3, 4)
"""Even a kernel for many shapes has these built in, since folding depends on them."""
_LENGTH_BOUNDS = 1 << 13, 1 << 24
"""They are few, so that size classes can share their kernels."""
_SMALL_WORK = 1 << 18
SMALL_PRODUCT = 1 << 24
"""Fewer elements, or multiply-adds, than these run in less time than another kernel takes to compile."""
LEAST_FOR_ADDRESSES = 1 << 15
"""The elements, or products, that repay the longer compile of loads by address."""


class Place(NamedTuple):
    """Where a stored tensor lies."""

    slot: int
    name: str
    base_offset: Value | None = None
    """The scalar parameter that gives its distance from the start of the binding, in units of `alignment`."""
    alignment: int = 1
    pages: int = 1
    """The bindings that it takes."""
    first_element: int = 0
    """Of the first of those."""
    needs_int64: bool = False
    """Whether they hold more elements than an int32 address counts."""


class ScalarCode:
    def __init__(self, group: Group, places: Mapping[Value, Place], dynamic: bool) -> None:
        self.group = group
        self.places = places
        self.dynamic = dynamic
        self.is_general = dynamic and _is_small(group)
        """Whether the code and its schedule must owe nothing to the sizes."""
        self.nodes: dict[Node, int] = {}
        self.buffers: dict[int, tuple[str, DType]] = {}
        """By slot, in binding order."""
        self.scalars: list[tuple[str, DType, Value | Number]] = []
        """Each with the function's parameter that it passes on, or with its value."""
        self.addresses: list[Index] = []
        """Of every load so far."""
        self.divisions: list[Division] = []
        """Those in all indices so far."""
        self.reached: dict[int, list[tuple[Value, int, int]]] = {}
        """By slot, the tensor and the ends of the address of each access so far."""
        self.checks: dict[Op, int] = {}
        self._fixed: set[Variable] = set()
        self._bounded: dict[Variable, Index] = {}
        self._variables: list[str | int] = []
        """By rank: the name of one that the schedule gives, or the node that computes it."""
        self._unread: set[int] = set()
        """The nodes of gathers' indices that no address has needed so far."""
        self._memo: dict[object, int] = {}
        self._types: list[DType] = []
        """Of the nodes."""
        self._is_long = False
        """Whether it has met a tensor of more elements than an int32 counts. Until then every index fits one."""
        for tensor in (group.root, *(x for op in group.ops for x in op.operands if isinstance(x.type, TensorType))):
            self._meet(tensor)

    def by_address(self, target: Target) -> bool:
        """Whether loads through device addresses are there to be had, and repay their longer compile."""
        return target.loads_by_address and not self.is_general and _steps(self.group) >= LEAST_FOR_ADDRESSES

    def node(self, node: Node) -> int:
        if (number := self.nodes.setdefault(node, len(self.nodes))) == len(self._types):
            self._types.append(node.dtype)
        return number

    def cast(self, node: int, dtype: DType) -> int:
        return node if self._types[node] is dtype else self.apply(CAST, dtype, node)

    def apply(self, definition: OpDef, dtype: DType, *operands: int) -> int:
        return self.node(Apply(definition, dtype, operands))

    def parameter(self, source: str | int, dtype: DType) -> int:
        return self.node(Parameter(source, dtype))

    def variable(self, source: str | int, extent: int) -> Index:
        """A new index, to be listed after those that change more slowly."""
        self._variables.append(source)
        return variable(len(self._variables) - 1, 0, extent - 1)

    def bounded(self, index: Index, extent: int) -> Index:
        """Stands for an index that stays below the extent, though its terms could add up to more, as in a last chunk.

        A view of it then needs no division by the extent.
        """
        if surely(index.high + 1, extent):
            return index
        own = self.variable("", extent)
        self._bounded.update(dict.fromkeys(own.variables(), index))
        return own

    def _plain(self, index: Index) -> Index:
        return index.substituted(self._bounded) if self._bounded else index

    def fix(self, index: Index) -> int:
        """Compiles in a variable's extent, and whatever divides it, even for many shapes. Gives the extent's node."""
        self._fixed |= index.variables()
        return self.number(extent) if varies(extent := index.high + 1) else self._constant(extent, int32)

    def number(self, number: Any, dtype: DType | None = None) -> int:
        dtype = dtype or index_type(number)
        if type(number) is Length:
            if (key := ("length", id(number))) not in self._memo:
                self._memo[key] = self._length(number)
            return self._memo[key] if dtype is int32 else self.apply(CAST, dtype, self._memo[key])
        if not self.dynamic:
            return self._constant(number, dtype)
        return self._scalar(f"constant.{len(self.scalars)}", dtype, dtype.passed(number))

    def _length(self, length: Any) -> int:
        """The clamps change nothing, but show the simplifier that index arithmetic neither wraps nor is negative."""
        node, (low, high) = self._scalar(f"length.{len(self.scalars)}", int32, length), extremes(length)
        if low >= 0:
            node = self.apply(MAXIMUM, int32, node, self._constant(min(low, 1), int32))
        if most := next((most for most in _LENGTH_BOUNDS if high <= most), None):
            node = self.apply(MINIMUM, int32, node, self._constant(most, int32))
        return node

    def size(self, number: Any) -> int:
        """For large work, a kernel for many shapes still knows which sizes suit wide accesses."""
        if (self.dynamic or type(number) is Length) and not self.is_general and number % WIDE == 0:
            return self.apply(MULTIPLY, int32, self.number(number // WIDE), self._constant(WIDE, int32))
        return self.number(number)

    def index(self, index: Index) -> int:
        """An int32, or an int64 where that is too short."""
        if index not in self._memo and not self._fits(index):
            self._memo[index] = self._in_int64(fixed(index))
        elif index not in self._memo:
            parts = [
                self._atom(atom) if factor == 1 else self.apply(MULTIPLY, int32, self._atom(atom), self.size(factor))
                for atom, factor in sorted(index.terms, key=_by_structure)
            ]
            total = self._offset(index.offset) if index.offset else parts.pop(0) if parts else self._constant(0, int32)
            for part in parts:
                total = self.apply(ADD, int32, total, part)
            self._memo[index] = total
        return self._memo[index]

    def least(self, node: int, index: Index) -> int:
        """The lesser of an int32 and an index that is not negative."""
        dtype = self._types[other := self.index(index)]
        return self.cast(self.apply(MINIMUM, dtype, self.cast(node, dtype), other), int32)

    def _offset(self, number: Any) -> int:
        """The pieces of a group differ in little else, so they share a kernel if it takes these as push constants."""
        if self.dynamic or type(number) is Length or not self.group.piece:
            return self.size(number)
        unit = 1 if number % WIDE else WIDE
        passed = self._scalar(f"offset.{len(self.scalars)}", int32, number // unit)
        return self.apply(MULTIPLY, int32, passed, self._constant(unit, int32))

    def _meet(self, tensor: Value) -> None:
        self._is_long = self._is_long or index_type(tensor_of(tensor).size) is int64

    def _fits(self, index: Index) -> bool:
        return not self._is_long or max(-index.low, index.high, index.high - index.low) <= shapes.MAX_INDEX

    def _in_int64(self, index: Index) -> int:
        total = self.number(index.offset, int64)
        for atom, factor in sorted(index.terms, key=_by_structure):
            term = self.cast(self._atom(atom), int64)
            term = term if factor == 1 else self.apply(MULTIPLY, int64, term, self.number(factor, int64))
            total = self.apply(ADD, int64, total, term)
        return total

    def element(self, value: Value, place: Index, anchor: Callable[[Op], int] | None = None) -> int:
        """One element of a tensor. `anchor` gives the node for the group's contraction or for a reduction."""
        while (op := value.op) and op.definition is VIEW and value not in self.group.loads:
            value, place = op.operands[0], layout_of(op.attributes).address(place)
            self._meet(value)
        if (value, place) not in self._memo:
            self._memo[value, place] = self._compute(value, place, anchor)
        return self._memo[value, place]

    def in_panels(self, stored: Value, line: Index, part: Index, lane: Index) -> int:
        """An element of a packed operand. Even a kernel for many shapes knows the width of its lines."""
        address = self.index(line)
        for index, length in zip((part, lane), tensor_of(stored).shape[-2:], strict=True):
            address = self.apply(MULTIPLY, int32, address, self._constant(length, int32))
            address = self.apply(ADD, int32, address, self.index(index))
        return self._access(LOAD, stored, self._anywhere(stored, address))

    def result(self, place: Index, anchor: Callable[[Op], int] | None = None) -> int:
        """One of the elements that the group stores."""
        write = self.group.rooted_in(UPDATE, SCATTER)
        return self.element(write.operands[1] if write else self.group.root, place, anchor)

    def store(self, place: Index, *parameters: str) -> Hook:
        root = self.group.root
        if update := self.group.rooted_in(UPDATE):
            place = layout_of(update.attributes).address(place)
        value = self.parameter("value", root.dtype)
        if scatter := self.group.rooted_in(SCATTER):
            address, combine = self.element(scatter.operands[2], place), scatter.attributes["combine"]
            # A value whose address is out of bounds is dropped.
            operands = self._anywhere(root, address), value, *self._bounds(address, tensor_of(root).size)
            definition, attributes = (ATOMIC, {"kind": combine}) if combine else (STORE, {})
            access = self._access(definition, root, *operands, **attributes, masked=True)
        else:
            access = self._access(STORE, root, self._address(root, self._plain(place)), value)
        return Hook(access, (*parameters, "value"))

    def _compute(self, value: Value, place: Index, anchor: Callable[[Op], int] | None) -> int:
        op = value.op
        if op is None or value in self.group.loads:
            self.addresses.append(place := self._plain(place))
            return self._access(LOAD, value, self._address(value, place))
        if op.definition is MAP:
            if exponent := _kept_exponent(op):
                base = self.element(op.operands[0], place, anchor)
                return self.apply(POW, value.dtype, base, self._constant(exponent.number, exponent.dtype))
            operands = [self.element(operand, place, anchor) for operand in op.operands]
            return self.apply(REGISTRY[op.attributes["op"]], value.dtype, *operands)
        if op.definition is GATHER:
            source = gathered_place(op, place, lambda index, length: self._clamped(index, place, length, anchor))
            found = self.element(op.operands[0], source, anchor)
            # A source that is the same along an axis needs no index there, but the index must still be checked.
            unread, self._unread = sorted(self._unread), set()
            return self.node(First(value.dtype, (found, *unread))) if unread and self.checks else found
        if op.definition is CHECK:
            ends = [
                self.number(n, value.dtype) if type(n) is Length else self._splat(constant(n, value.dtype))
                for n in (op.attributes["low"], op.attributes["high"])
            ]
            checked = self.element(op.operands[0], place, anchor)
            text = check_text(self.checks.setdefault(op, len(self.checks)))
            return self.node(Apply(CHECK, value.dtype, (checked, *ends), (("text", text), ("error", ""))))
        if op.definition is EMPTY:
            return self.node(Literal(value.dtype, bytes(4 * value.dtype.words)))
        if op.definition is IOTA:
            return self.cast(self.index(self._plain(place)), value.dtype)
        if op.definition is SPLAT:
            return self._splat(*op.operands)
        assert anchor, "fusion puts no contraction or reduction where its value is not at hand"
        return anchor(op)

    def _clamped(self, index: Value, place: Index, length: int, anchor: Callable[[Op], int] | None) -> Index:
        dtype = int64 if index.dtype is int64 else index_type(length)
        given = self.cast(self.element(index, place, anchor), dtype)
        raised = self.apply(MAXIMUM, dtype, given, self._constant(0, dtype))
        clamped = self.cast(self.apply(MINIMUM, dtype, raised, self.number(length - 1, dtype)), index_type(length))
        self._unread.add(clamped)
        return self.variable(clamped, length)

    def _splat(self, scalar: Value) -> int:
        if scalar not in self._memo:
            if isinstance(scalar, LengthValue):
                self._memo[scalar] = self.number(scalar.number)
            elif not isinstance(scalar, Constant):
                self._memo[scalar] = self._scalar(scalar.name, scalar.dtype, scalar)
            else:
                make = self._constant if scalar.number in _KEPT_CONSTANTS else self.number
                self._memo[scalar] = make(scalar.number, scalar.dtype)
        return self._memo[scalar]

    def _bounds(self, address: int, size: int) -> tuple[int, int]:
        """An index and its extent, as the int32 that an access takes."""
        if self._types[address] is int32:
            return address, self.number(size)
        is_inside = self.apply(LESS, dtypes.bool, self.cast(address, uint64), self.number(size, uint64))
        return self._constant(0, int32), self.cast(is_inside, int32)

    def _address(self, tensor: Value, place: Index) -> int:
        home = self.places[tensor]
        self.reached.setdefault(home.slot, []).append((tensor, place.low, place.high))
        return self.index(place.shifted(-home.first_element) if home.first_element else place)

    def _anywhere(self, tensor: Value, address: int) -> int:
        """For an address that no index describes."""
        self.reached.setdefault(self.places[tensor].slot, []).append((tensor, 0, tensor_of(tensor).size - 1))
        return address

    def _access(self, definition: OpDef, tensor: Value, address: int, *rest: int, **attributes: Any) -> int:
        """`rest` are the operands that follow the address."""
        place = self.places[tensor]
        self.buffers.setdefault(place.slot, (place.name, tensor.dtype))
        address = self.cast(address, kind := int64 if place.needs_int64 else int32)
        if place.base_offset:
            base = self.apply(MULTIPLY, int32, self._splat(place.base_offset), self._constant(place.alignment, int32))
            address = self.apply(ADD, kind, self.cast(base, kind), address)
        buffer = list(self.buffers).index(place.slot)
        return self.node(Apply(definition, tensor.dtype, (address, *rest), tuple(attributes.items()), buffer))

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Variable):
            source = self._variables[atom.rank]
            if isinstance(source, str):
                return self.parameter(source, int32)
            self._unread.discard(source)
            return source
        if atom not in self._memo:
            self.divisions.append(atom)
            op = NATIVE_MODULO if atom.is_remainder else NATIVE_DIVIDE
            is_fixed = atom.dividend.variables() <= self._fixed and type(atom.divisor) is int
            make, dividend = self._constant if is_fixed else self.number, self.index(atom.dividend)
            dtype = self._types[dividend]
            self._memo[atom] = self.apply(op, dtype, dividend, make(atom.divisor, dtype))
            if dtype is int64:
                self._memo[atom] = self.cast(self._memo[atom], index_type(atom.high))
        return self._memo[atom]

    def _constant(self, number: Number, dtype: DType) -> int:
        return self.node(Literal(dtype, constant(number, dtype).bits))

    def _scalar(self, name: str, dtype: DType, source: Value | Number) -> int:
        taken = any(name == other for other, _, _ in self.scalars)
        self.scalars.append((f"{name}.{len(self.scalars)}" if taken else name, dtype, source))
        return self.parameter(len(self.scalars) - 1, dtype)


def _by_structure(term: tuple[Atom, int]) -> tuple[int, ...]:
    """An order that other sizes of the same axes do not change."""
    atom = term[0]
    if isinstance(atom, Variable):
        return (atom.rank,)
    return atom.rank, atom.dividend.atom_count(), atom.is_remainder, value_of(atom.divisor)


def _is_small(group: Group) -> bool:
    if group.contraction and group.contraction.definition is CONTRACT_PACKED:
        return False  # Its one kernel serves all sizes anyway.
    return _steps(group) < (SMALL_PRODUCT if group.contraction else _SMALL_WORK)


def _steps(group: Group) -> int:
    """Its elements, or multiply-adds."""
    if group.contraction:
        return typical(group.size * depth_of(group.contraction))
    return typical(group.size // group.columns) * max(typical([*map(row_length, group.reductions)]), default=1)


def _kept_exponent(op: Op) -> Constant | None:
    source = op.operands[1].op if op.attributes["op"] == "pow" else None
    exponent = source.operands[0] if source and source.definition is SPLAT else None
    return exponent if isinstance(exponent, Constant) and exponent.number in _KEPT_EXPONENTS else None
