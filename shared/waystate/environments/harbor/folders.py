"""Finding and reading the tasks in a folder. Each is a folder that has a `task.toml`."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from waystate.environments.datasets import text
from waystate.environments.datasets.records import valid
from waystate.environments.harbor.config import Config, Place
from waystate.environments.interface import Setup
from waystate.environments.tools import tasks
from waystate.errors import BadInput, one_line
from waystate.spec import confinement

_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+", re.IGNORECASE)
"""Such lines mark a benchmark's files for those who filter training data. Harbor shows them to no agent."""
_FETCHES = re.compile(
    r"^[^#\n]*\b(apt(-get)? +(-\S+ +)*(update|install)|(pip3?|npm|gem|cargo) +install|apk +add|uvx|uv +(add|sync)"
    r"|git +clone +\S*://|(curl|wget) .*https://)",
    re.MULTILINE,
)
_PARTS = """task.toml instruction.md environment environment/Dockerfile solution solution/solve.sh tests
tests/Dockerfile tests/test.sh""".split()
"""Those at which a link would be followed on the host."""
_MAX_CHARS = tasks.MAX_GOAL_CHARS
_CONFIG = TypeAdapter(Config)


class Folder(NamedTuple):
    path: Path
    config: Config

    def lacking(self) -> list[str]:
        parts = [self.path / "environment", *[self.path / "tests"] * self.config.verifier.is_separate]
        return self.config.lacking() + ["Docker Compose"] * any(
            any(part.glob("docker-compose.y*ml")) for part in parts
        )

    def fetches_unasked(self) -> bool:
        """Whether it downloads something, though it does not say that it needs a network."""
        scripts = zip(("solution/solve.sh", "tests/test.sh"), self.config.networks, strict=True)
        return any(
            _FETCHES.search(_read(self.path / name))
            for name, network in scripts
            if not network and (self.path / name).is_file()
        )

    def agents_sandbox(self) -> dict[str, Any]:
        return self._sandbox(self.config.environment, self._image(), self.config.networks[0])

    def verifiers_sandbox(self) -> tuple[dict[str, Any], bool]:
        """If it has its own, and whether that one's image holds the tests already."""
        own, image = self.config.verifier.environment, dict[str, str]()
        if own and own.docker_image:
            image = {"image": own.docker_image}
        elif (self.path / "tests" / "Dockerfile").is_file():
            image = {"build": str(self.path / "tests")}
        return self._sandbox(
            self.config.verifiers_place, image or self._image(), self.config.networks[1]
        ), bool(image)

    @property
    def loose_files(self) -> Path | None:
        """With a ready image and no Dockerfile, whatever is in `environment` belongs in the working folder."""
        place = self.path / "environment"
        return place if place.is_dir() and not (place / "Dockerfile").exists() else None

    def _image(self) -> dict[str, str]:
        image = self.config.environment.docker_image
        return {"image": image} if image else {"build": str(self.path / "environment")}

    def _sandbox(self, place: Place, image: dict[str, str], network: str | None) -> dict[str, Any]:
        options = {
            "network": network == "public",
            "build_seconds": place.build_timeout_sec,
            "workdir": place.workdir,
            "memory_mb": place.memory_mb or place.memory,
            "disk_mb": place.storage_mb or place.storage,
            "cpus": place.cpus,
            "command_seconds": self.config.agent.timeout_sec,
        }
        return image | {name: value for name, value in options.items() if value is not None}


def rows(setup: Setup, check: tasks.Check, claim: tasks.Claim) -> Iterator[tasks.Row]:
    """As `tasks.read`. A task's type is the category in its metadata."""
    if not setup.data or not (root := Path(setup.data).expanduser().absolute()).is_dir():
        raise BadInput("give a folder of Harbor tasks with --data FOLDER")

    def every() -> Iterator[tasks.Row]:
        row = None
        for path in _found(root):
            if setup.data_root:
                confinement.data_path(str(path), Path(setup.data_root))
            if earlier := claim(row := _row(path)):
                raise BadInput(f"{path} and {earlier} have the same name; rename one")
            check(row)
            yield row
        if row is None:
            raise BadInput(f"{root} holds no Harbor task, which is a folder that has a task.toml")

    return tasks.chosen(every(), setup)


def _found(root: Path) -> Iterator[Path]:
    """A link may stand for a task, as in a chosen few of a large set, but is not searched for more."""
    if _is_task(root):
        yield root
        return
    for path in sorted(filter(Path.is_dir, root.glob("[!.]*"))):
        if not path.is_symlink() or _is_task(path):
            yield from _found(path)


def _is_task(folder: Path) -> bool:
    return os.path.isfile(folder / "task.toml")  # noqa: PTH113  Unlike Path's, it takes a folder that is closed to us.


def _row(path: Path) -> tasks.Row:
    for part in _PARTS:
        if not Path(os.path.realpath(path / part)).is_relative_to(path.resolve()):
            raise BadInput(f"{path / part} is a link that leads out of its task; put a copy in its place")
    try:
        config = valid(_CONFIG, tomllib.loads(_read(path / "task.toml")), str(path / "task.toml"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path / 'task.toml'}: {one_line(error)}") from None
    folder, goal = Folder(path, config), "Its instructions are in its steps."
    if not folder.lacking():
        if not (goal := _CANARY.sub("", _read(path / "instruction.md")).strip()):
            raise BadInput(f"{path / 'instruction.md'} is empty")
        if not (config.environment.docker_image or (path / "environment" / "Dockerfile").is_file()):
            raise BadInput(f"{path} has neither environment/Dockerfile nor a docker_image in its task.toml")
        if not (
            (path / "tests" / "test.sh").is_file()
            or (config.verifier.is_separate and folder.verifiers_sandbox()[1])
        ):
            raise BadInput(f"{path} has no tests/test.sh")
    labels = {"type": config.metadata.get("category"), "split": config.metadata.get("split")}
    return tasks.Row(path.name, [goal], labels | {"folder": folder}, str(path))


def _read(path: Path) -> str:
    with text.opened(path) as file:
        if len(whole := file.read(_MAX_CHARS + 1)) > _MAX_CHARS:
            raise BadInput(f"{path} has more than {_MAX_CHARS:,} characters")
    return whole
