"""Dr. GRPO (arXiv 2503.20783): GRPO that divides neither by the deviation nor by a response's own length.

The first gives more weight to tasks that are very easy or very hard, and the second spares long wrong answers.
"""

import statistics
from collections.abc import Iterator, Sequence

from waystate.training.objectives import Arm, RewardSpec, Sample, pooled


def dr_grpo(arms: Sequence[Arm], settings: RewardSpec) -> Iterator[Sample]:
    earned = [rollout.mean_reward for rollout in pooled(arms)]
    for rollout in pooled(arms):
        baseline = statistics.fmean(earned)
        for response in rollout.responses:
            advantage = rollout.reward(response) - baseline
            yield Sample(response.tokens, advantage, weight=1 / settings.action_tokens, summed=True)
