"""Times MiniLM's first result in fresh processes, and measures their peak memory.

    python tools/bench/onnx_start.py [--runs 3] [--model minilm.onnx]

The time runs from before NumPy is imported until the result is on the host. The memory is the process's peak, less
that of one that only imports spvkit.onnx and runs a small kernel. Linux or macOS; needs huggingface_hub.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LENGTHS = 16, 128


def measure(path: str, length: int) -> dict[str, object]:
    started = time.perf_counter()
    import numpy as np

    import spvkit as sk
    import spvkit.onnx

    if length:
        ids = np.arange(1000, 1000 + length)[None]
        outputs = spvkit.onnx.load(path)(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
        result = outputs["last_hidden_state"]
    else:
        result = sk.ones(4) + 1
    assert np.isfinite(np.asarray(result)).all()
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "device": sk.default_device().name,
        "seconds": seconds,
        "peak": peak * (1 if sys.platform == "darwin" else 1024),
    }


def in_new_process(path: str, length: int, cache: str, bytecode: str) -> dict[str, float]:
    """An installed package has its bytecode, so this one is given a place for it."""
    environment = os.environ | {
        "SPVKIT_CACHE_DIR": cache,
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, __file__, "--model", path, "--once", str(length)]
    return dict(json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="processes for each figure")
    parser.add_argument("--model", help="Xenova/all-MiniLM-L6-v2's onnx/model.onnx, which is otherwise downloaded")
    parser.add_argument("--once", type=int, metavar="LENGTH", help="measure in this process, and print JSON")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not (path := options.model):
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if options.once is not None:
        print(json.dumps(measure(path, options.once)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(path, 1, scratch, scratch)
        idle, weights = in_new_process(path, 0, scratch, scratch), Path(path).stat().st_size
        print(f"{idle['device']}, median of {options.runs} processes; the weights are {weights / 2**20:.0f} MiB\n")
        print("| Tokens | Empty cache | Warm cache | Peak memory, over the weights |\n|---:|---:|---:|---:|")
        for length in LENGTHS:
            caches = [tempfile.mkdtemp(dir=scratch) for _ in range(options.runs)]
            cold, warm = ([in_new_process(path, length, cache, scratch) for cache in caches] for _ in range(2))
            times = " | ".join(f"{statistics.median(run['seconds'] for run in runs):.2f} s" for runs in (cold, warm))
            print(f"| {length} | {times} | {(max(run['peak'] for run in cold + warm) - idle['peak']) / weights:.2f} |")


if __name__ == "__main__":
    main()
