"""Bounds the loop iterations of one invocation in a tensor program's module, for drivers that cut long loops short.

It knows only the shape that spvkit's emitter gives a loop, and is no judge of other modules.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from itertools import product
from typing import TypeAlias

from spvkit.spirv.binary import Op, read_whole
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import Declarations, builtin
from spvkit.spirv.operands import shape

UNBOUNDED = 2**31 - 1

_Interval: TypeAlias = tuple[int, int]
_ANY = -UNBOUNDED - 1, UNBOUNDED
_WHILE_ITERATIONS = 32
"""For the `while` of the math library and of a binary search, whose iterations each use up a bit of a word or more."""
_FORWARDING = ("OpBitcast", "OpCompositeExtract", "OpLoad")
_MASKING = ("OpBitwiseAnd", "OpUMod", "OpSRem")
_EXTENDED = {38: "UMin", 39: "SMin", 42: "SMax"}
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
    "UMin": min,
    "OpSDiv": operator.floordiv,
    "OpUDiv": operator.floordiv,
    "OpShiftRightLogical": lambda a, b: a >> min(b, 31),
}


def most_loop_iterations(
    data: bytes, invocations: int, groups: int, pushed: Mapping[int, Mapping[int, _Interval]]
) -> int:
    """Nested loops are counted together, as such a driver does. No axis of the grid may be longer than `groups`.

    `pushed` has what is known of the push constants, by the id of their block and the position in it.
    """
    declarations = Declarations(read_whole(data))
    constants = Constants(declarations, {})
    known = {id: (value, value) for id, value in constants.values.items() if isinstance(value, int)}
    counts = {"LocalInvocationId": invocations, "WorkgroupId": groups, "GlobalInvocationId": invocations * groups}
    for id in declarations.definitions:
        if count := counts.get(builtin(declarations.decorations(id)) or ""):
            known[id] = 0, min(count - 1, UNBOUNDED)
    for op in (op for function in declarations.functions.values() for op in function.ops):
        if op.name == "OpAccessChain" and (members := pushed.get(op.words[2])):
            known[op.words[1]] = members.get(known[op.words[3]][0], _ANY)
    return min(sum(_iterations(function.ops, known) for function in declarations.functions.values()), UNBOUNDED)


def _iterations(ops: list[Op], known: dict[int, _Interval]) -> int:
    made = {op.words[result]: op for op in ops if (result := shape(op.opcode).result) is not None}
    merges, counts, inside = [0], [1], [0]
    for op in ops:
        if (result := shape(op.opcode).result) is not None:
            known.setdefault(op.words[result], _length_of_range(op, made, known) or _interval(op, known))
        if op.name == "OpLoopMerge":
            merges.append(op.words[0])
            counts.append(_WHILE_ITERATIONS)
            inside.append(0)
        elif op.name == "OpBranchConditional" and merges[-1] in op.words[1:3]:
            test = made.get(op.words[0])
            if test and test.name == "OpSLessThan" and _is_counter(test.words[2], made, known):
                counts[-1] = max(known.get(test.words[3], _ANY)[1], 0)
        elif op.name == "OpLabel" and op.words[0] == merges[-1]:
            merges.pop()
            # A test at the top costs one more iteration to fail.
            iterations = (counts.pop() + 1) * (inside.pop() + 1)
            inside[-1] += iterations
    return inside[0]


def _is_counter(id: int, made: dict[int, Op], known: dict[int, _Interval]) -> bool:
    op = made.get(id)
    if op and op.name == "OpIAdd":
        op = made.get(op.words[2])
    if not (op and op.name == "OpPhi" and known.get(op.words[2]) == (0, 0)):
        return False
    # The lower end of a binary search starts at 0 too, and does not count.
    following = made.get(op.words[4])
    return following is not None and following.name == "OpIAdd" and op.words[1] in following.words[2:]


def _length_of_range(op: Op, made: dict[int, Op], known: dict[int, _Interval]) -> _Interval | None:
    """`range(a, b, step)` selects 0, or else divides a distance that is then not negative, as an unsigned number."""
    capped = made.get(op.words[3]) if op.name == "OpSelect" and known.get(op.words[4]) == (0, 0) else None
    if not (capped and capped.name == "OpExtInst" and _EXTENDED.get(capped.words[3]) == "UMin"):
        return None

    def unsigned(id: int) -> _Interval:
        part, whole = made.get(id), known.get(id, _ANY)
        if part and part.name in ("OpIAdd", "OpUDiv", "OpShiftRightLogical"):
            return _interval(part, {operand: unsigned(operand) for operand in part.words[2:]})
        return whole if whole == _ANY else (max(whole[0], 0), max(whole[1], 0))

    return (0, unsigned(capped.words[4])[1]) if known.get(capped.words[5]) == (UNBOUNDED, UNBOUNDED) else None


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
