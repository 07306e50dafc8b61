"""The servers and agents that this user has named. A stored run may be somebody else's, and name one of theirs."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from waystate.errors import BadInput, one_line
from waystate.model.keys import KEY
from waystate.spec import Spec, own_agents
from waystate.system import tokens
from waystate.system.home import make_private


def remember(spec: Spec) -> None:
    _remember(spec.model.base_url)
    _remember_agent(spec)


def _remember_agent(spec: Spec) -> None:
    """A relative path names another program in another folder, or none, and each episode would then be lost."""
    if agent := spec.own_agent:
        words = own_agents.words(agent.target) if agent.kind == "command" else [agent.target]
        is_relative = any(not os.path.isabs(word) and os.path.lexists(word) for word in words)  # noqa: PTH117
        _remember(_here(spec) if is_relative or "-m" in words else spec.agent)


def _here(spec: Spec) -> str:
    return f"{spec.agent}\0{Path.cwd().as_uri()}"


def _remember(name: str | None) -> None:
    if name:
        with contextlib.suppress(OSError):  # The user will then be asked to name it again.
            make_private(_mark(name).parent)
            _mark(name).touch()


def require(spec: Spec, changes: Mapping[str, Any]) -> None:
    """Before a stored spec's agent is started, or the main key goes to its server. The user has made these changes."""
    if "agent" in changes:
        _remember_agent(spec)
    elif spec.own_agent and not (_mark(spec.agent).exists() or _mark(_here(spec)).exists()):
        raise BadInput(
            f"the run would start {one_line(spec.agent, 200)!r}, which you have not run here; go to the "
            "folder where you did or, if you trust it, name it with --set agent=AGENT"
        )
    if isinstance(model := changes.get("model"), Mapping) and "base_url" in model:
        _remember(spec.model.base_url)
    elif (url := spec.model.base_url) and os.environ.get(KEY, "").strip() and not _mark(url).exists():
        raise BadInput(
            f"the run names the server {url}, which you have not used here, and it would be sent {KEY}; "
            "if you trust it, name it with --set model.base_url=URL"
        )


def _mark(name: str) -> Path:
    return tokens.folder().parent / "servers" / hashlib.sha256(name.encode()).hexdigest()
