"""The local stack: nats-server and every service, one background process each, on loopback.

This is its record, and how it is stopped. `starting.py` starts it.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from pydantic import BaseModel, ValidationError

from waystate.system.home import home, owner_only, writing

INSTALL_NATS = "install it with: apt install nats-server (or: brew install nats-server)"
DRAIN_SECONDS = 2


class Process(BaseModel):
    pid: int
    started: float
    """With the pid, this tells our process from a later one that has the same."""
    address: str = ""
    metrics: str = ""

    def find(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


class Stack(BaseModel):
    server: str
    """The NATS URL."""
    console: str = ""
    """The link that opens the console. Unlike the addresses, it may hold a secret."""
    model: str | None = None
    base_url: str | None = None
    store_limit: int = 0
    """In bytes."""
    processes: dict[str, Process] = {}


def nats_server() -> str | None:
    """Debian puts it in /usr/sbin, which is on no ordinary user's PATH."""
    return shutil.which("nats-server", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


def recorded() -> Stack | None:
    """The stack of this WAYSTATE_HOME, from `up` until `down`."""
    try:
        return Stack.model_validate_json(_state_file().read_bytes())
    except (OSError, ValidationError):
        return None


def current() -> Stack | None:
    """That stack, if any of it is running."""
    stack = recorded()
    return stack if stack and any(process.find() for process in stack.processes.values()) else None


def is_listening(address: str) -> bool:
    """Whether something has taken the place of a process that had this address."""
    parts = urlsplit(address)
    with contextlib.suppress(OSError), socket.create_connection((parts.hostname, parts.port or 0), 1):
        return True
    return False


def stop() -> list[str]:
    """The names of the processes that were running."""
    stack = current()
    running = {name: each for name, each in (stack.processes if stack else {}).items() if each.find()}
    # Those that hold leases hand their work back first, and NATS goes last.
    for turn in (first := {"runner", "coordinator"}, running.keys() - {*first, "nats"}, {"nats"}):
        ending = [running[name] for name in turn if name in running]
        _signal(ending, signal.SIGTERM, 3 * DRAIN_SECONDS)
        _signal(ending, signal.SIGKILL, 2)
    _state_file().unlink(missing_ok=True)
    return list(running)


def _signal(processes: list[Process], number: int, seconds: float) -> None:
    """And waits for them to end. psutil would wait until they are reaped too, which in a container may be never."""
    for found in filter(None, map(Process.find, processes)):
        with contextlib.suppress(psutil.NoSuchProcess):
            found.send_signal(number)
    deadline = time.monotonic() + seconds
    while any(map(Process.find, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def record(stack: Stack, name: str, process: subprocess.Popen[bytes]) -> Process:
    """Saved before the process is ready, so that `down` finds it even if `up` is killed."""
    stack.processes[name] = Process(pid=process.pid, started=psutil.Process(process.pid).create_time())
    save(stack)
    return stack.processes[name]


def save(stack: Stack) -> None:
    draft = _state_file().with_suffix(".new")
    with writing(draft):
        write_private(draft, stack.model_dump_json(indent=1))
        draft.replace(_state_file())


def write_private(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # It would keep its mode.
    with open(path, "x", encoding="utf-8", opener=owner_only) as file:
        file.write(text)


def _state_file() -> Path:
    return home() / "stack.json"
