"""Every element type in arrays, with NumPy's answer. Casts, float64 and complex math have tests of their own."""

import itertools
import operator
import os

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.dtypes import BY_NAME

pytestmark = pytest.mark.device

INTEGERS = [dtype for dtype in BY_NAME.values() if dtype.is_integer]
NARROW_FLOATS = [dtype for dtype in BY_NAME.values() if dtype.is_float and dtype.bits < 32]


@pytest.fixture(params=["native", "emulated"])
def emulation(request, monkeypatch):
    if request.param == "emulated":
        if not {"shaderInt64", "shaderInt8"} & set(sk.default_device().target.features):
            pytest.skip("this device emulates every type anyway")
        monkeypatch.setenv("SPVKIT_EMULATE", "1")


def edge_integers(dtype):
    powers = [
        sign * 2**bit + step for bit in (1, 3, 5, 6, 7, 15, 31, 32, 33, 62) for sign in (1, -1) for step in (-1, 0, 1)
    ]
    scattered = [(0x9E3779B97F4A7C15 * n) % 2**dtype.bits + dtype.least for n in range(1, 6)]
    numbers = {dtype.least, dtype.greatest, 0, 1, -1, 7, -7, *powers, *scattered}
    return sorted(n for n in numbers if dtype.least <= n <= dtype.greatest)


def wrapped(numbers, dtype):
    return [(int(n) - dtype.least) % 2**dtype.bits + dtype.least for n in numbers]


def random_bits(dtype, count):
    raw = np.random.default_rng(0).integers(0, 2 if dtype.is_bool else 2 ** min(dtype.bits, 8), count * dtype.itemsize)
    return raw.astype(np.uint8).view(dtype.dtype)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.ascontiguousarray(expected)
    assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("dtype", [t for t in BY_NAME.values() if t.host == t.name], ids=str)
def test_elements_move_whole_and_stay_narrow(dtype, emulation):
    host = random_bits(dtype, 1103)
    array = sk.asarray(host)
    assert (array.dtype, array.nbytes) == (dtype, host.nbytes)

    def shuffle(x):
        x[1:1050:3] = x[-350:]
        return x.copy(), x[::-2].copy()

    for actual, expected in zip(sk.jit(shuffle)(array), shuffle(host), strict=True):
        assert_same_bits(actual, expected)


REFERENCES = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "and_", "or_", "xor", "lt", "le", "eq", "ne")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "lshift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "rshift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (b & 1) * (abs(a) == 1),
}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic_wraps_as_in_numpy(dtype, emulation):
    left, right = zip(*itertools.product(edge_integers(dtype), repeat=2), strict=True)

    def everything(a, b):
        others = [-a, abs(a), ~a, sk.sign(a), sk.minimum(a, b), sk.maximum(a, b), a >> 1, a << 1]
        return [getattr(operator, name)(a, b) for name in REFERENCES] + others

    functions = [*REFERENCES.values(), lambda a, b: -a, lambda a, b: abs(a), lambda a, b: ~a]
    functions += [lambda a, b: (a > 0) - (a < 0), min, max, lambda a, b: a >> 1, lambda a, b: a << 1]
    results = sk.jit(everything, schedule="plain")(sk.asarray(left, dtype), sk.asarray(right, dtype))
    for function, result in zip(functions, results, strict=True):
        expected = list(map(function, left, right))
        assert result.dtype in (dtype, sk.bool)
        assert result.tolist() == (expected if result.dtype is sk.bool else wrapped(expected, dtype))


@pytest.mark.parametrize("source", [sk.int4, sk.uint8, sk.int16, sk.int32, sk.uint32, sk.int64, sk.uint64], ids=str)
def test_integer_casts_wrap_or_saturate(source, emulation):
    numbers, targets = edge_integers(source), [sk.uint2, sk.int8, sk.uint16, sk.index, sk.uint32, sk.int64, sk.uint64]
    casts = sk.jit(lambda x: [(x.astype(to), x.astype(to, saturate=True)) for to in targets] + [x.astype(sk.bool)])
    *pairs, truths = casts(sk.asarray(numbers, source))
    assert truths.tolist() == list(map(bool, numbers))
    for to, (plain, saturated) in zip(targets, pairs, strict=True):
        assert plain.tolist() == wrapped(numbers, to)
        assert saturated.tolist() == [min(max(n, to.least), to.greatest) for n in numbers]


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_round_after_each_operation(dtype):
    a, b = (2 ** np.random.default_rng(0).uniform(-2, 1.2, (2, 300))).astype(np.float32).astype(dtype.dtype)

    def rounded(x):
        return x.astype(dtype.dtype).astype(np.float32)

    result, order = sk.jit(lambda a, b: ((a * b + a) / b, a < b))(a, b)
    x, y = a.astype(np.float32), b.astype(np.float32)
    assert result.dtype is dtype
    np.testing.assert_array_equal(np.asarray(result).astype(np.float32), rounded(rounded(rounded(x * y) + x) / y))
    np.testing.assert_array_equal(order, x < y)


@pytest.mark.parametrize("dtype", [sk.float16, sk.bfloat16], ids=str)
def test_half_types_accumulate_in_float32(dtype):
    ones = sk.ones((8, 4096), dtype)
    for total in ones.sum(axis=1), ones @ ones.T, sk.mean(ones * 16) * 256:
        assert total.dtype is dtype
        assert (np.asarray(total) == 4096).all()


@pytest.mark.parametrize("name", ["int8", "uint16", "int64", "float64", "complex64"])
def test_reductions_and_matmul(name, emulation):
    host = (np.arange(35 * 9).reshape(35, 9) % 11 * (1 + 2j if name == "complex64" else 1)).astype(name)
    total, product = sk.jit(lambda x: (x.sum(axis=0), x @ x.T))(host)
    np.testing.assert_array_equal(total, host.sum(axis=0))
    assert total.dtype == {"int8": "int64", "uint16": "uint64"}.get(name, name)
    assert_same_bits(product, host @ host.T)
    if name != "complex64":
        assert_same_bits(sk.max(host, axis=1), host.max(axis=1))
        assert sk.argmax(host).item() == host.argmax()


def test_python_numbers_keep_their_precision_beside_64_bits():
    step = sk.jit(lambda x, rate: x * (1 - rate) + rate + 0.1)
    assert step(np.ones(1), 1e-9).item() == 1 * (1 - 1e-9) + 1e-9 + 0.1
    assert sk.jit(lambda x, n: x + n * n)(np.arange(2), 2**20).tolist() == [2**40, 2**40 + 1]
    assert (sk.arange(2, dtype=sk.int64) + 2**62).tolist() == [2**62, 2**62 + 1]
    assert sk.asarray([2**64 - 1, 1], sk.uint64).tolist() == [2**64 - 1, 1]
    assert sk.full(2, 0.1, sk.float64).tolist() == [0.1, 0.1]
    assert (sk.ones(1) * np.sqrt(2)).dtype is sk.float32


def test_types_that_the_host_lacks():
    assert sk.asarray([1 + 2**-11, 1 + 3 * 2**-11], sk.tfloat32).tolist() == [1, 1 + 2**-9]
    assert (sk.ones(1, sk.tfloat32) + 2**-12).tolist() == [1]
    assert (sk.arange(3, dtype=sk.index) * 2).dtype is sk.index
    relaxed = sk.jit(lambda x: x * x + 1)
    assert relaxed(sk.asarray([3], sk.flex32)).tolist() == [10]
    assert "RelaxedPrecision" in relaxed.compile(sk.ArraySpec(1, sk.flex32)).modules[0].disassemble()


@sk.kernel(workgroup_size=8)
def reverse_and_add(x, extra, out):
    lane, tile = sl.local_id(0), sl.shared(8, x.dtype)
    tile[lane] = x[sl.global_id(0)]
    sl.barrier()
    total = x.dtype(extra)
    for _ in range(lane % 2 + 1):
        total = total + tile[7 - lane] if lane > 1 else total
    out[sl.global_id(0)] = total


@pytest.mark.parametrize("name", ["int4", "uint8", "int16", "int64", "bfloat16", "float64", "complex32", "complex128"])
def test_kernels_take_every_type(name, emulation):
    dtype = BY_NAME[name]
    x, out = (np.arange(16) % 3).astype(np.float32).astype(dtype.dtype), np.zeros(16, dtype.dtype)
    lanes = np.arange(16) % 8
    expected = 1 + (np.arange(16) % 3).reshape(2, 8)[:, ::-1].ravel() * (lanes % 2 + 1) * (lanes > 1)
    kernel = sk.kernel(reverse_and_add.__wrapped__, workgroup_size=8)
    checked = kernel.check(x, 1, out, groups=2)["out"]
    kernel(x, 1, out, groups=2)
    assert out.tolist() == checked.tolist() == expected.tolist()


def test_scalar_parameters_of_every_width(emulation):
    @sk.kernel(workgroup_size=1)
    def keep(a: sk.int8, b: sk.float64, c: sk.float16, d: sk.uint64, e: sk.complex128, floats, integers):
        floats[0], floats[1], floats[2], floats[3] = b, c, e.real, e.imag
        integers[0], integers[1] = a, d

    floats, integers = np.zeros(4), np.zeros(2, np.int64)
    keep(-3, 0.1, 1 + 3 * 2**-12, 2**63 - 1, 0.2 - 0.3j, floats, integers, groups=1)
    assert (floats.tolist(), integers.tolist()) == ([0.1, 1 + 2**-10, 0.2, -0.3], [-3, 2**63 - 1])
    with pytest.raises(OverflowError, match="parameter a is 128"):
        keep(128, 0, 0, 0, 0, floats, integers, groups=1)


def test_a_64_bit_index_does_not_wrap_into_range(emulation):
    @sk.kernel(workgroup_size=1)
    def pick(at: sk.int64, x, out):
        out[0] = x[at]

    out = np.ones(1, np.int32)
    with pytest.raises(IndexError, match="in a read of x"):
        pick(2**32 + 1, np.arange(4, 8, dtype=np.int32), out, groups=1)


def test_saved_modules_and_programs_keep_their_types(tmp_path):
    @sk.kernel(workgroup_size=2)
    def scale(by: sk.float64, shift: sk.int8, x: sl.Buffer[sk.bfloat16], out: sl.Buffer[sk.float64]):
        out[sl.global_id(0)] = x[sl.global_id(0)] * by + shift

    x, out = np.float32([1, 2]).astype(sk.bfloat16), np.zeros(2)
    scale.compile(target="vulkan1.1").kernel()(x, out, by=0.1, shift=-3, groups=1)
    assert out.tolist() == [0.1 - 3, 0.2 - 3]
    weights = sk.asarray([0.5, 3], sk.float8_e4m3fn)
    sk.jit(lambda x, y, by: x * weights + y * by).compile(x, out, 1.0, target="vulkan1.1").save(tmp_path / "saved")
    assert sk.load(tmp_path / "saved")(x, np.ones(2), 0.1).tolist() == [0.6, 6.1]


@pytest.mark.parametrize("name", ["uint8", "int32", "uint64"])
def test_comparisons_take_integers_that_the_type_cannot_hold(name):
    host = np.array([0, 1, np.iinfo(name).max], name)

    def compare(x):
        return [x < 2**70, x >= 2**70, x == -(2**70), sk.greater(-(2**70), x), x != 1]

    expected = [[True] * 3, [False] * 3, [False] * 3, [False] * 3, [True, False, True]]
    for function in compare, sk.jit(compare):
        assert [result.tolist() for result in function(sk.asarray(host))] == expected


@pytest.mark.parametrize(
    ("name", "feature"), [("int8", "Int8"), ("uint16", "Int16"), ("float16", "Float16"), ("int64", "Int64")]
)
def test_a_type_is_native_exactly_where_the_device_has_it(name, feature, emulation):
    x = (np.arange(2051) % 7).astype(name)
    function = sk.jit(lambda x: sk.where(x > 2, x * x - 3, x // 2), fast_math=True)
    assert_same_bits(function(x), np.where(x > 2, x * x - 3, x // 2))
    is_offered = f"shader{feature}" in sk.default_device().target.features and not os.environ.get("SPVKIT_EMULATE")
    assert (feature in function.compile(x).modules[0].reflect().capabilities) == is_offered


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, sk.float32, sk.float64], ids=str)
def test_nextafter(dtype):
    least, greatest = dtype.format.least_positive, dtype.format.greatest_finite
    with np.errstate(all="ignore"):
        values = np.array([0, least, 2 * least, 1, greatest, np.inf, np.nan]).astype(dtype.dtype)
        values = np.concatenate([values, -values]) if dtype.format.is_signed else values
        actual, expected = np.asarray(sk.nextafter(values[:, None], values)), np.nextafter(values[:, None], values)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
