"""An analysis as tables, which the terminal, Markdown and the pages all show."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.analysis.audit import Confusion
from waystate.analysis.causes.clues import UNEXPLAINED
from waystate.analysis.causes.groups import EXAMPLES, Case, Cause
from waystate.analysis.causes.wording import essence
from waystate.analysis.forms import BLANK, GOAL
from waystate.analysis.totals import Analysis
from waystate.display import answers
from waystate.display.sheets import Sheet, counts, money, percent
from waystate.errors import one_line
from waystate.journal.summary import Episode

LINKED = 100
"""The most episodes of one cause, and the most causes, that a page lists."""

ROWS = 10
_TASKS = 5
_ENDINGS = ("direct", "cascade", "already", "abandoned", "open")
CONFUSION = ("precision", "recall", "true yes", "false yes", "false no", "true no")


class Part(NamedTuple):
    """One of the three lists of causes."""

    field: str
    heading: str
    causes: list[Cause]
    whole: int
    """The episodes of which each cause is a share."""
    notes: list[str]


def parts(found: Analysis) -> Iterator[Part]:
    """Those that have something to show."""
    notes = []
    if any(BLANK in cause.title for cause in found.causes):
        notes.append(f"{BLANK} stands for what differs between the episodes of a group.")
    if any(cause.title.startswith(UNEXPLAINED) for cause in found.causes):
        notes.append(
            "To tell these losses apart, have `score` return waystate.Score(value, explanation=...)."
        )
    if found.named_by:
        notes.append(
            f"The names are by the model {found.named_by}, which saw up to {EXAMPLES} episodes of each."
        )
    if found.causes:
        yield Part("causes", "why it lost", found.causes, found.lost, notes)
    if found.crashed:
        yield Part("crashed", "crashed, and counted as lost", found.crashed, found.lost, [])
    if found.not_scored or found.unfinished:
        why = f", because the run stopped: {one_line(found.stopped)}" if found.stopped else "."
        notes = [f"{found.unfinished:,} of the episodes did not begin or have not ended{why}"]
        whole = sum(len(cause.episodes) for cause in found.not_scored)
        yield Part("not_scored", "not scored", found.not_scored, whole, notes * bool(found.unfinished))


def task_label(case: Case) -> str:
    return case.task + f" (repeat {case.repeat + 1})" * bool(case.repeat)


def task_labels(found: Analysis) -> dict[str, str]:
    """Of the lost episodes, by their ids."""
    return {
        case.episode: task_label(case) for each in (*found.causes, *found.crashed) for case in each.episodes
    }


def tasks(cause: Cause) -> str:
    more = len(cause.episodes) - _TASKS
    shown = ", ".join(task_label(case) for case in cause.episodes[:_TASKS])
    return shown + f" and {more:,} more" * (more > 0)


def telling(cause: Cause) -> list[Case]:
    """The examples that add something to its title."""
    cases = (case for case in reversed(cause.episodes[:EXAMPLES]) if case.said)
    new = {
        case.said: case for case in cases if not all(part in cause.title for part in case.said.split(" · "))
    }
    return list(reversed(new.values()))


def why(episode: Episode) -> str:
    stop = "" if episode.stop_reason == "environment_done" else episode.stop_reason
    said = essence(episode.detail or episode.explanation) or episode.failed_at
    return one_line(": ".join(filter(None, [stop, said])), 300)


def has_plans(found: Analysis) -> bool:
    """Whether the first failed predicates tell more than that the goal was missed."""
    return any(group.form.partition(":")[0] != GOAL for group in found.failures)


def cause_sheets(found: Analysis) -> Iterator[tuple[Sheet, list[str]]]:
    """Each with its notes."""
    for part in parts(found):
        rows = [
            (f"{c.name} ({c.title})" if c.name else c.title, len(c.episodes), tasks(c), c.episodes[0].episode)
            for c in part.causes
        ]
        yield _shortened(Sheet((part.heading, "episodes", "tasks", "example"), rows)), part.notes


def lines(found: Analysis) -> Iterator[str]:
    """The figures that need no table."""
    if found.missing:
        yield f"{found.missing} episodes are left out, whose steps are pruned or damaged"
    if (progress := found.progress).mean is not None:
        lost = "" if progress.mean_when_lost is None else f", and {progress.mean_when_lost:.0%} when lost"
        yield f"partial progress: {progress.mean:.0%} of the plan on average{lost}"
    if found.cascades:
        yield "actions, by the predicates that each certified: " + ", ".join(
            f"{count} certified {k}" for k, count in found.cascades.items()
        )


def sheets(found: Analysis) -> Iterator[Sheet]:
    planned = [_failures(found)] * has_plans(found)
    for sheet in (*planned, wrong_answers(found), credit(found), audit(found), cost(found)):
        if sheet.rows:
            yield _shortened(sheet)


def _shortened(sheet: Sheet) -> Sheet:
    headers, rows = sheet
    more = [f"… and {len(rows) - ROWS} more; --json has all", *[""] * (len(headers) - 1)]
    return Sheet(headers, [*rows[:ROWS], more]) if len(rows) > ROWS else sheet


def _failures(found: Analysis) -> Sheet:
    rows = [
        (
            one_line(group.form, 70),
            group.cause,
            group.episodes,
            ", ".join(f"{verb} {count}" for verb, count in list(group.verbs.items())[:3]),
            next(iter(group.examples)),
        )
        for group in found.failures
    ]
    return Sheet(("first failed predicate", "how", "lost", "actions tried", "example"), rows)


def credit(found: Analysis) -> Sheet:
    endings = [ending for ending in _ENDINGS if any(ending in group.endings for group in found.credit)]
    rows = [
        (
            one_line(group.form, 70),
            group.pursued,
            *(group.endings.get(ending, 0) for ending in endings),
            group.revoked,
            *(f"{total / group.pursued:.1f}" for total in (group.actions, group.failed_attempts)),
            f"{group.tokens / group.pursued:,.0f}",
            f"{group.reward / group.pursued:.2f}",
        )
        for group in found.credit
    ]
    means = ("actions each", "failed each", "tokens each", "reward each")
    return Sheet(("credit", "pursued", *endings, "revoked", *means), rows)


def wrong_answers(found: Analysis) -> Sheet:
    texts = ((w.task, w.answer, answers.expected(w), w.scorer, w.explanation) for w in found.wrong_answers)
    rows = [[task, *(one_line(text, 60) for text in rest)] for task, *rest in texts]
    return Sheet(("lost task", "answer", "expected", "scorer", "explanation"), rows)


def audit(found: Analysis) -> Sheet:
    parts = {"goal certified, against success": found.audit.goal, **found.audit.predicates}
    rows = [(one_line(name, 70), *confusion(each)) for name, each in parts.items() if each.total]
    return Sheet(("validator audit", *CONFUSION), rows)


def cost(found: Analysis) -> Sheet:
    priced = any(each.cost for each in found.cost.values())
    whole = sum(each.tokens for each in found.cost.values())
    rows = [
        (
            operator,
            *(f"{n:,}" for n in (each.calls, each.prompt_tokens, each.cached_tokens, each.completion_tokens)),
            percent(each.tokens / whole if whole else None),
            f"{each.seconds:,.1f}",
            *[money(each.cost or None)] * priced,
        )
        for operator, each in sorted(found.cost.items(), key=lambda item: -item[1].tokens)
    ]
    return Sheet(
        ("cost", "calls", "prompt", "cached", "completion", "of tokens", "seconds", *["price"] * priced), rows
    )


def confusion(counts: Confusion) -> tuple[object, ...]:
    rates = (percent(counts.precision), percent(counts.recall))
    return *rates, counts.true_yes, counts.false_yes, counts.false_no, counts.true_no


def heading(found: Analysis) -> str:
    return f"{found.run}: {found.lost} of {found.episodes} lost ({counts(found.asked, found.episodes)})"
