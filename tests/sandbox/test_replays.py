"""Forks, resumes and rescores of sandboxed episodes, and agents that run inside."""

import json
import sys

import pytest

import waystate
from fakes.model import calling, completion
from harness.benchmark_data import sample
from harness.support import results_of

RANDOM = "head -c 12 /dev/urandom | base64 | tr -d /+"
STATE = "find . -type f -o -type l | sort | xargs md5sum; find . -printf '%p %m\\n' | sort"

AGENT = """
import json, os, socket, subprocess, sys, urllib.request

TOOL = {"type": "function", "function": {"name": "sh", "parameters": {"type": "object"}}}
messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    body = json.dumps({"model": "any", "messages": messages, "tools": [TOOL]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    for call in messages[-1]["tool_calls"]:
        ran = subprocess.run(["bash", "-c", json.loads(call["function"]["arguments"])["line"]], capture_output=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"{ran.returncode} {ran.stdout}"})
print(messages[-1]["content"])
"""


def test_a_fork_has_the_very_files_and_the_servers_of_its_parent(play, each_kind):
    commands = [
        f"mkdir d; {RANDOM} > d/kept; touch $({RANDOM}) gone; {RANDOM} > locked; chmod 444 locked; ln -s d/kept link",
        f"rm gone; {RANDOM} >> d/kept; echo outside > /tmp/other; sleep 300 & echo $! > /tmp/pid",
        f"{STATE}; cat /tmp/other; kill -0 $(cat /tmp/pid)",
    ]
    run = play({"commands": commands, "check": STATE}, sandbox=each_kind)
    fork = waystate.fork(run.episodes[0].id, 2)
    assert results_of(fork)[-1] == results_of(run)[-1] and results_of(run)[-1].endswith("outside\n")
    if not each_kind:  # A rescore puts the files back as a fork does, and a container is slow.
        assert waystate.rescore(run.run).episodes[0].explanation == run.episodes[0].explanation != ""


def test_a_step_that_is_too_large_to_keep_must_print_the_same(play):
    big = "head -c 2M /dev/urandom > big"
    run = play([f"{big}; echo made", "ls"], [f"{big}; md5sum big", "ls"])
    assert results_of(waystate.fork(run.episodes[0].id, 1))[-1] == "big\n"
    assert waystate.fork(run.episodes[1].id, 1).episodes[0].stop_reason == "replay_mismatch"


def test_a_command_that_ends_in_another_way_is_not_passed_over(play, tmp_path):
    (given := tmp_path / "given").mkdir()
    run = play(
        ["touch made; cp /given/* /tmp || mkdir /tmp/a/b", "ls"], sandbox={"mounts": {"/given": str(given)}}
    )
    (given / "new").touch()
    assert waystate.fork(run.episodes[0].id, 1).episodes[0].stop_reason == "replay_mismatch"


def test_a_fork_starts_from_the_same_files_and_knows_which_is_newer(play, tmp_path):
    (tmp_path / "built").write_text("first")
    commands = [f"touch /tmp/older; sleep 0.02; {RANDOM} > source", "[ source -nt /tmp/older ] && echo newer"]
    run = play({"commands": commands, "sandbox": {"files": {"/work/built": "built"}}})
    assert results_of(waystate.fork(run.episodes[0].id, 1))[-1] == "newer\n"
    (tmp_path / "built").write_text("second")
    with pytest.raises(waystate.BadInput, match="has been changed"):
        waystate.fork(run.episodes[0].id, 1)


def test_a_resume_goes_on_in_the_same_files(play, model):
    def answer(body):
        said = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        if len(said) == 1 and not is_mended:
            return 401, {"error": {"message": "the key has run out"}}
        command = f"grep {said[0].strip()} token > found" if said else f"{RANDOM} | tee token"
        return completion("Done.") if said[1:] else calling(("bash", {"command": command}))

    model.answer, is_mended = answer, False
    with pytest.raises(waystate.WaystateError):
        play({"check": "test -s found"}, agent="react", base_url=model.url)
    asked, is_mended = len(model.bodies), True
    assert waystate.resume().episodes[0].success and len(model.bodies) == asked + 2


def test_tools_of_the_hosts_are_not_taken_to_be_repeatable():
    class Mails(waystate.SandboxEnvironment):
        @waystate.tool
        def send(self, text: str) -> None: ...

    class Declared(Mails):
        replay = "score"

    assert [kind.replay for kind in (Mails, type("Child", (Mails,), {}), Declared)] == [
        "never",
        "never",
        "score",
    ]


@pytest.fixture
def inside(play, model, tmp_path):
    """Plays an agent that runs these lines with a shell of its own."""
    (script := tmp_path / "my agent.py").write_text(AGENT)

    def run(lines, row, program="python3", **settings):
        def answer(body):
            done = sum(message["role"] == "tool" for message in body["messages"])
            return calling(("sh", {"line": lines[done]}, f"c{done}")) if lines[done:] else completion("Done.")

        model.answer = answer
        return play(row, agent=f"command:{program} '{script}'", base_url=model.url, **settings)

    return run


def test_an_agent_inside_reaches_the_gateway_and_nothing_else(inside, each_kind, model, tmp_path):
    lines = [
        f"echo > /dev/tcp/127.0.0.1/{model.server_port}",
        f"ls {tmp_path}/tasks.jsonl",
        "echo 1 >> n",
        "echo 2 >> n",
    ]
    run = inside(lines, {"check": "cat n"}, sandbox=each_kind, agent_options={"replay": "exact"})
    assert [text[0] for text in results_of(run)] == ["1", "2", "0", "0"]
    assert (run.episodes[0].answer, run.episodes[0].explanation) == ("Done.", "1\n2\n")
    asked = len(model.bodies)
    assert (
        waystate.fork(run.episodes[0].id, 4).episodes[0].explanation == "1\n2\n"
        and len(model.bodies) == asked + 1
    )
    with pytest.raises(waystate.BadInput, match="no state to score again"):
        waystate.rescore(run.run)


def test_an_agent_brings_its_own_python_and_can_be_kept_outside(inside, tmp_path):
    lines = [f"ls {tmp_path}/tasks.jsonl"]
    assert results_of(inside(lines, {}, sys.executable))[0][0] == "2"
    assert results_of(inside(lines, {}, sys.executable, agent_options={"sandbox": False}))[0][0] == "0"
    with pytest.raises(waystate.BadInput, match="sandbox has no program 'nowhere'"):
        inside(lines, {}, "nowhere")


def test_an_agent_that_fails_inside_loses(inside):
    episode = inside(["kill -9 $PPID"], {}).episodes[0]
    assert (episode.success, episode.stop_reason) == (False, "agent_failure") and "137" in episode.detail


def test_an_agent_that_removes_its_own_program_loses(inside, tmp_path):
    (tmp_path / "link").mkdir()
    (tmp_path / "link/own-python").symlink_to("/usr/bin/python3")
    row, given = {"goal": ["One.", "Two."]}, {"files": {"/opt/bin": str(tmp_path / "link")}}
    episode = inside(["rm /opt/bin/own-python"], row, "own-python", sandbox=given).episodes[0]
    assert (episode.success, episode.stop_reason) == (False, "agent_failure")


def test_only_a_command_can_run_inside(play, tmp_path):
    (tmp_path / "a.py").write_text("def main(text): ...")
    with pytest.raises(waystate.BadInput, match="needs a SandboxEnvironment"):
        play([], agent=f"{tmp_path}/a.py:main", agent_options={"sandbox": True})


def test_humaneval_is_won_by_its_solutions_and_by_nothing_less(bubblewrap, model):
    data = sample("humaneval") / "HumanEval.jsonl"
    task = {"env": "deploy/examples/humaneval.py", "data": str(data), "episodes": 3}
    assert waystate.run(agent="expert", **task).success_rate == 1
    first, _, third, *_ = map(json.loads, data.read_text().splitlines())
    right = third["prompt"] + third["canonical_solution"]
    unusual = (
        f"from __future__ import annotations\n{right}\nprint(end='x')\nif __name__ == '__main__': exit()"
    )
    texts = iter([first["prompt"], "import os; os._exit(0)", unusual])
    model.answer = lambda body: (
        completion("Done.")
        if body["messages"][-1]["role"] == "tool"
        else calling(("write_file", {"path": "solution.py", "text": next(texts)}))
    )
    run = waystate.run(agent="react", base_url=model.url, concurrency=1, **task)
    assert [(episode.success, episode.steps) for episode in run.episodes] == [
        (False, 2),
        (False, 2),
        (True, 2),
    ]
    model.answer = lambda body: completion(f"```python\n{right}```")
    unsaved = waystate.run(agent="react", base_url=model.url, **task | {"seed": 1, "episodes": 2}).episodes
    assert [(each.success, each.metrics["knew_how"]) for each in unsaved] == [(False, 0), (False, 1)]
