"""Limits and kinds of element types, against NumPy's and ml_dtypes'."""

import ml_dtypes
import numpy as np
import pytest

import spvkit as sk
from spvkit.base.dtypes import BY_NAME

HOSTED = [dtype for dtype in BY_NAME.values() if dtype.host == dtype.name]


@pytest.mark.parametrize("dtype", [dtype for dtype in HOSTED if dtype.is_float or dtype.is_integer], ids=str)
def test_limits_are_the_hosts(dtype):
    name, fields = ("finfo", "max min eps smallest_normal") if dtype.is_float else ("iinfo", "max min")
    own, expected = getattr(sk, name)(dtype), getattr(ml_dtypes, name)(dtype.dtype)
    for field in "bits", *fields.split():
        assert getattr(own, field) == dtype.python_type(getattr(expected, field)), field


@pytest.mark.parametrize("kind", ["bool", "integral", "signed integer", "numeric", ("bool", "complex floating")])
@pytest.mark.device
def test_kinds_are_numpys(kind):
    info = sk.__array_namespace_info__
    assert all(sk.isdtype(t, kind) == np.isdtype(t.dtype, kind) for t in HOSTED if t.in_numpy)
    assert info().dtypes(kind=kind).keys() == np.__array_namespace_info__().dtypes(kind=kind).keys()


def test_abstract_types_are_numpys_and_include_the_narrow_ones():
    for kind in sk.floating, sk.integer, sk.number, np.signedinteger, np.inexact, np.generic, np.float32:
        assert all(sk.issubdtype(t, kind) == np.issubdtype(t.dtype, kind) for t in HOSTED if t.in_numpy)
    assert sk.issubdtype(sk.bfloat16, sk.floating)


def test_promotion_takes_arrays_types_and_numbers():
    assert sk.result_type(np.zeros(1, "uint8"), "int8", 1) is sk.int16
    assert sk.result_type(sk.int32, 1.5) is sk.float32 and sk.finfo(sk.complex128).dtype is sk.float64
    assert sk.can_cast(sk.uint32, sk.int64) and not sk.can_cast(sk.uint64, sk.int64)


@pytest.mark.parametrize(
    "mistake", [lambda: sk.finfo(sk.int8), lambda: sk.iinfo(bool), sk.result_type, lambda: sk.isdtype(int, "whole")]
)
def test_a_mistake_is_refused(mistake):
    with pytest.raises(sk.Error):
        mistake()
