"""A user's file of tasks. All of it is read and checked before any is played."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, TypeAdapter

from waystate import plugins
from waystate.environments.datasets import digests
from waystate.environments.datasets.records import OR_DOWNLOAD, table, valid
from waystate.environments.interface import Setup
from waystate.errors import BadInput, one_line

MAX_GOAL_CHARS = 1_000_000

_OURS = ("id", "goal", "answer", "type", "split", "expert")
_Request = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_GOAL_CHARS)]


class _Required(BaseModel, coerce_numbers_to_str=True):
    id: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    goal: Annotated[list[_Request], BeforeValidator(lambda goal: _as_list(goal)), Field(min_length=1)]


class Row(NamedTuple):
    id: str
    requests: list[str]
    """What the user says, turn by turn."""
    fields: dict[str, Any]
    place: str

    def label(self, name: str) -> str:
        """Its `type` or `split`. A field of that name which is not a short text is the environment's own."""
        value = self.fields.get(name)
        return value.strip() if isinstance(value, str) and len(value) <= 200 else ""

    @property
    def digest(self) -> str:
        """Of all but its id and the fields that only sort it or teach it."""
        others = {name: value for name, value in self.fields.items() if name not in _OURS}
        return digests.of_value([self.requests, self.answers, others])

    @property
    def answers(self) -> list[str]:
        """Any of them is right."""
        given = _as_list(self.fields.get("answer", ""))
        texts = (
            one if isinstance(one, str) else json.dumps(one, default=str) for one in given if one is not None
        )
        return [text for text in texts if text.strip()]

    @property
    def expert(self) -> list[str]:
        """The actions that solve it."""
        steps = steps if isinstance(steps := self.fields.get("expert"), list) else []
        return [step if isinstance(step, str) else json.dumps(step, ensure_ascii=False) for step in steps]


def read(setup: Setup, check: Callable[[Row], object]) -> list[Row]:
    """The rows of `--split` and of the type that NAME:TASK asks for. `check` raises `BadInput` for a bad one."""
    if not setup.data:
        raise BadInput(
            "give the tasks with --data FILE: JSON Lines, JSON, CSV or Parquet, with an id and a goal"
        )
    try:
        rows = _rows(Path(setup.data).expanduser(), check)
    except BadInput as error:  # The file is the user's own.
        raise BadInput(str(error).removesuffix(OR_DOWNLOAD)) from None
    return _labelled(_labelled(rows, "split", setup.split or ""), "type", setup.task)


def _rows(path: Path, check: Callable[[Row], object]) -> list[Row]:
    required, rows = TypeAdapter(_Required), dict[str, Row]()
    for record, place in table(path, "goal"):
        fields = {_spelled(name): value for name, value in record.items()}
        known = valid(required, fields, place)
        if earlier := rows.get(known.id):
            first = earlier.place.removeprefix(f"{path}, ")
            raise BadInput(f"{place}: the id {one_line(known.id, 80)!r} is also that of {first}")
        check(rows.setdefault(known.id, Row(known.id, known.goal, fields, place)))
    if not rows:
        raise BadInput(f"{path} holds no tasks")
    return list(rows.values())


def _labelled(rows: list[Row], name: str, wanted: str) -> list[Row]:
    if chosen := [row for row in rows if not wanted or row.label(name).lower() == wanted.lower()]:
        return chosen
    if known := {row.label(name) for row in rows} - {""}:
        raise plugins.unknown(name, wanted, list(known))
    raise BadInput(f"no task has a `{name}` field, so none has the {name} {one_line(wanted, 60)!r}")


def _spelled(name: str) -> str:
    return name.lower() if name.lower() in _OURS else name


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
