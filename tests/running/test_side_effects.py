"""A tool that is not read-only never runs twice, unless its environment says that it can be replayed."""

import io
import os
import subprocess

import pytest
from google.protobuf import proto

import waystate
from fakes.providers import error, reply
from harness.support import COMMAND, cli, journal_of, of_kind, until
from samples.tool_tasks import calling, task_file
from waystate.journal.files import delimited
from waystate.system import processes
from waystate.v1.trajectory_pb2 import Record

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


@pytest.mark.parametrize(
    "left", ["nothing", "no file", "zeros", "half a record", "the steps before the call"]
)
def test_a_journal_that_has_lost_its_call_does_not_lead_to_another(tmp_path, home, left):
    spec = till(tmp_path, [])
    rows = [{"expert": [calling(look={}), calling(**{tool: {}}), "Done."]} for tool in ("pay", "look")]
    folder = home / "runs" / waystate.run(spec | {"data": task_file(tmp_path, *rows), "episodes": 2}).run
    (folder / "summary.jsonl").write_bytes(b"")
    for path in list(folder.glob("*.pb")):
        data = path.read_bytes()
        first = delimited([proto.parse_length_prefixed(Record, io.BytesIO(data))])
        path.unlink()
        if left != "no file":
            cuts = {"nothing": b"", "zeros": bytes(len(data)), "half a record": first[: len(first) // 2]}
            path.write_bytes(cuts.get(left, first))
    for _ in range(2):
        paid, looked = waystate.resume().episodes
        assert (paid.stop_reason, calls(tmp_path).count("pay")) == ("interrupted", 1)
        assert looked.success


@pytest.mark.parametrize(
    ("tool", "replay", "waits"), [("pay", "never", True), ("look", "never", False), ("pay", "exact", False)]
)
def test_only_a_call_with_side_effects_waits_for_the_disk(tmp_path, home, monkeypatch, tool, replay, waits):
    synced = {}

    def fsync(descriptor):
        assert not calls(tmp_path)
        stat = os.fstat(descriptor)
        synced[stat.st_ino] = stat.st_size

    monkeypatch.setattr(os, "fsync", fsync)
    run = waystate.run(till(tmp_path, [tool], replay))
    assert run.success_rate == 1 and bool(synced) == waits
    if waits:
        folder = home / "runs" / run.run
        assert {path.stat().st_ino for path in (folder / "run.json", folder, folder.parent)} <= synced.keys()
        os.truncate(folder / "0.pb", synced[(folder / "0.pb").stat().st_ino])
        assert of_kind(journal_of(run), "realized")[-1].calls[0].name == "pay"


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
