"""Episodes by their task, with each fork under its parent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from waystate.journal.summary import Episode


@dataclass
class Branch:
    id: str
    episode: Episode | None
    """None for a parent that is no longer stored."""
    forks: list["Branch"] = field(default_factory=list)
    """In the order of the steps after which they part from it."""


class Group(NamedTuple):
    task: str
    episodes: list[Episode]
    trees: list[Branch]

    @property
    def said(self) -> str:
        """Forks are counted apart, since their success is not the agent's from the start."""
        counts = []
        for name, are_forks in (("episode", False), ("fork", True)):
            if kind := [each for each in self.episodes if bool(each.parent) == are_forks]:
                won, unknown = (sum(each.success is it for each in kind) for it in (True, None))
                scored = len(kind) - unknown
                counts += [f"{won} of {scored} {name}{'s' * (scored != 1)} won"] * bool(scored)
                counts += [f"{unknown} {name}{'s' * (unknown != 1)} without a score"] * bool(unknown)
        return ", ".join(counts)


def groups(episodes: Iterable[Episode], parents: Mapping[str, Episode]) -> list[Group]:
    """`parents` are those of the forks' parents that are not among `episodes`."""
    by_seed: dict[int, list[Episode]] = {}
    for episode in episodes:
        by_seed.setdefault(episode.seed, []).append(episode)
    return [
        Group(next(filter(None, (e.instance for e in its)), f"seed {seed}"), its, _trees(its, parents))
        for seed, its in by_seed.items()
    ]


def _trees(episodes: list[Episode], parents: Mapping[str, Episode]) -> list[Branch]:
    branches = {episode.id: Branch(episode.id, episode) for episode in episodes}
    roots = []
    for episode in sorted(episodes, key=lambda each: (each.forked_at or 0, each.index)):
        if not (parent := episode.parent):
            roots.append(branches[episode.id])
            continue
        if parent not in branches:
            branches[parent] = Branch(parent, parents.get(parent))
            roots.append(branches[parent])
        branches[parent].forks.append(branches[episode.id])
    return roots
