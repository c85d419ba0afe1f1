"""`vector.print` writes what MLIR's runner writes, in the program's order."""

import re

import pytest
from mlir_oracle import opt, printed_on_cpu

import spvkit as sk

pytestmark = pytest.mark.device

TEXT = r"""func.func @entry() {
  vector.print str "{a} title\n"
  %v = arith.constant dense<[[1.5, 1.0e10], [0.333333333, -0.0]]> : vector<2x2xf32>
  %square = arith.mulf %v, %v : vector<2x2xf32>
  vector.print %square : vector<2x2xf32>
  %m = memref.alloc() : memref<70xindex>
  affine.for %i = 0 to 70 {
    affine.store %i, %m[%i] : memref<70xindex>
    vector.print %i : index punctuation <comma>
  }
  %last = affine.load %m[69] : memref<70xindex>
  %minus = arith.constant -70 : index
  %sum = arith.addi %last, %minus : index
  vector.print %sum : index
  vector.print punctuation <open>
  %flags = arith.constant dense<[true, false]> : vector<2xi1>
  vector.print %flags : vector<2xi1> punctuation <close>
  %byte = arith.constant dense<-3> : vector<i8>
  vector.print %byte : vector<i8>
  %half = arith.constant 0.1 : f64
  vector.print %half : f64
  %cube = arith.constant dense<[[[1.0, 2.5], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0e-9]]]> : tensor<2x2x2xf32>
  %any = tensor.cast %cube : tensor<2x2x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  vector.print punctuation <newline>
  return
}
func.func private @printMemrefF32(tensor<*xf32>)"""


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"]], ids=["custom", "generic"])
def test_it_prints_as_the_runner_does(load, capsys, flags):
    load(opt(TEXT, *flags))()
    sk.synchronize()
    assert capsys.readouterr().out == re.sub(r"(base@ = \w+|offset = 0|strides = \[.*\]) ", "", printed_on_cpu(TEXT))
