"""A sandbox of Linux namespaces, with no daemon and no privilege. It has the host's programs, and a disk in memory.

Its first process is a shell that reads our orders from a socket. When the socket closes, that shell ends, and the
kernel ends every other process with it. Each command descends from it, so nothing ever enters the sandbox from outside.

Memory and processes are watched from outside, so a burst can pass a limit for a moment, and a program that is written
to hide memory in the kernel's buffers is not stopped.
"""

import asyncio
import contextlib
import itertools
import json
import os
import platform
import shlex
import shutil
import socket
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from waystate.environments.sandbox import syscalls, usage
from waystate.environments.sandbox.backend import Backend, Channel, writing_to
from waystate.environments.sandbox.settings import MB, Settings
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, one_line
from waystate.system import resources

PROGRAMS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_OF_ETC = ("alternatives", "ld.so.cache", "ssl/certs", "pki/ca-trust", "pki/tls/certs", "java*", "fonts")
"""What programs need in order to run. None of it is secret, or says whose machine this is."""
_PIPES = "/run/waystate"
_NOBODY = 65534
_SPARE_PROCESSES = 32
"""A command meets the kernel's limit only after ours, and the first shell after that."""
_FILES_PER_MB = 256
_FILLING = 4096 * MB
"""Bytes of memory a second. It sets how soon to look again."""
_SETUP = """
mkdir -p /tmp /work /home/agent /var/tmp /opt/bin && cd /work
echo agent:x:1000:1000::/home/agent:/bin/bash >/etc/passwd; echo agent:x:1000: >/etc/group
echo 127.0.0.1 localhost sandbox >/etc/hosts
type python >/dev/null || ln -s "$(type -p python3)" /opt/bin/python
ulimit -c 0 && ulimit -u {processes} && type setsid mkfifo >/dev/null
"""


class Bubblewrap(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._held = contextlib.ExitStack()
        self._turn, self._numbers = asyncio.Lock(), itertools.count()
        self._process: asyncio.subprocess.Process | None = None
        self._chores: list[asyncio.Task[None]] = []

    async def check(self) -> None:
        if self.settings.image or self.settings.build:
            raise BadInput("bubblewrap cannot run an image")
        if sys.platform != "linux" or platform.machine() not in syscalls.MACHINES:
            raise BadInput(
                "bubblewrap needs Linux on x86-64 or Arm64; set env_options.sandbox.image to use a container"
            )
        if not shutil.which("bwrap"):
            raise BadInput("bubblewrap is not installed; install it with: apt install bubblewrap")

    async def start(self) -> None:
        ours, theirs = socket.socketpair()
        self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        self._held.callback(self._writer.transport.abort)
        told, telling = os.pipe()
        self._held.callback(os.close, told)
        with theirs, os.fdopen(telling, "wb"), _holding(syscalls.program(platform.machine())) as rules:
            words, user = _as_nobody(self.settings.mounts)
            self._process = process = await asyncio.create_subprocess_exec(
                *words,
                *("--seccomp", str(rules), "--info-fd", str(telling)),
                *_arguments(self.settings),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[rules, telling],
                env={},
                cwd="/",
                **user,
            )
        assert process.stderr
        with contextlib.suppress(ConnectionError):
            most = self.settings.processes + 2 * _SPARE_PROCESSES
            if await self._order(f"exec 2>/dev/null {_SETUP.format(processes=most).rstrip()}"):
                pid = json.loads(os.read(told, 4096))["child-pid"]
                self._folders = [
                    self._opened(f"/proc/{pid}/root{f}") for f in ("/proc", _PIPES, "/", "/dev/shm")
                ]
                self._chores = [asyncio.create_task(chore()) for chore in (self._watch, self._wait)]
                return
        self._writer.close()
        said = one_line((await process.stderr.read()).decode(errors="replace")) or "it lacks setsid or mkfifo"
        raise BadInput(
            f"bubblewrap cannot make a sandbox here, and commands are never run without one: {said}; "
            "it must be version 0.8 or newer, and the system must allow user namespaces"
        )

    async def open(self, script: str, user: str | None) -> Channel:
        """Through two named pipes, which are gone again before the script starts.

        The first shell holds both open. If the caller gives up and closes our ends, it would else wait for ever.
        """
        names = [f"{next(self._numbers)}.{end}" for end in ("in", "out")]
        given, taken = (f"{_PIPES}/{name}" for name in names)
        most = self.settings.processes + _SPARE_PROCESSES
        async with self._turn:
            with contextlib.ExitStack() as undo:
                if not await self._order(f"mkfifo {given} {taken} && exec 3<>{given} 4<>{taken}"):
                    raise ConnectionError
                writing, reading = (
                    undo.enter_context(self._pipe(*end)) for end in zip(names, "wr", strict=True)
                )
                await self._order(
                    f"(exec <{given} >{taken} 2>&1 3<&- 4<&-; rm {given} {taken}; ulimit -u {most}; "
                    f"exec setsid -f sh -c {shlex.quote(script)}); exec 3<&- 4<&-"
                )
                loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
                hearing, _ = await loop.connect_read_pipe(
                    lambda: asyncio.StreamReaderProtocol(reader), reading
                )
                telling, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, writing)
                undo.pop_all()

        def close() -> None:
            hearing.close()
            if not telling.is_closing():
                telling.abort()

        return Channel(reader, writing_to(asyncio.StreamWriter(telling, flow, None, loop)), close)

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        self._held.close()
        if self._process:
            self._kill()
            await self._process.wait()

    async def _order(self, script: str) -> bool:
        """An earlier one may have been given up, and have left its answer."""
        self._writer.write(f'{script}; echo "{(number := next(self._numbers))} $?"\n'.encode())
        while (line := await self._reader.readline()) and not line.startswith(b"%d " % number):
            pass
        return line == b"%d 0\n" % number

    def _opened(self, folder: str) -> int:
        """Before any command has run, so that no link can lead elsewhere."""
        self._held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        return descriptor

    def _pipe(self, name: str, mode: str) -> Any:
        """A process inside may have put something else in its place."""
        flags = os.O_NONBLOCK | os.O_NOFOLLOW | (os.O_WRONLY if mode == "w" else os.O_RDONLY)
        try:
            file = os.fdopen(os.open(name, flags, dir_fd=self._folders[1]), f"{mode}b", buffering=0)
        except OSError as error:
            raise error if resources.shortage(error) else ConnectionError() from None
        if not stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            file.close()
            raise ConnectionError
        return file

    async def _watch(self) -> None:
        """Processes that pass a limit are killed. If that does not help, so is the sandbox."""
        settings, (proc, *disks) = self.settings, self._folders
        memory, strikes = settings.memory_mb * MB, 0
        while strikes < 50:
            used = usage.measured(proc, memory)
            if sum(disk.f_files - disk.f_ffree for disk in map(os.statvfs, disks)) > _most_files(settings):
                self.end(EnvironmentCrash(f"the sandbox had more than {_most_files(settings):,} files"))
                return self._kill()
            over = f"used more than {settings.memory_mb:,} MB of memory" if used.memory > memory else ""
            if used.threads > settings.processes:
                over = f"numbered more than {settings.processes:,}, with their threads"
            if strikes := strikes + 1 if over else 0:
                self.killed_all(over)  # The first shell carries out its orders in turn.
                self._writer.write(b"kill -9 -1\n")
            await asyncio.sleep(
                0.2 if strikes > 5 else min(0.2, max(0.02, (memory - used.memory) / _FILLING))
            )
        self.end(EnvironmentCrash(f"the sandbox's processes {over}, and could not be stopped"))
        return self._kill()

    async def _wait(self) -> None:
        """Nothing inside can send a signal to bwrap, or kill the first shell."""
        assert self._process
        if (status := await self._process.wait()) < 0 or status == 128 + 9:
            self.end(EnvironmentFailure("the sandbox was killed from outside"))
        self.end(EnvironmentCrash("a command has broken the sandbox"))

    def _kill(self) -> None:
        assert self._process
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()


def _most_files(settings: Settings) -> int:
    """An empty file takes none of the disk, but some of the kernel's memory."""
    return max(10_000, _FILES_PER_MB * settings.disk_mb)


@contextlib.contextmanager
def _holding(data: bytes) -> Iterator[int]:
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb") as file:
        file.write(data)
        file.close()
        yield reading


def _as_nobody(mounts: Mapping[str, str]) -> tuple[list[str], dict[str, Any]]:
    """The start of the command, and whom to run it as. Root would be held to no limit on processes."""
    bwrap, is_root = str(shutil.which("bwrap")), os.geteuid() == 0
    if not (is_root and mounts):
        return [bwrap], {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if is_root else {}
    # That user may not be able to reach the mounts where they are, so root puts them in its way first.
    staged = (word for n, source in enumerate(mounts.values()) for word in ("--ro-bind", source, _staged(n)))
    demoted = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", bwrap]
    return [bwrap, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/home", *staged, *demoted], {}


def _staged(number: int) -> str:
    return f"/home/{number}"


def _arguments(settings: Settings) -> Iterator[str]:
    yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000")
    yield from ("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox")
    yield from ("--size", str(settings.disk_mb * MB), "--tmpfs", "/")
    for path in filter(Path.exists, map(Path, _SYSTEM)):
        yield from ("--symlink", str(path.readlink())) if path.is_symlink() else ("--ro-bind", str(path))
        yield str(path)
    yield from ("--dir", "/etc")
    for path in (path for pattern in _OF_ETC for path in Path("/etc").glob(pattern)):
        yield from ("--ro-bind-try", str(path), str(path))
    if settings.network:
        yield from ("--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf")
    for number, (inside, source) in enumerate(settings.mounts.items()):
        yield from ("--ro-bind", _staged(number) if os.geteuid() == 0 else source, inside)
    yield from ("--proc", "/proc", "--dev", "/dev", "--size", str(64 * MB), "--tmpfs", "/dev/shm")
    yield from ("--remount-ro", "/dev", "--size", "4096", "--tmpfs", _PIPES)
    for name, value in {"PATH": f"{PROGRAMS}:/opt/bin", "HOME": "/home/agent", "LANG": "C.UTF-8"}.items():
        yield from ("--setenv", name, value)
    yield from ("bash", "--norc", "-s")
