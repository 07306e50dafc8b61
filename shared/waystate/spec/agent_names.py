"""Shorter names for an agent, since a spec may give it as a long path or command."""

from pathlib import PurePath

from waystate.errors import one_line
from waystate.spec import own_agents

_CHARS, _HEAD = 48, 20


def brief(agent: str) -> str:
    """For a table or a heading. Two commands most often differ at their ends, so the middle is left out."""
    if not (own := own_agents.named(agent)):
        return agent
    text = " ".join((harmless(agent) if own.kind == "file" else str(own)).split())
    return text if len(text) <= _CHARS else f"{text[:_HEAD]}…{text[_HEAD + 1 - _CHARS :]}"


def harmless(agent: str) -> str:
    """For what is sent elsewhere. Any word of a command may be a secret."""
    if not (own := own_agents.named(agent)):
        return agent
    if own.kind == "command":
        return own.kind
    return one_line(own._replace(target=PurePath(own.target).name) if own.kind == "file" else own, 200)
