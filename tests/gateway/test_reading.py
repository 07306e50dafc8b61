"""What the commands and pages that read an episode make of an own agent's."""

import json
import shlex
import sys

import pytest
import testing_agents
from testing_parcels import planted
from testing_tally import counting, write_tasks

import waystate
from fakes.model import calling, obeying
from harness.support import cli, journal_of, of_kind
from waystate.agent import fold, moments
from waystate.agent.threads import calls_of
from waystate.analysis import replies
from waystate.errors import BadInput
from waystate.v1.trajectory_pb2 import Event

EXACT = {"agent_options": {"replay": "exact"}}


def shown(run, *flags):
    result = cli("show", run.episodes[0].id, *flags)
    assert result.returncode == 0, result.stderr
    return [line.rstrip() for line in result.stdout.splitlines()]


def called(thread, name):
    return Event(called={"thread": thread, "answered": {"reply": {"tool_calls": [{"id": name}]}}})


def acted(name):
    return Event(acted={"calls": [{"id": name}], "observation": {"results": ["done"]}})


def exported(name, rows, folder):
    result = cli("export", name, "--rows", rows, "--out", folder / "rows.jsonl")
    assert result.returncode == 0, result.stderr
    return list(map(json.loads, (folder / "rows.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("agent", ["loop", "own_tools"])
def test_one_thread_reads_as_react_does(play, model, tmp_path, agent):
    def steps(lines):
        return lines[next(n for n, line in enumerate(lines) if line.startswith("  1 ")) : lines.index("")]

    own = shown(play(agent, 2))
    ours = waystate.run(env="tally", data=str(tmp_path / "tasks.jsonl"), agent="react", base_url=model.url)
    assert steps(own) == steps(shown(ours))


def test_threads_are_told_one_by_one(play):
    threads = "\n".join(shown(play("fan_out", 2))).split("── thread ")[1:]
    assert sorted(thread.split(": ")[1].split(" · ")[0] for thread in threads) == [
        *["You are a clerk."] * 2,
        "You are an auditor.",
        "You lead.",
    ]
    for thread in threads:
        lines = [line[4:] for line in thread.splitlines()[1:] if line[:4].strip() or "total is" in line]
        assert lines[:4] == ["add(n=1)", "The total is 1.", "add(n=1)", "The total is 2."]


def test_a_live_run_names_the_thread_that_goes_on(model, tmp_path):
    model.answer, data = counting, write_tasks(tmp_path / "tasks.jsonl", 1)
    result = cli("run", "--env=tally", "--data", data, "--agent=installed:fan-out", "--base-url", model.url)
    assert (result.returncode, "won" in result.stdout) == (0, True)
    assert "── thread 3: You lead." in result.stderr and "  8 answer: The total is 1." in result.stderr


def test_a_page_has_each_thread_under_its_opening(play, tmp_path):
    assert cli("report", play("fan_out", 2, horizon=10).run, "--html", tmp_path / "page.html").returncode == 0
    threads = (tmp_path / "page.html").read_text().split('<li class="thread"')[1:]
    assert [thread.count('<li class="step') for thread in threads] == [3, 3, 3, 1]
    assert all(thread.count("The total is 1.") == 1 for thread in threads) and "You lead." in threads[3]


def test_a_result_goes_to_the_reply_that_asked_for_it():
    begun = [
        Event(started={"spec": '{"agent": "command:agent"}'}),
        Event(reset={"task": {"goal": "Go.", "conversation": True}}),
    ]
    seen, events = replies.Replies(), [*begun, called(0, "a"), called(1, "b"), acted("a"), acted("unasked")]
    assert [seen.see(before, event) for before, event, _ in moments(events)] == [0, 0, 1, 2, 1, 2]
    assert [len(reply.waiting) for reply in seen.steps.values()] == [0, 1]


def test_a_verdict_goes_with_the_last_action_that_it_is_about():
    events = [
        Event(started={"spec": '{"agent": "command:agent", "sdp": {"mode": "watch", "attempts": 1}}'}),
        Event(reset={"task": {"goal": "Go.", "conversation": True}}),
        Event(proposed={"targets": ["Halfway.", "There."], "complete": True}),
        *(called(thread, name) for thread, name in enumerate("abc")),
        acted("b"),
        acted("a"),
        Event(validated={"asked": 1, "late": 1}),
        Event(stopped={"reason": "STOP_REASON_AGENT_FAILURE"}),
    ]
    assert waystate.explain(events).failure.step == 2


def test_a_reply_with_several_calls_can_be_given_to_a_fork_of_a_text_environment(model):
    model.answer = lambda body: calling(("act", {"action": "wait"}), ("act", {"action": "look"}))
    parent = waystate.run(EXACT, agent=f"{testing_agents.__file__}:loop", base_url=model.url, horizon=4)
    events = journal_of(parent)
    reply = replies.written(fold(events), calls_of(events)[1])
    fork = waystate.fork(parent.episodes[0].id, 1, action=reply)
    assert [each.action for each in of_kind(journal_of(fork), "acted")] == ["wait", "look"] * 2
    assert [line for line in shown(fork) if line.endswith(("wait", "look"))][:4] == [
        "  1 wait",
        "    look",
        "  2 wait",
        "    look",
    ]


def test_a_crash_and_an_overflow_are_readable(play, model):
    assert "    KeyError: 'no such drawer'" in shown(play("crashes", 1))
    model.answer = obeying(counting, context_tokens=1000)
    assert "  1 no reply: the prompt does not fit" in "\n".join(shown(play("compacts", 1)))


def test_exports_have_each_call_once_and_each_result_under_its_step(play, tmp_path):
    parent = play("fan_out", 2, **EXACT)
    chats, steps = (exported(parent.run, rows, tmp_path) for rows in ("chat", "steps"))
    assert [row["step"] for row in steps] == list(range(13))
    assert [(row["step"], row["thread"]) for row in chats] == [
        (row["step"], row["thread"]) for row in steps[1:]
    ]
    for thread in range(4):
        seen = [row["observation"] for row in steps[1:] if row["thread"] == thread]
        assert seen[:2] == ["The total is 1.", "The total is 2."]
    fork = waystate.fork(parent.episodes[0].id, at=10)
    assert [row["step"] for row in exported(fork.run, "chat", tmp_path)] == [11, 12]


def test_the_agents_own_tools_do_not_count_as_valid_actions(play, model, tmp_path):
    assert play("fan_out", 1).episodes[0].valid_action_rate == 1

    def answer(body):
        is_lead = body["messages"][0]["content"] == "You lead." and len(body["messages"]) == 2
        return calling(("add", {"n": "many"})) if is_lead else counting(body)

    model.answer = answer
    agent = f"{testing_agents.__file__}:fan_out"
    run = waystate.run(env="tally", data=str(tmp_path / "tasks.jsonl"), agent=agent, base_url=model.url)
    assert run.episodes[0].valid_action_rate == 0.5


def test_rescoring_makes_none_of_the_agents_own_calls(play, model):
    run = play("fan_out", 2)
    del model.bodies[:]
    again = waystate.rescore(run.run)
    assert (again.episodes[0].success, again.episodes[0].steps, model.bodies) == (True, 12, [])
    assert journal_of(again)[1:] == journal_of(run)[1:]


def test_a_long_command_is_brief_in_tables(play):
    script = shlex.join([sys.executable, testing_agents.__file__])
    runs = [play(f"command:{script} {n} {'[red]<b>' * 50}", 1).run for n in range(2)]
    (rows,) = json.loads(cli("report", *runs, "--json").stdout)["environments"].values()
    labels = [row["label"] for row in rows]
    assert len(set(labels)) == 2 and max(map(len, labels)) < 60
    listed = cli("runs").stdout
    assert "[red]<b>" in listed and max(map(len, listed.splitlines())) < 200


def test_blame_refuses_at_once_without_the_promise(play, model):
    play("crashes", 1)
    with pytest.raises(BadInput, match=r"agent_options\.replay=exact"):
        waystate.blame("last")
    assert (len(model.bodies), len(json.loads(cli("runs", "--json").stdout)["runs"])) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("on_the_bus", [False, True])
def test_blame_names_the_reply_and_gives_a_pair(model, tmp_path, request, monkeypatch, on_the_bus):
    agent, where = f"{testing_agents.__file__}:loop", {}
    ((lost, step),) = planted(model, tmp_path, agent, 1, "parcels")
    if on_the_bus:
        monkeypatch.setenv("WAYSTATE_ALLOWED_COMMANDS", agent)
        monkeypatch.setenv("WAYSTATE_SERVER", (cluster := request.getfixturevalue("cluster")).url)
        flags = [f"--base-url={model.url}", f"--data-root={tmp_path}"]
        cluster.serve("runner", "gateway", "realizer", flags=flags)
        where = {"server": cluster.url}
    (found,) = (blames := waystate.blame(lost, **where)).episodes
    assert found.step == step and json.loads(found.action)[0]["name"] == "ship"
    assert not waystate.fork(lost, step - 1, action=found.action).episodes[0].success
    pair = exported(blames.run, "pairs", tmp_path)[0]
    assert len(pair["prompt"]) == 2 * step and pair["chosen_action"] == found.better[0].action
    assert pair["rejected"][0]["tool_calls"][0]["function"] == json.loads(found.action)[0]


@pytest.mark.slow
def test_blame_stops_and_says_so_when_replays_differ(play, model):
    name = play("stamped", 3, horizon=2, **EXACT).episodes[0].id
    result = cli("blame", name)
    assert "4 forks were played" in result.stdout and "forks ended in replay_mismatch" in result.stdout
    assert "it was 'system: Be exact." in result.stdout
