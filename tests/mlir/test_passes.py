"""Inputs that upstream's passes wrote give the numbers of the program from which they came."""

import functools

import pytest
from mlir_oracle import BUFFERIZE, arguments_for, assert_same, on_cpu, on_device, opt, signatures

pytestmark = pytest.mark.device

SOURCE = """
#each = affine_map<(i, j) -> (i, j)>
func.func @f(%a: tensor<MxKxf32>, %b: tensor<Kx12xf32>, %r: tensor<Mxf32>) -> (tensor<Mx12xf32>, tensor<Mxf32>) {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %m = tensor.dim %a, %c0 : tensor<MxKxf32>
  %empty = tensor.empty(SIZES) : tensor<Mx12xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<Mx12xf32>) -> tensor<Mx12xf32>
  %0 = linalg.matmul ins(%a, %b : tensor<MxKxf32>, tensor<Kx12xf32>) outs(%zeros : tensor<Mx12xf32>) -> tensor<Mx12xf32>
  %1 = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
    ins(%0 : tensor<Mx12xf32>) outs(%empty : tensor<Mx12xf32>) {
  ^bb0(%x: f32, %out: f32):
    %relu = arith.maximumf %x, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<Mx12xf32>
  %2 = linalg.reduce { arith.addf } ins(%1 : tensor<Mx12xf32>) outs(%r : tensor<Mxf32>) dimensions = [1]
  return %1, %2 : tensor<Mx12xf32>, tensor<Mxf32>
}"""
STATIC = SOURCE.replace("M", "10").replace("K", "6").replace("SIZES", "")
DYNAMIC = SOURCE.replace("M", "?").replace("K", "?").replace("SIZES", "%m")


def find(name):
    return f'%op = transform.structured.match ops{{["{name}"]}} in %root : (!op) -> !op\n'


TILE = find("linalg.matmul") + (
    "%tiled, %loops:3 = transform.structured.tile_using_for %op tile_sizes [4, 5, 4] : (!op) -> (!op, !op, !op, !op)\n"
)
FORALL = find("linalg.matmul") + (
    "%tiled, %loop = transform.structured.tile_using_forall %op tile_sizes [4, 8] : (!op) -> (!op, !op)\n"
)
FUSE = find("linalg.generic") + (
    "%tiled, %loops:2 = transform.structured.fuse %op tile_sizes [4, 8] : (!op) -> (!op, !op, !op)\n"
)
PAD = TILE + (
    "%p:3 = transform.structured.pad %tiled {padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32],"
    " padding_dimensions = [0, 1, 2]} : (!op) -> (!op, !op, !op)\n"
)
PACK = find("linalg.matmul") + "%p = transform.structured.pack %op packed_sizes = [4, 5, 4] : (!op) -> !op\n"
VECTORIZE = find("func.func") + "%v = transform.structured.vectorize_children_and_apply_patterns %op : (!op) -> !op\n"
MASK = TILE + "transform.structured.vectorize %tiled vector_sizes [4, 5, 4] : !op\n"
DENSE = BUFFERIZE + " function-boundary-type-conversion=identity-layout-map"

CASES = {
    "generalized": (STATIC, None, "--linalg-generalize-named-ops", "--linalg-fuse-elementwise-ops"),
    "tiled": (STATIC, TILE),
    "tiled, dynamic": (DYNAMIC, TILE, "--canonicalize"),
    "forall": (DYNAMIC, FORALL),
    "fused tiles": (STATIC, FUSE, "--canonicalize", "--cse"),
    "padded tiles": (STATIC, PAD),
    "packed": (STATIC, PACK),
    "vectorized": (STATIC, VECTORIZE),
    "masked vectors": (STATIC, MASK),
    "bufferized inside": (STATIC, FORALL, "--one-shot-bufferize"),
    "tiled and bufferized": (DYNAMIC, TILE, BUFFERIZE, "--buffer-deallocation-pipeline", "--expand-strided-metadata"),
    "loops": (STATIC, None, DENSE, "--convert-linalg-to-loops"),
    "parallel loops": (
        DYNAMIC,
        None,
        DENSE,
        "--convert-linalg-to-parallel-loops",
        "--scf-parallel-loop-tiling=parallel-loop-tile-sizes=4,4",
    ),
    "affine tiles": (STATIC, None, DENSE, "--convert-linalg-to-affine-loops", "--affine-loop-tile=tile-size=4"),
    "affine parallel": (STATIC, None, DENSE, "--convert-linalg-to-affine-loops", "--affine-parallelize"),
    "branches": (DYNAMIC, None, DENSE, "--convert-linalg-to-loops", "--convert-scf-to-cf"),
}


@functools.cache
def reference(source):
    arguments = arguments_for(signatures(source)["f"][0])
    return arguments, on_cpu(source, {"f": arguments})["f"]


@pytest.mark.parametrize("name", CASES)
def test_transformed_program(load, name):
    source, script, *flags = CASES[name]
    arguments, expected = reference(source)
    assert_same(on_device(load(opt(source, *flags, script=script)), arguments)[:2], expected)


@pytest.mark.parametrize("name", ["tiled", "forall", "loops", "parallel loops", "affine tiles", "affine parallel"])
def test_a_product_has_an_invocation_for_each_element(load, name):
    _, script, *flags = CASES[name]
    source = SOURCE.replace("M", "256").replace("K", "64").replace("SIZES", "")
    launches = [op for op in load(opt(source, *flags, script=script)).lower().body.walk() if "kernel" in op.attributes]
    products = [
        op
        for op in launches
        if "multiply"
        in {
            own.definition.name
            for own in op.attributes["kernel"].function.body.walk()
            if own.results and own.results[0].dtype.is_float
        }
    ]
    assert [op.attributes["groups"][0] * 64 >= 256 * 12 for op in products] == [True]
