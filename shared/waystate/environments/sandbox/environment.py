"""A tool environment in which each episode has a sandbox of its own."""

import contextlib
import re
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, ClassVar, Literal

from waystate.environments.datasets import digests
from waystate.environments.interface import Setup
from waystate.environments.sandbox import agents, choosing, settings
from waystate.environments.sandbox.sandbox import Sandbox, apart, meanwhile
from waystate.environments.sandbox.settings import Layer, Settings
from waystate.environments.sandbox.snapshots import Snapshots
from waystate.environments.tools import results, tasks
from waystate.environments.tools.environment import ToolEnvironment
from waystate.environments.tools.functions import marked_methods, tool
from waystate.errors import BadInput, EnvironmentFailure, ReplayMismatch
from waystate.spec import own_agents
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.training_pb2 import SurveyResponse
from waystate.v1.world_pb2 import Observation, Task

_STATUS = re.compile(r"\[Exit status \d+\]\Z")


class SandboxEnvironment(ToolEnvironment):
    """The model has a shell in `self.sandbox`, which `start` can prepare and `score` can examine."""

    sandbox: Sandbox
    sandbox_options: ClassVar[Mapping[str, Any]] = {}
    """A task's `sandbox` field overrides these, and `env_options.sandbox` overrides both."""
    replay: ClassVar[Literal["exact", "score", "never"]] = "score"
    horizon = 50
    _preloaded = (__name__,)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [mark for name, mark in marked_methods(cls) if not hasattr(SandboxEnvironment, name)]
        # Such a tool runs on the host, where it may do what cannot be repeated.
        if not _declares_replay(cls) and (cls.tools or not all(mark.read_only for mark in own)):
            cls.replay = _Assumed("never")  # type: ignore[assignment]

    def __init__(self, setup: Setup) -> None:
        self.__setup = setup
        self.__open: Sandbox | None = None
        self.__agent: list[str] = []
        self.__running: futures.Future[agents.Ending] | None = None
        super().__init__(setup)

    @tool
    async def bash(self, command: str) -> str:
        """Run a command, and return its output. Each call has a new shell, which starts in the working folder."""
        output, status = await self.sandbox.run(command)
        if status:
            return f"{output.removesuffix(chr(10))}\n[Exit status {status}]".lstrip("\n")
        return output or "[No output]"

    @tool(read_only=True)
    async def read_file(self, path: str) -> str:
        """Return the text of a file."""
        return await self.sandbox.read(path)

    @tool
    async def write_file(self, path: str, text: str) -> str:
        """Create a file with this text, or replace all of its text."""
        await self.sandbox.write(path, text)
        return f"Wrote {path}."

    def fresh_sandbox(self) -> contextlib.AbstractAsyncContextManager[Sandbox]:
        """Another like the episode's, which neither `start` nor the agent has touched."""
        return self._sandbox_of(self._tasks_options(self.__row))

    async def reset(self, seed: int) -> tuple[Task, Observation]:
        await self.release()
        task, first = await super().reset(seed)
        task.digest = await self._with_files(task.digest)
        task.reaches_out = self.sandbox.settings.network and not _declares_replay(type(self))
        self.__snapshots = (
            Snapshots(self.sandbox) if type(self).replay != "never" and not task.reaches_out else None
        )
        if self.__snapshots:
            await self.__snapshots.begin()
        return task, first

    async def call_tools(self, calls: Sequence[ToolCall]) -> Observation:
        seen = await super().call_tools(calls)
        if self.__snapshots:
            seen.snapshot = await self.__snapshots.take()
        return seen

    async def release(self) -> None:
        if running := self.__running:
            self.__running = None
            running.cancel()
        if sandbox := self.__open:
            self.__open = None
            await sandbox.aclose()

    async def close(self) -> None:
        await self.release()

    async def _prepare_task_row(self, row: tasks.Row) -> None:
        self.__row, chosen = row, self.__settings(row)
        if self.__agent and self.__may_bring(self.__agent):
            self.__words, chosen = agents.provided(self.__agent, chosen)
        else:
            self.__words = self.__agent
        self.__agent = []
        self.sandbox = self.__open = await Sandbox.start(chosen)

    async def _restore_step(self, was: Observation, now: Observation) -> None:
        """In a replay, after a step of calls."""
        if _statuses(was) != _statuses(now):  # What it did outside the working folder cannot be put back.
            raise ReplayMismatch("a command ended with another status when it ran again")
        kept, snapshots = was.snapshot, self.__snapshots
        if kept and snapshots and (kept == now.snapshot or await snapshots.restore(kept)):
            return
        if not results.agree(was, now):
            raise ReplayMismatch(
                "a command printed something else when it ran again, and its files cannot be put back"
            )

    def _expect_agent(self, command: str) -> None:
        """It is to run in the sandbox of the next episode."""
        self.__agent = own_agents.words(command)

    def _start_agent(self, launch: agents.Launch) -> None:
        self.__running = meanwhile(
            agents.run(self.sandbox, self.__words, launch, is_first=not self.__running)
        )

    def _agents_ending(self) -> agents.Ending | None:
        assert self.__running
        try:
            return self.__running.result() if self.__running.done() else None
        except BadInput as error:
            layers = self.__layers(self.__row)
            if (own := settings.layered(self.__setup, layers[1])).image or own.build:
                raise EnvironmentFailure(str(error)) from None  # Other tasks' images may have what it needs.
            raise

    async def _surveyed(self) -> SurveyResponse:
        """A run is refused before its model is loaded."""
        for wanted in self.__kinds():
            # Only a start shows whether the system allows it.
            if choosing.kinds_for(wanted) == ["bubblewrap"]:
                await (await Sandbox.start(wanted)).aclose()
            else:
                await apart(choosing.usable(wanted))
        return await super()._surveyed()

    def _check_task_row(self, row: tasks.Row) -> str:
        self.__settings(row)
        return super()._check_task_row(row)

    def _tasks_options(self, row: tasks.Row) -> object:
        return next((value for name, value in row.fields.items() if name.lower() == "sandbox" and value), {})

    async def _with_files(self, digest: str) -> str:
        """A task is another once the files that it starts from have changed."""
        own = settings.layered(self.__setup, *self.__layers(self.__row)[:-1])
        brought = [await digests.sha256(Path(path)) for path in (*own.files.values(), own.build) if path]
        return digests.of_value([digest, *brought]) if brought else digest

    def _tasks_folder(self, row: tasks.Row) -> Path:
        return tasks.path_of(self.__setup).absolute().parent

    @contextlib.asynccontextmanager
    async def _sandbox_of(self, options: object) -> AsyncIterator[Sandbox]:
        async with contextlib.aclosing(await Sandbox.start(self.__settings(self.__row, options))) as sandbox:
            yield sandbox

    def __settings(self, row: tasks.Row, options: object = None) -> Settings:
        return settings.layered(self.__setup, *self.__layers(row, options))

    def __layers(self, row: tasks.Row, options: object = None) -> tuple[Layer, Layer, Layer]:
        """The class's, the task's and the run's. `options` take the place of the task's."""
        setup, folder = self.__setup, self._tasks_folder(row)
        return (
            Layer(type(self).sandbox_options, folder, "sandbox_options"),
            Layer(options or self._tasks_options(row), folder, "sandbox", row.place),
            Layer(setup.options.get("sandbox"), Path(setup.data_root or ""), "env_options.sandbox"),
        )

    def __kinds(self) -> list[Settings]:
        every = map(self.__settings, self._every_task())
        return list({(each.kind, bool(each.image), bool(each.build)): each for each in every}.values())

    def __may_bring(self, words: list[str]) -> bool:
        """On a service, a command can have the host's files only if the owner has listed it."""
        allowed = self.__setup.allowed_commands
        return allowed is None or words in map(shlex.split, allowed)


def _statuses(seen: Observation) -> list[list[str]]:
    return [_STATUS.findall(result[-40:]) for result in seen.results]


class _Assumed(str):
    """A value of `replay` that the class did not declare."""


def _declares_replay(kind: type[SandboxEnvironment]) -> bool:
    own = (base for base in kind.__mro__ if base not in SandboxEnvironment.__mro__)
    return any(type(vars(base).get("replay")) is str for base in own)
