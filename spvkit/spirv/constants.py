"""The values of a module's constants, once its specialization constants are chosen.

Reflection needs them for array lengths and workgroup sizes, which are often expressions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import Declarations, parameter
from spvkit.spirv.operands import shape
from spvkit.spirv.scalars import Number, Scalar, scalar_type

Value: TypeAlias = "Number | tuple[Value, ...] | None"
"""None stands for a value that we cannot work out."""


def _truncating_divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ORDERINGS = {"LessThan": operator.lt, "LessThanEqual": operator.le}
_ORDERINGS |= {"GreaterThan": operator.gt, "GreaterThanEqual": operator.ge}

# The opcode, not the type, says whether the operands are read as signed ("int") or not ("uint").
_OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "OpSConvert": ("int", operator.pos),
    "OpUConvert": ("uint", operator.pos),
    "OpSNegate": ("int", operator.neg),
    "OpNot": ("uint", operator.invert),
    "OpIAdd": ("uint", operator.add),
    "OpISub": ("uint", operator.sub),
    "OpIMul": ("uint", operator.mul),
    "OpUDiv": ("uint", operator.floordiv),
    "OpUMod": ("uint", operator.mod),
    "OpSDiv": ("int", _truncating_divide),
    "OpSRem": ("int", lambda a, b: a - b * _truncating_divide(a, b)),
    "OpSMod": ("int", operator.mod),
    "OpShiftLeftLogical": ("uint", lambda a, b: a << min(b, 64)),
    "OpShiftRightLogical": ("uint", operator.rshift),
    "OpShiftRightArithmetic": ("int", operator.rshift),
    "OpBitwiseOr": ("uint", operator.or_),
    "OpBitwiseXor": ("uint", operator.xor),
    "OpBitwiseAnd": ("uint", operator.and_),
    "OpLogicalOr": ("uint", operator.or_),
    "OpLogicalAnd": ("uint", operator.and_),
    "OpLogicalNot": ("uint", operator.not_),
    "OpLogicalEqual": ("uint", operator.eq),
    "OpLogicalNotEqual": ("uint", operator.ne),
    "OpIEqual": ("uint", operator.eq),
    "OpINotEqual": ("uint", operator.ne),
    **{f"OpU{name}": ("uint", compare) for name, compare in _ORDERINGS.items()},
    **{f"OpS{name}": ("int", compare) for name, compare in _ORDERINGS.items()},
}


class Constants:
    def __init__(self, declarations: Declarations, chosen: Mapping[int, Number]) -> None:
        """`chosen` gives values by SpecId; the other specialization constants keep their defaults."""
        self._declarations = declarations
        self.values: dict[int, Value] = {}
        # A constant refers only to earlier ones, so one pass in the order of the file needs no recursion.
        for id, op in declarations.definitions.items():
            if op.name.startswith(("OpConstant", "OpSpecConstant")):
                spec_id = self.spec_id(id)
                self.values[id] = chosen[spec_id] if spec_id is not None and spec_id in chosen else self._evaluate(op)

    def integer(self, id: int) -> int | None:
        value = self.values.get(id)
        return int(value) if isinstance(value, int) else None

    def spec_id(self, id: int) -> int | None:
        return parameter(self._declarations.decorations(id), "SpecId")

    def scalar(self, id: int) -> Scalar | None:
        """The type of a scalar constant."""
        definitions = self._declarations.definitions
        return scalar_type(definitions.get(definitions[id].words[0])) if id in definitions else None

    def _evaluate(self, op: Op) -> Value:
        scalar, operands = self.scalar(op.words[1]), op.words[2:]
        match op.name.removeprefix("Op").removeprefix("Spec"):
            case "ConstantTrue" | "ConstantFalse":
                return op.name.endswith("True")
            case "Constant" if scalar:
                return scalar.value(operands)
            case "ConstantNull" if scalar:
                return False if scalar.kind == "bool" else 0
            case "ConstantComposite":
                return tuple(self.values.get(id) for id in operands)
            case "ConstantOp" if operands[0] <= 0xFFFF:
                return self._operation(shape(operands[0]).name, operands[1:], scalar)
        return None

    def _operation(self, name: str, operands: tuple[int, ...], result: Scalar | None) -> Value:
        if name == "OpSelect":
            condition = self.integer(operands[0])
            return None if condition is None else self.values.get(operands[1 if condition else 2])
        if name == "OpCompositeExtract":
            value = self.values.get(operands[0])
            for index in operands[1:]:
                value = value[index] if isinstance(value, tuple) and index < len(value) else None
            return value
        if name not in _OPERATIONS or result is None:
            return None
        signedness, function = _OPERATIONS[name]
        arguments = []
        for id in operands:
            number, scalar = self.integer(id), self.scalar(id)
            if number is None or scalar is None:
                return None
            arguments.append(scalar._replace(kind=signedness).wrap(number))
        try:
            outcome = function(*arguments)
        except (ZeroDivisionError, ValueError, TypeError):
            # Undefined in SPIR-V as well: a zero divisor, a negative shift, a surplus operand.
            return None
        return bool(outcome) if result.kind == "bool" else result.wrap(outcome)
