"""Pauses that last, as another process learns of them."""

import os

from harness.support import eventually
from waystate.display import fleet
from waystate.display.status import gather
from waystate.journal.files import FileJournal
from waystate.spec.runs import RunEntry, TrainingPart
from waystate.system import pauses, stalls


def test_a_pause_that_has_only_begun_is_no_stall():
    with (watch := stalls.Stalls()).watching("run"):
        pauses.Pause().set("busy")
        assert watch.current() == []


async def test_a_stalled_part_of_training_is_told_once_and_not_after_its_process_has_died(home):
    files = FileJournal()
    async with stalls.noted(training="taught"), files.holding("part"):
        files.save("part", RunEntry(part_of=TrainingPart(training="taught", version=0)))
        pauses.Pause().set("it is down")
        await eventually(lambda: len(stalls.in_files()) == 2)
        (line,) = fleet.stalls(await gather(None))
        assert line.startswith("run part of training run taught has") and line.endswith(": it is down")
        for note in (home / "stalls").iterdir():
            os.utime(note, (0, 0))
        assert stalls.in_files() == []
    assert not list((home / "stalls").iterdir())
