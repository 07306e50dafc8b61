"""Working out an episode's summary from its events."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from waystate.agent import State
from waystate.environments.tools import grading, users
from waystate.journal.averages import ratio
from waystate.journal.spending import call_figures
from waystate.journal.summary import Episode
from waystate.methods import probing
from waystate.rpc import DEFAULT_VARIANT
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import Origin
from waystate.v1.world_pb2 import Category, Observation, Task

_NOT_THE_AGENT = (grading.OPERATOR, users.OPERATOR)
_COLLAPSED_BELOW = 0.6
_RECOVERY_STEPS = 3
_SHOWN_CHARS, _SHOWN_ANSWERS = 20_000, 100


def summarize(state: State, journal: Sequence[events.Event], seconds: float) -> Episode:
    """`state` is the fold of `journal`."""
    reason = state.stopped.reason if state.stopped else events.STOP_REASON_UNSPECIFIED
    scored = 0 < reason < events.STOP_REASON_CANCELLED
    lost = scored and not state.observation.success
    origins = [event.origin for event in journal if event.HasField("origin")]
    paid = [origin for origin in origins if origin.calls]
    calls = [call for origin in paid if origin.operator not in _NOT_THE_AGENT for call in origin.calls]
    others = [call for origin in paid if origin.operator in _NOT_THE_AGENT for call in origin.calls]
    by_kind = defaultdict[str | None, list[events.Event]](list)
    for event in journal:
        by_kind[event.WhichOneof("kind")].append(event)
    observed = [*by_kind["reset"], *by_kind["acted"]]
    task, measured = state.task or Task(), _last_measured(observed) if scored else Observation()
    planning = state.planning
    put = [event.acted for event in by_kind["acted"] if not event.acted.elsewhere]  # To the environment.
    is_ours = not state.is_own or state.spec.strategy.enabled  # Whether our prompts bear on the actions.
    return Episode(
        id=state.id,
        task=state.task.name if state.task else state.spec.env,
        seed=state.started.seed,
        success=state.observation.success if scored else None,
        score=state.observation.score if scored else None,
        steps=state.steps,
        probes=state.probes,
        certified=len(planning.standing),
        revoked=len(planning.revoked) - planning.false_claims,
        false_claims=planning.false_claims,
        replans=planning.replans,
        goal_certified=planning.plan == () or planning.false_claims > 0,
        progress=planning.progress,
        failed_at=state.first_failed if lost and planning.plan is not None else "",
        stop_reason=stop_reason_name(reason),
        detail=state.stopped.detail if state.stopped else "",
        **_answer_figures(state, by_kind["realized"]),
        hints=bool(calls and is_ours and state.spec.shows_hints and task.aids.ByteSize()),
        aids=("small" if is_ours and state.spec.is_aided else "none") if calls else None,
        expert=state.spec.expert.share > 0,
        dtypes=sorted({call.dtype for call in calls if call.dtype}),
        prompt_tokens=sum(call.prompt_tokens for call in calls),
        cached_tokens=sum(call.cached_tokens for call in calls),
        completion_tokens=sum(call.completion_tokens for call in calls),
        thinking_tokens=sum(call.thinking_tokens for call in calls),
        other_tokens=sum(call.prompt_tokens + call.completion_tokens for call in others),
        seconds=round(seconds, 3),
        valid_action_rate=ratio(sum(not acted.observation.invalid for acted in put), len(put)),
        probe_budget_used=ratio(state.probes, probing.budget(state)),
        useful_probe_rate=ratio(state.probing.useful, state.probes),
        variants={name: used for name, used in variants_of(origins).items() if used != [DEFAULT_VARIANT]},
        fallbacks=sum(origin.HasField("fallback") for origin in origins),
        split=task.split,
        task_type=task.type,
        instance=task.instance,
        task_digest=task.digest,
        metrics=dict(sorted(measured.metrics.items())),
        metric_weights=dict(sorted(measured.metric_weights.items())),
        repeat=state.started.rollout if state.spec.repeats > 1 else 0,
        ends_run=bool(state.stopped and state.stopped.ends_run),
        actions_cut=sum(bool(event.realized.actions_cut) for event in by_kind["realized"]),
        beliefs_dropped=state.memory.forgotten,
        parent=state.started.fork.parent,
        forked_at=state.started.fork.step if state.started.HasField("fork") else None,
        update=state.started.update or None,
        **call_figures(paid),
        **_belief_figures([event.scored for event in by_kind["scored"]]),
    )


def _answer_figures(state: State, realized: Sequence[events.Event]) -> dict[str, Any]:
    """An answer counts even if the scorer failed on it."""
    last = realized[-1].realized if realized else events.Realized()
    task = state.task or Task()
    shown = task.expected[:_SHOWN_ANSWERS]
    expected = [_short(text, _SHOWN_CHARS // len(shown)) for text in shown]
    return {
        "answer": _short(last.action) if last.kind == events.ACTION_KIND_ANSWER else None,
        "expected": expected if len(expected) > 1 else next(iter(expected), None),
        "scorer": task.scorer,
        "explanation": _short(state.observation.explanation),
    }


def _short(text: str, limit: int = _SHOWN_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def _last_measured(journal: Sequence[events.Event]) -> Observation:
    observations = ((e.reset if e.HasField("reset") else e.acted).observation for e in reversed(journal))
    return next((observation for observation in observations if observation.metrics), Observation())


def variants_of(origins: Iterable[Origin]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for operator, variant in dict.fromkeys((origin.operator, origin.variant) for origin in origins):
        if variant:
            found.setdefault(operator, []).append(variant)
    return found


def stop_reason_name(reason: events.StopReason) -> str:
    if not reason:
        return "running"
    if reason not in events.StopReason.values():
        return f"reason_{reason}"
    return events.StopReason.Name(reason).removeprefix("STOP_REASON_").removeprefix("UNSCORED_").lower()


def collapse_onset(accuracy: Sequence[float]) -> int | None:
    """The first of two steps in a row under 0.6. A table that is still being filled has not collapsed."""
    filled = next((t for t, share in enumerate(accuracy) if share >= _COLLAPSED_BELOW), len(accuracy))
    pairs = range(filled, len(accuracy) - 1)
    return next((t for t in pairs if max(accuracy[t], accuracy[t + 1]) < _COLLAPSED_BELOW), None)


def recovery_rate(accuracy: Sequence[float]) -> float | None:
    """The share of falls under 0.6 that are made good within three steps."""
    dips = [t for t in range(1, len(accuracy)) if accuracy[t] < _COLLAPSED_BELOW <= accuracy[t - 1]]
    return ratio(sum(max(accuracy[t : t + 1 + _RECOVERY_STEPS]) >= _COLLAPSED_BELOW for t in dips), len(dips))


def _accuracy(tallies: Iterable[events.Scored.Tally]) -> float:
    right = total = 0
    for tally in tallies:
        right, total = right + tally.right, total + tally.total
    return right / total


def _belief_figures(scores: Sequence[events.Scored]) -> dict[str, Any]:
    if not (scores := [score for score in scores if score.tallies]):
        return {}
    accuracy = [_accuracy(score.tallies) for score in scores]
    types: dict[str, list[events.Scored.Tally]] = {}
    for tally in scores[-1].tallies:
        category = Category.Name(tally.category).removeprefix("CATEGORY_").lower() if tally.category else ""
        for name in {category, tally.kind} - {""}:
            types.setdefault(name, []).append(tally)
    return {
        "belief_accuracy": accuracy[-1],
        "belief_accuracy_by_type": {name: _accuracy(types[name]) for name in sorted(types)},
        "mean_belief_accuracy": statistics.fmean(accuracy),
        "collapse_onset": collapse_onset(accuracy),
        "recovery_rate": recovery_rate(accuracy),
        "confident_wrong_rate": ratio(
            sum(s.confident_wrong for s in scores), sum(s.confident for s in scores)
        ),
    }
