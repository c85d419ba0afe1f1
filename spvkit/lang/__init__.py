"""The kernel language: `from spvkit import lang as sl`. It compiles Python to IR and knows nothing of launching."""

# ruff: noqa: I001
import inspect
import typing

from spvkit.base.dtypes import float32 as _float32
from spvkit.ir.opdef import REGISTRY as _OPS
from spvkit.lang.annotations import Buffer as Buffer, Const as Const, SpecConstant as SpecConstant
from spvkit.lang.atomics import (
    atomic_add as atomic_add,
    atomic_and as atomic_and,
    atomic_compare_exchange as atomic_compare_exchange,
    atomic_exchange as atomic_exchange,
    atomic_max as atomic_max,
    atomic_min as atomic_min,
    atomic_or as atomic_or,
    atomic_xor as atomic_xor,
)
from spvkit.lang.element_types import Matrix as Matrix, Vector as Vector
from spvkit.lang.element_types import Shaped as _Shaped
from spvkit.lang.helpers import Func as _Func
from spvkit.lang.intrinsics import (
    barrier as barrier,
    bit_count as bit_count,
    bit_reverse as bit_reverse,
    bitcast as bitcast,
    cross as cross,
    dot as dot,
    global_id as global_id,
    group_id as group_id,
    load as load,
    local as local,
    local_id as local_id,
    local_index as local_index,
    norm as norm,
    normalize as normalize,
    num_groups as num_groups,
    num_subgroups as num_subgroups,
    saturating_cast as saturating_cast,
    select as select,
    shared as shared,
    static_range as static_range,
    subgroup_id as subgroup_id,
    subgroup_lane as subgroup_lane,
    subgroup_size as subgroup_size,
    vector as vector,
    workgroup_size as workgroup_size,
)
from spvkit.lang.library.cooperative import cooperative_matrix as cooperative_matrix
from spvkit.lang.library.numbers import (
    clip as clip,
    count_leading_zeros as count_leading_zeros,
    count_trailing_zeros as count_trailing_zeros,
)
from spvkit.lang.library.workgroups import workgroup_reduce as workgroup_reduce, workgroup_scan as workgroup_scan
from spvkit.lang.python_builtins import scalar_function as _scalar_function
from spvkit.lang.subgroups import (
    quad_swap as quad_swap,
    subgroup_add as subgroup_add,
    subgroup_all as subgroup_all,
    subgroup_any as subgroup_any,
    subgroup_ballot as subgroup_ballot,
    subgroup_broadcast as subgroup_broadcast,
    subgroup_elect as subgroup_elect,
    subgroup_max as subgroup_max,
    subgroup_min as subgroup_min,
    subgroup_reduce as subgroup_reduce,
    subgroup_scan as subgroup_scan,
    subgroup_shuffle as subgroup_shuffle,
)

func = _Func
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

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and not inspect.ismodule(value))
