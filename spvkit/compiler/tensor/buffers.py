"""Gives each stored tensor of a region a slot: writes happen in place where that is safe, and temporaries share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from spvkit.compiler.tensor.fusion import Group
from spvkit.ir.affine import variable
from spvkit.ir.core import Op, Value
from spvkit.ir.lengths import maximum, nonempty, surely, typical
from spvkit.tensor.indexed_ops import SCATTER
from spvkit.tensor.opaque_ops import LAUNCHES, base_of, history, inputs_of
from spvkit.tensor.primitives import UPDATE, layout_of, tensor_of

_MOST_FOR_OVERLAP = 1 << 16
"""In bytes. A tensor this small takes a new slot rather than one for which its kernel would have to wait."""


class Copy(NamedTuple):
    source: Value
    target: Value


class Opaque(NamedTuple):
    op: Op
    stand_ins: dict[Value, Value]
    """Copies of the inputs that it cannot use where they lie."""


def nbytes(tensor: Value) -> int:
    return tensor_of(tensor).size * tensor.dtype.itemsize


class BufferPlan:
    """`written` has the last value of each input that the region writes, which must end up in the input's slot.

    The `displaced` inputs do not start their binding, which only generated kernels allow for.
    """

    def __init__(
        self,
        runs: Sequence[Group | Op],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        written: Mapping[Value, Value],
        displaced: Collection[Value] = (),
    ) -> None:
        self.slots = {tensor: slot for slot, tensor in enumerate(inputs)}
        self.sizes: list[int] = []
        """Of the slots after the inputs."""
        self.runs: list[Group | Opaque | Copy] = []
        """In order, with the copies that are needed."""
        self._inputs = len(inputs)
        self._outputs = set(outputs)
        self._displaced = {self.slots[tensor] for tensor in displaced}
        self._free: list[int] = []
        self._in_use: set[int] = set()
        """The slots of the runs since the last that had to wait for another. A GPU may run those together."""
        reads = {run: _reads(run) for run in runs}
        self._last_reader = {tensor: run for run in runs for tensor in reads[run]}
        self._becomes_input = {tensor for last in written.values() for tensor in history(last)}
        self._next = {base: made for run in runs for made in _made(run) if (base := base_of(made))}
        kept = {*outputs, *written.values()}
        written_now: set[int] = set()
        for run in runs:
            if any(self.slots[tensor] in written_now for tensor in reads[run]):
                written_now, self._in_use = set(), set()
            spare = self._group(run) if isinstance(run, Group) else self._opaque(run, reads[run])
            tensors = [*reads[run], *_made(run), *spare]
            written_now.update(self.slots[tensor] for tensor in _made(run))
            self._in_use.update(self.slots[tensor] for tensor in tensors)
            alive = {self.slots[t] for t in tensors if t in kept or self._last_reader.get(t, run) is not run}
            self._free += sorted({self.slots[t] for t in tensors if self.slots[t] >= self._inputs} - alive)
        self.runs += [Copy(last, first) for first, last in written.items() if self.slots[last] != self.slots[first]]

    def _group(self, group: Group) -> list[Value]:
        root, base = group.root, base_of(group.root)
        if base and self._may_replace(group, base, root) and _reads_only_its_own(group, base):
            self.slots[root] = self.slots[base]
        else:
            self._take(root)
            if base and (not surely(tensor_of(base).size, group.size) or group.rooted_in(SCATTER)):
                self._copy(base, root)
        if group.size:
            self.runs.append(group)
        return []

    def _opaque(self, op: Op, inputs: list[Value]) -> list[Value]:
        """Gives the tensors that it made up."""
        stand_ins: dict[Value, Value] = {}
        for tensor in inputs:
            if self.slots[tensor] in self._displaced and self._is_only_read(op, tensor):
                self._take(stand_ins.setdefault(tensor, Value(tensor.type)))
                self._copy(tensor, stand_ins[tensor])
        for result in op.results:
            base = base_of(result)
            is_free = base and op.operands.count(base) == 1 and self.slots[base] not in self._displaced
            if base and is_free and self._may_replace(op, base, result):
                self.slots[result] = self.slots[base]
            else:
                self._take(result)
                if base:
                    self._copy(base, result)
        self.runs.append(Opaque(op, stand_ins))
        return list(stand_ins.values())

    @staticmethod
    def _is_only_read(op: Op, tensor: Value) -> bool:
        writes = op.attributes["writes"] if op.definition in LAUNCHES else ()
        return not writes or any(operand is tensor and at not in writes for at, operand in enumerate(op.operands))

    def _may_replace(self, run: Group | Op, base: Value, result: Value) -> bool:
        if self._last_reader[base] is not run or base in self._outputs:
            return False
        if base in self._becomes_input and result not in self._becomes_input:
            return False
        return self.slots[base] >= self._inputs or (result in self._becomes_input and result not in self._outputs)

    def _copy(self, source: Value, target: Value) -> None:
        if nbytes(source):
            self.runs.append(Copy(source, target))

    def _take(self, tensor: Value) -> None:
        """A result outlives the call, so it, and what it may take over, gets a slot of exactly its size."""
        size, chain = nbytes(tensor), [tensor]
        while chain[-1] in self._next:
            chain.append(self._next[chain[-1]])
        usable = [slot for slot in self._free if slot not in self._in_use or typical(size) > _MOST_FOR_OVERLAP]
        if usable and self._outputs.isdisjoint(chain):
            slot = min(usable, key=lambda free: abs(typical(self.sizes[free - self._inputs]) - typical(size)))
            self._free.remove(slot)
            self.sizes[slot - self._inputs] = maximum(size, self.sizes[slot - self._inputs])
        else:
            slot = self._inputs + len(self.sizes)
            self.sizes.append(size)
        self.slots[tensor] = slot


def _made(run: Group | Op) -> Sequence[Value]:
    return [run.root] if isinstance(run, Group) else run.results


def _reads(run: Group | Op) -> list[Value]:
    return [*run.loads, *filter(None, [base_of(run.root)])] if isinstance(run, Group) else inputs_of(run)


def _reads_only_its_own(group: Group, base: Value) -> bool:
    """An invocation may read the old value only where it alone writes the new one."""
    if base not in group.loads:
        return True
    update = group.rooted_in(UPDATE)
    if not update or group.contraction or group.reductions:
        return False
    with nonempty([group.size]):
        return group.loads[base] == {layout_of(update.attributes).address(variable(0, 0, group.size - 1))}
