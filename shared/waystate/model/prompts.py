"""Prompt templates.

A template has the blocks `system`, `question` and `answer`. Each example becomes a question and an answer,
and the request the last question, so whatever is constant comes first and a server can cache it.
A template with no blocks is sent as a single question.
"""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from waystate.errors import BadInput, one_line
from waystate.v1.origin_pb2 import ChatMessage

FAILED = "a prompt template failed"

# Sandboxed, because a spec that arrives over the bus may carry its own templates.
_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@functools.cache
def packaged(package: str, name: str) -> str:
    return resources.files(package).joinpath(f"{name}.jinja").read_text(encoding="utf-8")


@functools.lru_cache(maxsize=64)
def compiled(source: str) -> jinja2.Template:
    try:
        return _JINJA.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise BadInput(f"line {error.lineno} of a prompt template: {one_line(error.message)}") from None


def render(
    source: str, values: Mapping[str, Any], examples: Iterable[Mapping[str, Any]] = ()
) -> list[ChatMessage]:
    template = compiled(source)

    def block(name: str, role: str, variables: Mapping[str, Any]) -> ChatMessage:
        text = "".join(template.blocks[name](template.new_context(dict(variables))))
        return ChatMessage(role=role, content=text.strip())

    try:
        if "question" not in template.blocks:
            return [ChatMessage(role="user", content=template.render(values).strip())]
        messages = [block("system", "system", values)] if "system" in template.blocks else []
        for example in examples if "answer" in template.blocks else ():
            shown = {**values, **example}
            messages += [block("question", "user", shown), block("answer", "assistant", shown)]
        return [*messages, block("question", "user", values)]
    except (jinja2.TemplateError, TypeError) as error:
        raise BadInput(f"{FAILED}: {one_line(error)}; it has {', '.join(values)}") from None


def with_schema(chat: Sequence[ChatMessage], schema: object, description: str) -> list[ChatMessage]:
    """The sentence is no template, since a model that was trained on it is later told it by the model server."""
    rule = f"Write your answer as JSON with this schema: {json.dumps(schema)} {description}"
    own, rest = (chat[0].content, chat[1:]) if chat[0].role == "system" else ("", chat)
    return [ChatMessage(role="system", content=f"{own}\n{rule}".strip()), *rest]
