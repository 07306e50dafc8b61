"""The validator's worked examples, and where each measured model puts the line between yes and no."""

THRESHOLDS = {"ibm-granite/granite-3.3-2b-instruct": 2.3}
"""From tests/benchmarks/validators.py."""
CALL_THRESHOLDS = {"ibm-granite/granite-3.3-2b-instruct": -2.0}
"""For the result of a tool call. It lies in the gap between the true and the false claims of our example tasks."""

_YARD = "You are in the yard. You see the rope, the tan key. You hold the drum."
_SHED = "You are in the shed. You see nothing. You hold the navy key, the vase."
_OFFICE = "You are in the office. There is also an atlas. You also see a safe that is closed."


def _examples(*rows: tuple[str, str, str, str]) -> list[dict[str, str]]:
    """A claim holds if it has evidence."""
    return [
        dict(zip(("action", "observation", "target", "evidence"), row, strict=True), thought="")
        for row in rows
    ]


EXAMPLES = _examples(
    ("go to yard", _YARD, "You see the rope.", "rope"),
    ("go to yard", _YARD, "You hold the tan key.", ""),
    ("take atlas", "You take the atlas.", "You put the atlas in the bookshelf.", ""),
    ("take vase", _SHED, "You hold the vase.", "vase"),
    ("", _OFFICE, "You take the atlas.", ""),
    ("open safe", "You open the safe. It is empty.", "You open the safe.", "safe"),
    ("take flute", "Nothing happens.", "You take the flute.", ""),
    ("go to shed", _SHED, "You see the flute.", ""),
    ("put spade in cart", "You put the spade in the cart.", "Every tool is where it belongs.", ""),
    (
        "read page 2",
        "The film was directed by Agnes Varda.",
        "You know who directed the film.",
        "Agnes Varda",
    ),
)

_FIND = '[{"name": "find_visit", "arguments": {"text": "dentist"}}]'
_FOUND = '{"id": 41, "title": "Dentist", "day": "Monday"}'
_MOVE = '[{"name": "move_visit", "arguments": {"id": 41, "day": "Friday"}}]'

CALL_EXAMPLES = _examples(
    (_FIND, _FOUND, "The dentist's appointment has been found.", "41"),
    (_FIND, _FOUND, "The appointment has been moved to Friday.", ""),
    (_MOVE, "Error: that hour is taken.", "The appointment has been moved to Friday.", ""),
    (_MOVE, "null", "The appointment has been moved to Friday.", "null"),
)
