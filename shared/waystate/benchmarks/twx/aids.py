"""What a model is told about TextWorldExpress games. The examples use objects that no game has."""

from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids

_TIDY = "Every loose object is in its usual place."
_GARAGE = {
    "your room": "garage",
    "tool chest": "closed",
    "places": "car roof, tool chest",
    "loose objects": "wrench",
}
_OFFICE = {
    "your room": "office",
    "safe": "closed",
    "places": "safe, bookshelf, stool",
    "loose objects": "atlas",
}

GOALS = {"twc": _TIDY, "coin": "You hold the coin."}

AIDS = {
    "twc": Aids(
        hint="Take the loose object, then put it where people usually keep it. Open that place first if it "
        "is closed. If the task is not done then, the place was wrong: take the object again and try another.",
        predicate_templates=[
            "You take the <object>.",
            "You open the <place>.",
            "You put the <object> in the <place>.",
        ],
        examples=[
            example(
                _TIDY,
                _GARAGE | {"wrench": "garage"},
                plan=[
                    "You take the wrench.",
                    "You open the tool chest.",
                    "You put the wrench in the tool chest.",
                ],
                target="You take the wrench.",
                actions=["inventory", "look around", "open tool chest", "*take wrench"],
            ),
            example(
                _TIDY,
                _GARAGE | {"wrench": "inventory"},
                target="You put the wrench in the tool chest.",
                actions=["inventory", "look around", "*open tool chest", "put wrench in car roof"],
            ),
            example(
                _TIDY,
                _OFFICE | {"atlas": "office"},
                plan=["You take the atlas.", "You put the atlas in the bookshelf."],
            ),
            example(
                _TIDY,
                _OFFICE | {"atlas": "stool"},
                target=_TIDY,
                actions=["inventory", "look around", "open safe", "*take atlas"],
            ),
            example(
                _TIDY,
                _OFFICE | {"atlas": "inventory"},
                target=_TIDY,
                actions=["inventory", "look around", "open safe", "*put atlas in bookshelf"],
            ),
        ],
    ),
    "coin": Aids(
        hint="Take the coin if it is here. Otherwise move on to another room, opening doors as needed.",
        predicate_templates=["You see the <object>."],
        examples=[
            example(
                "You hold the ring.",
                {"your room": "barn", "places": "trough", "exits": "north to shed"},
                plan=["You see the ring."],
                target="You see the ring.",
                actions=["inventory", "look around", "*move north"],
            ),
            example(
                "You hold the ring.",
                {"your room": "shed", "ring": "shed", "places": "stool", "exits": "south to barn"},
                target="You hold the ring.",
                actions=["inventory", "look around", "move south", "*take ring"],
            ),
        ],
    ),
}
