"""The texts that are rewritten, by their keys, and the spec that has others in their place."""

import re
from typing import Any

from waystate import plugins
from waystate.errors import BadInput, one_line
from waystate.model import prompts
from waystate.operators import dispatch
from waystate.optimizing.settings import Optimizing
from waystate.spec import Spec, merged

Texts = dict[str, str]

INSTRUCTIONS = "instructions"
_WITHOUT_TOOLS = ("realize", "react", "compact")
_PROMPT = re.compile(r"(\w+)\.prompts\.(\w+)")


def first(job: Optimizing, instructions: str | None) -> Texts:
    """`instructions` is None where the environment takes none."""
    spec = job.spec
    acting = "compact" if spec.compact else "realize" if spec.is_guided else "react"
    usual = f"realizer.prompts.{acting}" if instructions is None else INSTRUCTIONS
    return {key: _text(key, spec, instructions) for key in job.settings.rewrite or [usual]}


def _text(key: str, spec: Spec, instructions: str | None) -> str:
    if key in (INSTRUCTIONS, f"env_options.{INSTRUCTIONS}"):
        if instructions is None:
            raise BadInput(f"{spec.env_name} has no instructions; name a prompt in optimize.rewrite")
        return instructions
    if not (parts := _PROMPT.fullmatch(key)):
        raise BadInput(
            f"optimize.rewrite takes `instructions` or a key such as realizer.prompts.react, not {one_line(key, 60)!r}"
        )
    operator, name = parts.groups()
    if operator == "user":
        raise BadInput(
            "the user is a part of the task, and an easier one would prove nothing; rewrite another"
        )
    if operator not in spec.operators:
        raise plugins.unknown("operator of this agent", operator, list(spec.operators))
    if operator == "realizer" and spec.own_agent and name != "strategy":
        raise BadInput(f"your own agent is never sent {key}; rewrite a tool environment's instructions")
    if operator == "realizer" and instructions is not None and name in _WITHOUT_TOOLS:
        raise BadInput(
            f"{key} is not used in a tool environment; rewrite instructions or realizer.prompts.call"
        )
    return dispatch.template(operator, name, spec)


def is_template(key: str) -> bool:
    return bool(_PROMPT.fullmatch(key))


def settings_for(texts: Texts) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, text in texts.items():
        parts = _PROMPT.fullmatch(key)
        change = {parts[1]: {"prompts": {parts[2]: text}}} if parts else {"env_options": {INSTRUCTIONS: text}}
        values = merged(values, change)
    return values


def check(key: str, new: str, texts: Texts, spec: Spec) -> None:
    """Raises `BadInput` for a rewrite that could not take the place of `texts[key]`."""
    if not new.strip() or new.strip() == texts[key].strip():
        raise BadInput("it changes nothing")
    if is_template(key):
        was, now = prompts.compiled(texts[key]), prompts.compiled(new)
        if was.blocks.keys() != now.blocks.keys():
            raise BadInput("it has other blocks than the template had")
    Spec.of(merged(spec.model_dump(), settings_for(texts | {key: new})))
