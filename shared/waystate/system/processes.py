"""Starting services as child processes, and being sure that they end."""

import asyncio
import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from waystate.errors import BadInput, WaystateError, one_line
from waystate.system.home import make_private, owner_only, writing

READY = "ready "
"""How a service begins the one line that it prints on standard output. Its address and that of its metrics follow."""

_ASKING = "asking for the model's URL"
_STARTING = "starting: "
_START_SECONDS = 3600  # The first start downloads a model.


def python_environment() -> dict[str, str]:
    """An environment in which a child Python finds the same packages and plug-ins as this one."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def launch(
    command: Sequence[str],
    log: Path,
    variables: Mapping[str, str] = {},
    *,
    piped: bool = False,
    umask: int = -1,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start a process in a session of its own, out of reach of the terminal's Ctrl-C."""
    with writing(log):
        make_private(log.parent)
        file = open(log, "wb", opener=owner_only)  # noqa: SIM115
    with file:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=file,
            env=python_environment()
            | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "WAYSTATE_SERVER": ""}
            | dict(variables),
            umask=umask,
            pass_fds=pass_fds,
            start_new_session=True,
        )


def spawn(
    arguments: Sequence[str], log: Path, *, tied: bool, asks: bool = False, **variables: str
) -> subprocess.Popen[bytes]:
    """Start `waystate serve ARGUMENTS`. A tied service ends when this process does, however that happens.

    One that `asks` imports its code, and then waits for `ready` to give it the model's URL.
    """
    flags = ["--tied"] * tied + ["--asks"] * asks
    command = [sys.executable, "-P", "-m", "waystate", "serve", *arguments, *flags]
    return launch(command, log, variables, piped=tied or asks)


def ask_model_url() -> str:
    print(_ASKING, flush=True)
    if not (url := sys.stdin.readline().strip()):
        raise WaystateError("`waystate up` ended before the model was ready")
    return url


def announcer() -> Callable[[str], None]:
    """For a service to say in its log how its start is going. Each text is said once."""
    return functools.cache(lambda text: print(f"{_STARTING}{text}", file=sys.stderr, flush=True))


async def _relay(log: Path, say: Callable[[str], None]) -> None:
    said = ""
    while True:
        await asyncio.sleep(0.5)
        if (line := last_line(log)).startswith(_STARTING) and line != said:
            say((said := line).removeprefix(_STARTING))


async def ready(
    name: str,
    process: subprocess.Popen[bytes],
    log: Path,
    say: Callable[[str], None] = lambda _: None,
    model_url: Callable[[], Awaitable[str]] | None = None,
) -> list[str]:
    """The two addresses of a spawned service once it serves, or the error that it ended with.

    `say` is given what the service announces meanwhile.
    """
    lines = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), process.stdout)
    relay = asyncio.create_task(_relay(log, say))
    try:
        async with asyncio.timeout(_START_SECONDS):
            async for line in lines:
                if (text := line.decode(errors="replace")).startswith(READY):
                    return text.removeprefix(READY).split()
                if model_url and process.stdin and text.strip() == _ASKING:
                    with contextlib.suppress(BrokenPipeError), process.stdin:
                        process.stdin.write(f"{await model_url()}\n".encode())
            status = await asyncio.to_thread(process.wait)
    except TimeoutError:
        raise WaystateError(f"the {name} service did not start in an hour; see {log}") from None
    finally:
        relay.cancel()
        pipe.close()
    last = last_line(log)
    if last.startswith("error: "):
        raise (BadInput if status == BadInput.exit_status else WaystateError)(last.removeprefix("error: "))
    raise WaystateError(f"the {name} service ended with status {status} ({one_line(last, 120)}); see {log}")


def last_line(log: Path) -> str:
    return (log.read_text(errors="replace").strip().splitlines() or [""])[-1]


@contextlib.asynccontextmanager
async def tied_service(
    arguments: Sequence[str], log: Path, say: Callable[[str], None] = lambda _: None
) -> AsyncIterator[str]:
    with spawn([*arguments, "--private"], log, tied=True) as process:
        try:
            yield (await ready(arguments[0], process, log, say))[0]
        finally:
            process.kill()  # It holds no state, and its only client is done.
