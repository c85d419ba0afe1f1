"""The custom syntax of each op. `draft` explains the formats."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import builtin

from spvkit.mlir.attributes import AffineMap, Rounding
from spvkit.mlir.ir import Refusal
from spvkit.mlir.named_ops import NAMED
from spvkit.mlir.reading.draft import INDEX, Draft, formats, syntax
from spvkit.mlir.reading.literals import affine_map, plain, type_of

_FAST = "(? fastmath fastmath=keywords ?)"
_SLICE = "static_offsets=mixed static_sizes=mixed static_strides=mixed {}"
_RECAST = "offset : static_offsets=mixed , sizes : static_sizes=mixed , strides : static_strides=mixed"
_PREFETCH = ", isWrite=keyword , locality < localityHint=integer > , isDataCache=keyword {} : t0"
_KIND_AND_MAPS = "(? kind = kind=attribute ?) (? indexing_maps = indexing_maps=attribute ?)"
_INS_OUTS = "(? ins ( %* : t0 ) ?) (? outs ( %* : t1 ) ?)"
_ON_TWO_INDICES = "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shl shrs shru"
_OUTPUT_SHAPE = "(? output_shape static_output_shape=mixed ?)"
_KIND = "kind=keywords ,"

formats(
    {
        "arith.divsi arith.divui arith.shrsi arith.shrui": "%* (? exact!isExact ?) {} : t* >t0",
        "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.negf math.erfc": f"%* {_FAST} {{}} : t* >t0",
        "arith.extf": f"% {_FAST} {{}} : t0 to r",
        "arith.trunci": "% (? overflow overflowFlags=keywords ?) {} : t0 to r",
        "arith.sitofp arith.uitofp arith.fptosi arith.fptoui arith.extsi arith.extui": "% {} : t0 to r",
        "arith.bitcast arith.index_cast arith.index_castui": "% {} : t0 to r",
        "tensor.bitcast memref.cast memref.memory_space_cast": "% {} : t0 to r",
        "math.sincos": f"% {_FAST} {{}} : t0 >t0 >t0",
        "math.clampf": f"% to [ % , % ] {_FAST} {{}} : t* >t0",
        "tensor.rank memref.rank": "% {} : t0 >index",
        "tensor.empty": "( %* ) {} : r",
        "tensor.generate": "%* region {} : r",
        "tensor.extract_slice memref.subview": f"% {_SLICE} : t0 to r",
        "tensor.insert_slice": f"% into % {_SLICE} : t0 into t1 >t1",
        "tensor.parallel_insert_slice": f"% into % {_SLICE} : t0 into t1",
        "tensor.gather": "% [ % ] gather_dims ( gather_dims=attribute ) (? unique!unique ?) {} : f",
        "tensor.scatter": "% into % [ % ] scatter_dims ( scatter_dims=attribute ) (? unique!unique ?) {} : f",
        "memref.atomic_yield bufferization.dealloc_tensor": "% {} : t0",
        "tensor.expand_shape memref.expand_shape": f"% reassociation=attribute {_OUTPUT_SHAPE} {{}} : t0 into r",
        "memref.copy": "% , % {} : t0 to t1",
        "memref.realloc": "% (? ( % ) ?) {} : t0 to r",
        "tensor.reshape memref.reshape": "% ( % ) {} : f",
        "memref.reinterpret_cast": f"% to {_RECAST} {{}} : t0 to r",
        "memref.transpose": "% permutation=bare_map {} : t0 to r",
        "memref.atomic_rmw": "kind=keyword % , % [ %* ] {} : ( t0 , t1 ) -> r",
        "memref.generic_atomic_rmw": "% [ %* ] : t0 region {} >e0",
        "memref.prefetch": f"% [ %* ] {_PREFETCH}",
        "memref.alloca_scope": "(? -> r ?) region {}",
        "affine.prefetch": f"% map=subscripts {_PREFETCH}",
        "affine.apply affine.min affine.max": "map=applied {} >index",
        "affine.load": "% map=subscripts {} : t0 >e0",
        "affine.store": "% , % map=subscripts {} : t1",
        "affine.vector_load": "% map=subscripts {} : t0 , r",
        "affine.vector_store": "% , % map=subscripts {} : t1 , t0",
        "affine.if": "condition=applied (? -> r ?) region (? else region ?) {}",
        "affine.delinearize_index": "% into static_basis=basis {} : r",
        "affine.linearize_index": "(? disjoint!disjoint ?) [ %* ] by static_basis=basis {} : r",
        "scf.if": "% (? -> r ?) region (? else region ?) {}",
        "scf.execute_region": "(? -> r ?) (? no_inline!no_inline ?) region {}",
        "scf.forall.in_parallel": "region {}",
        "linalg.softmax": "dimension ( dimension=integer ) {} ins ( % : t0 ) outs ( % : t1 ) (? -> r ?)",
        "linalg.generic": f"traits {_INS_OUTS} (? attrs = {{}} ?) region (? -> r ?)",
        f"{' '.join(NAMED)} linalg.elementwise linalg.contract": f"{_KIND_AND_MAPS} {{}} {_INS_OUTS} {{}} (? -> r ?)",
        "vector.contract": "traits % , % , % {} : t0 , t1 into t2 >t2",
        "vector.multi_reduction": f"{_KIND} % , % {{}} reduction_dims=attribute : t0 to t1 >t1",
        "vector.reduction": f"{_KIND} % (? , %* ?) {_FAST} {{}} : t0 into r",
        "vector.scan": f"{_KIND} % , % {{}} : t0 , t1 >t0 >t1",
        "vector.transpose": "% , permutation=attribute {} : t0 to r",
        "vector.shape_cast vector.extract_strided_slice": "% {} : t0 to r",
        "vector.insert_strided_slice": "% , % {} : t0 into t1 >t1",
        "vector.constant_mask": "mask_dim_sizes=attribute {} : r",
        "vector.mask": "% (? , %* ?) region {} : t0 (? -> r ?)",
        "vector.yield": "%* (? : t0 ?) {}",
        "vector.step": "{} : r",
        "vector.from_elements": "%* {} : r",
        "vector.maskedload": "% [ %* ] , % , % {} : t0 , t2 , t3 into r",
        "vector.maskedstore": "% [ %* ] , % , % {} : t0 , t2 , t3",
        "vector.gather": "% [ %* ] [ % ] , % , % {} : t0 , t2 , t3 , t4 into r",
        "vector.scatter": "% [ %* ] [ % ] , % , % {} : t0 , t2 , t3 , t4 (? -> r ?)",
        "vector.splat": "% {} : r",
        "vector.extractelement": "% [ %* (? : t1 ?) ] {} : t0 >e0",
        "vector.insertelement": "% , % [ %* (? : t2 ?) ] {} : t1 >t1",
        "vector.interleave": "% , % {} : t* -> r",
        "bufferization.to_buffer": "% (? read_only!read_only ?) {} : t0 to r",
        " ".join(f"index.{name}" for name in f"{_ON_TWO_INDICES} and or xor".split()): "% , % {} >index",
        "index.casts index.castu": "% {} : t0 to r",
        "index.constant": "{} value=integer >index",
        "index.sizeof": "{} >index",
    }
)


@syntax("arith.constant")
def _constant(draft: Draft) -> None:
    draft.read("{}")
    if draft.sees("sparse"):
        raise Refusal("needs a dense constant, not a sparse one")
    attribute = draft.parser.parse_attribute()
    if not (type := getattr(attribute, "type", None)):
        draft.parser.raise_error("expected a number or a dense constant, with its type")
    draft.properties["value"], draft.results = plain(attribute), [type]


@syntax("arith.truncf")
def _truncf(draft: Draft) -> None:
    draft.read("%")
    if mode := draft.parser.parse_optional_keyword_in(Rounding.__members__):
        draft.properties["roundingmode"] = mode
    draft.read(f"{_FAST} {{}} : t0 to r")


@syntax("arith.select")
def _select(draft: Draft) -> None:
    """The condition's type is given only if it is not i1."""
    draft.read("% , % , % {} :")
    *conditions, type = draft.listed("", draft.parser.parse_type)
    operands = [group[0] for group in draft.groups]
    types = [*(conditions or [builtin.i1]), type, type]
    draft.groups, draft.results = [list(draft.parser.resolve_operands(operands, types, draft.parser.pos))], [type]


@syntax("arith.cmpi", "arith.cmpf", "math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
def _test(draft: Draft) -> None:
    draft.read("predicate=keyword , % , %" if draft.name.startswith("arith") else "%")
    draft.read(f"{_FAST} {{}} : t*")
    type = draft.groups[0][0].type
    shape = [type.get_shape()] if isinstance(type, builtin.ShapedType) else []
    draft.results = [type.__class__(builtin.i1, *shape) if hasattr(type, "element_type") else builtin.i1]


@syntax("memref.distinct_objects")
def _distinct(draft: Draft) -> None:
    draft.read("%* {} : t0")
    draft.results = [memref.type for memref in draft.groups[0]]


@syntax("memref.global")
def _global(draft: Draft) -> None:
    draft.parser.parse_optional_str_literal()
    draft.read("(? constant!constant ?) sym_name=symbol :")
    draft.properties["type"] = type_of(type := draft.parser.parse_type())
    if draft.has("="):
        draft.properties["initial_value"] = draft.has("uninitialized") or draft.parser.elements(type).data
    draft.read("{}")


@syntax("vector.outerproduct")
def _outer_product(draft: Draft) -> None:
    draft.read("% , % (? , %* ?) {} : t0 , t1")
    left, right = (group[0].type for group in draft.groups[:2])
    columns = right.get_shape() if isinstance(right, builtin.VectorType) else ()
    draft.results = [builtin.VectorType(left.element_type, [*left.get_shape(), *columns])]


@syntax("index.cmp", "index.bool.constant")
def _index_test(draft: Draft) -> None:
    draft.read("pred=keyword ( % , % ) {}" if draft.name == "index.cmp" else "{} value=attribute")
    draft.results = [builtin.i1]


@syntax("vector.print")
def _print(draft: Draft) -> None:
    draft.read("%* (? : t0 ?)")
    for _ in range(2):
        draft.read("(? str stringLiteral=keyword ?) (? punctuation punctuation=keywords ?)")
    draft.read("{}")


@syntax("bufferization.to_tensor", "bufferization.to_memref")
def _between_tensor_and_memref(draft: Draft) -> None:
    """Before MLIR 20, only the memref's type is given."""
    draft.read("% (? read_only!read_only ?) (? restrict!restrict ?) (? writable!writable ?) {} :")
    type: Any = draft.parser.parse_type()
    if draft.has("to"):
        draft.read("r")
    elif draft.name.endswith("tensor"):
        draft.results = [builtin.TensorType(type.element_type, type.get_shape())]
    else:
        draft.results = [type]


@syntax("linalg.pack", "linalg.unpack", "tensor.pack", "tensor.unpack")
def _pack(draft: Draft) -> None:
    draft.read("% (? padding_value ( % : t1 ) ?) (? outer_dims_perm = outer_dims_perm=attribute ?)")
    draft.read("inner_dims_pos = inner_dims_pos=attribute inner_tiles = static_inner_tiles=mixed")
    draft.read("into % {} : t0 -> t3 >t3")
    source, padding, tiles, destination = draft.groups
    draft.groups = [source, destination, padding, tiles]


@syntax("linalg.transpose", "linalg.broadcast", "linalg.reduce", "linalg.map")
def _with_axes(draft: Draft) -> None:
    if draft.name in ("linalg.reduce", "linalg.map") and draft.has("{"):
        draft.properties["payload"] = draft.keyword()
        given = draft.parser.parse_optional_attr_dict()
        draft.properties["payload_attributes"] = {name: plain(attribute) for name, attribute in given.items()}
        draft.read("}")
    draft.read(_INS_OUTS)
    draft.read("(? permutation = permutation=attribute ?) (? dimensions = dimensions=attribute ?) {}")
    if draft.sees("("):
        draft.regions.append(draft.parser.parse_region(draft.listed("()", draft.parser.parse_argument)))
    draft.results = [output.type for output in draft.groups[1] if isinstance(output.type, builtin.TensorType)]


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
    draft.groups[0] = [draft.parser.resolve_operand(draft.groups[0][0], builtin.i1)]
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
