"""What is stored of a run besides its episodes, in files and on the bus alike."""

from typing import Self

from pydantic import BaseModel, JsonValue

from waystate.spec import Spec, stored_spec
from waystate.v1.trajectory_pb2 import Fork, Started


class Start(BaseModel):
    """The run being started, or resumed."""

    time: float
    """Seconds since 1970."""
    versions: dict[str, str] = {}
    """By package."""
    data_sha256: str = ""
    environment_sha256: str = ""
    """Of the environment's file, if it is given as one."""
    tasks_digest: str = ""
    """Of the ids of the tasks in their order, if the data is a folder or a file of tasks."""
    images_digest: str = ""
    changes: dict[str, JsonValue] = {}
    """The settings that a resume changed, by dotted key."""


class Forking(BaseModel):
    """How every episode of a run of forks begins: the fields of the message `Fork`, and two of `Started`."""

    parent: str
    step: int
    action: str = ""
    tokens: int = 0
    cost: float = 0
    seed: int
    rollout: int
    """Of the first fork."""

    def started(self, run_id: str, index: int, spec: str, draw: int) -> Started:
        fork, rollout = Fork(**self.model_dump(exclude={"seed", "rollout"})), (self.rollout + draw) % 2**32
        return Started(run_id=run_id, index=index, seed=self.seed, rollout=rollout, spec=spec, fork=fork)


class TrainingPart(BaseModel):
    training: str
    """The training run's id."""
    version: int
    """The one that is evaluated, or that the rollouts begin with."""
    held_out: bool = False


class RunEntry(BaseModel):
    spec: str = ""
    """As JSON. Empty if its episodes are chosen while it goes on, by training or by `blame`."""
    cancelled: bool = False
    stopped: str = ""
    """Why it cancelled itself, if it did."""
    seeds: list[int] = []
    """One for each of the spec's `tasks`."""
    starts: list[Start] = []
    resumes: int = 0
    since: int = 0
    """On the bus, the sequence number of the last summary from before the last resume."""
    fork: Forking | None = None
    blames: str = ""
    """If `blame` made it, the run or the episode whose losses its forks examine."""
    rescores: str = ""
    """If `rescore` made it, the run whose episodes these are."""
    came_from_bus: bool = False
    """Whether that run was on a bus, whose model its spec need not name."""
    part_of: TrainingPart | None = None
    optimization: str = ""
    """If `optimize` made it, the id of its record."""

    @property
    def settings(self) -> Spec:
        return stored_spec(self.spec)

    @property
    def asked(self) -> int:
        """0 if it is not known."""
        return self.settings.asked if self.spec else 0

    def started(self, run_id: str, index: int) -> Started:
        """The repeats of a task follow each other, so that a server still has their common prompt cached."""
        data = self.starts[-1].data_sha256 if self.starts else ""
        if self.fork:
            started = self.fork.started(run_id, index, self.spec, index)
            started.data_sha256 = data
            return started
        task, repeat = divmod(index, (spec := self.settings).repeats)
        seed = self.seeds[task] if self.seeds else spec.seed + task
        text = spec.for_episode if spec.tasks else self.spec
        return Started(run_id=run_id, index=index, seed=seed, rollout=repeat, spec=text, data_sha256=data)

    def halted(self, reason: str = "") -> Self:
        """The first cause stands."""
        return self if self.cancelled else self.model_copy(update={"cancelled": True, "stopped": reason})
