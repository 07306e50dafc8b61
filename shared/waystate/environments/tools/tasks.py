"""A user's file of tasks. All of it is read and checked before any is played."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, TypeAdapter

from waystate import plugins
from waystate.environments.datasets import digests, sheets
from waystate.environments.datasets.problems import OR_DOWNLOAD
from waystate.environments.datasets.records import placed, valid
from waystate.environments.interface import Setup
from waystate.errors import BadInput, one_line
from waystate.v1.world_pb2 import Image

MAX_GOAL_CHARS = 1_000_000
MAX_DEPTH = 100

_OURS = ("id", "goal", "answer", "type", "split", "expert")
_QUOTED_LIST = re.compile(r"""\[\s*['"“‘].*['"”’],?\s*\]""", re.DOTALL)  # noqa: RUF001
_Request = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_GOAL_CHARS)]


class _Required(BaseModel, coerce_numbers_to_str=True):
    id: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
        BeforeValidator(lambda id: _as_typed(id)),
    ]
    goal: Annotated[list[_Request], BeforeValidator(lambda goal: _as_list(goal)), Field(min_length=1)]


class Row(NamedTuple):
    id: str
    requests: list[str]
    """What the user says, turn by turn."""
    fields: dict[str, Any]
    place: str
    answer_cell: str = ""
    """In a spreadsheet, the answer as it was typed."""

    def label(self, name: str) -> str:
        """Its `type` or `split`. A field of that name which is not a short text is the environment's own."""
        value = self.fields.get(name)
        return value.strip() if isinstance(value, str) and len(value) <= 200 else ""

    def digest(self, images: Mapping[str, Sequence[Image]]) -> str:
        """Of all but its id and the fields that only sort it or teach it. `images` count by their content."""
        others = {name: value for name, value in self.fields.items() if name not in (*_OURS, *images)}
        shown = [image.sha256 for some in images.values() for image in some]
        return digests.of_value([self.requests, self.answers, others, *shown])

    @property
    def answers(self) -> list[str]:
        """Any of them is right."""
        given = self.fields.get("answer")
        if self.answer_cell and not _is_texts(given):
            return [self.answer_cell]
        return [text for text in map(_as_text, _as_list(given)) if text.strip()]

    @property
    def has_doubtful_answer(self) -> bool:
        """Whether its cell, such as [1, 2, 3], may be one answer as well as a list of them."""
        given = self.fields.get("answer")
        is_like_list = isinstance(given, list) or _QUOTED_LIST.fullmatch(self.answer_cell)
        return bool(self.answer_cell and is_like_list and not _is_texts(given))

    @property
    def has_expert(self) -> bool:
        return isinstance(steps := self.fields.get("expert"), list) and bool(steps)

    @property
    def expert(self) -> list[str]:
        """The actions that solve it."""
        steps = self.fields["expert"] if self.has_expert else []
        return [step if isinstance(step, str) else json.dumps(step, ensure_ascii=False) for step in steps]


Check = Callable[[Row], object]
Claim = Callable[[Row], str]


def read(setup: Setup, check: Check, claim: Claim, columns: Mapping[str, str] = {}) -> Iterator[Row]:
    """The rows of `--split` and of the type that NAME:TASK asks for. `check` raises `BadInput` for a bad one.

    `claim` is given every row, and returns the place of an earlier one with the same id, or "". `columns` are
    the file's names for our fields.
    """
    try:
        yield from chosen(_rows(path_of(setup), check, claim, columns), setup)
    except BadInput as error:  # The file is the user's own.
        raise BadInput(str(error).removesuffix(OR_DOWNLOAD)) from None


def chosen(rows: Iterator[Row], setup: Setup) -> Iterator[Row]:
    return _labelled(_labelled(rows, "split", setup.split or ""), "type", setup.task)


def path_of(setup: Setup) -> Path:
    if not setup.data:
        raise BadInput(
            "give the tasks with --data FILE: JSON Lines, JSON, CSV, Excel or Parquet, with an id and a goal"
        )
    return Path(setup.data).expanduser()


def _rows(path: Path, check: Check, claim: Claim, columns: Mapping[str, str]) -> Iterator[Row]:
    required, row = TypeAdapter(_Required), None
    for fields, place, answer_cell in _records(path, columns):
        _check_depth(fields, place)
        known = valid(required, fields, place)
        if earlier := claim(row := Row(known.id, known.goal, fields, place, answer_cell)):
            first = earlier.removeprefix(f"{path}, ")
            raise BadInput(f"{place}: the id {one_line(known.id, 80)!r} is also that of {first}")
        check(row)
        yield row
    if row is None:
        raise BadInput(f"{path} holds no tasks")


def _records(path: Path, columns: Mapping[str, str]) -> Iterator[tuple[dict[str, Any], str, str]]:
    if sheets.is_sheet(path):
        for record, place in sheets.rows(path, [columns.get(name, name).lower() for name in ("id", "goal")]):
            cells = _spelled(record, place, columns)
            fields = {name: _decoded(name, cell, place) for name, cell in cells.items()}
            yield fields, place, cells.get("answer", "")
    else:
        mapping = TypeAdapter(dict[str, Any])
        for one, place in placed(path):
            yield _spelled(valid(mapping, one, place), place, columns), place, ""


def _decoded(name: str, cell: str, place: str) -> Any:
    """A cell may hold a JSON list or object, where its column can take one."""
    if name == "id" or not cell.startswith(("[", "{")):
        return cell
    try:
        value = json.loads(cell)
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError:
        if name == "goal" and _QUOTED_LIST.fullmatch(cell):
            cure = """write ["First.", "Second."] for several requests, or put one request inside ["..."]"""
            raise BadInput(f"{place}: the goal looks like a list, but is not JSON; {cure}") from None
        return cell
    return cell if name == "goal" and not _is_texts(value) else value


def _check_depth(fields: dict[str, Any], place: str) -> None:
    """Copying, hashing and checking a row all recurse into it."""
    level: list[Any] = [fields]
    for _ in range(MAX_DEPTH):
        inside = (one for outer in level for one in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [one for one in inside if isinstance(one, dict | list)]):
            return
    raise _too_deep(place)


def _too_deep(place: str) -> BadInput:
    return BadInput(f"{place}: a row may be nested at most {MAX_DEPTH} deep; correct it")


def _labelled(rows: Iterator[Row], name: str, wanted: str) -> Iterator[Row]:
    is_found, others = False, set[str]()
    for row in rows:
        if not wanted or row.label(name).lower() == wanted.lower():
            is_found = True
            yield row
        elif not is_found:
            others.add(row.label(name))
    if is_found:
        return
    if known := others - {""}:
        raise plugins.unknown(name, wanted, list(known))
    raise BadInput(f"no task has a `{name}` field, so none has the {name} {one_line(wanted, 60)!r}")


def _spelled(record: dict[str, Any], place: str, columns: Mapping[str, str]) -> dict[str, Any]:
    """With our own fields in lower case. One of the `columns` is there under both of its names."""
    names: dict[str, str] = {}
    for name in record:
        if (first := names.setdefault(name.lower() if name.lower() in _OURS else name, name)) != name:
            raise BadInput(f"{place}: {first!r} and {name!r} both name the task's {name.lower()}; rename one")
    names |= {
        ours: name for ours, theirs in columns.items() for name in record if name.lower() == theirs.lower()
    }
    return {ours: record[name] for ours, name in names.items()}


def _as_typed(value: object) -> object:
    """pandas writes 5 as 5.0 if its column has a gap or a fraction, and writes the gap as NaN."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return None if isinstance(value, float) and math.isnan(value) else value


def _as_text(answer: object) -> str:
    if isinstance(answer := _as_typed(answer), bool | list | dict):
        return json.dumps(answer, ensure_ascii=False, default=str)
    return "" if answer is None else str(answer)


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, str) for one in value)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
