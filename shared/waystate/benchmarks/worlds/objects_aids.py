"""What a model is told about the objects world. The examples use names that no instance has."""

from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids

AIDS = Aids(
    hint="Follow the first rule that applies. 1. If the object that you need, or any key, is in reach, pick "
    "it up. 2. If you can unlock a door that is not open, unlock it. 3. Move to the unexplored room.",
    predicate_templates=["You see the <object>.", "You hold the <object>."],
    examples=[
        example(
            "You hold the drum.",
            {"your room": "barn", "unexplored room": "shed"},
            plan=["You see the drum."],
            target="You see the drum.",
            actions=["*move_to(shed)"],
        ),
        example(
            "You hold the vase.",
            {"your room": "loft", "tan key": "loft", "in reach": "tan key", "unexplored room": "den"},
            plan=["You hold the tan key.", "You see the vase."],
            target="You hold the tan key.",
            actions=["*pick_up(tan key)", "move_to(den)"],
        ),
        example(
            "You hold the flute.",
            {
                "your room": "den",
                "bucket": "den",
                "in reach": "bucket",
                "previous room": "yard",
                "unexplored room": "tower",
            },
            plan=["You see the flute."],
            target="You see the flute.",
            actions=["pick_up(bucket)", "move_to(yard)", "*move_to(tower)", "open(bucket)"],
        ),
        example(
            "You hold the rope.",
            {
                "your room": "shed",
                "navy key": "shed",
                "in reach": "navy key",
                "previous room": "barn",
                "unexplored room": "loft",
            },
            target="You see the rope.",
            actions=["*pick_up(navy key)", "move_to(barn)", "move_to(loft)"],
        ),
        example(
            "You hold the vase.",
            {"your room": "yard", "lime key": "inventory", "previous room": "den", "unexplored room": "barn"},
            target="You see the vase.",
            actions=["*unlock(lime door)", "move_to(den)", "move_to(barn)", "place(lime key, yard)"],
        ),
        example(
            "You hold the vase.",
            {
                "your room": "yard",
                "lime key": "inventory",
                "lime door": "open",
                "previous room": "den",
                "unexplored room": "barn",
            },
            target="You see the vase.",
            actions=["unlock(lime door)", "move_to(den)", "*move_to(barn)", "place(lime key, yard)"],
        ),
        example(
            "You hold the bucket.",
            {
                "your room": "tower",
                "bucket": "tower",
                "in reach": "bucket",
                "previous room": "shed",
                "unexplored room": "den",
            },
            target="You hold the bucket.",
            actions=["*pick_up(bucket)", "move_to(shed)", "move_to(den)", "open(bucket)"],
        ),
    ],
)
