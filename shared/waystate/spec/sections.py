"""The sections of a spec. Each part of waystate is given its own."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_serializer,
    field_validator,
    model_validator,
)

from waystate.errors import BadInput
from waystate.spec.abilities import Abilities, Api, ProviderName
from waystate.spec.checking import checked

MAX_PLAN = 32
NAMED_KEY = re.compile(r"\{key:([\w-]+)\}")
_CREDENTIAL = re.compile(r"key|token|secret|pass|auth|sig|credential|cookie|^code$", re.IGNORECASE)
_LIKE_A_KEY = re.compile(r"(bearer|basic|token) |sk-|eyJ", re.IGNORECASE)
_FILE = re.compile(r"^[^:]+\.py(::\w+)?(?=:|$)")


def names_file(env: str) -> bool:
    """Whether an environment is given as FILE.py or FILE.py::CLASS, and not by the name of an entry point."""
    return bool(_FILE.match(env.strip()))


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_typed(value: object) -> object:
    """YAML reads 7 as a number, and {key:NAME} as a mapping."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return str(value).lower() if isinstance(value, int | float) else value


AnyCase = BeforeValidator(_lower)
Policy = Literal["none", "random", "periodic", "uncertainty", "envprobe", "ask", "oracle", "blind", "value"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class EnvironmentSpec(Section):
    """These keys stand at the top of a spec, with no section name before them."""

    env: str = "objects:S1"
    """NAME or NAME:TASK. NAME is that of an installed environment, or the path of a Python file."""
    env_options: dict[str, JsonValue] = {}
    """Settings of that environment."""
    split: Annotated[str | None, AnyCase] = None
    """The part of the benchmark to draw tasks from."""
    data: str | None = None
    """The path of the benchmark's files, if it needs any."""
    step_timeout: float = Field(default=60, gt=0)
    """Seconds for one call to a simulator."""

    @property
    def env_name(self) -> str:
        file = _FILE.match(self.env.strip())
        return file[0] if file else self.env.partition(":")[0].strip().lower()

    @property
    def env_task(self) -> str:
        return _FILE.sub("", self.env.strip(), count=1).partition(":")[2].strip()


class PriceSpec(Section):
    """For a million tokens, in any one currency."""

    input: float | None = Field(default=None, ge=0)
    output: float | None = Field(default=None, ge=0)
    """Thinking counts as output."""
    cached_input: float | None = Field(default=None, ge=0)
    """Unset: as `input`."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if None in (self.input, self.output) and (self.input, self.output, self.cached_input) != (None,) * 3:
            raise ValueError("give the prices of both input and output, for a million tokens")
        return self


OF_SERVER, OF_MODEL = ("key_name", "provider", "api", "headers"), ("abilities", "price")
"""The keys of a model's section that do not carry over to another server, and to another model."""


class ModelSpec(Section):
    name: str | None = None
    """A Hugging Face id, a folder, or a name that the server knows. Unset: whatever the server has."""
    base_url: str | None = None
    """A model server, such as http://localhost:8000/v1. Unset: a local one is started."""
    provider: Annotated[ProviderName | None, AnyCase] = None
    """Whose server it is. Unset: told by the URL, or by the server's list of models."""
    api: Annotated[Api | None, AnyCase] = None
    """Chat Completions, OpenAI's Responses or Anthropic's Messages. Unset: the best that the provider has."""
    abilities: dict[str, JsonValue] = {}
    """Overrides what waystate's table says that the model can do."""
    headers: dict[str, Annotated[str, BeforeValidator(_as_typed)]] = {}
    """Added to each request. {key:NAME} stands for the key that WAYSTATE_API_KEYS lists as NAME@URL=KEY."""
    key_name: str | None = Field(default=None, pattern=r"^[\w-]+$", max_length=64)
    """Chooses among the keys that WAYSTATE_API_KEYS lists for the server, as NAME@URL=KEY."""
    frozen: bool | None = None
    """In place of a trained adapter, use the weights that its training began with. Unset: in the untrained roles."""
    timeout: float = Field(default=300, gt=0)
    """Seconds for the answer to one request."""
    patience: float = Field(default=1800, gt=0)
    """Seconds for which a call waits out a rate limit or an outage."""
    temperature: float = Field(default=0, ge=0, le=2)
    """0 decodes greedily."""
    top_p: float = Field(default=1, gt=0, le=1)
    """Nucleus sampling."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The limit on every reply. Unset: an action has all the room that there is, and a plan or a verdict has little."""
    record_tokens: bool = False
    """Journal token ids and log-probabilities as well as text."""
    native_tools: bool = True
    """Send tools in the request's own field for them. False describes them in the prompt."""
    extra_body: dict[str, JsonValue] = {}
    """Added to each request. A null takes one of our own fields out."""
    price: PriceSpec = PriceSpec()

    def under(self, changes: "ModelSpec") -> Self:
        """With the keys that `changes` sets. What was meant for another model or server does not carry over."""
        given = {key: getattr(changes, key) for key in changes.model_fields_set}
        if given.get("name"):
            given = {"frozen": False} | given
        if given.get("base_url", self.base_url) != self.base_url:
            given = {
                key: getattr(_NO_MODEL, key) for key in ("name", "extra_body", *OF_SERVER, *OF_MODEL)
            } | given
        elif given.get("name", self.name) != self.name:
            given = {key: getattr(_NO_MODEL, key) for key in OF_MODEL} | given
        return self.model_copy(update=given) if given else self

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_call_whole(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := fields.keys() & {"model", "messages", "stream", "structured_outputs"}:
            raise ValueError(f"waystate decides the field {min(taken)!r} itself")
        return fields

    @field_validator("abilities")
    @classmethod
    def _known(cls, abilities: dict[str, JsonValue]) -> dict[str, JsonValue]:
        try:
            return checked(Abilities, abilities).model_dump(exclude_unset=True)
        except BadInput as error:
            raise ValueError(error) from None

    @field_validator("headers")
    @classmethod
    def _no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise ValueError("a header's name is one word, and its value is one line of ASCII")
            if (_CREDENTIAL.search(name) or _LIKE_A_KEY.match(value)) and not NAMED_KEY.search(value):
                raise ValueError(
                    f"the spec is stored with each episode, so write the secret in {name} as {{key:NAME}}, "
                    "and add NAME@URL=SECRET to WAYSTATE_API_KEYS"
                )
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a URL such as http://localhost:8000/v1")
        in_query = any(_CREDENTIAL.search(name) for name, _ in parse_qsl(parts.query))
        if parts.username or parts.password or in_query:
            raise ValueError(
                "the spec is stored with each episode, so put credentials in WAYSTATE_API_KEY, not in the URL"
            )
        path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/")) or "/v1"
        return parts._replace(path=path, fragment="").geturl()


_NO_MODEL = ModelSpec()


class LimitSpec(Section):
    errors: float | None = Field(default=None, ge=0, le=1)
    """The share of a run's episodes that may fail before it stops. Unset: a fifth, and at least 20."""
    episode_tokens: int | None = Field(default=None, ge=1)
    """Prompt and completion tokens."""
    episode_cost: float | None = Field(default=None, gt=0)
    episode_seconds: float | None = Field(default=None, gt=0)
    """Time spent waiting out a rate limit or an outage does not count."""
    run_tokens: int | None = Field(default=None, ge=1)
    """Those of failed attempts, and from before a resume, count too."""
    run_cost: float | None = Field(default=None, gt=0)
    run_seconds: float | None = Field(default=None, gt=0)
    """Since the run was started, or last resumed."""


class SdpSpec(Section):
    mode: Annotated[Literal["grounded", "strict", "watch"], AnyCase] = "grounded"
    """`strict` gives each operator only what the paper gives it. `watch` tells whoever acts nothing."""
    attempts: int = Field(default=3, ge=1)
    """Failed attempts at one target before a replan."""
    max_actions: int | None = Field(default=None, ge=1)
    """Actions at one target, whatever they teach, after which the plan goes on without it. Unset: no limit."""
    replans: int = Field(default=2, ge=0)
    """Replans in one episode. 0 is the ablation that never replans."""
    max_plan: int = Field(default=8, ge=1, le=MAX_PLAN)
    """Predicates in a plan, the goal included."""
    check: bool = True
    """False is the ablation that accepts the head after every action, unchecked."""
    cascade: bool = True
    """False is the ablation that caps k at 1."""


class ExpertSpec(Section):
    labels: bool = False
    """Journal what the environment's expert would do in each state, for `distill`. No model sees it."""
    share: float = Field(default=0, ge=0, le=1)
    """The share of steps in which the expert acts in the agent's place. Above 0, it implies `labels`."""

    @property
    def advises(self) -> bool:
        return self.labels or self.share > 0


class OperatorSpec(Section):
    implementation: Annotated[str, AnyCase] = "llm"
    """The name under which it is installed."""
    prompts: dict[str, str] = {}
    """Templates that replace the operator's own, by name. In a spec file or flag, the path of each."""
    options: dict[str, JsonValue] = {}
    """Passed untouched to an implementation of your own."""
    model: ModelSpec = ModelSpec()
    """Only the keys that are set count. They replace those of the run's model, for this operator."""

    @field_serializer("model")
    def _only_what_is_set(self, model: ModelSpec) -> dict[str, Any]:
        return model.model_dump(exclude_unset=True)


class ValidatorSpec(OperatorSpec):
    threshold: float | None = None
    """The log-odds above which a predicate holds. Unset: the model's calibrated value, else 0."""
    evidence: bool = True
    """Attach the words that show a predicate to its certified state. It costs one more short call."""
    nli_model: str = "facebook/bart-large-mnli"
    """The model of the `nli` implementation."""


class ProberSpec(OperatorSpec):
    implementation: Annotated[str, AnyCase] = "standard"
    """The name under which it is installed."""


class UserSpec(OperatorSpec):
    enabled: bool | None = None
    """A model plays the user whom a task's `user` field describes. Unset: if that is more than a name."""


class ProbeSpec(Section):
    policy: Annotated[Policy, AnyCase] = "none"
    """When to probe, and what."""
    terms: Annotated[str, AnyCase] = Field(default="csud", pattern="^[csud]{1,4}$")
    """The terms of the `envprobe` score: criticality, staleness, uncertainty, dependency."""
    weighted: bool = False
    """`oracle` weights wrong fields by their use to the task."""


class StrategistSpec(OperatorSpec):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence encoder by which candidates are told apart."""


class StrategySpec(Section):
    enabled: bool = False
    """Write a strategy from the first observation, and show it to the other operators."""
    max_tokens: int = Field(default=64, ge=1)
    """Its greatest length."""
    revise: bool = False
    """Write it again before each replan."""
    judge: bool = False
    """At the end, flag the steps that neither follow it nor advance the task."""
