"""How a spec names somebody's own agent, and the settings that apply only to such an agent."""

import os
import re
import shlex
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from waystate.errors import one_line
from waystate.spec.sections import AnyCase, Section

_PREFIXED = re.compile(r"(command|installed):(.*)", re.IGNORECASE | re.DOTALL)
_FUNCTION = re.compile(r"(.+\.py)(?:::?([\w.]*))?", re.DOTALL)


class OwnAgent(NamedTuple):
    kind: str
    """`command`, `installed` or `file`."""
    target: str
    """The command line, the name of the entry point, or the path of the file."""
    function: str = ""

    def __str__(self) -> str:
        return f"{self.target}:{self.function}" if self.kind == "file" else f"{self.kind}:{self.target}"


def named(agent: str) -> OwnAgent | None:
    """None for a preset."""
    if found := _PREFIXED.fullmatch(agent.strip()):
        return OwnAgent(found[1].lower(), found[2].strip())
    if found := _FUNCTION.fullmatch(agent.strip()):
        return OwnAgent("file", found[1], found[2] or "")
    return None


def words(command: str) -> list[str]:
    """It is given in quotes, so no shell has put the home folder in place of `~`."""
    return list(map(os.path.expanduser, shlex.split(command)))


def check(agent: OwnAgent) -> None:
    """Raises `ValueError`, as a validator must."""
    if agent.kind == "file" and not agent.function:
        raise ValueError(f"agent: name the function to call, as in {one_line(agent.target, 80)}:main")
    if not agent.target or "\0" in agent.target:
        raise ValueError("agent: give a command, as in 'command:python agent.py', or FILE.py:FUNCTION")
    if agent.kind == "command":
        try:
            shlex.split(agent.target)
        except ValueError as error:
            raise ValueError(f"agent: cannot read the command: {str(error).lower()}") from None


def _as_texts(value: object) -> object:
    """YAML reads 7 as a number, and 2026-01-31 as a date."""
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if type(item).__name__ in ("int", "date") else item for item in items]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{one_line(pattern, 60)!r} is not a regular expression: {error}") from None
    return pattern


_Pattern = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_compiles)]
_Patterns = Annotated[list[_Pattern], BeforeValidator(_as_texts), Field(max_length=64)]


class AgentOptions(Section):
    replay: Annotated[Literal["never", "exact"], AnyCase] = "never"
    """`exact` promises that it is safe to start the agent again in mid-episode, as resuming and forking do."""
    sandbox: bool | None = None
    """Run a command inside the episode's sandbox. Unset: if the environment has one."""
    ignore: _Patterns = []  # noqa: RUF012
    """Regular expressions for text that may differ when the agent is started again, such as a date."""
    timeout: float = Field(default=600, gt=0)
    """Seconds for which the agent may go without a call to its model or to a tool of the environment."""
    sampling: Annotated[Literal["agent", "run"] | None, AnyCase] = None
    """Whose temperature, top-p and seed count. Unset: the run's if it sets either of the first two."""
    trained: _Patterns = []  # noqa: RUF012
    """Regular expressions that choose calls by their model's name or their system prompt. Unset: all calls."""
