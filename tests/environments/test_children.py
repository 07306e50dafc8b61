"""Children are forked from a template. They share its memory and one index of the tasks, and nothing else."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import psutil
import pytest

import waystate
from fakes.model import completion
from harness.support import COMMAND, alive, cli, eventually, until
from samples.tool_tasks import calling, calls, task_file
from waystate.environments.hosting.hosts import Hosts
from waystate.errors import EnvironmentCrash, EnvironmentFailure
from waystate.spec import Spec
from waystate.system import processes

OWN = """
{top}
import os, waystate

class Own(waystate.ToolEnvironment):
    @waystate.tool(read_only=True)
    def value(self, of: str):
        return eval(of)

    {more}
"""
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


@pytest.fixture
def own(tmp_path):
    def write(top="", *expressions, rows=1, more=""):
        (tmp_path / "own.py").write_text(OWN.format(top=textwrap.dedent(top), more=more))
        expert = [*(calling(value={"of": each}) for each in expressions), "ok"]
        return {
            "env": str(tmp_path / "own.py"),
            "data": task_file(tmp_path, *[{"answer": "ok", "expert": expert}] * rows),
        }

    return write


@contextlib.asynccontextmanager
async def children(settings, count):
    """That many at once."""
    async with contextlib.AsyncExitStack() as stack:
        hosts = await stack.enter_async_context(contextlib.aclosing(Hosts()))
        lent = [await stack.enter_async_context(hosts.lend(Spec(**settings))) for _ in range(count)]
        for host in lent:
            await host.call("reset", 0)
        yield hosts, lent


async def value(host, expression):
    return (await host.call("call_tools", calls(value={"of": expression}))).results[0]


async def played(hosts, spec, *expressions):
    async with hosts.lend(spec) as host:
        await host.call("reset", 0)
        return [await value(host, each) for each in expressions]


async def test_each_child_has_its_own_globals_threads_connections_seeds_and_folder(own):
    top = """
    import random, sqlite3, tempfile, uuid
    import numpy.random
    from concurrent.futures import ThreadPoolExecutor

    (POOL := ThreadPoolExecutor(1)).submit(int).result()
    DATABASE, SEEN, NAME, FOLDER = sqlite3.connect(""), [], uuid.uuid4(), tempfile.gettempdir()
    """
    async with children(own(top), 2) as (_, lent):
        for drawn in ("random.random()", "numpy.random.rand()", "NAME", "FOLDER", "os.environ['TMPDIR']"):
            assert len({await value(host, drawn) for host in lent}) == 2
        for host in lent:
            assert await value(host, "SEEN.append(1) or len(SEEN)") == "1"
            assert await value(host, "POOL.submit(os.getcwd).result(10)") == str(Path.cwd())
            assert await value(host, "DATABASE.execute('create table t (a)').rowcount") == "-1"
        folder = await value(lent[0], "FOLDER")
    assert not Path(folder).parent.exists()


async def test_a_file_may_set_a_default_timeout_for_sockets(own):
    try:
        async with children(own("import socket\nsocket.setdefaulttimeout(0.01)"), 1) as (_, (host,)):
            assert await value(host, "socket.getdefaulttimeout()") == "0.01"
    finally:
        socket.setdefaulttimeout(None)


async def test_a_seed_that_the_file_sets_holds_in_every_child(own):
    top = "import random, numpy.random\nrandom.seed(1); numpy.random.seed(1)"
    async with children(own(top), 2) as (_, lent):
        assert len({await value(host, "random.random(), numpy.random.rand()") for host in lent}) == 1


@pytest.mark.slow
async def test_torch_and_grpc_work_in_each_child_and_torch_draws_anew(own):
    top = """
    import torch
    import grpc
    from concurrent.futures import ThreadPoolExecutor

    PRODUCT, SERVER = torch.ones(500, 500) @ torch.ones(500, 500), grpc.server(ThreadPoolExecutor(1))
    """
    serving = """(
        port := SERVER.add_insecure_port("127.0.0.1:0"), SERVER.start(),
        grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{port}")).result(30), "ready")[-1]"""
    async with children(own(top), 2) as (_, lent):
        assert len({await value(host, "torch.rand(1).item()") for host in lent}) == 2
        for host in lent:
            assert await value(host, "int((PRODUCT @ torch.ones(500, 500))[0, 0])") == "250000"
            assert await value(host, serving) == "ready"


@only_on_linux
@pytest.mark.parametrize(
    ("top", "is_shared"),
    [
        ("'''A file.'''\nimport json\nfrom numpy import linalg", True),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport numpy", False),
        ("import pytest\nimport numpy", False),
    ],
)
async def test_a_package_is_imported_for_all_only_if_nothing_could_have_set_it_up(
    own, top, is_shared, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    async with children(own(top), 1) as (_, (host,)):
        template = psutil.Process(int(await value(host, "os.getppid()")))
        assert any("numpy" in part.path for part in template.memory_maps()) == is_shared


async def test_the_template_has_no_key_no_thread_and_nothing_that_a_mac_cannot_fork(cold, own, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-long-secret")
    async with children(own("import sys"), 1) as (_, (host,)):
        template = psutil.Process(int(await value(host, "os.getppid()")))
        assert template.pid != os.getpid() and template.num_threads() == 1
        assert "a-long-secret" not in str(template.environ())
        assert await value(host, "sys.modules.keys() & {'urllib.request', 'numpy', 'grpc'}") == "[]"


async def test_the_templates_death_costs_no_episode(own):
    async with children(settings := own(), 1) as (hosts, (first,)):
        os.kill(template := int(await value(first, "os.getppid()")), signal.SIGKILL)
        async with hosts.lend(Spec(**settings)) as second:
            await second.call("reset", 0)
            assert int(await value(second, "os.getppid()")) != template
            pids = [int(await value(host, "os.getpid()")) for host in (first, second)]
    await eventually(lambda: not any(map(alive, pids)))


async def test_a_child_that_outlives_its_template_is_not_lent_again(own):
    async with contextlib.aclosing(Hosts()) as hosts:
        async with hosts.lend(spec := Spec(**own())) as host:
            await host.call("reset", 0)
            os.kill(template := int(await value(host, "os.getppid()")), signal.SIGKILL)
            await eventually(lambda: not psutil.pid_exists(template))
            orphan = int(await value(host, "os.getpid()"))
        await eventually(lambda: not alive(orphan))
        assert await played(hosts, spec, "1") == ["1"]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.mark.parametrize("removed", ["*", "*/*"])
async def test_cleaning_the_temporary_folder_costs_no_episode(own, temporary, removed):
    spec, writing = Spec(**(settings := own("import tempfile"))), "tempfile.mkdtemp()"
    async with children(settings, 1) as (hosts, (busy,)):
        await played(hosts, spec, writing)
        for path in list(temporary.glob(removed)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert (await busy.call("reset", 0))[0].instance == "t0"
        made, template = await played(hosts, spec, writing, "os.getppid()")
        assert Path(made).is_relative_to(temporary) and template == await value(busy, "os.getppid()")
    assert not list(temporary.iterdir())


async def test_a_folder_that_is_cleaned_away_while_the_tasks_are_read_costs_no_episode(own, temporary):
    top = """
    import os, shutil, pydantic

    class Row(pydantic.BaseModel):
        def model_post_init(self, _):
            shutil.rmtree(os.path.dirname(os.environ["TMPDIR"]), ignore_errors=True)
    """
    settings = own(top, more="def start(self, task: Row): ...")
    async with children(settings, 1) as (_, (host,)):
        assert await value(host, "1") == "1" and not list(temporary.iterdir())


@pytest.mark.parametrize("taken", ["mode", "owner"])
async def test_nothing_is_read_from_a_folder_that_another_has_taken(own, temporary, taken):
    if taken == "owner" and os.geteuid():
        pytest.skip("it needs root")
    async with children(settings := own(), 1) as (hosts, _):
        (folder,) = temporary.iterdir()
        index = next(folder.glob("*.lock")).with_suffix("")
        shutil.rmtree(folder)
        folder.mkdir(0o700)
        index.write_text("planted")
        folder.chmod(0o777) if taken == "mode" else os.chown(folder, 12345, -1)
        (scratch,) = await played(hosts, Spec(**settings), "os.environ['TMPDIR']")
        assert Path(scratch).parent != folder and Path(scratch).parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("ending", "kind"), [("SIGKILL", EnvironmentFailure), ("SIGUSR1", EnvironmentCrash)])
async def test_a_death_between_calls_is_the_agents_unless_it_came_from_outside(own, ending, kind):
    async with children(own(), 2) as (_, (one, other)):
        os.kill(pid := int(await value(one, "os.getpid()")), signal.Signals[ending])
        await eventually(lambda: not psutil.pid_exists(pid))
        assert await value(other, "1") == "1"
        with pytest.raises(kind, match="died before") as raised:
            await value(one, "1")
        assert raised.type is kind


async def test_a_detached_fork_ends_with_its_own_child_and_no_other(own):
    top = """
    import os, time

    def detached():
        reading, writing = os.pipe()
        if not os.fork():
            os.setsid()
            if not os.fork():
                os.write(writing, b"%d" % os.getpid())
                time.sleep(60)
            os._exit(0)
        os.wait()
        return int(os.read(reading, 20))
    """
    async with children(settings := own(top), 1) as (hosts, (other,)):
        others = int(await value(other, "detached()"))
        async with hosts.lend(Spec(**settings)) as one:
            await one.call("reset", 0)
            ones = int(await value(one, "detached()"))
            with pytest.raises(EnvironmentCrash):
                await value(one, "os._exit(1)")
        await eventually(lambda: not alive(ones), 20)
        assert alive(others)
    await eventually(lambda: not alive(others), 20)


@pytest.mark.slow
def test_a_killed_run_leaves_no_process_or_file_though_a_tool_holds_the_gil(cold, own, tmp_path):
    settings = own("import ctypes", f"open('{tmp_path}/stuck', 'w'), ctypes.PyDLL(None).sleep(120)")
    flags = [f"--{name}={each}" for name, each in settings.items()]
    (temporary := tmp_path / "temporary").mkdir()
    variables = processes.python_environment() | {"TMPDIR": str(temporary)}
    with subprocess.Popen([*COMMAND, "run", "--agent=expert", *flags], env=variables) as run:
        until((tmp_path / "stuck").exists)
        started = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(started) == 2 and until(lambda: not any(alive(each.pid) for each in started))
    assert not list(temporary.iterdir())


def test_a_killed_run_without_children_leaves_no_answers_behind(own, temporary):
    settings = own("", "os.kill(os.getpid(), 9)", more="isolated = False")
    result = cli("run", "--agent=expert", *(f"--{name}={each}" for name, each in settings.items()))
    assert result.returncode == -signal.SIGKILL and not list(temporary.iterdir())


CHECKED = """
import pydantic, waystate

class Row(pydantic.BaseModel):
    def model_post_init(self, _):
        with open({log!r}, "a") as log:
            log.write(".")

class Checked(waystate.ToolEnvironment):
    isolated, tools = {isolated}, []

    def start(self, task: Row): ...
"""


@pytest.mark.parametrize("isolated", [True, False])
async def test_the_tasks_are_read_once_for_all_and_again_when_they_change(tmp_path, isolated):
    (tmp_path / "checked.py").write_text(CHECKED.format(log=str(log := tmp_path / "log"), isolated=isolated))
    spec = Spec(env=str(tmp_path / "checked.py"), data=task_file(tmp_path, *[{"answer": 1}] * 5))

    async def ids(together):
        async with hosts.lend(spec) as host, together:
            return await host.call("task_ids")

    async with contextlib.aclosing(Hosts()) as hosts:
        together = asyncio.Barrier(3)
        assert await asyncio.gather(*(ids(together) for _ in range(3))) == [[f"t{n}" for n in range(5)]] * 3
        assert len(log.read_text()) == 5
        task_file(tmp_path, {"id": "new", "answer": 1})
        assert await ids(asyncio.Barrier(1)) == ["new"]


def test_a_child_holds_no_more_for_a_larger_file(own):
    def held(rows):
        run = waystate.run(
            **own("import sys", "sys.getallocatedblocks()", rows=rows), agent="expert", episodes=1
        )
        return next(
            int(e.acted.observation.text) for e in waystate.events(run.episodes[0].id) if e.acted.calls
        )

    assert held(10_000) < held(1) + 1000


def limited(files, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files if hard else 1024))


@pytest.mark.parametrize("hard", [False, True])
def test_a_low_limit_on_open_files_is_raised_or_else_named_and_no_episode_is_lost(own, model, hard):
    together = threading.Barrier(40)
    model.answer = lambda body: (together.wait(60), completion("ok"))[1]
    flags = [f"--{name}={each}" for name, each in own(rows=40).items()]
    flags += ["--agent=react", f"--base-url={model.url}", "--set=concurrency=40", "--json"]
    result = cli("run", *flags, preexec_fn=limited(40, hard))
    if not hard:
        assert json.loads(result.stdout)["scored"] == 40
        return
    together.abort()
    model.answer = lambda body: completion("ok")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "ran out of open files, of which it may have 40; raise `ulimit -n`" in result.stderr
    assert False not in {episode.success for episode in waystate.load().episodes}
    assert cli("run", "--resume=last", "--set=concurrency=4", preexec_fn=limited(40, hard)).returncode == 0
    assert waystate.load().success_rate == 1


LEAKY = """
import errno, os, resource, subprocess, threading

KEPT = []

def files(count):
    KEPT.extend(open(os.devnull) for _ in range(count))

def threads(count):
    for _ in range(count):
        threading.Thread(target=threading.Event().wait, daemon=True).start()

def detached(count):
    os.system("sleep 60 & " * count)

def leak():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    files(64)

def throw(error):
    raise error

def refuse(*_):
    raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))

def no_process():
    subprocess._fork_exec, subprocess._USE_POSIX_SPAWN = refuse, False
    subprocess.run("true")

def no_thread():
    raise RuntimeError("can't start new thread")

def no_file():
    raise OSError(errno.ENFILE, "")
"""


@pytest.mark.parametrize(
    ("call", "success", "said"),
    [
        ("leak()", True, "Error: the tool value ran out of open files, of which it may have 64."),
        ("no_process()", None, "ran out of processes; lower `concurrency`"),
        ("threads(20), no_thread()", None, "ran out of processes; lower `concurrency`"),
        ("no_file()", None, "ran out of open files, as the whole system has"),
        ("detached(210), no_process()", True, "Error: the tool value ran out of processes"),
        ("threads(210), no_thread()", True, "Error: the tool value ran out of processes"),
        ("files(210), no_file()", True, "Error: the tool value ran out of open files"),
        ("refuse()", True, "Error: BlockingIOError"),
    ],
)
def test_a_tool_that_runs_out_leaves_its_episode_unscored_only_if_others_may_be_why(own, call, success, said):
    (episode,) = waystate.run(**own(LEAKY, call), agent="expert").episodes
    seen = [event.acted.observation.text for event in waystate.events(episode.id)]
    assert episode.success is success and said in ("".join(seen) if success else episode.detail)


@pytest.mark.parametrize(
    ("method", "body", "reason"),
    [
        ("score(self, answer)", "leak()", "scorer_error"),
        ("call_tools(self, calls)", "leak()", "action_failure"),
        ("start(self, task)", "leak()", "environment_failure"),
        ("start(self, task)", "threads(210), no_thread()", "environment_failure"),
        ("score(self, answer)", "no_thread()", "environment_failure"),
        ("score(self, answer)", "threads(210), no_thread()", "scorer_error"),
    ],
)
def test_what_runs_out_beyond_a_tool_is_a_loss_once_the_agent_can_have_used_it_up(own, method, body, reason):
    settings = own(LEAKY, "1", more=f"def {method}: {body}")
    (episode,) = waystate.run(**settings, agent="expert").episodes
    assert episode.stop_reason == reason and "ran out of" in episode.detail
    assert episode.success is (None if reason == "environment_failure" else False)


def test_in_the_runners_process_any_episode_may_have_used_up_the_files(own):
    settings = own(LEAKY, "throw(OSError(errno.EMFILE, ''))", more="isolated = False")
    (episode,) = waystate.run(**settings, agent="expert").episodes
    assert episode.success is None and "ran out of open files" in episode.detail


@pytest.mark.parametrize(
    ("call", "episodes", "is_kept"),
    [
        ("files(5), threads(5)", 2, True),
        ("files(100)", 1, False),
        ("files(20)", 4, False),
        ("threads(100)", 1, False),
        ("throw(OSError(errno.EMFILE, ''))", 1, False),
    ],
)
async def test_a_child_that_has_leaked_or_run_out_is_not_lent_again(own, call, episodes, is_kept):
    spec = Spec(**own(LEAKY))
    async with contextlib.aclosing(Hosts()) as hosts:
        pids = [(await played(hosts, spec, "os.getpid()", call))[0] for _ in range(episodes + 1)]
    assert (pids[0] == pids[-1]) is is_kept


@pytest.mark.parametrize("starter", ["os.fork", "threading.Thread.start"])
def test_a_child_that_the_system_refuses_is_named_as_that(cold, own, tmp_path, monkeypatch, starter):
    refusal = (
        "BlockingIOError(11 if sys.platform == 'linux' else 35, '')" if "fork" in starter else "RuntimeError"
    )
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys, threading\ndef refuse(*_): raise {refusal}\n{starter} = refuse"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(waystate.WaystateError, match="ran out of processes; lower `concurrency`"):
        waystate.run(**own(), agent="expert")
