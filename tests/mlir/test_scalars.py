"""Every scalar op, on awkward values, against MLIR's runner."""

import itertools

import numpy as np
import pytest
from mlir_oracle import assert_same, on_cpu, on_device, opt

from spvkit.mlir.attributes import FloatPredicate, IntegerPredicate

pytestmark = pytest.mark.device

FLOATS = [0.0, -0.0, 0.5, -1.5, 2.5, 3.0, -7.25, 0.3, np.inf, -np.inf, np.nan]


def table(type, lines, result=None):
    """A function with a row for each pair of %a and %b, and a column for each line, which defines %r."""
    out = f"memref<?x{len(lines)}x{result or type}>"
    columns = "\n".join(
        f"scf.execute_region {{ {line}\n affine.store %r, %out[%i, {column}] : {out}\n scf.yield }}"
        for column, line in enumerate(lines)
    )
    return f"""func.func @f(%as: memref<?x{type}>, %bs: memref<?x{type}>) -> {out} {{
      %c0 = arith.constant 0 : index
      %rows = memref.dim %as, %c0 : memref<?x{type}>
      %out = memref.alloc(%rows) : {out}
      affine.for %i = 0 to %rows {{
        %a = affine.load %as[%i] : memref<?x{type}>
        %b = affine.load %bs[%i] : memref<?x{type}>
        {columns}
      }}
      return %out : {out}
    }}"""


def compare(load, text, pairs, dtype, tolerance=1e-5, is_generic=False):
    arguments = list(np.array(list(pairs), dtype).T.copy())
    found = on_device(load(opt(text, "--mlir-print-op-generic") if is_generic else text), arguments)
    expected = on_cpu(text, {"f": arguments})["f"]
    assert_same(found, expected, tolerance)
    return found[0], expected[0]


def integer_pairs(bits):
    top = 2 ** (bits - 1) - 1
    values = [1, -2, 3, -3, 7, -7, 6, top, -top]
    return itertools.product([*values, 0, -1, -top - 1], values)


@pytest.mark.parametrize("bits", [8, 32, 64])
def test_integer_ops(load, bits):
    t = f"i{bits}"
    binary = (
        "addi subi muli divsi divui floordivsi ceildivsi ceildivui remsi remui minsi maxsi minui maxui andi ori xori"
    )
    lines = [f"%r = arith.{name} %a, %b : {t}" for name in binary.split()]
    lines += [f"%r = math.{name} %a : {t}" for name in ("absi", "ctlz", "cttz", "ctpop")]
    small = f"%m = arith.constant 7 : {t}\n %s = arith.andi %b, %m : {t}\n"
    lines += [
        f"{small} %r = {name} %a, %s : {t}" for name in ("arith.shli", "arith.shrsi", "arith.shrui", "math.ipowi")
    ]
    lines += [f"%low, %r = arith.mul{sign}i_extended %a, %b : {t}" for sign in "su"]
    lines += [f"%s, %c = arith.addui_extended %a, %b : {t}, i1\n %r = arith.extsi %c : i1 to {t}"]
    lines += [f"%c = arith.cmpi {p.name}, %a, %b : {t}\n %r = arith.extui %c : i1 to {t}" for p in IntegerPredicate]
    lines += [f"%c = arith.trunci %a : {t} to i4\n %r = arith.ext{sign}i %c : i4 to {t}" for sign in "su"]
    compare(load, table(t, lines), integer_pairs(bits), f"int{bits}")


def test_i1_is_an_integer_too(load):
    lines = [f"%r = arith.{name} %a, %b : i1" for name in ("addi", "subi", "muli", "maxsi", "maxui", "minsi")]
    lines += [f"%r = arith.cmpi {predicate.name}, %a, %b : i1" for predicate in IntegerPredicate]
    lines += ["%f = arith.sitofp %a : i1 to f32\n %g = arith.uitofp %b : i1 to f32\n %r = arith.cmpf olt, %f, %g : f32"]
    compare(load, table("i1", lines), itertools.product([0, 1], repeat=2), bool)


def test_index_ops(load):
    lines = [
        f"%r = index.{name} %a, %b"
        for name in ["add", "sub", "mul", "divs", "floordivs", "ceildivs", "rems", "mins", "maxs", "and", "or", "xor"]
    ]
    sizes = "%x = index.mul %a, %a\n %m = index.constant 7\n %s = index.and %b, %m\n %y = index.maxs %b, %m\n"
    lines += [f"{sizes} %r = index.{name} %x, %y" for name in ("divu", "ceildivu", "remu", "minu", "maxu")]
    lines += [f"{sizes} %r = index.{name} %x, %s" for name in ("shl", "shrs", "shru")]
    lines += [f"%c = index.cmp {p.name}(%a, %b)\n %r = index.castu %c : i1 to index" for p in IntegerPredicate]
    lines += [f"%c = index.casts %a : index to i8\n %r = index.cast{sign} %c : i8 to index" for sign in "su"]
    compare(
        load, table("index", lines), itertools.product([0, 5, -7, 2**40], [1, -2, 3, 200]), "int64", is_generic=True
    )


def test_exact_float_ops(load):
    lines = [f"%r = arith.{name} %a, %b : f32" for name in ("addf", "subf", "mulf", "remf")]
    lines += [f"%r = math.{name} %a : f32" for name in ["absf", "ceil", "floor", "trunc", "round", "roundeven"]]
    lines += ["%r = arith.negf %a : f32", "%r = math.copysign %a, %b : f32", "%r = math.fma %a, %b, %a : f32"]
    signed = len(lines)
    lines += [f"%r = arith.{name} %a, %b : f32" for name in ("maximumf", "minimumf", "maxnumf", "minnumf")]
    tests = [f"arith.cmpf {predicate.name}, %a, %b" for predicate in FloatPredicate]
    lines += [f"%c = {test} : f32\n %r = arith.uitofp %c : i1 to f32" for test in tests]
    found, expected = compare(load, table("f32", lines), itertools.product(FLOATS, repeat=2), "float32", 0)
    zeros = expected[:, :signed] == 0
    np.testing.assert_array_equal(np.signbit(found[:, :signed])[zeros], np.signbit(expected[:, :signed])[zeros])
    # -0 is less than 0 for maximumf and minimumf, which upstream's expansion of them overlooks.
    assert np.signbit(found[[1, len(FLOATS)], signed : signed + 2]).tolist() == [[False, True]] * 2


def test_float_functions(load):
    unary = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log2 rsqrt sin sinh sqrt"
    lines = [f"%r = math.{name} %a : f32" for name in (*unary.split(), "tan", "tanh", "log1p")]
    lines += [f"%r = {name} %a, %b : f32" for name in ("math.atan2", "math.powf", "arith.divf")]
    lines += [f"%n = arith.constant {n} : i32\n %r = math.fpowi %a, %n : f32, i32" for n in (3, -2)]
    compare(load, table("f32", lines), itertools.product([*FLOATS, 1.25], [2.0, -0.5, 3.0]), "float32")


def test_conversions(load):
    lines = [f"%n = arith.truncf %a : f32 to {t}\n %r = arith.extf %n : {t} to f32" for t in ("f16", "bf16")]
    lines += ["%n = arith.fptosi %a : f32 to i16\n %r = arith.uitofp %n : i16 to f32"]
    lines += ["%n = arith.fptoui %b : f32 to i32\n %r = arith.sitofp %n : i32 to f32"]
    lines += ["%n = arith.bitcast %a : f32 to i32\n %r = arith.sitofp %n : i32 to f32"]
    lines += ["%w = arith.extf %a : f32 to f64\n %s = arith.mulf %w, %w : f64\n %r = arith.truncf %s : f64 to f32"]
    compare(load, table("f32", lines), zip([1.0007, -300.7, 0.1], [3e9, 0.9, 7.5], strict=True), "float32", 0)


def test_rounding_modes(load):
    """The CPU runner ignores the mode, so the answer comes from the list of every float16."""
    modes = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
    function = load(table("f32", [f"%r = arith.truncf %a {mode} : f32 to f16" for mode in modes], "f16"))
    x = np.float32(
        [0, 1, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-12, 1 + 3 * 2**-12, 2**-25, 1e-9, 65504, 65519, 7e4, np.inf]
    )
    every = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float64)
    below, above = every[np.searchsorted(every, x, "right") - 1], every[np.searchsorted(every, x)]
    with np.errstate(all="ignore"):
        even = x.astype(np.float16)
        away = np.where(x - below == above - x, above, even)
    expected = np.stack([even, below, above, below, away], 1)
    np.testing.assert_array_equal(np.asarray(function(x, x)), expected)
    np.testing.assert_array_equal(np.asarray(function(-x, x)), -expected[:, [0, 2, 1, 3, 4]])


def test_without_fast_math_a_sum_keeps_its_rounding(load):
    lines = ["%s = arith.addf %a, %b : f32\n %r = arith.subf %s, %a : f32"]
    lines += ["%p = arith.mulf %b, %b : f32\n %n = arith.negf %p : f32\n %r = math.fma %b, %b, %n : f32"]
    lines += ["%p = arith.mulf %b, %b : f32\n %one = arith.constant 1.0 : f32\n %r = arith.subf %p, %one : f32"]
    found, _ = compare(load, table("f32", lines), [(2.0**30, 1 + 2.0**-12)], "float32", 0)
    assert found.tolist() == [[0, 2.0**-24, 2.0**-11]]


def test_ops_that_the_runner_cannot_lower(load):
    lines = ["%r = math.clampf %a to [%b, %b] : f32", "%s, %r = math.sincos %a : f32"]
    lines += ["%r = math.exp %a fastmath<fast> : f32"]
    quotient, tests = "%q = arith.divf %b, %a : f32\n", ("isnormal", "isnan", "isinf", "isfinite")
    lines += [f"{quotient} %c = math.{test} %q : f32\n %r = arith.uitofp %c : i1 to f32" for test in tests]
    a, b = np.float32([0, 0.5, -2, 0]), np.float32([1, 2, 0, 0])
    expected = np.stack([b, np.cos(a), np.exp(a), [0, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 1, 0]], 1)
    np.testing.assert_allclose(np.asarray(load(table("f32", lines))(a, b)), expected, 1e-4)
