"""Compares spvkit with spirv-dis, spirv-as, spirv-val and spirv-cross on every module under some folders.

python tools/compare_modules.py FOLDER...
"""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from spirv.corpus import modules_in
from spirv.oracles import CHECKS, NoOpinionError

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv import binary
from spvkit.spirv.graph import control_flow_graph
from spvkit.spirv.listing import Listing
from spvkit.spirv.reflection import Reflection
from spvkit.spirv.summary import summary


def show_every_view(name: str, data: bytes) -> None:
    module = binary.read_whole(data)
    json.dumps(Reflection(module).to_dict(), allow_nan=False)
    for view in (summary(module, name), Listing(module).lines(with_source=True), control_flow_graph(module)):
        "\n".join(view).encode()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", choices=CHECKS, action="append", help="compare with this program only")
    arguments = parser.parse_args()
    tally: Counter[tuple[str, str]] = Counter()
    for name, data in (module for folder in arguments.folders for module in modules_in(folder)):
        try:
            show_every_view(name, data)
        except InvalidModuleError as error:
            print(f"{name}: {error.message}")
            tally["spvkit", "cannot read"] += 1
            continue
        tally["spvkit", "reads"] += 1
        for program in arguments.only or CHECKS:
            try:
                disagreements = list(CHECKS[program](data))
            except NoOpinionError:
                tally[program, "cannot read"] += 1
                continue
            tally[program, "disagrees on" if disagreements else "agrees on"] += 1
            for disagreement in disagreements:
                print(f"{name}: {disagreement}", flush=True)
    for (program, outcome), count in sorted(tally.items()):
        print(f"{program} {outcome} {count}")
    return int(any(outcome == "disagrees on" for _, outcome in tally) or ("spvkit", "cannot read") in tally)


if __name__ == "__main__":
    sys.exit(main())
