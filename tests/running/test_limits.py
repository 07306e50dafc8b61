"""What stops an episode or a run, and what does not."""

import time

import pytest

import waystate
from harness.support import cli
from waystate.environments.hosting import session
from waystate.methods import beliefs
from waystate.operators.dispatch import Dispatcher
from waystate.system import pauses

DICE = {f"{role}.implementation": "dice" for role in ("proposer", "realizer", "validator", "replanner")}


@pytest.fixture
def stuck(tmp_path):
    def rooms(numbers):
        (tmp_path / "broken").write_text(" ".join(map(str, numbers)))
        return {
            "env": "rooms",
            "agent": "random",
            "concurrency": 1,
            "env_options.broken": str(tmp_path / "broken"),
        }

    return rooms


def test_a_run_stops_past_its_share_of_errors_which_a_resume_counts_anew(stuck, server):
    run = waystate.run(stuck([1, 3, 5, 20]), episodes=40, limits={"errors": 0.05}, server=server)
    assert len(run.episodes) == 6 and "3 of 6 episodes failed" in run.stopped and "stuck" in run.stopped
    stuck([5, 20])
    run = waystate.resume(server=server)
    assert (run.stopped, run.left_out) == ("", 2)


@pytest.mark.parametrize(
    ("broken", "played"), [(range(200), 21), (range(1, 200), 42), (range(0, 200, 5), 200)]
)
def test_by_default_a_fifth_may_fail_unless_the_first_all_do(stuck, broken, played):
    assert len(waystate.run(stuck(broken), episodes=200).episodes) == played


def test_an_operator_that_fails_on_one_call_costs_one_episode(monkeypatch):
    call = Dispatcher.call

    async def picky(self, request, spec):
        if request.call.id.partition("/")[0].endswith("-1"):
            raise waystate.WaystateError("the validator failed: KeyError")
        return await call(self, request, spec)

    monkeypatch.setattr(Dispatcher, "call", picky)
    run = waystate.run(DICE, env="clock", horizon=2, episodes=3, concurrency=1)
    assert [e.stop_reason == "operator_failure" for e in run.episodes] == [False, True, False]


def test_an_operator_that_lets_no_episode_be_scored_is_an_error():
    with pytest.raises(waystate.WaystateError, match="BrokenValidator failed"):
        waystate.run(DICE | {"validator.implementation": "broken"}, env="clock", episodes=2)


@pytest.mark.parametrize(("module", "name"), [(beliefs, "_learn"), (session, "score")])
def test_a_bug_of_ours_is_not_blamed_on_the_environment(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_: {}["ours"])
    (episode,) = waystate.run(agent="expert").episodes
    assert (episode.stop_reason, episode.success) == ("internal_error", None)
    assert "waystate itself failed" in episode.detail and "KeyError" in episode.detail


def test_an_episode_that_uses_its_tokens_is_lost_after_the_action_that_it_paid_for(doorman):
    (episode,) = waystate.run(doorman.spec, limits={"episode_tokens": 13}).episodes
    assert (episode.stop_reason, episode.success, episode.steps) == ("token_limit", False, 2)
    assert waystate.run(doorman.spec, limits={"episode_tokens": 25}).success_rate == 1


def test_an_episode_that_runs_out_of_time_is_not_scored_and_a_pause_does_not_count(monkeypatch):
    spec = DICE | {"env": "clock", "horizon": 1, "limits.episode_seconds": 0.3}
    (episode,) = waystate.run(spec | {"validator.implementation": "stuck"}).episodes
    assert (episode.stop_reason, episode.success) == ("time_limit", None)
    call, naps = Dispatcher.call, [0.6]

    async def waits(self, request, spec):
        (pause := pauses.Pause()).set("a rate limit")
        time.sleep(naps.pop() if naps else 0)
        response = await call(self, request, spec)
        pause.end()
        return response

    monkeypatch.setattr(Dispatcher, "call", waits)
    assert waystate.run(spec).left_out == 0


def test_a_run_stops_at_its_tokens_and_goes_on_once_they_are_raised(doorman, server):
    run = waystate.run(doorman.spec, episodes=6, limits={"run_tokens": 100}, server=server)
    assert (len(run.scored), run.stopped) == (3, "it has used 108 tokens, and limits.run_tokens is 100")
    with pytest.raises(waystate.BadInput, match=r"limits\.run_tokens is 100; raise"):
        waystate.resume(server=server)
    assert len(waystate.resume(limits={"run_tokens": 140}, server=server).scored) == 4
    run = waystate.resume(limits={"run_tokens": 200}, server=server)
    assert (run.left_out, run.stopped, set(doorman.paid.values())) == (0, "", {1})


@pytest.mark.slow
def test_a_run_stops_when_its_time_is_up_and_says_how_to_go_on(doorman, server):
    doorman.hold_at(0, 1)
    where = ["--server", server] if server else []
    stopped = cli("run", *doorman.flags, "--episodes=3", "--set=limits.run_seconds=2", *where)
    assert stopped.returncode == 1 and "the 2 s of limits.run_seconds" in stopped.stderr
    assert "waystate run --resume" in stopped.stderr
    assert waystate.resume(limits={"run_seconds": None}, server=server).left_out == 0


def test_a_limit_on_cost_needs_a_price(doorman):
    with pytest.raises(waystate.BadInput, match="needs the price"):
        waystate.run(doorman.spec, episodes=5, limits={"run_cost": 1})
    assert doorman.paid.total() <= 1


def test_a_limit_on_cost_ends_an_episode_or_stops_the_run(doorman):
    priced = doorman.spec | {"model.price": {"input": 100_000, "output": 0}}  # A call costs 1.
    (episode,) = waystate.run(priced, limits={"episode_cost": 1.5}).episodes
    assert (episode.stop_reason, episode.success, episode.cost) == ("cost_limit", False, 2)
    run = waystate.run(priced, episodes=4, limits={"run_cost": 5})
    assert (len(run.scored), run.stopped) == (2, "it has cost 6, and limits.run_cost is 5")
    assert waystate.resume(limits={"run_cost": 20}).cost == 12
