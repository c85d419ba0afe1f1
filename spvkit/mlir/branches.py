"""Turns a reducible graph of blocks into nested `scf.if` and `scf.while`.

A variable holds the number of the block to run next, and one more holds each block argument. A block's code is followed
by that of the blocks which it dominates, each under a test of that number, so its values stay visible to them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from spvkit.base import dtypes
from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.mlir.attributes import IntegerPredicate
from spvkit.mlir.ir import Block, Op, Refusal, Type, Value, scalar_type, split

MAX_DEPTH = 200
_NEXT = "next"
_BOOL, _NUMBER = scalar_type(dtypes.bool), scalar_type(dtypes.int32)
_State: TypeAlias = dict[Hashable, Value]
"""By `_NEXT`; by ("argument", value); by ("result", position); and by a value that is used after its loop."""


def structured(blocks: Sequence[Block], location: Location) -> Block:
    if len(blocks) == 1 and not any(op.successors for op in blocks[0].ops):
        return blocks[0]
    if not all(block.end for block in blocks):
        raise Refusal("has a block that does not end in a branch or a return")
    return _Graph(blocks[0], location).structured()


def _successors(block: Block) -> list[Block]:
    return block.ops[-1].successors


def _reverse_postorder(entry: Block) -> list[Block]:
    order, seen, stack = [], {entry}, [(entry, iter(_successors(entry)))]
    while stack:
        if successor := next((block for block in stack[-1][1] if block not in seen), None):
            seen.add(successor)
            stack.append((successor, iter(_successors(successor))))
        else:
            order.append(stack.pop()[0])
    return order[::-1]


class _Graph:
    def __init__(self, entry: Block, location: Location) -> None:
        self.location = location
        self.order = _reverse_postorder(entry)
        self.numbers = {block: number for number, block in enumerate(self.order)}
        self.sources: dict[Block, list[Block]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in _successors(block):
                self.sources[successor].append(block)
        # Back edges do not change who dominates whom, if the graph is reducible.
        self.dominators = {entry: [entry]}
        for block in self.order[1:]:
            first, *others = (self.dominators[source] for source in self.sources[block] if source in self.dominators)
            self.dominators[block] = [*(above for above in first if all(above in other for other in others)), block]
            if len(self.dominators[block]) > MAX_DEPTH:
                raise CompileError(f"branches are nested more than {MAX_DEPTH} deep", block.ops[-1].location)
        self.loops = {block: members for block in self.order if (members := self._loop_of(block))}
        self.renamed: dict[Value, Value] = {}

    def _loop_of(self, header: Block) -> set[Block]:
        stack = [source for source in self.sources[header] if self.numbers[source] >= self.numbers[header]]
        if stray := next((source for source in stack if header not in self.dominators[source]), None):
            end = stray.ops[-1]
            raise CompileError(f"{end.name} closes a loop with two entries, which is irreducible", end.location)
        members = {header} if stack else set()
        while stack:
            if (block := stack.pop()) not in members:
                members.add(block)
                stack += self.sources[block]
        return members

    def _place(self, block: Block) -> tuple[Block, bool]:
        """The block after which it is put, and whether that is after the whole loop which that block heads."""
        dominator = self.dominators[block][-2]
        left = [head for head, members in self.loops.items() if dominator in members and block not in members]
        return (left[0], True) if left else (dominator, False)

    def structured(self) -> Block:
        self.followers: dict[tuple[Block, bool], list[Block]] = defaultdict(list)
        for block in self.order[1:]:
            self.followers[self._place(block)].append(block)
        self.users: dict[Value, set[Block]] = defaultdict(set)
        for block in self.order:
            for value in (value for op in block.walk() for value in op.operands):
                self.users[value].add(block)
        out, state = Block(self.order[0].arguments), _State()
        state.update({("argument", value): value for value in out.arguments})
        self._block(self.order[0], out, state)
        returns = [block.ops[-1] for block in self.order if not _successors(block)]
        if end := next((op for op in returns if op.name != "ub.unreachable"), None):
            self._add(out, end.name, [state["result", position] for position in range(len(end.operands))], [])
        return out

    def _add(self, out: Block, name: str, operands: Sequence[Value], types: Sequence[Type], **more: Any) -> list[Value]:
        return out.add(name, operands, types, self.location, **more)

    def _number(self, out: Block, number: int, type: Type = _NUMBER) -> Value:
        return self._add(out, "arith.constant", [], [type], value=number)[0]

    def _equals(self, out: Block, value: Value, number: int) -> Value:
        operands = value, self._number(out, number, value.type)
        return self._add(out, "arith.cmpi", operands, [_BOOL], predicate=IntegerPredicate.eq)[0]

    def _or_poison(self, out: Block, state: _State, key: Hashable, type: Type) -> Value:
        return state.get(key) or self._add(out, "ub.poison", [], [type])[0]

    def _block(self, block: Block, out: Block, state: _State) -> None:
        if block in self.loops:
            self._loop(block, out, state)
            self._followers(block, True, out, state)
        else:
            self._code(block, out, state)

    def _code(self, block: Block, out: Block, state: _State) -> None:
        self.renamed.update({value: state.pop(("argument", value)) for value in block.arguments})
        for op in block.walk():
            op.operands = [self.renamed.get(value, value) for value in op.operands]
        out.ops += block.body
        loops = [members for members in self.loops.values() if block in members]
        for value in (*block.arguments, *(result for op in block.body for result in op.results)):
            if not all(self.users[value] <= members for members in loops):
                state[value] = self.renamed.get(value, value)
        self._leave(block.ops[-1], out, state)
        self._followers(block, False, out, state)

    def _leave(self, end: Op, out: Block, state: _State) -> None:
        if not end.successors:
            out.ops += [end] * (end.name == "ub.unreachable")
            state.update({("result", position): value for position, value in enumerate(end.operands)})
            state[_NEXT] = self._number(out, -1)
            return
        written: _State = {}
        for condition, target, values in self._edges(end, out):
            if [value.type for value in values] != [value.type for value in target.arguments]:
                raise CompileError(f"{end.name} passes values that do not fit its successor", end.location)
            keys = [_NEXT, *(("argument", value) for value in target.arguments)]
            for key, value in zip(keys, (self._number(out, self.numbers[target]), *values), strict=True):
                if condition and key in written:
                    value = self._add(out, "arith.select", [condition, value, written[key]], [value.type])[0]
                written[key] = value
        state.update(written)

    def _edges(self, end: Op, out: Block) -> list[tuple[Value | None, Block, list[Value]]]:
        """The edge that is taken if no other is, then the others with their conditions."""
        if end.name == "cf.br":
            return [(None, end.successors[0], end.operands)]
        (flag,), first, rest = split(end.operands, end.segments)
        if end.name == "cf.cond_br":
            return [(None, end.successors[1], rest), (flag, end.successors[0], first)]
        groups = split(rest, end["case_operand_segments"])
        cases = zip(end.get("case_values", ()), end.successors[1:], groups, strict=True)
        return [(None, end.successors[0], first), *((self._equals(out, flag, n), to, own) for n, to, own in cases)]

    def _followers(self, block: Block, after_loop: bool, out: Block, state: _State) -> None:
        for follower in self.followers[block, after_loop]:
            if self._is_certain(follower, block, after_loop):
                self._block(follower, out, state)
            else:
                self._guarded(follower, out, state)

    def _is_certain(self, follower: Block, block: Block, after_loop: bool) -> bool:
        """Whether every way on from the block, or from its loop, passes through the follower."""
        if not after_loop and self.sources[follower] == [block]:
            return len(_successors(block)) == 1
        stack, seen = [block], {block, follower}
        while stack:
            if not (successors := _successors(stack.pop())):
                return False
            for successor in successors:
                is_back_edge = successor in self.dominators[block] and not (after_loop and successor is block)
                if is_back_edge or block not in self.dominators[successor]:
                    return False
                stack += [successor] * (successor not in seen)
                seen.add(successor)
        return True

    def _nested(self, state: _State, fill: Callable[[Block, _State], None]) -> tuple[Block, _State]:
        """A new block, and the variables that it changes."""
        fill(inner := Block([]), after := dict(state))
        return inner, {key: value for key, value in after.items() if value is not state.get(key)}

    def _guarded(self, block: Block, out: Block, state: _State) -> None:
        condition = self._equals(out, state[_NEXT], self.numbers[block])
        then, changed = self._nested(state, lambda inner, after: self._block(block, inner, after))
        self._add(then, "scf.yield", list(changed.values()), [])
        otherwise, types = Block([]), [value.type for value in changed.values()]
        kept = [self._or_poison(otherwise, state, *pair) for pair in zip(changed, types, strict=True)]
        self._add(otherwise, "scf.yield", kept, [])
        state.update(zip(changed, self._add(out, "scf.if", [condition], types, regions=[then, otherwise]), strict=True))
        for value in block.arguments:
            state.pop(("argument", value), None)

    def _loop(self, header: Block, out: Block, state: _State) -> None:
        # A variable that the loop sets holds nothing of use before the loop, unless it is an argument of the header.
        inside: _State = {("argument", value): Value(value.type) for value in header.arguments}
        body, changed = self._nested(inside, lambda inner, after: self._code(header, inner, after))
        carried: _State = {_NEXT: changed[_NEXT], **inside, **changed}
        types = [value.type for value in carried.values()]
        body.arguments = [inside.get(key) or Value(value.type) for key, value in carried.items()]
        self._add(body, "scf.yield", list(carried.values()), [])
        test = Block([Value(type) for type in types])
        goes_on = self._equals(test, test.arguments[0], self.numbers[header])
        self._add(test, "scf.condition", [goes_on, *test.arguments], [])
        first = [self._or_poison(out, state, *pair) for pair in zip(carried, types, strict=True)]
        state.update(zip(carried, self._add(out, "scf.while", first, types, regions=[test, body]), strict=True))
        for value in header.arguments:
            del state["argument", value]
        self.renamed.update({key: state[key] for key in carried if isinstance(key, Value)})
