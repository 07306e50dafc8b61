"""A run as it happens, on standard error."""

import time
from collections.abc import Sequence

from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from waystate.agent import State, apply
from waystate.display.terminal.episode import Story
from waystate.journal.summary import Episode
from waystate.running.progress import Progress
from waystate.system.terminal import printable
from waystate.v1.trajectory_pb2 import Event

_PLAIN_UPDATES = 10
_REMINDER_SECONDS = 60


class Count(Progress):
    """For work on stored episodes."""

    def __init__(self, console: Console, what: str = "episodes") -> None:
        super().__init__()
        self.live = Live(Spinner("dots"), console=console, transient=True, redirect_stdout=False)
        self.done = 0
        self._what = what

    def waiting(self, reason: str) -> None:
        self.live.console.print(Text(printable(reason), "dim"))

    def warn(self, text: str) -> None:
        self.live.console.print(Text(printable(f"note: {text}"), "yellow"))

    def finished(self, episode: Episode) -> None:
        self.done += 1
        self.live.update(Spinner("dots", f"{self.done} {self._what}"))


class Display(Progress):
    """One episode is told step by step above its plan; many get a bar. Without a terminal, plain lines."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.state, self.story = State(), Story()
        self.live = Live(Group(), console=console, transient=True, redirect_stdout=False)
        self._console = console
        self._total = 0
        self._wins = self._failed = 0
        self._quiet_until: dict[str, float] = {}
        self._bar = bars.Progress(
            bars.BarColumn(), bars.MofNCompleteColumn(), "{task.description}", bars.TimeElapsedColumn()
        )
        self._task = self._bar.add_task("won 0", total=None, start=False)

    def waiting(self, reason: str) -> None:
        self._console.print(Text(printable(reason), "dim"))
        self.live.update(Spinner("dots"))

    def paused(self, reason: str) -> None:
        if reason and time.monotonic() >= self._quiet_until.get(reason, 0):
            self._quiet_until[reason] = time.monotonic() + _REMINDER_SECONDS
            self._console.print(Text(printable(f"paused: {reason}"), "yellow"))

    def warn(self, text: str) -> None:
        self._console.print(Text(printable(f"note: {text}"), "yellow"))

    def began(self) -> None:
        self._total = self.entry.asked
        if self.entry.resumes and self.settled:
            self.waiting(
                f"resuming {self.run_id}: {len(self.settled):,} of {self._total:,} episodes are kept"
            )
        self._update()
        self._bar.start_task(self._task)
        self.live.update(self._bar if self._total > 1 else Spinner("dots"))

    def saw(self, events: Sequence[Event]) -> None:
        for event in events:
            for line in self.story.told(self.story.passages(self.state, event)):
                self._console.print(line)
            self.state = apply(self.state, event)
        self.live.update(Group(self.story.checklist(self.state), Spinner("dots")), refresh=True)

    def finished(self, episode: Episode) -> None:
        self._wins += bool(episode.success) and episode.index not in self.settled
        self._failed += episode.success is None and episode.index not in self.settled
        super().finished(episode)
        self._update()
        done = len(self.settled)
        if (
            not self._console.is_terminal
            and self._total > 1
            and done % -(-self._total // _PLAIN_UPDATES) == 0
        ):
            self._console.print(f"{done}/{self._total} episodes, {self._so_far}", highlight=False)

    def recalled(self, episode: Episode) -> None:
        self._wins += bool(episode.success) and episode.index not in self.settled
        self._failed -= episode.success is None and episode.index in self.settled
        super().recalled(episode)

    @property
    def _so_far(self) -> str:
        return f"won {self._wins}" + (f", {self._failed} not scored" if self._failed else "")

    def _update(self) -> None:
        self._bar.update(self._task, total=self._total, completed=len(self.settled), description=self._so_far)
