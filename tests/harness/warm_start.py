"""Runs the `waystate` command in a fork of a process that has already imported our dependencies.

Importing them is most of what a command or a service costs to start, and the tests start hundreds. The fork is
still a process of its own. It imports all of waystate itself, takes signals, and exits in the ordinary way.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_IMPORTED = """asyncio aiohttp google.protobuf.descriptor_pb2 google.protobuf.json_format jinja2 nats
opentelemetry.propagate prometheus_client pydantic.fields pydantic.main rich.progress structlog tenacity typer
yaml""".split()
_READ_LATER = ("WAYSTATE_", "OPENAI_", "XDG_STATE_HOME", "PYTEST_", "COLUMNS")
"""The variables that none of those reads while it is imported. A change to any other gets a new parent."""


class Process:
    """The part of `subprocess.Popen` that tests use. Standard error goes to the file `log`, or else to a pipe."""

    def __init__(self, arguments, env, log=None):
        parent = _parent(frozenset(item for item in env.items() if not item[0].startswith(_READ_LATER)))
        self.args, self.returncode = arguments, None
        (request, asking), (stdin, self.stdin) = _pipe(), _pipe()
        (self.stdout, stdout), (self._news, news) = _pipe(), _pipe()
        self.stderr, stderr = (None, log.open("wb")) if log else _pipe()
        with request, news, stdin, stdout, stderr:
            socket.send_fds(
                parent, [b"."], [file.fileno() for file in (request, news, stdin, stdout, stderr)]
            )
        with asking:
            asking.write(json.dumps([arguments, env, str(Path.cwd())]).encode())
        self.pid = int(self._news.readline())
        self._waiting = threading.Thread(target=self._hear_of_exit, daemon=True)
        self._waiting.start()

    def _hear_of_exit(self):
        with self._news:
            self.returncode = int(self._news.readline())

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._waiting.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for file in filter(None, (self.stdin, self.stdout, self.stderr)):
            file.close()
        self.wait()


def run(arguments, env, timeout):
    """As `subprocess.run` with `capture_output` and `text`."""
    with Process(arguments, env) as process, ThreadPoolExecutor(2) as threads:
        process.stdin.close()
        output = threads.map(lambda pipe: pipe.read().decode(), (process.stdout, process.stderr))
        try:
            return subprocess.CompletedProcess(arguments, process.wait(timeout), *output)
        finally:
            process.kill()


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


@functools.cache
def _parent(variables):
    """Its socket. It ends when that closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, __file__]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=dict(variables))
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _fork_on_request():
    """Returns only in a fork, with that fork's descriptors."""
    os.setsid()  # Out of reach of the terminal's Ctrl-C.
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no fork lingers as a zombie.
    with socket.socket(fileno=os.dup(0)) as tests:
        while descriptors := socket.recv_fds(tests, 1, 5)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def _become_command(request, news, *streams):
    if pid := os.fork():  # The first fork stays behind, to report on the second.
        os.write(news, b"%d\n" % pid)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            os.write(news, b"%d\n" % status)
        os._exit(0)
    os.setsid()
    os.close(news)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with os.fdopen(request) as file:
        sys.argv[1:], env, folder = json.load(file)
    os.environ.update(env)
    os.chdir(folder)
    runpy.run_module("waystate", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become_command(*_fork_on_request())
