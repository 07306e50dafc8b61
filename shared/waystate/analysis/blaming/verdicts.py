"""What a run of `blame`'s forks shows. It is read from the journal, so the console can show it later."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pydantic import BaseModel

from waystate import journal
from waystate.agent import State, forks, moments, requests, threads
from waystate.analysis import replies
from waystate.analysis.blaming.falls import Trials
from waystate.analysis.findings import Failure, examine
from waystate.analysis.forms import Forms
from waystate.calls import calls_in, written
from waystate.errors import Missing, ReplayMismatch, one_line
from waystate.journal.averages import Estimate
from waystate.journal.intervals import wilson_interval
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.running.forking import Parent
from waystate.spec import Spec, stored_spec
from waystate.spec.checking import differing
from waystate.v1.trajectory_pb2 import Event

NO_STEP = "(no step is singled out)"
MISMATCH = ReplayMismatch.stop_reason

_INCIDENTAL = ("name", "tags", "seed", "episodes", "tasks", "repeats")
_EXAMPLES = 5


class Point(BaseModel):
    step: int
    forks: int
    """Those that kept this many steps. 0 at the end, where the episode is lost for certain."""
    won: int
    chance: Estimate


class Alternative(BaseModel):
    action: str
    forks: int = 0
    won: int = 0
    episode: str = ""
    """A fork that took it and won."""


class Blame(BaseModel):
    episode: str
    finding: str = ""
    """In a sentence."""
    step: int | None = None
    """At which the chance of success fell. None if the evidence singles out no step."""
    fall: Estimate | None = None
    action: str = ""
    """What the episode did at that step, as `fork --action` takes it. For an own agent, it is its model's reply."""
    better: list[Alternative] = []
    """What forks did there instead, and won by. The best is first."""
    suspects: tuple[int, int] | None = None
    """The first and the last step at which it may have fallen. None if no fork won."""
    curve: list[Point]
    forks: int
    left_out: int
    """Forks that were not scored."""
    mismatches: int = 0
    """Those among them that ended in `replay_mismatch`."""
    mismatch: str = ""
    """What differed in the first."""
    failure: Failure | None
    """The first failed predicate, which needs no forks."""
    planned: bool
    """Whether `failure` is of a predicate that the agent planned. Otherwise it only says that the task was lost."""


class Cause(BaseModel):
    form: str
    """Of the actions that are blamed, with their names and numbers blanked."""
    episodes: int
    examples: list[str]


class Blames(BaseModel):
    run: str
    """The run of the forks."""
    of: str
    lost: int
    """The lost episodes there, whether or not they were examined."""
    changes: dict[str, Any] = {}
    """The settings in which the forks differ from their parents."""
    episodes: list[Blame] = []
    causes: list[Cause] = []


async def read(stores: Stores, run_id: str) -> Blames:
    name = (await stores.entry(run_id)).blames
    lost = (await stores.tally(name)).lost if journal.parse_id(name)[1] is None else 1
    result, spec = Blames(run=run_id, of=name, lost=lost), await stores.spec(run_id)
    forms, groups = Forms(), dict[str, list[str]]()
    async for parent, found in each(stores, run_id):
        result.episodes.append(found)
        groups.setdefault(_form(found, parent.end, forms), []).append(found.episode)
    if spec and result.episodes:
        result.changes = changes(parent, spec)
    result.causes = [
        Cause(form=forms.label(form), episodes=len(names), examples=names[:_EXAMPLES])
        for form, names in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    return result


def changes(parent: Parent, spec: Spec) -> dict[str, Any]:
    return {key: now for key, (_, now) in differing(parent.spec, spec).items() if key not in _INCIDENTAL}


async def each(stores: Stores, run_id: str, only: str = "") -> AsyncIterator[tuple[Parent, Blame]]:
    """Every episode that the run examined, or the one of that id. One whose steps are gone is passed over."""
    by_parent: dict[str, list[Episode]] = {}
    for fork in (await stores.run(run_id)).episodes:
        if fork.parent and only in ("", fork.parent):
            by_parent.setdefault(fork.parent, []).append(fork)
    spec = await stores.spec(run_id)
    for name in sorted(by_parent, key=journal.parse_id):
        try:
            parent = await Parent.read(stores, name)
        except (Missing, journal.Damaged):
            continue
        yield parent, await _blame(stores, parent, spec or parent.spec, by_parent[name])


def no_trials(parent: Parent, spec: Spec) -> Trials:
    """An episode that gave up, or ran out of context, may have been lost in the step that it did not take."""
    steps = parent.end.steps
    return Trials.none(steps + (not forks.is_decided(parent.state_at(steps, spec))))


def taken(parent: Parent, events: Sequence[Event], step: int) -> str:
    """At that step of the parent, or in its place in a fork, whichever `events` belong to."""
    if parent.end.is_own:
        call = own_call(parent, events, step)
        return replies.written(parent.end, call) if call else ""
    for before, event, after in moments(events):
        if after.steps == step > before.steps:
            return written(event.acted) if event.HasField("acted") else f"probe {event.probed.field}"
    return ""


def own_call(parent: Parent, events: Sequence[Event], step: int) -> threads.Call | None:
    if step > parent.end.steps:
        return None
    ignored = stored_spec(events[0].started.spec).agent_options.ignore
    return replies.counterpart(threads.calls_of(parent.events)[step - 1], events, ignored)


async def _blame(stores: Stores, parent: Parent, spec: Spec, played: Sequence[Episode]) -> Blame:
    trials, scored = no_trials(parent, spec), [fork for fork in played if fork.success is not None]
    for fork in scored:
        trials.count(fork.forked_at or 0, bool(fork.success))
    counts = [*zip(trials.won + trials.lost, trials.won, strict=True), (0, 0)]
    mismatched = [fork for fork in played if fork.stop_reason == MISMATCH]
    found = Blame(
        episode=parent.end.id,
        step=(step := trials.culprit()),
        suspects=trials.suspects() if trials.won.any() else None,
        curve=[
            Point(step=at, forks=total, won=won, chance=_estimate(trials.chance(at)))
            for at, (total, won) in enumerate(counts)
            if total or at == len(trials.won)
        ],
        forks=len(played),
        left_out=len(played) - len(scored),
        mismatches=len(mismatched),
        mismatch=mismatched[0].detail if mismatched else "",
        failure=examine(parent.events)[0].failure,
        planned=parent.end.planning.plan is not None and parent.end.first_failed != requests.SERVED,
    )
    if step:
        found.fall, found.action = _estimate(trials.fall(step)), taken(parent, parent.events, step)
        others = await _alternatives(
            stores, parent, [fork for fork in scored if fork.forked_at == step - 1], step
        )
        after = trials.chance(step)[0]
        found.better = [
            each for each in others if each.action != found.action and each.won > after * each.forks
        ]
    found.finding = _finding(found, trials, played)
    return found


async def _alternatives(
    stores: Stores, parent: Parent, played: Sequence[Episode], step: int
) -> list[Alternative]:
    found: dict[str, Alternative] = {}
    for fork in played:
        with contextlib.suppress(Missing, journal.Damaged):
            if action := taken(parent, journal.outline_of(await stores.records(fork.id)), step):
                other = found.setdefault(action, Alternative(action=action))
                other.forks, other.won = other.forks + 1, other.won + bool(fork.success)
                other.episode = other.episode or (fork.id if fork.success else "")
    return sorted(found.values(), key=lambda other: -wilson_interval(other.won, other.forks)[0])


def _finding(found: Blame, trials: Trials, played: Sequence[Episode]) -> str:
    if found.step and (fall := found.fall):
        before, after = (trials.chance(step)[0] for step in (found.step - 1, found.step))
        return (
            f"The chance of success fell at step {found.step}, from {before:.0%} to {after:.0%} "
            f"(95% interval of the fall: {100 * (fall.low or 0):.0f} to {100 * (fall.high or 0):.0f} points)."
        )
    if found.mismatches:
        return f"No step is singled out: {found.mismatches} of {found.forks} forks ended in {MISMATCH}."
    if found.left_out == found.forks:
        return f"No fork was scored: {one_line(played[0].detail or played[0].stop_reason)}."
    if not found.suspects:
        return (
            f"No step is singled out: none of {found.forks - found.left_out} forks won, "
            "so this agent had little chance at any step that was tried."
        )
    first, last = found.suspects
    where = (
        f"step {first} is the likeliest" if first == last else f"it is likeliest in steps {first} to {last}"
    )
    return f"No step is singled out. The chance may have fallen gradually; if it fell at once, {where}."


def _form(found: Blame, state: State, forms: Forms) -> str:
    if not found.step or not found.action:
        return "(stopping without an action)" if found.step else NO_STEP
    if calls := calls_in(found.action):
        return ", ".join(f"{name}(…)" for name, _ in itertools.groupby(call.name for call in calls))
    return "(an answer)" if state.converses else forms.free(found.action, state)


def _estimate(values: tuple[float, float, float]) -> Estimate:
    mean, low, high = values
    return Estimate(mean=mean, low=low, high=high)
