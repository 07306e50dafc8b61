"""Fitting the validator's threshold to the verdicts of a run whose environment can tell which claims were true."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from waystate.agent import moments
from waystate.analysis.audit import Confusion, claims
from waystate.errors import BadInput
from waystate.journal.stores import Stores

_FOLDS = 5


class Calibration(BaseModel):
    run: str
    asked: int
    episodes: int
    """Those that have a verdict with both log-odds and gold."""
    threshold: float
    stored: Confusion
    """The verdicts as the run gave them."""
    fitted: Confusion
    held_out: Confusion
    """Each fifth of the episodes, under a threshold that was fitted to the others."""


class _Case(NamedTuple):
    log_odds: float
    true: bool
    episode: int


async def calibrate(stores: Stores, name: str) -> Calibration:
    run, cases, stored = await stores.resolve(name), list[_Case](), Confusion()
    async for episode in stores.episodes(run):
        for before, event, _ in moments(episode.outline):
            found = claims(before, event.validated) if event.HasField("validated") else ()
            for claim, log_odds in zip(found, event.validated.log_odds, strict=False):
                if claim.true is not None:
                    cases.append(_Case(log_odds, claim.true, episode.summary.index))
                    stored.count(said=claim.certified, so=claim.true)
    if not cases:
        raise BadInput(
            f"{run} has no verdict with both log-odds and gold; that takes an agent that plans, a server that gives "
            "log-probabilities, and an environment with a `holds` method"
        )
    if len({case.true for case in cases}) == 1:
        kind = "true" if cases[0].true else "false"
        raise BadInput(
            f"all {len(cases):,} claims in {run} are {kind}, so they fix no threshold; play more episodes"
        )
    threshold, fitted, held_out = _best(cases), Confusion(), Confusion()
    for case in cases:
        fitted.count(said=case.log_odds > threshold, so=case.true)
    for fold in range(_FOLDS):
        others = [case for case in cases if case.episode % _FOLDS != fold]
        theirs = _best(others) if others else None
        for case in cases:
            if theirs is not None and case.episode % _FOLDS == fold:
                held_out.count(said=case.log_odds > theirs, so=case.true)
    return Calibration(
        run=run,
        asked=await stores.asked(name),
        episodes=len({case.episode for case in cases}),
        threshold=threshold,
        stored=stored,
        fitted=fitted,
        held_out=held_out,
    )


def _best(cases: Sequence[_Case]) -> float:
    """The middle of the widest gap between log-odds that gets the most verdicts right."""
    ranked = sorted(cases)
    edges = [ranked[0].log_odds - 1, *(case.log_odds for case in ranked), ranked[-1].log_odds + 1]
    gained = itertools.accumulate((-1 if case.true else 1 for case in ranked), initial=0)
    gaps = zip(gained, itertools.pairwise(edges), strict=True)
    _, _, middle = max((right, high - low, (low + high) / 2) for right, (low, high) in gaps if high > low)
    return round(middle, 3)
