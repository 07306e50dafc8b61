"""What a model is told about TextWorldExpress games. The examples use objects that no game has."""

from waystate.environments.examples import example
from waystate.v1.world_pb2 import Aids

_TIDY = "Every loose object is in its usual place."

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
                {
                    "your room": "garage",
                    "tool chest": "closed",
                    "wrench": "garage",
                    "places": "car roof, tool chest",
                },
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
                {
                    "your room": "office",
                    "safe": "closed",
                    "atlas": "office",
                    "places": "safe, bookshelf, stool",
                },
                plan=["You take the atlas.", "You put the atlas in the bookshelf."],
                target="You put the atlas in the bookshelf.",
                actions=[
                    "inventory",
                    "look around",
                    "open safe",
                    "*put atlas in bookshelf",
                    "put atlas in stool",
                ],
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
