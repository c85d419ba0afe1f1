"""Ops and forms of MLIR 18 to 21, which 22 has dropped, so NumPy gives the answers."""

import numpy as np
import pytest
from mlir_oracle import assert_same, on_device

pytestmark = pytest.mark.device

TEXT = """
!m = tensor<4x4xf32>
!b = tensor<2x2x4xf32>
func.func @f(%x: !m, %y: tensor<?x4xf32>, %k: i32)
    -> (!m, !m, tensor<2x2x2xf32>, tensor<2x2x2x2xf32>, !m, !m, vector<3xf32>) {
  %a = linalg.matmul_transpose_a ins(%x, %y : !m, tensor<?x4xf32>) outs(%x : !m) -> !m
  %b = linalg.matmul_transpose_b {cast = #linalg.type_fn<cast_signed>} ins(%x, %a : !m, !m) outs(%x : !m) -> !m
  %open = tensor.expand_shape %y [[0, 1], [2]] : tensor<?x4xf32> into tensor<2x?x4xf32>
  %stack = tensor.cast %open : tensor<2x?x4xf32> to !b
  %zeros = arith.constant dense<0.0> : tensor<2x2x2xf32>
  %c = linalg.batch_matmul_transpose_b ins(%stack, %stack : !b, !b) outs(%zeros : tensor<2x2x2xf32>)
    -> tensor<2x2x2xf32>
  %room = tensor.empty() : tensor<2x2x2x2xf32>
  %d = tensor.pack %x inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %room : !m -> tensor<2x2x2x2xf32>
  %e = tensor.unpack %d inner_dims_pos = [1, 0] inner_tiles = [2, 2] into %x : tensor<2x2x2x2xf32> -> !m
  %m = bufferization.to_memref %x : memref<4x4xf32>
  %t = bufferization.to_tensor %m restrict : memref<4x4xf32>
  %abs = linalg.elemwise_unary {fun = #linalg.unary_fn<abs>} ins(%t : !m) outs(%x : !m) -> !m
  %g = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%abs, %k : !m, i32) outs(%x : !m) -> !m
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1 : index
  %ramp = arith.constant dense<[3.0, 4.0, 5.0]> : vector<3xf32>
  %splat = vector.splat %half : vector<3xf32>
  %picked = vector.extractelement %ramp[%k : i32] : vector<3xf32>
  %h = vector.insertelement %picked, %splat[%one : index] : vector<3xf32>
  return %a, %b, %c, %d, %e, %g, %h : !m, !m, tensor<2x2x2xf32>, tensor<2x2x2x2xf32>, !m, !m, vector<3xf32>
}"""


def test_they_run(load):
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 4, 4)).astype(np.float32)
    a, stack, tiles = x.T @ y + x, y.reshape(2, 2, 4), x.reshape(2, 2, 2, 2).transpose(0, 2, 1, 3)
    unpacked = tiles.transpose(0, 3, 1, 2).reshape(4, 4)
    expected = [a, x @ a.T + x, stack @ stack.mT, tiles, unpacked, abs(x) * 2, np.float32([0.5, 5, 0.5])]
    assert_same(on_device(load(TEXT, is_valid=False), [x, y, 2]), expected)
