"""Which of this process's variables the process of an environment or an agent is given."""

import os
import re

from waystate.environments.interface import Environment, Setup
from waystate.model import keys
from waystate.system.processes import python_environment

LISTED = "WAYSTATE_TOOL_VARIABLES"
_OURS = re.compile(r"WAYSTATE_(API_KEYS?|NATS_\w+|SERVER|CONSOLE_TOKEN)|OTEL_EXPORTER_OTLP_(\w+_)?HEADERS")
_PROVIDERS = re.compile(
    r"(\w+_)?(OPENAI|ANTHROPIC|CLAUDE|AZURE_(AI|API|INFERENCE)|GEMINI|GOOGLE_(API|GENAI|GENERATIVE)|BEDROCK|MISTRAL"
    r"|OPENROUTER|GROQ|TOGETHER(AI)?|FIREWORKS|DEEPSEEK|DEEPINFRA|XAI|CO|COHERE|PERPLEXITY|CEREBRAS|SAMBANOVA"
    r"|DASHSCOPE|MOONSHOT|REPLICATE|LITELLM|VLLM|OLLAMA|HF|HUGGING_?FACE(HUB)?)_(\w+_)?(KEY|TOKEN)"
    r"|AWS_BEARER_TOKEN_BEDROCK|NVIDIA_API_KEY"
)
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as "none", which other variables hold by chance."""


def listed() -> dict[str, str]:
    """Those that the user has named for tools."""
    names = os.environ.get(LISTED, "").replace(",", " ").split()
    return {name: os.environ[name] for name in names if name in os.environ}


def for_child(kind: type[Environment], setup: Setup) -> dict[str, str]:
    tokens = keys.Keys(None).for_tools(_mcp_servers(kind, setup))
    return without_keys() | ({keys.KEYS: tokens} if tokens else {}) | listed()


def without_keys() -> dict[str, str]:
    """All but the keys of models and the credentials of the bus, under their usual names or any other."""
    held = [*keys.Keys(None).secrets, *_credentials()]
    secrets = [secret for secret in held if len(secret) >= _SHORTEST_SECRET]
    # A whole word, since a key such as "lm-studio" can be part of a path.
    copies = re.compile("|".join(rf"(?<![\w./-]){re.escape(s)}(?![\w./-])" for s in secrets) or "(?!)")
    return {
        name: value
        for name, value in python_environment().items()
        if not (_OURS.fullmatch(name) or _PROVIDERS.fullmatch(name) or copies.search(value))
    }


def _credentials() -> list[str]:
    found = [os.environ.get(f"WAYSTATE_{n}", "") for n in ("NATS_TOKEN", "NATS_PASSWORD", "CONSOLE_TOKEN")]
    return [each.strip() for each in found]


def _mcp_servers(kind: type[Environment], setup: Setup) -> list[str]:
    """Those that the spec or the class names. The environment will refuse what is malformed."""
    if not hasattr(kind, "servers"):
        return []
    groups = (setup.task, setup.options.get("servers"), kind.servers)
    named = (one for group in groups for one in (group if isinstance(group, list | tuple) else [group]))
    return [one.strip() for one in named if isinstance(one, str)]
