"""TravelPlanner's commonsense and hard constraints, a method for each, and its pass rates.

Three quirks of the official scorer are kept. Names match by substring, an attraction is not checked unless a `;`
follows it, and a place in another city is accepted on a day without travel.
"""

import itertools
import math
from collections.abc import Sequence

from waystate.benchmarks.travelplanner.database import Accommodation, Database, Restaurant
from waystate.benchmarks.travelplanner.plan import MEALS, Day, Query

_SEATS = {"self-driving": 5, "taxi": 4}
_ROOM_TYPES = {
    "entire room": "Entire home/apt",
    "private room": "Private room",
    "shared room": "Shared room",
}


class Verdict:
    def __init__(self, query: Query, plan: Sequence[Day], database: Database) -> None:
        self._query, self._days, self._database = query, plan[: query.days], database
        self.delivered = any(day.entries() for day in self._days)
        commonsense = {
            "route": self._route,
            "diverse_restaurants": self._diverse_restaurants,
            "diverse_attractions": self._diverse_attractions,
            "minimum_nights": self._minimum_nights,
            "consistent_transport": self._consistent_transport,
            "in_current_city": self._in_current_city,
            "in_database": self._in_database,
            "complete": self._complete,
        }
        self.commonsense = {name: self.delivered and check() for name, check in commonsense.items()}
        hard = {
            "house_rule": self._house_rule,
            "cuisine": self._cuisine,
            "room_type": self._room_type,
            "transportation": self._transportation,
        }
        asked = {"budget": self._budget} | {name: hard[name] for name, wish in query.local_constraint if wish}
        checkable = self.commonsense["in_database"] and self.commonsense["complete"]
        self.hard = {name: checkable and check() for name, check in asked.items()}

    @property
    def passed(self) -> bool:
        return all(self.commonsense.values()) and all(self.hard.values())

    @property
    def share(self) -> float:
        """Of all the checks, those that pass."""
        checks = [*self.commonsense.values(), *self.hard.values()]
        return sum(checks) / len(checks)

    def metrics(self) -> dict[str, float]:
        return {
            "delivery": self.delivered,
            "commonsense_micro": sum(self.commonsense.values()) / len(self.commonsense),
            "commonsense_macro": all(self.commonsense.values()),
            "hard_micro": sum(self.hard.values()) / len(self.hard),
            "hard_macro": all(self.hard.values()),
            "final_pass": self.passed,
        }

    def cost(self) -> float:
        """Of a plan whose entries are all in the database."""
        people = self._query.people_number
        travel = sum(self._fare(day) or 0 for day in self._days)
        meals = sum(restaurant.cost * people for restaurant in self._restaurants())
        return travel + meals + sum(room.price * math.ceil(people / room.occupancy) for room in self._rooms())

    def _route(self) -> bool:
        """It leaves the origin and returns there, and stays in each other city once, for at least a night."""
        query, states = self._query, self._database.states
        cities = [city for day in self._days for city in day.cities]
        stays = [(city, len(list(run))) for city, run in itertools.groupby(cities)]
        visited = [city for city, _ in stays[: -1 if stays[-1][1] == 1 else None]]
        return (
            len(cities) >= 3
            and self._leaves_origin()
            and cities[0] == cities[-1]
            and len(set(visited)) == len(visited)
            and all(length > 1 for _, length in stays[1:-1])
            and all(city in states for city in cities)
            and (query.days <= 3 or all(states[city] == query.dest for city in cities[1:-1]))
        )

    def _diverse_restaurants(self) -> bool:
        return _distinct([meal for day in self._days for meal in day.meals])

    def _diverse_attractions(self) -> bool:
        return _distinct([attraction for day in self._days for attraction in day.attractions])

    def _minimum_nights(self) -> bool:
        """A name that fits several rooms is not held to any of their minimums."""
        for entry, nights in itertools.groupby(day.accommodation for day in self._days):
            rooms = self._database.accommodations.matching(entry)
            if len(rooms) == 1 and len(list(nights)) < rooms[0].minimum_nights:
                return False
        return True

    def _consistent_transport(self) -> bool:
        modes = {day.mode for day in self._days}
        left_the_car = "self-driving" in modes and bool(modes & {"flight", "taxi"})
        return bool(self._days[0].transportation) and not left_the_car

    def _in_current_city(self) -> bool:
        """On a day without travel, the official scorer takes each letter of the city for a city. So must we."""
        return all(
            (not day.transportation or all(city in day.transportation for city in cities))
            and all(any(city in entry for city in cities) for entry in [*day.meals, *day.attractions])
            and (not day.accommodation or all(city in day.accommodation for city in cities[-1:]))
            for day in self._days
            for cities in [day.cities if len(day.cities) > 1 else tuple(day.cities[0])]
        )

    def _in_database(self) -> bool:
        database = self._database
        return all(
            self._fare(day) is not None
            and all(map(database.restaurants.matching, day.meals))
            and all(map(database.attractions.matching, day.attractions))
            and (not day.accommodation or database.accommodations.matching(day.accommodation))
            for day in self._days
        )

    def _complete(self) -> bool:
        query, days = self._query, self._days
        visited = {city for day in days for city in day.cities} - {query.org}
        filled = sum(1 + len(day.entries()) for day in days)  # The official count takes in the day's number.
        return (
            len(days) == query.days
            and all(day.current_city for day in days)
            and self._leaves_origin()
            and len(visited) == query.visiting_city_number
            and all(
                day.transportation if len(day.cities) > 1 else day.attraction and len(day.meals) == len(MEALS)
                for day in days
            )
            and all(day.accommodation for day in days[:-1])
            and filled >= 3 * query.days
        )

    def _budget(self) -> bool:
        return self.cost() <= self._query.budget

    def _house_rule(self) -> bool:
        return not any(
            f"No {self._query.local_constraint.house_rule}" in r.house_rules for r in self._rooms()
        )

    def _cuisine(self) -> bool:
        served = [place.cuisines for place in self._restaurants() if place.city != self._query.org]
        return all(
            any(wish in each for each in served) for wish in self._query.local_constraint.cuisine or ()
        )

    def _room_type(self) -> bool:
        wish = self._query.local_constraint.room_type or ""
        named = _ROOM_TYPES[wish.removeprefix("not ")]
        return all((room.room_type == named) != wish.startswith("not ") for room in self._rooms())

    def _transportation(self) -> bool:
        return all(f"no {day.mode}" != self._query.local_constraint.transportation for day in self._days)

    def _leaves_origin(self) -> bool:
        first = self._days[0].cities
        return len(first) == 1 or first[0] == self._query.org

    def _fare(self, day: Day) -> float | None:
        """For the whole party. None if the database has no such journey."""
        people = self._query.people_number
        if day.flight_number is not None:
            flights = self._database.flights(self._query, *day.journey)
            return next((f.price * people for f in flights if f.number == day.flight_number), None)
        if day.mode not in _SEATS:
            return 0
        road = self._database.road(*day.journey)
        return road.cost(day.mode) * math.ceil(people / _SEATS[day.mode]) if road else None

    def _restaurants(self) -> list[Restaurant]:
        return [self._database.restaurants.matching(meal)[0] for day in self._days for meal in day.meals]

    def _rooms(self) -> list[Accommodation]:
        """One for each night."""
        entries = (day.accommodation for day in self._days if day.accommodation)
        return [self._database.accommodations.matching(entry)[0] for entry in entries]


def _distinct(entries: Sequence[str]) -> bool:
    return len(set(entries)) == len(entries)
