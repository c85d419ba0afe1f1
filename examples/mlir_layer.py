"""Running MLIR: a dense layer in linalg, and a loop nest on its result.

The linalg ops fuse into one kernel with the tuned matmul schedule. The parallel loop becomes the grid of a second
kernel. Needs the extra `mlir`.
"""

import tempfile
import timeit
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import mlir

TEXT = """
func.func @layer(%x: tensor<?x64xf32>, %w: tensor<64x32xf32>, %bias: tensor<32xf32>, %totals: memref<?x32xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x64xf32>
  %empty = tensor.empty(%rows) : tensor<?x32xf32>
  %biases = linalg.broadcast ins(%bias : tensor<32xf32>) outs(%empty : tensor<?x32xf32>) dimensions = [0]
  %sums = linalg.matmul ins(%x, %w : tensor<?x64xf32>, tensor<64x32xf32>)
    outs(%biases : tensor<?x32xf32>) -> tensor<?x32xf32>
  %y = math.tanh %sums : tensor<?x32xf32>
  // A running total along each row.
  affine.parallel (%i) = (0) to (symbol(%rows)) {
    %last = affine.for %j = 0 to 32 iter_args(%total = %zero) -> f32 {
      %term = tensor.extract %y[%i, %j] : tensor<?x32xf32>
      %next = arith.addf %total, %term : f32
      affine.store %next, %totals[%i, %j] : memref<?x32xf32>
      affine.yield %next : f32
    }
  }
  return
}
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "layer.mlir")).write_text(TEXT)
        layer = mlir.load(path)
    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(shape, np.float32) / 4 for shape in ((1000, 64), (64, 32), 32))
    arguments = sk.asarray(x), sk.asarray(w), sk.asarray(bias), sk.empty((1000, 32))

    def run():
        layer(*arguments)
        sk.synchronize()

    run()  # The first call compiles the function for these shapes.
    np.testing.assert_allclose(np.asarray(arguments[3]), np.tanh(x @ w + bias).cumsum(axis=1), atol=1e-4)
    seconds = min(timeit.repeat(run, number=1, repeat=5))
    print(layer.compile(*arguments))
    print(f"Ran the layer in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
