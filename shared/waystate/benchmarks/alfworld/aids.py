"""What a model is told about ALFWorld. The examples use things that no game has."""

from collections.abc import Callable, Iterator, Mapping

from waystate.benchmarks.alfworld.view import HELD, POSITION, START, UNSEARCHED
from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids, Example

_HINT = (
    "Go to places that are not searched, the likeliest first, and open each one that is closed, until you see the "
    "object. Take it; you can carry one thing. Clean it with a sinkbasin, heat it with a microwave or cool it with a "
    "fridge if the task says so. Then go to its place and leave it there. For two objects, leave the first before "
    "you take the second. To look at an object under a lamp, carry it there and use the lamp. The actions are: go to "
    "PLACE, open PLACE, take OBJECT from PLACE, {placing}, clean OBJECT with PLACE, heat OBJECT with PLACE, cool "
    "OBJECT with PLACE, use LAMP."
)
_GOAL = "Put a clean trowel in crate."
_TAKE = "You pick up the trowel."
_CLEAN = "You clean the trowel using the sinkbasin."
_RIVET = "Put a hot rivet in locker."
_HEAT = "You heat the rivet using the microwave."
_ROPES = "Put two rope in crate."
_ANOTHER = "You pick up another rope."
_LOOK = "Look at map under the worklamp."
_LAMP = "You turn on the worklamp."


def aids(placing: str) -> Aids:
    """In the wording of the game, since a predicate is checked against what the game says."""

    def placed(thing: str, place: str) -> str:
        return f"You {placing.format(f'the {thing}', f'the {place}')}."

    return Aids(
        hint=_HINT.format(placing=placing.format("OBJECT", "PLACE")),
        predicate_templates=[
            "You pick up the <object>.",
            "You clean the <object> using the sinkbasin.",
            "You heat the <object> using the microwave.",
            "You cool the <object> using the fridge.",
            "You turn on the <lamp>.",
            _at("<place>"),
            placed("<object>", "<place>"),
        ],
        examples=[*_plans(placing), *_steps(placed, placing)],
    )


def _at(place: str) -> str:
    return f"You are at the {place}."


def _plans(placing: str) -> Iterator[Example]:
    start = _seen(START, "crate, sinkbasin, workbench 1-2")

    def brought(thing: str, place: str, which: str = "the") -> list[str]:
        """The way is a milestone of its own. Told only to move a thing, a small model puts it down at once."""
        return [_at(place), f"You {placing.format(f'{which} {thing}', f'the {place}')}."]

    def twice(thing: str, place: str) -> list[str]:
        again = [f"You pick up another {thing}.", *brought(thing, place, "another")]
        return [f"You pick up the {thing}.", *brought(thing, place), *again]

    for goal, plan in {
        _GOAL: [_TAKE, _CLEAN, *brought("trowel", "crate")],
        _ROPES: twice("rope", "crate"),
        _LOOK: ["You pick up the map.", _LAMP],
        "Put some chisel on workbench.": ["You pick up the chisel.", *brought("chisel", "workbench")],
        _RIVET: ["You pick up the rivet.", _HEAT, *brought("rivet", "locker")],
        "Cool some flask and put it in crate.": [
            "You pick up the flask.",
            "You cool the flask using the fridge.",
            *brought("flask", "crate"),
        ],
        "Find two nail and put them in workbench.": twice("nail", "workbench"),
    }.items():
        yield example(goal, start, plan=plan)


def _steps(placed: Callable[[str, str], str], placing: str) -> Iterator[Example]:
    """Each kind of action once, and each reason for going somewhere."""
    held, hot = {"trowel 1": "inventory"}, {"rivet 1": "inventory", "rivet 1 condition": "hot"}
    at_microwave = ["heat rivet 1 with microwave 1", "open microwave 1"]
    yield _step(
        _GOAL,
        _seen(START, "crate, locker 1-3, sinkbasin, workbench 1-2"),
        "You are in the middle of a room.",
        _TAKE,
        "A trowel is most likely to lie on a workbench.",
        ["go to workbench 1"],
    )
    yield _step(
        _GOAL,
        _seen("workbench 1", "crate, locker 1-3, sinkbasin, workbench 2"),
        "You arrive at workbench 1. On the workbench 1, you see a rope 2.",
        _TAKE,
        "No trowel is here. Workbench 2 is not searched.",
        ["go to workbench 2", "take rope 2 from workbench 1"],
    )
    yield _step(
        _GOAL,
        _seen("locker 1", "crate, locker 1-3, sinkbasin", {"locker 1": "closed"}),
        "You arrive at locker 1. The locker 1 is closed.",
        _TAKE,
        "This locker is closed, so I open it.",
        ["open locker 1"],
    )
    yield _step(
        _GOAL,
        _seen("locker 1", "crate, locker 2-3, sinkbasin", {"locker 1": "open"}),
        "You open the locker 1. The locker 1 is open. In it, you see a rivet 1.",
        _TAKE,
        "No trowel is here. Locker 2 is not searched.",
        ["go to locker 2", "close locker 1", "take rivet 1 from locker 1"],
    )
    yield _step(
        _GOAL,
        _seen("crate 1", "locker 2-3, sinkbasin", {"trowel 1": "crate 1"}),
        "You arrive at crate 1. On the crate 1, you see a map 1, and a trowel 1.",
        _TAKE,
        "The trowel is here, so I take it.",
        ["take trowel 1 from crate 1", "take map 1 from crate 1"],
    )
    yield _step(
        _GOAL,
        _seen("crate 1", "locker 2-3, sinkbasin", held, "trowel 1"),
        "You pick up the trowel 1 from the crate 1.",
        _CLEAN,
        "I hold the trowel, and it is not clean yet.",
        ["go to sinkbasin 1", placing.format("trowel 1", "crate 1")],
    )
    yield _step(
        _RIVET,
        _seen("microwave 1", "crate", {"rivet 1": "inventory", "microwave 1": "closed"}, "rivet 1"),
        "You arrive at microwave 1. The microwave 1 is closed.",
        _HEAT,
        "I am at the microwave with the rivet.",
        at_microwave,
    )
    yield _step(
        _RIVET,
        _seen("microwave 1", "crate", {"microwave 1": "closed"} | hot, "rivet 1"),
        "You heat the rivet 1 using the microwave 1.",
        _at("locker"),
        "The rivet is hot. It goes in a locker.",
        ["go to locker 1", *at_microwave],
    )
    yield _step(
        _RIVET,
        _seen("locker 1", "crate, locker 1-3", hot | {"locker 1": "closed"}, "rivet 1"),
        "You arrive at locker 1. The locker 1 is closed.",
        placed("rivet", "locker"),
        "The locker must be open first.",
        ["open locker 1"],
    )
    yield _step(
        _ROPES,
        _seen("crate 1", "locker 3", {"rope 1": "inventory"}, "rope 1"),
        "You arrive at crate 1. On the crate 1, you see a map 1.",
        placed("rope", "crate"),
        "I am at the crate with a rope.",
        [placing.format("rope 1", "crate 1")],
    )
    yield _step(
        _ROPES,
        _seen("crate 1", "workbench 2", {"rope 1": "crate 1", "rope 2": "workbench 1"}),
        f"You {placing.format('the rope 1', 'the crate 1')}.",
        _ANOTHER,
        "Rope 1 is in its place. I saw rope 2 on workbench 1.",
        ["go to workbench 1", "take rope 1 from crate 1"],
    )
    yield _step(
        _LOOK,
        _seen("crate 1", "locker 1-3", {"worklamp 1": "workbench 2", "map 1": "inventory"}, "map 1"),
        "You pick up the map 1 from the crate 1.",
        _LAMP,
        "I hold the map. I saw the lamp on workbench 2.",
        ["go to workbench 2", placing.format("map 1", "crate 1")],
    )
    yield _step(
        _LOOK,
        _seen("workbench 2", "crate", {"worklamp 1": "workbench 2", "map 1": "inventory"}, "map 1"),
        "You arrive at workbench 2. On the workbench 2, you see a worklamp 1.",
        _LAMP,
        "I hold the map, and the lamp is here.",
        ["use worklamp 1", placing.format("map 1", "workbench 2")],
    )


def _step(
    goal: str, beliefs: dict[str, str], seen: str, target: str, thought: str, actions: list[str]
) -> Example:
    """The first of `actions` is the right one. Those that are always possible are added."""
    here = beliefs[POSITION]
    ways = [f"go to {place}" for place in ("crate 1", "locker 3", "sinkbasin 1") if place != here]
    ways += [f"examine {here}"] if here != START else []
    marked = [f"*{a}" if a == actions[0] else a for a in sorted({*actions, *ways})]
    return example(
        goal,
        beliefs,
        observation=seen,
        target=target,
        actions=marked,
        thought=thought,
        notes=[UNSEARCHED, HELD],
    )


def _seen(position: str, unsearched: str, things: Mapping[str, str] = {}, held: str = "") -> dict[str, str]:
    return {UNSEARCHED: unsearched, **({HELD: held} if held else {}), **things, POSITION: position}
