"""Which kind of sandbox is used. There is no kind that runs on the host."""

import os

from waystate.environments.sandbox.backend import Backend
from waystate.environments.sandbox.bubblewrap import Bubblewrap
from waystate.environments.sandbox.containers import Container
from waystate.environments.sandbox.settings import Settings
from waystate.errors import BadInput
from waystate.spec.checking import checked

OWNERS_KIND = "WAYSTATE_SANDBOX"


async def usable(settings: Settings) -> Backend:
    """One that has passed its check, and has not been started."""
    reasons = []
    for kind in kinds_for(settings):
        try:
            await (backend := _made(kind, settings)).check()
        except BadInput as reason:
            reasons.append(str(reason))
        else:
            return backend
    raise BadInput(f"no sandbox can be had, and commands are never run without one: {'; '.join(reasons)}")


def kinds_for(settings: Settings) -> list[str]:
    if owners := os.environ.get(OWNERS_KIND):
        if (kind := checked(Settings, {"kind": owners}).kind) != (settings.kind or kind):
            raise BadInput(f"{OWNERS_KIND} says that sandboxes are {kind}; leave out the sandbox's `kind`")
        return [str(kind)]
    if settings.kind:
        return [settings.kind]
    return ["podman", "docker"] if settings.image or settings.build else ["bubblewrap"]


def _made(kind: str, settings: Settings) -> Backend:
    if kind == "kubernetes":
        from waystate.environments.sandbox.pods.backend import Pod  # No other kind needs an HTTP client.

        return Pod(settings)
    return Bubblewrap(settings) if kind == "bubblewrap" else Container(settings, kind)
