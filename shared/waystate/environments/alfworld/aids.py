"""What a model is told about ALFWorld. The examples use things that no game has."""

from waystate.environments.alfworld.view import HELD, POSITION, UNSEARCHED
from waystate.environments.examples import example
from waystate.v1.world_pb2 import Aids

_HINT = (
    "Go to places that are not searched, the likeliest first, and open them, until you see the object. Take it; "
    "you can carry one thing. Clean it with a sinkbasin, heat it with a microwave or cool it with a fridge if the "
    "task says so. Then go to its place and leave it there. To look at it under a lamp, carry it there and use "
    "the lamp."
)
_GOAL = "Put a clean trowel in crate."


def aids(placing: str) -> Aids:
    """In the wording of the game, since a predicate is checked against what the game says."""

    def placed(thing: str, place: str) -> str:
        return f"You {placing.format(f'the {thing}', f'the {place}')}."

    return Aids(
        hint=_HINT,
        predicate_templates=[
            "You pick up the <object>.",
            "You clean the <object>.",
            "You heat the <object>.",
            "You cool the <object>.",
            "You turn on the <lamp>.",
            placed("<object>", "<place>"),
        ],
        examples=[
            example(
                _GOAL,
                _seen("the middle of the room", "crate, sinkbasin, workbench 1-2"),
                plan=["You pick up the trowel.", "You clean the trowel.", placed("trowel", "crate")],
            ),
            example(
                "Put two rope in crate.",
                _seen("the middle of the room", "crate, workbench 1-2"),
                plan=[
                    "You pick up the rope.",
                    placed("rope", "crate"),
                    "You pick up another rope.",
                    f"You {placing.format('another rope', 'the crate')}.",
                ],
            ),
            example(
                _GOAL,
                _seen("crate 1", "sinkbasin, workbench 1-2") | {"rope 1": "crate 1"},
                target="You pick up the trowel.",
                actions=[
                    "examine crate 1",
                    "go to sinkbasin 1",
                    "*go to workbench 1",
                    "take rope 1 from crate 1",
                ],
                thought="No trowel is here, and a rope is of no use. A workbench is likely, and not searched.",
            ),
            example(
                _GOAL,
                _seen("workbench 1", "sinkbasin, workbench 2")
                | {"rope 1": "crate 1", "trowel 1": "workbench 1"},
                target="You pick up the trowel.",
                actions=["go to crate 1", "go to sinkbasin 1", "look", "*take trowel 1 from workbench 1"],
                thought="The trowel is here, so I take it.",
            ),
            example(
                _GOAL,
                _seen("sinkbasin 1", "workbench 2", "trowel 1") | {"trowel 1 condition": "clean"},
                target=placed("trowel", "crate"),
                actions=["*go to crate 1", "go to workbench 1", placing.format("trowel 1", "sinkbasin 1")],
                thought="I hold the trowel, and it is clean. It goes in the crate.",
            ),
        ],
    )


def _seen(position: str, unsearched: str, held: str = "") -> dict[str, str]:
    return {POSITION: position, UNSEARCHED: unsearched} | ({HELD: held} if held else {})
