"""What the model service and the learner would choose on a GPU, which no test machine has."""

import pytest
import torch

from waystate import BadInput
from waystate.training.settings import LearnerSpec
from waystate_learner.learner import dtype_for
from waystate_model import attention, weights
from waystate_model.prefixes import Node

pytestmark = pytest.mark.slow


def test_bfloat16_is_not_chosen_on_a_card_that_only_emulates_it(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert (weights.float_dtype(torch.device("cuda")), dtype_for(LearnerSpec())) == ("float16", "float32")


def test_masked_attention_has_as_many_query_heads_as_key_heads(monkeypatch):
    """With a mask and grouped heads, CUDA has only its slowest kernel."""
    real, seen = torch.nn.functional.scaled_dot_product_attention, []

    def spy(query, key, value, mask, **options):
        seen.append((query.shape[1], key.shape[1], mask.dtype, options.get("enable_gqa")))
        return real(query, key, value, mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    node = Node(token=1, position=0, slot=0, parent=Node(0, -1, -1, None))
    one = attention.Pass([node], attention.Store(1, torch.bfloat16, torch.bfloat16), torch.device("cpu"))
    one.attend(0, torch.ones(1, 6, 8).bfloat16(), torch.ones(1, 4, 8), {})
    assert seen == [(2, 2, torch.bfloat16, None)]


@pytest.mark.skipif(torch.accelerator.is_available(), reason="this machine has a GPU")
def test_a_learner_that_was_given_a_gpu_does_not_settle_for_the_cpu(monkeypatch):
    monkeypatch.setenv("WAYSTATE_REQUIRE_GPU", "1")
    with pytest.raises(BadInput, match="given a GPU and cannot use it"):
        dtype_for(LearnerSpec())
