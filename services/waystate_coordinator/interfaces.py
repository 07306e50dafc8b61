"""What the coordinator needs of the place where it trains: this process, or the bus."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from waystate.operators.dispatch import Operators
from waystate.running import stages
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate.v1.training_pb2 import Batch
from waystate.v1.trajectory_pb2 import Reset, Started


class Stage(stages.Stage, Protocol):
    """Where episodes are played."""

    def pin(self, started: Started) -> Operators:
        """Give `started` the variants that its whole group is to use."""

    async def preview(self, started: Started) -> Reset: ...


class Weights(Protocol):
    """The learner, its checkpoints, and the model servers."""

    @property
    def frozen(self) -> str:
        """What servers call the model of the roles that are not trained."""

    def name(self, version: int) -> str:
        """What they call a version."""

    async def update(self, batch: Batch) -> Mapping[str, float]:
        """Returns its figures, once the batch's version is stored."""

    async def logprobs(
        self, version: int, samples: Sequence[TokenRecord], strength: float
    ) -> Sequence[float]:
        """The learner's, for each sampled id of each sample in turn. `strength` multiplies the adapter."""

    async def publish(self, version: int, example: ModelCall, strength: float = 1) -> list[TokenRecord]:
        """Load a version on every server. Returns their samples for `example`, with the adapter at `strength`."""

    async def retire(self, below: int) -> None: ...

    async def note(self, version: int, figures: Mapping[str, float]) -> None: ...
