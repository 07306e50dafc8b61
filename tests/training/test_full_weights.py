"""Full weights and several ranks, with the real launcher, server and learner."""

import asyncio
import hashlib
import ipaddress
import os
import signal
from pathlib import Path

import psutil
import pytest
import torch
import transformers

import waystate
from harness.support import cli, cli_json, journal_of
from waystate.errors import JournalFailure
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.training import Sample, updates
from waystate.training.checkpoints import Checkpoint, Checkpoints, frozen_model
from waystate.training.settings import LearnerSpec, Training
from waystate.v1.origin_pb2 import TokenRecord
from waystate_coordinator.local import train
from waystate_learner import sizing
from waystate_learner.learner import TorchLearner

pytestmark = pytest.mark.slow

FULL = {"train.learner.weights": "full", "train.learner.devices": 2, "train.learner.learning_rate": 0.003}


def ranks():
    """Those that this process has started, by number."""
    found = [p for p in psutil.Process().children(recursive=True) if p.status() != psutil.STATUS_ZOMBIE]
    return {
        int(p.environ()["RANK"]): p
        for p in found
        if "waystate_learner.rank" in p.cmdline() and "RANK" in p.environ()
    }


async def test_two_ranks_learn_in_full_and_outlive_the_loss_of_one(
    home, training_settings, tiny_model, monkeypatch
):
    learn, consumed, listening, warnings = updates.learn, [], set(), []

    async def with_a_kill(learner, training, batch, reader):
        if batch.version == 3 and not listening:
            family = [*ranks().values(), ranks()[0].parent()]
            listening.update(c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN")
            os.kill(ranks()[1].pid, signal.SIGKILL)
        figures = await learn(learner, training, batch, reader)
        consumed.extend(group.id for group in batch.groups)
        return figures

    monkeypatch.setattr(updates, "learn", with_a_kill)
    monkeypatch.setattr(Progress, "warn", lambda _, text: warnings.append(text))
    changes = FULL | {"train.updates": 8, "train.learner.checkpointing": True}
    checkpoint = Checkpoint(training=Training.of(layered(training_settings, changes)))
    await train(checkpoint, Checkpoints(home / "run"), Progress())
    assert consumed == [f"{number}/{number}" for number in range(8)] and not ranks()
    assert len(warnings) == 1 and "goes on from version 2" in warnings[0]
    assert listening and all(ipaddress.ip_address(address).is_loopback for address in listening)
    assert checkpoint.curves["held_out/success"][8] == 1 and checkpoint.curves["kl"][8] > 0

    final = home / "run/final"
    start, made = (transformers.AutoModelForCausalLM.from_pretrained(each) for each in (tiny_model[0], final))
    assert not any(map(torch.equal, start.float().parameters(), made.parameters()))
    assert frozen_model(str(final)) == tiny_model[0]

    judged = {"strategy.judge": True, "strategy.max_tokens": 3}
    run = await asyncio.to_thread(waystate.run, judged, env="levers", agent="strata", model=str(final))
    revisions = {e.WhichOneof("kind"): c.revision for e in journal_of(run) for c in e.origin.calls}
    assert run.success_rate == 1
    assert (revisions["realized"], revisions["judged"]) == (revision_of(final), revision_of(tiny_model[0]))


def revision_of(folder):
    digest = hashlib.sha256(Path(folder, "model.safetensors").read_bytes()).hexdigest()
    return hashlib.sha256(digest.encode()).hexdigest()[:12]


def test_full_weights_begin_with_the_adapter_that_they_are_given(tiny_model, tmp_path):
    settings = LearnerSpec(dtype="float32", learning_rate=0.05)
    record = TokenRecord(prompt_ids=[5, 6], sampled_ids=[7, 8], logprobs=[-10, -10])
    (lora := TorchLearner(tiny_model[0], None, settings, seed=0)).update([Sample(record, 1)])
    lora.save(tmp_path)
    full = TorchLearner(tiny_model[0], tmp_path, settings.model_copy(update={"weights": "full"}), seed=0)
    assert lora.logprobs(record) != pytest.approx(lora.logprobs(record, strength=0), abs=0.01)
    for strength in (0, 1):
        assert full.logprobs(record, strength=strength) == pytest.approx(lora.logprobs(record), abs=1e-4)


def test_full_weights_have_rates_of_their_own_unless_one_is_given():
    def rates(**learner):
        settings = Training.of({"train": {"learner": learner}}).train
        return settings.learner.learning_rate, settings.distill.learning_rate

    assert rates(weights="Full") == (1e-5, 5e-5) and rates(weights="full", learning_rate=1e-6)[0] == 1e-6
    assert rates() == (LearnerSpec().learning_rate, 1e-3)


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_looked_for(tmp_path):
    sizes = {"hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126, "vocab_size": 128256}
    transformers.LlamaConfig(**sizes, num_attention_heads=128, num_key_value_heads=8).save_pretrained(
        tmp_path
    )
    flags = [f"--model={tmp_path}", "--set=train.learner.weights=full"]
    refused = cli("train", "--env=levers", *flags)
    assert refused.returncode == 2 and "needs at least" in refused.stderr and "weights=lora" in refused.stderr
    found = cli_json("memory", *flags, "--set=train.learner.devices=8", "--nodes=2")
    assert round(found["parameters"] / 1e9) == 406 and found["ranks"] == 16
    assert found["weights"] + found["gradients"] + found["optimiser"] == pytest.approx(
        18 * 405.85e9 / 16, rel=1e-3
    )


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_the_estimate_has_the_bytes_that_a_learner_holds(tiny_model, weights):
    settings = LearnerSpec(weights=weights, dtype="float32")
    policy = TorchLearner(tiny_model[0], None, settings, seed=0).policy
    models = [policy.model, *([policy._frozen.model] if weights == "full" else [])]
    found = sizing.estimate(tiny_model[0], settings, nodes=1, tokens=1)
    assert found.weights == sum(weight.nbytes for model in models for weight in model.parameters())
    assert found.gradients == sum(weight.nbytes for weight in policy.weights.values())


@pytest.mark.parametrize("lost", ["optimiser.safetensors", "adapter_model.safetensors"])
def test_a_checkpoint_that_lacks_a_file_is_named(tiny_model, tmp_path, lost):
    (learner := TorchLearner(tiny_model[0], None, LearnerSpec(), seed=0)).save(tmp_path)
    (tmp_path / lost).unlink()
    with pytest.raises(JournalFailure, match=str(tmp_path)):
        learner.restore(tmp_path)
