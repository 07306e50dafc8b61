"""Worked plans for an agent with tools. They show the form alone, and stand in where an environment has none."""

from waystate.spec import Spec

_PLANS = {
    "I'm Edda Voss, member 5521. Could you renew loan L7 for me? Please confirm that it went through.": [
        "Loan L7 has been renewed."
    ],
    "Sell my 40 francs at today's rate, and then show me my balance.": [
        "Today's rate for francs is known.",
        "The 40 francs have been sold.",
        "The balance is known.",
    ],
    "I need a thorough report with all the latest details of the Ombe lighthouse, for a quiz.": [
        "The details of the Ombe lighthouse are known."
    ],
    # The agent would carry out a milestone for what comes after "if", whatever it had found.
    "Water the greenhouse if its soil is dry. I'd hate to lose the tomatoes.": [
        "The moisture of the soil is known."
    ],
    "This is Ivo Brandt. I want to move my boat trip to noon.": [
        "The number of Ivo Brandt's booking is known.",
        "That booking has been moved to noon.",
    ],
    "It's too hot in here. Open the roof, and set the fan to 3.": [
        "The roof has been opened.",
        "The fan has been set to 3.",
    ],
}

_REPLANS = {
    ("I'm Edda Voss. Please renew my loan.", 'renew_loan(id="Edda Voss")', "Error: no such loan."): [
        "The number of Edda Voss's loan is known.",
        "That loan has been renewed.",
    ],
    ("Water the greenhouse.", "open_valve()", '{"error": "The pump is off."}'): [
        "The pump has been switched on.",
        "The greenhouse has been watered.",
    ],
}

TOOL_PLANS = [{"goal": goal, "plan": plan} for goal, plan in _PLANS.items()]
TOOL_REPLANS = [
    {"goal": goal, "transcript": f"User: {goal}\nCall: {call}\nResult: {result}", "plan": plan}
    for (goal, call, result), plan in _REPLANS.items()
]


def is_dropped_on_a_change(spec: Spec) -> bool:
    """In a conversation. A small planner makes a milestone of the change itself, and the agent acts on that."""
    return spec.is_aided


def predicate_tokens(spec: Spec) -> int:
    """The room that a planner has for each predicate. A small model that has more fills it with chatter."""
    return 16 if spec.is_aided else 128
