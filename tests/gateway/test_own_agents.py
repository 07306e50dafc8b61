"""Somebody's own agent, in an embedded run."""

import json
import re
import sys
import threading

import pytest
import testing_agents
from testing_tally import counting

import waystate
from fakes.model import calling, completion, obeying
from harness.support import alive, cli, journal_of, of_kind
from waystate.errors import BadInput

COMMAND = f"command:{sys.executable} {testing_agents.__file__}"


def rows(tmp_path, *tasks):
    (path := tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps({"id": n} | task) + "\n" for n, task in enumerate(tasks))
    )
    return {"env": "tasks", "data": str(path)}


@pytest.mark.parametrize(
    "agent", ["loop", COMMAND, "installed:loop"], ids=["function", "command", "installed"]
)
def test_it_is_scored_and_each_model_call_is_a_step(play, model, agent):
    run = play(agent, 1, 3, model={"price": {"input": 1e6, "output": 0}})
    assert [(e.success, e.steps, e.cost) for e in run.episodes] == [(True, 2, 20), (True, 4, 40)]
    assert (run.episodes[1].answer, run.episodes[1].aids) == ("The total is 3.", "none")
    assert {body["model"] for body in model.bodies} == {"fake"}
    assert model.bodies[0]["messages"][0] == {"role": "system", "content": "Be exact."}
    events = journal_of(run, 1)
    made = [call.id for called in of_kind(events, "called") for call in called.answered.reply.tool_calls]
    assert [call.id for acted in of_kind(events, "acted") for call in acted.calls] == made
    assert [len(called.asked.messages) for called in of_kind(events, "called")] == [2, 2, 2, 2]


def test_the_horizon_allows_an_answer_after_the_last_step_and_no_further_call(play, model):
    run = play("loop", 2, 3, horizon=3)
    assert [(e.success, e.stop_reason, e.steps) for e in run.episodes] == [
        (True, "environment_done", 3),
        (False, "horizon", 3),
    ]
    assert len(model.bodies) == 6


def test_a_limit_on_tokens_stops_the_next_call_but_not_an_answer_that_is_paid_for(play):
    run = play("loop", 1, 3, limits={"episode_tokens": 20})
    assert [(e.stop_reason, e.steps) for e in run.episodes] == [("environment_done", 2), ("token_limit", 2)]


def test_a_crash_is_a_loss_with_the_end_of_the_error_output(play):
    (episode,) = play("crashes", 1).episodes
    assert (episode.success, episode.stop_reason, episode.prompt_tokens) == (False, "agent_failure", 10)
    assert episode.detail.endswith("KeyError: 'no such drawer'")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"agent_options": {"timeout": 2}}, "agent_timeout"),
        ({"limits": {"episode_seconds": 15}}, "time_limit"),
    ],
    ids=["silent", "late"],
)
@pytest.mark.slow
def test_a_hang_is_a_loss_and_leaves_no_process(play, setting, reason):
    (episode,) = play("hangs", 1, **setting).episodes
    assert (episode.success, episode.stop_reason) == (False, reason)
    pids = re.search(r"waiting for ever, as (\d+) and (\d+)", episode.detail).groups()
    assert not any(alive(int(pid)) for pid in pids)


def test_waiting_for_a_model_is_no_hang(play, model):
    model.answer = lambda body: threading.Event().wait(4) or completion("0")
    assert play("loop", 0, agent_options={"timeout": 3}).episodes[0].success


def test_a_right_answer_that_no_model_of_the_run_gave_is_not_scored(play):
    (episode,) = play("guesses", 0).episodes
    assert (episode.success, episode.stop_reason) == (None, "no_model_call")
    assert "OPENAI_BASE_URL" in episode.detail


def test_what_the_gateway_lacks_is_not_the_agents_loss(play):
    with pytest.raises(BadInput, match="embeddings"):
        play("embeds", 1)


def test_a_crash_is_a_loss_though_the_agent_had_done_without_something_before(play):
    assert play("does_without", 1).episodes[0].stop_reason == "agent_failure"


def test_a_malformed_request_is_a_loss_if_the_server_refuses_it(play, model, tmp_path):
    def with_tool(**schema):
        return {"messages": [ask], "tools": [{"function": {"name": "f", "parameters": schema}}]}

    ask, result = {"role": "user", "content": "Odd."}, {"role": "tool", "tool_call_id": "c", "content": "1"}
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}
    faults = {
        "message 2 is a tool's result": {"messages": [ask, result]},
        "'c' has no result": {"messages": [ask, call, ask]},
        "bad schema at $.properties": with_tool(properties=["id"]),
        "bad schema at $.anyOf": with_tool(anyOf=1),
    }
    sound = with_tool() | {"messages": [ask, call, result]}
    tasks = rows(tmp_path, *({"goal": json.dumps(each), "answer": "1"} for each in (*faults.values(), sound)))
    model.owner, model.answer = "somebody", lambda _: completion("1")
    assert play("sends", **tasks).success_rate == 1
    assert {"properties": ["id"]} in [
        b["tools"][0]["function"]["parameters"] for b in model.bodies if "tools" in b
    ]
    model.answer = lambda body: (400, {"error": "No."}) if "Odd." in str(body) else completion("1")
    *lost, left_out = play("sends", **tasks).episodes
    for episode, fault in zip(lost, faults, strict=True):
        assert (episode.success, episode.stop_reason) == (False, "agent_failure") and fault in episode.detail
    assert (left_out.success, left_out.stop_reason) == (None, "call_failure")


def test_a_prompt_that_is_too_long_is_the_agents_to_handle(play, model):
    model.answer = obeying(counting, context_tokens=1000)
    run = play("compacts", 1)
    assert (run.episodes[0].success, run.episodes[0].steps) == (True, 3)
    model.answer = obeying(counting, context_tokens=5)
    assert play("crashes", 1).episodes[0].stop_reason == "context_overflow"


@pytest.mark.parametrize(
    ("source", "agent", "said"),
    [
        ("", "command:no-such-program-here", "there is no program"),
        ("", "command:python 'a", "cannot read the command"),
        ("", "{}", "name the function"),
        ("", "installed:nobody", "no agent 'nobody' is installed; choose from"),
        ("", "{}x.py:main", "there is no file"),
        ("", "{}:main", "has no attribute 'main'"),
        ("x = 1\nimport nothing_like_it", "{}:main", r"nothing_like_it.* \(mine.py, line 2\)"),
        ("def main(): pass", "{}:main", "too many positional arguments"),
    ],
)
def test_an_agent_that_cannot_start_is_refused_and_not_given_a_score(play, tmp_path, source, agent, said):
    (file := tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=said):
        play(agent.format(file), 1)


def test_it_gets_a_key_of_its_own_and_never_the_real_one(play, model, monkeypatch, tmp_path):
    secret = "sk-the-real-key-0123456789"
    for name in ("WAYSTATE_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "A_COPY"):
        monkeypatch.setenv(name, secret)
    model.answer = lambda body: completion("hello")
    run = play("tells", **rows(tmp_path, {"goal": "One?", "answer": "1"}, {"goal": "Two?", "answer": "2"}))
    answers = [of_kind(journal_of(run, n), "acted")[-1].action for n in range(2)]
    assert secret not in "".join(answers)
    assert len({json.loads(answer)["variables"]["OPENAI_API_KEY"] for answer in answers}) == 2
    assert {headers["Authorization"] for headers in model.headers} == {f"Bearer {secret}"}


def test_it_is_started_for_each_request_with_the_instructions_and_what_was_said(play, model, tmp_path):
    model.answer = lambda body: completion("Blue." if len(model.bodies) == 1 else "Red.")
    given = rows(tmp_path, {"goal": ["Sky?", "Blood?"], "answer": "Red."})
    (episode,) = play(COMMAND, env_options={"instructions": "One word."}, **given).episodes
    assert (episode.success, episode.steps) == (True, 2)
    assert [body["messages"][-1]["content"] for body in model.bodies] == [
        "One word.\n\nSky?",
        "One word.\n\nUser: Sky?\nAgent: Blue.\nUser: Blood?",
    ]


def test_sub_agents_are_threads_and_calls_that_ask_the_same_are_separate_samples(play, model):
    together = threading.Barrier(3, timeout=60)

    def answer(body):
        if len(body["messages"]) == 2 and "lead" not in body["messages"][0]["content"]:
            together.wait()
        return counting(body)

    model.answer = answer
    run = play("fan_out", 2)
    called = of_kind(journal_of(run), "called")
    assert (run.episodes[0].success, len(called)) == (True, 12)
    assert [sum(each.thread == thread for each in called) for thread in range(4)] == [3, 3, 3, 3]
    assert len({body["seed"] for body in model.bodies}) == 12


@pytest.mark.parametrize(("settings", "sent"), [({}, 1), ({"temperature": 0}, 0)])
def test_it_is_sampled_as_its_api_would_unless_the_run_sets_a_temperature(play, model, settings, sent):
    play("loop", 0, model=settings)
    assert [body["temperature"] for body in model.bodies] == [sent]


def test_a_scorer_finds_the_agents_own_tools_in_the_transcript(play, tmp_path):
    (env := tmp_path / "env.py").write_text(
        "import waystate\n"
        "class Env(waystate.ToolEnvironment):\n"
        "    tools = []\n"
        "    def score(self, answer):\n"
        "        return [m['content'] for m in self.transcript if m['role'] == 'tool'] == ['The total is 1.']\n"
        "    def score_reply(self, messages):\n"
        "        return len(messages) + 0.5 * ('tool_calls' in messages[-1])\n"
    )
    run = play("own_tools", 1, env=str(env))
    assert run.episodes[0].success
    assert [called.reward for called in of_kind(journal_of(run), "called")] == [3.5, 5]


def test_a_call_is_counted_though_its_reward_cannot_be_had(play, tmp_path):
    (env := tmp_path / "env.py").write_text(
        "from testing_tally import Tally\nclass Env(Tally):\n    def score_reply(self, messages): 1 / 0\n"
    )
    (episode,) = play("loop", 1, env=str(env)).episodes
    assert (episode.stop_reason, episode.prompt_tokens) == ("environment_failure", 10)


def test_a_text_environment_is_played_through_one_tool_within_its_horizon(play, model):
    plan = of_kind(journal_of(waystate.run(env="objects:S1", agent="scripted")), "acted")

    def answer(body):
        assert "Possible actions:" in body["messages"][-1]["content"]
        return calling(*(("act", {"action": acted.action}) for acted in plan))

    model.answer = answer
    assert [(e.success, e.steps) for e in play("loop", env="objects:S1").episodes] == [(True, 1)]
    assert play("loop", env="objects:S1", horizon=len(plan) - 1).episodes[0].stop_reason == "horizon"


def test_calls_that_are_no_action_do_not_keep_an_agent_alive(play):
    run = play("babbles", env="objects:S1", agent_options={"timeout": 1}, limits={"run_seconds": 20})
    assert run.episodes[0].stop_reason == "agent_timeout"


def test_it_is_told_what_an_environment_says_to_an_answer_that_does_not_end_the_task(play, model, tmp_path):
    (env := tmp_path / "env.py").write_text(
        "import waystate\n"
        "from waystate.v1.world_pb2 import Observation, Task\n"
        "class Env(waystate.Environment):\n"
        "    def reset(self, seed):\n"
        "        return Task(goal='Guess.', conversation=True), Observation()\n"
        "    def step(self, action):\n"
        "        return Observation(text='Higher.', done=action == '2', success=action == '2')\n"
    )
    model.answer = lambda body: completion(str(len(model.bodies)))
    assert play("loop", env=str(env)).episodes[0].success
    assert model.bodies[1]["messages"][-1]["content"] == "User: Guess.\nAgent: 1\nUser: Higher."


def watching(body):
    text = json.dumps(body["messages"])
    if "Be exact." in text:
        return counting(body)
    if "structured_outputs" in body:
        return completion(
            "Yes" if "The total is 2." in text.rpartition("is known")[2] + text and "two" in text else "No"
        )
    return completion("The total is two.\nThe total is nine.")


@pytest.mark.parametrize("agent", ["loop", "own_tools"])
def test_a_watched_agent_gets_a_certified_trajectory_and_sees_none_of_it(play, model, agent):
    play(agent, 3, horizon=3)
    unwatched, model.bodies[:], model.answer = list(model.bodies), [], watching
    run = play(agent, 3, horizon=3, sdp={"mode": "watch"})
    assert [body for body in model.bodies if "Be exact." in json.dumps(body)] == unwatched
    (episode,) = run.episodes
    assert (episode.certified, episode.progress, episode.failed_at) == (1, 1 / 3, "The total is nine.")


def test_a_watched_agent_is_given_a_plan_when_it_first_shows_a_tool(play, model, tmp_path):
    model.answer = watching
    tasks = rows(tmp_path, {"goal": "Count to 3.", "answer": "none"})
    (episode,) = play("routed", sdp={"mode": "watch"}, **tasks).episodes
    assert (episode.certified, episode.failed_at) == (1, "The total is nine.")


def test_the_calls_of_one_step_are_judged_together(play, model):
    def answer(body):
        if "Be exact." not in json.dumps(body):
            return watching(body)
        return calling(*[("add", {"n": 1})] * 3) if len(body["messages"]) == 2 else completion("3")

    model.answer = answer
    run = play("loop", 3, sdp={"mode": "watch"})
    assert [verdict.k for verdict in of_kind(journal_of(run), "validated") if verdict.asked] == [1]


def test_a_strategy_goes_into_its_system_prompt(play, model):
    model.answer = lambda body: counting(body) if "tools" in body else completion("Add one at a time.")
    assert play("loop", 1, strategy={"enabled": True}).episodes[0].success
    systems = [body["messages"][0]["content"] for body in model.bodies if "tools" in body]
    assert len(systems) == 2
    assert all(text.startswith("Be exact.") and "Add one at a time." in text for text in systems)


def test_the_command_line_keeps_the_case_of_a_command_and_finds_a_file_beside_its_spec(model, tmp_path):
    model.answer = lambda body: completion("4")
    (folder := tmp_path / "Mine").mkdir()
    (folder / "Agent.py").write_text("from testing_agents import loop as Main\n")
    (folder / "spec.yaml").write_text(
        json.dumps({"agent": "Agent.py:Main", **rows(tmp_path, {"goal": "?", "answer": 4})})
    )
    result = cli("run", folder / "spec.yaml", "--base-url", model.url, "--json")
    assert json.loads(result.stdout)["success_rate"] == 1, result.stderr


def test_methods_that_choose_the_steps_are_refused(play):
    with pytest.raises(BadInput, match=r"probe\.policy applies only to waystate's agents"):
        play("loop", 1, probe={"policy": "value"})
