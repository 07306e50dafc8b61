"""AssistantBench: questions that take a person some time on the live web."""

from pydantic import BaseModel, Field, field_validator

from waystate import plugins
from waystate.benchmarks import wording
from waystate.benchmarks.assistantbench import aids
from waystate.benchmarks.qa.aids import goal
from waystate.environments.datasets.records import records
from waystate.environments.datasets.source import Source, of_type
from waystate.environments.interface import Environment, Setup
from waystate.errors import one_line
from waystate.v1.world_pb2 import Observation, Task

with plugins.needs_extra("assistantbench"):
    from waystate.benchmarks.assistantbench.scoring import accuracy, answered
    from waystate.benchmarks.assistantbench.web import Result, Unreadable, Web

_FILES = {"dev": "assistant_bench_v1.0_dev.jsonl"}
_SOURCE = Source(
    "assistantbench",
    f"pip install huggingface_hub && hf download AssistantBench/AssistantBench {_FILES['dev']} --repo-type dataset "
    "--local-dir data/assistantbench",
)
_RESULTS = 5
_PART_CHARS = 3000
_NOTES = 4
_SEARCHES_NOTED = 4


class Question(BaseModel, coerce_numbers_to_str=True):
    id: str
    task: str = Field(min_length=1, max_length=4000)
    answer: str
    difficulty: str | None = None

    @field_validator("answer", mode="before")
    @classmethod
    def _is_known(cls, answer: object) -> object:
        if answer is None or not str(answer).strip():
            raise ValueError("the task has no answer, so it cannot be scored (the test split has no answers)")
        return answer

    @property
    def level(self) -> str:
        return (self.difficulty or "").lower()


class AssistantBench(Environment):
    replay = "never"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=list(_FILES), data=True)
        self._split, paths = _SOURCE.split(setup, _FILES)
        self._questions = of_type(setup, ((q.level, q) for path in paths for q in records(path, Question)))
        self._web = Web()

    def task_ids(self) -> list[str]:
        return [question.id for question in self._questions]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._question = question = self._questions[seed % len(self._questions)]
        self._searches: list[str] = []
        self._results: list[Result] = []
        self._url, self._page, self._part = "", "", 0
        self._notes: list[str] = []
        task = Task(
            name=":".join(filter(None, ("assistantbench", self.setup.task.lower()))),
            goal=goal(question.task),
            horizon=30,
            aids=aids.AIDS,
            split=self._split,
            type=question.level,
            instance=question.id,
        )
        observation = self._observation(f"Question: {question.task}\n{aids.ACTIONS}")
        observation.metrics.update(accuracy=0, answer_rate=0, exact_match=0)
        return task, observation

    def step(self, action: str) -> Observation:
        match wording.parse(action):
            case "search", words if words:
                return self._search(words)
            case "read", address:
                return self._read(address)
            case "more", _:
                return self._next_part()
            case "answer", answer:
                return self._answer(answer)
        return self._observation(f"That is not an action. {aids.ACTIONS}", invalid=True)

    def _search(self, words: str) -> Observation:
        self._searches.append(one_line(words, 100))
        self._results = self._web.search(words)[:_RESULTS]
        lines = [f"{line} {one_line(r.url)}" for line, r in zip(self._listed(), self._results, strict=True)]
        return self._observation("\n".join([f"You search for {words}.", *(lines or ["Nothing is found."])]))

    def _read(self, address: str) -> Observation:
        url = {str(number): result.url for number, result in enumerate(self._results, 1)}.get(
            address, address
        )
        try:
            self._url, self._page, self._part = one_line(url), self._web.read(url) or "It is blank.", 0
        except Unreadable as reason:
            return self._observation(f"That page cannot be read: {reason}.", invalid=True)
        return self._next_part()

    def _next_part(self) -> Observation:
        if not (text := self._page[self._part * _PART_CHARS :][:_PART_CHARS]):
            return self._observation("There is no more to read.", invalid=True)
        self._part += 1
        where = f"{self._url}, part {self._part} of {-(-len(self._page) // _PART_CHARS)}"
        gist = wording.extract(wording.sentences(text), " ".join([self._question.task, *self._searches[-1:]]))
        self._notes.append(f"{where}: {' '.join(gist.values())}")
        return self._observation(f"You read a page: {where}.\n{text}")

    def _answer(self, answer: str) -> Observation:
        credit = accuracy(answer, self._question.answer)
        observation = self._observation(f"You answer the question: {self._question.task}\n{answer}")
        observation.done, observation.success = True, credit == 1
        observation.score = observation.reward = credit
        observation.metrics.update(accuracy=credit, answer_rate=answered(answer), exact_match=credit == 1)
        if answered(answer):
            observation.metrics["precision"] = credit
        return observation

    def _listed(self) -> list[str]:
        return [
            f"{number}. {one_line(result.title or result.url, 100)}: {one_line(result.content or '', 200)}"
            for number, result in enumerate(self._results, 1)
        ]

    def _observation(self, text: str, invalid: bool = False) -> Observation:
        notes = [*wording.latest(self._notes, _NOTES), *[""] * _NOTES]
        view = {
            "question": self._question.task,
            **{f"note {number + 1}": notes[number] for number in range(_NOTES)},
            "searched": " | ".join(wording.latest(self._searches, _SEARCHES_NOTED)),
            "results": " | ".join(self._listed()),
            "problem": text if invalid else "",
        }
        return Observation(text=text, invalid=invalid, facts=wording.facts(view))
