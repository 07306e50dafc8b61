"""The conversations that a later request to the Responses API may name by an id."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import cachetools

from waystate.v1.origin_pb2 import ChatMessage

_MAX_BYTES = 2**28
"""Each conversation counts whole, so what is really held is far less. The one that was used longest ago goes first."""
_BYTES_OF_A_LINK = 400


@dataclass(eq=False, slots=True, weakref_slot=True)
class _Stored:
    message: bytes


@dataclass(eq=False, slots=True, weakref_slot=True, repr=False)
class _Link:
    earlier: "_Link | None"
    last: _Stored
    size: int


class Memory:
    """Most agents send their whole conversation each time, so each message and each beginning is held once."""

    def __init__(self) -> None:
        self._named = cachetools.LRUCache[str, _Link](_MAX_BYTES, getsizeof=lambda link: link.size)
        self._stored = weakref.WeakValueDictionary[bytes, _Stored]()
        self._links = weakref.WeakValueDictionary[tuple[_Link | None, _Stored], _Link]()

    def keep(self, name: str, messages: Iterable[ChatMessage]) -> None:
        link = None
        for message in messages:
            data = message.SerializeToString()
            last = self._stored.setdefault(data, _Stored(data))
            size: int = len(data) + _BYTES_OF_A_LINK + (link.size if link else 0)
            link = self._links.setdefault((link, last), _Link(link, last, size))
        if link and link.size <= _MAX_BYTES:
            self._named[name] = link

    def recall(self, name: str) -> list[ChatMessage]:
        """Empty if there is none of that name."""
        messages, link = [], self._named.get(name)
        while link:
            messages.append(ChatMessage.FromString(link.last.message))
            link = link.earlier
        return messages[::-1]
