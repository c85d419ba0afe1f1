"""Runs regions: branches, loops, and the ops whose definition gives their meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from spvkit.base.errors import KernelError
from spvkit.interpreter.endless import deciding_values
from spvkit.interpreter.frames import Frame, bits, pick
from spvkit.interpreter.invocations import Array, Invocations
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.meanings import meaning
from spvkit.ir.opdef import Effect, OpDef

MAX_ITERATIONS = 30_000
"""Of one while loop. All loops together, most of which are sure to end, may take _ALL_LOOPS times as many."""
_ALL_LOOPS = 10
_TURN_OF_SUSPICION = 64


class Control:
    """An op with no NumPy meaning has a method, `on_` and its name, which gives the list of its results."""

    def __init__(self, invocations: Invocations, max_turns: int) -> None:
        self.invocations = invocations
        self.max_turns = max_turns
        self.batch = range(0)
        """The numbers of the running invocations."""
        self.turns = 0
        """Of all loops so far. Of two branches that run side by side, only the longer counts."""

    @classmethod
    def can_run(cls, definition: OpDef) -> bool:
        return definition.numpy is not None or hasattr(cls, _method(definition))

    def region(self, region: Region, frame: Frame, arguments: Sequence[Any] = ()) -> list[Any]:
        frame.update(zip(region.arguments, arguments, strict=True))
        held = frame.__getitem__
        for op in region.ops:
            definition = op.definition
            if definition.numpy is None:
                frame.update(zip(op.results, getattr(self, _method(definition))(op, frame), strict=True))
                continue
            if definition.effect is Effect.PARTIAL and not held(op.operands[-1]).all():
                lane = frame.lanes(op.operands[-1]).astype(bool).argmin()
                raise self.fault(op, frame.numbers[lane], f"gives 0 to {definition.name}, which is undefined for it")
            function = meaning(definition, (op.operands or op.results)[0].dtype, op.results[0].dtype)
            frame[op.results[0]] = function(*map(held, op.operands), **op.attributes)
        return list(map(held, region.yields))

    def fault(self, op: Op, number: int, what: str) -> KernelError:
        return KernelError(f"{self.invocations.name(int(number))} {what}", op.location)

    def on_if(self, op: Op, frame: Frame) -> list[Any]:
        condition = frame[op.operands[0]]
        taken = np.count_nonzero(condition)
        if taken in (0, condition.size):
            return self.region(op.regions[not taken], frame)
        results = list(map(frame.blank, op.results))
        before = most = self.turns
        for region, takes in zip(op.regions, (condition, ~condition), strict=True):
            if region.ops or region.yields:
                chosen, self.turns = np.flatnonzero(takes), before
                for result, part in zip(results, self.region(region, frame.part(chosen, op)), strict=True):
                    result[chosen] = part
                most = max(most, self.turns)
        self.turns = most
        return results

    def on_for(self, op: Op, frame: Frame) -> list[Any]:
        def test(inner: Frame, turn: int, carried: list[Any]) -> Array:
            return inner[op.operands[0]] > turn

        def body(inner: Frame, turn: int, carried: list[Any]) -> list[Any]:
            return self.region(op.regions[0], inner, [np.int32(turn), *carried])

        return self._loop(op, frame, op.operands[1:], test, body)

    def on_while(self, op: Op, frame: Frame) -> list[Any]:
        def test(inner: Frame, turn: int, carried: list[Any]) -> Array:
            return self.region(op.regions[0], inner, carried)[0]

        def body(inner: Frame, turn: int, carried: list[Any]) -> list[Any]:
            if turn >= self.max_turns:
                raise self._too_long(op, inner, f"{turn:,} turns")
            following = self.region(op.regions[1], inner, carried)
            if turn >= _TURN_OF_SUSPICION and turn.bit_count() == 1:
                self._require_progress(op, inner, carried, following)
            return following

        return self._loop(op, frame, op.operands, test, body)

    def _loop(
        self,
        op: Op,
        frame: Frame,
        initial: Sequence[Value],
        test: Callable[[Frame, int, list[Any]], Array],
        body: Callable[[Frame, int, list[Any]], list[Any]],
    ) -> list[Any]:
        inner, carried = frame, [frame[value] for value in initial]
        results: list[Any] = []
        for turn in count():
            stays = test(inner, turn, carried)
            if not (stays.all() if stays.ndim else stays):
                if inner is frame and not stays.any():
                    return carried
                if inner is frame:
                    results, places = list(map(frame.blank, op.results)), np.arange(len(frame.numbers))
                stays = np.broadcast_to(stays, places.shape)
                leaving, staying = np.flatnonzero(~stays), np.flatnonzero(stays)
                for result, held, value in zip(results, carried, initial, strict=True):
                    result[places[leaving]] = pick(held, value.type, leaving)
                if not len(staying):
                    break
                carried = [pick(held, value.type, staying) for held, value in zip(carried, initial, strict=True)]
                places = places[staying]
                inner = frame.part(places, op)
            if self.turns >= _ALL_LOOPS * self.max_turns:
                raise self._too_long(op, inner, f"{self.turns:,} turns of all its loops")
            self.turns += 1
            carried = body(inner, turn, carried)
        return results

    def _too_long(self, op: Op, frame: Frame, taken: str) -> KernelError:
        advice = "if it does end, pass a larger max_turns"
        return self.fault(op, frame.numbers[0], f"is still in this loop after {taken}; {advice}")

    def _require_progress(self, op: Op, frame: Frame, before: list[Any], after: list[Any]) -> None:
        if (deciding := deciding_values(op)) is None:
            return
        stuck = np.ones(len(frame.numbers), bool)
        for position in deciding:
            stuck &= bits(before[position]) == bits(after[position])
        if stuck.any():
            problem = "never leaves this loop: nothing that its condition depends on changes"
            raise self.fault(op, frame.numbers[stuck.argmax()], problem)


def _method(definition: OpDef) -> str:
    return "on_" + definition.name
