"""What a model is told about ScienceWorld. The example uses things that no task has."""

from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids

_FOCUS = "Focus only on what the task tells you to focus on: focusing on anything else loses at once."
_ACTIONS = {
    "relevant": "Look at a thing, or pick it up, to be offered more to do with it.",
    "all": "",
    "none": "Commands: look around, look at X, open X, pick up X, move X to Y, pour X into Y, mix X, activate X, "
    "deactivate X, use X on Y, connect X to Y, read X, focus on X, wait.",
}


def aids(actions: str, simplifications: str) -> Aids:
    teleports = "teleportAction" in simplifications
    go, went = ("teleport to", "You teleport to") if teleports else ("go to", "You move to")
    travel = (
        "Teleport to the room that you need." if teleports else "Open a door, then go to the room behind it."
    )
    return Aids(
        hint=f"{travel} {_FOCUS} {_ACTIONS[actions]}".strip(),
        predicate_templates=[
            f"{went} the <room>.",
            "You focus on the <object>.",
            "You move the <object> to the <place>.",
        ],
        examples=[
            example(
                "Find a tool. First, focus on it. Then, move it to the grey crate in the shed.",
                {"your room": "barn", "rope": "barn"},
                plan=[f"{went} the shed.", "You focus on the tool.", "You move the tool to the grey crate."],
                target=f"{went} the shed.",
                actions=["focus on rope", "look around", f"*{go} shed", f"{go} yard"],
            )
        ],
    )
