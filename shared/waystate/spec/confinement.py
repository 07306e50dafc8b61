"""What a spec that arrives over the network may name: on a service's disk, on its network, and among its programs."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from waystate.errors import BadInput, one_line

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_ALLOWED_URLS = "WAYSTATE_ALLOWED_URLS"
_ALLOWED_COMMANDS = "WAYSTATE_ALLOWED_COMMANDS"


def data_path(path: str, root: Path | None) -> str:
    """A relative path starts at `root`. Links are followed first, so none leads out of it."""
    if root is None:
        raise BadInput(
            f"this service may not read {one_line(path, 80)!r}, because it was started without --data-root"
        )
    if "\0" in path or not (found := (root / path).resolve()).is_relative_to(root.resolve()):
        raise BadInput(f"{one_line(path, 80)!r} is outside this service's --data-root")
    return str(found)


def model_name(name: str, root: Path | None) -> str:
    """A Hugging Face id as it is, and a folder as `data_path`."""
    is_id = _HUB_ID.fullmatch(name) and not Path(name).exists() and not (root and (root / name).exists())
    return name if is_id else data_path(name, root)


def allowed_urls() -> list[str]:
    """The servers that this service's operator lets an environment connect to."""
    return [server_url(url, None) for url in os.environ.get(_ALLOWED_URLS, "").replace(",", " ").split()]


def server_url(url: str, allowed: Sequence[str] | None) -> str:
    """`url`, if it is on one of the `allowed` servers. None allows any."""
    origin = _origin(url)
    if allowed is not None and origin not in map(_origin, allowed):
        raise BadInput(f"this runner may not connect to {one_line(url, 80)}; add it to its {_ALLOWED_URLS}")
    return url


def allowed_commands() -> list[str]:
    """The commands that this service's operator lets a spec start, one on each line."""
    return [
        command(line, None) for line in os.environ.get(_ALLOWED_COMMANDS, "").splitlines() if line.strip()
    ]


def command(line: str, allowed: Sequence[str] | None, service: str = "runner") -> str:
    """`line`, if it is one of the `allowed` commands, with the very same arguments. None allows any."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise BadInput(f"cannot read the command {one_line(line, 80)!r}: {str(error).lower()}") from None
    if allowed is not None and words not in map(shlex.split, allowed):
        raise BadInput(
            f"this {service} may not start {one_line(line, 80)!r}; add it to its {_ALLOWED_COMMANDS}"
        )
    return line


def _origin(url: str) -> tuple[bool, str, int]:
    """Whether it has TLS, the host, and the port."""
    malformed = BadInput(f"expected a URL such as http://localhost:8000, not {one_line(url, 80)!r}")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise malformed from None
    if "@" in parts.netloc or parts.query:
        raise BadInput(
            "a URL may not contain credentials or a query, because the spec is stored with each episode"
        )
    if parts.scheme not in _PORTS or not parts.hostname or port == 0:
        raise malformed
    return parts.scheme in ("https", "wss"), parts.hostname, port or _PORTS[parts.scheme]
