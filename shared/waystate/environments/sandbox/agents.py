"""Somebody's own agent, as a command that runs inside the sandbox."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from waystate.environments.sandbox import choosing, tunnel
from waystate.environments.sandbox.bubblewrap import PROGRAMS
from waystate.environments.sandbox.sandbox import EVALUATE, Sandbox
from waystate.environments.sandbox.settings import Settings
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, one_line

_FOLDER = "/tmp/agent"
_INPUT, _ERRORS = "/tmp/agent.input", "/tmp/agent.errors"
"""Not in that folder, which may be another user's."""
_ERROR_BYTES = 1500


class Launch(NamedTuple):
    text: str
    """For its standard input."""
    variables: Mapping[str, str]
    port: int
    """The gateway's, which the variables name."""
    most: int
    """The bytes that its answer may have."""


class Ending(NamedTuple):
    status: int
    answer: str | None
    """None if it is too long."""
    errors: str


def provided(words: list[str], settings: Settings) -> tuple[list[str], Settings]:
    """The command as it is inside, and settings that bring in the host's files which it names, and no others."""
    words, mounts, files = list(words), dict[str, str](), dict[str, str]()
    found = shutil.which(words[0])
    if found and choosing.kinds_for(settings) == ["bubblewrap"]:
        if mounts := {
            str(folder): os.path.realpath(folder) for folder in _installation(Path(found).absolute())
        }:
            words[0] = str(Path(found).absolute())
        elif "/" not in words[0] and not shutil.which(words[0], path=PROGRAMS) and words[0] != "python":
            mounts = {f"/opt/bin/{words[0]}": os.path.realpath(found)}
    for position, word in enumerate(words):
        is_named = position or ("/" in word and not mounts)
        if is_named and os.path.isfile(word) and not _is_the_systems(Path(word)):  # noqa: PTH113  It takes any text.
            words[position] = f"{_FOLDER}/{position}/{Path(word).name}"
            files[words[position]] = word
    return words, settings.model_copy(
        update={"mounts": mounts | settings.mounts, "files": files | settings.files}
    )


def _installation(program: Path) -> Iterator[Path]:
    """If the program belongs to a Python outside the system's folders, the parts of that Python."""
    prefix = program.parent.parent
    if _is_the_systems(prefix / "bin") or not any(prefix.glob("lib/python3*")):
        return
    yield from filter(Path.exists, (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg")))
    if (python := prefix / "bin" / "python3").is_symlink():  # That of a virtual environment leads to another.
        while python.is_symlink() and python.parent == prefix / "bin":
            python = python.parent / python.readlink()
        if python.parent != prefix / "bin":
            yield from _installation(python)


def _is_the_systems(path: Path) -> bool:
    return any(
        map(Path(os.path.realpath(path.parent), path.name).is_relative_to, ("/usr", "/bin", "/sbin", "/lib"))
    )


async def run(sandbox: Sandbox, words: list[str], launch: Launch, *, is_first: bool) -> Ending:
    """In the sandboxes' own event loop. It takes as long as it likes, since the runner keeps the time."""
    shell, user = sandbox.shell, sandbox.user
    async with contextlib.AsyncExitStack() as stack:
        try:
            await _prepare(sandbox, words[0], launch.text)
            port = await stack.enter_async_context(tunnel.leading_to(launch.port, sandbox.backend))
        except (BadInput, EnvironmentCrash, OSError) as error:
            said = f"the agent cannot start: {one_line(error) or type(error).__name__}"
            if not is_first:  # It could, before it had been at work there.
                raise EnvironmentCrash(said) from error
            raise error if isinstance(error, BadInput) else EnvironmentFailure(said) from None
        variables = {
            name: value.replace(f":{launch.port}", f":{port}") for name, value in launch.variables.items()
        }
        command = sandbox.prepared(f"exec {shlex.join(words)} <{_INPUT} 2>{_ERRORS}", variables)
        found = await shell.run(EVALUATE, command, seconds=None, most=launch.most, user=user)
    errors = await shell.run(
        f"tail -c {_ERROR_BYTES} {_ERRORS}", seconds=60, most=2 * _ERROR_BYTES, user=user
    )
    told = f"{errors.head.decode(errors='replace').strip()} {sandbox.notice(found)}".strip()
    return Ending(found.status, None if found.left_out else found.head.decode(errors="replace"), told)


async def _prepare(sandbox: Sandbox, program: str, text: str) -> None:
    shell, user = sandbox.shell, sandbox.user
    if (
        await shell.run(f"mkdir -p /tmp && cat >{_INPUT}", text.encode(), seconds=60, most=100, user=user)
    ).status:
        raise OSError(f"its task cannot be written to {_INPUT}")
    looking = sandbox.prepared(f"command -v {shlex.quote(program)}", {})
    if (await shell.run(EVALUATE, looking, seconds=60, most=100, user=user)).status:
        raise BadInput(
            f"the sandbox has no program {one_line(program, 80)!r} to start as the agent; add it to the image or to "
            "env_options.sandbox.mounts, or run the agent outside with agent_options.sandbox=false"
        )
