"""Work that is kept as it is done, so that a command which is cut short does not pay for it again."""

import contextlib
import hashlib
import json
from typing import Generic, TypeVar

from pydantic import BaseModel

from waystate.system.home import home, make_private

T = TypeVar("T", bound=BaseModel)


class Draft(Generic[T]):
    def __init__(self, kind: type[T], job: object) -> None:
        """`job` is all that the results depend on."""
        name = hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()[:32]
        self._path = home() / "drafts" / f"{name}.jsonl"
        self.parts: dict[str, T] = {}
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):  # A torn line.
                    key, part = json.loads(line)
                    self.parts[key] = kind.model_validate(part)

    def keep(self, key: str, part: T) -> None:
        """Raises `OSError`. The line break comes first, so that a torn line spoils no other."""
        make_private(self._path.parent)
        with self._path.open("ab") as file:
            file.write(b"\n" + json.dumps([key, part.model_dump(mode="json")]).encode())

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
