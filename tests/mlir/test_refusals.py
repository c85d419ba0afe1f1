"""What cannot be compiled is refused with its cause and place, and no attribute is lost on the way in."""

import random
import re

import numpy as np
import pytest
from mlir_oracle import PROGRAMS, opt

import spvkit as sk
from spvkit import mlir
from spvkit.mlir.attributes import FastMath, FloatPredicate, Overflow, Rounding
from spvkit.mlir.reading.symbols import Symbols

HEAD = "func.func @f(%m: memref<4xf32>, %t: tensor<?xf32>, %x: f32, %k: i32, %i: index, %c: i1) {\n"
SPECS = sk.ArraySpec(4, "float32"), sk.ArraySpec(3, "float32"), 1.0, 1, 1, True
TAG = "%g = memref.alloc() : memref<1xi32>\n"
GENERIC = "`mlir-opt --mlir-print-op-generic`"

VALID = {
    "%v = vector.broadcast %x : f32 to vector<2xf32>\n"
    "%0:2 = vector.to_elements %v : vector<2xf32>": f"syntax of vector.to_elements; {GENERIC}",
    "%0 = tosa.abs %t : (tensor<?xf32>) -> tensor<?xf32>": "2:6: the op tosa.abs is not supported",
    '%0 = "gpu.lane_id"() : () -> index': "2:6: the op gpu.lane_id is not supported",
    TAG + "memref.dma_wait %g[%i], %i : memref<1xi32>": "3:1: the op memref.dma_wait is not supported",
    TAG + "affine.dma_wait %g[0], %i : memref<1xi32>": "3:1: the op affine.dma_wait is not supported",
    "%0 = arith.trunci %k : i32 to i7": "2:6: the element type i7 is not supported",
    "%0 = memref.alloc() : memref<4xf32, 9>": "2:6: the memory space 9 is not supported",
    "%0 = vector.broadcast %x : f32 to vector<[4]xf32>": "2:6: the scalable type vector<[4]xf32> is not supported",
    '%0 = tensor.empty() : tensor<4xf32, "sparse">': '2:6: a tensor with the encoding "sparse" is not supported',
    "%0 = arith.constant sparse<[[1]], [2.0]> : tensor<4xf32>": "2:6: arith.constant needs a dense constant",
    "call @f(%m, %t, %x, %k, %i, %c) "
    ": (memref<4xf32>, tensor<?xf32>, f32, i32, index, i1) -> ()": "2:1: func.call makes @f recursive",
    "cf.cond_br %c, ^a, ^b\n^a:\ncf.br ^b\n^b:\ncf.cond_br %c, ^a, ^end\n^end:": "6:1: cf.cond_br closes a loop",
    "%0 = tensor.cast %t : tensor<?xf32> to tensor<5xf32>": "2:6: tensor.cast needs equal shapes, not (3) and (5)",
    "%0 = tensor.empty() : tensor<4xf32>\n%1 = linalg.exp ins(%t : tensor<?xf32>) outs(%0 : tensor<4xf32>)"
    "-> tensor<4xf32>": "3:6: linalg.exp has operands whose shapes (3,) and (4,) do not fit",
    "%0 = memref.load %m[%i] : memref<4xf32>\n%1 = arith.fptosi %0 : f32 to i32\n"
    "%n = arith.index_cast %1 : i32 to index\n"
    "%2 = memref.alloc(%n) : memref<?xf32>": "5:6: memref.alloc needs a size that is known only on the device",
    "%0 = memref.alloc() : memref<4xf32, strided<[2]>>\n%1 = memref.reinterpret_cast %0 to offset: [0], sizes: [2], "
    "strides: [1] : memref<4xf32, strided<[2]>> to memref<2xf32>": "3:6: memref.reinterpret_cast needs the layout",
}
INVALID = {
    '%0 = "arith.addf"(%x, %x) <{roundingmode = 1 : i32}> : (f32, f32) -> f32': "has the attribute roundingmode",
    '%0 = "arith.addf"(%x, %x) <{future = 1}> : (f32, f32) -> f32': "2:6: arith.addf has the attribute future",
    '%0 = "arith.cmpi"(%k, %k) <{predicate = 11}> : (i32, i32) -> i1': "2:6: arith.cmpi cannot have predicate = 11",
    '%0 = "arith.cmpi"(%k, %k) : (i32, i32) -> i1': "2:6: arith.cmpi needs the attribute predicate",
    '%0 = "arith.addf"(%x) : (f32) -> f32': "2:6: arith.addf is malformed",
    '%0 = "arith.addf"(%x, %x) : (f32, f32) -> i32': "2:6: arith.addf has a value of float32 where it declares int32",
    '%0 = "arith.addf"(%k, %k) : (i32, i32) -> i32': "2:6: arith.addf takes floats, not int32",
    "%0 = arith.addf %x, %y : f32": "values used but not defined: [%y]",
    "%0 = memref.load %m[%i] {alignment = 3} : memref<4xf32>": "2:6: memref.load cannot have alignment = 3",
    "%0 = arith.constant dense<[1.0]> : tensor<2xf32>": "these elements do not make a tensor<2xf32>",
    '%0 = "tensor.from_elements"() : () -> tensor<2xf32>': "2:6: tensor.from_elements is malformed",
    "call @absent() : () -> ()": "2:1: func.call names @absent, which this file does not define",
    "scf.if %c {" * 60 + "}" * 60: "regions are nested more than 48 deep",
    "%0 = affine.apply affine_map<(d) -> (" + "(" * 2000: "nested too deeply",
}


@pytest.mark.parametrize("body", [*VALID, *INVALID], ids=range(len(VALID) + len(INVALID)))
def test_refusal(load, body):
    with pytest.raises(sk.Error) as raised:
        load(f"{HEAD}{body}\nreturn }}", is_valid=body in VALID).lower(*SPECS)
    assert "f.mlir:" in str(raised.value)
    assert (VALID | INVALID)[body] in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (SPECS[:2], TypeError, r"@f\(m, t, x, k, i, c\) takes 6 arguments, not 2"),
        ((np.zeros(5, np.float32), *SPECS[1:]), ValueError, r"m is a memref<4xfloat32>, but .* shape \(5,\)"),
        ((np.zeros(4), *SPECS[1:]), TypeError, "needs an array of float32, not float64"),
        ((*SPECS[:3], 1.5, 1, True), TypeError, "the argument k must be int32, not 1.5"),
        ((*SPECS[:3], 2**31, 1, True), ValueError, "the argument k is 2147483648"),
        (("text", *SPECS[1:]), TypeError, "the argument m must be an array"),
    ],
)
def test_wrong_arguments(load, arguments, error, message):
    with pytest.raises(error, match=message) as raised:
        load(HEAD + "return }", is_valid=False).lower(*arguments)
    assert isinstance(raised.value, sk.Error)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"ML\xefR\x01", "is MLIR bytecode"),
        (b"// \xe9", "is not UTF-8"),
        (b"", "f.mlir"),
        (b"module {}", "no function"),
    ],
)
def test_files_that_are_not_programs(tmp_path, data, message):
    (path := tmp_path / "f.mlir").write_bytes(data)
    with pytest.raises(sk.Error, match=message):
        mlir.load(path)


def test_calls_that_multiply_are_refused_before_they_are_inlined(load):
    calls = [f"func.func @f{n + 1}() {{\n" + f"call @f{n}() : () -> ()\n" * 2 + "return }\n" for n in range(40)]
    with pytest.raises(sk.CompileError, match="more than 200,000 ops"):
        load("func.func @f0() { return }\n" + "".join(calls))


def test_aliases_that_multiply_are_refused(tmp_path):
    aliases = "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(40))
    (path := tmp_path / "f.mlir").write_text(f"!t0 = f32\n{aliases} func.func @f(%x: !t40) {{ return }}")
    with pytest.raises(sk.CompileError, match="!t16 expands to more than 1,000,000 characters"):
        mlir.load(path)


def test_loops_that_multiply_are_refused_before_they_are_unrolled(load):
    pair = "memref<f32>, memref<f32>"
    swaps, conditions = "", "%k0 = arith.constant false"
    for n in range(4):
        head = f"%r{n}:2 = affine.for %i{n} = 0 to 200 iter_args(%p{n} = %p{n + 1}, %q{n} = %q{n + 1}) -> ({pair})"
        swaps = f"{head} {{ {swaps} affine.yield %q{n}, %p{n} : {pair} }}"
    with pytest.raises(sk.CompileError, match="past the limit of 1,000,000 ops"):
        load(f"func.func @f(%p4: memref<f32>, %q4: memref<f32>) {{ {swaps} return }}").compile(target="vulkan1.1")
    for _ in range(20):
        conditions = f"scf.while : () -> () {{ {conditions} scf.condition(%c) }} do {{ scf.yield }}"
    with pytest.raises(sk.CompileError, match="more than 200,000 ops"):
        load(f"func.func @f(%c: i1) {{ {conditions} return }}")


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"]], ids=["custom", "generic"])
def test_attributes_are_typed(flags):
    lines = {
        "arith.addf %x, %x fastmath<nnan, reassoc> {note} : f32": {"fastmath": FastMath.nnan | FastMath.reassoc},
        "math.exp %x fastmath<fast> : f32": {"fastmath": FastMath.fast},
        "arith.muli %k, %k overflow<nsw, nuw> : i32": {"overflowFlags": Overflow.nsw | Overflow.nuw},
        "arith.cmpf ult, %x, %x fastmath<nsz> : f32": {"predicate": FloatPredicate.ult, "fastmath": FastMath.nsz},
        "arith.truncf %x downward : f32 to f16": {"roundingmode": Rounding.downward},
        "memref.load %m[%i] {nontemporal = true, alignment = 8} : memref<4xf32>": {"nontemporal": True, "alignment": 8},
        "memref.alloca() {alignment = 16} : memref<4xf32>": {"alignment": 16},
    }
    text = HEAD + "".join(f"%{number} = {line}\n" for number, line in enumerate(lines)) + "return }"
    assert [op.attributes for op in Symbols(opt(text, *flags), "f.mlir")["f"].region.body] == list(lines.values())


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.mlir")), ids=lambda path: path.stem)
def test_damaged_text_never_gives_another_exception(path, tmp_path):
    chooser, outcomes = random.Random(0), set()
    texts = [path.read_text(), opt(path.read_text(), "--mlir-print-op-generic")]
    for trial in range(4):
        text = texts[trial % 2]
        words = list(re.finditer(r"%\w+|\b\d+\b|\b\w+\.\w+", text))
        lost = chooser.choice(words)
        other = chooser.choice([word[0] for word in words if word[0][0].isalpha() == lost[0][0].isalpha()])
        (damaged := tmp_path / "f.mlir").write_text(text[: lost.start()] + other + text[lost.end() :])
        try:
            name = re.findall(r'(?:func.func @|sym_name = ")(\w+)', text[: lost.end()] + ' sym_name = "f')[-2:][0]
            mlir.load(damaged, name).lower()
        except sk.Error as error:
            outcomes.add(error.message)
    assert outcomes


UNREADABLE = """
func.func @tosa(%t: tensor<2xf32>) -> tensor<2xf32> { // }
  %0 = scf.execute_region -> tensor<2xf32> {
    %1 = tosa.abs %t {note = "{"} : (tensor<2xf32>) -> tensor<2xf32>
    scf.yield %1 : tensor<2xf32>
  }
  return %0 : tensor<2xf32>
}
memref.global "private" @odd : memref<2xi7> = dense<1>
ml_program.global private @weights(dense<4> : tensor<4xi32>) : tensor<4xi32>
func.func private @sparse() { %0 = arith.constant sparse<[[1]], [2.0]> : tensor<4xf32> return } func.func @caller(
    %t: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @tosa(%t) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @main(%t: f32) -> f32 { %0 = arith.negf %t : f32 return %0 : f32 }
func.func @last() { %0 = gpu.lane_id %1 = arith.constant dense<1> : tensor<2xi7> return }
"""


@pytest.mark.parametrize("flags", [None, [], ["--mlir-print-op-generic"]], ids=["written", "custom", "generic"])
def test_only_what_is_called_must_be_readable(load, flags):
    text = UNREADABLE if flags is None else opt(UNREADABLE, *flags)
    assert "negative" in str(load(text).lower())
    line = 1 + text[: text.index("tosa.abs")].count("\n")
    for name in ("tosa", "caller"):
        with pytest.raises(sk.CompileError, match=rf"f.mlir:{line}:\d+: the op tosa.abs is not supported"):
            load(text, name)


def test_an_error_quotes_the_line_as_it_is_after_an_edit(load):
    for op in ("tosa.abs", "tosa.exp"):
        with pytest.raises(sk.CompileError, match=f"\n +%0 = {op} %t"):
            load(f"{HEAD}%0 = {op} %t : (tensor<?xf32>) -> tensor<?xf32>\nreturn }}")


@pytest.mark.parametrize("head", ["func.fnc @main", "fnc.func @main", "func.func main"])
def test_a_misspelt_function_is_not_passed_over_for_its_helper(load, head):
    with pytest.raises(sk.CompileError, match=r"f\.mlir:2:"):
        load(f"func.func @helper() {{ return }}\n{head}() {{ call @helper() : () -> () return }}", is_valid=False)
