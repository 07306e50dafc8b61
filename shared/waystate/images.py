"""Images in messages. An episode keeps each one's data once, and everywhere else names it by its hash.

A conversation is repeated in every request and every prompt, so their size would otherwise grow with all its images.
"""

import base64
import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.message import Message

from waystate.v1.world_pb2 import Image

MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
"""Those that every provider takes, by the name of their format."""


def within(message: Message) -> Iterator[Image]:
    """At any depth. Changing one changes `message`."""
    if isinstance(message, Image):
        yield message
    for name, is_repeated in _ways(message.DESCRIPTOR):
        if is_repeated:
            for inner in getattr(message, name):
                yield from within(inner)
        elif message.HasField(name):
            yield from within(getattr(message, name))


def named(images: Iterable[Image]) -> list[Image]:
    """Copies that have no data."""
    return [Image(media_type=i.media_type, sha256=i.sha256, width=i.width, height=i.height) for i in images]


def strip(message: Message, known: Container[str]) -> None:
    """Take the data out of the images whose hash is `known`."""
    for image in within(message):
        if image.sha256 in known:
            image.ClearField("data")


def fill(message: Message, known: Mapping[str, Image]) -> None:
    for image in within(message):
        if (whole := known.get(image.sha256)) and not image.data:
            image.CopyFrom(whole)


def mention(image: Image) -> str:
    """What stands for it in a text."""
    return f"[Image: {image.media_type.removeprefix('image/').upper()}, {image.width}x{image.height}]"


def mentioned(text: str, images: Iterable[Image]) -> str:
    """For a reader who is given only text."""
    return "\n".join(filter(None, [text, *map(mention, images)]))


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


@functools.cache
def _ways(kind: Any) -> list[tuple[str, bool]]:
    """The fields that can lead to an image."""
    return [
        (field.name, field.is_repeated)
        for field in kind.fields
        if (inner := field.message_type) and (inner in (Image.DESCRIPTOR, kind) or _ways(inner))
    ]
