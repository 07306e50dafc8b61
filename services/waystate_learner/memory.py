"""What keeps the learner's memory flat over a long run."""

import torch


def compiles_each_shape(weight: torch.Tensor) -> bool:
    """oneDNN makes and keeps a kernel for each shape that it multiplies, so there must be few shapes."""
    return weight.is_cpu and weight.dtype != torch.float32
