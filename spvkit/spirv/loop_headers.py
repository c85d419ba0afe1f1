"""Gives a loop a header that is not also the merge block of the construct before it.

SPIR-V lets one block be both, and clspv emits that, but SwiftShader's compiler then stops the process.
"""

from __future__ import annotations

from collections.abc import Iterator

from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.grammar import core
from spvkit.spirv.operands import shape

_MERGES = ("OpLoopMerge", "OpSelectionMerge")


def separate_loop_headers(module: Binary) -> Binary:
    """The module must be valid. A new block before each such header takes over as the merge block."""
    shared = {op.words[0] for op in module.ops if op.name in _MERGES}
    blocks = _Blocks(module)
    for label, ops in blocks.by_label.items():
        if label in shared and (loop := next((op for op in ops if op.name == "OpLoopMerge"), None)):
            blocks.split(label, loop)
    return module._replace(header=module.header._replace(bound=blocks.bound), ops=list(blocks.ops()))


class _Blocks:
    def __init__(self, module: Binary) -> None:
        self.bound = module.header.bound
        self.by_label: dict[int, list[Op]] = {0: []}
        """Each with all that stands before the next label; 0 has what is before the first."""
        current = self.by_label[0]
        for op in module.ops:
            if op.name == "OpLabel":
                current = self.by_label[op.words[0]] = []
            current.append(op)
        self._wide = _wide_integers(module.ops)
        self._before: dict[int, list[Op]] = {}
        self._mentions: dict[int, list[tuple[int, int, int]]] = {}
        """For each label: the block, instruction and operand of every branch or merge that names it."""
        self._successors: dict[int, list[int]] = {label: [] for label in self.by_label}
        for label, ops in self.by_label.items():
            for row, op in enumerate(ops):
                for column in self._label_operands(op):
                    self._mentions.setdefault(op.words[column], []).append((label, row, column))
                    if op.name not in _MERGES:
                        self._successors[label].append(op.words[column])

    def ops(self) -> Iterator[Op]:
        for label, ops in self.by_label.items():
            yield from self._before.get(label, ())
            yield from ops

    def split(self, header: int, loop: Op) -> None:
        entry, inside = self._new_id(), self._continue_construct(header, loop)
        for label, row, column in self._mentions[header]:
            op = self.by_label[label][row]
            if label not in inside or op.name in _MERGES:
                self.by_label[label][row] = op._replace(words=(*op.words[:column], entry, *op.words[column + 1 :]))
        added = [_op("OpLabel", entry)]
        for row, op in enumerate(self.by_label[header]):
            if op.name == "OpPhi":
                pairs = list(zip(op.words[2::2], op.words[3::2], strict=True))
                forward = [word for pair in pairs if pair[1] not in inside for word in pair]
                back = [word for pair in pairs if pair[1] in inside for word in pair]
                added.append(_op("OpPhi", op.words[0], initial := self._new_id(), *forward))
                self.by_label[header][row] = _op("OpPhi", *op.words[:2], initial, entry, *back)
        self._before[header] = [*added, _op("OpBranch", header)]

    def _continue_construct(self, header: int, loop: Op) -> set[int]:
        """The back edge starts in one of these blocks, and no other edge to the header does."""
        merge, start = loop.words[:2]
        found, waiting = {start}, [start]
        while waiting:
            fresh = set(self._successors[waiting.pop()]) - found - {header, merge}
            found |= fresh
            waiting += fresh
        return found

    def _label_operands(self, op: Op) -> range:
        match op.name:
            case "OpBranch" | "OpLoopMerge" | "OpSelectionMerge":
                return range(1)
            case "OpBranchConditional":
                return range(1, 3)
            case "OpSwitch":
                return range(1, len(op.words), 3 if op.words[0] in self._wide else 2)
        return range(0)

    def _new_id(self) -> int:
        self.bound += 1
        return self.bound - 1


def _wide_integers(ops: list[Op]) -> set[int]:
    """A switch on one of these values has cases of two words."""
    types = {op.words[0] for op in ops if op.name == "OpTypeInt" and op.words[1] > 32}
    return {op.words[1] for op in ops if shape(op.opcode).result == 1 and op.words[0] in types}


def _op(name: str, *words: int) -> Op:
    return Op(name, core().instructions[name].opcode, words, 0)
