"""A run while it goes on."""

from collections.abc import Mapping, Sequence

from waystate.journal import new_run_id
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import Event


class Progress:
    """Collects a run's episodes, so that they outlive an interruption. The terminal's displays extend it."""

    def __init__(self) -> None:
        self.run_id = new_run_id()
        self.entry = RunEntry()
        self.episodes: dict[int, Episode] = {}
        self.settled: set[int] = set()
        """The episodes that will not be played again, unless the run is resumed."""

    @property
    def run(self) -> Run:
        return Run.of(self.run_id, [self.episodes[index] for index in sorted(self.episodes)], self.entry)

    def recalled(self, episode: Episode) -> None:
        """It stopped before the run was resumed."""
        self.episodes[episode.index] = episode
        (self.settled.discard if episode.success is None else self.settled.add)(episode.index)

    def warn(self, text: str) -> None:
        """Something may make the results other than the user expects."""

    def waiting(self, reason: str) -> None:
        """Something slow must happen before the first episode."""

    def paused(self, reason: str) -> None:
        """Episodes are waiting for a model server. It may be said many times. "" says that none waits now."""

    def began(self) -> None:
        """The checks have passed, and episodes are starting."""

    def saw(self, events: Sequence[Event]) -> None:
        """More of the episode was journalled. Called only in a run of one episode."""

    def learned(self, version: int, figures: Mapping[str, float]) -> None:
        """In training, something was measured of a version."""

    def finished(self, episode: Episode) -> None:
        self.episodes[episode.index] = episode
        self.settled.add(episode.index)
