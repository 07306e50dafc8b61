"""A benchmark's own metrics, from an environment's observations to a run's table."""

import itertools
import json
import math

import pytest

from waystate import Run
from waystate.agent import fold
from waystate.display.terminal import as_text
from waystate.display.terminal.run import totals
from waystate.environments.hosting.session import checked
from waystate.errors import EnvironmentFailure
from waystate.journal.intervals import wilson_interval
from waystate.journal.summarizing import summarize
from waystate.kernel import commands
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Observation, Task

SEEDS = itertools.count()


def episode(task_type, *observations, split="dev", stop=events.STOP_REASON_HORIZON):
    journal = [
        events.Event(started=events.Started(run_id="r", seed=next(SEEDS))),
        events.Event(reset=events.Reset(task=Task(split=split, type=task_type), observation=observations[0])),
        *(events.Event(acted=events.Acted(observation=observation)) for observation in observations[1:]),
        commands.stop(stop),
    ]
    return summarize(fold(journal), journal, 0)


def measured(value, weight=1):
    return Observation(metrics={"f1": value}, metric_weights={"f1": weight})


def test_metrics_are_weighted_means_by_split_and_type_over_scored_episodes():
    run = Run(
        run="r",
        episodes=[
            episode("easy", measured(0), Observation()),
            episode("hard", measured(0), measured(1, weight=3), Observation()),
            episode("hard", measured(0), stop=events.STOP_REASON_MODEL_FAILURE),
            episode("hard", measured(-1), split="train"),
        ],
    )
    rows = json.loads(run.model_dump_json())["metrics"]
    assert [(r["split"], r["task_type"], r["episodes"], r["values"]["f1"]["mean"]) for r in rows] == [
        ("dev", None, 2, 0.75),
        ("dev", "easy", 1, 0),
        ("dev", "hard", 1, 1),
        ("train", None, 1, -1),
        ("train", "hard", 1, -1),
    ]
    assert (
        rows[0]["values"]["f1"]["low"] == wilson_interval(1.5, 2)[0]
        and rows[3]["values"]["f1"]["low"] is None
    )
    lines = [" ".join(line.split()) for line in as_text(totals(run)).splitlines()]
    assert {
        "dev, n = 2 mean 95% interval",
        "f1 75.0% [43 to 86] 20% to 97%",
        "hard 1 100.0% [50 to 100]",
        "f1 -1",
    } <= set(lines)


def test_a_count_is_not_shown_as_a_share_for_a_type_of_task_that_has_it_at_one():
    run = Run(run="r", episodes=[episode("easy", measured(1)), episode("hard", measured(7))])
    lines = {" ".join(line.split()) for line in as_text(totals(run)).splitlines()}
    assert {"easy 1 1", "hard 1 7"} <= lines


def test_types_alone_give_score_and_success_and_a_plain_world_gives_nothing():
    (_, typed) = Run(run="r", episodes=[episode("easy", Observation(score=0.5))]).metrics
    assert {name: value.mean for name, value in typed.values.items()} == {"score": 0.5, "success": 0}
    assert Run(run="r", episodes=[episode("", Observation(), split="")]).metrics == []


@pytest.mark.parametrize("observation", [measured(math.nan), measured(1, weight=0)])
def test_a_metric_that_cannot_be_averaged_is_refused(observation):
    with pytest.raises(EnvironmentFailure, match="'f1' must be finite"):
        checked(observation)
