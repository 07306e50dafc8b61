"""A task's `task.toml`. Keys that only describe the task are passed over."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from waystate.environments.hosting import variables
from waystate.errors import BadInput
from waystate.spec.sections import AnyCase

_SIZE = re.compile(r"([\d.]+) ?([KMG])(?:I?B)?", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\{(\w+)(?::-(.*))?\}", re.DOTALL)


def _in_megabytes(size: object) -> object:
    if isinstance(size, str) and (found := _SIZE.fullmatch(size.strip())):
        return int(float(found[1]) * 1024 ** ("KMG".index(found[2].upper()) - 1))
    return size


_Network = Annotated[Literal["no-network", "public", "allowlist"] | None, AnyCase]
_Megabytes = Annotated[int | None, BeforeValidator(_in_megabytes)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Healthcheck(_Table):
    command: str
    interval_sec: float = 5
    timeout_sec: _Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Place(_Table):
    """Harbor calls it an environment."""

    docker_image: str | None = None
    build_timeout_sec: _Seconds = 600
    os: Annotated[str, AnyCase] = "linux"
    cpus: float | None = None
    memory_mb: _Megabytes = None
    memory: _Megabytes = None
    storage_mb: _Megabytes = None
    storage: _Megabytes = None
    network_mode: _Network = None
    allow_internet: bool | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: Any = None
    skills_dir: str | None = None

    @property
    def network(self) -> _Network:
        """None if the task does not say."""
        said: _Network = "public" if self.allow_internet else "no-network"
        return self.network_mode or (None if self.allow_internet is None else said)


class Agent(_Table):
    timeout_sec: _Seconds | None = None
    user: str | None = None
    network_mode: _Network = None


class Verifier(_Table):
    timeout_sec: _Seconds = 600
    user: str | None = None
    network_mode: _Network = None
    env: dict[str, str] = {}
    environment_mode: Annotated[Literal["shared", "separate"] | None, AnyCase] = None
    environment: Place | None = None
    collect: Any = None

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or (not self.environment_mode and bool(self.environment))


class Solution(_Table):
    env: dict[str, str] = {}


class Artifact(_Table):
    source: str
    exclude: list[str] = []


class Config(_Table):
    metadata: dict[str, Any] = {}
    environment: Place = Place()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    artifacts: list[
        Annotated[Artifact, BeforeValidator(lambda a: {"source": a} if isinstance(a, str) else a)]
    ] = []
    steps: Any = None

    @property
    def verifiers_place(self) -> Place:
        return self.verifier.environment or self.environment

    @property
    def networks(self) -> tuple[_Network, _Network]:
        """The agent's and the verifier's."""
        return (
            self.agent.network_mode or self.environment.network,
            self.verifier.network_mode or self.verifiers_place.network,
        )

    def lacking(self) -> list[str]:
        """What the task needs and waystate does not provide."""
        places, (agents, verifiers) = (self.environment, self.verifiers_place), self.networks
        needs = {
            "several steps": self.steps,
            "Windows": any(place.os != "linux" for place in places),
            "an accelerator": any(place.gpus or place.tpu for place in places),
            "MCP servers": self.environment.mcp_servers,
            "skills": self.environment.skills_dir,
            "collecting commands": self.verifier.collect,
            "a list of allowed hosts": "allowlist" in (agents, verifiers),
            "a network for only one of the agent and its tests": not self.verifier.is_separate
            and (agents == "public") != (verifiers == "public"),
        }
        return [name for name, is_needed in needs.items() if is_needed]


def resolved(env: dict[str, str]) -> dict[str, str]:
    """A value may be ${NAME} or ${NAME:-DEFAULT}. It is given only those variables that the user has listed."""
    found, listed = dict(env), variables.listed()
    for name, value in env.items():
        if reference := _REFERENCE.fullmatch(value):
            if (given := listed.get(reference[1], reference[2])) is None:
                raise BadInput(f"the task asks for {reference[1]}; set it, and list it in {variables.LISTED}")
            found[name] = given
    return found
