"""What a command in a sandbox can reach and use. Each hungry one is bounded, in case a limit does not hold."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

import waystate
from harness.support import COMMAND, results_of, running, until
from waystate.system import processes


def pause():
    """An argument for `sleep` by which its process can be found."""
    return f"300.{secrets.randbelow(10**9)}"


def test_a_sandbox_is_fresh_and_has_nothing_of_the_host(play, each_kind, model, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "not-for-agents")
    (secret := tmp_path / "secret.txt").write_text("not-for-agents")
    reach = f"(echo > /dev/tcp/127.0.0.1/{model.server_port}) 2> /dev/null"
    look = f"cat {secret} {__file__}; env; cat /proc/*/environ; touch /usr/mine; ls -A; touch mine"
    run = play([look, reach], [look], sandbox=each_kind, concurrency=1)
    (seen, reached), (again,) = results_of(run), results_of(run, 1)
    assert "not-for-agents" not in seen and seen.count("No such file") == 2 and "Read-only" in seen
    assert "\nmine" not in again and reached == "[Exit status 1]"


def test_a_task_gets_what_it_asks_for(play, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "it's $mine")
    monkeypatch.setenv("WAYSTATE_TOOL_VARIABLES", "TOKEN")
    (tmp_path / "given").mkdir()
    (tmp_path / "given/a.txt").write_text("copied\n")
    (tmp_path / "given/link").symlink_to(__file__)
    asks = {
        "files": {"/work/in": "given"},
        "mounts": {"/data": "given"},
        "variables": "TOKEN",
        "network": True,
    }
    commands = [
        'echo more >> in/a.txt; cat in/a.txt; echo "$TOKEN"',
        "cat /data/a.txt; ! touch /data/b 2> /dev/null && ! cat in/link /data/link 2> /dev/null",
        f"echo > /dev/tcp/127.0.0.1/{model.server_port}",
    ]
    run = play({"commands": commands, "sandbox": asks})
    assert results_of(run) == ["copied\nmore\nit's $mine\n", "copied\n", "[No output]"]
    with pytest.raises(waystate.BadInput, match="had a network"):
        waystate.fork(run.episodes[0].id, 1)
    with pytest.raises(waystate.BadInput, match="side effects"):
        waystate.rescore(run.run)


@pytest.mark.parametrize(
    ("asks", "said"),
    [
        ({"variables": ["HOME"]}, "list it in WAYSTATE_TOOL_VARIABLES"),
        ({"memory": 5}, "line 1.*sandbox.memory_mb"),
        ({"files": {"/a": "missing"}}, "there is no .*missing"),
        ({"files": {"../a": "."}}, "absolute path"),
        ({"image": "--privileged"}, "sandbox.image"),
    ],
)
def test_a_task_that_asks_wrongly_is_refused(play, asks, said):
    with pytest.raises(waystate.BadInput, match=said):
        play({"sandbox": asks})


def test_without_a_sandbox_nothing_runs(play, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(waystate.BadInput, match="apt install bubblewrap"):
        play([f"echo > {tmp_path}/ran"])
    with pytest.raises(waystate.BadInput, match="podman is not installed; docker is not installed"):
        play([f"echo > {tmp_path}/ran"], sandbox={"image": "any"})
    assert not (tmp_path / "ran").exists() and not waystate.runs()


def test_hungry_commands_cost_only_their_own_episode(play, each_kind):
    fill = "python3 -c 'import time; kept = b\"x\" * (60 << 20); time.sleep(4)'"
    forks = "import os, time\nfor _ in range(300): os.fork() or (time.sleep(4), os._exit(0))"
    hungry = {
        "memory": f"{fill} & a=$!; {fill} & b=$!; {fill} && wait $a && wait $b && echo FED",
        "disk": "for n in $(seq 8); do head -c 8M /dev/zero > $n || exit; done; sleep 4; echo FED",
        "shared memory": "head -c 200M /dev/zero > /dev/shm/big && echo FED",
        "processes": f"python3 -c '{forks}' && echo FED",
        "output": "head -c 200M /dev/zero; echo FED",
    }
    limits = {"memory_mb": 100, "disk_mb": 16, "processes": 40, "command_seconds": 20}
    modest = {"commands": ["echo 7 > n"], "check": "grep 7 n"}
    run = play(
        *({"commands": [each], "check": "false"} for each in hungry.values()),
        modest,
        sandbox=each_kind | limits,
    )
    assert [episode.success for episode in run.episodes] == [False] * len(hungry) + [True]
    assert [name for index, name in enumerate(hungry) if "FED\n" in "".join(results_of(run, index))] == []


def test_the_kernels_unwatched_memory_is_out_of_reach(play):
    calls = ["os.memfd_create('m')", "socket.socket(socket.AF_VSOCK)"]
    commands = [*(f'python3 -c "import os, socket; {call}"' for call in calls), "unshare --user true"]
    many = ["seq 20000 | xargs touch; sleep 5"]
    run = play(commands, many, sandbox={"disk_mb": 16})
    assert ["not implemented" in text for text in results_of(run)] == [True, True, False]
    assert "Exit status" in results_of(run)[2]
    assert (run.episodes[1].success, run.episodes[1].detail) == (
        False,
        "the sandbox had more than 10,000 files",
    )


def test_a_command_that_never_returns_is_stopped_and_a_daemon_ends_with_the_episode(play, each_kind):
    stuck, daemon = pause(), pause()
    commands = [
        f"setsid sh -c 'while echo alive; do sleep 0.05; done & exec sleep {daemon}' & echo started",
        f"echo before; sleep {stuck}",
        "cat /proc/*/cmdline | tr '\\0' ' '",
    ]
    run = play(commands, sandbox=each_kind, step_timeout=2)
    started, stopped, left = results_of(run)
    assert (
        "started" in started and stopped == "before\n[The command was stopped after 2 s.]\n[Exit status 124]"
    )
    assert daemon in left and "while echo alive" in left and stuck not in left and run.episodes[0].success
    until(lambda: not running(daemon))


def test_a_sandbox_is_gone_when_its_runner_is_killed(each_kind, tmp_path):
    command = f"setsid sleep {(daemon := pause())} & sleep 300"
    row = {
        "id": 1,
        "goal": "Work.",
        "sandbox": each_kind,
        "expert": [{"name": "bash", "arguments": {"command": command}}],
    }
    (data := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    arguments = [*COMMAND, "run", "--env=shell", "--agent=expert", f"--data={data}"]
    with subprocess.Popen(arguments, env=processes.python_environment(), stderr=subprocess.DEVNULL) as runner:
        try:
            (found,) = until(lambda: running(daemon))
            group = Path(f"/proc/{found.pid}/cgroup").read_text()
        finally:
            runner.kill()
    until(lambda: not running(daemon))
    if each_kind:
        listing = ["podman", "ps", "--all", "--quiet", "--no-trunc"]
        assert "libpod" in group
        until(lambda: not any(each in group for each in subprocess.check_output(listing, text=True).split()))


def test_text_goes_in_and_out_as_it_is(play):
    name, text = "-a b/'$(x)' \n.txt", "é '\"$HOME `x` \\n\r\n" * 20_000
    calls = [
        ("write_file", {"path": name, "text": text}),
        ("read_file", {"path": name}),
        ("read_file", {"path": "missing"}),
        ("bash", {"command": f"cat; printf %s '{'x' * 200_000}'; echo end >&2; exit 3"}),
    ]
    run = play({"expert": [[{"name": name, "arguments": given} for name, given in calls], "Done."]})
    _, read, missing, printed = results_of(run)
    assert read == text and missing.startswith("Error: FileNotFoundError")
    assert (
        printed
        == f"{'x' * 50_000}\n[100,004 bytes of output are left out here.]\n{'x' * 49_996}end\n[Exit status 3]"
    )


def test_a_class_from_python_has_a_sandbox_too(play):
    class Here(waystate.SandboxEnvironment):
        async def start(self, task):
            await self.sandbox.write("given.txt", "3")

        async def score(self, answer):
            async with self.fresh_sandbox() as clean:
                return await self.sandbox.read("given.txt") == "34\n" and (await clean.run("ls")).output == ""

    files = len(os.listdir("/dev/fd"))  # noqa: PTH208
    run = play(*[[f"echo 4 >> given.txt; sleep {(daemon := pause())} &"]] * 8, env=Here, concurrency=8)
    assert run.success_rate == 1
    until(lambda: not running(daemon) and len(os.listdir("/dev/fd")) < files + 8)  # noqa: PTH208


def test_on_the_bus_a_spec_cannot_help_itself_to_the_runner(play, cluster, tmp_path):
    cluster.serve("runner", flags=[f"--data-root={tmp_path}"])
    assert results_of(play(["echo here"], server=cluster.url), server=cluster.url) == ["here\n"]
    for asks, said in (
        ({"network": True}, "gives no sandbox a network"),
        ({"mounts": {"/a": "/etc"}}, "outside"),
    ):
        with pytest.raises(waystate.BadInput, match=said):
            play(["true"], sandbox=asks, server=cluster.url)
