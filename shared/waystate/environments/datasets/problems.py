"""Saying what is wrong with a record of a data file, and where it is."""

from collections.abc import Sized

from waystate.errors import BadInput, one_line

OR_DOWNLOAD = ", or download the file again"


def broken(place: str, problem: str) -> BadInput:
    return BadInput(f"{place}: {one_line(problem, 200)}; correct it{OR_DOWNLOAD}")


def ragged(place: str, cells: Sized, columns: Sized) -> BadInput:
    return broken(place, f"the row has {len(cells)} cells for {len(columns)} columns")
