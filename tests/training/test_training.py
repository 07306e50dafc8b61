"""Training with the real server and learner, on a model small enough to take seconds."""

import asyncio
import contextlib
import hashlib
import json
import multiprocessing
import subprocess
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import waystate
from harness.support import COMMAND, SMALL_MODEL, cli, cli_json, journal_of, of_kind, until
from waystate.errors import ModelFailure
from waystate.journal.files import FileJournal
from waystate.model.client import ModelClient
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.spec.sections import ModelSpec
from waystate.system import processes
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import LearnerSpec, Training
from waystate_coordinator.local import LocalStage, LocalWeights, train
from waystate_learner import attention
from waystate_learner.learner import dtype_for

pytestmark = pytest.mark.slow


@pytest.fixture
def settings(training_settings):
    return training_settings


async def trained(home, settings, **changes):
    checkpoint = Checkpoint(training=Training.of(layered(settings, changes)))
    await train(checkpoint, Checkpoints(home / "run"), Progress())
    return {name: list(curve.values()) for name, curve in checkpoint.curves.items()}


async def test_reward_rises_within_the_staleness_bound_and_the_adapter_loads_in_plain_peft(
    home, settings, tiny_model
):
    curves = await trained(home, settings, **{"train.updates": 16, "train.oversample": 2})
    assert (
        sum(curves["success"][-3:]) / 3 > curves["success"][0] + 0.3 and curves["held_out/success"][-1] == 1
    )
    assert set(curves["staleness"]) == {0, 1} and set(curves["responses"]) == {2 + 16}
    assert Checkpoints(home / "run").versions() == [14, 15, 16]
    assert (home / "run/best").resolve().name == "v16" and curves["entropy"][-1] < curves["entropy"][0]
    assert set(curves["episodes"]) == {16} and set(curves["held_out/episodes"]) == {1}
    parts = [(await FileJournal().entry(run)).part_of for run in await FileJournal().runs()]
    assert {(p.training, p.version, p.held_out) for p in parts} == {
        ("run", 0, False),
        ("run", 0, True),
        ("run", 16, True),
    }

    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_model[0], dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(base, home / "run" / "final")
    runs = [waystate.load(line.run) for line in waystate.status().runs]
    events = journal_of(max(runs, key=lambda run: len(run.episodes)), -1)
    (judged,) = (event for event in events if event.HasField("judged"))
    assert [call.model for call in judged.origin.calls] == [tiny_model[0]]  # The judge's weights are frozen.
    record = next(event for event in events if event.HasField("realized")).origin.calls[0].tokens
    assert record.policy_version == 14
    green, red = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).encode(" green red")
    ids = torch.tensor([[*record.prompt_ids, *record.sampled_ids[: list(record.sampled_ids).index(green)]]])
    with torch.no_grad():
        logits = model(ids).logits[0, -1]
    assert logits[green] > logits[red] + 1

    assert cli("merge", home / "run/final", home / "merged").returncode == 0
    with torch.no_grad():
        merged = transformers.AutoModelForCausalLM.from_pretrained(home / "merged")(ids).logits[0, -1]
    torch.testing.assert_close(merged, logits, atol=1e-3, rtol=0)
    assert transformers.AutoTokenizer.from_pretrained(home / "merged").chat_template
    assert "exists already" in cli("merge", home / "run/final", home / "merged").stderr
    assert "not the folder of an adapter" in cli("merge", home / "merged", home / "other").stderr


@pytest.mark.parametrize(
    "changes", [{"agent": "react"}, {"env": "bare", "horizon": 1, "model.max_tokens": 4}]
)
async def test_with_unchanged_weights_the_ratio_is_one_for_choices_and_for_free_text(home, settings, changes):
    curves = await trained(home, settings, **changes, **{"train.staleness": 0, "train.updates": 2})
    assert curves["ratio"] == pytest.approx([1, 1], abs=1e-3) and curves["clipped"] == [0, 0]


def ignore_adapters(monkeypatch):
    """The server accepts them, and answers every call with the base model."""
    chat = ModelClient.chat

    async def by_the_base_model(self, settings, *arguments, **options):
        base, *_ = await self.served(settings)
        return await chat(self, settings.model_copy(update={"name": base}), *arguments, **options)

    monkeypatch.setattr(ModelClient, "chat", by_the_base_model)


async def test_an_adapter_that_is_accepted_and_ignored_raises_the_alarm(home, settings, monkeypatch):
    ignore_adapters(monkeypatch)
    with pytest.raises(ModelFailure, match="from the learner's; it has ignored the adapter"):
        await trained(home, settings)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
async def test_one_update_at_the_default_rate_shows_whether_a_server_applies_adapters(
    home, settings, monkeypatch, dtype
):
    """In bfloat16 the learner's rounding is greater than all that the update has changed."""
    del settings["train"]["parity"]
    settings["train"] |= {"updates": 1, "learner": {"dtype": dtype}, "evaluation": {"episodes": 0}}
    assert len((await trained(home / "honest", settings))["parity"]) == 2
    ignore_adapters(monkeypatch)
    with pytest.raises(ModelFailure, match="has ignored the adapter of version 1"):
        await trained(home, settings)
    assert not list(home.glob("**/run/.*"))


async def test_rows_that_leak_into_each_other_fail_the_parity_check_before_any_rollout(
    home, settings, monkeypatch
):
    build = attention.Tree.__init__
    monkeypatch.setattr(
        attention.Tree,
        "__init__",
        lambda self, positions, ends, *rest: build(self, positions, [len(ends)] * len(ends), *rest),
    )
    with pytest.raises(ModelFailure, match="log-probabilities for version 0"):
        await trained(home, settings)


@pytest.mark.parametrize(("asked", "used"), [(None, dtype_for(LearnerSpec())), ("bfloat16", "bfloat16")])
async def test_a_server_that_training_starts_has_the_learners_type(home, settings, monkeypatch, asked, used):
    def refuse(arguments, *_, **__):
        raise ModelFailure(" ".join(arguments))

    monkeypatch.setattr(processes, "tied_service", refuse)
    with pytest.raises(ModelFailure, match=f"--dtype={used}"):
        await trained(home, settings, **{"model.base_url": None, "train.learner.dtype": asked})


async def test_a_server_that_samples_in_int8_is_refused(home, settings, tiny_model, tmp_path):
    flags = ["model", f"--model={tiny_model[0]}", "--dtype=int8", "--port=0", "--metrics-port=0"]
    async with processes.tied_service(flags, tmp_path / "log") as url:
        with pytest.raises(waystate.BadInput, match="without --dtype int8"):
            await trained(home, settings, **{"model.base_url": url})


async def test_a_server_that_has_lost_the_adapter_is_given_it_again(home, settings, monkeypatch):
    play = LocalStage.play

    async def forgotten(self, started):
        if started.index % 16 == 3:
            async with contextlib.aclosing(ModelClient(settings["model"]["base_url"])) as client:
                await client.unload_adapter(ModelSpec(), started.policy.model)
        return await play(self, started)

    monkeypatch.setattr(LocalStage, "play", forgotten)
    curves = await trained(home, settings, **{"train.staleness": 0})
    assert curves["ratio"] == pytest.approx([1] * 3, abs=1e-3) and curves["kl"][-1] > 0
    assert curves["responses"] == [18] * 3


async def test_an_episode_that_outlives_five_publishes_finishes_and_is_used(home, settings, monkeypatch):
    play, update, retire = LocalStage.play, LocalWeights.update, LocalWeights.retire
    begun, published = asyncio.Event(), asyncio.Event()

    async def slow_play(self, started):
        if started.seed == 5:
            begun.set()
            await published.wait()
        return await play(self, started)

    async def late_update(self, batch):
        await begun.wait()
        return await update(self, batch)

    async def noted_retire(self, below):
        await retire(self, below)
        if self._state.version == 5:
            published.set()

    monkeypatch.setattr(LocalWeights, "retire", noted_retire)
    monkeypatch.setattr(LocalStage, "play", slow_play)
    monkeypatch.setattr(LocalWeights, "update", late_update)
    curves = await trained(home, settings, **{"train.staleness": 5, "train.updates": 6, "train.rollouts": 2})
    assert curves["staleness"] == [0, 1, 2, 3, 4, 5] and curves["responses"] == [6] * 6


async def test_two_ranks_train_the_weights_of_one(home, settings):
    weights = []
    for devices in (1, 2):
        changes = {"train.learner.devices": devices, "train.learner.batch_tokens": 16, "train.staleness": 0}
        await trained(home / str(devices), settings, **changes, **{"train.updates": 2})
        weights.append(load_file(home / str(devices) / "run/final/adapter_model.safetensors"))
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)
    assert not multiprocessing.active_children()


async def test_a_group_that_never_returns_closes_at_its_deadline(home, settings, monkeypatch):
    """The first group hangs. Its deadlines are brought forward once the second has finished, however late."""
    timeout, play, deadlines, finished = asyncio.timeout, LocalStage.play, {}, []

    def noted_timeout(seconds):
        deadline = timeout(seconds)
        if seconds == changes["train.group_timeout"]:
            deadlines[asyncio.current_task()] = deadline
        return deadline

    async def noted_play(self, started):
        finished.append(episode := await play(self, started))
        del deadlines[asyncio.current_task()]
        if len(finished) == 4:
            for deadline in deadlines.values():
                deadline.reschedule(0)
        return episode

    monkeypatch.setattr(asyncio, "timeout", noted_timeout)
    monkeypatch.setattr(LocalStage, "play", noted_play)
    changes = {"train.tasks": 2, "train.updates": 1, "train.rollouts": 2, "train.evaluation.episodes": 0}
    changes |= {"env": "faulty:hang", "agent": "react", "horizon": 1, "concurrency": 8}
    changes |= {"step_timeout": 300, "train.group_timeout": 1234}
    curves = await trained(home, settings, **changes, **{"model.max_tokens": 4})
    assert (curves["dropped/group closed at its deadline"], curves["dropped/not scored"]) == ([1], [4])
    assert curves["responses"] == [4]


async def test_a_flat_group_is_counted_and_dropped(home, settings):
    changes = {"agent": "react", "train.objective": "gigpo", "train.drop_flat": True, "train.updates": 1}
    changes |= {"train.learner.passes": 2, "train.learner.minibatches": 2, "train.evaluation.episodes": 0}
    curves = await trained(home / "hopeless", settings, **changes, env="levers:blue")
    assert [curves[name] for name in ("episodes", "dropped/flat group", "flat_groups", "responses")] == [
        [16],
        [1],
        [1],
        [0],
    ]
    assert curves["entropy"][0] > 0
    curves = await trained(home, settings, **changes, **{"train.learner.kl": 0})
    assert [curves[name] for name in ("episodes", "flat_groups", "responses")] == [[16], [0], [16]]
    assert "kl" not in curves
    assert curves["clipped"][0] > 0  # In the second pass.


async def test_a_server_without_token_ids_is_refused(home, settings, model):
    model.owner = "someone"
    with pytest.raises(waystate.BadInput, match="has no token ids"):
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


async def test_the_expert_teaches_the_realizer_and_training_goes_on_from_there(home, settings, tiny_model):
    teacher = waystate.run(env="levers:red", agent="expert", episodes=8)
    flags = [
        "--model",
        tiny_model[0],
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

    # A second training starts from the first one's adapter. Its judge is still the one that was taught.
    await trained(home / "again", settings, **{"model.name": str(home / "run/final"), "train.updates": 1})
    judges = {
        call.revision.partition("+")[2]
        for run in await FileJournal().runs()
        if (await FileJournal().entry(run)).part_of
        for event in journal_of(waystate.load(run))
        if event.HasField("judged")
        for call in event.origin.calls
    }
    weights = Path(taught["adapter"], "adapter_model.safetensors").read_bytes()
    assert judges == {hashlib.sha256(weights).hexdigest()[:12]}


def test_a_run_stops_when_it_wins_everything_and_prints_the_command_that_plays_the_result(tiny_model):
    flags = ["--env=levers", f"--model={tiny_model[0]}", f"--base-url={tiny_model[1]}", "--json"]
    small = ["learner.learning_rate=0.01", "learner.dtype=float32", "evaluation.episodes=3", "rollouts=4"]
    done = cli("train", *flags, *(f"--set=train.{key}" for key in [*small, "until=0.8"]))
    printed = json.loads(done.stdout)
    assert Checkpoints(Path(printed["adapter"]).parent).newest().version < 30 and printed["after"] == 1
    assert "nothing left to learn" in done.stderr and f"waystate run {printed['spec']}" in done.stderr
    run = waystate.run(printed["spec"])
    assert [(episode.seed, episode.success) for episode in run.episodes] == [
        (500_000_000 + number, True) for number in range(3)
    ]
