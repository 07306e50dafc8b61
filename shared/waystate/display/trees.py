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
        """Forks are called so, since their success is not the agent's from the start."""
        name = "fork" if self.episodes[0].parent else "episode"
        won, unknown = (sum(each.success is it for each in self.episodes) for it in (True, None))
        scored = len(self.episodes) - unknown
        counts = [f"{won} of {scored} {name}{'s' * (scored != 1)} won"] * bool(scored)
        counts += [f"{unknown} {name}{'s' * (unknown != 1)} without a score"] * bool(unknown)
        return ", ".join(counts)


def groups(episodes: Iterable[Episode], parents: Mapping[str, Episode]) -> list[Group]:
    """Of one run, so either all are forks of `parents`, or none is a fork."""
    by_seed: dict[int, list[Episode]] = {}
    for episode in episodes:
        by_seed.setdefault(episode.seed, []).append(episode)
    return [
        Group(next(filter(None, (e.instance for e in its)), f"seed {seed}"), its, _trees(its, parents))
        for seed, its in by_seed.items()
    ]


def _trees(episodes: list[Episode], parents: Mapping[str, Episode]) -> list[Branch]:
    roots: dict[str, Branch] = {}
    for episode in sorted(episodes, key=lambda each: (each.forked_at or 0, each.index)):
        branch = Branch(episode.id, episode)
        if parent := episode.parent:
            roots.setdefault(parent, Branch(parent, parents.get(parent))).forks.append(branch)
        else:
            roots[episode.id] = branch
    return list(roots.values())
