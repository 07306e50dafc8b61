"""The newest figures of training on the bus. The learner reports an update's, and the coordinator the rest."""

from collections.abc import Mapping, Sequence

from prometheus_client import Gauge

from waystate.training.diagnosis import Problem

_FIGURES = Gauge("waystate_training_figure", "The newest value of each figure of training.", ["figure"])
_PROBLEMS = Gauge("waystate_training_problem", "1 for each thing that seems to be going wrong.", ["cause"])


def record(figures: Mapping[str, float]) -> None:
    for name, value in figures.items():
        _FIGURES.labels(name).set(value)


def warn(problems: Sequence[Problem]) -> None:
    _PROBLEMS.clear()
    for problem in problems:
        _PROBLEMS.labels(problem.cause).set(1)


def forget() -> None:
    _FIGURES.clear()
