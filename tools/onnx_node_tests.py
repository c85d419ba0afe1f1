"""Runs ONNX's node tests on the default device, and compares the failures with tests/onnx/node_failures.txt.

    python tools/onnx_node_tests.py [PATTERN] [--part 1/2]

The status is 1 if an unlisted case fails or a listed one passes.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from onnx_cases import check, counted_cases, known_failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--part", default="1/1", metavar="K/N", help="the Kth of N equal parts")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list the cases that pass")
    arguments = parser.parse_args()
    part, parts = map(int, arguments.part.split("/"))
    cases = [case for name, case in counted_cases().items() if re.search(arguments.pattern, name)]
    cases = cases[len(cases) * (part - 1) // parts : len(cases) * part // parts]
    listed, passed, surprises = known_failures(), 0, 0
    for case in cases:
        start = time.process_time()
        try:
            check(case)
        except Exception as problem:
            surprises += case.name not in listed
            reason = listed.get(case.name) or f"NOT LISTED {type(problem).__name__}: {' '.join(str(problem).split())}"
            print(f"failed {case.name}: {reason[:600]}", flush=True)
        else:
            passed, surprises = passed + 1, surprises + (case.name in listed)
            if arguments.verbose or case.name in listed:
                note = ", BUT IS LISTED" * (case.name in listed)
                print(f"passed {case.name}{note}: {time.process_time() - start:.2f} s", flush=True)
    print(f"{passed} of {len(cases)} passed ({passed / max(len(cases), 1):.1%}); {surprises} differ from the list")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
