"""What each server and each family of models can do. None of it is learned from the wording of an error."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from waystate.spec.abilities import Abilities, Api
from waystate.spec.sections import ModelSpec

Row = Mapping[str, Any]


class Provider(NamedTuple):
    name: str
    can: Row
    """How it differs from the defaults of `Abilities`."""
    hosts: tuple[str, ...] = ()
    """Domains, each with those under it."""
    owner: str = ""
    """For a server that users run themselves, the `owned_by` of the models that it lists."""
    call_ids: str = ""
    """A pattern, if it refuses other ids than those."""


_THINKS = {"thinks": True, "sampling": False, "logprobs": False}
_REASONS = _THINKS | {"max_completion_tokens": True}
# A chat template may refuse a later system message, or leave it out and say nothing.
_TEMPLATED = {"system": "first"}
_TRAINS = {"constraints": True, "token_ids": True, "adapters": True, "any_tools": True}
_TRAINS |= {"effort": False}  # The chat template is asked not to think.
_FREE_CALLS = {"one_call": False, "strict_tools": False}
_AZURE = ("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com")
_PROVIDERS = (
    Provider("openai", _REASONS, ("api.openai.com",), call_ids=".{1,40}"),
    Provider("azure", _REASONS, _AZURE, call_ids=".{1,40}"),
    Provider("anthropic", {}, ("api.anthropic.com",), call_ids="[A-Za-z0-9_-]+"),
    Provider("gemini", _FREE_CALLS | {"seed": False}, ("generativelanguage.googleapis.com",)),
    Provider(
        "deepseek",
        _THINKS | _FREE_CALLS | {"seed": False, "tool_choice": "none", "json_schema": False},
        ("api.deepseek.com",),
    ),
    Provider(
        "mistral",
        {"logprobs": False, "system": "first", "prefill": False, "max_temperature": 1.5},
        ("api.mistral.ai",),
        call_ids="[A-Za-z0-9]{9}",
    ),
    Provider("groq", {"logprobs": False}, ("api.groq.com",)),
    Provider("openrouter", {}, ("openrouter.ai",)),
    Provider("ollama", _TEMPLATED | _FREE_CALLS | {"tool_choice": "auto"}, owner="library"),
    Provider(
        "lmstudio",
        _TEMPLATED | _FREE_CALLS | {"tool_choice": "required", "json_object": False},
        owner="organization_owner",
    ),
    Provider("llamacpp", _TEMPLATED | {"tool_choice": "required"}, owner="llamacpp"),
    Provider("sglang", _TEMPLATED, owner="sglang"),
    Provider("vllm", _TEMPLATED | _TRAINS, owner="vllm"),
    Provider("waystate", _TRAINS | {"streams": False, "images": False}, owner="waystate"),
    Provider("other", {}),
)
PROVIDERS = {provider.name: provider for provider in _PROVIDERS}

# By the start of a model's name, after any prefix of a gateway's. A later row overrides an earlier one.
_HOSTED_MODELS: dict[str, Row] = {
    r"gpt-([5-9]|\d\d(?!-turbo))|o\d|codex": _REASONS,
    r"gpt-5\.[1-4](?!.*(pro|codex|chat))": {"sampling": True},  # These reason only when asked to.
    r"(chat)?gpt-(4|3\.?5)": {"thinks": False, "sampling": True, "logprobs": True, "effort": False},
    # Sonnet may take a later system message, and ignore it.
    r"claude": _THINKS | {"seed": False, "system": "first", "prefill": False, "max_temperature": 1},
    r"claude-(3|\w+-4([-.][0-6]|$))": {"thinks": False, "sampling": True, "effort": False},
    r"claude-(3|\w+-4([-.][0-5]|$))": {"prefill": True},
    r"claude-(opus-4[-.]5|\w+-4[-.]6)": {"effort": True},
    r"claude-((opus|sonnet)-5[-.][5-9]|(fable|mythos)-5[-.][1-9])": {"tool_choice": "none"},
    r"claude-(opus-4[-.]8|(opus|fable|mythos)-[5-9])": {"system": "anywhere"},
    r"gemini": {"thinks": True, "seed": False, "logprobs": False, "system": "first", "prefill": False},
    r"gemini-(?![12]\.)": {"greedy": False},  # Google warns that these loop at a low temperature.
    r"grok": {"stop": False},
    r"deepseek": {"system": "first"},
    r"deepseek-(?!flash)": {"images": False},
}
_OPEN_MODELS: dict[str, Row] = {
    r"granite|smollm2|qwen(2\.5|3)-": {"system": "anywhere"},
    r"gpt-oss": {"effort": True},
}
_NO_THINKING = (None, "none", {"type": "disabled"}, {"effort": "none"})
_ONLY_IN_CHAT = ("seed", "stop", "logprobs", "constraints", "token_ids")


@functools.lru_cache
def find(name: str | None, url: str, owner: str | None = None) -> Provider:
    parts = urlsplit(url)
    if name or "/openai/deployments/" in parts.path:  # Also behind a company's gateway.
        return PROVIDERS[name or "azure"]
    by_host = (row for row in _PROVIDERS for host in row.hosts if f".{parts.hostname}".endswith(f".{host}"))
    by_owner = (row for row in _PROVIDERS if owner and row.owner == owner)
    return next(by_host, None) or next(by_owner, PROVIDERS["other"])


def stated(provider: Provider, url: str, model: str, settings: ModelSpec) -> tuple[Api, Abilities]:
    can = dict(provider.can)
    # Ollama moves every system message to the top, whatever the model.
    rows = {} if provider.name == "ollama" else _OPEN_MODELS if provider.owner else _HOSTED_MODELS
    for pattern, row in rows.items():
        can |= row if re.search(rf"(^|[/.:])({pattern})", model, re.IGNORECASE) else {}
    api: Api = "messages" if provider.name == "anthropic" else "chat"
    if provider.name in ("openai", "azure") and "/deployments/" not in url:
        # OpenAI's models cannot both reason and call tools in Chat Completions.
        api = "responses" if (can | settings.abilities)["thinks"] else "chat"
    api = settings.api or api
    asked = [settings.extra_body.get(name) for name in ("thinking", "reasoning", "reasoning_effort")]
    if any(value not in _NO_THINKING for value in asked) and (
        api != "chat" or can.get("max_completion_tokens")
    ):
        can |= _THINKS
    can["cache_marks"] = api == "messages" or (provider.name == "openrouter" and "claude" in model)
    lacking = {} if api == "chat" else dict.fromkeys(_ONLY_IN_CHAT, False)
    return api, Abilities.model_validate(can | settings.abilities | lacking)
