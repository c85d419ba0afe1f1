"""Reports what traced code finds wrong with its data, which Python cannot look at."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Memory


def require_negative(finding: Memory, before: sl.Const[str], after: sl.Const[str]) -> None:
    assert finding[0] < 0, f"{before}{finding[0]}{after}"
