"""Reports what traced code finds wrong with its data, which Python cannot look at."""

from __future__ import annotations

from spvkit.kernels.notation import Memory
from spvkit.kernels.sparse import Constant


def require_negative(finding: Memory, before: Constant, after: Constant) -> None:
    assert finding[0] < 0, f"{before}{finding[0]}{after}"
