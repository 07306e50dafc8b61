"""The names that a model gave to a run's causes. They are kept, so that the console and later reports have them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from waystate.analysis.causes.groups import Cause
from waystate.system import output
from waystate.system.home import home, make_private, writing


class Names(BaseModel):
    model: str = ""
    groups: list[tuple[str, list[str]]] = []
    """Each name, with the episodes that it was given to."""


def keep(run_id: str, model: str, causes: Sequence[Cause]) -> None:
    groups = [(cause.name, [case.episode for case in cause.episodes]) for cause in causes if cause.name]
    with writing(path := _path(run_id)):
        make_private(path.parent)
    with output.replacing(path) as draft:
        draft.write_text(Names(model=model, groups=groups).model_dump_json(), encoding="utf-8")


def recall(run_id: str, causes: Sequence[Cause]) -> str:
    """Names each group that has gained no episode since. Returns the model that named them, if any."""
    names = Names()
    with contextlib.suppress(OSError, ValidationError):
        names = Names.model_validate_json(_path(run_id).read_bytes())
    by_episode = {episode: name for name, episodes in names.groups for episode in episodes}
    for cause in causes:
        if len(given := {by_episode.get(case.episode, "") for case in cause.episodes}) == 1:
            cause.name = given.pop()
    return names.model if any(cause.name for cause in causes) else ""


def _path(run_id: str) -> Path:
    return home() / "causes" / f"{run_id}.json"
