"""Blame, on mistakes that are planted, and the preference pairs that it finds."""

import itertools
import json
import random

import pytest

import waystate
from fakes.model import completion
from harness.support import cli, cli_json
from samples.planted import WALKER, planted, search
from waystate.analysis.blaming.falls import Trials


def test_the_interval_of_a_fall_is_newcombes():
    """His example: 56 of 70 against 48 of 80 (Statistics in Medicine 17, 1998, table II)."""
    trials = Trials.none(3)
    trials.won[:2], trials.lost[:2] = (56, 48), (14, 32)
    assert trials.fall(1) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_a_sudden_fall_is_found_and_a_gradual_one_is_seldom_pinned_on_a_step():
    dice = random.Random(0)
    steps = [dice.randint(1, 30) for _ in range(40)]
    assert sum(search([0.7 * (at < step) for at in range(30)], dice) == step for step in steps) >= 38
    assert sum(search([0.5] * 20, dice) == 20 for _ in range(20)) >= 18
    assert sum(search([1 - at / 20 for at in range(20)], dice) is not None for _ in range(40)) <= 4


def test_it_names_a_planted_mistake_and_a_better_action_and_changes_nothing():
    for lost, step in itertools.islice(planted(0.1), 5):
        before = waystate.events(lost)
        (found,) = waystate.blame(lost, **WALKER).episodes
        assert found.step == step and found.action.startswith("place(") and found.fall.low > 0
        assert waystate.explain(found.better[0].episode).outcome == "won"
        assert sum(point.forks for point in found.curve) == found.forks <= 100
        assert waystate.events(lost) == before


def test_it_says_so_when_no_step_is_singled_out_and_keeps_to_its_budget():
    run = waystate.run(env="clock", agent="random", horizon=6)
    (found,) = cli_json("blame", run.run, "--budget=10")["episodes"]
    assert (found["step"], found["forks"]) == (None, 10) and "none of 10 forks won" in found["finding"]
    assert "none of 10 forks won" in (shown := cli("blame", "last").stdout) and len(waystate.runs()) == 2
    assert "predicate" not in shown


def test_what_was_won_or_cannot_be_replayed_is_refused():
    for run, said in (
        (waystate.run(agent="expert"), "no lost episode"),
        (waystate.run(env="rooms-once", agent="random", horizon=1), "cannot be forked"),
    ):
        with pytest.raises(waystate.BadInput, match=said):
            waystate.blame(run.run)
    with pytest.raises(waystate.BadInput, match="waystate blame"):
        waystate.export("last", "pairs.jsonl", rows="pairs")


def test_forks_that_fail_are_left_out_and_end_the_search(tmp_path):
    run = waystate.run(
        env="rooms", agent="random", horizon=2, env_options={"broken": str(tmp_path / "broken")}
    )
    (tmp_path / "broken").write_text("0")
    (found,) = waystate.blame(run.run).episodes
    assert (found.forks, found.left_out) == (4, 4) and "the door is stuck" in found.finding


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_across_a_run_causes_are_grouped_and_pairs_load_as_preferences(model, tmp_path, format):
    def stays_unless_sampled(body):
        return completion("leave" if body["temperature"] and body["seed"] % 4 else "stay")

    model.answer = stays_unless_sampled
    run = waystate.run(env="rooms", agent="react", base_url=model.url, episodes=3, mask=False)
    found = waystate.blame(run.run, episodes=2)
    assert (found.lost, found.changes) == (3, {"realizer.model.temperature": 1})
    assert [(each.step, each.better[0].action) for each in found.episodes] == [(3, "leave")] * 2
    assert [(cause.form, cause.episodes) for cause in found.causes] == [("stay", 2)]
    assert "2 of the 3 lost episodes" in cli("blame", found.run).stdout

    out = tmp_path / f"pairs.{format}"
    assert waystate.export(run.run, out, rows="pairs") == 2
    if format == "parquet":
        rows = pytest.importorskip("pyarrow.parquet").read_table(out).to_pylist()
    else:
        rows = list(map(json.loads, out.read_text().splitlines()))
        assert rows[0]["chosen"] == [{"role": "assistant", "content": "leave"}]
    for row in rows:
        asked = [
            event.origin.calls[0] for event in waystate.events(row["episode"]) if event.HasField("realized")
        ][2]
        assert [(m["role"], m["content"]) for m in row["prompt"]] == [
            (m.role, m.content) for m in asked.messages
        ]
        assert (row["chosen"][0]["content"], row["rejected"][0]["content"]) == ("leave", "stay")
