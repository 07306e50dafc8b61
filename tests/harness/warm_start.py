"""Starts waystate's processes as forks of a parent that has already imported what they would import.

Importing is most of what a command, a service or a template costs, and the tests start thousands. While this is
`installed`, `subprocess.Popen` forks them, also in the forks themselves. A fork is a process of its own, with the
variables, folder and streams that were asked for, and it takes signals and exits in the ordinary way. But it is not
its caller's child, it has its parent's hash seed, and other processes see its parent's command line and variables.
A test of such things takes the fixture `cold`.
"""

import contextlib
import fcntl
import gc
import hashlib
import importlib
import inspect
import json
import os
import re
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

COLD = subprocess.Popen

_HOSTING = "waystate.environments.hosting"
_PATH = list(filter(None, sys.path))
_SCRIPTS = [Path(__file__).parents[1] / name for name in ("benchmarks", "samples")]
_MARK = "WAYSTATE_HOST"
_COMMAND = """waystate.cli waystate.api waystate.display.terminal.live waystate.running.embedded
waystate.running.remote openai"""
_SERVICE = "waystate.cli waystate.serving.lifecycle"
_TORCH = "torch peft transformers.models.llama.modeling_llama transformers.models.auto.tokenization_auto"
_TRAINING = f"{_COMMAND} {_TORCH} waystate_learner.launching tensorboardX matplotlib.figure"
_COMMANDS = dict.fromkeys(("train", "distill", "merge"), _TRAINING) | {
    "ui": f"{_COMMAND} waystate_console.service"
}
_SERVICES = {
    "console": "waystate_console.service",
    "coordinator": "waystate_coordinator.service openai",
    "courier": "waystate.training.courier openai",
    "gateway": "waystate_gateway.service waystate.gateway.tool_server openai",
    "learner": f"{_TORCH} waystate_learner.service waystate_learner.launching",
    "model": f"{_TORCH} waystate_model.service waystate_model.api",
    "runner": "waystate_runner.service",
}
"""Each has a parent of its own, or it would show the metrics of the others."""
_OPERATOR = "waystate.serving.operator_service openai"
_ROLES = {f"{_HOSTING}.child": "waystate.environments.tools.environment", "waystate.gateway.child": ""}
_READ_AT_ONCE = re.compile(
    r"(PYTHON(?!PATH)|LANG|LC_|LD_|GLIBC_|TZ|HOME|XDG_C|SSL_|AIOHTTP_|GRPC_|OTEL_P|PROMETHEUS_|PYDANTIC_|MPL"
    r"|HF_|TRANSFORMERS_|TORCH_|CUDA_|NUMBA_|THP_|G?OMP_|MKL_|OPENBLAS_)"
)
"""How the variables begin that Python or an import reads. A change to one gets a new parent."""
_SECRET = re.compile("KEY|TOKEN|PASSWORD")
"""A template's parent gets these too, so that one which leaks is also in /proc."""
_IDLE_SECONDS = 900
"""After which a parent ends, in case the tests were killed."""

_folder = None
"""Of the parents' sockets. They end when it is gone."""


@contextlib.contextmanager
def installed(folder=None):
    """Whoever passes on the folder that this yields shares its parents."""
    global _folder
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory() as _folder:
        subprocess.Popen = Popen
        try:
            yield _folder
        finally:
            subprocess.Popen = COLD


def _imports(words):
    """For what follows `python` and its flags. None if that is not forked."""
    match words:
        case ["-m", "waystate", "serve", name, *_]:
            return f"{_SERVICE} {_SERVICES.get(name, _OPERATOR)}"
        case ["-m", "waystate", name, *_]:
            return _COMMANDS.get(name, _COMMAND)
        case ["-m", module, role, *_] if module == f"{_HOSTING}.template":
            return f"{role} {_ROLES[role]} {_HOSTING}.strays"
        case [script, *_] if Path(script).parent in _SCRIPTS:
            trains = re.search(
                r"import (torch|transformers)|waystate_learner|\.train\(", Path(script).read_text()
            )
            return _TRAINING if trains else _COMMAND
    return None


class Popen(COLD):
    _news = None

    def _execute_child(self, *given):
        asked = inspect.signature(super()._execute_child).bind(*given).arguments
        command = [] if asked["shell"] else [os.fspath(word) for word in _listed(asked["args"])]
        words = command[1 + (command[1:2] == ["-P"]) :]
        ends = [asked[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        streams = [number if end == -1 else end for number, end in enumerate(ends)]
        is_plain = not (
            asked["preexec_fn"] or asked["pass_fds"] or asked["cwd"] or any(map(os.isatty, streams[1:]))
        )
        if not (command[:1] == [sys.executable] and is_plain and (imports := _imports(words))):
            return super()._execute_child(*given)
        env = {name: os.fspath(value) for name, value in (asked["env"] or os.environ).items()}
        folder, files = str(Path.cwd()), resource.getrlimit(resource.RLIMIT_NOFILE)
        request = json.dumps([words, "-P" in command[:2], env, folder, asked["umask"], files]).encode()
        self._news, self.pid = _forked(imports, env, streams, request)
        return self._close_pipe_fds(
            *(asked[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"))
        )

    def poll(self):
        if not self._news:
            return super().poll()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        """The status is left unread, so that several threads can wait for it."""
        if not self._news:
            return super().wait(timeout)
        if self.returncode is None:
            (waiting := select.poll()).register(self._news, select.POLLIN)
            if not waiting.poll(None if timeout is None else 1000 * max(0, timeout)):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with contextlib.suppress(OSError):  # Another thread has it already.
                self.returncode = int(self._news.recv(16, socket.MSG_PEEK))
                self._news.close()
        return self.returncode


def _listed(arguments):
    return [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments


def _forked(imports, env, streams, request):
    """The socket on which its status will come, and its pid."""
    is_template = imports.split()[0] in _ROLES
    fixed = {n: v for n, v in env.items() if _READ_AT_ONCE.match(n) or (is_template and _SECRET.search(n))}
    fixed |= {_MARK: "0" * len(env[_MARK])} if is_template else {}
    name = hashlib.sha256(repr((imports, sorted(fixed.items()))).encode()).hexdigest()[:16]
    for _ in range(2):  # An idle parent may end just as it is asked.
        with contextlib.ExitStack() as undo, contextlib.suppress(ConnectionError):
            line = undo.enter_context(_line_to(Path(_folder, name), imports, fixed))
            socket.send_fds(line, [b"."], streams)
            line.sendall(request)
            line.shutdown(socket.SHUT_WR)
            if pid := line.recv(16, socket.MSG_WAITALL):
                undo.pop_all()
                return line, int(pid)
    raise OSError(f"no parent could import {imports}:\n{Path(_folder, f'{name}.log').read_text()}")


def _line_to(path, imports, env):
    (line := socket.socket(socket.AF_UNIX)).setblocking(True)
    with path.with_suffix(".log").open("ab") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        if line.connect_ex(str(path)):
            path.unlink(missing_ok=True)
            with socket.create_server(str(path), family=socket.AF_UNIX) as door:
                line.connect(str(path))
                COLD(
                    [sys.executable, "-P", __file__, _folder, *imports.split()],
                    stdin=door,
                    stdout=door,  # Python notes at its start whether it can seek there, and in a pipe it cannot.
                    stderr=log,
                    env=env | {"PYTHONPATH": os.pathsep.join(_PATH)},
                    cwd="/",
                    start_new_session=True,
                ).wait()
        fcntl.flock(log, fcntl.LOCK_UN)  # A new parent has this file open too.
    return line


def _fork_on_request(modules):
    """Returns only in a fork, with the line to its caller."""
    if os.fork():  # So that it is not taken for one of the processes of whoever first needed it.
        os._exit(0)
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no fork lingers as a zombie.
    with socket.socket(fileno=os.dup(0)) as door:
        # A fork that kept the door open would let callers wait at it once this has ended.
        for stream in (0, 1):
            os.dup2(2, stream)
        idle = 0
        while Path(_folder).exists() and idle < _IDLE_SECONDS:
            idle += 1
            if select.select([door], [], [], 1)[0]:
                line, idle = door.accept()[0], 0
                if not os.fork():
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return line
                line.close()
    os._exit(0)


def _become(line):
    streams = socket.recv_fds(line, 1, 3)[1]
    with line.makefile() as file:
        words, is_safe, env, folder, umask, files = json.load(file)
    if pid := os.fork():  # The first fork stays behind, to report on the second.
        for descriptor in streams:
            os.close(descriptor)
        with contextlib.suppress(ConnectionError):
            line.sendall(b"%16d" % pid)
            line.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    line.close()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if _MARK in os.environ:  # A template's children overwrite the text with which the parent was started.
        del env[_MARK]
    os.environ.update(env)
    os.chdir(folder)
    if umask >= 0:
        os.umask(umask)
    resource.setrlimit(resource.RLIMIT_NOFILE, files)
    tempfile.tempdir = None
    importlib.import_module(f"{_HOSTING}.preloading").reseed()
    first = [] if is_safe else [folder if words[0] == "-m" else str(Path(words[0]).parent)]
    sys.path[:] = dict.fromkeys(
        [*first, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]
    )
    subprocess.Popen = Popen
    sys.argv[:] = words[words[0] == "-m" :]
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    _folder = sys.argv[1]
    _become(_fork_on_request(sys.argv[2:]))
