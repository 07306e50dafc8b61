"""What `optimize` tried, which it writes as it goes and the console reads.

optimized/ID/optimization.json    the whole, without the candidates
optimized/ID/candidates/N.json    0 is the spec as it was, and N came of the Nth call to the rewriting model
optimized/ID/lock                 held while it goes on
optimized/ID/spec.yaml            the best so far
"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from waystate import journal
from waystate.analysis.comparison import Report
from waystate.errors import Missing, WaystateError, one_line
from waystate.journal import locks
from waystate.system import output
from waystate.system.home import home, make_private, writing

M = TypeVar("M", bound=BaseModel)

_WHOLE, _LOCK = "optimization.json", "lock"


class Result(BaseModel):
    episode: str
    task: str
    score: float
    """As the search counts it."""
    outcome: str


class Trial(BaseModel):
    results: list[Result] = []

    @property
    def score(self) -> float | None:
        return sum(each.score for each in self.results) / len(self.results) if self.results else None


class Candidate(BaseModel):
    number: int
    parent: int | None = None
    key: str = ""
    """That of the text which was rewritten."""
    texts: dict[str, str] = {}
    """Empty if the reply had no prompt."""
    reply: str = ""
    """What the rewriting model said before the prompt, or all that it said if there was none."""
    verdict: Literal["playing", "unusable", "dropped", "kept"] = "playing"
    problem: str = ""
    """Why it was unusable."""
    parent_batch: Trial = Trial()
    batch: Trial = Trial()
    """Both on the few tasks from which it was written. It is kept if it does better there."""
    ranking: Trial = Trial()
    """On the tasks that every candidate plays once it is kept."""


class Optimization(BaseModel):
    id: str
    name: str | None = None
    env: str
    agent: str
    rewriter: str
    division: str
    """Which tasks it learns from, and which it holds out."""
    state: Literal["running", "finished", "failed", "interrupted"] = "running"
    detail: str = ""
    """Why the search ended, or why the whole failed."""
    runs: dict[str, str] = {}
    """The ids of `before`, `search` and `after`, as each begins."""
    candidates: int = 0
    best: int = 0
    episodes: int = 0
    """Of the search."""
    cost: float | None = None
    report: Report | None = None
    """The held-out runs that have ended, side by side."""


def folder(name: str) -> Path:
    return home() / "optimized" / journal.parse_id(name)[0]


def names() -> list[str]:
    """Newest first."""
    return sorted((path.parent.name for path in home().glob(f"optimized/*/{_WHOLE}")), reverse=True)


def read(name: str) -> Optimization:
    is_alive = (
        locks.activity(folder(name) / _LOCK) == "playing"
    )  # First, or one that ends now would seem dead.
    found = _read(folder(name) / _WHOLE, Optimization, f"record of the optimization {name}")
    if found.state == "running" and not is_alive:
        found.state = "interrupted"
    return found


def candidate(name: str, number: int) -> Candidate:
    return _read(_path_of(name, number), Candidate, f"candidate {number} of {name}")


class Recorder:
    def __init__(self, whole: Optimization) -> None:
        self.whole = whole

    @contextlib.asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """However it ends, the record says how."""
        with writing(candidates := _path_of(self.whole.id, 0).parent):
            make_private(candidates)
        async with locks.held(folder(self.whole.id) / _LOCK, f"the optimization {self.whole.id}"):
            self.save()
            try:
                yield
            except Exception as error:
                self.whole.state, self.whole.detail = "failed", one_line(error, 2000)
                with contextlib.suppress(WaystateError):  # That may be what failed.
                    self.save()
                raise
            self.whole.state = "finished"
            self.save()

    def began(self, label: str, run_id: str) -> None:
        self.whole.runs[label] = run_id
        self.save()

    def save(self, changed: Candidate | None = None) -> None:
        if changed:
            _write(_path_of(self.whole.id, changed.number), changed)
            self.whole.candidates = max(self.whole.candidates, changed.number + 1)
        _write(folder(self.whole.id) / _WHOLE, self.whole)


def _path_of(name: str, number: int) -> Path:
    return folder(name) / "candidates" / f"{number}.json"


def _write(path: Path, record: BaseModel) -> None:
    with output.replacing(path) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def _read(path: Path, kind: type[M], what: str) -> M:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise Missing(f"there is no {what} in {home()}") from None
    except (OSError, ValidationError):
        raise journal.Damaged(f"the {what} cannot be read") from None
