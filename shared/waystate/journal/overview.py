"""A run at a glance: what it is, how it stands, and how much of it was scored."""

from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import BaseModel

from waystate import plugins
from waystate.errors import WaystateError, one_line
from waystate.journal import parse_id
from waystate.journal.averages import ratio
from waystate.journal.intervals import left_out_range
from waystate.journal.run_summary import Run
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
    blames: str = ""
    """If its episodes are forks that `blame` played, what they examine. Their success is not the agent's."""
    forked_at: int | None = None
    """If `fork` made it, the steps that its episodes keep of their parent."""
    asked: int = 0
    episodes: int = 0
    """Those that have stopped."""
    scored: int = 0
    to_come: int = 0
    """Those that a run which is going on has yet to finish."""
    left_out: int = 0
    """Asked for and not scored, with those to come."""
    won: int = 0
    success_rate: float | None = None
    success_range: tuple[float, float] | None = None
    """The rate if all that are left out were lost, and if all were won."""

    @property
    def missed(self) -> int:
        """Those that are left out, and not still to come."""
        return self.left_out - self.to_come

    def so_far(self, run: Run) -> Run:
        """`run` has all the episodes that have stopped. While it goes on, the others are not left out."""
        return run.model_copy(update={"to_come": run.asked - len(run.episodes)}) if self.to_come else run


async def load_run(stores: Stores, name: str) -> Run:
    whole = await overview(stores, parse_id(await stores.resolve(name))[0])
    return whole.so_far(await stores.run(whole.run))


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
    to_come = asked - tally.episodes if state == "running" else 0
    return Overview(
        run=run_id,
        name=spec.name if spec else None,
        tags=spec.tags if spec else [],
        task=(first[0].task if first else "") or (spec.env if spec else ""),
        agent=spec.agent if spec else "",
        model=spec.model.name if spec else None,
        state=state,
        detail=entry.stopped if state == "stopped" else "",
        blames=entry.blames,
        forked_at=entry.fork.step if entry.fork else None,
        asked=asked,
        episodes=tally.episodes,
        scored=scored,
        to_come=to_come,
        left_out=asked - scored,
        won=tally.won,
        success_rate=ratio(tally.won, scored),
        success_range=left_out_range(tally.won, scored, asked - scored - to_come),
    )
