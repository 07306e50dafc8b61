"""A canary's trial with no bus: seeded episodes, which the rule looks at after every 50."""

import itertools

import numpy as np

from waystate.bus import verdicts
from waystate.bus.trials import Ledger, Play
from waystate.bus.verdicts import Counts, Rule


def simulated(seed, stable, canary, weight=50, errors=(0.02, 0.02), slowdown=1, repeats=1, tasks=None):
    """The verdict's action, and the tasks that the canary had by then. The action is None if the tasks run out.

    `stable` and `canary` are the shares of the tasks that each wins. It wins or loses all the repeats of a task.
    """
    dice, ledger, plays = np.random.default_rng(seed), Ledger(), []
    for task in range(tasks) if tasks else itertools.count():
        wins = dice.random(2) < (stable, canary)
        for _ in range(repeats):
            arm = int(dice.random() < weight / 100)
            success = None if dice.random() < errors[arm] else bool(wins[arm])
            counts = Counts.of(success, False, dice.lognormal(np.log(slowdown) * arm, 0.5))
            plays.append(Play(("stable", "canary")[arm], f"{seed}/{task}", counts))
        if len(plays) >= 50:
            ledger, plays = ledger.after(0, plays), []
            if (evidence := ledger.trial.evidence) and (verdict := verdicts.verdict(evidence, Rule())):
                return verdict.action, ledger.canary.episodes
    return None, ledger.canary.episodes
