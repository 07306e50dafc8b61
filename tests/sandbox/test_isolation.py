"""What a command in a sandbox can reach and use. Each hungry one is bounded, in case a limit does not hold."""

import asyncio
import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

import waystate
from harness.support import COMMAND, eventually, results_of, running, until
from waystate.environments.sandbox import containers
from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.sandbox.settings import Settings
from waystate.errors import EnvironmentCrash, EnvironmentFailure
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
        ({"image": "tarball:/backup.tar"}, "sandbox.image"),
        ({"mounts": {"/a": "/etc"}}, "only what is inside"),
        ({"files": {"/a": "link"}}, "only what is inside"),
        ({"files": {"/a": ".env"}}, "only what is inside"),
        ({"build": "."}, "only what is inside"),
    ],
)
def test_a_task_that_asks_wrongly_is_refused(play, asks, said, tmp_path):
    (tmp_path / ".env").touch()
    (tmp_path / "link").symlink_to(__file__)
    with pytest.raises(waystate.BadInput, match=said):
        play({"sandbox": asks})


def test_without_a_sandbox_nothing_runs(play, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(waystate.BadInput, match="apt install bubblewrap"):
        play([f"echo > {tmp_path}/ran"])
    with pytest.raises(waystate.BadInput, match="podman is not installed; docker is not installed"):
        play([f"echo > {tmp_path}/ran"], sandbox={"image": "any"})
    assert not (tmp_path / "ran").exists() and not waystate.runs()


def test_hungry_commands_cost_only_their_own_episode(play, each_kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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
    assert not (tmp_path / "oom").exists()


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
        f"echo before; timeout 300 sleep {stuck}",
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
        "expert": [{"name": "bash", "arguments": {"command": command}}],
    }
    (data := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    arguments = [*COMMAND, "run", "--env=shell", "--agent=expert", f"--data={data}"]
    arguments += ["--set", f"env_options.sandbox={json.dumps(each_kind)}"]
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


async def test_files_are_moved_however_short_a_commands_time_is(bubblewrap, tmp_path):
    (given := tmp_path / "given").mkdir(0o700)
    (given / "a").write_text("copied")
    settings = Settings(command_seconds=1e-6, files={"/dev/shm": str(given)})
    async with contextlib.aclosing(await Sandbox.start(settings)) as sandbox:
        assert await sandbox.read("/dev/shm/a") == "copied"
        assert await sandbox.output_of("stat -c %a /dev/shm") == b"755\n"
    with pytest.raises(
        EnvironmentFailure, match="cannot prepare"
    ):  # No scorer is to take it for the agent's doing.
        await Sandbox.start(Settings(files={"/usr/given": str(given)}))


async def test_the_agent_learns_that_its_processes_were_killed(bubblewrap):
    async with contextlib.aclosing(await Sandbox.start(Settings(processes=16))) as sandbox:
        await sandbox.write("many", "for n in $(seq 20); do sleep 30 & done")
        with contextlib.suppress(OSError):
            await sandbox.output_of("sh many")
        await eventually(lambda: sandbox.backend.news)
        with contextlib.suppress(OSError):
            await sandbox.read("many")
        assert "were killed" in (await sandbox.run("true")).output


async def test_a_command_can_be_given_up_at_any_moment_and_leaves_no_process(bubblewrap, monkeypatch):
    async with contextlib.aclosing(await Sandbox.start(Settings())) as sandbox:
        pipe = sandbox.backend._pipe

        def give_up(name, mode):
            """Once the order is sent, and before the first shell has carried it out."""
            asyncio.current_task().cancel()
            return pipe(name, mode)

        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(sandbox.backend, "_pipe", give_up)
            await sandbox.run("true")
        for tenths_of_a_millisecond in range(1, 100, 2):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(sandbox.run("true"), tenths_of_a_millisecond / 10_000)
        assert await sandbox.run("echo here") == ("here\n", 0)

        async def none_waits_for_its_input():
            return "head" not in (await sandbox.run("sleep 0.1; cat /proc/[0-9]*/comm")).output.split()

        await eventually(none_waits_for_its_input)


@pytest.mark.parametrize("killed", [True, False])
async def test_a_command_that_does_not_start_is_excused_only_by_a_kill(bubblewrap, monkeypatch, killed):
    async with contextlib.aclosing(await Sandbox.start(Settings())) as sandbox:
        backend = sandbox.backend

        async def fail(*_):
            monkeypatch.delattr(backend, "open")
            if killed:
                backend.killed_all("were too many")
                backend.news = ""  # Another command, which the same kill hit, has told it.
            raise ConnectionError

        monkeypatch.setattr(backend, "open", fail)
        with contextlib.nullcontext() if killed else pytest.raises(EnvironmentCrash, match="no longer start"):
            assert (await sandbox.run("true")).status == 137


@pytest.mark.slow
async def test_a_container_takes_any_bytes_and_an_entry_point_that_stays(podman, image_with, tmp_path):
    (entry := tmp_path / "entry").write_text('set -o pipefail; "$@" | sed -u "s/$/ and a server talks/"')
    image = image_with('ENTRYPOINT ["bash", "/entry"]')
    mounts = podman["mounts"] | {"/entry": str(entry)}
    settings = Settings(image=image, mounts=mounts, entrypoint=True, build_seconds=60, command_seconds=30)
    async with contextlib.aclosing(await Sandbox.start(settings)) as sandbox:
        assert await sandbox.output_of("cat", b"\x10") == b"\x10"
        with pytest.raises(EnvironmentCrash):
            for _ in range(10):
                await sandbox.run("kill -9 -1")


async def test_docker_gets_no_proxy_nor_more_cores_than_it_has_and_a_new_image_after_chmod(
    tmp_path, monkeypatch
):
    info = json.dumps({"MemoryLimit": True, "PidsLimit": True, "NCPU": 1})
    (docker := tmp_path / "docker").write_text(
        f"#!/bin/sh\necho '{info}'; echo \"$*\" > {tmp_path}/asked; [ $1 != run ]"
    )
    docker.chmod(0o755)
    (script := tmp_path / "image/entry").parent.mkdir()
    script.touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(containers, "_INFO", {})
    asked = set()
    for mode in (0o644, 0o755):
        script.chmod(mode)
        with pytest.raises(EnvironmentFailure, match="could not start"):
            await Sandbox.start(Settings(kind="docker", build=str(script.parent), cpus=2))
        asked |= set((tmp_path / "asked").read_text().split())
    assert {"--cpus=1", "--env=HTTPS_PROXY=", "--env=http_proxy="} < asked
    assert sum("waystate-task:" in word for word in asked) == 2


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
