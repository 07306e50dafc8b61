"""The process that becomes somebody's own agent. It is a `template.Role`.

On its socket it is given two pipes, for the answer and for errors, and then an `Order`. If the agent cannot be
started, it writes why. Otherwise it closes the socket.
"""

import asyncio
import atexit
import contextlib
import importlib
import importlib.util
import inspect
import itertools
import os
import pickle
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from pydantic_core import to_json

from waystate import plugins
from waystate.environments.hosting import preloading
from waystate.errors import one_line
from waystate.gateway.assignment import Assignment
from waystate.spec import own_agents

GRACE_SECONDS = 0
"""Another gateway is about to start the same agent."""

_FRAMEWORKS = frozenset(
    "agents anthropic httpx2 langchain langchain_anthropic langchain_core langchain_mcp_adapters langchain_openai "
    "langgraph mcp openai pydantic_ai smolagents".split()
)
"""Importing one takes seconds, and none reads a key or a URL until a client is made."""
_IMPORTED_LATE = {
    "openai": (
        "openai.resources.chat.completions.completions",
        "openai.resources.responses.responses",
        "httpcore2",
    ),
    "anyio": ("anyio._backends._asyncio",),
    "anthropic": ("anthropic.resources.messages", "httpcore2"),
    "mcp": ("mcp.client.streamable_http", "jsonschema"),
}
_EMPTY_RESPONSE = {
    "output": [
        {"type": "function_call", "call_id": "", "name": "", "arguments": ""},
        {"type": "message", "id": "", "role": "assistant", "status": "completed", "content": []},
    ],
    "tools": [{"type": "function", "name": "", "parameters": {}, "strict": True}],
    "tool_choice": "auto",
    "text": {"format": {"type": "text"}},
}
"""OpenAI's SDK builds its validators when it reads its first reply, which would take longer than a short episode."""


class Order(NamedTuple):
    assignment: Assignment
    variables: dict[str, str]


def prepare(name: str, modules: Sequence[str]) -> None:
    if (agent := own_agents.named(name)) and agent.kind != "command":
        hidden = _neighbours(Path(agent.target).resolve()) if agent.kind == "file" else set()
        preloading.load((), _source(agent), _FRAMEWORKS - hidden)
        for package in _IMPORTED_LATE.keys() & sys.modules.keys():
            preloading.load(_IMPORTED_LATE[package], None)
        if responses := sys.modules.get("openai.types.responses"):
            with contextlib.suppress(Exception):  # Another version may read replies in another way.
                responses.Response.construct(**_EMPTY_RESPONSE)


def live(name: str, line: int, mark: str, folder: Path) -> None:
    agent = own_agents.named(name)
    assert agent
    with socket.socket(fileno=line) as gateway:
        if not (pipes := socket.recv_fds(gateway, 1, 2)[1]):
            return
        with gateway.makefile("rb") as orders:
            order: Order = pickle.load(orders)
        os.environ.update(order.variables)
        answer, errors = pipes
        os.dup2(errors, 2)
        os.dup2(answer if agent.kind == "command" else errors, 1)
        for pipe in pipes:
            os.set_inheritable(pipe, False)
        try:
            if agent.kind == "command":
                _become(agent.target, order.assignment)
            function = _load(agent)
        except BaseException as error:
            gateway.sendall(_explained(error).encode())
            return
    try:
        text = _call(function, order.assignment)
    except SystemExit as error:
        if not isinstance(status := error.code or 0, int):
            print(status, file=sys.stderr)
        _leave(status if isinstance(status, int) else 1)
    except BaseException as error:
        theirs = error.__traceback__
        while theirs and theirs.tb_frame.f_code.co_filename == __file__:
            theirs = theirs.tb_next
        traceback.print_exception(error.with_traceback(theirs))
        _leave(1)
    with os.fdopen(answer, "wb") as file:
        file.write(text.encode(errors="replace"))
    _leave(0)


def _become(command: str, text: str) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    # `waystate up` hands its Python's packages down to a gateway, and the command may have another Python.
    paths = [p for p in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if p and not _is_this_pythons(p)]
    if paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    words = own_agents.words(command)
    os.execvp(words[0], words)


def _is_this_pythons(path: str) -> bool:
    libraries = (Path(prefix, sys.platlibdir) for prefix in (sys.prefix, sys.base_prefix))
    return path == str(Path(sys.executable).parent) or any(map(Path(path).is_relative_to, libraries))


def _source(agent: own_agents.OwnAgent) -> Path | None:
    if agent.kind == "file":
        return Path(agent.target)
    entry = plugins.installed("agents").get(agent.target)
    # Not through the import system, which would run the packages around it.
    found = entry and entry.dist and entry.dist.locate_file(f"{entry.module.replace('.', '/')}.py")
    return Path(str(found)) if found else None


def _neighbours(file: Path) -> set[str]:
    """The frameworks whose names are taken by a module beside the file."""
    return {
        name
        for name in _FRAMEWORKS - {file.stem}
        if any((file.parent / each).is_file() for each in (f"{name}.py", f"{name}/__init__.py"))
    }


def _load(agent: own_agents.OwnAgent) -> Callable[[Assignment], Any]:
    if agent.kind == "installed":
        function = plugins.installed("agents")[agent.target].load()
    else:
        sys.argv[:], path = [agent.target], Path(agent.target).resolve()
        function = _in_package(path) or _as_script(path)
        for part in agent.function.split("."):
            function = getattr(function, part)
    inspect.signature(function).bind("the episode")
    return function  # type: ignore[no-any-return]


def _in_package(path: Path) -> ModuleType | None:
    """None if it is in none, or if that would hide an installed one, as a folder `agents` may."""
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    names = [each.name for each in reversed(packages)]
    if not packages or "." in "".join([*names, path.stem]):
        return None
    found = importlib.util.find_spec(names[0])
    if found and found.origin and Path(found.origin).resolve().parent != packages[-1]:
        return None
    sys.path[:0] = [str(packages[-1].parent), str(path.parent)]
    return importlib.import_module(".".join([*names, path.stem]))


def _as_script(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    # Under its own name, unless that is taken, as by a framework that it imports.
    name = f"waystate_file_{path.stem}" if path.stem in sys.modules else path.stem
    found = importlib.util.spec_from_file_location(name, path)
    assert found and found.loader
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _call(function: Callable[[Assignment], Any], assignment: Assignment) -> str:
    async def awaited() -> Any:
        return await result

    if inspect.isawaitable(result := function(assignment)):
        result = asyncio.run(awaited())
    if result is None or isinstance(result, str):
        return result or ""
    return to_json(result, fallback=str).decode()


def _explained(error: BaseException) -> str:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    place = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {one_line(error)}{place}"


def _leave(status: int) -> NoReturn:
    """As a script ends, but without waiting for its threads."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
