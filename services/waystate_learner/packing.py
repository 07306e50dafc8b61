"""Rows packed into prefix trees, so that a forward pass evaluates each distinct prefix once."""

import bisect
import itertools
import operator
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_SIZES = 64
"""Of packs, that are tried for a team."""


class Target(NamedTuple):
    """A sampled token that could have been another. Forced tokens carry no loss, and are no targets."""

    position: int
    """Of the token before it, whose logits predict it."""
    token: int
    allowed: tuple[int, ...]
    """The tokens that its probability is normalised over. Empty means all."""
    logprob: float
    """As the sampler recorded it."""


class Row(NamedTuple):
    ids: tuple[int, ...]
    """The prompt and the response, as far as the last target needs them."""
    targets: Sequence[Target]
    advantage: float = 0
    weight: float = 1
    """Of its targets' mean loss."""
    stuck: bool = False


@dataclass
class Pack:
    """A forest in depth-first order: the descendants of node i are those from i up to `ends[i]`."""

    rows: list[Row] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)
    """For each target of each row, in order, the node whose logits predict it."""
    is_filler: bool = False
    """It only keeps its rank in step with the others."""


def row_of(
    prompt: Sequence[int],
    sampled: Sequence[int],
    logprobs: Sequence[float],
    allowed: Sequence[tuple[int, ...]],
    advantage: float = 0,
    weight: float = 1,
) -> Row:
    targets = [
        Target(len(prompt) - 1 + index, token, options, logprob)
        for index, (token, logprob, options) in enumerate(zip(sampled, logprobs, allowed, strict=True))
        if len(options) != 1
    ]
    return Row((*prompt, *sampled)[: targets[-1].position + 1 if targets else 0], targets, advantage, weight)


def minibatches(rows: Sequence[Row], count: int) -> list[list[Row]]:
    """Dealt at random, but alike on every rank. Replies to one prompt stay together, to share its work."""
    replies: dict[tuple[int, ...], list[Row]] = {}
    for row in rows:
        if row.targets:
            replies.setdefault(row.ids[: row.targets[0].position + 1], []).append(row)
    order = random.Random(0).sample(sorted(replies), len(replies))
    return [
        [row for prompt in order[start::count] for row in replies[prompt]]
        for start in range(min(count, len(order)))
    ]


def packs(rows: Sequence[Row], budget: int) -> Iterator[Pack]:
    """Sorted, a row shares most with the one before it. A row longer than `budget` still gets a pack."""
    pack, path, previous = Pack(), list[int](), tuple[int, ...]()
    for row in sorted((row for row in rows if row.targets), key=lambda row: row.ids):
        shared = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, previous, row.ids)))
        fresh = len(row.ids) - shared
        # Starting afresh costs the shared part again, so it must be the smaller part of what is held.
        if fresh and len(pack.tokens) + fresh > max(budget, 2 * shared) and pack.rows:
            yield pack
            pack, shared = Pack(), 0
        path[shared:] = range(len(pack.tokens), len(pack.tokens) + len(row.ids) - shared)
        pack.tokens += row.ids[shared:]
        pack.positions += range(shared, len(row.ids))
        if shared < len(row.ids):
            pack.ends += [0] * (len(row.ids) - shared)
            for node in path:
                pack.ends[node] = len(pack.tokens)
        pack.rows.append(row)
        pack.nodes += (path[target.position] for target in row.targets)
        previous = row.ids
    if pack.rows:
        yield pack


def even_packs(rows: Sequence[Row], budget: int, ranks: int) -> list[Pack]:
    """As small as they can be without another turn of all ranks, so that none is left with a remainder."""
    found = list(packs(rows, budget))
    if ranks == 1:
        return found
    most, budgets = len(found) - len(found) % -ranks, range(budget, 0, -max(1, budget // _SIZES))[::-1]
    least = bisect.bisect_left(budgets, True, key=lambda size: sum(1 for _ in packs(rows, size)) <= most)
    return min(
        found, list(packs(rows, budgets[min(least, len(budgets) - 1)])), key=lambda some: _time(some, ranks)
    )


def dealt(found: list[Pack], ranks: int) -> list[list[Pack]]:
    """For each rank, equally many. Ranks wait for each other at every layer, so like sizes go side by side."""
    if ranks == 1 or not found:
        return [found] * ranks
    token = found[0].tokens[0]
    (filler,) = packs([row_of([token], [token], [0], [()], weight=0)], 1)
    filler.is_filler = True
    order = sorted(found, key=lambda pack: -len(pack.tokens)) + [filler] * (-len(found) % ranks)
    return [order[rank::ranks] for rank in range(ranks)]


def _time(found: list[Pack], ranks: int) -> int:
    """In tokens. The first rank has the largest pack of each turn."""
    return sum(len(pack.tokens) for pack in dealt(found, ranks)[0])
