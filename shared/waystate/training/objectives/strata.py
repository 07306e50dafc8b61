"""StraTA (arXiv 2605.06642): an action is compared with those under its strategy, and a strategy with its task's."""

from collections.abc import Iterator, Sequence

from waystate.training import rewards
from waystate.training.objectives import Arm, RewardSpec, Sample, compared, pooled


def strata(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    strategies, earned = [], []
    for strategy, rollouts in arms:
        yield from compared(pooled([Arm(None, rollouts)]), settings)
        if strategy:
            best = rewards.top_share_mean([rollout.outcome for rollout in rollouts], settings.top)
            strategies.append(strategy)
            earned.append(rewards.total(best, strategy.own))
    if len(strategies) > 1 and settings.strategy_weight:
        found = rewards.advantages(earned, earned, settings.min_deviation)
        for strategy, advantage in zip(strategies, found, strict=True):
            yield Sample(strategy.tokens, advantage, settings.strategy_weight)
