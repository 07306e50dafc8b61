"""Copying protobuf messages. A constructor, `append` and `extend` serialise each one, and then parse it again."""

from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


def extend(field: "RepeatedCompositeFieldContainer[M]", messages: Iterable[M]) -> None:
    add = field.add
    for message in messages:
        add().CopyFrom(message)
