"""A pod, in a namespace that holds nothing else.

Its first process reads lines from this one, and ends with that connection. If this process is killed before it has
connected, or its node is lost, the Job's deadline passes instead. Either way the cluster then deletes the pod.

Kubernetes runs every command as the image's user. To run one as another, the image must start as root and have
`setpriv`. Past its memory, the whole sandbox is killed under cgroup v2, and only the command under v1. Some clusters'
policies always let a pod reach its own node, which only `unplug` prevents.
"""

import asyncio
import contextlib
import secrets
import shlex
import socket
import time
from collections.abc import Coroutine
from typing import Any

from yarl import URL

from waystate.environments.sandbox.backend import Backend, Channel
from waystate.environments.sandbox.pods import api, jobs, status
from waystate.environments.sandbox.settings import MB, Settings
from waystate.errors import BadInput, EnvironmentFailure, one_line

_TICK_SECONDS = 0.5
"""How often the processes are counted."""
_OBSTACLE_SECONDS = 15
"""The cluster tries again within this, by which time another sandbox may have given back its part of a quota."""
_ANSWER_SECONDS = 10
_VERDICT_SECONDS = 25
_NATS_PORT = 4222
_BLOCK_BYTES = 512


class Pod(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._job, self._name = f"sandbox-{secrets.token_hex(8)}", ""
        self._held = contextlib.AsyncExitStack()
        self._chores: set[asyncio.Task[None]] = set()
        self._questions: dict[str, asyncio.Future[None]] = {}
        self._switches: dict[str | None, str] = {None: ""}
        self._is_attached, self._is_first = False, True

    async def check(self) -> None:
        self._plan = jobs.Plan.given()
        if not (api.ACCOUNT / "token").exists():
            raise BadInput("the runner's pod has no Kubernetes token, so it cannot make a pod")
        if self.settings.mounts:
            raise BadInput("a pod cannot have `mounts`; copy them in with `files`, or put them in the image")
        self._image = self._plan.image_for(self.settings)

    async def start(self) -> None:
        began = time.monotonic()
        job = jobs.job(self._job, self._plan, self.settings, await self._forbidden())
        self._api = await self._held.enter_async_context(contextlib.aclosing(api.Api(self._plan.namespace)))
        self._held.push_async_callback(self._api.delete_job, self._job)
        await self._api.create_job(job)
        self._meanwhile(self._renew(began))
        try:
            await self._running(began)
            self._first = await self._api.connect(self._name, "attach", container=jobs.MAIN)
            self._is_attached = True
            for chore in (self._hold, self._listen, self._tick):
                self._meanwhile(chore())
            await self._settle(None)  # An entry point may take its time.
            if self.ended.done():
                raise self.ended.result()
        except EnvironmentFailure as error:
            raise EnvironmentFailure(f"cannot start a pod from {self._image}: {error}") from None

    async def open(self, script: str, user: str | None) -> Channel:
        if user not in self._switches:
            self._switches[user] = await self._switch_to(str(user))
        # The kubelet measures the disk only now and then, so no single file may pass the limit meanwhile.
        limits = f"ulimit -c 0; ulimit -f {self.settings.disk_mb * MB // _BLOCK_BYTES}"
        command = ["sh", "-c", f'{limits}; {self._switches[user] or "exec"} sh -c "$0"', script]
        try:
            streams = await self._api.connect(self._name, "exec", container=jobs.MAIN, command=command)
        except EnvironmentFailure as error:
            try:
                await self._settle(_ANSWER_SECONDS)
            finally:  # `Shell` may give up first, and would blame the agent.
                self.end(error)
            raise ConnectionError from None
        relaying = self._meanwhile(self._relay(streams))

        def close() -> None:
            relaying.cancel()

        return Channel(streams.reader, streams.write, close)

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await self._held.aclose()

    async def _forbidden(self) -> list[tuple[str, int]]:
        """The runner is among them since it is certainly up, so that no other outage can pass for a closed way."""
        servers = [(str(url.host), url.port or _NATS_PORT) for url in map(URL, self._plan.nats)]
        found = set() if self.settings.network else {api.address()}
        for host, port in [(socket.gethostname(), self._plan.runners_port), *servers]:
            try:
                answers = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            except OSError as error:
                if (host, port) in servers:  # The name of NATS leads nowhere while that restarts.
                    continue
                raise EnvironmentFailure(f"the runner cannot find its own address: {error}") from None
            found |= {(str(answer[4][0]), port) for answer in answers}
        return sorted(found)

    async def _running(self, began: float) -> None:
        clear, events = began, list[api.Object]()
        while not ((pod := await self._pod()) and status.is_running(pod)):
            if pod or self._name:
                status.require_cut_off(pod or {}, self.settings)
                if why := status.ending(pod, self.settings):
                    raise why
            if (waited := (now := time.monotonic()) - began) > 5:
                about = f"involvedObject.name={self._name or self._job}"
                events = await self._api.listed("events", fieldSelector=about)
            if not (obstacle := status.obstacle(pod, events)):
                clear = now
            elif now - clear > _OBSTACLE_SECONDS:
                raise EnvironmentFailure(obstacle)
            pause = min(2, 0.2 + waited / 20)
            # Just before `Sandbox` would give up, since that cannot say why.
            if waited + 2 * pause > self.settings.build_seconds:
                raise EnvironmentFailure(f"its build_seconds are over: {obstacle or status.latest(events)}")
            await asyncio.sleep(pause)

    async def _pod(self) -> api.Object | None:
        for pod in await self._api.listed("pods", labelSelector=f"{jobs.LABEL}={self._job}"):
            self._name = self._name or pod["metadata"]["name"]
            if pod["metadata"]["name"] == self._name:
                return pod
        return None

    async def _switch_to(self, user: str) -> str:
        """What to put before a command. Kubernetes runs each as the container's user, and only root can be another."""
        name, group = map(shlex.quote, user.partition(":")[::2])
        groups = f"{group} --clear-groups" if ":" in user else f'"$(id -g {name})" --init-groups'
        switch = f'HOME="$(getent passwd {name} | cut -d: -f6)" exec setpriv --reuid={name} --regid={groups}'
        whole = shlex.quote(user)
        is_so = f'[ "$(id -u)" = {whole} ] || [ "$(id -un 2>/dev/null)" = {whole} ]'
        channel = await self.open(f"if {is_so}; then echo same; else {switch} echo other; fi", None)
        with contextlib.closing(channel):
            said = (await channel.reader.readline()).decode(errors="replace").strip()
        if said in ("same", "other"):
            return switch if said == "other" else ""
        self.end(
            EnvironmentFailure(
                f"a pod can run a command as the user {one_line(user, 60)} only if {self._image} starts as root, "
                f"and has that user and util-linux's setpriv: {one_line(said, 200)}"
            )
        )
        raise ConnectionError

    async def _relay(self, streams: api.Streams) -> None:
        """If a command was cut short, its output ends only once it is known whether the sandbox has, and why."""
        try:
            result = await streams.relay()
            if not result or result.get("status") != "Success":
                await self._settle(_ANSWER_SECONDS)
            if not result:
                self.end(EnvironmentFailure("the connection to a command in the sandbox's pod broke"))
            elif result.get("reason") == "InternalError":
                streams.reader.feed_data(f"{result.get('message')}\n".encode())
        finally:
            streams.reader.feed_eof()

    async def _settle(self, seconds: float | None) -> None:
        """Until the first process has answered, and so has told its news, or the sandbox has `ended`."""
        self._questions[word := secrets.token_hex(8)] = answer = asyncio.Future[None]()
        with contextlib.suppress(ConnectionError):
            await self._first.write(f"{word}\n".encode())
        ends: list[asyncio.Future[Any]] = [answer, self.ended]
        await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        self._questions.pop(word, None)
        if not self._is_attached:
            await asyncio.wait([self.ended])

    async def _tick(self) -> None:
        with contextlib.suppress(ConnectionError):
            while not self.ended.done():
                await self._first.write(b"\n")
                await asyncio.sleep(_TICK_SECONDS)

    async def _listen(self) -> None:
        """What the image's entry point has started may write here too."""
        rest = b""
        while data := await self._first.reader.read(2**16):
            *lines, rest = (rest[-100:] + data).split(b"\n")
            for word in (line.decode(errors="replace").rpartition(jobs.SAYS)[2] for line in lines):
                if answer := self._questions.pop(word, None):
                    answer.set_result(None)
                self._is_first &= word != jobs.NOT_FIRST
            if any(line.endswith(f"{jobs.SAYS}{jobs.KILLED}".encode()) for line in lines):
                self.killed_all(f"numbered more than {self.settings.processes:,}, with their threads")
            await asyncio.sleep(0.01)

    async def _hold(self) -> None:
        await self._first.relay()
        self._is_attached = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_VERDICT_SECONDS):
                while not self.ended.done():
                    await self._look()
                    await asyncio.sleep(0.25)
        self.end(EnvironmentFailure("the connection to the sandbox's pod broke"))

    async def _renew(self, began: float) -> None:
        while True:
            await asyncio.sleep(jobs.LEASE_SECONDS / 4)
            if self._is_attached:  # The connection to a lost node only falls silent.
                await self._look()
            deadline = round(time.monotonic() - began) + jobs.LEASE_SECONDS
            with contextlib.suppress(EnvironmentFailure):
                await self._api.change_job(self._job, {"activeDeadlineSeconds": deadline})

    async def _look(self) -> None:
        with contextlib.suppress(EnvironmentFailure):
            if why := status.ending(await self._pod(), self.settings, is_first=self._is_first):
                self.end(why)

    def _meanwhile(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)
        return task
