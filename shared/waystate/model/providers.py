"""What is known in advance to differ between servers. The rest is learned from their refusals, in `dialect.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from waystate.v1 import origin_pb2 as origin


@dataclass(frozen=True)
class Provider:
    name: str
    hosts: tuple[str, ...] = ()
    """Domains, each with those under it."""
    owner: str = ""
    """The `owned_by` of the models that it lists."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Sent with a key, beside the bearer token. "{key}" stands for the key."""
    renames: Mapping[str, str] = field(default_factory=dict)
    lacks: frozenset[str] = frozenset()
    """Fields of a request that it refuses or ignores."""
    call_fields: Mapping[str, Any] = field(default_factory=dict)
    """Added to each tool call in a history."""
    takes_asides: bool = True
    """Whether a system message may come later than first, and is then read in its place."""
    constraint: origin.Constraint = origin.CONSTRAINT_UNSPECIFIED
    """Unspecified if it has none of vLLM's extensions."""


_AZURE = Provider(
    "Azure",
    ("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"),
    headers={"api-key": "{key}"},
)
PROVIDERS = (
    Provider("OpenAI", ("api.openai.com",), renames={"max_tokens": "max_completion_tokens"}),
    _AZURE,
    Provider(
        "Anthropic",
        ("api.anthropic.com",),
        headers={"x-api-key": "{key}", "anthropic-version": "2023-06-01"},
        lacks=frozenset({"seed", "logprobs", "stop"}),
        takes_asides=False,
    ),
    Provider(
        "Gemini",
        ("generativelanguage.googleapis.com",),
        lacks=frozenset({"seed"}),
        takes_asides=False,
        # Gemini 3 refuses a call that has no signature. This is the one that Google gives for a rebuilt history.
        call_fields={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    Provider(
        "Mistral",
        ("api.mistral.ai",),
        renames={"seed": "random_seed"},
        lacks=frozenset({"logprobs"}),
        takes_asides=False,
    ),
    Provider("vLLM", owner="vllm", constraint=origin.CONSTRAINT_TEXT_PREFIX),
    Provider("waystate", owner="waystate", constraint=origin.CONSTRAINT_TOKEN_TREE),
)
OTHER = Provider("OpenAI-compatible")


def by_url(url: str) -> Provider:
    parts = urlsplit(url)
    if "/openai/deployments/" in parts.path:  # Also behind a company's gateway.
        return _AZURE
    host = f".{parts.hostname}"
    return next((known for known in PROVIDERS if any(host.endswith(f".{h}") for h in known.hosts)), OTHER)


def by_owner(owner: str | None) -> Provider | None:
    return next((known for known in PROVIDERS if owner and known.owner == owner), None)
