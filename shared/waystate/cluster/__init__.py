"""A Helm release, reached through the Kubernetes API. Its modules need the `k8s` extra; this one does not."""

import re

from pydantic import BaseModel

from waystate.errors import BadInput

_SCHEME = "k8s://"
_ADDRESS = re.compile(r"([a-z0-9][a-z0-9-]{0,62})/([a-z0-9][a-z0-9.-]{0,52})/?")


class Pod(BaseModel):
    name: str
    service: str
    variant: str
    ready: bool
    state: str
    """`Running`, or what keeps it from running."""
    restarts: int
    node: str


class Workload(BaseModel):
    name: str
    ready: int
    wanted: int


def is_release(server: str | None) -> bool:
    return (server or "").strip().lower().startswith(_SCHEME)


def parse(server: str | None) -> tuple[str, str]:
    """The namespace and the release."""
    parts = is_release(server) and _ADDRESS.fullmatch((server or "").strip().lower().removeprefix(_SCHEME))
    if not parts:
        raise BadInput(f"name the Helm release, as --server {_SCHEME}NAMESPACE/RELEASE")
    return parts[1], parts[2]
