"""Help for small models. It rests on rules of thumb and on English, so none of it is on unless it is chosen.

An aid decides only what is asked next, and whatever it decides goes into an event. None is used to read one.
"""

from waystate.spec import DEFAULT_MODEL


def is_default_model(name: str) -> bool:
    """Also as a folder, or under the name that another server gives it."""
    return DEFAULT_MODEL.rpartition("/")[2] in name.lower()
