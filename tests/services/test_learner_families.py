"""Each family of models in the learner, against plain transformers and peft, a row at a time."""

import copy
import random

import peft
import pytest
import torch
import transformers

from fakes import tiny_models
from samples import plain_learner
from waystate.errors import BadInput
from waystate.training.settings import LearnerSpec
from waystate.v1.origin_pb2 import CONSTRAINT_TOKEN_TREE, ChatMessage, ModelCall, TokenRecord
from waystate_learner import attention, memory, products, rotary
from waystate_learner.learner import TorchLearner
from waystate_learner.packing import packs, row_of
from waystate_learner.policy import Policy, Settings

pytestmark = pytest.mark.slow

SETTINGS = Settings(0.01, 0, 0.2, 0.28, kl=0.05, batch_tokens=512)
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}


def responses():
    """Two trees that fork inside and beyond the window. Every row is longer than the window."""
    chance, found = random.Random(0), []
    for _ in range(2):
        trunk = chance.choices(range(5, 50), k=4 * tiny_models.WINDOW)
        for shared in (3, 20, 32):
            prompt = trunk[:shared] + chance.choices(range(5, 50), k=tiny_models.WINDOW)
            sampled = chance.choices([5, 6, 7], k=3)
            found.append((prompt, sampled, [-4.0, -1.0, -4.0], [(), (5, 6, 7), ()], chance.gauss(), 1))
    return found


def adapted(family, **changes):
    torch.manual_seed(0)
    model = plain_learner.with_lora(tiny_models.build(family, vocab_size=50, **changes))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return model


def gradients(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these short rows cross blocks, and some blocks are evaluated again in the backward pass."""
    monkeypatch.setattr(attention, "_CPU_BLOCK", 16)
    monkeypatch.setattr(attention, "_KEY_STEP", 4)
    monkeypatch.setattr(attention, "_KEPT_KEYS", 32)


@pytest.mark.parametrize(("padded", "rerouted"), [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_packed_rows_have_the_loss_and_gradients_of_plain_transformers(family, padded, rerouted, monkeypatch):
    monkeypatch.setattr(products, "_LEAST_ROWS", 16)
    monkeypatch.setattr(products, "_AMD", rerouted and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(memory, "compiles_each_shape", lambda _: padded)
    plain, policy = adapted(family), Policy(adapted(family), SETTINGS)
    loss = plain_learner.plain_backward(plain, responses(), SETTINGS)
    rows = [row_of(*response) for response in responses()]
    figures = policy.backward(rows)
    assert figures["loss"] == pytest.approx(loss, abs=1e-4) and gradients(plain).abs().max() > 0.01
    torch.testing.assert_close(gradients(policy.model), gradients(plain), atol=1e-4, rtol=1e-3)
    alone = figures["evaluated_tokens"] == sum(len(row.ids) for row in rows)
    assert policy.obstacles == (["recurrent layers (linear_attention)"] if alone else [])
    assert alone == (family == "qwen3.5")


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        ("qwen2", {}),  # Biases.
        ("deepseek_v3", LATENT | {"v_head_dim": 8}),  # Values that are narrower than the keys,
        ("deepseek_v3", LATENT | {"v_head_dim": 24}),  # and wider.
        ("gemma3n_text", {"vocab_size_per_layer_input": 50, "num_kv_shared_layers": 0}),  # NaN from zeros.
    ],
)
def test_so_have_models_that_only_the_learner_treats_differently(kind, own, monkeypatch):
    monkeypatch.setattr(memory, "compiles_each_shape", lambda _: True)
    sizes = {
        "vocab_size": 50,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "head_dim": 8,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **own, initializer_range=0.15)
    torch.manual_seed(0)
    plain = plain_learner.with_lora(transformers.AutoModelForCausalLM.from_config(config))
    for name, weight in plain.named_parameters():
        if "lora_B" in name or name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.05)
    policy = Policy(copy.deepcopy(plain), SETTINGS)
    plain_learner.plain_backward(plain, responses(), SETTINGS)
    policy.backward([row_of(*response) for response in responses()])
    assert not policy.obstacles
    torch.testing.assert_close(gradients(policy.model), gradients(plain), atol=1e-4, rtol=1e-3)


def test_padding_stays_within_a_table_of_positions(monkeypatch):
    monkeypatch.setattr(memory, "compiles_each_shape", lambda _: True)
    config = transformers.GPT2Config(vocab_size=400, n_positions=16, n_embd=32, n_layer=1, n_head=2)
    plain = plain_learner.with_lora(transformers.AutoModelForCausalLM.from_config(config)).eval()
    policy, response = Policy(copy.deepcopy(plain), SETTINGS), ([390, 7, 8], [9], [-6.0], [()], 1.0, 1)
    plain_learner.plain_backward(plain, [response], SETTINGS)
    policy.backward([row_of(*response)])
    torch.testing.assert_close(gradients(policy.model), gradients(plain), atol=1e-4, rtol=1e-3)


def test_rotary_positions_are_ours_in_the_learners_model_and_in_no_other(monkeypatch):
    real, calls = rotary.rotate, []
    monkeypatch.setattr(rotary, "rotate", lambda *arguments: calls.append(1) or real(*arguments))
    policy = Policy(adapted("qwen3"), SETTINGS)
    adapted("qwen3")(torch.tensor([[5, 6]]))
    assert not calls
    policy.score([row_of(*responses()[0])])
    assert len(calls) == 2


@pytest.mark.parametrize("family", ["llama3", "gemma2", "mistral"])
def test_bfloat16_is_as_near_to_float32_as_it_is_in_plain_transformers(family):
    def found(backward, dtype):
        model = adapted(family)
        for weight in model.parameters():
            if not weight.requires_grad:
                weight.data = weight.data.bfloat16().to(dtype)
        backward(model)
        return gradients(model)

    def plain(model):
        plain_learner.plain_backward(model, responses(), SETTINGS)

    def packed(model):
        Policy(model, SETTINGS).backward([row_of(*response) for response in responses()])

    exact = found(plain, torch.float32)
    ours, theirs = ((found(backward, torch.bfloat16) - exact).norm() for backward in (packed, plain))
    assert ours < 1.5 * theirs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["gemma2", "mistral"])
def test_no_tensor_is_left_on_the_cpu_when_the_model_is_elsewhere(family, dtype):
    policy = Policy(adapted(family).to("meta", dtype), SETTINGS)
    (pack,) = packs([row_of(*response) for response in responses()], 512)
    policy.logprobs(pack).sum().backward()
    assert gradients(policy.model).is_meta


def test_positions_that_are_scaled_by_the_longest_row_keep_rows_apart():
    rope = {"rope_type": "dynamic", "rope_theta": 10_000.0, "factor": 4.0}
    policy = Policy(adapted("qwen3", rope_parameters=rope), SETTINGS)
    assert policy.obstacles == ["rotary positions that depend on a row's length (dynamic)"]


def test_a_stronger_adapter_is_one_with_a_greater_alpha_and_no_strength_is_the_base_model(tmp_path):
    name = tiny_models.save("gemma3", tmp_path / "model")
    learner = TorchLearner(name, None, LearnerSpec(learning_rate=0.01, dtype="float32"), seed=0)
    learner.imitate([ModelCall(messages=[ChatMessage(role="user", content="Act.")], reply="go")])
    learner.save(tmp_path)
    records = [TokenRecord(prompt_ids=p, sampled_ids=s, logprobs=old) for p, s, old, *_ in responses()]
    for strength in (8, 0, 1):
        config = peft.LoraConfig.from_pretrained(tmp_path)
        config.lora_alpha *= strength
        plain = peft.PeftModel.from_pretrained(tiny_models.build("gemma3"), tmp_path, config=config)
        expected = []
        for record in records:
            ids = torch.tensor([*record.prompt_ids, *record.sampled_ids])
            expected += plain(ids[None]).logits[0, -4:-1].log_softmax(-1)[range(3), ids[-3:]].tolist()
        assert learner.logprobs(*records, strength=strength) == pytest.approx(expected, abs=1e-4)

    go = transformers.AutoTokenizer.from_pretrained(name).encode("go")
    ended = TokenRecord(
        prompt_ids=[5],
        sampled_ids=[*go, tiny_models.END_OF_TURN],
        logprobs=[0, 0],
        constraint=CONSTRAINT_TOKEN_TREE,
        choices=["go", "go up"],
    )
    forced, drawn = learner.logprobs(ended)
    assert forced == 0 > drawn


def test_bidirectional_attention_is_refused_from_the_config_alone(tmp_path):
    tiny_models.config("gemma3", use_bidirectional_attention=True).save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="has bidirectional attention"):
        TorchLearner(str(tmp_path), None, LearnerSpec(), seed=0)
