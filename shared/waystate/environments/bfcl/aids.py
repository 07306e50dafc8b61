"""Worked plans for BFCL. They show the form alone, with tools that no task has."""

from waystate.v1.world_pb2 import Aids, Example

# Among thirty tools, a milestone that does not name one sends a small model to the wrong one.
_PLANS = {
    "I'm Edda Voss, and my member number is 5521. Could you renew my loan L7 for me?": [
        "renew_loan has renewed loan L7."
    ],
    "Water the greenhouse if its soil is dry. I'd hate to lose the tomatoes.": [
        "read_moisture has given the soil's moisture.",
        "openValve has watered the greenhouse.",
    ],
    "How tall is the Ombe lighthouse? I need it for a quiz.": [
        "get_height has given the lighthouse's height."
    ],
}

AIDS = Aids(examples=[Example(goal=goal, plan=plan) for goal, plan in _PLANS.items()])
