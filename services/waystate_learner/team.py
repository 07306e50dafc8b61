"""The ranks of one learner. A process that has joined no group is a team of one.

The first rank leads. Only it is given rows, and it deals the others their shares.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


def is_joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def size() -> int:
    return distributed.get_world_size() if is_joined() else 1


def leads() -> bool:
    return not is_joined() or distributed.get_rank() == 0


def dealt(shares: Callable[[], Sequence[T]]) -> T:
    """This rank's. Only the leader calls `shares`, which gives one for each rank."""
    if not is_joined():
        return shares()[0]
    own: list[Any] = [None]
    distributed.scatter_object_list(own, list(shares()) if leads() else None)
    share: T = own[0]
    return share


def told(value: Callable[[], T]) -> T:
    """What `value` gives the leader."""
    return dealt(lambda: [value()] * size())


def gathered(own: T) -> list[T]:
    """Every rank's, once all have come this far."""
    found = [own] * size()
    if is_joined():
        distributed.all_gather_object(found, own)
    return found


def summed(own: Counter[str]) -> Counter[str]:
    total = Counter[str]()
    for part in gathered(own):
        total.update(part)
    return total


def whole(tensor: Tensor) -> Tensor:
    """Of a sharded tensor, which every rank must ask for at the same time."""
    found: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return found


def shard(model: Any, device: torch.device, dtype: torch.dtype | None = None) -> None:
    """Leave each rank its part of every weight. A layer is put together only while it is evaluated.

    With `dtype`, weights that are trained are kept in float32 and evaluated in that type. They are widened a layer
    at a time, so that no rank ever holds the whole model that way.
    """
    from torch.distributed import device_mesh, fsdp  # It takes a second, which one rank alone is spared.

    mesh = device_mesh.init_device_mesh(device.type, (size(),))
    precision = fsdp.MixedPrecisionPolicy(dtype, dtype and torch.float32, cast_forward_inputs=False)
    kinds = model._no_split_modules or ()
    layers = [module for module in model.modules() if type(module).__name__ in kinds]
    for part in (*reversed(layers), model):
        for weight in part.parameters() if dtype else ():
            if weight.dtype != torch.float32:
                weight.data = weight.data.float()
        fsdp.fully_shard(part, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
