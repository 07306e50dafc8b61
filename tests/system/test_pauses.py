"""Deadlines whose clocks stop while work waits for a model server."""

import asyncio

import pytest

from waystate.system import pauses


async def wait(seconds, reason="busy"):
    pause = pauses.Pause()
    pause.set(reason)
    await asyncio.sleep(seconds)
    pause.end()


async def test_a_pause_in_a_child_task_stops_every_enclosing_deadline_and_then_lets_it_run_on():
    survived = False
    with pytest.raises(TimeoutError), pauses.deadline(0.2), pauses.deadline(0.3):
        await asyncio.gather(wait(0.1), wait(0.5))
        survived = True
        await asyncio.sleep(5)
    assert survived


async def test_a_delay_stops_no_clock_and_is_told_only_to_those_who_ask():
    paused, held_up = [], []
    with (
        pytest.raises(TimeoutError),
        pauses.watched(paused.append),
        pauses.watched(held_up.append, delays=True),
        pauses.deadline(0.05),
    ):
        pauses.Delay().set("slow")
        await asyncio.sleep(30)
    assert (paused, held_up) == ([], ["slow"])


async def test_a_watcher_hears_the_newest_reason_that_holds_and_the_end_of_the_last_pause():
    heard = []
    with pauses.watched(heard.append):
        (first := pauses.Pause()).set("busy")
        await wait(0)
        await wait(0, "down")
        first.end()
        with pauses.deadline(1, alone=True):
            await wait(0, "a shadow's")
    await wait(0, "outside")
    assert heard == ["busy", "down", "busy", ""]


async def test_a_far_deadline_ends_work_that_lasts_and_none_that_has_ended():
    with pauses.deadline(1.05):
        pass
    began = (clock := asyncio.get_running_loop().time)()
    with pytest.raises(TimeoutError), pauses.deadline(1.2):
        await asyncio.sleep(60)
    assert clock() - began >= 1.19


async def test_a_far_deadline_stands_still_in_a_pause_that_begins_before_it_has_a_timer():
    with pauses.deadline(1.1):
        await wait(1.3)


async def test_a_cancellation_from_outside_stays_one_even_as_the_deadline_passes():
    async def work():
        with pauses.deadline(0):
            try:
                await asyncio.sleep(60)
            finally:
                task.cancel()

    task = asyncio.create_task(work())
    await asyncio.wait([task])
    assert task.cancelled()
