"""Running a task's tests, once its agent has finished."""

import contextlib
import json
import shlex
import statistics
from pathlib import Path

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from waystate.environments.harbor.config import Artifact, Config, resolved
from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.sandbox.settings import MB
from waystate.environments.tools.score import Score
from waystate.errors import EnvironmentCrash, one_line

ROOT = "0"
FOLDERS = "mkdir -p /logs/agent /logs/artifacts /logs/verifier && chmod 777 /logs/agent /logs/artifacts /logs/verifier"

_REWARDS = TypeAdapter[dict[str, float] | float](dict[str, FiniteFloat] | FiniteFloat)
_SHOWN_CHARS = 4000
_MOST_CARRIED = 512 * MB
_BAIT = (
    "cd /logs/verifier && rm -f reward.* && echo 0 >reward.txt && sleep 0.5 && "
    '[ "$(cat reward.*)" = 0 ]; found=$?; rm -f reward.*; exit $found'
)
"""It fails if something in the background changes the reward."""
_FORGED = Score(0, explanation="A process that the agent left running wrote the reward.")


async def put(sandbox: Sandbox, folder: Path, place: str) -> None:
    await sandbox.copy(folder, place, user=ROOT)
    await sandbox.output_of(f"chmod -R a+rX {place} && chmod -f a+x {place}/*.sh", user=ROOT)


async def carry_over(config: Config, source: Sandbox, target: Sandbox) -> None:
    """The artifacts, to the same paths. One that the agent has not made is left out."""
    for artifact in (Artifact(source="/logs/artifacts"), *config.artifacts):
        path = shlex.quote(str(Path(source.workdir, artifact.source)))
        skipped = shlex.join(f"--exclude={pattern}" for pattern in artifact.exclude)
        packing = f"[ ! -e {path} ] || tar -cf - {skipped} {path} 2>/dev/null"
        if archive := await source.output_of(packing, most=_MOST_CARRIED, user=ROOT):
            # The agent may have replaced tar, so nothing but the artifact is taken from what that gave.
            await target.output_of(f'p={path}; tar -xf - -C / "${{p#/}}"', archive, user=ROOT)


async def verdict(sandbox: Sandbox, config: Config, *, is_shared: bool) -> Score:
    """The tests are in place. If the sandbox `is_shared`, what the agent started is still running, as they may need."""
    await sandbox.output_of(f"rm -rf /logs/verifier && {FOLDERS}", user=ROOT)
    if is_shared and await _is_forged(sandbox):
        return _FORGED
    settings = config.verifier
    ran = await sandbox.run(
        "/tests/test.sh", seconds=settings.timeout_sec, variables=resolved(settings.env), user=settings.user
    )
    said = ran.output[-_SHOWN_CHARS:].strip()
    rewards = await _rewards(sandbox, said)
    if is_shared and any(rewards.values()) and await _is_forged(sandbox):
        return _FORGED
    value = rewards.pop("reward") if "reward" in rewards else statistics.fmean(rewards.values())
    return Score(value, metrics=rewards, explanation=said)


async def _is_forged(sandbox: Sandbox) -> bool:
    return bool((await sandbox.run(_BAIT, user=ROOT)).status)


async def _rewards(sandbox: Sandbox, said: str) -> dict[str, float]:
    for name in ("reward.json", "reward.txt"):
        with contextlib.suppress(FileNotFoundError):
            text = await sandbox.read(f"/logs/verifier/{name}")
            with contextlib.suppress(ValidationError, ValueError):
                if (
                    found := _REWARDS.validate_python(json.loads(text) if "json" in name else float(text))
                ) != {}:
                    return found if isinstance(found, dict) else {"reward": found}
            raise EnvironmentCrash(f"the tests wrote {one_line(text, 80)!r} to {name}, which gives no reward")
    raise EnvironmentCrash(f"the tests wrote no reward; their output ends: {one_line(said[-400:])}")
