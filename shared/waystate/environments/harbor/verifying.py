"""Running a task's tests, once its agent has finished."""

import asyncio
import contextlib
import json
import posixpath
import secrets
import shlex
import statistics
import time
from pathlib import Path, PurePosixPath

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from waystate.environments.harbor.config import Artifact, Config, resolved
from waystate.environments.sandbox import archives
from waystate.environments.sandbox.commands import TIMED_OUT
from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.sandbox.settings import MB
from waystate.environments.tools.score import Score
from waystate.errors import EnvironmentCrash, EnvironmentFailure, one_line

ROOT = "0"
FOLDERS = "mkdir -p /logs/agent /logs/artifacts /logs/verifier && chmod 777 /logs/agent /logs/artifacts /logs/verifier"

_REWARDS = TypeAdapter[dict[str, float] | float](dict[str, FiniteFloat] | FiniteFloat)
_SHOWN_CHARS = 4000
_MOST_CARRIED = 512 * MB
_BAIT = (
    "cd /logs/verifier && rm -f reward.* && echo 0 >reward.txt && sleep 0.5 && "
    '{ [ "$(cat reward.*)" = 0 ] || echo changed; } && rm -f reward.*'
)
"""It prints `changed` if a process in the background changes the reward."""
_READING = (
    "cd /logs/verifier; for f in reward.json reward.txt; do [ ! -e $f ] || { echo $f; exec cat $f; }; done"
)
_FORGED = Score(0, explanation="A process that the agent left running wrote the reward.")


async def put(sandbox: Sandbox, folder: Path, place: str, *, is_emptied: bool = False) -> None:
    archive = await asyncio.to_thread(archives.of_host, folder, "", sandbox.settings.disk_mb * MB)
    opening = "{ chmod -R a+rX . || :; } && chmod a+x ./*.sh"  # A file of the agent's may vanish meanwhile.
    script = f"mkdir -p {place} && cd {place} && tar -x --no-same-owner -f - && {opening}"
    await sandbox.output_of(f"{_removing(place)} && " * is_emptied + script, archive, user=ROOT)


async def carry_over(config: Config, source: Sandbox, target: Sandbox) -> None:
    """The artifacts, in place of what is at the same paths. One that the agent has not made is left out."""
    for artifact in (Artifact(source="/logs/artifacts"), *config.artifacts):
        path = PurePosixPath(posixpath.normpath(posixpath.join(source.workdir, artifact.source)))
        folder, name = shlex.quote(str(path.parent)), shlex.quote(path.name)
        skipped = shlex.join(f"--exclude={pattern}" for pattern in artifact.exclude)
        # A status of 1 says that a server wrote to its log meanwhile.
        packing = f"cd {folder} && [ -e {name} ] || exit 0; tar -cf - {skipped} -- {name}; [ $? -le 1 ]"
        if archive := await source.output_of(f"exec 2>/dev/null; {packing}", most=_MOST_CARRIED, user=ROOT):
            # A link could lead the tests to their own expected output.
            archive = await asyncio.to_thread(archives.only, path.name, archive)
            unpacking = f"mkdir -p {folder} && cd {folder} && {{ rm -rf -- {name} 2>/dev/null; tar -xf -; }}"
            await target.output_of(unpacking, archive, user=ROOT)


async def verdict(sandbox: Sandbox, config: Config, *, is_shared: bool) -> Score:
    """The tests are in place. If the sandbox `is_shared`, what the agent started is still running, as they may need."""
    clearing = f"{_removing('/logs/verifier')} && {FOLDERS}" + f" && {_BAIT}" * is_shared
    if await _is_changed(sandbox, clearing):
        return _FORGED
    settings = config.verifier
    began = time.monotonic()
    ran = await sandbox.run(
        "/tests/test.sh", seconds=settings.timeout_sec, variables=resolved(settings.env), user=settings.user
    )
    said = ran.output[-_SHOWN_CHARS:].strip()
    if ran.status == TIMED_OUT and time.monotonic() - began >= settings.timeout_sec:
        return Score(0, explanation=said)  # As in Harbor, a reward that they wrote on the way does not count.
    rewards = await _rewards(sandbox, said)
    if is_shared and any(rewards.values()) and await _is_changed(sandbox, _BAIT):
        return _FORGED
    value = rewards.pop("reward") if "reward" in rewards else statistics.fmean(rewards.values())
    if not 0 <= value <= 1:
        raise EnvironmentFailure(f"the tests gave the reward {value:g}, and a score must be from 0 to 1")
    return Score(value, metrics=rewards, explanation=said)


def _removing(folder: str) -> str:
    """It is moved aside first, since `rm` fails on a folder in which the agent's processes are still making files."""
    aside = f"{folder}.{secrets.token_hex(8)}"
    return (
        f"if mv {folder} {aside} 2>/dev/null; then rm -rf {aside} 2>/dev/null || :; else rm -rf {folder}; fi"
    )


async def _is_changed(sandbox: Sandbox, script: str) -> bool:
    return b"changed" in await sandbox.output_of(script, user=ROOT)


async def _rewards(sandbox: Sandbox, said: str) -> dict[str, float]:
    name, _, text = (await sandbox.output_of(_READING, user=ROOT)).decode(errors="replace").partition("\n")
    if not name:
        raise EnvironmentCrash(f"the tests wrote no reward; their output ends: {one_line(said[-400:])}")
    with contextlib.suppress(ValidationError, ValueError):
        if (found := _REWARDS.validate_python(json.loads(text) if "json" in name else float(text))) != {}:
            return found if isinstance(found, dict) else {"reward": found}
    raise EnvironmentCrash(f"the tests wrote {one_line(text, 80)!r} to {name}, which gives no reward")
