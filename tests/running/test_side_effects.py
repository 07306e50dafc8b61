"""A tool that is not read-only never runs twice, unless its environment says that it can be replayed."""

import subprocess

import pytest

import waystate
from fakes.providers import error, reply
from harness.support import COMMAND, cli, until
from samples.tool_tasks import calling, task_file
from waystate.system import processes

TILL = """
import threading
from pathlib import Path

import waystate

HERE = Path(__file__).parent


class Till(waystate.ToolEnvironment):
    @waystate.tool
    def pay(self) -> None:
        self.note("pay")

    @waystate.tool(read_only=True)
    def look(self) -> None:
        self.note("look")

    def note(self, call):
        hangs = (HERE / "hang").exists()
        with (HERE / "calls").open("a") as calls:
            print(call, file=calls)
        if hangs:
            threading.Event().wait()

    def score(self, answer):
        if (HERE / "broken").exists():
            raise waystate.WaystateError("the ledger is down")
        return 1
"""


def till(folder, tools, replay="never"):
    (folder / "till.py").write_text(f"{TILL}\n    replay = {replay!r}\n")
    (folder / "calls").touch()
    rows = [{"expert": [calling(**{tool: {}}), "Done."]} for tool in tools]
    return {
        "env": str(folder / "till.py"),
        "data": task_file(folder, *rows),
        "agent": "expert",
        "episodes": len(rows),
    }


def calls(folder):
    return sorted((folder / "calls").read_text().split())


def test_a_run_that_is_killed_during_its_calls_repeats_only_the_read_only_one(tmp_path):
    flags = [f"--{key}={value}" for key, value in till(tmp_path, ["pay", "look"]).items()]
    (tmp_path / "hang").touch()
    with subprocess.Popen([*COMMAND, "run", *flags], env=processes.python_environment()) as process:
        try:
            until(lambda: calls(tmp_path) == ["look", "pay"])
        finally:
            process.kill()
    (tmp_path / "hang").unlink()
    for _ in range(2):
        paid, looked = waystate.resume().episodes
        assert (paid.stop_reason, paid.attempt, looked.success) == ("interrupted", 1, True)
        assert "its call to pay may have had side effects" in paid.detail
        assert calls(tmp_path) == ["look", "look", "pay"]


@pytest.mark.parametrize(("replay", "success", "payments"), [("never", None, 1), ("exact", True, 2)])
def test_an_episode_that_failed_after_its_call_is_retried_only_if_it_can_be_replayed(
    tmp_path, replay, success, payments
):
    (tmp_path / "broken").touch()
    assert waystate.run(till(tmp_path, ["pay"], replay)).left_out == 1
    (tmp_path / "broken").unlink()
    assert (waystate.resume().episodes[0].success, len(calls(tmp_path))) == (success, payments)


def test_the_checker_leaves_such_a_tool_to_the_expert(tmp_path):
    spec = till(tmp_path, ["pay"])
    done = cli("check", "--env", spec["env"], "--data", spec["data"], "--episodes", 1)
    assert done.returncode == 0 and "never resumed" in done.stdout
    assert calls(tmp_path).count("pay") == 1 < calls(tmp_path).count("look")


def test_a_call_that_fails_in_a_resume_after_a_payment_keeps_its_cause(tmp_path, model):
    pay = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    filtered = error(400, "Blocked.", code="content_filter")
    spec = till(tmp_path, ["pay"]) | {"agent": "react", "reasoning": False, "model.base_url": model.url}
    model.answer = lambda body: filtered
    waystate.run(spec)
    model.answer = lambda body: filtered if calls(tmp_path) else reply({"tool_calls": [pay]}, "tool_calls")
    (episode,) = waystate.resume().episodes
    assert (episode.stop_reason, episode.attempt, calls(tmp_path)) == ("call_failure", 2, ["pay"])
