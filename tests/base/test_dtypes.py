import itertools
import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.dtypes import BY_NAME, as_dtype
from spvkit.base.promotion import common_type, promote
from spvkit.ir import types

TWINNED = [dtype for dtype in BY_NAME.values() if dtype.host == dtype.name]


@pytest.mark.parametrize("dtype", TWINNED, ids=str)
def test_the_table_agrees_with_the_host(dtype):
    host = np.dtype(dtype)
    assert getattr(sk, dtype.name) is as_dtype(host) is as_dtype(dtype.name) is dtype
    assert dtype.itemsize == host.itemsize
    if dtype.is_integer:
        assert (dtype.least, dtype.greatest) == (ml_dtypes.iinfo(host).min, ml_dtypes.iinfo(host).max)
    if dtype.is_float:
        info = ml_dtypes.finfo(host)
        assert (dtype.bits, dtype.format.greatest_finite) == (info.bits, float(info.max))
        assert dtype.format.least_positive == float(info.smallest_subnormal)
        assert math.isinf(dtype.greatest) == bool(np.isinf(np.float32(np.inf).astype(host).astype(np.float32)))
    for number in dtype.one, dtype.least, dtype.greatest:
        assert dtype.decode(dtype.encode(number)) == number


def test_promotion_within_a_family_is_numpys():
    standard = [dtype for dtype in TWINNED if dtype.in_numpy]
    for a, b in itertools.product(standard, repeat=2):
        expected = np.promote_types(a, b)
        if a.is_integer != b.is_integer and not (a.is_bool or b.is_bool):
            assert promote(a, b) is (b if a.is_integer else a)
        else:
            assert promote(a, b, widens_signs=True) == expected


@pytest.mark.parametrize(
    ("typed", "weak", "expected"),
    [
        ("float16 bfloat16", "", "float32"),
        ("float8_e4m3fn float8_e5m2", "", "float16"),
        ("float8_e8m0fnu float16", "", "float32"),
        ("float4_e2m1fn float6_e2m3fn", "", "float6_e2m3fn"),
        ("int4 uint4", "", "int8"),
        ("bfloat16", "float32", "bfloat16"),
        ("int8", "float32", "float32"),
        ("int64", "float32", "float64"),
        ("float64", "complex64", "complex128"),
        ("float16", "complex64", "complex32"),
        ("int32 uint32", "float32", "float32"),
    ],
)
def test_promotion_beyond_numpy(typed, weak, expected):
    assert common_type([*map(as_dtype, typed.split())], [*map(as_dtype, weak.split())]) == expected


def test_ml_dtypes_is_imported_on_first_use():
    code = """if True:
        import sys, spvkit as sk
        sk.jit(lambda x: x * 2.5).compile(sk.ArraySpec(4, sk.float16), target="vulkan1.1")
        print(sk.bfloat16.bits, "ml_dtypes" in sys.modules, sk.bfloat16.dtype, "ml_dtypes" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "16 False bfloat16 True\n"


@pytest.mark.parametrize("dtype", [dtype for dtype in TWINNED if dtype.in_numpy and not dtype.is_complex], ids=str)
def test_identities_change_nothing(dtype):
    values = np.array([dtype.least, dtype.one, dtype.greatest], dtype)
    logical = [] if dtype.is_float else ["bitwise_and", "bitwise_or", "bitwise_xor"]
    for name in ["add", "multiply", "minimum", "maximum", *logical]:
        assert getattr(np, name)(values, dtype(dtype.identity(name))).tolist() == values.tolist()


def test_every_type_gives_its_element():
    half = sk.float16
    memories = [types.memory_type("buffer", half), types.memory_type("shared", half, 4)]
    others = [half, types.vector_type(half, 4), types.tensor_type(half, (2, 3)), sl.Matrix[half, 2, 2]]
    assert {type.element for type in memories + others} == {half}
