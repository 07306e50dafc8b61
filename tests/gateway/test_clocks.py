"""Only an own agent's own time counts against `limits.episode_seconds`, and all of that does."""

import time

import pytest
from testing_tally import counting

from fakes.model import arbitrary, calling
from harness.support import journal_of, of_kind
from waystate.gateway.hosting import Gateway
from waystate.journal.attempts import Spent
from waystate.running.limits import EpisodeLimits
from waystate.spec import Spec

LIMITED = {"limits": {"episode_seconds": 100}}


@pytest.fixture
def skip(monkeypatch):
    """Moves the clock of the limits on."""

    class Clock:
        ahead = 0

        def monotonic(self):
            return time.monotonic() + self.ahead

        time = staticmethod(time.time)

    monkeypatch.setattr("waystate.running.limits.time", clock := Clock())
    return lambda seconds: setattr(clock, "ahead", clock.ahead + seconds)


def test_a_call_that_begins_while_another_is_paused_has_the_time_that_was_left(skip):
    limits = EpisodeLimits(Spec.of({"env": "tally", **LIMITED}), Spent(), [])
    limits.paused("the server limits the rate")
    skip(200)
    assert limits.seconds_left > 0


def test_the_wait_for_a_gateway_does_not_count(play, skip, monkeypatch):
    async def full(*given, run=Gateway.run):
        skip(200)
        return await run(*given)

    monkeypatch.setattr(Gateway, "run", full)
    assert play("loop", 1, **LIMITED).episodes[0].stop_reason == "environment_done"


def test_the_loss_of_a_gateway_does_not_count(play, model, skip, monkeypatch):
    async def lost(self, request, answer, run=Gateway.run):
        async def until_a_tool(asked):
            if hasattr(asked, "tool_call"):
                raise ConnectionError
            return await answer(asked)

        with pytest.raises(ConnectionError):
            await run(self, request, until_a_tool)
        skip(200)
        return await run(self, request, answer)

    monkeypatch.setattr(Gateway, "run", lost)
    (episode,) = play("loop", 1, agent_options={"replay": "exact"}, **LIMITED).episodes
    assert (episode.stop_reason, len(model.bodies)) == ("environment_done", 2)


def test_the_time_of_whoever_watches_does_not_count(play, model, skip):
    model.answer = lambda body: counting(body) if "Be exact." in str(body) else skip(200) or arbitrary(body)
    assert play("loop", 2, sdp={"mode": "watch"}, **LIMITED).episodes[0].stop_reason == "environment_done"


def test_no_tool_is_called_once_the_time_is_up(play, model, skip, monkeypatch):
    async def slow(self, request, answer, run=Gateway.run):
        async def slowly(asked):
            response = await answer(asked)
            skip(60 * hasattr(asked, "tool_call"))
            return response

        return await run(self, request, slowly)

    monkeypatch.setattr(Gateway, "run", slow)
    model.answer = lambda body: calling(*[("add", {"n": 1})] * 9)
    run = play("loop", 9, **LIMITED)
    assert (run.episodes[0].stop_reason, len(of_kind(journal_of(run), "acted"))) == ("time_limit", 2)
