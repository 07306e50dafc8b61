"""What has been spent, and whether there is room for more."""

import math

from waystate.errors import BadInput
from waystate.journal.spending import total_cost
from waystate.journal.summary import Episode
from waystate.optimizing.settings import OptimizeSpec
from waystate.v1.origin_pb2 import ModelCall

_FORKS_SHARE = 0.25


class Budget:
    def __init__(self, settings: OptimizeSpec) -> None:
        self.episodes = 0
        """Of the search."""
        self.cost: float | None = None
        self.kept_back = 0
        """The held-out episodes that have yet to be paid for."""
        self._settings = settings
        self._forks = self._played = 0
        self._is_priced = True

    def count(self, episode: Episode, *, held_out: bool = False) -> None:
        self._played += 1
        self.episodes += not held_out
        self._forks += bool(episode.parent)
        if self._settings.cost and episode.prompt_tokens:
            for operator, cost in _costs(episode).items():
                _require_price(cost, f"{operator}.model.price" if operator == "user" else "model.price")
        self._is_priced &= not episode.prompt_tokens or None not in _costs(episode).values()
        self._add(total_cost([episode.cost, episode.discarded_cost or None]))

    def count_rewrite(self, call: ModelCall) -> None:
        cost = call.cost if call.HasField("cost") else None
        if self._settings.cost:
            _require_price(cost, "optimize.model.price")
        self._is_priced &= cost is not None
        self._add(cost)

    @property
    def whole_cost(self) -> float | None:
        """None unless every model has a price."""
        return self.cost if self._is_priced else None

    @property
    def is_overdrawn(self) -> bool:
        return (self.cost or 0) >= (self._settings.cost or math.inf)

    @property
    def each(self) -> float:
        """What an episode is expected to cost, with its share of the rewriting."""
        return (self.cost or 0) / max(1, self._played)

    def lacking(self, episodes: int) -> str:
        """The setting that has no room for as many more episodes of the search, if one has none."""
        if self.episodes + episodes > self._settings.episodes:
            return "optimize.episodes"
        expected = (self.cost or 0) + self.each * (episodes + self.kept_back)
        return "optimize.cost" if expected > (self._settings.cost or math.inf) else ""

    def allows_forks(self, then: int) -> bool:
        """For one more loss, with `then` episodes still to follow."""
        forks = self._settings.forks
        is_fair = self._forks + forks <= _FORKS_SHARE * self._settings.episodes
        return bool(forks) and is_fair and not self.lacking(forks + then)

    def _add(self, cost: float | None) -> None:
        if cost is not None:
            self.cost = (self.cost or 0) + cost


def _costs(episode: Episode) -> dict[str, float | None]:
    return episode.cost_by_operator or {"": None}


def _require_price(cost: float | None, key: str) -> None:
    if cost is None:
        raise BadInput(f"optimize.cost needs the price of every model; set {key}")
