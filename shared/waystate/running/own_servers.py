"""The servers and agents that this user has named. A stored run may be somebody else's, and name one of theirs."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from waystate.errors import BadInput, one_line
from waystate.model.keys import KEY
from waystate.spec import Spec
from waystate.system import tokens
from waystate.system.home import make_private


def remember(spec: Spec) -> None:
    _remember(spec.model.base_url)
    _remember(spec.own_agent and spec.agent)


def _remember(name: str | None) -> None:
    if name:
        with contextlib.suppress(OSError):  # The user will then be asked to name it again.
            make_private(_mark(name).parent)
            _mark(name).touch()


def require(spec: Spec, changes: Mapping[str, Any]) -> None:
    """Before a stored spec's agent is started, or the main key goes to its server. The user has made these changes."""
    if "agent" in changes:
        _remember(spec.own_agent and spec.agent)
    elif spec.own_agent and not _mark(spec.agent).exists():
        raise BadInput(
            f"the run would start {one_line(spec.agent, 200)!r}, which you have not run here; "
            "if you trust it, name it with --set agent=AGENT"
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
