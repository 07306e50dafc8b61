"""Worked plans for an agent with tools. They show the form alone, and stand in where an environment has none."""

from waystate.v1.world_pb2 import Belief, Example, Field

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

TOOL_PLANS = tuple(Example(goal=goal, plan=plan) for goal, plan in _PLANS.items())

TOOL_REPLANS = (
    Example(
        goal="I'm Edda Voss. Please renew my loan.",
        beliefs=[Belief(field=Field(id='1. renew_loan(id="Edda Voss")'), value="Error: no such loan.")],
        plan=["The number of Edda Voss's loan is known.", "That loan has been renewed."],
    ),
    Example(
        goal="Water the greenhouse.",
        beliefs=[Belief(field=Field(id="1. open_valve()"), value='{"error": "The pump is off."}')],
        plan=["The pump has been switched on.", "The greenhouse has been watered."],
    ),
)
