"""Custom syntax of loops, branches and scripts."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import i1

from spvkit.mlir.attributes import AffineMap
from spvkit.mlir.reading.draft import INDEX, Draft, syntax
from spvkit.mlir.reading.literals import affine_map


def _carried(draft: Draft, keyword: str) -> list[Any]:
    arguments, operands = draft.assignments() if draft.has(keyword) else ([], [])
    draft.groups.append(operands)
    draft.read("(? -> r ?)")
    return arguments


@syntax("scf.for")
def _for(draft: Draft) -> None:
    draft.read("(? unsigned!unsignedCmp ?)")
    counter = draft.argument()
    draft.read("= % to % step %")
    carried = _carried(draft, "iter_args")
    type = draft.parser.parse_type() if draft.has(":") else INDEX
    draft.body([counter, *carried], [type, *draft.results])
    draft.read("{}")


@syntax("scf.while")
def _while(draft: Draft) -> None:
    arguments, operands = draft.assignments() if draft.sees("(") else ([], [])
    draft.groups.append(operands)
    draft.read(": f")
    draft.body(arguments, [operand.type for operand in draft.groups[0]])
    draft.read("do region (? attributes {} ?)")


@syntax("cf.cond_br")
def _branch(draft: Draft) -> None:
    draft.read("% (? weights ( branch_weights=attribute ) ?)")
    draft.groups[0] = [draft.parser.resolve_operand(draft.groups[0][0], i1)]
    for group in (1, 2):
        draft.read(",")
        draft.successors.append(draft.parser.parse_successor())
        draft.read(f"(? ( %* : t{group} ) ?)")
    draft.read("{}")


@syntax("scf.parallel")
def _parallel(draft: Draft) -> None:
    counters = draft.listed("()", draft.argument)
    draft.read("= ( %* ) to ( %* ) step ( %* ) (? init ( %* ) ?) (? -> r ?)")
    draft.body(counters, [INDEX] * len(counters))
    draft.read("{}")


@syntax("scf.reduce")
def _reduce(draft: Draft) -> None:
    draft.read("(? ( %* : t0 ) ?)")
    draft.regions = draft.listed("", draft.parser.parse_region) if draft.groups[0] else []
    draft.read("{}")


@syntax("scf.forall")
def _forall(draft: Draft) -> None:
    counters = draft.listed("()", draft.argument)
    if draft.has("in"):
        draft.read("staticUpperBound=basis")
        draft.properties.update(staticLowerBound=(0,) * len(counters), staticStep=(1,) * len(counters))
        draft.groups = [[], *draft.groups, []]
    else:
        draft.read("= staticLowerBound=basis to staticUpperBound=basis step staticStep=basis")
    shared = _carried(draft, "shared_outs")
    draft.body([*counters, *shared], [INDEX] * len(counters) + draft.results)
    draft.read("{}")


@syntax("transform.named_sequence")
def _script(draft: Draft) -> None:
    """mlir-opt leaves a transform script beside the code that it made. It is no part of any function."""
    draft.symbol()
    draft.parser.skip_brackets("(", ")")
    draft.read("(? -> r ?) (? attributes {} ?)")
    draft.results = []
    if draft.sees("{"):
        draft.parser.skip_brackets("{", "}")


def _bound(draft: Draft, extreme: str) -> Any:
    if draft.has(extreme) or draft.sees("#") or draft.sees("affine_map"):
        return draft.applied()
    if draft.sees("%"):
        draft.read("%")
        return AffineMap.picking(1, [0])
    draft.groups.append([])
    return AffineMap(0, (draft.integer(),))


@syntax("affine.for")
def _affine_for(draft: Draft) -> None:
    counter = draft.argument()
    draft.read("=")
    draft.properties["lowerBoundMap"] = _bound(draft, "max")
    draft.read("to")
    draft.properties["upperBoundMap"] = _bound(draft, "min")
    draft.properties["step"] = draft.integer() if draft.has("step") else 1
    carried = _carried(draft, "iter_args")
    draft.body([counter, *carried], [INDEX, *draft.results])
    draft.read("{}")


def _bounds(draft: Draft, side: str, extreme: str) -> None:
    draft.groups.append(operands := list[Any]())

    def group() -> list[Any]:
        is_several = draft.has(extreme)
        return draft.listed("()", lambda: draft.expression(operands)) if is_several else [draft.expression(operands)]

    groups = draft.listed("()", group)
    draft.properties[f"{side}BoundsGroups"] = tuple(map(len, groups))
    draft.properties[f"{side}BoundsMap"] = affine_map([e for group in groups for e in group], len(operands), 0)


@syntax("affine.parallel")
def _affine_parallel(draft: Draft) -> None:
    counters = draft.listed("()", draft.argument)
    draft.read("=")
    _bounds(draft, "lower", "max")
    draft.read("to")
    _bounds(draft, "upper", "min")
    draft.properties["steps"] = tuple(draft.listed("()", draft.integer)) if draft.has("step") else (1,) * len(counters)
    draft.properties["reductions"] = tuple(draft.listed("()", draft.keyword)) if draft.has("reduce") else ()
    draft.read("(? -> r ?)")
    draft.body(counters, [INDEX] * len(counters))
    draft.read("{}")
