"""TravelPlanner's tables: what its tools search, and what a plan is checked against."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pydantic import AliasChoices, BaseModel, Field

from waystate.benchmarks.travelplanner.plan import Mode, Query, name_and_city
from waystate.environments.datasets import cache, index
from waystate.environments.datasets.records import rows

FLIGHTS = "database/flights/clean_Flights_2022.csv"

_MAX_FLIGHTS = 10_000
"""On one route, on all dates."""
_DOLLARS_PER_KM = {"self-driving": 0.05, "taxi": 1}
_REFERENCE = re.compile(r"Flight from (.+) to (.+) on (\S+)")
_REFERENCE_ROW = re.compile(r"^ *(F\d+) +(\d+) +(\S+) +(\S+) ", re.MULTILINE)


class Place(BaseModel):
    name: str = Field(validation_alias=AliasChoices("Name", "NAME"))
    city: str = Field(validation_alias=AliasChoices("City", "city"))

    def __str__(self) -> str:
        return f"{self.name.strip()}, {self.city}"


class Restaurant(Place):
    cuisines: str = Field(alias="Cuisines")
    cost: float = Field(alias="Average Cost")
    rating: float = Field(alias="Aggregate Rating")

    def __str__(self) -> str:
        return f"{super().__str__()} (${self.cost:g}; rated {self.rating:g}; {self.cuisines})"


class Accommodation(Place):
    room_type: str = Field(alias="room type")
    price: float
    minimum_nights: float = Field(alias="minimum nights")
    house_rules: str
    occupancy: int = Field(alias="maximum occupancy", ge=1)

    def __str__(self) -> str:
        return (
            f"{super().__str__()} (${self.price:g}; {self.room_type}; sleeps {self.occupancy}; "
            f"minimum nights {self.minimum_nights:g}; {self.house_rules})"
        )


class Flight(BaseModel, validate_by_name=True):
    number: str = Field(validation_alias="Flight Number")
    price: float = Field(validation_alias="Price")
    departure: str = Field(validation_alias="DepTime")
    arrival: str = Field(validation_alias="ArrTime")
    date: str = Field(validation_alias="FlightDate")
    origin: str = Field(validation_alias="OriginCityName")
    destination: str = Field(validation_alias="DestCityName")

    def __str__(self) -> str:
        return (
            f"Flight Number: {self.number}, from {self.origin} to {self.destination}, "
            f"Departure Time: {self.departure}, Arrival Time: {self.arrival} (${self.price:g})"
        )


class Road(BaseModel):
    origin: str
    destination: str
    duration: str
    distance: str = Field(pattern=r"^(\d[\d,]*(\.\d+)? km)?$")

    def cost(self, mode: Mode) -> int:
        """For one vehicle."""
        return int(float(self.distance.removesuffix(" km").replace(",", "")) * _DOLLARS_PER_KM[mode])


class _City(NamedTuple):
    city: str
    state: str


P = TypeVar("P", bound=Place)


class Places(Generic[P]):
    def __init__(self, path: Path, kind: type[P]) -> None:
        self._by_city: dict[str, list[P]] = {}
        for place in rows(path, kind, complete=True):
            self._by_city.setdefault(place.city, []).append(place)

    def within(self, city: str) -> Sequence[P]:
        return self._by_city.get(city, [])

    def matching(self, entry: str) -> list[P]:
        """Of "name, city". As in the official scorer, part of a name is enough."""
        name, city = name_and_city(entry)
        return [place for place in self.within(city) if name in place.name]


class Database:
    def __init__(self, locate: Callable[[str], Path], flights: Path | None) -> None:
        """Without the table of `flights`, each query has only those of its reference information."""
        self.restaurants = Places(locate("database/restaurants/clean_restaurant_2022.csv"), Restaurant)
        self.attractions = Places(locate("database/attractions/attractions.csv"), Place)
        self.accommodations = Places(
            locate("database/accommodations/clean_accommodations_2022.csv"), Accommodation
        )
        self.states = dict(
            rows(locate("database/background/citySet_with_states.txt"), _City, columns=_City._fields)
        )
        self._roads: dict[tuple[str, str], Road] = {}
        for road in rows(locate("database/googleDistanceMatrix/distance.csv"), Road):
            self._roads.setdefault((road.origin, road.destination), road)
        self._flights = _indexed(flights) if flights else None

    def road(self, origin: str, destination: str) -> Road | None:
        """None also where the drive takes a day or more."""
        road = self._roads.get((origin, destination))
        return road if road and road.duration and road.distance and "day" not in road.duration else None

    def flights(self, query: Query, origin: str, destination: str) -> list[Flight]:
        if self._flights is not None:
            return self._flights.keyed(f"{origin}\t{destination}", _MAX_FLIGHTS)
        return [f for f in _referenced(query) if (f.origin, f.destination) == (origin, destination)]


def _indexed(path: Path) -> index.Index[Flight]:
    def build(folder: Path) -> None:
        flights = rows(path, Flight, complete=True)
        index.write((index.Entry(f, f"{f.origin}\t{f.destination}") for f in flights), folder)

    return index.Index(Flight, cache.built("flights", [path], build))


def _referenced(query: Query) -> Iterator[Flight]:
    for reference in query.reference_information:
        if trip := _REFERENCE.fullmatch(reference.description):
            for number, price, departure, arrival in _REFERENCE_ROW.findall(reference.content):
                yield Flight(
                    number=number,
                    price=price,
                    departure=departure,
                    arrival=arrival,
                    origin=trip[1],
                    destination=trip[2],
                    date=trip[3],
                )
