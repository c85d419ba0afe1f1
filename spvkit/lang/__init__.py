"""The kernel language: `from spvkit import lang as sl`. It compiles Python to IR and knows nothing of launching."""

from __future__ import annotations

from spvkit.base.dtypes import float32 as _float32
from spvkit.ir.opdef import REGISTRY as _OPS
from spvkit.lang.annotations import Buffer, Const, SpecConstant
from spvkit.lang.atomics import (
    atomic_add,
    atomic_and,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xor,
)
from spvkit.lang.element_types import Matrix, Vector
from spvkit.lang.element_types import Shaped as _Shaped
from spvkit.lang.helpers import Func as func
from spvkit.lang.intrinsics import (
    barrier,
    bit_count,
    bit_reverse,
    bitcast,
    cross,
    dot,
    global_id,
    group_id,
    load,
    local,
    local_id,
    local_index,
    norm,
    normalize,
    num_groups,
    num_subgroups,
    saturating_cast,
    select,
    shared,
    static_range,
    subgroup_id,
    subgroup_lane,
    subgroup_size,
    vector,
    workgroup_size,
)
from spvkit.lang.library.cooperative import cooperative_matrix
from spvkit.lang.library.numbers import clip, count_leading_zeros, count_trailing_zeros
from spvkit.lang.library.workgroups import workgroup_reduce, workgroup_scan
from spvkit.lang.python_builtins import scalar_function as _scalar_function
from spvkit.lang.subgroups import (
    quad_swap,
    subgroup_add,
    subgroup_all,
    subgroup_any,
    subgroup_ballot,
    subgroup_broadcast,
    subgroup_elect,
    subgroup_max,
    subgroup_min,
    subgroup_reduce,
    subgroup_scan,
    subgroup_shuffle,
)

vec2, vec3, vec4 = (_Shaped(_float32, (n,)) for n in (2, 3, 4))
mat2, mat3, mat4 = (_Shaped(_float32, (n, n)) for n in (2, 3, 4))

abs = _scalar_function(_OPS["abs"])
acos = _scalar_function(_OPS["acos"])
acosh = _scalar_function(_OPS["acosh"])
asin = _scalar_function(_OPS["asin"])
asinh = _scalar_function(_OPS["asinh"])
atan = _scalar_function(_OPS["atan"])
atan2 = _scalar_function(_OPS["atan2"])
atanh = _scalar_function(_OPS["atanh"])
ceil = _scalar_function(_OPS["ceil"])
conj = _scalar_function(_OPS["conj"])
copysign = _scalar_function(_OPS["copysign"])
cos = _scalar_function(_OPS["cos"])
cosh = _scalar_function(_OPS["cosh"])
erf = _scalar_function(_OPS["erf"], "The error function.")
exp = _scalar_function(_OPS["exp"])
expm1 = _scalar_function(_OPS["expm1"])
floor = _scalar_function(_OPS["floor"])
fma = _scalar_function(_OPS["fma"], "`a * b + c`, rounded once or twice.")
hypot = _scalar_function(_OPS["hypot"])
isfinite = _scalar_function(_OPS["isfinite"])
isinf = _scalar_function(_OPS["isinf"])
isnan = _scalar_function(_OPS["isnan"])
log = _scalar_function(_OPS["log"])
log10 = _scalar_function(_OPS["log10"])
log1p = _scalar_function(_OPS["log1p"])
log2 = _scalar_function(_OPS["log2"])
logaddexp = _scalar_function(_OPS["logaddexp"])
maximum = _scalar_function(_OPS["maximum"])
minimum = _scalar_function(_OPS["minimum"])
nextafter = _scalar_function(_OPS["nextafter"])
pow = _scalar_function(_OPS["pow"])
round = _scalar_function(_OPS["round"])
rsqrt = _scalar_function(_OPS["rsqrt"], "`1 / sqrt(x)`.")
sign = _scalar_function(_OPS["sign"])
signbit = _scalar_function(_OPS["signbit"])
sin = _scalar_function(_OPS["sin"])
sinh = _scalar_function(_OPS["sinh"])
sqrt = _scalar_function(_OPS["sqrt"])
tan = _scalar_function(_OPS["tan"])
tanh = _scalar_function(_OPS["tanh"])
trunc = _scalar_function(_OPS["trunc"])

__all__ = [
    "Buffer",
    "Const",
    "Matrix",
    "SpecConstant",
    "Vector",
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atomic_add",
    "atomic_and",
    "atomic_compare_exchange",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "barrier",
    "bit_count",
    "bit_reverse",
    "bitcast",
    "ceil",
    "clip",
    "conj",
    "cooperative_matrix",
    "copysign",
    "cos",
    "cosh",
    "count_leading_zeros",
    "count_trailing_zeros",
    "cross",
    "dot",
    "erf",
    "exp",
    "expm1",
    "floor",
    "fma",
    "func",
    "global_id",
    "group_id",
    "hypot",
    "isfinite",
    "isinf",
    "isnan",
    "load",
    "local",
    "local_id",
    "local_index",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "mat2",
    "mat3",
    "mat4",
    "maximum",
    "minimum",
    "nextafter",
    "norm",
    "normalize",
    "num_groups",
    "num_subgroups",
    "pow",
    "quad_swap",
    "round",
    "rsqrt",
    "saturating_cast",
    "select",
    "shared",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "static_range",
    "subgroup_add",
    "subgroup_all",
    "subgroup_any",
    "subgroup_ballot",
    "subgroup_broadcast",
    "subgroup_elect",
    "subgroup_id",
    "subgroup_lane",
    "subgroup_max",
    "subgroup_min",
    "subgroup_reduce",
    "subgroup_scan",
    "subgroup_shuffle",
    "subgroup_size",
    "tan",
    "tanh",
    "trunc",
    "vec2",
    "vec3",
    "vec4",
    "vector",
    "workgroup_reduce",
    "workgroup_scan",
    "workgroup_size",
]
