"""Rounds of distillation as they happen, on standard error."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track
from rich.text import Text

from waystate.display.sheets import rate
from waystate.display.terminal.live import Display
from waystate.system.terminal import printable
from waystate.training.checkpoints import success_range
from waystate.training.distillation.teaching import Watcher
from waystate.training.settings import Training
from waystate.training.tracking import Tracking
from waystate.v1.origin_pb2 import ModelCall


class Rounds(Tracking, Watcher):
    def __init__(self, console: Console, training: Training, folder: Path) -> None:
        super().__init__(training, folder)
        self._console = console
        self._total = training.train.distill.rounds
        self._began = time.monotonic()

    def waiting(self, reason: str) -> None:
        self._console.print(Text(printable(reason), "dim"))

    def warn(self, text: str) -> None:
        self._console.print(Text(f"warning: {printable(text)}", "yellow"))

    @contextlib.contextmanager
    def playing(self, number: int, player: str) -> Iterator[Display]:
        self._console.print(f"round {number} of {self._total}: {player} plays", highlight=False)
        with (display := Display(self._console)).live:
            yield display

    def learning(self, batches: Sequence[list[ModelCall]]) -> Iterable[list[ModelCall]]:
        return track(batches, "learning", console=self._console, transient=True)

    def learned(self, version: int, figures: Mapping[str, float]) -> None:
        super().learned(version, figures)
        self._console.print(
            f"round {version}: won {rate(figures['success'], success_range(figures))}, {figures['lessons']:,} lessons, "
            f"loss {figures['loss']:.3f}, {(time.monotonic() - self._began) / 60:.1f} minutes in all",
            highlight=False,
        )
