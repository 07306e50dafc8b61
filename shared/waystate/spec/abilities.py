"""What a model on a server can do. `model/providers.py` has the table, and `model.abilities` overrides it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Api = Literal["chat", "responses", "messages"]
ProviderName = Literal[
    "openai",
    "azure",
    "anthropic",
    "gemini",
    "deepseek",
    "mistral",
    "groq",
    "openrouter",
    "ollama",
    "lmstudio",
    "llamacpp",
    "sglang",
    "vllm",
    "waystate",
    "other",
]


class Abilities(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    streams: bool = True
    sampling: bool = True
    """It takes a temperature and `top_p`."""
    greedy: bool = True
    """It may be asked for a temperature of 0."""
    seed: bool = True
    stop: bool = True
    logprobs: bool = True
    thinks: bool = False
    """It thinks before it replies, so no short limit and no stop string may be sent. A reply can show this too."""
    images: bool = True
    system: Literal["anywhere", "first", "none"] = "anywhere"
    """Where a system message may stand."""
    attachments: bool = True
    """It takes back what it attached to its earlier turns."""
    cache_marks: bool = False
    """It caches a prompt only where the request has a `cache_control`."""
    any_tools: bool = False
    """It takes tools of any name and schema, so none has to be fitted."""
    max_completion_tokens: bool = False
    """That is its name for `max_tokens` in Chat Completions."""
    constraints: bool = False
    """It can hold a reply to a list of choices, by vLLM's `structured_outputs`."""
    token_ids: bool = False
    """It returns them, by vLLM's `return_token_ids`."""
    adapters: bool = False
    """It loads LoRA adapters by vLLM's routes, and lists every model that it has."""

    # Only somebody's own agent asks for the rest.
    tool_choice: Literal["named", "required", "none", "auto"] = "named"
    """The most that a request may demand. Each value includes those after it."""
    one_call: bool = True
    """It can be told to make at most one call."""
    strict_tools: bool = True
    json_object: bool = True
    json_schema: bool = True
    effort: bool = True
    """It can be told how hard to think."""
    prefill: bool = True
    """A conversation may end with a turn of the assistant's."""
    max_temperature: float = Field(default=2, ge=0)
