"""An analysis as tables, which the terminal, Markdown and the pages all show."""

from collections.abc import Iterator

from waystate.analysis.audit import Confusion
from waystate.analysis.totals import Analysis
from waystate.display import answers
from waystate.display.sheets import Sheet, counts, money, percent
from waystate.errors import one_line

_ROWS = 10
_ENDINGS = ("direct", "cascade", "already", "abandoned", "open")
CONFUSION = ("precision", "recall", "true yes", "false yes", "false no", "true no")


def lines(found: Analysis) -> Iterator[str]:
    """The figures that need no table."""
    if found.missing:
        yield f"{found.missing} episodes are left out, whose steps are pruned or damaged"
    if (progress := found.progress).mean is not None:
        lost = "" if progress.mean_when_lost is None else f", and {progress.mean_when_lost:.0%} when lost"
        yield f"partial progress: {progress.mean:.0%} of the plan on average{lost}"
    if found.cascades:
        yield "cascades: " + ", ".join(
            f"k = {k} after {count} actions" for k, count in found.cascades.items()
        )


def sheets(found: Analysis) -> Iterator[Sheet]:
    for headers, rows in (_failures(found), wrong_answers(found), credit(found), audit(found), cost(found)):
        if rows:
            more = [[f"… and {len(rows) - _ROWS} more; --json has all", *[""] * (len(headers) - 1)]]
            yield Sheet(headers, [*rows[:_ROWS], *(more if len(rows) > _ROWS else [])])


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
    rows = [[one_line(text, 60) for text in row] for row in texts]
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
