"""Products with a frozen weight, which are most of an update."""

import torch
from torch import Tensor

ROW_STEP, _LEAST_ROWS = 16, 512
"""oneDNN keeps a kernel of about 0.5 MB for each shape that it has multiplied, so there must be few shapes."""

_AMD = torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("sse4a"))


def rerouted(weight: Tensor, rows: int) -> bool:
    """torch gives float32 to MKL, which on AMD's CPUs is slower than oneDNN and leaves AVX-512 unused."""
    return _AMD and weight.is_cpu and weight.dtype == torch.float32 and rows >= _LEAST_ROWS


def product(rows: Tensor, matrix: Tensor, onto: Tensor | None = None) -> Tensor:
    """`onto` is added to in place, and before the product is rounded. Autograd cannot follow this."""
    if not rerouted(matrix, len(rows)) or len(rows) % ROW_STEP:
        return rows @ matrix if onto is None else onto.addmm_(rows, matrix)
    found: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix.T, None, "none", [], "")
    return found if onto is None else onto.add_(found)
