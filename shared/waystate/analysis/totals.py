"""The analyses of many episodes, added up one at a time, so that no more than the id of each stays in memory."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from waystate import journal
from waystate.agent import State
from waystate.analysis.audit import Audit, Confusion
from waystate.analysis.causes import names
from waystate.analysis.causes.clues import CRASHES
from waystate.analysis.causes.groups import Cause, Causes
from waystate.analysis.credit import Credit
from waystate.analysis.findings import Cost, Findings, examine
from waystate.analysis.forms import OTHERS, Forms
from waystate.calls import calls_in
from waystate.journal.averages import ratio
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.v1.trajectory_pb2 import Event

PROGRESS_BINS = 5
"""Of equal width. One more holds the episodes that certified their whole plan."""

_EXAMPLES, _WRONG_ANSWERS = 5, 20
_MAX_VERBS = 50
_VERB = re.compile(r"\w{1,40}")


class CreditGroup(BaseModel):
    """Sums over the targets of one form."""

    form: str
    pursued: int = 0
    endings: dict[str, int] = {}
    revoked: int = 0
    actions: int = 0
    refused: int = 0
    failed_attempts: int = 0
    tokens: int = 0
    reward: float = 0

    def add(self, credit: Credit) -> None:
        self.pursued += 1
        self.endings[credit.ending] = self.endings.get(credit.ending, 0) + 1
        self.actions += len(credit.actions)
        for name in ("revoked", "refused", "failed_attempts", "tokens", "reward"):
            setattr(self, name, getattr(self, name) + getattr(credit, name))


class FailureGroup(BaseModel):
    """Lost episodes whose first failed predicates have one form, and failed in one way."""

    form: str
    cause: str
    episodes: int = 0
    after_false_certification: int = 0
    verbs: dict[str, int] = {}
    """The first words of the actions that were tried, or the tools that were called, commonest first."""
    examples: dict[str, str] = {}
    """The first few episodes, each with its predicate."""


class WrongAnswer(BaseModel):
    episode: str
    task: str
    answer: str
    expected: str | list[str] | None
    scorer: str
    explanation: str
    """The scorer's, or why it failed."""


class Progress(BaseModel):
    mean: float | None = None
    mean_when_lost: float | None = None
    won: list[int] = [0] * (PROGRESS_BINS + 1)
    lost: list[int] = [0] * (PROGRESS_BINS + 1)
    """Histograms: under 20%, under 40%, and so on, and last 100%."""


class Analysis(BaseModel):
    run: str
    asked: int = 0
    """The episodes that the run was asked for."""
    episodes: int = 0
    """The scored episodes that were analysed."""
    lost: int = 0
    missing: int = 0
    """Scored episodes that were left out, since their steps are gone."""
    causes: list[Cause] = []
    """The lost episodes by why they were lost, apart from those that crashed."""
    crashed: list[Cause] = []
    not_scored: list[Cause] = []
    named_by: str = ""
    """The model that named the causes, if one was asked."""
    unfinished: int = 0
    """The episodes that have not begun, or not ended."""
    stopped: str = ""
    """Why the run stopped itself, if it did."""
    failures: list[FailureGroup] = []
    wrong_answers: list[WrongAnswer] = []
    """The first few."""
    credit: list[CreditGroup] = []
    progress: Progress = Progress()
    cascades: dict[int, int] = {}
    audit: Audit = Audit()
    """Its predicates are by form."""
    cost: dict[str, Cost] = {}


class Totals:
    def __init__(self, run_id: str, asked: int = 0) -> None:
        self._sum = Analysis(run=run_id, asked=asked)
        self._forms = Forms()
        self._credit: dict[str, CreditGroup] = {}
        self._failures: dict[tuple[str, str], FailureGroup] = {}
        self._causes, self._crashed, self._not_scored = Causes(), Causes(), Causes()
        self._cascades = Counter[int]()
        self._progress = {"won": 0.0, "lost": 0.0}

    def add(self, episode: Episode, events: Sequence[Event]) -> None:
        """One that has stopped. If it was not scored, its events are not read."""
        if episode.success is None:
            self._not_scored.add(episode)
            return
        self._add_answer(episode)
        if not events:
            self._sum.missing += 1
            return
        found, state = examine(events)
        self._sum.episodes += 1
        self._cascades.update(found.cascades)
        for credit in found.credit:
            form = self._forms.of(credit.predicate, state)
            self._credit.setdefault(form, CreditGroup(form=form)).add(credit)
        self._sum.audit.goal.add(found.audit.goal)
        for predicate, counts in found.audit.predicates.items():
            self._sum.audit.predicates.setdefault(self._forms.of(predicate, state), Confusion()).add(counts)
        for operator, cost in found.cost.items():
            self._sum.cost.setdefault(operator, Cost()).add(cost)
        if found.progress is not None:
            getattr(self._sum.progress, found.outcome)[int(found.progress * PROGRESS_BINS)] += 1
            self._progress[found.outcome] += found.progress
        self._add_failure(episode, events, found, state)

    def _add_answer(self, e: Episode) -> None:
        if (
            not e.success
            and e.scorer
            and e.answer is not None
            and len(self._sum.wrong_answers) < _WRONG_ANSWERS
        ):
            said = e.model_dump(include={"answer", "expected", "scorer"})
            why = e.explanation or e.detail
            self._sum.wrong_answers.append(
                WrongAnswer(episode=e.id, task=e.instance, explanation=why, **said)
            )

    def _add_failure(self, episode: Episode, events: Sequence[Event], found: Findings, state: State) -> None:
        if not (failure := found.failure):
            return
        self._sum.lost += 1
        form = self._forms.of(failure.first, state)
        if episode.stop_reason in CRASHES:
            self._crashed.add(episode)
        else:
            self._causes.add(episode, events, "" if failure.first == state.goal else form)
        group = self._failures.setdefault((form, failure.cause), FailureGroup(form=form, cause=failure.cause))
        group.episodes += 1
        group.after_false_certification += bool(failure.falsely_certified)
        if len(group.examples) < _EXAMPLES:
            group.examples[found.episode] = failure.first
        for verb in (verb for action in failure.actions for verb in _verbs(action, state)):
            verb = verb if verb in group.verbs or len(group.verbs) < _MAX_VERBS else OTHERS
            group.verbs[verb] = group.verbs.get(verb, 0) + 1

    def result(self) -> Analysis:
        result, progress = self._sum, self._sum.progress
        result.causes = self._causes.result(self._forms.label)
        result.crashed, result.not_scored = self._crashed.result(), self._not_scored.result()
        result.failures = sorted(self._failures.values(), key=lambda group: -group.episodes)
        for group in result.failures:
            group.verbs = dict(Counter(group.verbs).most_common())
        result.credit = sorted(self._credit.values(), key=lambda group: -group.pursued)
        groups: list[FailureGroup | CreditGroup] = [*result.failures, *result.credit]
        for each in groups:
            each.form = self._forms.label(each.form)
        by_form, result.audit.predicates = result.audit.predicates, {}
        for form, counts in by_form.items():
            result.audit.predicates.setdefault(self._forms.label(form), Confusion()).add(counts)
        result.cascades = dict(sorted(self._cascades.items()))
        progress.mean = ratio(sum(self._progress.values()), sum(progress.won + progress.lost))
        progress.mean_when_lost = ratio(self._progress["lost"], sum(progress.lost))
        return result


async def analyse(stores: Stores, name: str, limit: int | None = None) -> Analysis:
    """Of a run's episodes, or of the first `limit` that were scored and as many that were not."""
    totals = Totals(name := await stores.resolve(name), await stores.asked(name))
    async for stored in stores.episodes(name, ("won", "lost"), limit):
        totals.add(stored.summary, stored.outline)
    async for stored in stores.episodes(name, ("unscored",), limit, steps=False):
        totals.add(stored.summary, ())
    found = totals.result()
    if journal.parse_id(name)[1] is None:
        found.unfinished = max(0, found.asked - (await stores.tally(name)).episodes)
        found.stopped = (await stores.entry(name)).stopped if found.unfinished else ""
    found.named_by = names.recall(name, found.causes)
    return found


def _verbs(action: str, state: State) -> list[str]:
    if state.converses:
        return [call.name[:64] for call in calls_in(action)] or ["answer"]
    return [word[0].lower() if (word := _VERB.search(action)) else OTHERS]
