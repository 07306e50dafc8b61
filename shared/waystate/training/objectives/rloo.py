"""RLOO (arXiv 2402.14740): a rollout's baseline is the mean reward of the others, and a response is one action."""

import statistics
from collections.abc import Iterator, Sequence

from waystate.training.objectives import Arm, RewardSpec, Sample, pooled


def rloo(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    earned = [rollout.mean_reward for rollout in pooled(arms)]
    for index, rollout in enumerate(pooled(arms)):
        baseline = statistics.fmean(earned[:index] + earned[index + 1 :])
        for response in rollout.responses:
            yield Sample(response.tokens, rollout.reward(response) - baseline, summed=True)
