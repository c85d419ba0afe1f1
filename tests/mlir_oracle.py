"""The independent answer for MLIR programs: upstream lowers them to LLVM, and its runner executes them on the CPU."""

import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import spvkit as sk

OPT, RUNNER = shutil.which("mlir-opt-22"), shutil.which("mlir-runner-22")
PROGRAMS = Path(__file__).parent / "mlir" / "programs"
DYNAMIC_SIZE, INDEX_ARGUMENT = 7, 3

_DECOMPOSE = """
%softmax = transform.structured.match ops{["linalg.softmax"]} in %root : (!op) -> !op
%parts = transform.structured.decompose_interface %softmax : (!op) -> !op
%packs = transform.structured.match ops{["linalg.pack"]} in %root : (!op) -> !transform.op<"linalg.pack">
transform.foreach %packs : !transform.op<"linalg.pack"> {
^bb0(%pack: !transform.op<"linalg.pack">):
  %0:3 = transform.structured.lower_pack %pack : (!transform.op<"linalg.pack">)
    -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
}
%unpacks = transform.structured.match ops{["linalg.unpack"]} in %root : (!op) -> !transform.op<"linalg.unpack">
transform.foreach %unpacks : !transform.op<"linalg.unpack"> {
^bb0(%unpack: !transform.op<"linalg.unpack">):
  %0:4 = transform.structured.lower_unpack %unpack : (!transform.op<"linalg.unpack">) -> (!transform.op<"tensor.empty">,
    !transform.op<"linalg.transpose">, !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
}
%functions = transform.structured.match ops{["func.func"]} in %root : (!op) -> !op
transform.apply_patterns to %functions {
  transform.apply_patterns.vector.lower_masked_transfers
  transform.apply_patterns.vector.lower_contraction
} : !op
"""
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
_TO_LLVM = """convert-linalg-to-loops scf-forall-to-for lower-vector-mask lower-vector-multi-reduction
convert-vector-to-scf expand-realloc memref-expand expand-strided-metadata affine-expand-index-ops lower-affine
convert-scf-to-cf convert-math-to-funcs arith-expand convert-vector-to-llvm convert-math-to-llvm convert-math-to-libm
convert-to-llvm reconcile-unrealized-casts"""


def _run(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60, check=False)
    assert not done.returncode, done.stderr[:3000]
    return done.stdout


def opt(text, *flags, script=None):
    """What mlir-opt makes of the text. A script is the body of a transform sequence on %root, and runs first."""
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as library:
        if script:
            library.write(
                "!op = !transform.any_op\nmodule attributes {transform.with_named_sequence} {\n"
                f"transform.named_sequence @__transform_main(%root: !op) {{\n{script}\ntransform.yield }} }}"
            )
            library.flush()
            preload = f"--transform-preload-library=transform-library-paths={library.name}"
            flags = (preload, "--transform-interpreter", *flags)
        return _run([OPT, "--mlir-disable-threading", *flags], text)


@functools.cache
def signatures(text):
    """For each public function, the text of its argument types and of its result types."""
    found = {}
    pattern = r'"func.func"\(\) <\{.*?function_type = \((.*?)\) -> \(?(.*?)\)?, sym_name = "(\w+)"\}'
    for line in opt(text, "--mlir-print-op-generic", "--mlir-print-local-scope").splitlines():
        if match := re.search(pattern, line):
            lists = (re.findall(r"\w+(?:<(?:[^<>]|<[^<>]*>)*>)?", types) for types in match.groups()[:2])
            found[match[3]] = tuple(lists)
    return found


def _parts(type):
    kind, sizes, element = re.match(r"(?:(\w+)<)?((?:[\d?]+x)*)(\w+)", type).groups()
    return kind, sizes.split("x")[:-1], element


def _dtype(element):
    special = {"index": "int64", "i1": "bool", "bf16": "bfloat16"}
    return getattr(sk, special.get(element) or {"i": "int", "f": "float"}[element[0]] + element[1:]).dtype


def arguments_for(types, seed=0):
    """Floats are multiples of a quarter, so that short sums are exact in any order."""
    random, arguments = np.random.default_rng(seed), []
    for kind, sizes, element in map(_parts, types):
        shape = [DYNAMIC_SIZE if size == "?" else int(size) for size in sizes]
        values = random.integers(0, 2, shape) if element == "i1" else random.integers(-9, 10, shape)
        values = np.array(values / 4 if "f" in element else values, _dtype(element))
        arguments.append(values if kind else INDEX_ARGUMENT if element == "index" else values.item())
    return arguments


def _constant(name, type, value):
    kind, _, element = _parts(type)
    array = np.array(value, _dtype(element), order="C")
    static = "x".join([*map(str, array.shape), element])
    data = np.packbits(array, None, "little") if element == "i1" else array
    text = f'dense<"0x{data.tobytes().hex()}">' if array.size else "dense<>"
    if element == "i1" and array.size:
        text = f"dense<{str(array.tolist()).lower()}>"
    if kind == "vector":
        return [f"{name} = arith.constant {text} : {type}"]
    lines = [f"{name}_c = arith.constant {text} : tensor<{static}>"]
    if kind == "memref":
        return [
            *lines,
            f"{name}_m = memref.alloc() : memref<{static}>",
            f"bufferization.materialize_in_destination {name}_c in writable {name}_m"
            f" : (tensor<{static}>, memref<{static}>) -> ()",
            f"{name} = memref.cast {name}_m : memref<{static}> to {type}",
        ]
    use = f"cast {name}_c : tensor<{static}> to {type}" if kind else f"extract {name}_c[] : tensor<{static}>"
    return [*lines, f"{name} = tensor.{use}"]


def _printed(name, type):
    """Prints the sizes, then the bits of each element."""
    kind, sizes, element = _parts(type)
    lines, axes = [], range(len(sizes))
    if kind == "vector":
        memory = f"memref<{'x'.join([*sizes, element])}>"
        lines += [f"%m = memref.alloca() : {memory}"]
        for place in np.ndindex(*map(int, sizes)):
            tag = "_".join(map(str, place))
            lines += [f"%e{tag} = vector.extract {name}{list(place)} : {element} from {type}"]
            lines += [f"affine.store %e{tag}, %m{list(place)} : {memory}"]
        name, kind, type = "%m", "memref", memory
    for axis in axes:
        lines += [f"%a{axis} = arith.constant {axis} : index", f"%n{axis} = {kind}.dim {name}, %a{axis} : {type}"]
        lines += [f"vector.print %n{axis} : index"]
    lines += [f"scf.for %i{axis} = %zero to %n{axis} step %one {{" for axis in axes]
    if kind:
        read = "tensor.extract" if kind == "tensor" else "memref.load"
        lines += [f"%x = {read} {name}[{', '.join(f'%i{axis}' for axis in axes)}] : {type}"]
        name = "%x"
    if "f" in element:
        lines += [f"%bits = arith.bitcast {name} : {element} to i{element[-2:]}"]
        name, element = "%bits", f"i{element[-2:]}"
    return ["scf.if %true {", *lines, f"vector.print {name} : {element}", "}" * len(sizes), "}"]


def printed_on_cpu(module):
    """By its function @entry."""
    flags = ["--convert-elementwise-to-linalg", BUFFERIZE]
    lowered = opt(module, *flags, *(f"--{name}" for name in _TO_LLVM.split()), script=_DECOMPOSE)
    libraries = ",".join(map(str, (Path(RUNNER).resolve().parents[1] / "lib").glob("libmlir_*runner_utils.so.*")))
    return _run([RUNNER, "-e=entry", "--entry-point-result=void", f"--shared-libs={libraries}"], lowered)


def on_cpu(text, calls):
    """For each name and its arguments: the results, and then the memref arguments as the call leaves them."""
    known, shown = signatures(text), {}
    lines = ["%zero = arith.constant 0 : index", "%one = arith.constant 1 : index", "%true = arith.constant true"]
    for name, arguments in calls.items():
        inputs, outputs = known[name]
        names, results = (
            [f"%{name}_{side}{k}" for k in range(len(types))] for side, types in zip("ar", known[name], strict=True)
        )
        lines += [line for parts in zip(names, inputs, arguments, strict=True) for line in _constant(*parts)]
        call = f"func.call @{name}({', '.join(names)}) : ({', '.join(inputs)}) -> ({', '.join(outputs)})"
        lines += [f"{', '.join(results)} = {call}" if results else call]
        shown[name] = [
            *zip(results, outputs, strict=True),
            *(p for p in zip(names, inputs, strict=True) if "memref" in p[1]),
        ]
        lines += [line for pair in shown[name] for line in _printed(*pair)]
    module = opt(text).rstrip().removesuffix("}") + "func.func @entry() {\n" + "\n".join(lines) + "\nreturn } }"
    numbers = map(int, printed_on_cpu(module).split())

    def read(type):
        _, sizes, element = _parts(type)
        shape, dtype = [next(numbers) for _ in sizes], _dtype(element)
        bits = [next(numbers) % 256**dtype.itemsize for _ in range(int(np.prod(shape)))]
        return np.array(bits, f"u{dtype.itemsize}").view(dtype).reshape(shape)

    return {name: [read(type) for _, type in pairs] for name, pairs in shown.items()}


def on_device(function, arguments):
    """What `on_cpu` gives for one call."""
    arguments = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
    results = function(*arguments)
    results = results if isinstance(results, tuple) else () if results is None else (results,)
    written = [value for value, own in zip(arguments, function.parameters, strict=True) if own.kind == "memref"]
    return [*map(np.asarray, results), *written]


def assert_same(found, expected, tolerance=1e-5):
    assert len(found) == len(expected)
    for position, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"result {position}"
        if a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, f"result {position}")
        else:
            wide = a.astype(np.float64), b.astype(np.float64)
            np.testing.assert_allclose(*wide, tolerance, tolerance / 10, err_msg=f"result {position}")
