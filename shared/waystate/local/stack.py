"""The local stack: nats-server and every service, one background process each, on loopback."""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError
from yarl import URL

from waystate.bus import discovery, storage
from waystate.bus.access import DEFAULT_PORT, LOCAL_HOST
from waystate.bus.connection import connect
from waystate.errors import BadInput, Unavailable, WaystateError, one_line
from waystate.model import hub
from waystate.model.client import ModelClient
from waystate.rpc import OPERATORS
from waystate.serving.service import free_port
from waystate.spec import DEFAULT_MODEL
from waystate.spec.checking import checked
from waystate.spec.sections import ModelSpec
from waystate.system import disk, processes, tokens
from waystate.system.home import OTHERS, home, make_private, owner_only, writing

INSTALL_NATS = "install it with: apt install nats-server (or: brew install nats-server)"

_SETTINGS = re.compile(
    r"WAYSTATE_(?!HOME$|SERVER$|TRACEBACK$)\w+|OPENAI_(API_KEY|BASE_URL)|HF_TOKEN|OTEL_\w+|CUDA_VISIBLE_DEVICES"
)
"""The variables that services read as they start."""
_DRAIN_SECONDS = 2
_NATS_START_SECONDS = 60
_GREETING_SECONDS = 30
"""For a client to give the token. NATS allows 2, which a dozen services that start at once can miss."""


class Process(BaseModel):
    pid: int
    started: float
    """With the pid, this tells our process from a later one that has the same."""
    address: str = ""
    metrics: str = ""

    def find(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


class Stack(BaseModel):
    server: str
    """The NATS URL."""
    console: str = ""
    """The link that opens the console. Unlike the addresses, it may hold a secret."""
    model: str | None = None
    base_url: str | None = None
    store_limit: int = 0
    """In bytes."""
    processes: dict[str, Process] = {}


def nats_server() -> str | None:
    """Debian puts it in /usr/sbin, which is on no ordinary user's PATH."""
    return shutil.which("nats-server", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


def current() -> Stack | None:
    """The stack of this WAYSTATE_HOME, if any of it is running."""
    try:
        stack = Stack.model_validate_json(_state_file().read_bytes())
    except (OSError, ValidationError):
        return None
    return stack if any(process.find() for process in stack.processes.values()) else None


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
        stack = Stack(
            server=f"nats://{LOCAL_HOST}:{free_port(LOCAL_HOST, DEFAULT_PORT if port is None else port)}",
            base_url=settings.base_url,
        )
        if base_url:
            async with contextlib.aclosing(ModelClient(base_url)) as client:
                await client.check(settings, named=bool(model))
            stack.model = model
        elif not no_model:
            stack.model = model or DEFAULT_MODEL
            hub.check_model(stack.model)
        try:
            await _start_nats(stack, program)
            on_bus = f"--server={stack.server}"
            if stack.model and not base_url:
                say(f"starting a server for {stack.model}")
                stack.base_url = await _start_service(
                    stack, "model", f"--model={stack.model}", on_bus, say=say
                )
            given = {
                "data-root": (data_root or Path()).absolute(),
                "base-url": stack.base_url,
                "model": stack.model,
            }
            flags = [on_bus, *(f"--{flag}={value}" for flag, value in given.items() if value)]
            names = [
                *OPERATORS,
                "runner",
                "console",
                "coordinator",
                "learner",
                *(["courier"] if base_url else []),
            ]
            await asyncio.gather(*(_start_service(stack, name, *flags) for name in names))
        except BaseException:
            stop()
            raise
        return stack


def stop() -> list[str]:
    """The names of the processes that were running."""
    stack = current()
    running = {name: found for name, p in (stack.processes if stack else {}).items() if (found := p.find())}
    # Those that hold leases hand their work back first, and NATS goes last.
    for turn in (first := {"runner", "coordinator"}, running.keys() - {*first, "nats"}, {"nats"}):
        ending = [running[name] for name in turn if name in running]
        for end, seconds in ((psutil.Process.terminate, 3 * _DRAIN_SECONDS), (psutil.Process.kill, 2)):
            for process in ending:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
            _, ending = psutil.wait_procs(ending, seconds)
    _state_file().unlink(missing_ok=True)
    return list(running)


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


async def _start_nats(stack: Stack, program: str) -> None:
    port, log = stack.server.rpartition(":")[2], _log("nats")
    with writing(config := home() / "nats.conf"):
        make_private(store := home() / "nats")
        disk.sync(home())
        stack.store_limit = storage.limit_for(store)
        _write(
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
    _record(stack, "nats", process).address = stack.server
    for _ in range(10 * _NATS_START_SECONDS):
        await asyncio.sleep(0.1)
        if process.poll() is not None:
            break
        with contextlib.suppress(Unavailable):
            async with connect(stack.server, "up") as bus:
                await discovery.forget(bus)  # The last stack may have had other services.
                return
    raise WaystateError(f"nats-server did not start ({one_line(processes.last_line(log), 120)}); see {log}")


async def _start_service(
    stack: Stack, name: str, *flags: str, say: Callable[[str], None] = lambda _: None
) -> str:
    limit = {storage.LIMIT_VARIABLE: os.environ.get(storage.LIMIT_VARIABLE) or str(stack.store_limit)}
    process = processes.spawn([name, *flags, f"--drain={_DRAIN_SECONDS}"], _log(name), tied=False, **limit)
    entry = _record(stack, name, process)
    entry.address, entry.metrics = await processes.ready(name, process, _log(name), say)
    if name == "console":  # `status` shows the addresses, and ends up in logs and bug reports.
        stack.console, entry.address = entry.address, str(URL(entry.address).origin())
    _save(stack)
    return entry.address


def _record(stack: Stack, name: str, process: subprocess.Popen[bytes]) -> Process:
    """Saved before the process is ready, so that `down` finds it even if `up` is killed."""
    stack.processes[name] = Process(pid=process.pid, started=psutil.Process(process.pid).create_time())
    _save(stack)
    return stack.processes[name]


def _save(stack: Stack) -> None:
    draft = _state_file().with_suffix(".new")
    with writing(draft):
        _write(draft, stack.model_dump_json(indent=1))
        draft.replace(_state_file())


def _write(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # It would keep its mode.
    with open(path, "x", encoding="utf-8", opener=owner_only) as file:
        file.write(text)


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


def _state_file() -> Path:
    return home() / "stack.json"


def _log(name: str) -> Path:
    return home() / "logs" / f"{name}.log"
