"""Loading, calling and compiling."""

import itertools
import pickle
import runpy
import subprocess
import sys

import numpy as np
import pytest
from mlir_oracle import PROGRAMS, opt

import spvkit as sk
from spvkit import mlir
from spvkit.base.target import NAMED
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program

device = pytest.mark.device

SCALE = """func.func @scale(%by: f32, %x: tensor<4xf32>, %out: memref<4xf32>) -> tensor<4xf32> {
  %all = tensor.splat %by : tensor<4xf32>
  %0 = arith.mulf %all, %x : tensor<4xf32>
  bufferization.materialize_in_destination %0 in writable %out : (tensor<4xf32>, memref<4xf32>) -> ()
  return %x : tensor<4xf32>
}"""
COUNTER = """memref.global @count : memref<i32> = dense<10>
func.func @main(%by: i32) -> i32 {
  %count = memref.get_global @count : memref<i32>
  %old = memref.load %count[] : memref<i32>
  %new = arith.addi %old, %by : i32
  memref.store %new, %count[] : memref<i32>
  return %new : i32
}"""
X = np.float32([1, 2, 3, 4])


@device
def test_a_program_is_saved_and_a_function_pickled(load, tmp_path):
    function = load(SCALE)
    function.compile(target="vulkan1.1").save(tmp_path / "saved")
    for copy in (sk.load(tmp_path / "saved"), pickle.loads(pickle.dumps(function)), sk.jit(function)):
        out = sk.zeros(4)
        np.testing.assert_array_equal(np.asarray(copy(2.0, X, out)), X)
        np.testing.assert_array_equal(np.asarray(out), 2 * X)


@device
def test_a_tensor_is_a_value_even_if_its_array_is_also_a_memref(load):
    x = sk.asarray(X)
    result = load(SCALE)(3, x, x)
    assert (result.tolist(), x.tolist()) == ([1, 2, 3, 4], [3, 6, 9, 12])


@device
def test_memrefs_may_be_views_that_overlap(load):
    function = load("""!view = memref<?xi32, strided<[?], offset: ?>>
    func.func @f(%from: !view, %to: !view) {
      affine.for %i = 0 to 3 {
        %v = affine.load %from[%i] : !view
        affine.store %v, %to[%i] : !view
      }
      return
    }""")
    x = sk.arange(9, dtype=sk.int32)
    assert function(x[1:6:2], x[3:8:2]) is None
    assert x.tolist() == [0, 1, 2, 1, 4, 1, 6, 1, 8]


@device
def test_a_global_keeps_its_value_between_calls(load):
    function = load(COUNTER)
    assert [int(function(by)) for by in (1, 5)] == [11, 16]
    program = function.compile()
    assert [int(program(by)) for by in (2, 2)] == [12, 14]


@device
def test_shapes_and_sizes_may_change_from_call_to_call(load):
    function = load("""func.func @f(%x: tensor<?xindex>, %n: index) -> tensor<?xindex> {
      %0 = tensor.extract_slice %x[1] [%n] [1] : tensor<?xindex> to tensor<?xindex>
      return %0 : tensor<?xindex>
    }""")
    assert [function(np.arange(size), n).tolist() for size, n in ((5, 2), (9, 3), (5, 0))] == [[1, 2], [1, 2, 3], []]
    with pytest.raises(IndexError, match=r"f\.mlir:2:12: tensor\.extract_slice reaches from 1 to 5"):
        function(np.arange(5), 5)


@device
def test_a_dynamic_dimension_is_compiled_once_for_a_class_of_sizes(load):
    function = load("""func.func @f(%x: memref<?xi32>) -> index {
      %zero = arith.constant 0 : index
      %n = memref.dim %x, %zero : memref<?xi32>
      affine.for %i = 0 to %n {
        %v = arith.index_cast %i : index to i32
        memref.store %v, %x[%i] : memref<?xi32>
      }
      return %n : index
    }""")
    program = function.compile(sk.ArraySpec("n", sk.int32))
    for size, run in itertools.product((10, 11, 9, 64, 33), (function, program)):
        assert (int(run(x := sk.zeros(size, sk.int32))), x.tolist()) == (size, list(range(size)))
    assert sum(map(len, function._passing_integers._compiled.values())) == 2


@device
def test_a_size_that_an_index_gives_is_left_open(load):
    function = load("""func.func @f(%n: index, %x: f32) -> tensor<?xf32> {
      %result = tensor.splat %x[%n] : tensor<?xf32>
      return %result : tensor<?xf32>
    }""")
    for size in 10, 11, 64, 33:
        assert function(size, 2.0).tolist() == [2] * size
    assert sum(map(len, function._sizing_integers._compiled.values())) == 1


@device
def test_a_product_with_named_lengths_takes_the_length_1(load):
    function = load("""!m = tensor<?x?xf32>
    func.func @f(%a: !m, %b: !m, %c: !m) -> !m {
      %result = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
      return %result : !m
    }""")
    program = function.compile()
    for m, k, n in (2, 0, 3), (0, 2, 3), (1, 3, 4), (3, 1, 4), (3, 4, 1), (1, 1, 1):
        a, b, c = (np.arange(x * y, dtype=np.float32).reshape(x, y) for x, y in ((m, k), (k, n), (m, n)))
        np.testing.assert_array_equal(program(a, b, c), a @ b + c)


@device
def test_gather_and_scatter(load):
    """Upstream has no lowering for these."""
    function = load("""func.func @f(%x: tensor<4x3x5xi32>, %at: tensor<2x2xindex>)
      -> (tensor<2x3xi32>, tensor<4x3x5xi32>) {
      %0 = tensor.gather %x[%at] gather_dims([0, 2]) : (tensor<4x3x5xi32>, tensor<2x2xindex>) -> tensor<2x3xi32>
      %1 = tensor.gather %x[%at] gather_dims([0, 2]) unique
        : (tensor<4x3x5xi32>, tensor<2x2xindex>) -> tensor<2x1x3x1xi32>
      %2 = arith.muli %1, %1 : tensor<2x1x3x1xi32>
      %3 = tensor.scatter %2 into %x[%at] scatter_dims([0, 2]) unique
        : (tensor<2x1x3x1xi32>, tensor<4x3x5xi32>, tensor<2x2xindex>) -> tensor<4x3x5xi32>
      return %0, %3 : tensor<2x3xi32>, tensor<4x3x5xi32>
    }""")
    x = np.arange(60, dtype=np.int32).reshape(4, 3, 5)
    gathered, scattered = function(x, [[3, 1], [0, 4]])
    np.testing.assert_array_equal(np.asarray(gathered), x[[3, 0], :, [1, 4]])
    x[[3, 0], :, [1, 4]] **= 2
    np.testing.assert_array_equal(np.asarray(scattered), x)


@device
def test_vector_ops_that_need_the_generic_form(load):
    function = load(
        opt(
            """func.func @f(%a: vector<3xi32>, %b: vector<3xi32>, %first: vector<i32>)
      -> (vector<6xi32>, vector<3xi32>, i32) {
      %0 = vector.interleave %a, %b : vector<3xi32> -> vector<6xi32>
      %1:2 = vector.scan <add>, %0, %first {inclusive = false, reduction_dim = 0} : vector<6xi32>, vector<i32>
      %2:2 = vector.deinterleave %1#0 : vector<6xi32> -> vector<3xi32>
      %3:3 = vector.to_elements %2#0 : vector<3xi32>
      return %1#0, %2#1, %3#2 : vector<6xi32>, vector<3xi32>, i32
    }""",
            "--mlir-print-op-generic",
        )
    )
    results = function([1, 2, 3], [10, 20, 30], 100)
    assert [result.tolist() for result in results] == [[100, 101, 111, 113, 133, 136], [101, 113, 136], 133]


@device
def test_an_assertion_is_checked_on_the_device():
    function = mlir.load(PROGRAMS / "branches.mlir", "cases")
    with pytest.raises(sk.KernelError, match=r"branches\.mlir:\d+:3: .*too large"):
        function(np.full(60, 11, np.int32))
        sk.synchronize()


@device
def test_a_loop_that_a_driver_cuts_short_is_an_error(load):
    function = load("""func.func @f(%n: i32) -> i32 {
      %one = arith.constant 1 : i32
      %0:2 = scf.while (%i = %one, %sum = %one) : (i32, i32) -> (i32, i32) {
        %goes_on = arith.cmpi slt, %i, %n : i32
        scf.condition(%goes_on) %i, %sum : i32, i32
      } do {
      ^bb0(%i: i32, %sum: i32):
        %next = arith.addi %i, %one : i32
        %more = arith.xori %sum, %i : i32
        scf.yield %next, %more : i32, i32
      }
      return %0#1 : i32
    }""")
    if sk.default_device().target.max_loop_iterations:
        with pytest.raises(sk.KernelError, match="cut short"):
            int(function(100_003))
    else:
        assert int(function(100_003)) == 1 ^ np.bitwise_xor.reduce(np.arange(100_003))


SPACES = """func.func @f(%x: memref<70xi32, 1>) {
  affine.parallel (%i) = (0) to (70) {
    %t = memref.alloca() : memref<2xi32, SPACE>
    %v = affine.load %x[%i] : memref<70xi32, 1>
    affine.store %v, %t[%i mod 2] : memref<2xi32, SPACE>
    %w = affine.load %t[%i mod 2] : memref<2xi32, SPACE>
    %s = arith.addi %v, %w : i32
    affine.store %s, %x[%i] : memref<70xi32, 1>
  }
  %all = memref.alloc() : memref<70xi32, SPACE>
  memref.copy %x, %all : memref<70xi32, 1> to memref<70xi32, SPACE>
  affine.for %i = 0 to 70 {
    %v = affine.load %all[69 - %i] : memref<70xi32, SPACE>
    affine.store %v, %x[%i] : memref<70xi32, 1>
  }
  return
}"""


@device
@pytest.mark.parametrize(
    ("space", "storage_class"),
    [
        ("#gpu.address_space<workgroup>", "Workgroup"),
        ("#spirv.storage_class<Function>", "Function"),
        ("1", "StorageBuffer"),
    ],
)
def test_memory_spaces_become_storage_classes(load, space, storage_class):
    program = load(SPACES.replace("SPACE", space)).compile()
    for module in program.modules:
        assert (" Workgroup" in module.disassemble()) == (storage_class == "Workgroup")
        assert (" Function\n" in module.disassemble()) == (storage_class == "Function")
    program(x := np.arange(70, dtype=np.int32))
    np.testing.assert_array_equal(x, 2 * np.arange(70)[::-1])


def test_tensor_code_is_fused_and_gets_the_tuned_schedule():
    specs = [sk.ArraySpec(shape, "float32") for shape in ((64, 5), (5, 6), (6,))]
    program = mlir.load(PROGRAMS / "linalg.mlir", "layer").compile(*specs, target="vulkan1.1")
    native = sk.jit(lambda x, w, b: sk.maximum(x @ w + b, 0)).compile(*specs, target="vulkan1.1")
    (entry,), (expected,) = ([module.reflect().entry_points[0] for module in own.modules] for own in (program, native))
    assert (entry.name.split("_", 1)[1], entry.workgroup_size) == (
        expected.name.split("_", 1)[1],
        expected.workgroup_size,
    )
    assert "linalg.mlir:11" in str(program)


@device
def test_resources_and_a_transform_script_are_read(load):
    function = load("""func.func @f() -> tensor<2xi32> {
      %0 = arith.constant dense_resource<weights> : tensor<2xi32>
      return %0 : tensor<2xi32>
    }
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
        %0 = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }
    {-# dialect_resources: { builtin: { weights: "0x0400000007000000FFFFFFFF" } } #-}""")
    assert function().tolist() == [7, -1]


def test_a_file_may_have_a_mark_windows_line_ends_and_any_name(tmp_path):
    (path := tmp_path / "mon modèle.mlir").write_bytes(f"// é\n{SCALE}".replace("\n", "\r\n").encode("utf-8-sig"))
    assert [parameter.name for parameter in mlir.load(path).parameters] == ["by", "x", "out"]


def test_the_function_is_chosen_by_name_or_is_the_only_root(load):
    helper = "func.func @helper() { return }\n"
    assert load(helper + "func.func @top() { call @helper() : () -> ()\n return }").name == "top"
    assert load(helper + COUNTER).name == "main"
    assert load(helper + COUNTER, "helper").name == "helper"
    with pytest.raises(ValueError, match="several functions, so name one of them: helper, scale"):
        load(helper + SCALE)
    with pytest.raises(ValueError, match="has no function other; it has scale"):
        load(SCALE, "other")


def test_without_xdsl_the_error_names_the_extra():
    code = f"import sys; sys.modules['xdsl'] = None; import spvkit.mlir as m; m.load({str(PROGRAMS / 'loops.mlir')!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "extra mlir: pip install" in done.stderr.splitlines()[-1]


@device
def test_complex_numbers_and_buffers_of_tensors(load):
    function = load("""!z = complex<f32>
    func.func @f(%a: tensor<2x!z> {bufferization.writable = true}, %bits: tensor<2xui32>)
      -> (tensor<2x!z>, tensor<2xf32>) {
      %new = bufferization.alloc_tensor() copy(%a) : tensor<2x!z>
      %0 = linalg.map ins(%a : tensor<2x!z>) outs(%new : tensor<2x!z>) (%x: !z, %old: !z) {
        %re = complex.re %x : !z
        %size = complex.abs %x : !z
        %y = complex.create %size, %re : !z
        %c = complex.conj %y : !z
        %r = complex.mul %c, %x : !z
        linalg.yield %r : !z
      }
      %memref = bufferization.to_buffer %0 : tensor<2x!z> to memref<2x!z>
      %clone = bufferization.clone %memref : memref<2x!z> to memref<2x!z>
      %1 = bufferization.to_tensor %clone restrict : memref<2x!z> to tensor<2x!z>
      %2 = tensor.bitcast %bits : tensor<2xui32> to tensor<2xf32>
      bufferization.dealloc_tensor %new : tensor<2x!z>
      return %1, %2 : tensor<2x!z>, tensor<2xf32>
    }""")
    a = np.complex64([3 + 4j, -1j])
    product, floats = function(a, X[:2].view(np.uint32))
    np.testing.assert_allclose(np.asarray(product), (abs(a) - 1j * a.real) * a, 1e-6)
    assert floats.tolist() == [1, 2]


def test_the_manual_has_the_table_of_ops():
    root = PROGRAMS.parents[2]
    assert runpy.run_path(str(root / "tools/mlir_ops"))["table"]() in (root / "docs/mlir.md").read_text(
        encoding="utf-8"
    )


REPEATED = """func.func @f(%n: i32, %x: f32) -> f32 {
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %r = scf.for %i = %0 to %n step %1 iter_args(%a = %x) -> f32 : i32 {
    %b = arith.addf %a, %x : f32
    scf.yield %b : f32
  }
  return %r : f32
}"""


def test_a_loop_of_unknown_length_is_in_pieces_only_for_a_driver_that_cuts_loops(load):
    lowered = load(REPEATED).lower()
    for limit in (None, 65535):
        plan, _ = plan_program(lowered, {}, NAMED["vulkan1.1"]._replace(max_loop_iterations=limit), Options())
        assert (plan.flow is None) == (limit is None)


@device
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [None, 65535])
def test_such_a_loop_that_was_saved_for_one_kind_of_driver_is_right_or_refused_on_the_other(limit, load, tmp_path):
    load(REPEATED).compile(3, 1.5, target=NAMED["vulkan1.1"]._replace(max_loop_iterations=limit)).save(tmp_path / "p")
    if sk.default_device().target.max_loop_iterations:
        # Modules for a named target have no guard against a loop that is cut short.
        with pytest.raises(sk.DeviceError, match="the driver stops at"):
            sk.load(tmp_path / "p")(3, 1.5)
    else:
        assert sk.load(tmp_path / "p")(3, 1.5).item() == 6
