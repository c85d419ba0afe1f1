"""Gives each stored tensor a buffer slot: updates happen in place where that is safe, and temporaries share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from spvkit.compiler.tensor.fusion import Group
from spvkit.ir.affine import variable
from spvkit.ir.core import Value
from spvkit.tensor.primitives import UPDATE, layout_of, tensor_of


def nbytes(tensor: Value) -> int:
    return tensor_of(tensor).size * tensor.dtype.itemsize


class BufferPlan:
    """`written` has the last value of each input that the function writes, which must end up in the input's slot."""

    def __init__(
        self, groups: Sequence[Group], inputs: Sequence[Value], outputs: Sequence[Value], written: Mapping[Value, Value]
    ) -> None:
        self.slots = {tensor: slot for slot, tensor in enumerate(inputs)}
        self.sizes: list[int] = []
        """Of the slots after the inputs."""
        self.runs: list[Group | tuple[Value, Value]] = []
        """The kernels in order, with the copies that are needed, each as its source and its target."""
        self._inputs = len(inputs)
        self._outputs = set(outputs)
        self._free: list[int] = []
        self._last_reader = {tensor: group for group in groups for tensor in _reads(group)}
        self._leads_to_input = {tensor for last in written.values() for tensor in _history(last)}
        kept = {*outputs, *written.values()}
        for group in groups:
            self._run(group)
            done = {self.slots[t] for t in _reads(group) if self._last_reader[t] is group and t not in kept}
            self._free += sorted(slot for slot in done if slot >= self._inputs and slot != self.slots[group.root])
        self.runs += [(last, first) for first, last in written.items() if self.slots[last] != self.slots[first]]

    def _run(self, group: Group) -> None:
        root, base = group.root, _base(group.root)
        if base and self._can_overwrite(group, base):
            self.slots[root] = self.slots[base]
        else:
            self.slots[root] = self._take(nbytes(root), shared=not self._outputs.intersection(self._future(root)))
            if base and group.size < tensor_of(base).size:
                self.runs.append((base, root))
        if group.size:
            self.runs.append(group)

    def _future(self, tensor: Value) -> list[Value]:
        """The tensor, and the updates that may take over its slot."""
        chain = [tensor]
        while (reader := self._last_reader.get(chain[-1])) and _base(reader.root) is chain[-1]:
            chain.append(reader.root)
        return chain

    def _can_overwrite(self, update: Group, base: Value) -> bool:
        assert update.root.op
        if self._last_reader[base] is not update or base in self._outputs:
            return False
        if base in self._leads_to_input and update.root not in self._leads_to_input:
            return False
        if self.slots[base] < self._inputs and (
            update.root not in self._leads_to_input or update.root in self._outputs
        ):
            return False
        # An invocation may read the old value only where it alone writes the new one.
        own = layout_of(update.root.op.attributes).address(variable(0, 0, update.size - 1))
        is_elementwise = not update.contraction and not update.reductions
        return base not in update.loads or (is_elementwise and update.loads[base] == {own})

    def _take(self, size: int, shared: bool) -> int:
        """A result outlives the call, so it gets a slot of exactly its size."""
        if shared and self._free:
            slot = min(self._free, key=lambda free: abs(self.sizes[free - self._inputs] - size))
            self._free.remove(slot)
            self.sizes[slot - self._inputs] = max(size, self.sizes[slot - self._inputs])
            return slot
        self.sizes.append(size)
        return self._inputs + len(self.sizes) - 1


def _base(tensor: Value) -> Value | None:
    return tensor.op.operands[0] if tensor.op and tensor.op.definition is UPDATE else None


def _reads(group: Group) -> list[Value]:
    base = _base(group.root)
    return [*group.loads, *([base] if base else [])]


def _history(last: Value) -> list[Value]:
    chain = [last]
    while base := _base(chain[-1]):
        chain.append(base)
    return chain
