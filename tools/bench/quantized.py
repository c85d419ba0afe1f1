"""Products with packed weights beside plain arrays, in billions of weights (times vectors) a second."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from harness import Contender, check, figure, race, table

import spvkit as sk

FORMATS = "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "mxfp4"
CASES = (1, 1536, 576), (1, 4096, 4096), (1, 49152, 576), (128, 1536, 1536)
"""The vectors, and the shape of the weights."""
_DISTINCT_ROWS = 64


def _weights(format: str, rows: int, depth: int) -> tuple[Any, np.ndarray[Any, Any]] | None:
    """On the device, and the values of the first rows, which the others repeat. None if no row is whole blocks."""
    random, repeats = np.random.default_rng(0), (rows // _DISTINCT_ROWS, 1)
    if format not in FORMATS:
        values = random.standard_normal((_DISTINCT_ROWS, depth)).astype(np.float16)
        if format == "f16":
            return sk.QuantizedArray.quantize(np.tile(values, repeats), format), values
        return sk.asarray(np.tile(values.astype(format), repeats)), values
    block, size = gguf.GGML_QUANT_SIZES[kind := gguf.GGMLQuantizationType[format.upper()]]
    if depth % block:
        return None
    # With these bits clear, every scale is finite.
    blocks = random.integers(0, 256, (_DISTINCT_ROWS, depth // block * size), np.uint8) & 0x7B
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "w.gguf"), "llama")
        writer.add_tensor("w", np.tile(blocks, repeats), raw_dtype=kind)
        for step in writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file:
            step()
        writer.close()
        return sk.load_weights(path)["w"], gguf.dequantize(blocks, kind)


def _contender(format: str, vectors: int, rows: int, depth: int, calls: int) -> Contender | None:
    if not (made := _weights(format, rows, depth)):
        return None
    (w, values), x = made, np.random.default_rng(1).standard_normal((vectors, depth), np.float32)
    linear, on_device = sk.jit(lambda x, w: sk.nn.linear(x, w)), sk.asarray(x)

    def run() -> None:
        for _ in range(calls):
            linear(on_device, w)
        sk.synchronize()

    contender = Contender(run, lambda: np.asarray(linear(on_device, w))[:, -_DISTINCT_ROWS:])
    return check(format, contender, x @ values.T.astype(float))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["float32", "float16", "f16", *FORMATS])
    formats, columns = parser.parse_args().formats, []
    for case in CASES:
        # A model waits once for many products.
        calls = max((1 << 24) // (work := int(np.prod(case))), 1)
        times = race({name: each for name in formats if (each := _contender(name, *case, calls))}, 3)
        columns.append([figure(calls * work / times[name] / 1e9) if name in times else "" for name in formats])
    heading = ["Weights", *(f"{rows} x {depth}" + f", {m} vectors" * (m > 1) for m, rows, depth in CASES)]
    print(f"{sk.default_device().name}\n\n" + table(heading, list(zip(formats, *columns, strict=True))))


if __name__ == "__main__":
    main()
