"""What a model is told about AssistantBench. The places of the examples are invented."""

from waystate.benchmarks.examples import example
from waystate.benchmarks.qa.aids import goal
from waystate.v1.world_pb2 import Aids

ACTIONS = (
    "You can search[words], read[the number of a result, or an address], more[] for the next part of a page, "
    "and answer[a few words]."
)

_FERRY = "What does an adult pay for the ferry from Kelbrook to Ombe Island, in dollars?"
_RESULTS = "1. Ombe Island: A guide to its beaches. | 2. Kelbrook Ferries: Timetables and fares."

AIDS = Aids(
    hint=f"{ACTIONS} Give a number as plain digits, with no unit and no commas, and several answers as a JSON "
    'list: answer[["one", "two"]]. If you cannot find out, answer[].',
    predicate_templates=["You search for <subject>.", "You read a page."],
    examples=[
        example(
            goal(_FERRY),
            {"question": _FERRY},
            plan=["You search for the ferry's fares.", "You read a page."],
            target="You search for the ferry's fares.",
            actions=["*search[Kelbrook Ombe Island ferry fares]"],
        ),
        example(
            goal(_FERRY),
            {"question": _FERRY, "searched": "Kelbrook Ombe Island ferry fares", "results": _RESULTS},
            target="You read a page.",
            actions=["*read[2]"],
        ),
        example(
            goal(_FERRY),
            {
                "question": _FERRY,
                "note 1": "https://ferry.example/, part 1 of 1: Adults pay $12.50, children $6.",
            },
            target=goal(_FERRY),
            actions=["*answer[12.5]"],
        ),
    ],
)
