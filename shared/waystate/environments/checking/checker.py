"""What an environment gets wrong, found by playing it in several ways and comparing what it said.

Each check is a function over the `Trial` of every seed. It yields its findings, the gravest first.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from waystate.agent.answers import MAX_ACTION_CHARS
from waystate.environments.checking import Check
from waystate.environments.checking.playthroughs import Playthrough, play_through
from waystate.environments.hosting.finding import find
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.session import features
from waystate.errors import EnvironmentFailure, Missing, one_line
from waystate.spec import Spec
from waystate.v1.world_pb2 import Observation

_NONSENSE = "frobnicate the café [7]"
_LONG_TEXT = 48_000
"""Characters that about fill the local model's context."""
_SCORE = ("score", "done", "success")
_ALL = ("text", "actions", "facts", "fields", "reward", *_SCORE)

Outcome = Playthrough | EnvironmentFailure


@dataclass
class Trial:
    first: Playthrough
    """Random actions, in a new process."""
    elsewhere: Outcome
    """The same actions in another new process."""
    again: Outcome
    """The same in the first process, after an episode of another seed."""
    probed: list[Outcome]
    """The same with probes between them, in two orders."""
    nonsense: Outcome
    expert: Outcome | None


class Finding(NamedTuple):
    detail: str
    ok: bool = False
    required: bool = True


async def examine(spec: Spec) -> list[Check]:
    spec = spec.model_copy(update={"agent": "random", "extends": None, "probe": Spec().probe})
    try:
        trials = [await _trial(spec, seed) for seed in range(spec.seed, spec.seed + spec.episodes)]
    except EnvironmentFailure as error:
        return [Check(name="episodes", ok=False, detail=str(error), required=True)]
    return [Check(name=name, **next(findings(spec, trials))._asdict()) for name, findings in _CHECKS.items()]


async def _trial(spec: Spec, seed: int) -> Trial:
    async with (
        contextlib.aclosing(Hosts(isolate=True)) as one,
        contextlib.aclosing(Hosts(isolate=True)) as other,
    ):
        has = features(spec.env_name)
        expert = await _expert_playthrough(spec, seed) if has.expert else None
        known = expert.actions if isinstance(expert, Playthrough) else ()
        first = await play_through(one, spec, seed, known=known)
        actions = first.actions
        await play_through(one, spec, seed + 1)
        return Trial(
            first,
            again=await _tried(play_through(one, spec, seed, actions)),
            elsewhere=await _tried(play_through(other, spec, seed, actions)),
            probed=[
                await _tried(play_through(other, spec, seed, actions, probe=n)) for n in (0, 1) if has.probes
            ],
            nonsense=await _tried(play_through(other, spec, seed, [_NONSENSE])),
            expert=expert,
        )


async def _expert_playthrough(spec: Spec, seed: int) -> Outcome | None:
    try:
        async with contextlib.aclosing(Hosts(isolate=True)) as hosts:
            return await _tried(play_through(hosts, spec, seed, expert=True))
    except Missing:
        return None


async def _tried(playing: Awaitable[Playthrough]) -> Outcome:
    try:
        return await playing
    except EnvironmentFailure as error:
        return error


def _episodes(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    for trial in trials:
        if trial.first.observations[0].done:
            yield Finding(f"seed {trial.first.seed} is done before any action; reset must leave `done` false")
        if isinstance(trial.nonsense, EnvironmentFailure):
            cure = "a model may write any action, so `step` should return Observation(invalid=True)"
            yield Finding(f"given the action {_NONSENSE!r}, {trial.nonsense}; {cure}")
    for seen in _observations(trials):
        if seen.success and not seen.score:
            yield Finding(
                "a successful observation has score 0; set its `score`, because training learns from that",
                required=False,
            )
        if seen.success and not seen.done and find(spec.env_name).reports_done:
            yield Finding(
                "a successful observation is not `done`, so the agent keeps acting and may undo its success",
                required=False,
            )
    steps = sum(len(trial.first.actions) for trial in trials)
    yield Finding(
        f"the environment handled {steps} random steps on {len(trials)} seeds, and an unknown action", ok=True
    )


def _determinism(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    replay = find(spec.env_name).replay
    for trial in trials:
        if found := _difference(trial.first, trial.elsewhere, _SCORE if replay == "score" else _ALL, steps=0):
            cure = "a seed must always give the same task, so use random.Random(seed), and sort any set before using it"
            yield Finding(f"in a new process, {found}; {cure}", required=replay != "never")
    starts = [(trial.first.task, trial.first.observations[0]) for trial in trials]
    if len(starts) > 1 and all(start == starts[0] for start in starts):
        yield Finding("all seeds give the same start, in any process", ok=True)
    yield Finding("a seed gives the same start in any process", ok=True)


def _replay(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    replay = find(spec.env_name).replay
    lost = "an episode cannot be resumed if its runner dies, and ends as `interrupted`"
    differences = [_difference(trial.first, trial.elsewhere, _ALL) for trial in trials]
    scores = [_difference(trial.first, trial.elsewhere, _SCORE) for trial in trials]
    holds = "exact" if not any(differences) else "score" if not any(scores) else "never"
    if replay == "never" and any(not tool.read_only for tool in trials[0].first.tools):
        yield Finding(
            "an episode that is cut short after it called a tool that is not read-only is never resumed; "
            'if `start` undoes all that the tools do, declare replay = "exact"',
            required=False,
        )
    if replay == "never" and holds != "never":
        yield Finding(f'{lost}; if actions are safe to repeat, declare replay = "{holds}"', required=False)
    if replay == "never":
        yield Finding(f"`replay` is not declared, so {lost}", ok=True)
    for found in filter(None, differences if replay == "exact" else scores):
        yield Finding(f'on the same actions, {found}; remove the cause, or declare replay = "{holds}"')
    yield Finding(
        f"the same actions give the same {'observations' if replay == 'exact' else 'scores'}", ok=True
    )


def _reuse(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    for trial in trials:
        found = _difference(trial.first, trial.again, parts := _repeatable(spec, trial))
        if found and (parts or isinstance(trial.again, EnvironmentFailure)):
            yield Finding(
                f"after other episodes, {found}; an instance is reused, so reset must clear all state"
            )
    if not any(_repeatable(spec, trial) for trial in trials):
        yield Finding(
            "this cannot be checked, because the same seed and actions differ even between new processes",
            required=False,
        )
    yield Finding("an earlier episode leaves no trace", ok=True)


def _probes(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    if not features(spec.env_name).probes:
        yield Finding("skipped, because there is no `probe` method", ok=True)
    count = 0
    for trial in trials:
        playthroughs = [outcome for outcome in trial.probed if isinstance(outcome, Playthrough)]
        yield from (Finding(str(error)) for error in trial.probed if isinstance(error, EnvironmentFailure))
        # A world that changes by itself moves on during a probe, so there only two probed playthroughs can be compared.
        drifts = any(fact.external for seen in trial.first.observations for fact in seen.facts)
        parts = _repeatable(spec, trial)
        if parts and (
            found := _difference(playthroughs[1] if drifts else trial.first, playthroughs[0], parts)
        ):
            cure = "a probe must change nothing; if the world changes by itself, mark those facts `external`"
            yield Finding(f"with {'other ' * drifts}probes between the actions, {found}; {cure}")
        for made in playthroughs:
            yield from _wrong_answers(made, drifts)
            count += len(made.probes)
    if not count and trials[0].first.tools:
        yield Finding("skipped, because no call to a read-only tool succeeded", ok=True)
    if not count:
        yield Finding("no field can be probed; declare one, with a `kind`, in Observation.fields")
    yield Finding(f"{count} probes agreed with what was shown, and changed nothing", ok=True)


def _wrong_answers(made: Playthrough, drifts: bool) -> Iterator[Finding]:
    for step, field, answer, gold in made.probes:
        said = f"seed {made.seed}, step {step}: probe({field!r}) gave {one_line(repr(answer), 60)}"
        shown = {fact.field: fact.value for fact in made.observations[step].facts if not fact.negated}
        if not isinstance(answer, str) or not answer:
            yield Finding(f"{said}; return the value as a str that is not empty")
        if gold not in (None, answer):
            yield Finding(f"{said}, but `gold` gave {gold!r}; both must give the true value")
        if not drifts and shown.get(field, answer) != answer:
            yield Finding(
                f"{said}, but the observation showed {shown[field]!r}; a probe must word the value in the same way"
            )


def _limits(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    """The limits on an observation's size end a playthrough, and so are reported under `episodes`."""
    seen = list(_observations(trials))
    for action in (action for observation in seen for action in observation.actions):
        if not action or action != action.strip() or len(action) > MAX_ACTION_CHARS:
            rule = f"an action must have 1 to {MAX_ACTION_CHARS:,} characters, with no space at either end"
            yield Finding(f"no agent can take the admissible action {one_line(repr(action), 60)}; {rule}")
    text, actions = max(len(one.text) for one in seen), max(len(one.actions) for one in seen)
    slowest = max(made.slowest for made in _playthroughs(trials))
    if text > _LONG_TEXT:
        yield Finding(
            f"an observation with {text:,} characters of text will overflow a context of 16,384 tokens",
            required=False,
        )
    if slowest > spec.step_timeout / 2:
        yield Finding(
            f"a call took {slowest:.1f} s; raise step_timeout above {spec.step_timeout:g}", required=False
        )
    yield Finding(
        f"observations had at most {text:,} characters and {actions:,} actions, "
        f"and the slowest call took {slowest:.1f} s",
        ok=True,
    )


def _expert(spec: Spec, trials: Sequence[Trial]) -> Iterator[Finding]:
    for made in (trial.expert for trial in trials):
        if made is None:
            yield Finding("skipped, because the environment has no `expert`", ok=True)
        elif isinstance(made, EnvironmentFailure):
            yield Finding(str(made))
        elif made.lacked_user:
            yield Finding(
                "skipped, because a model plays the user; try `waystate run --agent expert`", ok=True
            )
        elif not made.observations[-1].success:
            yield Finding(
                f"seed {made.seed}: the expert had no success in {len(made.actions)} steps; fix `expert`, "
                "or raise the horizon"
            )
    yield Finding(f"the expert won on all {len(trials)} seeds", ok=True)


_CHECKS: dict[str, Callable[[Spec, Sequence[Trial]], Iterator[Finding]]] = {
    "episodes": _episodes,
    "determinism": _determinism,
    "replay": _replay,
    "reuse": _reuse,
    "probes": _probes,
    "limits": _limits,
    "expert": _expert,
}


def _playthroughs(trials: Sequence[Trial]) -> Iterator[Playthrough]:
    return (made for t in trials for made in (t.first, t.nonsense, t.expert) if isinstance(made, Playthrough))


def _observations(trials: Sequence[Trial]) -> Iterator[Observation]:
    return (seen for made in _playthroughs(trials) for seen in made.observations)


def _repeatable(spec: Spec, trial: Trial) -> Sequence[str]:
    """What two new processes agree on. Only a change in that can be blamed on anything else."""
    levels = [_SCORE] if find(spec.env_name).replay == "score" else [_ALL, _SCORE]
    return next((parts for parts in levels if not _difference(trial.first, trial.elsewhere, parts)), ())


def _difference(was: Playthrough, now: Outcome, parts: Sequence[str], steps: int | None = None) -> str:
    """The first, in words, up to that many `steps`; or nothing."""
    if isinstance(now, EnvironmentFailure):
        return str(now)
    if was.task.goal != now.task.goal:
        return f"seed {was.seed} had the goal {_contrast(was.task.goal, now.task.goal)}"
    for step, pair in enumerate(zip(was.observations, now.observations, strict=False)):
        for part in parts if steps is None or step <= steps else ():
            before, after = (_plain(observation, part) for observation in pair)
            if before != after:
                return f"seed {was.seed}, step {step} had the {part} {_contrast(before, after)}"
    return ""


def _plain(observation: Observation, part: str) -> str:
    """The order of facts and fields means nothing. That of actions does, since a prompt shows it."""
    value = getattr(observation, part)
    return str(sorted(" ".join(str(one).split()) for one in value) if part in ("facts", "fields") else value)


def _contrast(before: str, after: str) -> str:
    same = next((i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(before))
    start = max(0, min(same, len(after)) - 20)
    return " and then ".join(repr("…" * (start > 0) + one_line(text[start:], 50)) for text in (before, after))
