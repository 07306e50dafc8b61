"""`waystate up`. The model takes longest, so it starts right after NATS, and the rest get ready while it loads."""

import asyncio
import contextlib
import fcntl
import os
import re
import subprocess
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from yarl import URL

from waystate.bus import discovery, storage
from waystate.bus.access import DEFAULT_PORT, LOCAL_HOST
from waystate.bus.connection import connect
from waystate.errors import BadInput, Unavailable, WaystateError, one_line
from waystate.local.stack import (
    DRAIN_SECONDS,
    INSTALL_NATS,
    Stack,
    current,
    nats_server,
    record,
    save,
    stop,
    write_private,
)
from waystate.model.client import ModelClient
from waystate.rpc import OPERATORS
from waystate.serving.service import require_free, spare_port
from waystate.spec import DEFAULT_MODEL
from waystate.spec.checking import checked
from waystate.spec.sections import ModelSpec
from waystate.system import disk, processes, resources, tokens
from waystate.system.home import OTHERS, home, make_private, owner_only, writing

_SETTINGS = re.compile(
    r"WAYSTATE_(?!HOME$|SERVER$|TRACEBACK$)\w+|OPENAI_(API_KEY|BASE_URL)|HF_TOKEN|OTEL_\w+|CUDA_VISIBLE_DEVICES"
)
"""The variables that services read as they start."""
_NATS_START_SECONDS = 60
_GREETING_SECONDS = 30
"""For a client to give the token. NATS allows 2, which a dozen services that start at once can miss."""


async def start(
    *,
    port: int | None,
    model: str | None,
    base_url: str | None,
    no_model: bool,
    data_root: Path | None,
    say: Callable[[str], None],
) -> Stack:
    settings = checked(ModelSpec, {"name": model, "base_url": base_url}, "model.")
    if no_model and (model or base_url):
        raise BadInput("--no-model contradicts --model and --base-url; give one or the other")
    with _lock():
        if stack := current():
            agreeing = {
                "--model": model in (None, stack.model),
                "--base-url": settings.base_url in (None, stack.base_url),
                "--no-model": not (no_model and stack.base_url),
                "--port": not port or stack.server.endswith(f":{port}"),
            }
            _require_unchanged(stack, [flag for flag, same in agreeing.items() if not same], data_root, say)
            return stack
        if not (program := nats_server()):
            raise BadInput(f"there is no nats-server on PATH; {INSTALL_NATS}")
        require_free(LOCAL_HOST, port := DEFAULT_PORT if port is None else port)
        stack = Stack(server=f"nats://{LOCAL_HOST}:{port or spare_port()}", base_url=settings.base_url)
        if base_url:
            async with contextlib.aclosing(ModelClient(base_url)) as client:
                await client.check(settings, named=bool(model))
            stack.model = model
        elif not no_model:
            stack.model = model or DEFAULT_MODEL
        try:
            await _start_all(stack, _launch_nats(stack, program), (data_root or Path()).absolute(), say)
        except BaseException:
            stop()
            raise
        return stack


def _require_unchanged(
    stack: Stack, changed: list[str], data_root: Path | None, say: Callable[[str], None]
) -> None:
    """The runner itself is asked what it was started with, so that no file need hold a token or a key."""
    runner = stack.processes["runner"].find() if "runner" in stack.processes else None
    if not runner or not all(process.find() for process in stack.processes.values()):
        raise BadInput(
            "waystate is already up, but some of its processes have ended; run `waystate down` first"
        )
    theirs = runner.environ()
    root = next((flag.partition("=")[2] for flag in runner.cmdline() if flag.startswith("--data-root=")), "")
    changed += ["--data-root"] if data_root and data_root.resolve() != Path(root).resolve() else []
    changed += [n for n, value in os.environ.items() if _SETTINGS.fullmatch(n) and value != theirs.get(n, "")]
    if changed:
        raise BadInput(
            f"waystate is already up, with another {' and '.join(changed)}; run `waystate down` first"
        )
    say(f"waystate is already up, and its --data-root is {root}")


async def _start_all(
    stack: Stack, nats: subprocess.Popen[bytes], data_root: Path, say: Callable[[str], None]
) -> None:
    given = {"data-root": data_root, "base-url": stack.base_url, "model": stack.model}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value]
    names = [
        *OPERATORS,
        "runner",
        "gateway",
        "console",
        "coordinator",
        "learner",
        *(["courier"] if stack.base_url else []),
    ]
    # While the model loads, the others import their code on the cores that it leaves free.
    cores = asyncio.Semaphore(max(1, resources.cores() - 1))

    async def start_model() -> str:
        say(f"starting a server for {stack.model}")
        stack.base_url = await _start_service(stack, "model", f"--model={stack.model}", say=say)
        for _ in names:
            cores.release()
        return stack.base_url

    async def beside(model: asyncio.Task[str], name: str) -> None:
        async def once_imported() -> str:
            cores.release()
            return await model

        await cores.acquire()
        await _start_service(stack, name, *flags, model_url=once_imported)

    await _await_nats(stack, nats)  # The model's courier needs it too.
    try:
        async with asyncio.TaskGroup() as starts:
            model = starts.create_task(start_model()) if stack.model and not stack.base_url else None
            for name in names:
                starts.create_task(beside(model, name) if model else _start_service(stack, name, *flags))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _launch_nats(stack: Stack, program: str) -> subprocess.Popen[bytes]:
    port, log = stack.server.rpartition(":")[2], _log("nats")
    with writing(config := home() / "nats.conf"):
        make_private(store := home() / "nats")
        disk.sync(home())
        stack.store_limit = storage.limit_for(store)
        write_private(
            config,
            f"authorization {{ token: $TOKEN, timeout: {_GREETING_SECONDS} }}\n"
            f"jetstream {{ max_file_store: {stack.store_limit} }}\n",
        )
    command = [program, "-a", LOCAL_HOST, "-p", port, "-sd", str(store), "-c", str(config)]
    with tokens.published(
        f"{LOCAL_HOST}:{port}", token := tokens.Token(tokens.new_secret(), str(store))
    ) as held:
        # nats-server parses a variable's value as it does its own file, hence the quotes.
        process = processes.launch(
            command, log, {"TOKEN": f'"{token.secret}"'}, umask=OTHERS, pass_fds=[held]
        )
    record(stack, "nats", process).address = stack.server
    return process


async def _await_nats(stack: Stack, process: subprocess.Popen[bytes]) -> None:
    log = _log("nats")
    for _ in range(20 * _NATS_START_SECONDS):
        await asyncio.sleep(0.05)
        if process.poll() is not None:
            break
        with contextlib.suppress(Unavailable):
            async with connect(stack.server, "up") as bus:
                await discovery.forget(bus)  # The last stack may have had other services.
                return
    raise WaystateError(f"nats-server did not start ({one_line(processes.last_line(log), 120)}); see {log}")


async def _start_service(
    stack: Stack,
    name: str,
    *flags: str,
    say: Callable[[str], None] = lambda _: None,
    model_url: Callable[[], Awaitable[str]] | None = None,
) -> str:
    limit = {storage.LIMIT_VARIABLE: os.environ.get(storage.LIMIT_VARIABLE) or str(stack.store_limit)}
    arguments = [name, f"--server={stack.server}", *flags, f"--drain={DRAIN_SECONDS}"]
    process = processes.spawn(arguments, _log(name), tied=False, asks=bool(model_url), **limit)
    entry = record(stack, name, process)
    entry.address, entry.metrics = await processes.ready(name, process, _log(name), say, model_url)
    if name == "console":  # `status` shows the addresses, and ends up in logs and bug reports.
        stack.console, entry.address = entry.address, str(URL(entry.address).origin())
    save(stack)
    return entry.address


@contextlib.contextmanager
def _lock() -> Iterator[None]:
    with writing(home()):
        make_private(_log("nats").parent)
        file = open(home() / "stack.lock", "w", opener=owner_only)  # noqa: SIM115
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another `waystate up` is starting in {home()}; wait for it") from None
        yield


def _log(name: str) -> Path:
    return home() / "logs" / f"{name}.log"
