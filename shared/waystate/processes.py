"""Starting services as child processes, and being sure that they end."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from waystate.errors import BadInput, WaystateError, one_line
from waystate.journal.files import writing

READY = "ready "
"""How a service begins the one line that it prints on standard output. Its address and that of its metrics follow."""

_START_SECONDS = 3600  # The first start downloads a model.
_STOP_SECONDS = 5


def python_environment() -> dict[str, str]:
    """An environment in which a child Python finds the same packages and plug-ins as this one."""
    added = [path for path in sys.path[not sys.flags.safe_path :] if path]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(added)}


async def spawn(arguments: Sequence[str], log: Path, *, tied: bool) -> asyncio.subprocess.Process:
    """Start `waystate serve ARGUMENTS`. A tied service ends when this process does, however that happens."""
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        file = log.open("wb")
    with file:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "waystate", "serve", *arguments, *(["--tied"] if tied else [])),
            stdin=asyncio.subprocess.PIPE if tied else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=file,
            env=python_environment() | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"},
            start_new_session=True,
        )


async def ready(name: str, process: asyncio.subprocess.Process, log: Path) -> list[str]:
    """The two addresses of a spawned service once it serves, or the error that it ended with."""
    assert process.stdout
    try:
        async with asyncio.timeout(_START_SECONDS):
            async for line in process.stdout:
                if (text := line.decode(errors="replace")).startswith(READY):
                    return text.removeprefix(READY).split()
            status = await process.wait()
    except TimeoutError:
        raise WaystateError(f"the {name} service did not start in an hour; see {log}") from None
    last = (log.read_text(errors="replace").strip().splitlines() or [""])[-1]
    if last.startswith("error: "):
        raise (BadInput if status == BadInput.exit_status else WaystateError)(last.removeprefix("error: "))
    raise WaystateError(f"the {name} service ended with status {status} ({one_line(last, 120)}); see {log}")


@contextlib.asynccontextmanager
async def tied_service(arguments: Sequence[str], log: Path) -> AsyncIterator[str]:
    process = await spawn(arguments, log, tied=True)
    try:
        yield (await ready(arguments[0], process, log))[0]
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()  # It holds no state, and its only client is done.
        await asyncio.wait_for(process.wait(), _STOP_SECONDS)
