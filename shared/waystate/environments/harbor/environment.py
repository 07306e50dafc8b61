"""`--env harbor`."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from waystate.calls import arguments_of, as_json, call_of
from waystate.environments import relaying
from waystate.environments.datasets import digests
from waystate.environments.harbor import folders, verifying
from waystate.environments.harbor.config import Healthcheck, Place, resolved
from waystate.environments.harbor.folders import Folder
from waystate.environments.interface import Setup
from waystate.environments.sandbox.environment import SandboxEnvironment
from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.tools import environment as tools
from waystate.environments.tools import tasks
from waystate.environments.tools.score import Score
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, Missing, one_line
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.training_pb2 import SurveyResponse
from waystate.v1.world_pb2 import Observation


class Harbor(SandboxEnvironment):
    instructions = (
        "You have a shell on a Linux machine. Do the task there, with your tools. "
        "Reply without a call only when you have finished, since the machine is then checked."
    )
    horizon = 100
    sandbox_options = {"entrypoint": True, "disk_mb": 10240, "processes": 2048}  # noqa: RUF012
    expert_recovers = False
    _preloaded = (__name__,)

    def __init__(self, setup: Setup) -> None:
        Setup(options=setup.options).check(options=["sandbox", *tools.Options.model_fields])
        super().__init__(setup)

    async def start(self, task: dict[str, Any]) -> None:
        folder, sandbox = self._folder, self.sandbox
        self._had_tests = await _settle(sandbox, folder.config.environment, folder.loose_files)
        if check := folder.config.environment.healthcheck:
            await _until_healthy(sandbox, check)
        sandbox.user = folder.config.agent.user

    def expert(self) -> str:
        """The solution is put in the sandbox only by this very call, which no other agent can know."""
        if not (self._folder.path / "solution" / "solve.sh").is_file():
            raise Missing(f"{self._folder.path} has no solution/solve.sh, so there is no expert agent")
        return "Done." if len(self.transcript) > 1 else as_json([call_of("bash", self._solving)])

    async def call_tools(self, calls: Sequence[ToolCall]) -> Observation:
        if any(arguments_of(call) == self._solving for call in calls):
            await verifying.put(self.sandbox, self._folder.path / "solution", "/solution")
            self.sandbox.variables |= {
                "DEBIAN_FRONTEND": "noninteractive",
                **resolved(self._folder.config.solution.env),
            }
        return await super().call_tools(calls)

    async def score(self, answer: str) -> Score:
        folder, config, sandbox = self._folder, self._folder.config, self.sandbox
        sandbox.user, sandbox.variables = None, self._variables | resolved(config.environment.env)
        if not config.verifier.is_separate:
            await verifying.put(sandbox, folder.path / "tests", "/tests", is_emptied=not self._had_tests)
            return await verifying.verdict(sandbox, config, is_shared=True)
        options, has_tests = folder.verifiers_sandbox()
        async with self._sandbox_of(options) as other:
            await _settle(other, config.verifiers_place, None if has_tests else folder.loose_files)
            await verifying.carry_over(config, sandbox, other)
            if has_tests:
                await other.run("chmod a+x /tests/test.sh", user=verifying.ROOT)
            else:
                await verifying.put(other, folder.path / "tests", "/tests")
            return await verifying.verdict(other, config, is_shared=False)

    @property
    def _solving(self) -> dict[str, str]:
        return {"command": f"/solution/solve.sh # {self._digest[-16:]}"}

    def _read_task_rows(self, setup: Setup, check: tasks.Check, claim: tasks.Claim) -> Iterator[tasks.Row]:
        return folders.rows(setup, check, claim)

    async def _prepare_task_row(self, row: tasks.Row) -> None:
        self._folder: Folder = row.fields["folder"]
        if lacking := self._folder.lacking():
            raise EnvironmentFailure(f"the task {row.id} needs {' and '.join(lacking)}, which waystate lacks")
        self._digest = await digests.sha256(self._folder.path)
        await super()._prepare_task_row(row)
        self._variables = dict(self.sandbox.variables)

    def _tasks_options(self, row: tasks.Row) -> object:
        folder: Folder = row.fields["folder"]
        return {"image": "none"} if folder.lacking() else folder.agents_sandbox()

    async def _with_files(self, digest: str) -> str:
        return self._digest[:16]

    def _tasks_folder(self, row: tasks.Row) -> Path:
        folder: Folder = row.fields["folder"]
        return folder.path

    async def _surveyed(self) -> SurveyResponse:
        every: dict[str, Folder] = {row.id: row.fields["folder"] for row in self._every_task()}
        if "network" not in (self.setup.options.get("sandbox") or {}):
            for name in (name for name, folder in every.items() if folder.fetches_unasked()):
                raise BadInput(
                    f"the task {name} downloads something, and does not say whether it needs a network. Harbor would "
                    "give it one, and waystate does only when asked; set env_options.sandbox.network to true or false"
                )
        for config in (folder.config for folder in every.values() if not folder.lacking()):
            for part in (config.environment, config.verifiers_place, config.verifier):
                resolved(part.env)  # Before a model is paid for work that cannot be scored.
        found = await super()._surveyed()
        if left_out := [name for name, folder in every.items() if folder.lacking()]:
            needs = " and ".join(every[left_out[0]].lacking())
            found.warnings.append(
                f"{len(left_out):,} of the tasks cannot be played, and are left unscored; {left_out[0]} needs {needs}"
            )
        return found


async def _settle(sandbox: Sandbox, place: Place, loose_files: Path | None) -> bool:
    """Make it as a task expects to find it, and say whether its image has /tests."""
    sandbox.variables |= resolved(place.env)
    try:
        if loose_files:
            await sandbox.copy(loose_files, ".", user=verifying.ROOT)
        # A folder of the image's own could not be moved aside later.
        looking = (
            f"rm -rf /logs/verifier 2>/dev/null; {verifying.FOLDERS} && if [ -e /tests ]; then echo found; fi"
        )
        return (await sandbox.output_of(looking, user=verifying.ROOT)).endswith(b"found\n")
    except (OSError, EnvironmentCrash) as error:
        raise EnvironmentFailure(f"cannot prepare the task's container: {error}") from None


async def _until_healthy(sandbox: Sandbox, check: Healthcheck) -> None:
    failures, counted_from = 0, time.monotonic() + check.start_period_sec
    while (ran := await sandbox.run(check.command, seconds=check.timeout_sec)).status:
        if (failures := failures + (time.monotonic() >= counted_from)) >= check.retries:
            raise EnvironmentFailure(f"the task's health check has failed: {one_line(ran.output)}")
        await relaying.ask(
            relaying.MoreTime(pause := check.interval_sec if failures else check.start_interval_sec)
        )
        await asyncio.sleep(pause)
