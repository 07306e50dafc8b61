"""What a service is given when it starts, and what it must be."""

import contextlib
import errno
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from waystate.errors import BadInput
from waystate.rpc import DEFAULT_VARIANT
from waystate.spec import confinement

SERVICE_PATIENCE = 3600
"""Seconds for which a service holds on to its work while NATS is away. It reconnects for ever."""


@dataclass(frozen=True)
class ServiceSettings:
    name: str
    server: str | None = None
    host: str = "127.0.0.1"
    port: int = 0
    metrics_port: int = 0
    base_url: str | None = None
    concurrency: int = 256
    drain: float = 20
    model: str | None = None
    context: int = 16_384
    dtype: str | None = None
    threads: int | None = None
    variant: str = DEFAULT_VARIANT
    overrides: Mapping[str, Any] = field(default_factory=dict)
    target: str | None = None
    data_root: Path | None = None
    wait: float = 0
    private: bool = False
    """Whether a command has started it for its own use."""
    weights: str | None = None
    """The address under which a learner stores versions."""
    nodes: int = 1
    node: int = 0
    leader: str = ""

    @property
    def bus(self) -> str:
        if not self.server:
            raise BadInput(f"a {self.name} takes its work from NATS; pass --server")
        return self.server

    def locate(self, path: str) -> str:
        return confinement.data_path(path, self.data_root)


Serve = Callable[[ServiceSettings], contextlib.AbstractAsyncContextManager[str]]
"""Entering starts the service and gives its address; leaving drains it."""


@contextlib.contextmanager
def busy_port(host: str, port: int, flag: str = "--port") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise BadInput(f"cannot listen on {host} port {port}: {cause}; choose another with {flag}") from None


def require_free(host: str, port: int) -> None:
    with busy_port(host, port):
        socket.create_server((host, port)).close()


def spare_port() -> int:
    """A port on loopback for a server that is about to start.

    The side that hangs up first leaves its port in TIME_WAIT. For that minute the kernel gives it to nobody who asks
    for just any port, while a server that asks for this one, with either option for reuse, still gets it.
    """
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return int(address[1])
