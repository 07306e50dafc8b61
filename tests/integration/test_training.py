"""Training with the real server and learner, on a model small enough to take seconds."""

import asyncio
import json
import subprocess

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import waystate
from support import COMMAND, SMALL_MODEL, cli_json, journal_of, of_kind, until
from waystate import processes
from waystate.errors import ModelFailure
from waystate.model.client import ModelClient
from waystate.progress import Progress
from waystate.specfile import layered
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training
from waystate_coordinator.loop import train
from waystate_coordinator.publishing import Publisher


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder of a random model, and the URL of a server that has it."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.AutoConfig.from_pretrained(SMALL_MODEL, **sizes, **heads)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(folder)
    flags, log = ["model", f"--model={folder}", "--dtype=float32", "--threads=1"], folder / "log"
    with processes.spawn(flags, log, tied=True) as process:
        yield str(folder), asyncio.run(processes.ready("model", process, log))[0]
        process.kill()


@pytest.fixture
def settings(tiny):
    return {
        "env": "levers",
        "model": {"name": tiny[0], "base_url": tiny[1]},
        "strategy": {"max_tokens": 3},
        "train": {
            "updates": 3,
            "tasks": 1,
            "strategies": 2,
            "rollouts": 8,
            "oversample": 1,
            "parity": 0.001,
            "learner": {"learning_rate": 0.01, "dtype": "float32"},
            "evaluation": {"episodes": 1},
        },
    }


async def trained(home, settings, **changes):
    checkpoint = Checkpoint(training=Training.of(layered(settings, changes)))
    await train(checkpoint, Checkpoints(home / "run"), Progress(), lambda *_: None)
    return {name: list(curve.values()) for name, curve in checkpoint.curves.items()}


async def test_reward_rises_within_the_staleness_bound_and_the_adapter_loads_in_plain_peft(
    home, settings, tiny
):
    curves = await trained(home, settings, **{"train.updates": 16, "train.oversample": 2})
    assert (
        sum(curves["success"][-3:]) / 3 > curves["success"][0] + 0.3 and curves["held_out/success"][-1] == 1
    )
    assert set(curves["staleness"]) == {0, 1} and set(curves["responses"]) == {2 + 16}
    assert Checkpoints(home / "run").versions() == [14, 15, 16]

    base = transformers.AutoModelForCausalLM.from_pretrained(tiny[0], dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(base, home / "run" / "final")
    runs = [waystate.load(line.run) for line in waystate.status().runs]
    events = journal_of(max(runs, key=lambda run: len(run.episodes)), -1)
    assert [kind for event in events if (kind := event.WhichOneof("kind")) == "judged"] == ["judged"]
    record = next(event for event in events if event.HasField("realized")).origin.calls[0].tokens
    assert record.policy_version == 14
    green, red = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).encode(" green red")
    ids = torch.tensor([[*record.prompt_ids, *record.sampled_ids[: list(record.sampled_ids).index(green)]]])
    with torch.no_grad():
        logits = model(ids).logits[0, -1]
    assert logits[green] > logits[red] + 1


@pytest.mark.parametrize(
    "changes", [{"agent": "react"}, {"env": "bare", "horizon": 1, "model.max_tokens": 4}]
)
async def test_with_unchanged_weights_the_ratio_is_one_for_choices_and_for_free_text(home, settings, changes):
    curves = await trained(home, settings, **changes, **{"train.staleness": 0, "train.updates": 2})
    assert curves["ratio"] == pytest.approx([1, 1], abs=1e-3) and curves["clipped"] == [0, 0]


async def test_an_adapter_that_is_accepted_and_ignored_raises_the_alarm(home, settings, monkeypatch):
    load = ModelClient.load_adapter
    monkeypatch.setattr(
        ModelClient,
        "load_adapter",
        lambda self, spec, name, path: load(self, spec, name, str(home / "run" / "v0")),
    )
    with pytest.raises(ModelFailure, match="ignored the adapter"):
        await trained(home, settings)


async def test_a_server_that_has_lost_the_adapter_is_given_it_again(home, settings, monkeypatch):
    check = Publisher.check_parity

    async def then_forget(self, policy, *rest):
        gap = await check(self, policy, *rest)
        await self._models.unload_adapter(self._settings, policy.model)
        return gap

    monkeypatch.setattr(Publisher, "check_parity", then_forget)
    curves = await trained(home, settings, **{"train.staleness": 0})
    assert curves["ratio"] == pytest.approx([1] * 3, abs=1e-3) and curves["kl"][-1] > 0


async def test_a_group_that_never_returns_closes_at_its_deadline(home, settings):
    changes = {"train.tasks": 2, "train.updates": 1, "train.rollouts": 2, "train.evaluation.episodes": 0}
    changes |= {
        "env": "faulty:hang",
        "agent": "react",
        "horizon": 1,
        "concurrency": 8,
        "train.group_timeout": 10,
    }
    curves = await trained(home, settings, **changes, **{"model.max_tokens": 4})
    assert (curves["dropped/group closed at its deadline"], curves["dropped/not scored"]) == ([1], [4])
    assert curves["responses"] == [4]


async def test_a_server_without_token_ids_is_refused(home, settings, model):
    model.owner = "someone"
    with pytest.raises(waystate.BadInput, match="returns no token ids"):
        await trained(home, settings, **{"model.base_url": model.url})


async def test_a_killed_run_resumes_to_the_weights_of_an_undisturbed_one(home, settings, tmp_path):
    settings = layered(settings, {"train.updates": 8, "train.staleness": 0, "train.reward.judgment": 0})
    (tmp_path / "spec.yaml").write_text(json.dumps(settings))
    with subprocess.Popen(
        [*COMMAND, "train", tmp_path / "spec.yaml"], env=processes.python_environment()
    ) as run:
        folder = until(lambda: next(home.glob("training/*/v[2-6]"), None), 120).parent
        run.kill()
    assert Checkpoints(folder).newest().version < 8
    printed = cli_json("train", "--resume", folder)
    assert (printed["adapter"], printed["after"]) == (str(folder / "final"), 1)
    assert list(Checkpoints(folder).newest().curves["loss"]) == list(range(1, 9))
    assert (folder / "curve.png").exists() and any((folder / "tensorboard").iterdir())
    await trained(home, settings)
    resumed, whole = (
        load_file(path / "final" / "adapter_model.safetensors") for path in (folder, home / "run")
    )
    torch.testing.assert_close(resumed, whole, atol=2e-3, rtol=0)

    (folder / "final" / "state.json").write_text('{"format_version": 2}')
    with pytest.raises(waystate.BadInput, match="upgrade waystate"):
        Checkpoints(folder).newest()


async def test_the_expert_teaches_the_realizer_and_training_goes_on_from_there(home, settings, tiny):
    teacher = waystate.run(env="levers:red", agent="expert", episodes=8)
    flags = [
        "--model",
        tiny[0],
        "--set=train.learner.learning_rate=0.02",
        "--set=agent=react",
        "--epochs=20",
        "--batch=8",
    ]
    taught = cli_json("distill", teacher.run, *flags)
    assert taught["calls"] == 8 and taught["losses"][-1] < taught["losses"][0] - 1
    run = waystate.run(env="levers:red", agent="react", model=taught["adapter"])
    assert of_kind(journal_of(run), "acted")[0].action == "pull the red lever"
    curves = await trained(
        home, settings, env="levers:red", agent="react", **{"model.name": taught["adapter"]}
    )
    assert curves["success"][0] > 0.7 and curves["kl"][0] == 0
