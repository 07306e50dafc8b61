"""The model servers that this user has named. A stored run may be somebody else's, and name one of theirs."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from waystate.errors import BadInput
from waystate.model.keys import KEY
from waystate.spec import Spec
from waystate.system import tokens
from waystate.system.home import make_private


def remember(spec: Spec) -> None:
    if url := spec.model.base_url:
        with contextlib.suppress(OSError):  # The user will then be asked to name it again.
            make_private(_mark(url).parent)
            _mark(url).touch()


def require(spec: Spec, changes: Mapping[str, Any]) -> None:
    """Before the main key goes to the server of a stored spec, to which the user has made these changes."""
    if isinstance(model := changes.get("model"), Mapping) and "base_url" in model:
        remember(spec)
    elif (url := spec.model.base_url) and os.environ.get(KEY, "").strip() and not _mark(url).exists():
        raise BadInput(
            f"the run names the server {url}, which you have not used here, and it would be sent {KEY}; "
            "if you trust it, name it with --set model.base_url=URL"
        )


def _mark(url: str) -> Path:
    return tokens.folder().parent / "servers" / hashlib.sha256(url.encode()).hexdigest()
