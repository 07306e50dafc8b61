"""Continuous batching: every forward pass serves as many waiting generations as its budget allows."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence

from prometheus_client import Counter
from torch import Tensor

from waystate_model.generation import Branch, Generation
from waystate_model.network import Network
from waystate_model.prefixes import Node, PrefixCache

_EVALUATED = Counter("waystate_model_evaluated_tokens", "Tokens put through the network.")
_PASSES = Counter("waystate_model_passes", "Forward passes.")

# All tokens of a pass share one attention mask, so unrelated prompts pay for each other's keys.
_KEYS_PER_PASS = 3072
_LOGIT_BYTES = 128 * 2**20


class Engine:
    def __init__(self, name: str, context: int, dtype: str | None = None) -> None:
        self._budget = 256
        """New tokens in one pass. Long prompts are cut into such pieces, so that replies keep flowing."""
        capacity = 2 * (context + _KEYS_PER_PASS)
        self.network = Network(name, capacity, dtype)
        if self.network.device.type == "cuda":
            self._budget = 2048
        self.context = min(context, self.network.max_context)
        self._cache = PrefixCache(capacity)
        self._logits: OrderedDict[Node, Tensor] = OrderedDict()
        """The most recently used, so that a request that is made again needs no pass."""
        self._waiting: dict[Generation, asyncio.Future[None]] = {}
        self._work = asyncio.Event()

    async def complete(self, generation: Generation) -> None:
        """Wait until `generation` is finished. Cancelling takes it out of the next pass."""
        if generation.finish_reason:
            return
        self._waiting[generation] = asyncio.get_running_loop().create_future()
        self._work.set()
        try:
            await self._waiting[generation]
        finally:
            del self._waiting[generation]

    async def run(self) -> None:
        while True:
            batch = {g: future for g, future in self._waiting.items() if not future.done()}
            if not batch:
                self._work.clear()
                await self._work.wait()
                continue
            failure = None
            try:
                await asyncio.to_thread(self.step, list(batch))
            except Exception as error:
                # The trie now names slots that were never filled.
                self._cache = PrefixCache(self._cache.capacity)
                failure = error
            for generation, future in batch.items():
                if future.done():
                    continue
                if failure:
                    future.set_exception(failure)
                elif generation.finish_reason:
                    future.set_result(None)

    def step(self, generations: Sequence[Generation]) -> None:
        """One forward pass, first come first served, for those that have the same adapter as the first."""
        adapter = generations[0].adapter
        self._cache.begin_pass(room=self._budget)
        nodes: dict[Node, None] = {}
        asked: dict[Generation, dict[Branch, Node]] = {}
        for generation in generations:
            if len(nodes) >= self._budget or self._cache.in_use > _KEYS_PER_PASS:
                break
            if generation.adapter is adapter:
                asked[generation] = self._place(generation, nodes)
        wanted = {node: None for ends in asked.values() for node in ends.values()}
        if nodes:
            scored, ordered = (
                [node for node in wanted if node in nodes],
                sorted(nodes, key=lambda n: n.position),
            )
            rows = self.network.evaluate(ordered, scored, adapter)
            self._logits.update(zip(scored, map(Tensor.clone, rows), strict=True))
            _PASSES.inc()
            _EVALUATED.inc(len(nodes))
        for generation, ends in asked.items():
            generation.advance({branch: self._logits[node] for branch, node in ends.items()})
        for node in wanted:
            self._logits.move_to_end(node)
        while self._logits and len(self._logits) * next(iter(self._logits.values())).nbytes > _LOGIT_BYTES:
            self._logits.popitem(last=False)

    def _place(self, generation: Generation, nodes: dict[Node, None]) -> dict[Branch, Node]:
        """Add to `nodes` what `generation` needs evaluated; return where its branches end."""
        text = generation.prompt + generation.tokens
        root = self._cache.root(generation.adapter or self.network)
        if generation.cached_tokens is None:
            matched = self._cache.match(root, generation.prompt).position + 1
            generation.cached_tokens = min(matched, len(generation.prompt) - 1)
        ends: dict[Branch, Node] = {}
        if trunk := self._extend(root, text, nodes):
            for branch in generation.branches():
                if end := self._extend(trunk, branch, nodes):
                    if end not in self._logits:
                        nodes[end] = None
                    ends[branch] = end
        return ends

    def _extend(self, start: Node, tokens: Sequence[int], nodes: dict[Node, None]) -> Node | None:
        node = self._cache.match(start, tokens)
        for token in tokens[node.position - start.position :]:
            if len(nodes) >= self._budget:
                return None
            node = self._cache.add(node, token)
            nodes[node] = None
        return node
