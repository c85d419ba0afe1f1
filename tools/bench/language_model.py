"""examples/models/chat.py beside llama.cpp's Vulkan back end, in tokens a second, on the same driver and GGUF files."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from harness import figure, table
from peer_process import use_only_the_default_driver

import spvkit as sk

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/models"))
import chat

_WITHOUT_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


def ours(model: Any, prompt: int, tokens: int) -> tuple[float, float]:
    """As in llama-bench, the prompt is random, and decoding starts with an empty cache. This also draws each token."""
    given = np.random.default_rng(0).integers(len(model.weights["token_embd.weight"]), size=prompt).tolist()
    start = time.perf_counter()
    next(model.generate(given, top_k=1))
    prompt_rate = prompt / (time.perf_counter() - start)
    next(reply := model.generate(given[:1], top_k=1))
    start = time.perf_counter()
    return prompt_rate, len(list(islice(reply, tokens))) / (time.perf_counter() - start)


def theirs(program: str, file: Path, prompt: int, tokens: int, settings: dict[str, str]) -> tuple[float, ...]:
    """The better of two runs, since the first compiles."""
    command = [program, "-m", str(file), "-p", str(prompt), "-n", str(tokens), "-r", "2", "--no-warmup", "-o", "json"]
    command += "-dev", "Vulkan0", "-fa", str(int(sk.default_device().target.kind != "software"))
    # It passes over a software driver that is not named.
    environment = {"GGML_VK_VISIBLE_DEVICES": "0"} | os.environ | settings
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as problem:
        raise SystemExit(f"{program} failed: {getattr(problem, 'stderr', problem)}") from None
    return tuple(max(test["samples_ts"]) for test in json.loads(done.stdout))


def main() -> None:
    is_software = sk.default_device().target.kind == "software"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--llama-bench", default="llama-bench", help="its path; conda-forge's llama.cpp has Vulkan")
    parser.add_argument("--prompt", type=int, default=32 if is_software else 512, help="its tokens")
    parser.add_argument("--tokens", type=int, default=8 if is_software else 128, help="those to decode")
    arguments, rows = parser.parse_args(), []
    sizes = arguments.prompt, arguments.tokens
    use_only_the_default_driver()
    for file in arguments.files:
        model = chat.Model(*chat.from_gguf(file), 1 << max(*sizes, 256).bit_length())
        own, peer = [], []
        # A software driver's matrix units are emulated, so llama.cpp may be faster without them.
        for settings in {}, _WITHOUT_MATRICES if is_software else {}:
            own += [ours(model, *sizes) for _ in range(3)]
            peer.append(theirs(arguments.llama_bench, file, *sizes, settings))
        pairs = zip(np.max(own, 0), np.max(peer, 0), strict=True)
        rows.append([file.name, *(figure(rate) for a, b in pairs for rate in (a, b, a / b))])
    tests = f"Prompt of {arguments.prompt}", f"Decoding {arguments.tokens}"
    heading = ["File", *(name for test in tests for name in (test, "llama.cpp", "Ratio"))]
    print(f"{sk.default_device().name}\n\n{table(heading, rows)}")


if __name__ == "__main__":
    main()
