"""A run at a glance: what it is, how it stands, and how much of it was scored."""

from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import BaseModel

from waystate import plugins
from waystate.errors import WaystateError, one_line
from waystate.journal.averages import ratio
from waystate.journal.intervals import left_out_range
from waystate.journal.searching import Subject
from waystate.journal.stores import Stores

RunState = Literal["running", "finished", "stopped", "cancelled", "interrupted", "unreadable"]


class Overview(BaseModel):
    run: str
    name: str | None = None
    tags: list[str] = []
    task: str = ""
    agent: str = ""
    model: str | None = None
    state: RunState
    detail: str = ""
    """Why it stopped, or cannot be read."""
    asked: int = 0
    episodes: int = 0
    """Those that have stopped."""
    scored: int = 0
    left_out: int = 0
    """Asked for and not scored."""
    won: int = 0
    success_rate: float | None = None
    success_range: tuple[float, float] | None = None
    """The rate if all that are left out were lost, and if all were won."""

    @property
    def to_come(self) -> int:
        """Among those left out so far, the episodes that a run which is going on has yet to finish."""
        return self.asked - self.episodes if self.state == "running" else 0

    @property
    def range_so_far(self) -> tuple[float, float] | None:
        """As `success_range`, without those."""
        return left_out_range(self.won, self.scored, self.left_out - self.to_come)


async def overview(stores: Stores, run_id: str) -> Overview:
    try:
        return await _read(stores, run_id)
    except WaystateError as error:
        if stores.bus and not stores.bus.nats.is_connected:
            raise
        return Overview(run=run_id, state="unreadable", detail=one_line(error))


async def matching(
    stores: Stores,
    words: Sequence[str] = (),
    tags: Sequence[str] = (),
    state: str | None = None,
    limit: int = 0,
) -> list[Overview]:
    """The newest `limit` runs that have all the words and tags, oldest first. 0 is no limit."""
    if state and state not in get_args(RunState):
        raise plugins.unknown("state", state, list(get_args(RunState)))
    found: list[Overview] = []
    for run_id in reversed(await stores.runs()):
        if words or tags:  # Counting a run's episodes costs far more than reading its spec.
            run = await Subject.read(stores, run_id)
            if not run.has(words) or not set(tags) <= set(run.spec.tags if run.spec else ()):
                continue
        if state in (None, (line := await overview(stores, run_id)).state):
            found.append(line)
            if len(found) == limit:
                break
    return found[::-1]


async def _read(stores: Stores, run_id: str) -> Overview:
    activity = await stores.activity(run_id)  # First, or a run that ends just now would seem unfinished.
    entry, tally = await stores.entry(run_id), await stores.tally(run_id)
    spec, first = await stores.spec(run_id), (await stores.run(run_id, 1)).episodes
    asked, scored = max(entry.asked, tally.episodes), tally.won + tally.lost
    state: RunState = "finished"
    if activity == "playing" and not (entry.spec and scored == asked) and not entry.cancelled:
        state = "running"
    elif scored < asked and entry.cancelled and entry.spec:
        state = "stopped" if entry.stopped else "cancelled"
    elif tally.episodes < asked or (activity == "died" and (scored < asked or not entry.spec)):
        state = "interrupted"
    return Overview(
        run=run_id,
        name=spec.name if spec else None,
        tags=spec.tags if spec else [],
        task=(first[0].task if first else "") or (spec.env if spec else ""),
        agent=spec.agent if spec else "",
        model=spec.model.name if spec else None,
        state=state,
        detail=entry.stopped if state == "stopped" else "",
        asked=asked,
        episodes=tally.episodes,
        scored=scored,
        left_out=asked - scored,
        won=tally.won,
        success_rate=ratio(tally.won, scored),
        success_range=left_out_range(tally.won, scored, asked - scored),
    )
