"""StraTA (arXiv 2605.06642): an action is compared with those under its strategy, and a strategy with its task's."""

from collections.abc import Iterator, Sequence

from waystate.training import rewards
from waystate.training.objectives import Arm, RewardSpec, Rollout, Sample, compared, pooled
from waystate.training.objectives.gigpo import with_step_credit


def strata(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    for arm in arms:
        yield from compared(_acting(arm), settings)
    yield from _of_strategies(arms, settings)


def strata_gigpo(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    """Ours: an action also gets GiGPO's credit, among all its task's steps that began in the same situation."""
    actions = [sample for arm in arms for sample in compared(_acting(arm), settings)]
    yield from with_step_credit(actions, [rollout for arm in arms for rollout in _acting(arm)], settings)
    yield from _of_strategies(arms, settings)


def _acting(arm: Arm) -> list[Rollout]:
    return pooled([arm._replace(strategy=None)])


def _of_strategies(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    strategies, earned = [], []
    for strategy, rollouts in arms:
        if strategy:
            outcomes = [rollout.outcome for rollout in rollouts]
            strategies.append(strategy)
            earned.append(rewards.total(rewards.top_share_mean(outcomes, settings.top), strategy.own))
    if len(strategies) > 1:
        found = rewards.advantages(earned, earned, settings.min_deviation)
        for strategy, advantage in zip(strategies, found, strict=True):
            yield Sample(strategy.tokens, advantage)
