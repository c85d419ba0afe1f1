"""The kernel language: `from spvkit import lang as sl`. It compiles Python to IR and knows nothing of launching."""

# ruff: noqa: I001
import builtins
import inspect
import typing

from spvkit.base import dtypes as _dtypes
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
    clip as clip,
    count_leading_zeros as count_leading_zeros,
    count_trailing_zeros as count_trailing_zeros,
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
    store as store,
    subgroup_id as subgroup_id,
    subgroup_lane as subgroup_lane,
    subgroup_size as subgroup_size,
    vector as vector,
    workgroup_size as workgroup_size,
)
from spvkit.lang.library.cooperative import cooperative_matrix as cooperative_matrix
from spvkit.lang.library.generators import rng as rng
from spvkit.lang.library.glsl import (
    atan as atan,
    bitfield_extract as bitfield_extract,
    bitfield_insert as bitfield_insert,
    degrees as degrees,
    determinant as determinant,
    distance as distance,
    exp2 as exp2,
    faceforward as faceforward,
    find_lsb as find_lsb,
    find_msb as find_msb,
    float_bits_to_int as float_bits_to_int,
    float_bits_to_uint as float_bits_to_uint,
    fract as fract,
    frexp as frexp,
    imul_extended as imul_extended,
    int_bits_to_float as int_bits_to_float,
    inverse as inverse,
    ldexp as ldexp,
    mix as mix,
    modf as modf,
    outer_product as outer_product,
    pack_double2x32 as pack_double2x32,
    pack_half2x16 as pack_half2x16,
    pack_snorm2x16 as pack_snorm2x16,
    pack_snorm4x8 as pack_snorm4x8,
    pack_unorm2x16 as pack_unorm2x16,
    pack_unorm4x8 as pack_unorm4x8,
    radians as radians,
    reflect as reflect,
    refract as refract,
    smoothstep as smoothstep,
    step as step,
    transpose as transpose,
    uadd_carry as uadd_carry,
    umul_extended as umul_extended,
    unpack_double2x32 as unpack_double2x32,
    unpack_half2x16 as unpack_half2x16,
    unpack_snorm2x16 as unpack_snorm2x16,
    unpack_snorm4x8 as unpack_snorm4x8,
    unpack_unorm2x16 as unpack_unorm2x16,
    unpack_unorm4x8 as unpack_unorm4x8,
    usub_borrow as usub_borrow,
)
from spvkit.lang.library.workgroups import workgroup_reduce as workgroup_reduce, workgroup_scan as workgroup_scan
from spvkit.lang.objects import Intrinsic as _Intrinsic
from spvkit.lang.python_builtins import scalar_function as _scalar_function
from spvkit.lang.resources import (
    Image as Image,
    Pointer as Pointer,
    Sampler as Sampler,
    Texture as Texture,
    Uniform as Uniform,
    binding as binding,
    offset as offset,
)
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
from spvkit.lang.tiles.values import arange as arange, full as full, map_elements as _map_elements

map = _map_elements
func = _Func


def _vectors(dtype: _dtypes.DType) -> list[_Shaped]:
    return [_Shaped(dtype, (n,)) for n in (2, 3, 4)]


def _matrices(dtype: _dtypes.DType) -> list[_Shaped]:
    return [_Shaped(dtype, (m, n)) for m in (2, 3, 4) for n in (2, 3, 4)]


vec2, vec3, vec4 = _vectors(_dtypes.float32)
dvec2, dvec3, dvec4 = _vectors(_dtypes.float64)
ivec2, ivec3, ivec4 = _vectors(_dtypes.int32)
uvec2, uvec3, uvec4 = _vectors(_dtypes.uint32)
bvec2, bvec3, bvec4 = _vectors(_dtypes.bool)
mat2, mat2x3, mat2x4, mat3x2, mat3, mat3x4, mat4x2, mat4x3, mat4 = _matrices(_dtypes.float32)
dmat2, dmat2x3, dmat2x4, dmat3x2, dmat3, dmat3x4, dmat4x2, dmat4x3, dmat4 = _matrices(_dtypes.float64)


def _functions(names: str) -> list[_Intrinsic]:
    return [_scalar_function(_OPS[name]) for name in names.split()]


abs, sign, signbit, copysign, conj = _functions("abs sign signbit copysign conj")
minimum, maximum, nextafter = _functions("minimum maximum nextafter")
floor, ceil, trunc, round = _functions("floor ceil trunc round")
isfinite, isinf, isnan = _functions("isfinite isinf isnan")
pow, sqrt, hypot, exp, expm1 = _functions("pow sqrt hypot exp expm1")
log, log2, log10, log1p, logaddexp = _functions("log log2 log10 log1p logaddexp")
sin, cos, tan, asin, acos, atan2 = _functions("sin cos tan asin acos atan2")
sinh, cosh, tanh, asinh, acosh, atanh = _functions("sinh cosh tanh asinh acosh atanh")
erf = _scalar_function(_OPS["erf"], "The error function.")
fma = _scalar_function(_OPS["fma"], "`a * b + c`, rounded once or twice.")
rsqrt = _scalar_function(_OPS["rsqrt"], "`1 / sqrt(x)`.")

# GLSL's names for what Python, NumPy or an operator already has.
min, max, any, all = builtins.min, builtins.max, builtins.any, builtins.all
clamp, length, inversesqrt, round_even = clip, norm, rsqrt, round
bitfield_reverse, uint_bits_to_float = bit_reverse, int_bits_to_float
mod, matrix_comp_mult, not_, equal, not_equal = _functions("remainder multiply bitwise_invert equal not_equal")
less_than, less_than_equal, greater_than, greater_than_equal = _functions("less less_equal greater greater_equal")

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and not inspect.ismodule(value))
