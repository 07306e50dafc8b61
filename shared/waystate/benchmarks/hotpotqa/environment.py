"""HotpotQA: questions over two Wikipedia paragraphs, with their supporting sentences."""

from collections.abc import Hashable

from pydantic import Field, field_validator

from waystate import plugins
from waystate.benchmarks.qa.scoring import Match, answer_match, overlap, words
from waystate.environments.datasets.source import Source

with plugins.needs_extra("hotpotqa"):
    from waystate.benchmarks.qa.environment import Question, QuestionAnswering
    from waystate.benchmarks.qa.passages import Passage

_FILES = {"dev": "hotpot_dev_distractor_v1.json", "train": "hotpot_train_v1.1.json"}
_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


class HotpotQuestion(Question):
    id: str = Field(validation_alias="_id")
    type: str = ""
    supporting_facts: list[tuple[str, int]]
    context: list[tuple[str, tuple[str, ...]]]

    @field_validator("supporting_facts", "context", mode="before")
    @classmethod
    def _as_pairs(cls, value: object) -> object:
        """The Hugging Face Hub has two columns, where the official files have a list of pairs."""
        match value:
            case {"title": list(titles), "sent_id": list(rest)} | {
                "title": list(titles),
                "sentences": list(rest),
            }:
                return list(zip(titles, rest, strict=True))
        return value

    def task_type(self) -> str:
        return self.type

    def passages(self) -> list[Passage]:
        return [Passage(title=title, text=sentences) for title, sentences in self.context]

    def supporting(self, passage: Passage) -> list[int]:
        return [at for at in range(len(passage.text)) if (passage.title, at) in self.supporting_facts]

    def citations(self, passage: Passage, sentences: list[int]) -> set[Hashable]:
        return {(passage.title, at) for at in sentences}

    def metrics(self, answer: str | None, cited: set[Hashable]) -> dict[str, float]:
        found = Match() if answer is None else answer_match(answer, self.answer)
        if not found.exact and any(words(side or "") in _ALL_OR_NOTHING for side in (answer, self.answer)):
            found = Match()
        support = overlap(cited, set(self.supporting_facts))
        joint = found.joined(support)
        return {
            "em": found.exact,
            "f1": found.f1,
            "support_em": support.exact,
            "support_f1": support.f1,
            "joint_em": joint.exact,
            "joint_f1": joint.f1,
        }


class HotpotQA(QuestionAnswering):
    source = Source(
        "hotpotqa",
        "wget -P data/hotpotqa "
        + " ".join(f"http://curtis.ml.cmu.edu/datasets/hotpot/{name}" for name in _FILES.values()),
        configuration="distractor",
    )
    files = _FILES
    kind = HotpotQuestion
    horizon = 12
