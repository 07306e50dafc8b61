"""An objective turns the rollouts of one task into advantages. Each is a small function.

Install yours under the entry point group `waystate.objectives`, and name it in `train.objective`.

`dr-grpo` was checked against its authors' code, `gigpo` against a copy of its authors' code, and `rloo` against TRL's
documentation. `strata` follows a summary of its paper. They differ from their sources in these ways.

- The standard deviation is the population's. The authors of Dr. GRPO and GiGPO use the sample's.
- All share the learner's loss, which clips a ratio for each token and has the KL term. RLOO as published puts KL in
  the reward, and Dr. GRPO has none. KL is estimated as exp(d) - d - 1, from the policy that training began with.
- Tokens that a constraint forced are left out, and the gradient's norm is clipped to 1.
- In `gigpo`, a step's reward is what it added to the score. Its variant that does not divide by the deviation is
  `reward.min_deviation: 1`.
- In `strata`, the number of best episodes is rounded up, the length penalty is linear, and ratios are averaged first
  within a response and then over responses. The embedding model and the weight of KL are our choices.
- `learner.exploration`, `reward.min_deviation`, `reward.circling` and `strategy.revise` are ours.
"""

import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from waystate import plugins
from waystate.training import Sample, rewards
from waystate.training.settings import RewardSpec
from waystate.v1.origin_pb2 import TokenRecord

__all__ = ["Arm", "Objective", "Response", "RewardSpec", "Rollout", "Sample", "compared", "find", "pooled"]


class Response(NamedTuple):
    """One reply of the model that is trained."""

    tokens: TokenRecord
    own: float = 0
    """What it earns by itself: `score_reply`, and the terms for length, format, a flag and circling."""
    step: int = 0
    """The number of steps before it. A step is an action or, for somebody's own agent, a model call."""
    anchor: Hashable = None
    """Equal for replies that were given in the same situation."""


class Rollout(NamedTuple):
    responses: Sequence[Response]
    outcomes: Sequence[float]
    """The episode's score, or its success, after each step."""

    @property
    def outcome(self) -> float:
        return self.outcomes[-1] if self.outcomes else 0.0

    def reward(self, response: Response) -> float:
        return rewards.total(self.outcome, response.own)

    @property
    def mean_reward(self) -> float:
        return statistics.fmean(map(self.reward, self.responses))


class Arm(NamedTuple):
    """The scored rollouts under one strategy. An agent without strategies has one arm for each task."""

    strategy: Response | None
    rollouts: Sequence[Rollout]


Objective = Callable[[Sequence[Arm], RewardSpec], Iterable[Sample]]


def find(name: str) -> Objective:
    objective: Objective = plugins.load("objectives", name)
    return objective


def pooled(arms: Sequence[Arm]) -> list[Rollout]:
    """All the rollouts, each with its strategy as its first response. None, unless there are two to compare."""
    found = [
        rollout._replace(responses=[arm.strategy, *rollout.responses]) if arm.strategy else rollout
        for arm in arms
        for rollout in arm.rollouts
        if arm.strategy or rollout.responses
    ]
    return found if len(found) > 1 else []


def compared(rollouts: Sequence[Rollout], settings: RewardSpec) -> list[Sample]:
    """Each response in turn, with the standard score of its reward among these rollouts as its advantage."""
    responses = [response for rollout in rollouts for response in rollout.responses]
    earned = [rollout.reward(response) for rollout in rollouts for response in rollout.responses]
    group = earned if settings.over == "steps" else [rollout.mean_reward for rollout in rollouts]
    found = rewards.advantages(earned, group, settings.min_deviation) if rollouts else []
    return [Sample(response.tokens, advantage) for response, advantage in zip(responses, found, strict=True)]
