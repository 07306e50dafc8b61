"""What a model is told about WebShop. The products of the examples are invented."""

from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids

ACTIONS = "You can search[words] and click[button]."


def goal(request: str) -> str:
    return f"You buy what this shopper asks for: {request}"


_KITE = "Find me ripstop kites with color: teal, and price lower than 30.00 dollars"
_STUNT = "[b000kite02] Ripstop Stunt Kite, $21.00"
_BUTTONS = ["click[amber]", "click[teal]", "click[buy now]", "click[description]", "click[< prev]"]


def _starred(action: str) -> list[str]:
    return [f"*{button}" if button == action else button for button in _BUTTONS]


AIDS = Aids(
    hint=f"{ACTIONS} Search with the main words of the request. Open the result that fits it best, click each "
    "option that the request names, then click[buy now].",
    predicate_templates=[
        "You see search results.",
        "You see a product page.",
        "You have chosen the <option> <value>.",
    ],
    examples=[
        example(
            goal(_KITE),
            {"request": _KITE, "page": "search"},
            plan=["You see search results.", "You see a product page.", "You have chosen the color teal."],
            target="You see search results.",
            actions=["*search[ripstop kites teal]"],
        ),
        example(
            goal(_KITE),
            {
                "request": _KITE,
                "page": "results 1 for ripstop kites teal",
                "products": f"[b000kite01] Kite String, $4.00 | {_STUNT}",
            },
            target="You see a product page.",
            actions=["click[b000kite01]", "*click[b000kite02]", "click[back to search]"],
        ),
        example(
            goal(_KITE),
            {"request": _KITE, "page": "product", "products": _STUNT, "still to choose": "color"},
            target="You have chosen the color teal.",
            actions=_starred("click[teal]"),
        ),
        example(
            goal(_KITE),
            {"request": _KITE, "page": "product", "products": _STUNT, "chosen": "color teal"},
            target=goal(_KITE),
            actions=_starred("click[buy now]"),
        ),
    ],
)
