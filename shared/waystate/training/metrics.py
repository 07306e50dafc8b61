"""The newest figures of training on the bus. The learner reports an update's, and the coordinator the rest."""

from collections.abc import Mapping

from prometheus_client import Gauge

_FIGURES = Gauge("waystate_training_figure", "The newest value of each figure of training.", ["figure"])


def record(figures: Mapping[str, float]) -> None:
    for name, value in figures.items():
        _FIGURES.labels(name).set(value)


def forget() -> None:
    _FIGURES.clear()
