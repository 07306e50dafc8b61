"""Tables, before they are drawn."""

from waystate.display.sheets import Sheet


def test_a_column_is_of_words_or_of_figures_as_a_whole():
    rows = [
        ("Paris", "+1.5 (0.2 to 2.8)", "$0.02", "", 3),
        ("42", "-0.5 (-2.0 to 1.0)", "unpriced", "", 12),
        ("It is in Lyon.", "", "$1.20", "3 rows were expected, and the query gave 5 in another order", 0),
    ]
    assert Sheet(("answer", "change", "cost", "explanation", "n"), rows).worded == {0, 3}
