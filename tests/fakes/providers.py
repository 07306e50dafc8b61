"""Servers that refuse what each provider refuses, and answer in its shapes.

Each follows that provider's API reference, and errors that its users have quoted. Each has a model that thinks
wherever the provider offers one, since that is the harder case.
"""

import re

from fakes.model import FakeModel

KEY = "sk-of-this-provider"
THOUGHT = "No, let me see.\nI could wait, or not."
THOUGHT_TOKENS = 300
_OPENAI_FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "top_p", "stop"}


def sensible(body):
    """What wins the environment `gate`. It reads the last question, wherever the instructions are."""
    whole, last = str(body["messages"]), body["messages"][-1]["content"]
    if asked := re.search(r"Text: (.*)\nDoes the text state this: (.*)\Z", last):
        return "Yes" if asked[2] in asked[1] else "No"
    if "Actions: " in last:
        return (
            "push gate"
            if "Target: The gate" in last or "latch is up" in last.split("Target")[0]
            else "lift latch"
        )
    if "Claim: " in last:
        return "up\nThat is the word which shows it."
    if "keep notes" in whole:
        return "latch: seen"
    return "The latch is up." if "milestone" in whole else "Yes"


def error(status, message, /, **fields):
    return status, {"error": {"message": message, **fields}}


def reply(message, finish="stop", usage=None, **choice):
    usage = {"prompt_tokens": 50, "completion_tokens": 3} | (usage or {})
    choice |= {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": usage, "model": "fake-2026-01-01"}


def thinking(body):
    """The thinking, the reply and why it ended, from a model whose limit and stop strings cover both."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or 10**6
    if limit < THOUGHT_TOKENS:
        return THOUGHT[:10], "", "length"
    if body.get("stop"):
        return THOUGHT.partition(body["stop"][0])[0], "", "stop"
    return THOUGHT, sensible(body), "stop"


def _thinking_in(field, body):
    thought, text, finish = thinking(body)
    return reply({"content": text, field: thought}, finish)


class Mock(FakeModel):
    path = "/v1"
    query = ""
    lists_as = "system"
    overflow = None
    """Its answer to a prompt that is too long."""

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.server_port}{self.path}{self.query}"
        self.owner, self.gate, self.answer, self.refused = self.lists_as, self._gate, self._answer, []

    def _gate(self, request):
        if request.path not in (
            f"{self.path}/{route}{self.query}" for route in ("models", "chat/completions")
        ):
            return error(404, "Resource not found")
        return self.admit(request)

    def _answer(self, body):
        status, answer = self.chat(body)
        if status != 200:
            self.refused.append(answer)
        return status, answer

    def admit(self, request):
        return (
            None if request.headers["Authorization"] == f"Bearer {KEY}" else error(401, "Incorrect API key")
        )


class OpenAi(Mock):
    """A reasoning model."""

    overflow = error(400, "Input tokens exceed the configured limit.", code="context_length_exceeded")

    def chat(self, body):
        for name in body.keys() - _OPENAI_FIELDS - {"seed", "logprobs", "top_logprobs", "reasoning_effort"}:
            return error(400, f"Unknown parameter: '{name}'.", param=name, code="unknown_parameter")
        for name in body.keys() & {"max_tokens", "stop", "top_p"}:
            instead = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            return error(
                400, f"Unsupported parameter: '{name}' is not supported with this model.{instead}", param=name
            )
        if body.get("temperature", 1) != 1:
            return error(
                400, "Unsupported value: only the default (1) value is supported.", param="temperature"
            )
        if body.get("logprobs"):
            return error(403, "You are not allowed to request logprobs from this model")
        _, text, finish = thinking(body)
        spent = min(body.get("max_completion_tokens", 10**6), THOUGHT_TOKENS)
        usage = {
            "completion_tokens": spent + 3 * bool(text),
            "completion_tokens_details": {"reasoning_tokens": spent},
        }
        return reply({"content": text, "refusal": None}, finish, usage, logprobs=None)


class Azure(OpenAi):
    """A deployment of an early reasoning model, which has no system role."""

    path, query = "/openai/deployments/fake", "?api-version=2025-01-01-preview"

    def admit(self, request):
        if request.headers["api-key"] != KEY:
            return error(401, "Access denied due to invalid subscription key or wrong API endpoint.")
        return error(404, "Resource not found") if request.command == "GET" else None

    def chat(self, body):
        if body["messages"][0]["role"] == "system":
            said = "Unsupported value: 'messages[0].role' does not support 'system' with this model."
            return error(400, said, param="messages[0].role")
        return super().chat(body)


class Anthropic(Mock):
    overflow = error(400, "prompt is too long: 210000 tokens > 200000 maximum")

    def admit(self, request):
        native = request.headers["x-api-key"] == KEY and request.headers["anthropic-version"]
        if request.command == "GET" and not native:
            return error(401, "Invalid bearer token", type="authentication_error")
        return super().admit(request)

    def chat(self, body):
        if "temperature" in body and "top_p" in body:
            return error(400, "`temperature` and `top_p` cannot both be specified for this model.")
        if any(not stop.strip() for stop in body.get("stop", ())):
            return error(400, "stop_sequences: each stop sequence must contain non-whitespace")
        if any(not message["content"].strip() for message in body["messages"]):
            return error(400, "messages: text content blocks must be non-empty")
        return reply({"content": sensible(body)})


class Gemini(Mock):
    path, lists_as = "/v1beta/openai", "google"
    overflow = (
        400,
        [error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8).")[1]],
    )

    def admit(self, request):
        return super().admit(request) and (
            400,
            [error(400, "API key not valid. Please pass a valid API key.")[1]],
        )

    def chat(self, body):
        if unknown := sorted(body.keys() - _OPENAI_FIELDS - {"reasoning_effort"}):
            lines = [
                f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
                for name in unknown
            ]
            return 400, [error(400, "\n".join(lines), code=400, status="INVALID_ARGUMENT")[1]]
        _, text, finish = thinking(body | {"stop": None})
        return reply({"content": text} if text else {}, finish, {"total_tokens": 53 + THOUGHT_TOKENS})


class Mistral(Mock):
    lists_as = "mistralai"
    overflow = 400, {"message": "Prompt contains 9 tokens, too large for model with 8 maximum context length"}

    def chat(self, body):
        if unknown := sorted(body.keys() - (_OPENAI_FIELDS - {"max_completion_tokens"}) - {"random_seed"}):
            detail = [
                {"type": "extra_forbidden", "loc": ["body", name], "input": body[name]} for name in unknown
            ]
            return 422, {"object": "error", "message": {"detail": detail}, "param": None}
        if body.get("temperature") == 0 and body.get("top_p", 1) != 1:
            return 400, {"object": "error", "message": "top_p must be 1 when using greedy sampling."}
        thought, text, finish = thinking(body)
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        return reply({"content": parts + [{"type": "text", "text": text}] * bool(text)}, finish)


class OpenRouter(Mock):
    """Its upstream providers fail now and then, after it has sent its 200."""

    path, lists_as = "/api/v1", None
    overflow = error(400, "This endpoint's maximum context length is 8 tokens.", code=400)

    def chat(self, body):
        failure = {"code": 502, "message": "Provider returned error"}
        mishaps = {
            2: (200, {"error": failure | {"code": 429}}),
            4: (200, {"choices": []}),
            6: reply({"content": "wait"}, "error", error=failure),
        }
        return mishaps.get(len(self.bodies)) or _thinking_in("reasoning", body)


class _Local(Mock):
    def admit(self, request):
        return None


class Ollama(_Local):
    lists_as = "library"

    def chat(self, body):
        if body.get("reasoning_effort") == "none":
            return reply({"content": sensible(body)})
        return _thinking_in("reasoning", {k: v for k, v in body.items() if k != "max_completion_tokens"})


class LmStudio(_Local):
    """With its thinking left in the text, and a chat template that knows two roles."""

    lists_as = "organization_owner"
    overflow = (
        400,
        {"error": "The number of tokens to keep from the initial prompt is greater than the context length"},
    )

    def chat(self, body):
        roles = [message["role"] for message in body["messages"]]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            return 400, {
                "error": "Error rendering prompt with jinja template: Conversation roles must alternate"
            }
        thought, text, finish = thinking(body)
        return reply({"content": f"<think>{thought}" + f"</think>\n\n{text}" * bool(text)}, finish)


class LlamaCpp(_Local):
    lists_as = "llamacpp"
    overflow = error(
        400, "request (9 tokens) exceeds the available context size", type="exceed_context_size_error"
    )

    def chat(self, body):
        if body["messages"][0]["role"] == "system":
            return error(500, "Jinja Exception: System role not supported", code=500, type="server_error")
        status, answer = _thinking_in("reasoning_content", body)
        if body.get("logprobs"):  # They cover the thinking too, which here begins with "No".
            message = answer["choices"][0]["message"]
            words = re.findall(r"\w+|\W+", f"{message['reasoning_content']}</think>{message['content']}")
            tokens = [{"token": word, "logprob": -0.1} for word in words]
            answer["choices"][0]["logprobs"] = {
                "content": [token | {"top_logprobs": [token]} for token in tokens]
            }
        return status, answer


class SgLang(_Local):
    """Its context is too small for the room that a thinking model is given."""

    lists_as = "sglang"
    overflow = 400, {"message": "The input (9 tokens) is longer than the model's context length (8 tokens)."}

    def chat(self, body):
        if body.get("max_tokens", 0) > 4096:
            said = "Requested token count exceeds the model's maximum context length of 4096 tokens."
            return 400, {"object": "error", "message": said, "code": 400}
        return _thinking_in("reasoning_content", body)


class Vllm(_Local):
    """It is shut down in the middle of one reply."""

    lists_as = "vllm"
    overflow = error(400, "This model's maximum context length is 8 tokens.", param="input_tokens")

    def chat(self, body):
        if len(self.bodies) == 3:
            return reply({"content": "wait"}, "abort")
        if body.get("chat_template_kwargs", {}).get("enable_thinking", True):
            return _thinking_in("reasoning", body)
        return reply({"content": sensible(body).partition("\n")[0]})


MOCKS = [OpenAi, Azure, Anthropic, Gemini, Mistral, OpenRouter, Ollama, LmStudio, LlamaCpp, SgLang, Vllm]
