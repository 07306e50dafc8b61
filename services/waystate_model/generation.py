"""One reply in the making: which logits it needs next, and what it draws from them.

A generation asks for *branches*: continuations of what it has so far, each ending where it wants logits.
Asking for more than the next position lets a single forward pass settle several tokens, exactly.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from waystate_model.adapters import Adapter
from waystate_model.calling import Guide
from waystate_model.guessing import guess

Branch = tuple[int, ...]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_p: float
    seed: int
    top_logprobs: int

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-5


@dataclass
class Draw:
    token: int
    logprob: float
    """Before temperature and top-p, and renormalised under a choice, as vLLM reports it."""
    alternatives: list[tuple[int, float]]


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    sampling: Sampling
    is_complete: Callable[[list[int]], bool]
    choices: Sequence[Branch] = ()
    """The token tree: each allowed reply in its usual tokenisation, ending in the end token."""
    adapter: Adapter | None = None
    guide: Guide | None = None
    draws: list[Draw] = field(default_factory=list)
    finish_reason: str | None = None
    cached_tokens: int | None = None

    def __post_init__(self) -> None:
        self._random = torch.Generator().manual_seed(self.sampling.seed % 2**63)
        self.known: list[Draw] | None = None
        """Shared with the greedy requests that are like this one."""
        self._allowed: dict[Branch, list[int]] = {}
        for choice in self.choices:
            for depth, token in enumerate(choice):
                if token not in (allowed := self._allowed.setdefault(choice[:depth], [])):
                    allowed.append(token)
        self.advance({})

    @property
    def tokens(self) -> list[int]:
        return [draw.token for draw in self.draws]

    def branches(self, spare: int, cost: float) -> list[Branch]:
        """The next position, and up to `spare` tokens beyond it that may turn out not to be needed.

        Each of those costs `cost` of a pass.
        """
        if self.guide and (forced := self.guide.forced()):
            return [tuple(forced[:length]) for length in range(len(forced) + 1)]
        if self.choices:
            return self._forks(spare)
        guessed = guess(self.prompt + self.tokens, spare, cost)
        return [tuple(guessed[:length]) for length in range(len(guessed) + 1)]

    def follow(self, known: list[Draw]) -> None:
        """Take the draws in `known` for its own, and add any further ones to it."""
        known += self.draws[len(known) :]
        self.known = known
        if len(known) > len(self.draws):
            self.cached_tokens = len(self.prompt) - 1
        self.advance({})

    def advance(self, logits: Mapping[Branch, Tensor]) -> None:
        """Draw tokens for as long as the logits at hand, or a choice with one way on, allow."""
        branch: Branch = ()
        while self.finish_reason is None:
            allowed = self._allowed.get(tuple(self.tokens)) if self.choices else None
            if self.known and len(self.draws) < len(self.known):
                draw = self.known[len(self.draws)]
            elif allowed and len(allowed) == 1:
                draw = Draw(allowed[0], 0.0, [(allowed[0], 0.0)][: self.sampling.top_logprobs])
            elif branch in logits:
                draw = self._draw(
                    self.guide.restrict(logits[branch]) if self.guide else logits[branch], allowed
                )
            else:
                return
            self.draws.append(draw)
            if self.known is not None:
                self.known += self.draws[len(self.known) :]
            if self.guide and not self.guide.take(draw.token):
                self.finish_reason = "error"
                return
            branch += (draw.token,)
            if self.is_complete(self.tokens):
                self.finish_reason = "stop"
            elif len(self.draws) >= self.sampling.max_tokens:
                self.finish_reason = "length"

    def _forks(self, spare: int) -> list[Branch]:
        """The nearest forks of the token tree. Tokens after a choice's last fork are never evaluated."""
        here = tuple(self.tokens)
        forks = [
            path[len(here) :]
            for path, allowed in self._allowed.items()
            if len(allowed) > 1 and path[: len(here)] == here
        ]
        taken: list[Branch] = []
        covered: set[Branch] = set()
        for fork in sorted(forks, key=len):
            covered.update(fork[: depth + 1] for depth in range(len(fork)))
            if len(covered) > spare:
                break
            taken.append(fork)
        return taken

    def _draw(self, logits: Tensor, allowed: list[int] | None) -> Draw:
        logprobs = (logits[allowed] if allowed else logits).log_softmax(0)
        tokens = allowed or range(len(logits))
        if self.sampling.is_greedy:
            index = int(logprobs.argmax())
        else:
            weights = (logprobs / self.sampling.temperature).softmax(0)
            if self.sampling.top_p < 1:
                ranked, order = weights.sort(descending=True)
                weights[order[1:][ranked.cumsum(0)[:-1] >= self.sampling.top_p]] = 0
            # torch.multinomial draws a number for every token, and so takes a millisecond.
            so_far = weights.cumsum(0, dtype=torch.float64)
            point = so_far[-1] * torch.rand((), generator=self._random, dtype=torch.float64)
            index = int(torch.searchsorted(so_far, point, right=True))
        values, indices = logprobs.topk(min(self.sampling.top_logprobs, len(logprobs)))
        alternatives = [
            (tokens[i], value)
            for i, value in zip(indices.tolist(), values.tolist(), strict=True)
            if math.isfinite(value)
        ]
        return Draw(tokens[index], float(logprobs[index]), alternatives)
