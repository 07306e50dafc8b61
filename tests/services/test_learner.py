import dataclasses
import math
import subprocess
import sys

import pytest
import torch
import transformers

from harness.support import SMALL_MODEL
from samples import plain_learner
from waystate.system import processes
from waystate.v1 import origin_pb2 as origin
from waystate_learner import objective
from waystate_learner.constraints import Constraints
from waystate_learner.packing import minibatches, packs, row_of
from waystate_learner.policy import Policy, Settings

pytestmark = pytest.mark.slow

SETTINGS = Settings(
    learning_rate=0.01, weight_decay=0, clip_low=0.2, clip_high=0.28, kl=0.05, batch_tokens=512
)


def gradients(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def test_clipping_is_asymmetric_and_only_ever_lowers_the_objective():
    ratio, advantage = torch.tensor([[1.5, 1.5, 0.5, 0.5, 1.25], [2, -2, 2, -2, 2]])
    assert objective.clipped_surrogate(ratio, advantage, 0.2, 0.28).tolist() == pytest.approx(
        [2.56, -3, 1, -1.6, 2.5]
    )


def test_kl_of_a_token_twice_as_likely_under_the_reference():
    found = objective.kl_estimate(torch.tensor([0.25, 0.5]).log(), torch.tensor([0.5, 0.5]).log())
    assert found.tolist() == pytest.approx([1 - math.log(2), 0])


def test_a_shared_prefix_is_packed_once_and_nothing_after_the_last_fork_at_all():
    forks = [(7, 8), (9,), (2,)]
    rows = [row_of(prompt, [7, 9, 2], [0] * 3, forks) for prompt in ([1, 2, 3], [1, 2, 4], [1, 2, 3], [5])]
    (pack,) = packs(rows, 100)
    assert (pack.tokens, pack.positions, pack.ends) == ([1, 2, 3, 4, 5], [0, 1, 2, 2, 0], [4, 4, 3, 4, 5])
    assert pack.nodes == [2, 2, 3, 4]


@pytest.mark.parametrize(
    "changes", [{}, {"batch_tokens": 12}, {"kl": 0}, {"kl": 0, "entropy": 0.3}, {"kl": 0, "exploration": 0.3}]
)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_loss_and_gradients_equal_the_plain_implementations(changes, checkpointing):
    settings = dataclasses.replace(SETTINGS, **changes)
    plain, packed = plain_learner.tiny_model(), plain_learner.tiny_model()
    if checkpointing:
        packed.activation_checkpointing_enable()
    loss = plain_learner.plain_backward(plain, plain_learner.responses(), settings)
    figures = Policy(packed, settings).backward(plain_learner.rows())
    assert figures["loss"] == pytest.approx(loss, abs=1e-5) and 0 < figures["clipped"] < 1
    assert gradients(plain).abs().max() > 0.01
    torch.testing.assert_close(gradients(packed), gradients(plain), atol=1e-5, rtol=1e-4)


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone():
    policy = Policy(plain_learner.tiny_model(), dataclasses.replace(SETTINGS, passes=3))
    before = [weight.clone() for weight in policy.weights.values()]
    figures = policy.update([row_of([1], [2], [-1], [()], advantage=math.nan)])
    assert figures["skipped"] and figures["evaluated_tokens"] == 1  # No other pass was made.
    assert all(map(torch.equal, before, policy.weights.values()))


def test_passes_over_minibatches_take_the_steps_that_separate_updates_would():
    rows = plain_learner.rows()
    parts = minibatches(rows, 3)
    assert len(parts) == 3 and sorted(id(row) for part in parts for row in part) == sorted(
        id(row) for row in rows if row.targets
    )
    together = Policy(plain_learner.tiny_model(), dataclasses.replace(SETTINGS, minibatches=3, passes=2))
    apart = Policy(plain_learner.tiny_model(), SETTINGS)
    figures, steps = together.update(rows), [apart.update(part) for part in parts * 2]
    torch.testing.assert_close(together.weights, apart.weights)
    assert figures["loss"] == pytest.approx(sum(step["loss"] for step in steps) / 6)
    surprises = [-target.logprob for row in rows for target in row.targets]
    assert figures["entropy"] == pytest.approx(sum(surprises) / len(surprises))


ALONE = """
import sys
for module in ("aiohttp", "grpc", "google.protobuf", "nats", "pydantic", "structlog"):
    sys.modules[module] = None
import waystate_learner.policy
"""


def test_the_policy_needs_none_of_the_librarys_dependencies():
    assert subprocess.run([sys.executable, "-c", ALONE], env=processes.python_environment()).returncode == 0


def test_each_kind_of_constraint_allows_what_its_server_does():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)

    tokenizer.eos_token = "<|endoftext|>"  # As in Gemma, the template ends a turn with another token.
    constraints = Constraints(tokenizer, transformers.GenerationConfig(eos_token_id=[2, 3]))

    def allowed(constraint, *tokens):
        sampled = tokenizer.convert_tokens_to_ids(list(tokens))
        record = origin.TokenRecord(constraint=constraint, choices=["go", "go up"], sampled_ids=sampled)
        return [set(tokenizer.convert_ids_to_tokens(list(ids))) for ids in constraints.allowed(record)]

    end = "<|im_end|>"
    assert allowed(origin.CONSTRAINT_TOKEN_TREE, "go", "Ġup", end) == [{"go"}, {"Ġup", end}, {end}]
    assert allowed(origin.CONSTRAINT_TEXT_PREFIX, "g", "o", end) == [
        {"g", "go"},
        {"o"},
        {"Ġ", "Ġu", "Ġup", end, "<|endoftext|>", "<repo_name>"},
    ]
    assert allowed(origin.CONSTRAINT_UNSPECIFIED, "go") == [set()]
