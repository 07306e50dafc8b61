"""The validator's worked examples, and where the default model puts the line between yes and no."""

THRESHOLD = 2.3
"""From tests/benchmarks/validators.py."""
CALL_THRESHOLD = -3.5
"""For the result of a tool call. It lies below all the true claims in a sample of 44 from BFCL's tuning tasks
and our desk, since an agent that is wrongly told no makes calls that nobody asked for."""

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

_FIND = 'find_visit(text="dentist")', '{"id": 41, "title": "Dentist", "day": "Monday"}'
_MOVE = 'move_visit(id=41, day="Friday")'
_FORECAST = 'get_forecast(place="Ombe")', '{"temp": 14.5, "wind": 3.2, "rain_mm": 0}'
_NOTE = 'write_note(title="Vet", text="Bring the lead")'

CALL_EXAMPLES = _examples(
    (*_FIND, "The day of the dentist's appointment is known.", "Monday"),
    (*_FIND, "The appointment has been moved to Friday.", ""),
    (_MOVE, "Error: that hour is taken.", "The appointment has been moved to Friday.", ""),
    (_MOVE, "null", "The appointment has been moved to Friday.", "null"),
    ('get_clinic_id(name="Paws")', '{"id": 7}', "The opening hours of Paws are known.", ""),
    ('book_visit(title="Vet")', '{"id": 42, "state": "queued"}', "A visit to the vet has been booked.", "42"),
    (*_FORECAST, "The current temperature in Ombe is known.", "14.5"),
    (_NOTE, "null", "The note 'Vet' says 'Bring the lead'.", "null"),
    (*_FORECAST, "The forecast has been sent to Edda.", ""),
)
