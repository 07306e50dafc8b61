"""Which tasks are trained on, which are held out, and which version is kept."""

import contextlib
import functools
import json
import math
from pathlib import Path

import pytest

from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.survey import survey
from waystate.errors import BadInput
from waystate.journal.summary import Episode
from waystate.spec.files import layered
from waystate.spec.runs import RunEntry
from waystate.training import launch
from waystate.training.checkpoints import Checkpoint, Checkpoints, frozen_model
from waystate.training.settings import Training
from waystate.training.tasks import Tasks
from waystate.v1.operators_pb2 import Policy
from waystate_coordinator.rollouts import Rollouts

DESK = {"env": "deploy/examples/desk.py", "data": "deploy/examples/desk.jsonl"}


def training(*layers):
    return Training.of(layered({"train": {"tasks": 4, "shuffle": False}}, *layers))


def played(tasks, updates):
    return [tasks.seed(update, slot) for update in range(updates) for slot in range(4)]


async def tasks_of(*layers):
    async with contextlib.aclosing(Hosts()) as hosts:
        return await Tasks.of(training(*layers), functools.partial(survey, hosts))


async def test_tasks_that_are_made_up_have_the_seeds_that_they_always_had():
    tasks = await tasks_of({"env": "levers", "seed": 7})
    assert played(tasks, 2) == list(range(7, 15)) and tasks.held_out == range(500_000_000, 500_000_160)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("evaluation", "size"), [({}, 10), ({"episodes": 3}, 3), ({"episodes": 5, "seed": 38}, 5)]
)
def test_no_task_of_a_list_is_both_held_out_and_trained_on(evaluation, size, shuffle):
    tasks = Tasks(training({"train": {"evaluation": evaluation, "shuffle": shuffle}}), 40, 40)
    held_out = {seed % 40 for seed in tasks.held_out}
    lap = [seed % 40 for seed in played(tasks, 10)[: 40 - size]]
    assert len(held_out) == size and sorted([*held_out, *lap]) == list(range(40))
    assert (lap != sorted(lap)) == shuffle
    assert not held_out & {seed % 40 for seed in played(tasks, 50)}


async def test_a_file_of_tasks_is_counted_and_its_splits_are_kept_apart(tmp_path):
    assert len((await tasks_of(DESK)).held_out) == 3
    row = {"goal": "Hello.", "orders": {}}
    rows = [row | {"id": n, "split": "dev" if n < 2 else "train"} for n in range(5)]
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    split = DESK | {"data": str(path), "train.evaluation.split": "dev"}
    tasks = await tasks_of(split, {"split": "train"})
    assert tasks.held_out == range(2) and played(tasks, 2) == list(range(8))
    with pytest.raises(BadInput, match="set split to the one to train on"):
        await tasks_of(split)
    with pytest.raises(BadInput, match="leaves none to train on"):
        await tasks_of(DESK, {"train.evaluation.seed": 0})


def test_the_best_version_outlives_pruning_until_a_better_one_comes(tmp_path):
    kept, state = Checkpoints(tmp_path), Checkpoint(training=training())
    for version, (success, best) in enumerate([(0.2, 0), (0.6, 1), (0.5, 1), (0.1, 1), (0.6, 4)]):
        state.version = version
        state.note(version, {"held_out/success": success})
        kept.commit(state, lambda _: None)
        kept.mark_best(state)
        kept.prune(version)
        assert kept.versions() == sorted({best, version}) and (tmp_path / "best").resolve() == kept.path(best)


def test_a_figure_that_is_not_finite_leaves_a_checkpoint_readable_whichever_release_wrote_it(tmp_path):
    kept, state = Checkpoints(tmp_path), Checkpoint(training=training(), curves={"kl": {1: math.nan, 2: 1}})
    state.note(2, {"loss": math.inf})
    kept.commit(state, lambda _: None)
    assert "null" in (tmp_path / "final/state.json").read_text().partition("curves")[2]
    assert kept.newest().curves == {"kl": {2: 1}}


def test_the_frozen_model_is_the_last_ancestor_that_no_reward_shaped(tmp_path):
    def adapter(name, start, version):
        def write(folder):
            (folder / "adapter_config.json").write_text('{"base_model_name_or_path": "base"}')

        Checkpoints(tmp_path / name).commit(
            Checkpoint(training=training({"model.name": start}), version=version), write
        )
        return str(tmp_path / name / "final")

    taught = adapter("taught", "base", 0)
    again = adapter("again", adapter("trained", taught, 3), 2)
    assert [frozen_model(name) for name in ("base", taught, again)] == ["base", taught, taught]
    assert frozen_model(adapter("second", adapter("first", "base", 1), 1)) == "base"
    assert frozen_model(adapter("orphan", str(tmp_path / "gone"), 1)) == "base"


async def test_a_start_that_is_named_by_a_relative_path_is_stored_by_its_whole_one(tmp_path, monkeypatch):
    (tmp_path / "taught").mkdir()
    monkeypatch.chdir(tmp_path)
    for given, stored in (("taught", str(tmp_path / "taught")), ("maker/model", "maker/model")):
        checkpoint, _ = await launch.prepare({"model": {"name": given}}, resume=None, server=None)
        assert checkpoint.training.model == stored


@pytest.mark.parametrize(("given", "used"), [({}, 0), ({"train.evaluation.temperature": 0.7}, 0.7)])
async def test_held_out_episodes_are_greedy_unless_they_are_given_a_temperature(given, used):
    settings, temperatures = training({"env": "levers", "train.evaluation.episodes": 2}, given), []

    class Stage:
        def run(self, entry):
            return contextlib.nullcontext("run")

        async def play(self, started):
            temperatures.append(json.loads(started.spec)["model"]["temperature"])
            figures = {"steps": 1, "probes": 0, "certified": 0, "success": True, "score": 1}
            return Episode(id=f"run-{started.index}", task="", seed=0, stop_reason="horizon", **figures)

    await Rollouts(settings, Tasks(settings), "model", Stage(), "run").evaluate(Policy(), RunEntry())
    assert temperatures == [used, used]


async def test_a_file_with_splits_is_trained_on_train_and_measured_on_test(tmp_path):
    rows = [{"goal": "Hi.", "orders": {}, "id": n, "split": "test" if n < 2 else "train"} for n in range(5)]
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    checkpoint, _ = await launch.prepare(DESK | {"data": str(path)}, resume=None, server=None)
    assert (checkpoint.training.spec.split, checkpoint.training.held_out_split) == ("train", "test")
    checkpoint, _ = await launch.prepare(DESK, resume=None, server=None)
    assert checkpoint.training.held_out_split is None


@pytest.mark.parametrize(
    ("given", "successes", "solved"),
    [
        ({}, [0.2, 1, 1, 0.97], True),
        ({}, [1, 1], False),
        ({}, [1, 1, 0.9], False),
        ({"train.tasks": 8}, [0.2, 1, 1, 1], False),
        ({"train.updates": 50}, [1, 1, 1], False),
        ({"train.updates": 50, "train.until": 0.5}, [0.6, 0.6, 0.6], True),
    ],
)
def test_a_run_is_solved_once_enough_tasks_in_a_row_are_won(given, successes, solved):
    state = Checkpoint(training=training({"train.tasks": 16}, given), version=len(successes))
    state.curves["success"] = dict(enumerate(successes, 1))
    assert state.is_finished == solved


def test_a_checkpoint_that_is_older_than_a_setting_goes_on_as_it_was_trained():
    (folder,) = Path("tests/fixtures/format-1/training").iterdir()
    settings = Checkpoints(folder).newest().training.train
    assert (settings.objective, settings.shuffle, settings.until) == ("strata", False, None)
    assert (settings.learner.minibatches, settings.learner.learning_rate) == (1, 0.01)
