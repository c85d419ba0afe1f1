"""A plan as `print(program)` shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from spvkit.compiler.tensor.plan import Branch, Flow, Plan


def plan_text(title: str, plan: Plan, kernels: Sequence[str]) -> str:
    names = [input.name for input in plan.inputs] + [f"temporary{at}" for at in range(len(plan.buffers))]
    for position, slot in enumerate(plan.outputs):
        names[slot] = f"result{position}"

    def lines(flow: Flow, indent: str) -> Iterator[str]:
        for item in flow:
            if isinstance(item, int):
                step, head = plan.steps[item], f"{indent}{item}: "
                yield f"{head}{kernels[step.kernel]}({', '.join(names[slot] for slot in step.slots)})"
                groups = " x ".join(map(str, step.groups))
                yield f"{indent}   {groups} groups, {step.operations:,} operations, {step.traffic:,} bytes"
                if step.lines:
                    yield f"{indent}   from {', '.join(f'{PurePath(at.file).name}:{at.line}' for at in step.lines)}"
            elif isinstance(item, Branch):
                yield from (f"{indent}if {names[item.truth]}:", *lines(item.then, indent + "  "))
                yield from (f"{indent}else:", *lines(item.otherwise, indent + "  "))
            else:
                yield from (f"{indent}loop:", *lines(item.test, indent + "  "))
                yield from (f"{indent}  leave unless {names[item.truth]}", *lines(item.body, indent + "  "))
                yield from (f"{indent}  swap {names[a]} and {names[b]}" for a, b in item.swaps)

    temporary = sum(plan.buffers) - sum(plan.buffers[slot - len(plan.inputs)] for slot in plan.outputs)
    count = len(plan.steps)
    heading = f"{title}: {count} dispatch{'es' * (count != 1)}, {temporary:,} bytes of temporaries"
    return "\n".join([heading, *lines(plan.flow or tuple(range(count)), "  ")])
