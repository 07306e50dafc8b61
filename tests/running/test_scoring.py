"""Scoring as a stage of its own, and tasks that are known by their id and content."""

import json

import pytest

import waystate
from fakes.model import calling, completion
from harness.support import cli, cli_json

SHOP = """
import waystate

class Shop(waystate.ToolEnvironment):
    replay = {replay!r}

    def start(self, task):
        self.sold, self.log = [], task["log"]

    @waystate.tool
    def sell(self, item: str) -> str:
        with open(self.log, "a") as log:
            log.write(item)
        self.sold.append(item)
        return "Sold."
{score}"""
BY_STATE = """
    def score(self, answer):
        roles = [message["role"] for message in self.transcript]
        said = " ".join([*roles, self.transcript[-1]["content"]])
        return waystate.Score(self.sold == [{item!r}], metrics={{"words": len(answer.split())}}, explanation=said)
"""
CAPITALS = {"fr": ("France?", "Paris"), "it": ("Italy?", "Rome")}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def capitals(folder, order=("fr", "it"), **answers):
    rows = ({"id": id, "goal": CAPITALS[id][0], "answer": answers.get(id, CAPITALS[id][1])} for id in order)
    return write(folder / "capitals.jsonl", rows)


@pytest.fixture
def shop(model, tmp_path):
    """Writes the environment, and gives the settings of a run."""
    model.answer = lambda body: (
        completion("It is sold.") if body["messages"][1:] else calling(("sell", {"item": "lamp"}))
    )
    data = write(
        tmp_path / "t.jsonl", [{"id": "a", "goal": "Sell.", "answer": "sold", "log": str(tmp_path / "log")}]
    )

    def written(score="", replay="exact"):
        (env := tmp_path / "shop.py").write_text(SHOP.format(score=score, replay=replay))
        return {"env": str(env), "data": data, "agent": "react", "model.base_url": model.url}

    return written


def test_a_score_has_metrics_and_an_explanation_and_sees_the_transcript(shop, tmp_path):
    run = waystate.run(shop(BY_STATE.format(item="tent")))
    (e,) = run.episodes
    assert (e.success, e.metrics, e.explanation) == (
        False,
        {"words": 3},
        "user assistant tool assistant It is sold.",
    )
    assert (e.answer, e.expected, e.scorer) == ("It is sold.", "sold", "Shop.score")
    assert all(line in waystate.show(e.id) for line in ("expected: sold", "scorer: Shop.score", "words 3\n"))
    assert "| 3 |" in cli("report", run.run, "--markdown", "--brief").stdout
    assert cli("report", run.run, "--html", tmp_path / "r.html").returncode == 0
    assert (
        e.explanation in (tmp_path / "r.html").read_text() and "Shop.score" in cli("report", run.run).stdout
    )


def test_rescore_uses_todays_scorer_on_the_state_that_the_calls_left(shop, model):
    first, asked = waystate.run(shop(BY_STATE.format(item="tent"))), len(model.bodies)
    shop(BY_STATE.format(item="lamp"))
    again = cli_json("rescore", first.run)
    assert (again["success_rate"], waystate.load(first.run).success_rate, len(model.bodies)) == (1, 0, asked)
    assert again["episodes"][0]["prompt_tokens"] == first.episodes[0].prompt_tokens
    assert "[reply] It is sold." in waystate.show(again["episodes"][0]["id"], calls=True)


def test_rescore_never_repeats_a_side_effect(shop, tmp_path):
    first = waystate.run(shop(replay="never"))
    assert (first.success_rate, waystate.rescore(env_options={"scorer": "contains"}).success_rate) == (0, 1)
    shop(BY_STATE.format(item="lamp"), replay="never")
    with pytest.raises(waystate.BadInput, match="side effects"):
        waystate.rescore(first.run)
    with pytest.raises(waystate.BadInput, match="`horizon` cannot be set"):
        waystate.rescore(first.run, horizon=3)
    assert (tmp_path / "log").read_text() == "lamp"


def test_rescore_scores_an_answer_on_which_the_scorer_had_failed(shop):
    first = waystate.run(shop("    def score(self, answer):\n        return 1 / 0"))
    assert first.episodes[0].stop_reason == "scorer_error"
    shop(BY_STATE.format(item="lamp"))
    assert [(e.success, e.steps) for e in waystate.rescore().episodes] == [(True, 2)]


def test_rescore_of_an_unchanged_game_changes_nothing():
    first = waystate.run(env="objects:S1", agent="random", episodes=4, horizon=12)
    figures = [
        [(e.success, e.steps, e.stop_reason) for e in run.episodes] for run in (first, waystate.rescore())
    ]
    assert figures[0] == figures[1]


@pytest.mark.parametrize("agent", ["sdp", "react"])
def test_env_tasks_sends_the_goal_alone_and_rescores_against_a_mended_key(model, tmp_path, agent):
    model.answer = lambda body: completion("Paris" if "France" in str(body) else "Rome")
    run = waystate.run(env="tasks", data=capitals(tmp_path, it="Milan"), agent=agent, base_url=model.url)
    sent = sorted((body["messages"] for body in model.bodies), key=str)
    assert sent == [[{"role": "user", "content": goal}] for goal, _ in CAPITALS.values()]
    assert not any("tools" in body for body in model.bodies) and run.success_rate == 0.5
    capitals(tmp_path, ("it", "fr"))
    again = waystate.rescore().episodes
    assert [(e.instance, e.success, e.expected, e.false_claims) for e in again] == [
        ("fr", True, "Paris", 0),
        ("it", True, "Rome", 0),
    ]


def test_a_graders_call_is_journalled_and_priced(model, tmp_path, monkeypatch):
    def answer(body):
        keys.append(model.headers[-1].get("Authorization"))
        return completion("Yes" if "You grade" in str(body) else "The city of light.")

    keys, model.answer = [], answer
    monkeypatch.setenv("WAYSTATE_API_KEYS", f"{model.url}=made-up")
    grader = {"base_url": model.url, "price": {"input": 1e5, "output": 0}}
    options = {"scorer": "model", "grader": grader}
    (e,) = waystate.run(
        env="tasks", data=capitals(tmp_path, ["fr"]), env_options=options, base_url=model.url
    ).episodes
    assert (e.success, e.cost_by_operator["grader"], e.prompt_tokens, keys[-1]) == (
        True,
        1,
        10,
        "Bearer made-up",
    )
    assert "Reference: Paris" in waystate.show(e.id, calls=True)


def test_a_fork_finds_its_task_in_a_sorted_file_and_refuses_an_edited_one(model, tmp_path):
    parent = waystate.run(env="tasks", data=capitals(tmp_path), base_url=model.url).episodes[0].id
    capitals(tmp_path, ("it", "fr"))
    assert [waystate.fork(parent, 0, action=city).success_rate for city in ("Paris", "Rome")] == [1, 0]
    capitals(tmp_path, fr="Rome")
    with pytest.raises(waystate.BadInput, match="'fr' has been changed"):
        waystate.fork(parent, 0, action="Rome")


def test_a_runner_reads_a_task_file_again_once_it_is_edited(cluster, model, tmp_path):
    model.answer = lambda body: completion("Paris")
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}", f"--data-root={tmp_path}"])
    for key, rate in (("Lyons", 0), ("Paris", 1)):
        data = capitals(tmp_path, ["fr"], fr=key)
        assert waystate.run(env="tasks", agent="react", data=data, server=cluster.url).success_rate == rate


def test_a_task_file_that_is_edited_during_a_run_stops_it(model, tmp_path):
    model.answer = lambda body: capitals(tmp_path, ("it", "fr")) and completion("Paris")
    with pytest.raises(waystate.BadInput, match="was changed while the run was playing it"):
        waystate.run(env="tasks", data=capitals(tmp_path), concurrency=1, base_url=model.url)
    assert [episode.instance for episode in waystate.load().scored] == ["fr"]


def test_an_answer_that_breaks_the_scorer_counts_as_0_in_a_metric(shop, model, tmp_path):
    settings = shop(
        "    def score(self, answer):\n        return waystate.Score(1, {'f1': int(answer), 'n': 9})"
    )
    model.answer = lambda body: completion(body["messages"][0]["content"])
    write(tmp_path / "t.jsonl", [{"id": goal, "goal": goal, "log": ""} for goal in "1xyz"])
    (whole,) = waystate.run(settings).metrics
    found = {name: (each.mean, each.episodes) for name, each in whole.values.items()}
    assert found == {"success": (0.25, 4), "score": (0.25, 4), "f1": (0.25, 4), "n": (9, 1)}
    assert cli_json("report", "last", "--brief")["environments"].popitem()[1][0]["metrics"] == {
        "f1": 0.25,
        "n": 9,
    }


def test_a_graders_server_error_is_not_the_agents_loss(model, tmp_path):
    model.answer = lambda body: (
        (400, {"error": {"message": "No."}}) if "You grade" in str(body) else completion("OK")
    )
    options = {"scorer": "model", "grader": {"base_url": model.url}}
    run = waystate.run(env="tasks", data=capitals(tmp_path, ["fr"]), env_options=options, base_url=model.url)
    assert [(e.success, e.stop_reason) for e in run.episodes] == [(None, "call_failure")]


def test_a_stopped_run_is_finished_after_its_key_is_mended(model, tmp_path):
    model.answer = lambda body: completion("Paris" if "France" in str(body) else "Rome")
    data, limits = capitals(tmp_path, fr="Lyons"), {"run_tokens": 1}
    waystate.run(env="tasks", data=data, concurrency=1, limits=limits, base_url=model.url)
    capitals(tmp_path)
    assert "run_tokens" in waystate.rescore().stopped
    assert [episode.success for episode in waystate.resume(limits={"run_tokens": 99}).episodes] == [
        True,
        True,
    ]


def test_rescore_leaves_out_a_task_whose_later_request_was_edited(shop, model, tmp_path):
    settings, row = shop(replay="never"), {"id": 1, "answer": "So.", "log": ""}
    model.answer = lambda body: completion("So.")
    write(tmp_path / "t.jsonl", [row | {"goal": ["Hello.", "Why?"]}])
    waystate.run(settings)
    write(tmp_path / "t.jsonl", [row | {"goal": ["Hello.", "How?"]}])
    assert [episode.stop_reason for episode in waystate.rescore().episodes] == ["replay_mismatch"]


def test_somebody_elses_run_cannot_draw_the_key_to_their_server(model, tmp_path, monkeypatch):
    parent = waystate.run(env="tasks", data=capitals(tmp_path), base_url=model.url).episodes[0].id
    monkeypatch.setenv("WAYSTATE_API_KEY", "made-up")
    assert waystate.fork(parent, 0).scored
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    model.headers.clear()
    for attempt in (
        waystate.blame,
        lambda _: waystate.resume(episodes=2),
        lambda name: waystate.fork(name, 0),
    ):
        with pytest.raises(waystate.BadInput, match="which you have not used here"):
            attempt(parent)
    assert not model.headers and waystate.fork(parent, 0, base_url=model.url).scored
