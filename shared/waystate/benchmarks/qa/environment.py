"""Multi-hop question answering: search, read, cite and answer. HotpotQA and MuSiQue differ only in their questions."""

import abc
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, Field

from waystate.benchmarks import wording
from waystate.benchmarks.qa import aids, passages
from waystate.benchmarks.qa.passages import Passage, folded
from waystate.environments.datasets import cache, index
from waystate.environments.datasets.records import records
from waystate.environments.datasets.source import Source, of_type
from waystate.environments.interface import Environment, Setup
from waystate.errors import one_line
from waystate.v1.world_pb2 import Observation, Task
from waystate.words import gist

_NOTES = 4
_SEARCHES_NOTED = 4
_PREVIEW_CHARS = 100
_PAGE_CHARS = 16_000
_CLAIM = re.compile(r"You (search for|read a page on) (.+)")
_CITATION = re.compile(r"(.*?)(?: ?\| ?([\d, ]{1,200}))?", re.DOTALL)


class Question(BaseModel, abc.ABC, validate_by_name=True):
    id: str
    question: str = Field(min_length=1, max_length=4000)
    answer: str

    @abc.abstractmethod
    def task_type(self) -> str: ...

    @abc.abstractmethod
    def passages(self) -> list[Passage]: ...

    @abc.abstractmethod
    def supporting(self, passage: Passage) -> list[int]:
        """The sentences of `passage` that the gold answer rests on."""

    @abc.abstractmethod
    def citations(self, passage: Passage, sentences: list[int]) -> set[Hashable]:
        """What citing those sentences adds to the predicted support."""

    @abc.abstractmethod
    def metrics(self, answer: str | None, cited: set[Hashable]) -> dict[str, float]:
        """With `em` and `f1` among them."""


class Options(BaseModel):
    corpus: str | None = None
    """A file of passages in the data folder, to search in place of each question's own."""
    results: int = Field(default=5, ge=1, le=50)
    """Passages that a search lists."""


class QuestionAnswering(Environment):
    replay = "exact"
    open_timeout = cache.BUILD_SECONDS

    source: ClassVar[Source]
    files: ClassVar[Mapping[str, str]]
    """By split."""
    kind: ClassVar[type[Question]]
    horizon: ClassVar[int]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._options = setup.parsed(Options)
        self._split, paths = self.source.split(setup, self.files)
        folder = cache.built(self.source.name, paths, lambda into: self._store(paths, into))
        self._questions = index.Index(self.kind, folder)
        types = json.loads((folder / "types.json").read_bytes())
        self._numbers = of_type(setup, ((task_type, number) for number, task_type in enumerate(types)))
        name = self._options.corpus
        self._corpus = passages.corpus(self.source.folder(setup), name) if name else None

    def task_ids(self) -> list[str]:
        return [self._questions[number].id for number in self._numbers]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._question = question = self._questions[self._numbers[seed % len(self._numbers)]]
        self._library = self._corpus or passages.own(question.passages())
        self._names: dict[Passage, str] = {}
        """Of the passages that the agent has been shown. Titles repeat, and names do not."""
        self._answered = False
        self._searches: list[str] = []
        self._results: list[Passage] = []
        self._notes: dict[Passage, str] = {}
        self._cited: dict[Passage, set[Hashable]] = {}
        task = Task(
            name=":".join(filter(None, (self.source.name, self.setup.task.lower()))),
            goal=aids.goal(question.question),
            horizon=self.horizon,
            aids=aids.AIDS,
            split=self._split,
            type=question.task_type(),
            instance=question.id,
        )
        observation = self._observation(f"Question: {question.question}\n{aids.ACTIONS}")
        observation.metrics.update(question.metrics(None, set()))
        return task, observation

    def step(self, action: str) -> Observation:
        match wording.parse(action):
            case "search", words if words:
                return self._search(words)
            case "read", name:
                return self._read(name)
            case "cite", citation:
                return self._cite(citation)
            case "answer", answer:
                return self._answer(answer)
        return self._observation(f"That is not an action. {aids.ACTIONS}", invalid=True)

    def expert(self) -> str:
        """Finds, reads and cites each supporting passage that a search can reach, then gives the gold answer."""
        for wanted in filter(self._question.supporting, self._question.passages()):
            same = (p for p in self._names if p.title == wanted.title and self._question.supporting(p))
            found = next((p for p in same if p.body == wanted.body or self._corpus), None)
            if found is None:
                if (words := one_line(f"{wanted.title} {wanted.body}", 100)) not in self._searches:
                    return f"search[{words}]"
            elif found not in self._notes:
                return f"read[{self._names[found]}]"
            elif found not in self._cited:
                return f"cite[{self._names[found]} | {', '.join(map(str, self._question.supporting(found)))}]"
        return f"answer[{self._question.answer}]"

    def holds(self, predicate: str) -> bool | None:
        """A subject with no capital letter, such as "its builder", may be any page, so gold cannot tell."""
        if predicate.startswith(aids.goal("").strip()):
            return self._answered
        if not (claim := _CLAIM.fullmatch(predicate.strip())):
            return None
        done = self._searches if claim[1] == "search for" else [self._names[p] for p in self._notes]
        wanted, words = set(gist(claim[2]).split()), [set(gist(text).split()) for text in done]
        if any(wanted <= some or (some and some <= wanted) for some in words):
            return True
        is_name = claim[2] != claim[2].lower()
        return False if not done or (is_name and not any(wanted & some for some in words)) else None

    def _store(self, paths: list[Path], folder: Path) -> None:
        types = []

        def entries() -> Iterator[index.Entry]:
            for question in (question for path in paths for question in records(path, self.kind)):
                types.append(question.task_type())
                yield index.Entry(question)

        index.write(entries(), folder)
        (folder / "types.json").write_text(json.dumps(types))

    def _search(self, words: str) -> Observation:
        self._searches.append(words)
        self._results = self._library.search(words, self._options.results)
        lines = [f"{self._name(p)}: {one_line(p.body, _PREVIEW_CHARS)}" for p in self._results]
        return self._observation("\n".join([f"You search for {words}.", *(lines or ["Nothing is found."])]))

    def _read(self, name: str) -> Observation:
        """The page with that title, or else the best match that has not been read."""
        passage = self._shown(name) or next(iter(self._library.keyed(folded(name), 1)), None)
        if passage is None:
            self._results = self._library.search(name, self._options.results)
            passage = min(self._results, key=self._notes.__contains__, default=None)
        if passage is None:
            return self._observation("No page is about that.", invalid=True)
        name, about = self._name(passage), " ".join([self._question.question, *self._searches[-1:]])
        self._notes.pop(passage, None)
        self._notes[passage] = f"{name}: {_numbered(wording.extract(passage.text, about))}"
        page = _numbered(dict(enumerate(passage.text)))[:_PAGE_CHARS]
        return self._observation(f"You read a page on {name}.\n{page}")

    def _cite(self, citation: str) -> Observation:
        parts = _CITATION.fullmatch(citation)
        assert parts
        passage = self._shown(parts[1])
        if passage is None or passage not in self._notes:
            return self._observation("You can only cite a page that you have read.", invalid=True)
        every = list(range(len(passage.text)))
        sentences = [int(number) for number in re.findall(r"\d+", parts[2] or "")] or every
        if not set(sentences) <= set(every):
            return self._observation(f"That page has sentences 0 to {len(every) - 1}.", invalid=True)
        self._cited.setdefault(passage, set()).update(self._question.citations(passage, sentences))
        return self._observation(f"You cite {self._names[passage]}.")

    def _answer(self, answer: str) -> Observation:
        self._answered = True
        metrics = self._question.metrics(answer, set().union(*self._cited.values()))
        observation = self._observation(f"You answer the question: {self._question.question}\n{answer}")
        observation.metrics.update(metrics)
        observation.done, observation.success = True, metrics["em"] == 1
        observation.score = observation.reward = metrics["f1"]
        return observation

    def _name(self, passage: Passage) -> str:
        if passage not in self._names:
            name = title = one_line(passage.title, 200)
            copy = 1
            while self._shown(name):
                name = f"{title} #{(copy := copy + 1)}"
            self._names[passage] = name
        return self._names[passage]

    def _shown(self, name: str) -> Passage | None:
        return next(
            (passage for passage, known in self._names.items() if folded(known) == folded(name)), None
        )

    def _observation(self, text: str, invalid: bool = False) -> Observation:
        notes = [*list(self._notes.values())[-_NOTES:], *[""] * _NOTES]
        view = {
            "question": self._question.question,
            **{f"note {number + 1}": notes[number] for number in range(_NOTES)},
            "cited": " | ".join(self._names[passage] for passage in self._cited),
            "searched": " | ".join(
                one_line(words, 100) for words in wording.latest(self._searches, _SEARCHES_NOTED)
            ),
            "pages to read": " | ".join(self._name(p) for p in self._results if p not in self._notes),
            "problem": text if invalid else "",
        }
        return Observation(text=text, invalid=invalid, facts=wording.facts(view))


def _numbered(sentences: Mapping[int, str]) -> str:
    return " ".join(f"({number}) {sentence.strip()}" for number, sentence in sentences.items())
