"""Comparing texts by their words."""

import re


def gist(text: str) -> str:
    """`text` without case, spacing or punctuation, for telling whether two predicates are the same."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def names_it(text: str, name: str) -> bool:
    """Whether `name` stands in `text` as whole words: "red key" is not in "the sacred keyhole"."""
    return f" {gist(name)} " in f" {gist(text)} "
