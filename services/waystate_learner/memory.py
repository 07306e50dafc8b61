"""What keeps the learner's memory flat over a long run."""

import torch

from waystate.system.allocator import recycled

__all__ = ["compiles_each_shape", "recycled"]


def compiles_each_shape(weight: torch.Tensor) -> bool:
    """oneDNN makes and keeps a kernel for each shape that it multiplies, so there must be few shapes."""
    return weight.is_cpu and weight.dtype != torch.float32
