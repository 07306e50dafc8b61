"""The tokens of this user's servers on loopback, which every user of the machine can connect to.

Each is in a file that only its owner can read, named after the server's address. The files are not in WAYSTATE_HOME,
which by default changes with the working folder. A server keeps its file locked, so the token of one that has died
is never sent to whoever listens there next.
"""

import contextlib
import fcntl
import hmac
import ipaddress
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from waystate.errors import BadInput
from waystate.system.home import make_private, owner_only


class Token(NamedTuple):
    secret: str
    store: str = ""
    """For a bus, the folder of its store."""


def new_secret() -> str:
    return secrets.token_hex(24)


def same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def file_of(address: str) -> Path:
    """`address` is HOST:PORT."""
    return folder() / address


def folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    # A cluster's machines share their home folders. A Mac changes its name with its network.
    return Path(state, "waystate", "local" if sys.platform == "darwin" else socket.gethostname())


@contextlib.contextmanager
def published(address: str, token: Token) -> Iterator[int]:
    """Gives a file descriptor. The token is found for as long as this lasts, or a child holds that open."""
    path = file_of(address)
    with contextlib.ExitStack() as stack:
        try:
            make_private(path.parent)
            with open(path.with_name("lock"), "w", opener=owner_only) as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                for other in path.parent.glob("*:*"):
                    if other == path or not find(other.name):
                        other.unlink()
                file = stack.enter_context(open(path, "xb", buffering=0, opener=owner_only))
                file.write(os.fsencode("\n".join(token)))
                fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise BadInput(
                f"cannot keep a token in {path.parent}: {error.strerror}; set XDG_STATE_HOME to a folder of yours"
            ) from None
        yield file.fileno()


def find(address: str) -> Token | None:
    """None unless one of this user's servers listens there now."""
    with contextlib.suppress(OSError, ValueError), file_of(address).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Token(*os.fsdecode(file.read()).split("\n", 1))
    return None
