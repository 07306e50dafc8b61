import pytest
import torch

from waystate_model import int8, weights
from waystate_model.adapters import Adapter, Adapters

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("packed", [False, True])
@torch.inference_mode()
def test_a_change_too_small_for_bfloat16_still_moves_a_layers_output_on_average(packed, bias):
    if packed and not (int8.is_supported(CPU) and weights.float_dtype(CPU) == "bfloat16"):
        pytest.skip("this CPU has no bfloat16")
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 256, bias=bias).bfloat16(), (8 * torch.randn(1, 512, 64)).bfloat16()
    x[..., 0] = 1
    model = torch.nn.Sequential(weights.PackedLinear(linear) if packed else linear)
    adapters, before = Adapters(model, CPU, torch.bfloat16), model(x)
    adapters.activate(Adapter({"0": (torch.eye(64, 1).bfloat16(), torch.full((1, 256), 0.001).bfloat16())}))
    assert float((model(x).float() - before.float()).mean()) == pytest.approx(0.001, rel=0.15)
    adapters.activate(None)
    assert torch.equal(model(x), before)
