"""What a sandbox is made of and may use, and which of that a spec from the network may ask for."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from waystate.environments.hosting import variables
from waystate.environments.interface import Setup
from waystate.errors import BadInput, one_line
from waystate.spec import confinement, merged
from waystate.spec.checking import explain
from waystate.spec.sections import AnyCase, Section

MB = 2**20
ALLOWS_NETWORK = "WAYSTATE_SANDBOX_NETWORK"

Kind = Annotated[Literal["bubblewrap", "podman", "docker", "kubernetes"], AnyCase]


def _absolute(path: str) -> str:
    if not path.startswith("/") or ".." in PurePosixPath(path).parts or re.search(r"[\0:,]", path):
        raise ValueError(f"give a plain, absolute path in the sandbox, not {one_line(path, 60)!r}")
    return str(PurePosixPath(path))


_Inside = Annotated[str, AfterValidator(_absolute)]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_IMAGE = r"^\w[\w.-]*((:\d+)?(/\w[\w.-]*)+)?(:\w[\w.-]*)?(@\w+:\w+)?$"
"""Podman would also take the likes of `tarball:/path`, which reads the host's files."""
_Names = Annotated[list[_Name], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class Settings(Section):
    kind: Kind | None = None
    """Unset: bubblewrap or, with an image, Podman or Docker."""
    image: str | None = Field(default=None, pattern=_IMAGE)
    build: str | None = None
    """A folder with a Dockerfile, in place of `image`."""
    build_seconds: float = Field(default=600, gt=0)
    """For building or pulling the image, and starting it."""
    entrypoint: bool = False
    """Run the image's own entry point first. It must go on to run its arguments."""
    workdir: _Inside | None = None
    """Unset: the image's own, or /work."""
    network: bool = False
    files: dict[_Inside, str] = {}  # noqa: RUF012
    """The host's files and folders to copy in, by their path in the sandbox."""
    mounts: dict[_Inside, str] = {}  # noqa: RUF012
    """The same, but only shown, and read-only."""
    variables: _Names = []  # noqa: RUF012
    """The host's variables that commands are given."""
    memory_mb: int = Field(default=2048, ge=16)
    disk_mb: int = Field(default=1024, ge=1)
    processes: int = Field(default=512, ge=16)
    """Each thread counts as one."""
    cpus: float | None = Field(default=None, gt=0)
    command_seconds: float | None = Field(default=None, gt=0)
    """Unset: `step_timeout`."""
    max_output: int = Field(default=100_000, ge=100, le=900_000)
    """The bytes of a command's output that are kept."""


class Layer(NamedTuple):
    values: object
    folder: Path
    """Where its relative paths begin."""
    key: str
    place: str = ""
    """That of the task which gave them. A task may come from anybody, so it has only what came with it."""


def layered(setup: Setup, *layers: Layer) -> Settings:
    """Each overrides those before it."""
    values: dict[str, Any] = {}
    for layer in layers:
        given, _, name, place = layer
        try:
            own = Settings.model_validate(given or {}).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise BadInput(f"{place}: " * bool(place) + explain(error, Settings, f"{name}.")) from None
        for key in own.keys() & {"files", "mounts"}:
            own[key] = {inside: _on_the_host(path, layer, setup) for inside, path in own[key].items()}
        if own.get("build"):
            own = {"image": None} | own | {"build": _on_the_host(own["build"], layer, setup)}
        elif own.get("image"):
            own["build"] = None
        values = merged(values, own)
    return _allowed(Settings.model_validate(values), setup)


def is_on_a_service(setup: Setup) -> bool:
    return setup.allowed_urls is not None


def _on_the_host(path: str, layer: Layer, setup: Setup) -> str:
    found = str(layer.folder / os.path.expanduser(path))  # noqa: PTH111  Unlike Path's, it takes an unknown user.
    if is_on_a_service(setup):
        found = confinement.data_path(found, Path(setup.data_root) if setup.data_root else None)
    if not os.path.exists(found):  # noqa: PTH110  Unlike Path's, it takes any text.
        raise BadInput(f"there is no {one_line(found, 200)} to give to the sandbox")
    real, folder = Path(found).resolve(), layer.folder.resolve()
    is_beside = folder in real.parents and not any(part[0] == "." for part in real.relative_to(folder).parts)
    if layer.place and not is_beside:
        raise BadInput(
            f"{layer.place}: a task may give its sandbox only what is inside {folder} and not hidden, unlike "
            f"{one_line(real, 200)}; move that there, or give it in sandbox_options or env_options.sandbox"
        )
    return str(real)


def _allowed(settings: Settings, setup: Setup) -> Settings:
    """A task file may come from anybody, and so may a spec on the bus. Neither can help itself to a secret."""
    for name in set(settings.variables) - variables.listed().keys():
        raise BadInput(f"the sandbox asks for {name}; set it, and list it in {variables.LISTED}")
    if settings.network and is_on_a_service(setup) and os.environ.get(ALLOWS_NETWORK) != "1":
        raise BadInput(f"this runner gives no sandbox a network; its owner can set {ALLOWS_NETWORK}=1")
    return settings
