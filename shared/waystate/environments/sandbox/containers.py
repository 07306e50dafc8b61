"""A container of Podman's or Docker's, from the task's own image.

Its first process waits for the end of its input, which is a pipe from this process. So if this process is killed, the
container stops, and the engine removes it.

The kernel enforces the limits on memory and processes. No file may be larger than the disk's limit, and the episode
is lost if all together are. Under Docker, an image's volumes are not counted. Under an entry point that does not
`exec` its arguments, a stop from outside cannot be told from the agent's own doing, and is a loss.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import resource
import secrets
import shutil
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from waystate.environments.datasets import digests
from waystate.environments.hosting import strays
from waystate.environments.sandbox.backend import Backend, Channel, writing_to
from waystate.environments.sandbox.settings import MB, Settings
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, one_line
from waystate.system.home import home, make_private

LABEL = "waystate.sandbox"

_READY = re.compile(rb"Ready in process (\d+)\.")
_WAITING = "while read -r _; do :; done"
_FIRST = f"echo Ready in process $$.; command -v bash >/dev/null && exec bash -c '{_WAITING}'; {_WAITING}"
"""Unlike other shells, bash reaps the processes that it inherits while it reads."""
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
_ORDER_SECONDS = 60
_INFO: dict[str, dict[str, Any]] = {}


class Container(Backend):
    def __init__(self, settings: Settings, engine: str) -> None:
        super().__init__(settings)
        self._engine, self._name = engine, f"waystate-{secrets.token_hex(8)}"
        self._process: asyncio.subprocess.Process | None = None
        self._chores: list[asyncio.Task[None]] = []

    async def check(self) -> None:
        engine = self._engine
        if not (self.settings.image or self.settings.build):
            raise BadInput(f"{engine} needs an image; set env_options.sandbox.image")
        if not shutil.which(engine):
            raise BadInput(f"{engine} is not installed")
        if engine not in _INFO:
            try:
                _INFO[engine] = json.loads(await self._order("info", "--format", "{{json .}}"))
            except (EnvironmentFailure, ValueError) as error:
                raise BadInput(f"{engine} does not work: {one_line(error, 200)}") from None
        info = _INFO[engine]
        has_limits = info.get("MemoryLimit") and info.get("PidsLimit")
        if not (has_limits or {"memory", "pids"} <= set(info.get("host", {}).get("cgroupControllers") or ())):
            raise BadInput(f"{engine} does not answer, or cannot limit memory and processes here")

    async def start(self) -> None:
        image = await self._image()
        self._process = process = await self._spawn("run", *self._arguments(image))
        assert process.stdout
        said = b""
        while not (ready := _READY.search(said)) and (more := await process.stdout.read(2**16)):
            said = said[-2000:] + more
        if not ready:
            raise EnvironmentFailure(f"{self._engine} could not start {image}: {_end_of(said)}")
        self._is_first = ready[1] == b"1"
        self._chores = [asyncio.create_task(chore()) for chore in (self._watch_disk, self._wait)]

    async def open(self, script: str, user: str | None) -> Channel:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        with theirs:
            # Podman looks for the keys that detach even where there is no terminal, and holds such bytes back.
            flags = ("-i", "--detach-keys=", *([f"--user={user}"] if user else []))
            process = await self._spawn(
                "exec", *flags, self._name, "sh", "-c", script, streams=theirs.fileno()
            )

        def close() -> None:
            if process.returncode is None and not reader.at_eof():
                with contextlib.suppress(ProcessLookupError):
                    # `process.kill` might reap it behind asyncio's back.
                    os.kill(process.pid, signal.SIGKILL)
            writer.transport.abort()

        return Channel(reader, writing_to(writer), close)

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if not (process := self._process):
            return
        assert process.stdin
        process.stdin.close()
        try:
            async with asyncio.timeout(5):
                await process.communicate()
        except TimeoutError:
            await self._kill()
            await process.communicate()

    async def _image(self) -> str:
        settings = self.settings
        if settings.build:
            image = f"localhost/waystate-task:{await _digest(Path(settings.build))}"
            making = ["build", "--tag", image, "--file", f"{settings.build}/Dockerfile", settings.build]
        else:
            making = ["pull", image := str(settings.image)]
        if await self._has(image):
            return image
        with (_folder() / digests.of_value(image)).open("w") as lock:  # Episodes of one task start together.
            while not _has_taken(lock.fileno()):
                await asyncio.sleep(0.1)
            if not await self._has(image):
                await self._order(*making, seconds=settings.build_seconds)
        return image

    async def _has(self, image: str) -> bool:
        with contextlib.suppress(EnvironmentFailure):
            return bool(await self._order("image", "inspect", "--format", "{{.Id}}", image))
        return False

    def _arguments(self, image: str) -> Iterator[str]:
        settings, info = self.settings, _INFO[self._engine]
        yield from ("--rm", "-i", f"--name={self._name}", f"--label={LABEL}", "--log-driver=none")
        yield from (f"--memory={settings.memory_mb}m", f"--memory-swap={settings.memory_mb}m")
        yield from (f"--pids-limit={settings.processes}", f"--ulimit=fsize={settings.disk_mb * MB}")
        yield from ("--ulimit=core=0", "--cap-drop=NET_RAW", "--cap-drop=MKNOD")
        if "host" in info:  # Podman, also where it goes by the name `docker`.
            yield from ("--http-proxy=false", "--image-volume=ignore")
            # For root it would ask for more than a root that is itself confined may have.
            for name, kind in {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}.items():
                if os.geteuid() == 0 and (most := resource.getrlimit(kind)[1]) > 0:
                    yield f"--ulimit={name}={min(most, 2**15)}"
        else:  # Docker passes on the proxies in its config.json, with their passwords.
            yield from (f"--env={each}=" for name in _PROXIES for each in (name, name.upper()))
        if settings.cpus:  # The engine may be in a virtual machine, which has fewer cores than this one.
            yield f"--cpus={min(settings.cpus, info.get('NCPU') or info['host']['cpus']):g}"
        if not settings.network:
            yield "--network=none"
        for inside, source in settings.mounts.items():
            yield f"--volume={source}:{inside}:ro"
        yield from (image, "sh") if settings.entrypoint else ("--entrypoint=sh", image)
        yield from ("-c", _FIRST)

    async def _watch_disk(self) -> None:
        """Few hosts let an engine set a quota. Asking it is slow, so that waits until the host's disk has filled."""
        limit, info = self.settings.disk_mb * MB, _INFO[self._engine]
        store = Path(info.get("DockerRootDir") or info.get("store", {}).get("graphRoot") or "/nowhere")
        room, free = limit, _free(store)
        while room >= 0:
            await asyncio.sleep(0.25 if free else 5)
            if free and (free := max(free, now := _free(store))) - now < max(room, limit // 16):
                continue
            free = _free(store)
            with contextlib.suppress(EnvironmentFailure, ValueError):
                size = await self._order(
                    "container", "inspect", "--size", "--format", "{{.SizeRw}}", self._name
                )
                room = limit - int(size)
        self.end(EnvironmentCrash(f"the sandbox's files took more than {self.settings.disk_mb:,} MB"))
        await self._kill()

    async def _wait(self) -> None:
        """Nothing inside can kill our shell, unless an entry point is the first process. 125 is the engine's own."""
        assert self._process and self._process.stdout
        while await self._process.stdout.read(2**16):
            await asyncio.sleep(0.01)
        status = await self._process.wait()
        if status < 0 or status == 125 or (self._is_first and status in (1, 128 + 9, 128 + 15)):
            self.end(EnvironmentFailure(f"the container was stopped from outside, with status {status}"))
        self.end(EnvironmentCrash("a command has broken the sandbox"))

    async def _kill(self) -> None:
        with contextlib.suppress(EnvironmentFailure):
            await self._order("kill", self._name)

    async def _order(self, *words: str, seconds: float = _ORDER_SECONDS) -> str:
        process = await self._spawn(*words, errors=asyncio.subprocess.PIPE)
        try:
            async with asyncio.timeout(seconds):
                output, errors = await process.communicate(b"")
        except TimeoutError:
            raise EnvironmentFailure(f"{self._engine} {words[0]} took more than {seconds:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
        if process.returncode:
            raise EnvironmentFailure(f"{self._engine} {words[0]} failed: {_end_of(errors or output)}")
        return output.decode(errors="replace")

    async def _spawn(
        self, *words: str, streams: int = asyncio.subprocess.PIPE, errors: int = asyncio.subprocess.STDOUT
    ) -> asyncio.subprocess.Process:
        # Podman's monitor has to outlive this process in order to remove the container, so it is not marked as ours.
        variables = {name: value for name, value in os.environ.items() if name not in (strays.MARK, "TMPDIR")}
        return await asyncio.create_subprocess_exec(
            self._engine, *words, stdin=streams, stdout=streams, stderr=errors, env=variables, cwd=_folder()
        )


def _folder() -> Path:
    """For locks, and for the file `oom`, which Podman leaves where it was started."""
    make_private(folder := home() / "containers")
    return folder


def _has_taken(lock: int) -> bool:
    """A thread that waited for it could not be cancelled."""
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


async def _digest(context: Path) -> str:
    """Permissions, links and empty folders also go into an image."""

    def layout() -> list[tuple[str, int, object]]:
        return [
            (str(path.relative_to(context)), path.lstat().st_mode, path.is_symlink() and path.readlink())
            for path in sorted(context.rglob("*"))
        ]

    return digests.of_value([await digests.sha256(context, hidden=True), await asyncio.to_thread(layout)])


def _free(folder: Path) -> int:
    """0 if the engine keeps its files on another machine."""
    with contextlib.suppress(OSError):
        return shutil.disk_usage(folder).free
    return 0


def _end_of(output: bytes) -> str:
    return one_line(output[-400:].decode(errors="replace"))
