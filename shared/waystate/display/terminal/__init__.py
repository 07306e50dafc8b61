"""Runs and episodes, for a terminal. Whatever a model or an environment wrote is shown as plain text."""

import io
from collections.abc import Iterable

from rich.console import Console, RenderableType

from waystate import journal
from waystate.display.terminal import episode, run
from waystate.errors import BadInput
from waystate.journal.attempts import attempts
from waystate.journal.overview import overview
from waystate.journal.stores import Stores

_READ = 1000


async def viewed(
    stores: Stores, name: str, *, calls: bool = False, attempt: int | None = None
) -> Iterable[RenderableType]:
    """The run or the episode of that name, in pieces. A run of one episode is shown as that episode."""
    run_id, index = journal.parse_id(resolved := await stores.resolve(name))
    if index is None and await stores.asked(run_id) != 1:
        if attempt:
            raise BadInput(f"only an episode has attempts; give one, such as {run_id}-0")
        whole, repeated = await overview(stores, run_id), (await stores.entry(run_id)).settings.repeats > 1
        stored = await stores.run(run_id, None if repeated else _READ)  # Tallies cannot be clustered.
        partial = whole if len(stored.episodes) == _READ < whole.episodes else None
        stored = stored if partial else whole.so_far(stored)
        return [run.table(stored), run.totals(stored, partial), *run.standing(whole)]
    history = await stores.history(resolved, attempt)
    summary = journal.summary_of(history, resolved)
    if summary.outcome == "running" and await stores.activity(run_id) == "died":
        summary = summary.interrupted()
    return episode.whole(attempts(history)[-1], summary, calls=calls)


def as_text(*view: RenderableType) -> str:
    console = Console(file=(out := io.StringIO()), width=110, force_jupyter=False, color_system=None)
    for piece in view:
        console.print(piece)
    return out.getvalue()
