"""Finding runs by words. Letter case does not matter, and every word must be there."""

import contextlib
import json
import re
from collections.abc import Container, Sequence
from typing import NamedTuple, Self

from waystate.errors import WaystateError
from waystate.journal.stores import Stores
from waystate.spec import Spec
from waystate.spec.checking import flat

_WORD = re.compile(r'"([^"]+)"|([\w.]+="[^"]+"(?!\S)|\S+)')
_SEED = re.compile(r"seed=([0-9]{1,18})")
_EPISODE = re.compile(r"\d{8}_\d{6}_\w+-\d+")
_PLURALS = {"tag": "tags"}


def words_of(query: str) -> list[str]:
    """A phrase in double quotes is one word, and so are `seed 7` and `name="first try"`."""
    query = re.sub(r"\bseed +(?=[0-9]+\b)", "seed=", query.lower())
    return [phrase or word for phrase, word in _WORD.findall(query)]


def setting_in(word: str) -> tuple[str, str]:
    """The parts of KEY=VALUE. Any other word has no key."""
    key, equals, value = word.partition("=")
    is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
    return key if equals else "", value[1:-1] if is_quoted else value


def holds(text: str, word: str) -> bool:
    """The id of episode 1 is not found in that of episode 10."""
    return word in _EPISODE.findall(text) if _EPISODE.fullmatch(word) else word in text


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
                    f"{key}={ways[0]}" for key, ways in _settings(spec).items() if ways != usual.get(key)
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
        key, value = setting_in(word)
        settings, ending = _settings(self.spec) if key and self.spec else {}, f".{_PLURALS.get(key, key)}"
        if found := [way for name, ways in settings.items() if f".{name}".endswith(ending) for way in ways]:
            return value in found
        return holds(self.text, word)


def _settings(spec: Spec) -> dict[str, list[str]]:
    """Each with the ways to write its value. A list is also found by any of its items."""

    def written(value: object) -> str:
        if isinstance(value, str | float):
            return value.lower() if isinstance(value, str) else f"{value:g}"
        return json.dumps(value, ensure_ascii=False).lower()

    return {
        key.lower(): list(map(written, [value, *value] if isinstance(value, list) else [value]))
        for key, value in flat(spec.model_dump()).items()
    }
