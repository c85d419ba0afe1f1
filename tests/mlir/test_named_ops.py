"""Every named linalg op means what upstream's generalization of it means. No driver is needed: NumPy runs the IR."""

import functools
import re

import numpy as np
from mlir_oracle import arguments_for, opt, signatures

from spvkit import mlir
from spvkit.ir.core import Constant
from spvkit.mlir.named_ops import NAMED as ALL_NAMED
from spvkit.mlir.reading import symbols

NAMED = [name for name in ALL_NAMED if "_transpose_" not in name and "elemwise" not in name]
"""Those that MLIR 22 still has."""
PRODUCTS = {
    "dot": "5 5 -",
    "matvec": "3x5 5 3",
    "vecmat": "5 5x4 4",
    "matmul": "3x5 5x4 3x4",
    "mmt4d": "2x3x4x5 6x3x7x5 2x6x4x7",
    "batch_reduce_matmul": "2x3x5 2x5x4 3x4",
}
INTEGERS_ONLY = ("_q", "quantized", "unsigned")


def windowed(name):
    """The shapes, with strides of 2 and dilations of 3 where the op has those."""
    layouts = re.findall(r"_([ngcdhwfm]+)(?=_|$)", name)
    sizes = {"n": 2, "g": 3, "c": 4, "f": 5, "m": 6}
    image = layouts[0] if layouts else "dhw"[-int(name[-2]) :]
    window = layouts[1] if len(layouts) > 1 else [letter for letter in image if letter in "dhw"]
    output = image.replace("c", "f" if name.startswith("conv") else "cm" if "m" in window else "c")
    spatial = {"d": 1, "h": 2, "w": 3}, {"d": 2, "h": 3, "w": 2}
    stride, dilation = (2, 3) if layouts else (1, 1)
    reach = {k: (spatial[0][k] - 1) * stride + (spatial[1][k] - 1) * dilation + 1 for k in "dhw"}
    shapes = [
        "x".join(str((sizes | own)[letter]) for letter in letters)
        for letters, own in ((image, reach), (window, spatial[1]), (output, spatial[0]))
    ]
    steps = f"tensor<{sum(letter in 'dhw' for letter in image)}xi64>"
    return shapes, f"{{strides = dense<2> : {steps}, dilations = dense<3> : {steps}}}" * bool(layouts)


def function(name, op=None, attributes="", shapes=None, types=None):
    op = op or name
    base = op.removeprefix("quantized_")
    is_integer = any(word in op for word in INTEGERS_ONLY)
    if "conv" in op or "pooling" in op:
        shapes, attributes = windowed(op)
    elif not shapes and base in PRODUCTS:
        shapes = PRODUCTS[base].split()
    elif not shapes and base.startswith("batch"):
        shapes = [f"2x{shape}" for shape in PRODUCTS[base.removeprefix("batch_")].split()]
    is_mixed = shapes is not None
    count = (
        3 if op == "select" else 2 if op in ("add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf") else 1
    )
    shapes = shapes or ["3x4"] * (count + 1)
    types = types or ["i8" if is_mixed else "i32" if is_integer else "f32"] * (len(shapes) - 1) + [
        "i32" if is_integer else "f32"
    ]
    operands = [f"tensor<{shape}x{type}>".replace("-x", "") for shape, type in zip(shapes, types, strict=True)]
    operands[0] = {"select": "tensor<3x4xi1>", "fill": "f32", "copy": "tensor<3x4xi8>"}.get(op, operands[0])
    operands = ["f64", "f64", "i32", "tensor<3x4xf32>"] if op == "fill_rng_2d" else operands
    operands[2:2] = ["i32", "i32"] * ("quantized" in op or op.endswith("_q"))
    *inputs, output = operands
    arguments = ", ".join(f"%{k}: {type}" for k, type in enumerate(operands))
    ins = f"ins({', '.join(f'%{k}' for k in range(len(inputs)))} : {', '.join(inputs)})"
    call = f"linalg.{op} {attributes} {ins} outs(%{len(inputs)} : {output}) -> {output}"
    return f"func.func @{name}({arguments}) -> {output} {{\n %r = {call}\n return %r : {output}\n}}\n"


def maps(*results, loops="i, j, k"):
    return f"indexing_maps = [{', '.join(f'affine_map<({loops}) -> ({result})>' for result in results)}]"


TEXT = "".join(
    [
        *(function(name.removeprefix("linalg.")) for name in NAMED),
        function("cast_unsigned", "matmul", "{cast = #linalg.type_fn<cast_unsigned>}"),
        function("transposed", "matmul", maps("k, i", "j, k", "i, j"), ["5x3", "4x5", "3x4"]),
        function("broadcast_matmul", "matmul", maps("k", "k, j", "i, j"), ["5", "5x4", "3x4"]),
        function("contract", "contract", maps("k, i", "k, j", "j, i"), ["5x3", "5x4", "4x3"]),
        function("on_bools", "matmul", types=["i1"] * 3),
        function(
            "elementwise",
            "elementwise",
            "kind=#linalg.elementwise_kind<max_unsigned> " + maps("j, i", "j", "i, j", loops="i, j"),
            ["4x3", "4", "3x4"],
            ["i32"] * 3,
        ),
    ]
)


def evaluated(function, arguments):
    body = function.lower(*arguments).body
    given = dict(zip((parameter.name for parameter in function.parameters), arguments, strict=True))
    values = {value: np.asarray(given[value.name], value.dtype.dtype) for value in body.arguments}
    with np.errstate(all="ignore"):
        for op in body.ops:
            operands = [
                np.array(v.number, v.dtype.dtype) if isinstance(v, Constant) else values[v] for v in op.operands
            ]
            values[op.results[0]] = np.asarray(op.definition.numpy(*operands, **op.attributes))
    return values[body.yields[0]]


def test_named_ops_equal_their_generalizations(tmp_path, monkeypatch):
    monkeypatch.setattr(symbols, "_parsed", functools.cache(symbols._parsed))
    (custom := tmp_path / "custom.mlir").write_text(TEXT)
    (generic := tmp_path / "generic.mlir").write_text(opt(TEXT, "--mlir-print-op-generic"))
    (general := tmp_path / "general.mlir").write_text(opt(TEXT, "--linalg-generalize-named-ops"))
    assert general.read_text().count("linalg.generic") == TEXT.count("func.func")
    for name, (inputs, _) in signatures(TEXT).items():
        arguments = arguments_for(inputs)
        *found, expected = (evaluated(mlir.load(path, name), arguments) for path in (custom, generic, general))
        np.testing.assert_array_equal(found, [expected] * 2, name)


def test_softmax_is_the_composite_of_nn(tmp_path):
    type = "tensor<3x9xf32>"
    (path := tmp_path / "softmax.mlir").write_text(f"""func.func @f(%x: {type}) -> {type} {{
      %y = linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type}) -> {type}
      return %y : {type}
    }}""")
    assert "nn.softmax" in str(mlir.load(path).lower())
