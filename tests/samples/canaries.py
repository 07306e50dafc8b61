"""A canary's trial with no bus: seeded counts, which the rule looks at after every 50 episodes."""

import numpy as np

from waystate.bus import verdicts
from waystate.bus.verdicts import Counts, Rule


def simulated(seed, stable, canary, weight=50, errors=(0.02, 0.02), slowdown=1):
    """The verdict's action, and the canary's episodes until then. `stable` and `canary` are rates of success."""
    dice, totals = np.random.default_rng(seed), [Counts(), Counts()]
    while True:
        drawn = int(dice.binomial(50, weight / 100))
        for arm, (size, success, seconds) in enumerate([(50 - drawn, stable, 1), (drawn, canary, slowdown)]):
            scored, logs = int(dice.binomial(size, 1 - errors[arm])), dice.normal(np.log(seconds), 0.5, size)
            won = int(dice.binomial(scored, success))
            totals[arm] += Counts(
                episodes=size,
                scored=scored,
                won=won,
                errors=size - scored,
                logs=logs.sum(),
                squares=logs @ logs,
            )
        if (evidence := verdicts.evidence(*totals)) and (verdict := verdicts.verdict(evidence, Rule())):
            return verdict.action, totals[1].episodes
