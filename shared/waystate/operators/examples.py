"""Worked plans for an agent with tools. They show the form alone, and stand in where an environment has none."""

from waystate.v1.world_pb2 import Example

TOOL_PLANS = (
    Example(
        goal="Move my dentist's appointment to the first free hour on Friday.",
        plan=[
            "The dentist's appointment has been found.",
            "The free hours on Friday are known.",
            "The appointment has been moved.",
        ],
    ),
    Example(goal="Delete reminder R7, please.", plan=["Reminder R7 has been deleted."]),
    Example(
        goal="This is Edda Voss. When is my boat due?",
        plan=["The number of Edda Voss's booking is known.", "The time of that booking is known."],
    ),
    Example(goal="How tall is the Ombe lighthouse?", plan=["The height of the Ombe lighthouse is known."]),
)
