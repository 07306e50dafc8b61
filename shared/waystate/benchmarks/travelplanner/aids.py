"""What a model is told about TravelPlanner: the tools and the format. Its authors forbid hints at the checks."""

from waystate.benchmarks.examples import example
from waystate.benchmarks.travelplanner.plan import FIELDS
from waystate.v1.world_pb2 import Aids

ACTIONS = (
    "Look things up with cities[state], flights[from, to, YYYY-MM-DD], driving[from, to], taxi[from, to], "
    "restaurants[city], attractions[city] and accommodations[city]. Write the plan with plan[day, field, entry]; "
    f"the fields are {', '.join(FIELDS)}. A current_city is a city, or 'from A to B'. Write a place as "
    "'name, city', and end each attraction with ';'. Hand the plan in with submit[]."
)


def goal(query: str) -> str:
    return f"You submit a plan for this request: {query}"


_TRIP = "Plan 2 days from Avonlea to Brayford for one person, on May 4th and 5th, 2022, for $500."
_OUT = "current_city: from Avonlea to Brayford"
_TAXI = "Taxi, from Avonlea to Brayford, duration: 50 mins, distance: 60 km, cost: 60"

AIDS = Aids(
    hint=ACTIONS,
    predicate_templates=["You look up <what>.", "You plan the <field> of day <number>."],
    examples=[
        example(
            goal(_TRIP),
            {"request": _TRIP},
            plan=[
                "You plan the current_city of day 1.",
                "You look up the taxi from Avonlea to Brayford.",
                "You plan the transportation of day 1.",
                "You look up restaurants in Brayford.",
                "You plan the dinner of day 1.",
            ],
            target="You plan the current_city of day 1.",
            actions=["*plan[1, current_city, from Avonlea to Brayford]"],
        ),
        example(
            goal(_TRIP),
            {"request": _TRIP, "day 1": _OUT},
            target="You look up the taxi from Avonlea to Brayford.",
            actions=["*taxi[Avonlea, Brayford]"],
        ),
        example(
            goal(_TRIP),
            {"request": _TRIP, "day 1": _OUT, "found": _TAXI},
            target="You plan the transportation of day 1.",
            actions=["*plan[1, transportation, Taxi, from Avonlea to Brayford]"],
        ),
        example(
            goal(_TRIP),
            {"request": _TRIP, "day 1": _OUT, "found": "Blue Ladle, Brayford ($14; rated 4.1; Cafe)"},
            target="You plan the dinner of day 1.",
            actions=["*plan[1, dinner, Blue Ladle, Brayford]"],
        ),
        example(
            goal(_TRIP),
            {
                "request": _TRIP,
                "day 1": f"{_OUT} | dinner: Blue Ladle, Brayford",
                "day 2": "current_city: from Brayford to Avonlea",
            },
            target=goal(_TRIP),
            actions=["*submit[]"],
        ),
    ],
)
