"""Static use: which module-scope variables a function can reach."""

from __future__ import annotations

from collections.abc import Iterable

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import VARIABLES, Declarations
from spvkit.spirv.grammar import find_extended
from spvkit.spirv.operands import EXTENDED, ID_KINDS, UNEXPLAINED, decode_tail, shape

# Besides functions, these can name a variable: an initializer, or a constant made of addresses.
_CARRIERS = (*VARIABLES, "OpSpecConstantOp", "OpConstantComposite", "OpSpecConstantComposite")


class Usage:
    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._nodes = {op.words[1] for op in declarations.all(*_CARRIERS)} | declarations.functions.keys()
        self._edges: dict[int, set[int]] = {}
        self.steps = 0
        """The references followed so far, for the caller to hold to a limit."""

    def reached_from(self, roots: Iterable[int]) -> set[int]:
        reached = self._nodes.intersection(roots)
        pending = list(reached)
        while pending:
            references = self._references(pending.pop())
            self.steps += len(references)
            pending += references - reached
            reached |= references
        return reached

    def _references(self, id: int) -> set[int]:
        if id not in self._edges:
            function = self._declarations.functions.get(id)
            ops = function.ops if function else [self._declarations.definitions[id]]
            # Most instructions hold no such word; only the rest are decoded, to tell ids from literals.
            suspects = [op for op in ops if not self._nodes.isdisjoint(op.words)]
            self._edges[id] = self._nodes.intersection(word for op in suspects for word in self._ids(op))
        return self._edges[id]

    def _ids(self, op: Op) -> Iterable[int]:
        if op.name == "OpSwitch":
            return op.words[:1]
        if op.name in EXTENDED:
            return self._extended_ids(op)
        leading = shape(op.opcode).ids
        if len(op.words) <= leading:
            return op.words
        tail = decode_tail(op.opcode, op.words[leading:])
        return [
            *op.words[:leading],
            *(word for kind, words in tail if kind in ID_KINDS or kind in UNEXPLAINED for word in words),
        ]

    def _extended_ids(self, op: Op) -> Iterable[int]:
        set_name, number, operands = self._declarations.imports.get(op.words[2], ""), op.words[3], op.words[4:]
        if "DebugInfo" in set_name:
            return ()
        grammar = find_extended(set_name)
        known = grammar.by_opcode.get(number) if grammar else None
        literals = {at for at, operand in enumerate(known.operands if known else ()) if operand.kind != "IdRef"}
        return [word for at, word in enumerate(operands) if at not in literals]
