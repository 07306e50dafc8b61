"""GRPO (arXiv 2402.03300): the standard score of a reward among all the rollouts of its task."""

from collections.abc import Sequence

from waystate.training.objectives import Arm, RewardSpec, Sample, compared, pooled


def grpo(arms: Sequence[Arm], settings: RewardSpec) -> list[Sample]:
    return compared(pooled(arms), settings)
