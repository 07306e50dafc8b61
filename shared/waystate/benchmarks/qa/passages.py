"""The passages that a question is answered from: its own, or a user's corpus."""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from waystate.benchmarks import wording
from waystate.environments.datasets import cache, index
from waystate.environments.datasets.records import records
from waystate.errors import BadInput, one_line


class Passage(BaseModel, frozen=True):
    title: str
    text: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda text: wording.sentences(text) if isinstance(text, str) else text),
        Field(validation_alias=AliasChoices("text", "paragraph_text")),
    ]
    """Its sentences."""

    @property
    def body(self) -> str:
        return " ".join(" ".join(self.text).split())


def folded(title: str) -> str:
    """What two spellings of one title have in common."""
    return " ".join(unicodedata.normalize("NFC", title).casefold().split())


def own(passages: Iterable[Passage]) -> index.Index[Passage]:
    return index.Index(Passage, _entries(passages))


def corpus(folder: Path, name: str) -> index.Index[Passage]:
    """It must lie in the data folder, which a service has already confined to its root."""
    if "\0" in name or not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
        raise BadInput(f"env_options.corpus is outside the data folder; move the file into {folder}")
    if not path.is_file():
        raise BadInput(f"there is no corpus {one_line(name, 80)!r} in {folder}; check env_options.corpus")

    def build(into: Path) -> None:
        index.write(_entries(records(path, Passage)), into)

    if not (found := index.Index(Passage, cache.built("corpus", [path], build))):
        raise BadInput(f'{path} is empty; give it a {{"title": ..., "text": ...}} on each line')
    return found


def _entries(passages: Iterable[Passage]) -> Iterator[index.Entry]:
    return (
        index.Entry(passage, folded(passage.title), f"{passage.title} {passage.body}") for passage in passages
    )
