"""Index simplification: keeps int32 arithmetic in canonical form, and decides what its ranges can decide.

A value always equals its form modulo 2**32. It equals the form outright when the form's range fits int32, and only
then is the form divided or compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from spvkit.base import dtypes
from spvkit.base.dtypes import int32
from spvkit.compiler.folding import FoldingBuilder
from spvkit.ir import scalar_ops as ops
from spvkit.ir.affine import Atom, Division, Index, Variable, variable
from spvkit.ir.conversion_ops import CAST
from spvkit.ir.core import Attributes, Constant, Value, constant
from spvkit.ir.opdef import OpDef
from spvkit.ir.parallel_ops import ID

_LEAST, _GREATEST = -(2**31), 2**31 - 1
_MAX_TERMS = 8
_MAX_ATOMS = 32
"""In all of a form. A value used twice is in it twice, so a chain of divisions would grow exponentially."""
_SUBGROUP_LIMIT = 128
_LONGEST_VECTOR = 16

_RIGHT_SHIFTS = (ops.SHIFT_RIGHT, ops.NATIVE_SHIFT_RIGHT)
_LEFT_SHIFTS = (ops.SHIFT_LEFT, ops.NATIVE_SHIFT_LEFT)
_QUOTIENTS = (ops.FLOOR_DIVIDE, ops.NATIVE_DIVIDE)
_REMAINDERS = (ops.REMAINDER, ops.NATIVE_MODULO)
_UNSIGNED = {ops.FLOOR_DIVIDE: ops.NATIVE_DIVIDE, ops.REMAINDER: ops.NATIVE_MODULO}


class IndexBuilder(FoldingBuilder):
    def __init__(self, kernel_attributes: Attributes) -> None:
        super().__init__()
        self._kernel = kernel_attributes
        self._forms: dict[Value, Index] = {}
        self._variables: dict[int, Value] = {}

    def form(self, value: Value) -> Index:
        if isinstance(value, Constant):
            return Index((), value.number)
        if value not in self._forms:
            self.limit(value, *self._natural_range(value))
        return self._forms[value]

    def limit(self, value: Value, low: int, high: int) -> None:
        """Makes the value a variable with this range."""
        rank = self.depth(value) << 32 | len(self._variables)
        self._variables[rank] = value
        self._forms[value] = variable(rank, low, high)

    def range(self, value: Value) -> tuple[int, int]:
        form = self.form(value)
        return (form.low, form.high) if _fits(form) else (_LEAST, _GREATEST)

    def simplified(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value | None:
        if operands and operands[0].type is int32 and definition in ops.KINDS:
            form = self._combine(definition, *map(self.form, operands))
            if form is not None and _can_build(form):
                value = self._build(form)
                if form.atom_count() > _MAX_ATOMS:
                    self.limit(value, *self.range(value))
                return value
            if len(operands) == 2 and (decided := self._decide(definition, *operands)):
                return decided
        return super().simplified(definition, operands, attributes)

    def shared(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value:
        value = super().shared(definition, operands, attributes)
        if definition is ops.SELECT and value.type is int32:
            self.form(value)  # At once: asking at the end of a long chain would recurse through all of it.
        return value

    def _combine(self, definition: OpDef, a: Index, b: Index | None = None) -> Index | None:
        if b is None:
            return a.times(-1) if definition is ops.NEGATIVE else None
        if definition is ops.ADD:
            return a.plus(b)
        if definition is ops.SUBTRACT:
            return a.plus(b.times(-1))
        if definition is ops.MULTIPLY and not a.terms:
            return b.times(a.offset)
        if b.terms or not _fits(b):
            return None
        number = b.offset
        if definition is ops.MULTIPLY:
            return a.times(number)
        if definition in _LEFT_SHIFTS and 0 <= number < 31:
            return a.times(1 << number)
        if not _fits(a) or a.low < 0:
            return None
        if definition in _RIGHT_SHIFTS and 0 <= number < 31:
            return a.divmod(1 << number)[0]
        if definition is ops.AND and 0 <= number < _GREATEST and (number + 1).bit_count() == 1:
            return a.divmod(number + 1)[1]
        if definition in _QUOTIENTS + _REMAINDERS and number > 0:
            return a.divmod(number)[definition in _REMAINDERS]
        return None

    def _decide(self, definition: OpDef, a: Value, b: Value) -> Value | None:
        # Every order comparison becomes `less`, so that a test and its opposite are known together.
        if definition is ops.GREATER:
            return self(ops.LESS, b, a)
        if definition is ops.GREATER_EQUAL:
            return self(ops.INVERT, self(ops.LESS, a, b))
        if definition is ops.LESS_EQUAL:
            return self(ops.INVERT, self(ops.LESS, b, a))
        if definition is ops.LESS and "has_tiles" in self._kernel and (first := self._vector_start(a, b)):
            return self(ops.LESS, first, b)
        if not (_fits(self.form(a)) and _fits(self.form(b))):
            return None
        if definition in _UNSIGNED and self.range(a)[0] >= 0 and self.range(b)[0] > 0 and self.form(b).terms:
            return self(_UNSIGNED[definition], a, b)
        gap = self.form(a).plus(self.form(b).times(-1))
        if definition is ops.LESS and (gap.high < 0 or gap.low >= 0):
            return constant(gap.high < 0, dtypes.bool)
        if definition in (ops.EQUAL, ops.NOT_EQUAL) and (not gap.terms or gap.high < 0 or gap.low > 0):
            return constant((gap == Index()) == (definition is ops.EQUAL), dtypes.bool)
        if definition in (ops.MINIMUM, ops.MAXIMUM) and (gap.high <= 0 or gap.low >= 0):
            return a if (gap.high <= 0) == (definition is ops.MINIMUM) else b
        return None

    def _vector_start(self, index: Value, limit: Value) -> Value | None:
        """An aligned limit has a whole vector on one side, so one test serves all its elements."""
        form, bound = self.form(index), self.form(limit)
        excess = form.offset % gcd(_LONGEST_VECTOR, bound.offset, *(factor for _, factor in form.terms + bound.terms))
        return self._build(form.shifted(-excess)) if excess and _can_build(form) else None

    def _natural_range(self, value: Value) -> tuple[int, int]:
        if (op := value.op) is None:
            return _LEAST, _GREATEST
        definition = op.definition
        if definition is ID:
            return self._id_range(**op.attributes)
        if definition is CAST and op.operands[0].type is dtypes.bool:
            return 0, 1
        if definition in _UNSIGNED.values():
            (a_low, a_high), (b_low, b_high) = map(self.range, op.operands)
            if a_low >= 0 and b_low > 0:
                return 0, a_high // b_low if definition is ops.NATIVE_DIVIDE else min(a_high, b_high - 1)
        if definition in (ops.SELECT, ops.MINIMUM, ops.MAXIMUM, ops.AND, ops.REMAINDER):
            (a_low, a_high), (b_low, b_high) = map(self.range, op.operands[-2:])
            if definition is ops.SELECT:
                return min(a_low, b_low), max(a_high, b_high)
            if definition in (ops.MINIMUM, ops.MAXIMUM):
                pick = min if definition is ops.MINIMUM else max
                return pick(a_low, b_low), pick(a_high, b_high)
            if b_low >= 0:
                return 0, b_high if definition is ops.AND else max(b_high - 1, 0)
        return _LEAST, _GREATEST

    def _id_range(self, kind: str, axis: int) -> tuple[int, int]:
        """A launch checks that every global id fits int32."""
        if "workgroup_size" not in self._kernel:
            return 0, _GREATEST
        size = self._kernel["workgroup_size"][axis]
        groups = self._kernel["groups"][axis] if "groups" in self._kernel else 2**31 // size
        invocations = prod(self._kernel["workgroup_size"])
        lanes = self._kernel.get("subgroup_size")
        return {
            "local_id": (0, size - 1),
            "group_id": (0, groups - 1),
            "global_id": (0, groups * size - 1),
            "num_groups": (1, min(groups, _GREATEST)),
            "subgroup_size": (1, _SUBGROUP_LIMIT),
            "subgroup_lane": (0, (lanes or _SUBGROUP_LIMIT) - 1),
            "subgroup_id": (0, invocations // (lanes or 1) - 1),
            "num_subgroups": (1, invocations),
        }[kind]

    def _build(self, form: Index) -> Value:
        """Sums in the form's order, so that the part which a loop does not change is one value outside it."""
        total: Value | None = None
        for atom, factor in form.terms:
            term = self._atom(atom)
            subtracts = factor < 0 and total is not None
            if (scale := -factor if subtracts else factor) != 1:
                term = self.shared(ops.MULTIPLY, [term, constant(scale, int32)], {})
            total = self.shared(ops.SUBTRACT if subtracts else ops.ADD, [total, term], {}) if total else term
        offset = _wrapped(form.offset)
        if total is None:
            return offset
        if offset.number:
            total = self.shared(ops.ADD, [total, offset], {})
        self._forms.setdefault(total, form)
        return total

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Variable):
            return self._variables[atom.rank]
        definition, number = ops.NATIVE_MODULO if atom.is_remainder else ops.NATIVE_DIVIDE, atom.divisor
        if number.bit_count() == 1 and atom.is_remainder:
            definition, number = ops.AND, number - 1
        elif number.bit_count() == 1 and _fits(atom.dividend):
            definition, number = ops.NATIVE_SHIFT_RIGHT, number.bit_length() - 1
        return self.shared(definition, [self._build(atom.dividend), _wrapped(number)], {})


def _fits(form: Index) -> bool:
    return form.low >= _LEAST and form.high <= _GREATEST


def _can_build(form: Index) -> bool:
    """Merging two divisions can make one whose operands do not fit a register."""
    return len(form.terms) <= _MAX_TERMS and all(
        abs(factor) <= _GREATEST and (not isinstance(atom, Division) or max(atom.divisor, atom.dividend.high) < 2**32)
        for atom, factor in form.terms
    )


def _wrapped(number: int) -> Constant:
    return constant((number - _LEAST) % 2**32 + _LEAST, int32)
