"""Neighbouring accesses become wide ones when, and only when, that changes nothing."""

import random
from collections import Counter

import numpy as np
import pytest

from spvkit.compiler.simplify import simplify
from spvkit.compiler.widen import widen_accesses
from spvkit.interpreter.machine import Machine
from spvkit.ir.parser import parse_function
from spvkit.ir.verifier import verify

HEAD = """func f [workgroup_size = (1, 1, 1)] (%a: buffer<int32>, %b: buffer<int32>, %n: int32, %m: int32) {
    %four_n: int32 = multiply(%n, 4:int32) %four_m: int32 = multiply(%m, 4:int32) %two_n: int32 = multiply(%n, 2:int32)
"""


def loads(memory="%a", base="%four_n", offsets=range(4)):
    return [("load", memory, base, offset) for offset in offsets]


def stores(memory="%b", base="%four_n", offsets=range(4)):
    return [("store", memory, base, offset) for offset in offsets]


def widened(steps):
    """The ops left. Results are compared with the two buffers apart and as one, and with bases equal and not."""
    lines = ["%v0: int32 = add(%n, 100:int32)"]
    for k, step in enumerate(steps, 1):
        given = f"{k}:int32"
        if isinstance(step, str):
            lines.append(step)
        else:
            kind, memory, base, offset = step
            lines.append(f"%p{k}: int32 = add({base}, {offset}:int32)")
            if kind == "load":
                lines.append(f"{(given := f'%x{k}')}: int32 = load({memory}, %p{k})")
            else:
                lines.append(f"store({memory}, %p{k}, %v{k - 1})")
        lines.append(f"%t{k}: int32 = multiply(%v{k - 1}, 31:int32) %v{k}: int32 = bitwise_xor(%t{k}, {given})")
    before = parse_function(HEAD + "\n".join(lines) + f" barrier() store(%b, 31:int32, %v{len(steps)}) }}")
    after = widen_accesses(simplify(before))
    verify(after)
    a = np.arange(32, dtype=np.int32)
    for arguments in ([a, -a, 1, 2], [a, a, 1, 1], [a, a, 2, 1], [a, a, 1, 2]):
        np.testing.assert_equal(*(Machine(function, (1, 1, 1)).run(arguments) for function in (before, after)))
    return Counter(op.definition.name for op in after.body.walk())


@pytest.mark.parametrize(
    ("steps", "wide_loads", "wide_stores"),
    [
        (loads() + stores(), 1, 1),
        (loads(offsets=(7, 1, 4, 2, 6, 0, 3, 5, 1)) + stores(offsets=(3, 0, 1, 0, 2)), 2, 1),
        (loads(base="0:int32", offsets=range(3, 9)) + stores(offsets=range(-4, 0)), 1, 1),
        (loads(offsets=(0, 1)) + loads("%b") + loads(offsets=(2, 3)), 2, 0),
        (loads(offsets=range(3)) + stores(offsets=range(1, 5)), 0, 0),
        (loads(base="%two_n") + stores(base="%n"), 0, 0),
        (loads(offsets=(0, 1)) + stores(offsets=[2]) + loads(offsets=(2, 3)), 0, 0),
        (stores(offsets=(0, 1)) + loads(offsets=[0]) + stores(offsets=(2, 3)), 0, 0),
        (stores(offsets=(0, 1)) + stores(base="%four_m", offsets=[0]) + stores(offsets=(2, 3)), 0, 0),
        ([*loads(offsets=(0, 1)), "barrier()", *loads(offsets=(2, 3))], 0, 0),
    ],
)
def test_what_is_widened(steps, wide_loads, wide_stores):
    found = widened(steps)
    assert (found["load_wide"], found["store_wide"]) == (wide_loads, wide_stores)


def test_random_accesses_keep_their_meaning():
    chance, total = random.Random(0), Counter()
    others = [
        "barrier()",
        '%old{k}: int32 = atomic(%a, 5:int32, 7:int32) [kind = "add"]',
        "for(%n) body (%turn: int32) {{ store(%b, 6:int32, %turn) }}",
    ]
    for _ in range(150):
        steps = []
        for k in range(4):
            place = chance.choice(("%a", "%b")), chance.choice(("%four_n", "%four_m", "%two_n", "4:int32"))
            run = chance.choice((loads, stores))(*place, chance.sample(range(5), chance.choice((4, 5))))
            at = chance.choice((len(steps), chance.randint(0, len(steps))))
            steps[at:at] = run + [chance.choice(others).format(k=k)] * (chance.random() < 0.2)
        total += widened(steps)
    assert min(total["load_wide"], total["store_wide"]) > 50
