"""MuSiQue-Ans: questions of two to four hops, with their supporting paragraphs."""

from collections.abc import Hashable

from pydantic import BaseModel, Field

from waystate import plugins
from waystate.benchmarks.qa.scoring import Match, answer_match, overlap
from waystate.environments.datasets.source import Source

with plugins.needs_extra("musique"):
    from waystate.benchmarks.qa.environment import Question, QuestionAnswering
    from waystate.benchmarks.qa.passages import Passage

_FILES = {"dev": "musique_ans_v1.0_dev.jsonl", "train": "musique_ans_v1.0_train.jsonl"}


class Paragraph(Passage, frozen=True):
    is_supporting: bool


class Hop(BaseModel):
    answer: str


class MusiqueQuestion(Question):
    paragraphs: list[Paragraph]
    question_decomposition: list[Hop] = Field(min_length=1)
    answer_aliases: tuple[str, ...] = ()

    def task_type(self) -> str:
        return f"{len(self.question_decomposition)}hop"

    def passages(self) -> list[Passage]:
        return [Passage(title=paragraph.title, text=paragraph.text) for paragraph in self.paragraphs]

    def supporting(self, passage: Passage) -> list[int]:
        return list(range(len(passage.text))) if self.citations(passage, []) <= self._support() else []

    def citations(self, passage: Passage, sentences: list[int]) -> set[Hashable]:
        """A paragraph is known by its words and not by its index, so that it is also known in a corpus."""
        return {(passage.title, passage.body)}

    def metrics(self, answer: str | None, cited: set[Hashable]) -> dict[str, float]:
        golds = [self.answer, *self.answer_aliases]
        matches = [Match()] if answer is None else [answer_match(answer, gold) for gold in golds]
        return {
            "em": max(match.exact for match in matches),
            "f1": max(max(match.f1, match.exact) for match in matches),  # Two empty answers agree.
            "support_f1": overlap(cited, self._support()).f1,
        }

    def _support(self) -> set[Hashable]:
        return {(paragraph.title, paragraph.body) for paragraph in self.paragraphs if paragraph.is_supporting}


class MuSiQue(QuestionAnswering):
    source = Source(
        "musique",
        "pip install gdown && gdown 1tGdADlNjWFaHLeZZGShh2IRcpO6Lv24h -O musique.zip && mkdir -p data && "
        "unzip -j musique.zip 'data/musique_ans_*' -d data/musique",
    )
    files = _FILES
    kind = MusiqueQuestion
    horizon = 20
