"""TravelPlanner's queries, and its format for a plan."""

import ast
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

Mode = Literal["taxi", "self-driving", "flight"]

NOTHING = "-"
MEALS = ("breakfast", "lunch", "dinner")
FIELDS = ("current_city", "transportation", "breakfast", "attraction", "lunch", "dinner", "accommodation")

_MODES: tuple[Mode, ...] = ("taxi", "self-driving", "flight")
_ROUTE = re.compile(r"from (.{1,100}?) to ([^,]+)")
_FLIGHT_NUMBER = re.compile(r"flight number:? *([^,\s]*)", re.IGNORECASE)

_Entry = Annotated[
    str,
    BeforeValidator(lambda text: "" if text is None or str(text).strip() == NOTHING else text),
    Field(max_length=2000),
]


class Day(BaseModel):
    """An entry is empty where the plan says "-"."""

    current_city: _Entry = ""
    transportation: _Entry = ""
    breakfast: _Entry = ""
    attraction: _Entry = ""
    lunch: _Entry = ""
    dinner: _Entry = ""
    accommodation: _Entry = ""

    @property
    def cities(self) -> tuple[str, ...]:
        """Two on a day of travel, else one."""
        return route(self.current_city) or (bare(self.current_city),)

    @property
    def meals(self) -> list[str]:
        return [meal for name in MEALS if (meal := getattr(self, name))]

    @property
    def attractions(self) -> list[str]:
        """Each ends in a semicolon. As in the official scorer, what follows the last one is not checked."""
        return self.attraction.split(";")[:-1]

    @property
    def mode(self) -> Mode | None:
        return next((mode for mode in _MODES if mode in self.transportation.lower()), None)

    @property
    def flight_number(self) -> str | None:
        return found[1] if (found := _FLIGHT_NUMBER.search(self.transportation)) else None

    @property
    def journey(self) -> tuple[str, str]:
        return route(self.transportation) or route(self.current_city) or ("", "")

    def entries(self) -> dict[str, str]:
        return {name: value for name, value in self if value}


def _literal(cell: Any) -> Any:
    """The official CSV files hold lists and dictionaries as Python writes them."""
    try:
        return ast.literal_eval(cell) if isinstance(cell, str) else cell
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError("not a Python list or dictionary") from None


class Wishes(BaseModel):
    house_rule: str | None = Field(alias="house rule")
    cuisine: list[str] | None
    room_type: Literal["entire room", "private room", "shared room", "not shared room"] | None = Field(
        alias="room type"
    )
    transportation: Literal["no flight", "no self-driving"] | None


class Reference(BaseModel):
    description: str = Field(alias="Description")
    content: str = Field(alias="Content")


class Query(BaseModel):
    org: str
    dest: str
    """A city for a trip of three days, and a state for a longer one."""
    days: int = Field(ge=1, le=31)
    visiting_city_number: int
    people_number: int = Field(ge=1)
    local_constraint: Annotated[Wishes, BeforeValidator(_literal)]
    budget: float
    query: str = Field(min_length=1, max_length=4000)
    level: str
    annotated_plan: Annotated[tuple[Any, list[Day]] | None, BeforeValidator(_literal)] = None
    reference_information: Annotated[list[Reference], BeforeValidator(_literal)] = []


def bare(city: str) -> str:
    """Without the state, which may follow in brackets."""
    return city.partition("(")[0].strip()


def route(text: str) -> tuple[str, str] | None:
    return (bare(found[1]), bare(found[2])) if (found := _ROUTE.search(" ".join(text.split()))) else None


def name_and_city(entry: str) -> tuple[str, str]:
    name, comma, city = entry.rpartition(",")
    return (name.strip(), bare(city)) if comma else (NOTHING, NOTHING)
