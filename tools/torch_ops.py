"""Scores the device "spvkit" by PyTorch's operator database, beside the CPU, and prints a table.

Each verdict is saved as it is reached, so a run that was stopped goes on where it was. Delete the file to start again.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from torch_checks import check, operators

_VERDICTS = {
    "agrees": "Agree with the CPU",
    "shapes": "Random or undefined values, of the CPU's shapes and types",
    "raises": "Raise",
    "wrong": "Give a wrong value",
    "stopped": "Were running when the process ended",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the operators to run")
    parser.add_argument("--samples", type=int, help="so many of each operator, chosen by the seed; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare the gradients")
    parser.add_argument("--compiled", action="store_true", help="go through torch.compile")
    parser.add_argument("--retry", action="store_true", help="run again those that did not agree")
    parser.add_argument("--results", type=Path, default=Path("build/torch_ops.json"))
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    settings = options.samples, options.seed, dtype, options.gradients, options.compiled
    saved = json.loads(options.results.read_text()) if options.results.exists() else {}
    results = saved.setdefault(repr((torch.__version__, *settings)), {})
    options.results.parent.mkdir(parents=True, exist_ok=True)
    names = [name for name, op in operators(dtype).items() if op.supports_autograd or not options.gradients]
    names = [name for name in names if re.search(options.pattern, name)]

    def save(name: str, verdict: tuple[str, str, int, int]) -> None:
        results[name] = verdict
        (partial := options.results.with_suffix(".partial")).write_text(json.dumps(saved))
        partial.replace(options.results)

    for name in names:
        if name not in results or (options.retry and results[name][0] not in ("agrees", "shapes")):
            save(name, ("stopped", "", 0, 0))
            save(name, check(name, *settings))
    counts = Counter(results[name][0] for name in names)
    tried, refused = (sum(results[name][at] for name in names) for at in (2, 3))
    print(f"PyTorch {torch.__version__}, {len(names)} operators of {options.dtype}, {tried} samples.", end=" ")
    print(f"The CPU refused {refused} of them.\n")
    print("| Operators that | Count | Share |\n|---|---:|---:|")
    for verdict, text in _VERDICTS.items():
        print(f"| {text} | {counts[verdict]} | {counts[verdict] / max(len(names), 1):.1%} |")
    print("\n| Operator | Verdict | Reason |\n|---|---|---|")
    for name in names:
        if results[name][0] not in ("agrees", "shapes"):
            print(f"| `{name}` | {results[name][0]} | {' '.join(results[name][1].split())} |")
    sys.exit(bool(counts["wrong"] or counts["stopped"]))


if __name__ == "__main__":
    main()
