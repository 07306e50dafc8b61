"""Which keys the tokens of a pass read. Each token sees only its own path through the trie.

Tokens whose paths are mostly the same form a group, whose keys are gathered into columns. While its replies go on,
a group lasts from pass to pass, so that neither their paths nor their keys are gathered again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from waystate_model.prefixes import Node

# What a group costs, in units of one token attending to one key.
_COST_OF_READING_A_KEY = 8
_COST_OF_A_GROUP, _COST_OF_A_GROUP_ON_A_GPU = 2000, 2**19
_SPARE_COLUMNS = 64


class Group:
    def __init__(self, nodes: list[Node], keys: Sequence[Node]) -> None:
        self.nodes = nodes
        """Parents first."""
        width = len(keys) - len(keys) % -8
        # A spare column must hold some real key, since a mask does not hide a NaN.
        self.slots = np.resize([key.slot for key in keys], width)
        """Of the key in each column. Their number is a multiple of 8."""
        self.copies: dict[int, Tensor] | None = None
        """Each layer's columns, once the group has lasted."""
        self.written: list[int] = []
        """The columns of `nodes`."""
        self._positions = np.resize([key.position for key in keys], width)
        self._sees: dict[Node | None, NDArray[np.bool_]] = {}
        columns = {key: column for column, key in enumerate(keys)}
        for parent in {node.parent for node in nodes}.difference(nodes):
            assert parent is not None
            self._sees[parent] = np.zeros(width, dtype=bool)
            self._sees[parent][[columns[step] for step in parent.path()]] = True
        self._take(nodes, [columns[node] for node in nodes])

    def __contains__(self, node: Node | None) -> bool:
        return node in self._sees

    def visible(self, window: int | None) -> NDArray[np.bool_]:
        """[node, column]"""
        seen = np.stack([self._sees[node] for node in self.nodes])
        if window:
            seen &= self._positions > self._positions[self.written, None] - window
        return seen

    def go_on_with(self, nodes: list[Node]) -> bool:
        """Give `nodes` the columns that none of them sees. False if gathering anew is as cheap."""
        self._sees = {parent: self._sees[parent] for parent in {n.parent for n in nodes}.difference(nodes)}
        free = np.flatnonzero(~np.any([*self._sees.values()], axis=0))
        if len(nodes) > _SPARE_COLUMNS or len(free) > len(self.slots) // 4 + 3 * _SPARE_COLUMNS:
            return False
        if self.copies is None or len(free) < len(nodes):
            width = len(self.slots) + len(nodes) + _SPARE_COLUMNS
            width -= width % -_SPARE_COLUMNS  # oneDNN compiles a routine for each width.
            free = np.r_[free, len(self.slots) : width]
            self.slots, self._positions = np.resize(self.slots, width), np.resize(self._positions, width)
            self._sees = {node: np.pad(row, (0, width - len(row))) for node, row in self._sees.items()}
            self.copies = {}
        self._take(nodes, free[: len(nodes)].tolist())
        return True

    def _take(self, nodes: list[Node], columns: list[int]) -> None:
        self.nodes, self.written = nodes, columns
        for node, column in zip(nodes, columns, strict=True):
            self.slots[column], self._positions[column] = node.slot, node.position
            self._sees[node] = self._sees[node.parent].copy()
            self._sees[node][column] = True


def continued(groups: Sequence[Group], nodes: Sequence[Node]) -> list[Group] | None:
    """The last pass's `groups` with `nodes` in them, if every node goes on from one of theirs."""
    group_of: dict[Node | None, Group] = {}
    members: dict[Group, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: node.position):
        group = group_of.get(node.parent) or next((each for each in groups if node.parent in each), None)
        if group is None:
            return None
        group_of[node] = group
        members.setdefault(group, []).append(node)
    return list(members) if all(group.go_on_with(new) for group, new in members.items()) else None


@dataclass
class _Draft:
    nodes: list[Node]
    keys: dict[Node, None]

    @property
    def cost(self) -> int:
        return (len(self.nodes) + _COST_OF_READING_A_KEY) * len(self.keys)


def grouped(nodes: Sequence[Node], on_cpu: bool) -> list[Group]:
    """A group for each subtree of `nodes`, joined to another wherever that is cheaper.

    On a GPU one large product is quicker than many small ones, until most of it is masked.
    """
    overhead = _COST_OF_A_GROUP if on_cpu else _COST_OF_A_GROUP_ON_A_GPU
    draft_of: dict[Node | None, _Draft] = {}
    subtrees = []
    for node in sorted(nodes, key=lambda node: node.position):
        if node.parent not in draft_of:
            subtrees.append(_Draft([], dict.fromkeys(node.path())))
        draft = draft_of[node] = draft_of.get(node.parent) or subtrees[-1]
        draft.nodes.append(node)
        draft.keys[node] = None
    drafts: list[_Draft] = []
    for subtree in sorted(
        subtrees, key=lambda d: [key.slot for key in d.keys]
    ):  # Like paths become neighbours.
        if drafts:
            joined = _Draft(drafts[-1].nodes + subtree.nodes, drafts[-1].keys | subtree.keys)
            if joined.cost <= drafts[-1].cost + subtree.cost + overhead:
                drafts[-1] = joined
                continue
        drafts.append(subtree)
    return [Group(draft.nodes, list(draft.keys)) for draft in drafts]
