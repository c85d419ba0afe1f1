"""Bounds the loop turns of one invocation in a tensor program's module, for drivers that cut long loops short.

It knows only the shape that spvkit's emitter gives a loop, and is no judge of other modules.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import product
from typing import TypeAlias

from spvkit.spirv.binary import Op, read_whole
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import Declarations, builtin
from spvkit.spirv.operands import shape

UNBOUNDED = 2**31 - 1

_Interval: TypeAlias = tuple[int, int]
_ANY = -UNBOUNDED - 1, UNBOUNDED
_WHILE_TURNS = 32
"""Tensor code has `while` only in the math library, where each turn uses up at least one bit of a word."""
_FORWARDING = ("OpBitcast", "OpCompositeExtract", "OpLoad")
_MASKING = ("OpBitwiseAnd", "OpUMod", "OpSRem")
_EXTENDED = {39: "SMin", 42: "SMax"}
"""By their numbers in GLSL.std.450, the only set that spvkit uses."""
# Each takes its extremes at the corners; the second table only when no operand is negative and the last is above 0.
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "SMin": min,
    "SMax": max,
    "OpIAdd": operator.add,
    "OpISub": operator.sub,
    "OpIMul": operator.mul,
    "OpShiftRightArithmetic": lambda a, b: a >> min(max(b, 0), 31),
}
_OF_POSITIVES: dict[str, Callable[[int, int], int]] = {
    "OpSDiv": operator.floordiv,
    "OpUDiv": operator.floordiv,
    "OpShiftRightLogical": lambda a, b: a >> min(b, 31),
}


def most_loop_turns(data: bytes, invocations: int, groups: int) -> int:
    """Nested loops are counted together, as such a driver does. No axis of the grid may be longer than `groups`."""
    declarations = Declarations(read_whole(data))
    constants = Constants(declarations, {})
    known = {id: (value, value) for id, value in constants.values.items() if isinstance(value, int)}
    counts = {"LocalInvocationId": invocations, "WorkgroupId": groups, "GlobalInvocationId": invocations * groups}
    for id in declarations.definitions:
        if count := counts.get(builtin(declarations.decorations(id)) or ""):
            known[id] = 0, min(count - 1, UNBOUNDED)
    return min(sum(_turns(function.ops, known) for function in declarations.functions.values()), UNBOUNDED)


def _turns(ops: list[Op], known: dict[int, _Interval]) -> int:
    made: dict[int, Op] = {}
    merges, counts, inside = [0], [1], [0]
    for op in ops:
        if (result := shape(op.opcode).result) is not None:
            made[op.words[result]] = op
            known[op.words[result]] = _interval(op, known)
        if op.name == "OpLoopMerge":
            merges.append(op.words[0])
            counts.append(_WHILE_TURNS)
            inside.append(0)
        elif op.name == "OpBranchConditional" and merges[-1] in op.words[1:3]:
            test = made.get(op.words[0])
            if test and test.name == "OpSLessThan" and _is_counter(test.words[2], made, known):
                counts[-1] = max(known.get(test.words[3], _ANY)[1], 0)
        elif op.name == "OpLabel" and op.words[0] == merges[-1]:
            merges.pop()
            # A test at the top costs one more turn to fail.
            turns = (counts.pop() + 1) * (inside.pop() + 1)
            inside[-1] += turns
    return inside[0]


def _is_counter(id: int, made: dict[int, Op], known: dict[int, _Interval]) -> bool:
    op = made.get(id)
    if op and op.name == "OpIAdd":
        op = made.get(op.words[2])
    return op is not None and op.name == "OpPhi" and known.get(op.words[2]) == (0, 0)


def _interval(op: Op, known: dict[int, _Interval]) -> _Interval:
    name, ids = (_EXTENDED.get(op.words[3], ""), op.words[4:]) if op.name == "OpExtInst" else (op.name, op.words[2:])
    operands = [known.get(id, _ANY) for id in ids]
    if name in _FORWARDING:
        return operands[0]
    if name in _MASKING and operands[1][0] >= 0:
        return (-operands[1][1] if name == "OpSRem" else 0), operands[1][1]
    if name == "OpSelect":
        return min(operands[1][0], operands[2][0]), max(operands[1][1], operands[2][1])
    is_positive = len(operands) == 2 and operands[0][0] >= 0 and operands[1][0] > 0
    if function := _ARITHMETIC.get(name) or (_OF_POSITIVES.get(name) if is_positive else None):
        corners = [function(a, b) for a, b in product(*operands)]
        if _ANY[0] <= min(corners) and max(corners) <= _ANY[1]:
            return min(corners), max(corners)
    return _ANY
