"""A training run as it happens: a progress bar, warnings, and a picture of the learning curve."""

from collections.abc import Mapping
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from waystate.display.sheets import extremes, rate
from waystate.system.terminal import printable
from waystate.training import diagnosis
from waystate.training.checkpoints import Checkpoint, success_range
from waystate.training.tracking import Tracking

_SHOWN = {
    "score": "score {:.2f}",
    "entropy": "entropy {:.2f}",
    "flat_groups": "flat groups {:.0%}",
    "clipped": "clipped {:.0%}",
    "kl": "KL {:.2f}",
}


class Curves(Tracking):
    def __init__(self, console: Console, checkpoint: Checkpoint, folder: Path) -> None:
        super().__init__(checkpoint.training, folder)
        self.live = Live(Spinner("dots"), console=console, transient=True, redirect_stdout=False)
        self._console = console
        self._checkpoint = checkpoint
        self._causes: set[str] = set()
        self._bar = bars.Progress(
            bars.BarColumn(), bars.MofNCompleteColumn(), "{task.description}", bars.TimeRemainingColumn()
        )
        self._task = self._bar.add_task(
            "", total=checkpoint.training.train.updates, completed=checkpoint.version
        )

    def waiting(self, reason: str) -> None:
        self._console.print(Text(printable(reason), "dim"))

    def warn(self, text: str) -> None:
        self._console.print(Text(f"warning: {printable(text)}", "yellow"))

    def began(self) -> None:
        super().began()
        self.waiting(f"checkpoints and TensorBoard's log are in {self._folder}")
        self.live.update(self._bar)

    def learned(self, version: int, figures: Mapping[str, float]) -> None:
        super().learned(version, figures)
        if "success" in figures:
            others = (form.format(figures[name]) for name, form in _SHOWN.items() if name in figures)
            said = ", ".join([f"success {rate(figures['success'], success_range(figures))}", *others])
            self._bar.update(self._task, completed=version, description=said)
            if not self._console.is_terminal:
                self._console.print(Text(f"update {version}: {said}"))
        if "held_out/success" in figures:
            said = f"version {version}: held-out success {figures['held_out/success']:.1%}"
            if count := figures.get("held_out/episodes"):
                said += f" of {count:.0f} episodes"
            if ends := success_range(figures, "held_out/"):
                said += f", and {extremes(ends)}"
            self._console.print(Text(said, "bold"))
        problems = diagnosis.problems(self._checkpoint)
        for problem in problems:
            if problem.cause not in self._causes:  # Once, for as long as it lasts.
                self.warn(problem.text)
        self._causes = {problem.cause for problem in problems}

    def close(self) -> None:
        super().close()
        if self._logs:
            self._draw()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="update", ylabel="success, %", ylim=(0, 100))
        for name, label, style in (
            ("success", "training, sampled", "-"),
            ("held_out/success", "held out", "o-"),
        ):
            curve = self._checkpoint.curves.get(name, {})
            axes.plot(list(curve), [100 * value for value in curve.values()], style, label=label)
        for version in self._checkpoint.curves.get("held_out/left_out", {}):
            if ends := self._checkpoint.success_range("held_out/", version):
                axes.vlines(version, 100 * ends[0], 100 * ends[1], color="C1", linestyles="dotted")
        axes.grid(alpha=0.2)
        axes.legend(frameon=False)
        figure.savefig(self._folder / "curve.png", dpi=110)
