"""GiGPO (arXiv 2505.10978): GRPO's advantage, plus a step's own among the steps that began in the same situation."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from waystate.training import rewards
from waystate.training.objectives import Arm, RewardSpec, Rollout, Sample, compared, pooled


def gigpo(arms: Sequence[Arm], settings: RewardSpec) -> list[Sample]:
    return list(with_step_credit(compared(rollouts := pooled(arms), settings), rollouts, settings))


def with_step_credit(
    samples: Iterable[Sample], rollouts: Sequence[Rollout], settings: RewardSpec
) -> Iterator[Sample]:
    """`samples` has one for each response of the `rollouts`, in their order."""
    returns, alike = list[float](), defaultdict[Hashable, list[int]](list)
    for rollout in rollouts:
        to_come = rewards.discounted_returns(rollout.outcomes, settings.discount)
        for response in rollout.responses:
            alike[response.anchor].append(len(returns))
            returns.append(to_come[response.step] + response.own)
    credit: dict[int, float] = {}
    for indices in alike.values():
        group = [returns[index] for index in indices]
        credit |= zip(indices, rewards.advantages(group, group, settings.min_deviation), strict=True)
    for index, sample in enumerate(samples):
        yield sample._replace(advantage=sample.advantage + settings.step_weight * credit[index])
