"""Continuous batching: every forward pass serves as many waiting generations as its budget allows."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from prometheus_client import Counter
from torch import Tensor

from waystate.system import allocator
from waystate_model.generation import Branch, Generation
from waystate_model.network import KEYS_PER_PASS, Network, best_device
from waystate_model.prefixes import Node, PrefixCache
from waystate_model.repeats import Repeats

_EVALUATED = Counter("waystate_model_evaluated_tokens", "Tokens put through the network.")
_PASS_COUNT = Counter("waystate_model_passes", "Forward passes.")

PASSES = ThreadPoolExecutor(1, "passes")
"""The only thread that may compute with torch, loading included.

Each thread that does gets its own team of workers. With more workers than cores, OpenMP has them sleep between
any two operations, and waking them then takes a third of a pass.
"""

_LOGIT_BYTES = 64 * 2**20
# A pass on a CPU costs about as much as this many more tokens in it, so guessing further ahead is a loss.
_SPARE_TOKENS_PER_PASS = 12
# A guessed token shares the reading of its reply's keys, which costs several times what the token does.
_SPARE_TOKENS_PER_REPLY = 3
_SPARE_TOKENS_PER_REPLY_ON_A_GPU = 48


class Engine:
    def __init__(
        self, name: str, context: int, dtype: str, say: Callable[[str], None] = lambda _: None
    ) -> None:
        self._on_cpu = best_device().type == "cpu"
        self._budget = 256 if self._on_cpu else 2048
        """New tokens in one pass. Long prompts are cut into such pieces, so that replies keep flowing."""
        self.network = Network(name, context, self._budget, dtype, say)
        allocator.keep_pages()
        self._cache = PrefixCache(self.network.capacity)
        self._size = 2 * KEYS_PER_PASS
        """Of the cache. It grows with the longest reply and the fullest pass, so memory follows the work."""
        self._logits: OrderedDict[Node, Tensor] = OrderedDict()
        """The most recently used, so that another sample for the same prompt needs fewer passes."""
        self._repeats = Repeats()
        self._waiting: dict[Generation, asyncio.Future[None]] = {}
        self._running: asyncio.Task[None] | None = None

    async def complete(self, generation: Generation) -> None:
        """Wait until `generation` is finished. Cancelling takes it out of the next pass."""
        if generation.finish_reason:
            return
        self._waiting[generation] = asyncio.get_running_loop().create_future()
        if not self._running or self._running.done():
            self._running = asyncio.create_task(self._run())
        try:
            await self._waiting[generation]
        finally:
            del self._waiting[generation]

    async def _run(self) -> None:
        while batch := {g: future for g, future in self._waiting.items() if not future.done()}:
            failure = None
            try:
                await asyncio.get_running_loop().run_in_executor(PASSES, self.step, list(batch))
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
        for generation in generations:
            if generation.sampling.is_greedy and generation.known is None:
                generation.follow(self._repeats.draws_of(generation))
        if generations := [generation for generation in generations if not generation.finish_reason]:
            self._pass(generations)

    def _pass(self, generations: Sequence[Generation]) -> None:
        adapter = generations[0].adapter
        longest = max(len(g.prompt) + len(g.draws) for g in generations)
        self._size = max(self._size, 4 * longest, 3 * self._cache.in_use)
        self._cache.begin_pass(self._budget, self._size + self._budget)
        spare = max(_SPARE_TOKENS_PER_PASS // len(generations), _SPARE_TOKENS_PER_REPLY)
        spare = spare if self._on_cpu else _SPARE_TOKENS_PER_REPLY_ON_A_GPU
        each = len(generations) * self.network.token_cost  # Of one more token for every reply.
        cost = each / (1 + each - self.network.token_cost)
        nodes: dict[Node, None] = {}
        asked: dict[Generation, dict[Branch, Node]] = {}
        for generation in generations:
            if len(nodes) >= self._budget or self._cache.in_use > self.network.keys:
                break
            if generation.adapter is adapter:
                asked[generation] = self._place(generation, generation.branches(spare, cost), nodes)
        wanted = {node: None for ends in asked.values() for node in ends.values()}
        if nodes:
            scored = [node for node in wanted if node in nodes]
            rows = self.network.evaluate(list(nodes), scored, adapter)
            self._logits.update(zip(scored, map(Tensor.clone, rows), strict=True))
            _PASS_COUNT.inc()
            _EVALUATED.inc(len(nodes))
        for generation, ends in asked.items():
            generation.advance({branch: self._logits[node] for branch, node in ends.items()})
        for node in wanted:
            self._logits.move_to_end(node)
        while self._logits and len(self._logits) * next(iter(self._logits.values())).nbytes > _LOGIT_BYTES:
            self._logits.popitem(last=False)

    def _place(
        self, generation: Generation, branches: list[Branch], nodes: dict[Node, None]
    ) -> dict[Branch, Node]:
        """Add to `nodes` what `generation` needs evaluated; return where its branches end."""
        text = generation.prompt + generation.tokens
        root = self._cache.root(generation.adapter or self.network)
        if generation.cached_tokens is None:
            matched = self._cache.match(root, generation.prompt).position + 1
            generation.cached_tokens = min(matched, len(generation.prompt) - 1)
        ends: dict[Branch, Node] = {}
        if trunk := self._extend(root, text, nodes):
            for branch in branches:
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
