"""PyTorch on Vulkan. Importing this adds the device "spvkit"."""

from __future__ import annotations

import torch

from spvkit.base.location import look_past
from spvkit.torch import autocast, eager
from spvkit.torch.device import as_array, as_tensor
from spvkit.torch.export import compile

__all__ = ["as_array", "as_tensor", "compile"]

look_past(torch.__path__[0])
eager.register()
autocast.register()
