"""Fuzzes one of spvkit's readers with atheris (`pip install atheris`).

    python tools/fuzz binary -max_total_time=600    # any libFuzzer flag or corpus folder may follow
    python tools/fuzz binary build/fuzz/binary/crash-...    # runs one input again

A target is a file in this folder with `seeds() -> Iterable[bytes]` and `run(data: bytes) -> None`, and perhaps
`mutate(data, max_size, seed) -> bytes`. Whatever `run` raises is a finding, unless it is a spvkit Error; so is a
hang, and so is a large allocation.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIMITS = ("-max_total_time=60", "-timeout=5", "-rss_limit_mb=1024", "-max_len=16384")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=sorted(path.stem for path in HERE.glob("[!_]*.py")))
    parser.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    try:
        import atheris
    except ImportError:
        sys.exit("atheris is not installed; run `pip install atheris`")

    with atheris.instrument_imports(include=["spvkit"]):
        target = importlib.import_module(arguments.target)
        from spvkit.base.errors import Error

    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Error as error:
            str(error)

    findings = HERE.parents[1] / "build" / "fuzz" / arguments.target
    corpus = findings / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    replaying = any(Path(option).is_file() for option in arguments.options)
    flags = [
        sys.argv[0],
        *LIMITS,
        f"-artifact_prefix={findings}/",
        *[str(corpus)] * (not replaying),
        *arguments.options,
    ]
    atheris.Setup(flags, run, **({"custom_mutator": target.mutate} if hasattr(target, "mutate") else {}))
    atheris.Fuzz()


main()
