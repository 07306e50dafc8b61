"""What the model service and the learner would choose on a GPU, which no test machine has."""

import pytest
import torch
import transformers

from waystate import BadInput
from waystate.training.settings import LearnerSpec
from waystate_learner.learner import dtype_for
from waystate_model import attention, groups, network, weights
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


def test_a_pass_has_room_for_as_many_replies_as_the_cards_memory_allows():
    seven = transformers.Qwen2Config(
        hidden_size=3584, num_hidden_layers=28, num_attention_heads=28, num_key_value_heads=4
    )
    replies = [network.keys_per_pass(seven, 2, gib * 2**30) // 2000 for gib in (1, 8, 64)]
    assert replies == [2, 6, 49]


def test_many_long_prompts_are_not_all_multiplied_with_each_others_keys():
    def prompt(number):
        node = Node(0, -1, -1, None)
        for position in range(1000):
            node = Node(1, position, 1000 * number + position, node)
        return node.path()[-40:]

    found = groups.grouped([node for number in range(40) for node in prompt(number)], on_cpu=False)
    assert 1 < len(found) <= 10 and sum(len(group.nodes) for group in found) == 1600


def test_cudnn_makes_no_plan_for_each_shape():
    assert not torch.backends.cuda.cudnn_sdp_enabled()
