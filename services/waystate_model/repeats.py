"""What greedy requests have drawn, so that one that is made again, later or meanwhile, is not computed again."""

import hashlib
import weakref
from collections import OrderedDict
from collections.abc import Hashable

from waystate_model.generation import Draw, Generation

_MOST_REQUESTS = 1024
_MOST_DRAWS = 2**16


class Repeats:
    def __init__(self) -> None:
        self._draws: OrderedDict[Hashable, list[Draw]] = OrderedDict()

    def draws_of(self, generation: Generation) -> list[Draw]:
        """The one list that all requests like this one share. They may differ in where they stop."""
        grammar = generation.guide.grammar if generation.guide else None
        asked = generation.prompt, generation.choices, grammar, generation.sampling.top_logprobs
        adapter = weakref.ref(generation.adapter) if generation.adapter else None
        key = adapter, hashlib.sha256(repr(asked).encode()).digest()
        draws = self._draws.setdefault(key, [])
        self._draws.move_to_end(key)
        held = sum(map(len, self._draws.values()))
        while len(self._draws) > _MOST_REQUESTS or held > _MOST_DRAWS:
            held -= len(self._draws.popitem(last=False)[1])
        return draws
