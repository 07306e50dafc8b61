"""GiGPO (arXiv 2505.10978): GRPO's advantage, plus a step's own among the steps that began in the same situation."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from waystate.training import rewards
from waystate.training.objectives import Arm, RewardSpec, Sample, compared, pooled


def gigpo(arms: Sequence[Arm], settings: RewardSpec) -> list[Sample]:
    samples = compared(rollouts := pooled(arms), settings)
    returns, alike = list[float](), defaultdict[Hashable, list[int]](list)
    for rollout in rollouts:
        to_come = rewards.discounted_returns(rollout.outcomes, settings.discount)
        for response in rollout.responses:
            alike[response.anchor].append(len(returns))
            returns.append(to_come[response.step] + response.own)
    for indices in alike.values():
        group = [returns[index] for index in indices]
        for index, own in zip(indices, rewards.advantages(group, group, settings.min_deviation), strict=True):
            samples[index] = samples[index]._replace(
                advantage=samples[index].advantage + settings.step_weight * own
            )
    return samples
