"""A typed Python function as a tool: its schema comes from its type hints and its docstring."""

import contextvars
import functools
import inspect
import json
import typing
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar, overload

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from waystate.environments.tools import values
from waystate.environments.tools.results import Result, failure
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, WaystateError, one_line
from waystate.system import resources
from waystate.v1.world_pb2 import Tool

F = TypeVar("F", bound=Callable[..., Any])

OUTSIDE_THE_LOOP = contextvars.ContextVar[Callable[[Callable[[], Any]], Awaitable[Any]] | None](
    "outside_the_loop", default=None
)
"""How the host runs a plain function where no event loop is running, so that it can start one of its own."""
BLAMES_AGENT = contextvars.ContextVar[Callable[[resources.Shortage], bool]](
    "blames_agent", default=lambda _: False
)
"""How the host says whether the agent used up what ran out. In the runner's process, any episode may have."""

_MARK = "_waystate_tool"
_ARGUMENTS = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Mark(NamedTuple):
    name: str | None = None
    read_only: bool = False


@overload
def tool(function: F, *, name: str | None = None, read_only: bool = False) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool = False) -> Callable[[F], F]: ...
def tool(function: Any = None, *, name: str | None = None, read_only: bool = False) -> Any:
    """Offer a method of a `ToolEnvironment` to the model. It may be async.

    `read_only` promises that a call changes nothing, so that it can be repeated as a probe or after a crash.
    """

    def marked(function: F) -> F:
        setattr(getattr(function, "__func__", function), _MARK, Mark(name, read_only))
        return function

    return marked(function) if function else marked


def mark_of(function: object) -> Mark | None:
    mark = getattr(function, _MARK, None)
    return mark if isinstance(mark, Mark) else None


def marked_methods(kind: type) -> Iterator[tuple[str, Mark]]:
    """In the order of their definition. A method that overrides a tool is one too."""
    marks: dict[str, Mark] = {}
    for base in reversed(kind.__mro__):
        marks |= {name: mark for name in vars(base) if (mark := mark_of(getattr(base, name, None)))}
    return ((name, mark) for name, mark in marks.items() if callable(getattr(kind, name)))


async def outcome(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Of a user's function, which may be async."""
    call = functools.partial(function, *arguments, **named)
    run = None if inspect.iscoroutinefunction(function) else OUTSIDE_THE_LOOP.get()
    result = await run(call) if run else call()
    return await result if inspect.isawaitable(result) else result


class Function:
    def __init__(self, function: Callable[..., Any], mark: Mark) -> None:
        self._function = function
        name = mark.name or function.__name__
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        try:
            self._arguments = _arguments_of(function, {p.arg_name: p.description for p in docstring.params})
            schema = self._arguments.model_json_schema(schema_generator=_Untitled)
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            problem = one_line(str(error).partition(". ")[0], 200)
            raise BadInput(f"the arguments of the tool {name} have no JSON schema: {problem}") from None
        self.tool = Tool(
            name=name,
            description=(docstring.description or "").strip(),
            parameters=json.dumps({key: schema[key] for key in schema if key != "title"}, ensure_ascii=False),
            read_only=mark.read_only,
        )

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        try:
            valid = self._arguments.model_validate(arguments)
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return failure(f"wrong arguments for {self.tool.name}. {one_line('; '.join(problems))}")
        named = {field.alias or key: getattr(valid, key) for key, field in type(valid).model_fields.items()}
        try:
            value = await outcome(self._function, **named)
        except (BadInput, EnvironmentCrash):
            raise
        except WaystateError as error:  # The tool says that this is not the agent's fault.
            raise EnvironmentFailure(f"the tool {self.tool.name} failed: {one_line(error)}") from None
        except Exception as error:
            if lack := resources.shortage(error):
                if BLAMES_AGENT.get()(lack):
                    return failure(f"the tool {self.tool.name} {lack.what}.")
                raise EnvironmentFailure(f"the tool {self.tool.name} {lack}") from None
            return failure(f"{type(error).__name__}: {one_line(error, 2000)}")
        return values.result_of(value)


class _Untitled(GenerateJsonSchema):
    """A title repeats its field's name, and would be paid for in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _arguments_of(function: Callable[..., Any], described: dict[str, str | None]) -> type[pydantic.BaseModel]:
    """The fields have aliases, since an argument may be called `schema` or `copy`, and a field may not."""
    hints, fields = typing.get_type_hints(function, include_extras=True), dict[str, Any]()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model gives each argument by its name, and cannot give {parameter}")
        about: dict[str, Any] = {"description": described[name]} if described.get(name) else {}
        kind = Annotated[hints.get(name, Any), pydantic.Field(alias=name, **about)]  # type: ignore[valid-type]
        fields[f"a{len(fields)}"] = (kind, ... if parameter.default is parameter.empty else parameter.default)
    return pydantic.create_model("Arguments", __config__=_ARGUMENTS, **fields)
