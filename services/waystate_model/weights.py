"""Loading a model in the form that this machine multiplies fastest."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

from waystate.errors import BadInput
from waystate_model import attention, compiling, int8

_LEAST_WEIGHTS_FOR_INT8 = 10**9
"""A smaller model gains less speed from rounding, and loses more of its accuracy."""
_SIBLINGS = (".q_proj", ".k_proj", ".v_proj"), (".gate_proj", ".up_proj")


def float_dtype(device: torch.device) -> str:
    """Emulated bfloat16 is several times slower than either alternative."""
    if device.type == "cpu":
        return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "bfloat16"


def default_dtype(config: Any, device: torch.device) -> str:
    if int8.is_supported(device):
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        rounded = sum(layer.weight.numel() for layer in _linear_layers(model).values())
        # A mixture's experts are not linear layers. They would stay as floats, and twice as wide as before.
        if rounded >= max(_LEAST_WEIGHTS_FOR_INT8, 0.6 * model.num_parameters()):
            return "int8"
    return float_dtype(device)


def load(name: str, dtype: str, device: torch.device, say: Callable[[str], None]) -> Any:
    if dtype == "int8" and not int8.is_supported(device):
        raise BadInput("int8 needs an x86 CPU with AVX2, and cannot be used on a GPU; leave out --dtype")
    say(f"loading {name} as {dtype}")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype="auto" if dtype == "int8" else dtype, attn_implementation=attention.NAME
    )
    if not int8.is_supported(device):
        return model.to(device).eval()
    if dtype == "int8":
        compiling.share_threads()
    for done, places in enumerate(found := _with_the_same_input(list(_linear_layers(model)))):
        say(f"loading {name} as {dtype}: {10 * (10 * done // len(found))}%")
        layers = [model.get_submodule(place) for place in places]
        joined = int8.Joined(layers) if dtype == "int8" else None
        for index, (place, layer) in enumerate(zip(places, layers, strict=True)):
            model.set_submodule(
                place, int8.Int8Linear(layer, joined, index) if joined else PackedLinear(layer)
            )
    # What is left still lies in the mapped files, and would keep all of them in memory.
    for weight in model.parameters():
        weight.data = weight.data.to(torch.float32 if dtype == "int8" else weight.dtype, copy=True)
    return (model.float() if dtype == "int8" else model).eval()


def _linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Linear]:
    return {name: layer for name, layer in model.named_modules() if type(layer) is torch.nn.Linear}


def _with_the_same_input(places: list[str]) -> list[list[str]]:
    together = []
    for siblings in _SIBLINGS:
        parents = [place.removesuffix(siblings[0]) for place in places if place.endswith(siblings[0])]
        found = ([parent + sibling for sibling in siblings] for parent in parents)
        together += [each for each in found if set(each) <= set(places)]
    return together + [[place] for place in places if not any(place in each for each in together)]


class PackedLinear(torch.nn.Module):
    """A linear layer whose weights oneDNN has laid out once, not again at every call."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self._bias = linear.bias
        self.in_features, self.out_features = linear.in_features, linear.out_features

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._packed, self._bias, "none", [], "")
        return y

    def added_to(self, other: Tensor, x: Tensor) -> Tensor:
        """other + self(x), rounded once."""
        y: Tensor = torch.ops.mkldnn._linear_pointwise.binary(x, other, self._packed, self._bias, "add")
        return y
