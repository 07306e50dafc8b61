"""What somebody's own agent asks, as far as one model takes it, with a note for each thing that it does not.

the agent sends                   the model gets
a temperature, top-p or seed      the agent's, within the model's range, unless the run's replace them
a limit on the reply              the smaller of that and `model.max_tokens`
stop strings                      them, if they cannot end its thinking; otherwise the reply is cut at them
tool_choice, strictness, effort   each translated, or left out if the model lacks it
a response format                 it, or else a description in the system prompt; a server that you run gets none
                                  beside tools, since it would prevent calls
user, metadata, store and such    nothing
any other field                   it, only on a server that speaks the agent's API, and never on the local one
"""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from waystate.calls import arguments_of
from waystate.model import fitting, prompts, tool_use
from waystate.model.apis import Json, responses
from waystate.model.dialect import Dialect, Question, Request
from waystate.v1.origin_pb2 import ChatMessage, Controls

_MOST_STOPS = 4
"""For a hosted model in Chat Completions."""
_SURE_TOKENS = 4096
"""A limit that any model takes, for the API that needs one."""
_GO_ON = ChatMessage(role="user", content=tool_use.ASIDE.format("go on from your last turn"))
_EMPTY: tuple[object, ...] = (None, [], {})


class Fitted:
    """No table knows every model's rules for a limit, a schema, an effort or a field of the agent's own.

    Those that it tries are in `doubts`. Those that are `refused` it does without.
    """

    def __init__(
        self, dialect: Dialect, question: Question, controls: Controls, refused: Collection[str], thinks: bool
    ) -> None:
        self._dialect, self._controls, self._refused = dialect, controls, refused
        self._fields: Json = {}
        self._notes: list[str] = []
        self.doubts: list[str] = []
        self.question = question
        self._fit_limit()
        self._others = {k: v for k, v in json.loads(controls.others or "{}").items() if v not in _EMPTY}
        is_ours = dialect.provider.name == "waystate" or dialect.settings.record_tokens
        self._passes = (
            bool(self._others) and controls.api == dialect.api and not is_ours and self._tries("others")
        )
        added = (self._others if self._passes else {}) | dialect.settings.extra_body
        thinking = added.get("thinking") if dialect.api == "messages" else None
        self._thinking = thinking.get("type") if isinstance(thinking, dict) else None
        self._fit_tools()
        self._fit_format()
        self._fit_turns()
        self._fit_sampling()
        self._fit_stops(thinks)

    def request(self, *, streams: bool) -> Request:
        extra = self._dialect.settings.extra_body
        request = self._dialect.request(self.question, thinks=False, streams=streams, given=self._fields)
        body = request.body
        # A name such as messages[].name is that of a field inside the messages, for which there is no place.
        for name, value in self._others.items() if self._passes else ():
            if isinstance(value, dict) and isinstance(body.get(name), dict):
                body[name] = value | body[name]
            elif name not in extra and name not in ("stream", "stream_options") and "[]" not in name:
                body.setdefault(name, value)
        notes = [*request.notes, *self._notes]
        if self._dialect.api == "messages" and self._dialect.can.system == "anywhere":
            later = sum(message.role == "system" for message in self.question.messages[1:])
            if later > sum(turn["role"] == "system" for turn in body["messages"]):
                notes.append("a system message stood where none may, so it was marked and sent as the user's")
        if lost := _unsent(self._others, body if self._passes else {}):
            notes.append(f"these fields of the agent's were not sent: {', '.join(sorted(lost))[:200]}")
        asked = {field.name for field, _ in self._controls.ListFields()} | self._fields.keys()
        if replaced := sorted(asked & extra.keys()):
            notes.append(f"model.extra_body decided these fields, and not the agent: {', '.join(replaced)}")
        return request._replace(notes=notes)

    def _tries(self, doubt: str) -> bool:
        self.doubts += [doubt] * (doubt not in self.doubts)
        return doubt not in self._refused

    def _note(self, is_so: object, note: str) -> None:
        self._notes += [note] if is_so else []

    def _fit_limit(self) -> None:
        dialect, card = self._dialect, self._dialect.card
        if not (asked := self.question.max_tokens):
            return
        limit: int | None = min(asked, card.max_tokens or asked)
        if card.max_model_len and asked >= card.max_model_len:
            limit = None
        elif dialect.api == "messages":
            limit = _SURE_TOKENS if (limit or 0) > _SURE_TOKENS and not self._tries("limit") else limit
        elif dialect.provider.name not in ("waystate", "ollama") and not self._tries("limit"):
            limit = None  # Those two take any limit.
        self.question = replace(self.question, max_tokens=limit)
        self._note(
            limit != asked,
            "a limit on the reply was more than the model takes, so it was lowered or left out",
        )
        is_raised = dialect.api == "responses" and asked < responses.LEAST_TOKENS
        self._note(is_raised, "a limit on the reply was raised to the least that the provider takes")

    def _fit_tools(self) -> None:
        controls, can, question = self._controls, self._dialect.can, self.question
        is_native = self._dialect.settings.native_tools and self._dialect.card.native_tools
        most = can.tool_choice if is_native else "auto"
        if controls.tool_choice == "none" and most == "auto" and question.tools:
            self.question = question = replace(question, tools=())
            self._notes.append("for tool_choice none, the tools were left out")
        if not (is_native or question.tools) and any(m.tool_calls for m in question.messages):
            self.question = replace(question, messages=tool_use.written_out(question.messages, ()))
        fitted = fitting.of(question.tools, needed=not can.any_tools).tools if is_native else []
        sent = {tool.name: fields for tool, fields in zip(question.tools, fitted, strict=False)}
        if controls.tool_choice == "none":
            self._fields |= {"tool_choice": "none"} if sent else {}
            return
        if strict := [tool.name for tool in question.tools if tool.name in controls.strict_tools]:
            if sent and can.strict_tools and self._tries("strict"):
                sent |= {n: sent[n] | {"function": sent[n]["function"] | {"strict": True}} for n in strict}
                self._fields["tools"] = list(sent.values())
            else:
                self._notes.append("the arguments of strict tools were not held to their schemas")
        if controls.one_call and question.tools:
            self._fields |= {"parallel_tool_calls": False} if sent and can.one_call else {}
            self._note(not (sent and can.one_call), "the model was not held to one call in a reply")
        if controls.tool_choice == "required":
            self._force(sent, "none" if self._thinking == "enabled" else most)

    def _force(self, sent: dict[str, Json], most: str) -> None:
        name = self._controls.tool
        if most not in ("named", "required") or not (name in sent if name else sent):
            self._notes.append("the model could not be made to call a tool, so tool_choice was not sent")
        elif name and most == "named":
            self._fields["tool_choice"] = {
                "type": "function",
                "function": {"name": sent[name]["function"]["name"]},
            }
        else:
            self._fields |= {"tool_choice": "required"} | ({"tools": [sent[name]]} if name else {})
            self._note(name and len(sent) > 1, "to have one tool called, the others were left out")

    def _fit_format(self) -> None:
        dialect, wanted = self._dialect, json.loads(self._controls.response_format or "{}")
        if (kind := wanted.get("type", "text")) == "text":
            return
        shape = {key: value for key, value in (wanted.get("json_schema") or {}).items() if value is not None}
        takes = dialect.can.json_schema if shape else dialect.can.json_object and dialect.api != "messages"
        # Such a server only masks tokens: the model does not see the schema, and cannot begin a call.
        masks = dialect.provider.owner and dialect.provider.name != "waystate"
        may_call = self.question.tools and self._controls.tool_choice != "none"
        blocks_calls = may_call and (masks or not dialect.settings.native_tools)
        if is_sent := takes and not blocks_calls and self._tries("format"):
            named = {"json_schema": {"name": "answer"} | shape} if shape else {}
            self._fields["response_format"] = {"type": kind} | named
        if not is_sent or (masks and shape):
            schema = shape.get("schema", {}) if shape else {"type": "object"}
            chat = prompts.with_schema(self.question.messages, schema, shape.get("description", ""))
            self.question = replace(self.question, messages=chat)
            how = "as well as" if is_sent else "and not"
            self._notes.append(f"the response format was described in the system prompt, {how} enforced")

    def _fit_turns(self) -> None:
        can, chat = self._dialect.can, self.question.messages
        is_strict = can.system != "anywhere" or self._dialect.api == "messages"
        leading = list(itertools.takewhile(lambda message: message.role == "system", chat))
        if is_strict and leading:
            has_user = any(message.role == "user" for message in chat)
            chat = [_joined(leading, "system" if has_user else "user"), *chat[len(leading) :]]
            self._note(leading[1:], "the first system messages were joined into one")
            self._note(not has_user, "with no message of the user's, the system prompt was sent as one")
        if chat[-1].role == "assistant" and not (can.prefill and self._thinking in (None, "disabled")):
            chat = [*chat, _GO_ON]
            self._notes.append("the model takes no last turn of its own, so it was told to go on from it")
        is_broken = any(not isinstance(arguments_of(call), dict) for m in chat for call in m.tool_calls)
        self._note(is_broken, "an earlier call whose arguments were no JSON object was sent with none")
        self.question = replace(self.question, messages=chat)

    def _fit_sampling(self) -> None:
        can, settings, effort = self._dialect.can, self._dialect.settings, self._controls.effort
        if effort and can.effort and self._tries("effort"):
            self._fields["reasoning_effort"] = effort
        elif effort:
            self._notes.append("the agent's reasoning effort was not sent")
        # Some models of OpenAI's and Anthropic's take a temperature only while they do not think.
        reasons = can.max_completion_tokens and self._fields.get("reasoning_effort", "none") != "none"
        if reasons or self._thinking not in (None, "disabled"):
            self._fields |= {"temperature": None, "top_p": None}
        elif can.sampling:
            if settings.temperature > can.max_temperature:
                self._fields["temperature"] = can.max_temperature
                self._notes.append("the temperature was lowered to the most that the model takes")
            if self._dialect.api == "messages" and settings.temperature and settings.top_p < 1:
                self._fields["top_p"] = None
                self._notes.append("top-p was not sent, since the model takes none beside a temperature")

    def _fit_stops(self, thinks: bool) -> None:
        dialect, stops = self._dialect, list(self.question.stop)
        if dialect.api == "messages":
            sent = [stop for stop in stops if stop.strip() and dialect.settings.abilities.get("stop", True)]
        else:  # There, one would also end the thinking.
            sent = stops[: None if dialect.provider.owner else _MOST_STOPS] * (
                dialect.can.stop and not thinks
            )
        self._fields |= {"stop": sent} if sent else {}
        self._note(sent != stops, "some stop strings were not sent, so the reply was cut at them afterwards")
        self.question = replace(self.question, stop=())


def _joined(messages: Sequence[ChatMessage], role: str) -> ChatMessage:
    return ChatMessage(role=role, content="\n\n".join(message.content for message in messages))


def _unsent(asked: Mapping[str, Any], sent: Mapping[str, Any]) -> list[str]:
    """A field inside an object is named in full, since `text` alone reads as if the agent's words were lost."""
    names = []
    for name, value in asked.items():
        found = sent.get(name)
        if isinstance(value, dict):
            inner = found if isinstance(found, dict) else {}
            names += [f"{name}.{key}" for key, part in value.items() if inner.get(key) != part]
        elif found != value:
            names.append(name)
    return names
