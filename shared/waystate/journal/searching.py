"""Finding runs and episodes by words. Letter case does not matter, and every word must be there."""

import contextlib
import json
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, Self

from waystate.calls import each_probe, spelled
from waystate.errors import WaystateError
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.spec import Spec
from waystate.spec.checking import flat
from waystate.v1.trajectory_pb2 import Event

_WORD = re.compile(r'"([^"]+)"|(\S+)')
_SEED = re.compile(r"seed=([0-9]{1,18})")
_AROUND = 40


def words_of(query: str) -> list[str]:
    """A phrase in double quotes is one word, and so is "seed 7"."""
    query = re.sub(r"\bseed +(?=[0-9]+\b)", "seed=", query.lower())
    return [phrase or word for phrase, word in _WORD.findall(query)]


class Subject(NamedTuple):
    """A run, as a search sees it."""

    text: str
    spec: Spec | None = None
    seeds: Container[int] = ()
    is_whole: bool = False
    """Whether an episode has stopped. Only that tells the task's full name, such as objects:S1 for `objects`."""

    @classmethod
    async def read(cls, stores: Stores, run_id: str) -> Self:
        with contextlib.suppress(WaystateError):
            if spec := await stores.spec(run_id):
                entry, first = await stores.entry(run_id), (await stores.run(run_id, 1)).episodes
                usual = _settings(Spec())
                unusual = (
                    f"{key}={value}" for key, value in _settings(spec).items() if value != usual.get(key)
                )
                about = (run_id, spec.agent, spec.env, entry.fork.parent if entry.fork else "", *unusual)
                seeds = (
                    [entry.fork.seed]
                    if entry.fork
                    else entry.seeds or range(spec.seed, spec.seed + spec.episodes)
                )
                return cls(" ".join([*about, *(e.task for e in first)]).lower(), spec, seeds, bool(first))
        return cls(run_id.lower())

    def has(self, words: Sequence[str]) -> bool:
        return all(self._has(word.lower()) for word in words)

    def _has(self, word: str) -> bool:
        if seed := _SEED.fullmatch(word):
            return int(seed[1]) in self.seeds
        key, equals, value = word.partition("=")
        settings = _settings(self.spec) if equals and self.spec else {}
        if found := [given for name, given in settings.items() if f".{name}".endswith(f".{key}")]:
            return value in found
        return word in self.text


class Match(NamedTuple):
    step: int
    text: str


def not_in_summary(episode: Episode, words: Sequence[str]) -> list[str] | None:
    """The words that are still to be found in its steps. None if one of them names another seed."""
    if any(_SEED.fullmatch(word) and word != f"seed={episode.seed}" for word in words):
        return None
    e = episode
    about = f"{e.stop_reason} {e.failed_at} {e.task_type} {e.instance} {e.detail} {e.parent}".lower()
    return [word for word in words if word not in about and not _SEED.fullmatch(word)]


def find(events: Sequence[Event], words: Sequence[str]) -> Match | None:
    """Where the first word first stands, if the episode has them all."""
    texts = [(step, text, text.lower()) for step, text in _texts(events) if text]
    if not all(any(word in lowered for *_, lowered in texts) for word in words):
        return None
    step, text, lowered = next(each for each in texts if words[0] in each[2])
    start, end = max(0, (at := lowered.index(words[0])) - _AROUND), at + len(words[0]) + _AROUND
    return Match(step, "…" * (start > 0) + text[start:end] + "…" * (end < len(text)))


def _texts(events: Sequence[Event]) -> Iterator[tuple[int, str]]:
    """What the agent saw, thought and did. Prompts are left out, since every episode has the same instructions."""
    step = 0
    for event in events:
        step += event.WhichOneof("kind") in ("acted", "probed")
        seen = event.reset.observation if event.HasField("reset") else event.acted.observation
        texts = (
            event.reset.task.goal,
            spelled(event.acted),
            seen.text,
            seen.goal,
            *(text for probed in each_probe(event.probed) for text in (probed.field, probed.value)),
        )
        plans = (event.strategized.strategy, *event.proposed.targets, *event.replanned.targets)
        yield from ((step, text) for text in (*texts, *plans, event.validated.thought))
        yield step + 1, event.realized.thought


def _settings(spec: Spec) -> dict[str, str]:
    def written(value: object) -> str:
        return (
            value
            if isinstance(value, str)
            else f"{value:g}"
            if isinstance(value, float)
            else json.dumps(value, ensure_ascii=False)
        )

    return {key.lower(): written(value).lower() for key, value in flat(spec.model_dump()).items()}
