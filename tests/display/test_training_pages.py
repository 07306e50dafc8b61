"""The console's pages of a training run and of its updates."""

import asyncio
import contextlib
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from harness.support import cli, console, fetch, fits
from waystate.environments.hosting.hosts import Hosts
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.spec.runs import RunEntry, TrainingPart
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training
from waystate.training.tasks import Tasks
from waystate.v1.operators_pb2 import Policy
from waystate_coordinator.local import LocalStage
from waystate_coordinator.rollouts import Rollouts

pytestmark = pytest.mark.slow


def training(model, **train):
    settings = {"strategies": 1, "rollouts": 2, "updates": 60, "shuffle": True} | train
    return Training.of(
        {
            "env": "rooms",
            "agent": "react",
            "model": {"name": "fake", "base_url": model.url},
            "train": settings,
        }
    )


def rolled_out(settings, updates):
    """The episodes of each update, as the coordinator plays them in one run."""

    async def play():
        part, played = TrainingPart(training="0", version=updates[0] - 1), {}
        async with contextlib.aclosing(ModelClient()) as models, contextlib.aclosing(Hosts()) as hosts:
            stage = LocalStage(Dispatcher(models), hosts)
            async with stage.run(RunEntry(part_of=part)) as run:
                rollouts = Rollouts(settings, Tasks(settings, 12, 12), "fake", stage, run)
                for update in updates:
                    played[update] = (await rollouts.batch(update - 1, Policy(model="fake"))).episodes
        return played

    with ThreadPoolExecutor() as apart:  # Playwright has this thread's event loop.
        return apart.submit(asyncio.run, play()).result()


def checkpointed(home, settings, version, **figures):
    state = Checkpoint(training=settings, version=version)
    for update in range(1, version + 1):
        state.note(update, {"success": 0.5, "episodes": 4} | figures)
    Checkpoints(home / "training/0").commit(state, lambda _: None)


def linked(page):
    links = page.locator(".tree").get_by_role("link", name="episode").all()
    return sorted(link.get_attribute("href").rpartition("/")[2] for link in links)


def test_an_update_opens_its_own_episodes_through_shuffles_and_a_resume(page, model, home):
    played = rolled_out(training(model, tasks=2), [1, 2, 3])
    played |= rolled_out(resumed := training(model, tasks=3), [3, 4])  # The first run never made update 3.
    checkpointed(home, resumed, 3)
    run, _, index = played[2][0].id.rpartition("-")
    (home / "runs" / run / "summary.jsonl").unlink()
    (home / "runs" / run / f"{int(index) + 1}.pb").unlink()
    played[2] = [episode for episode in played[2] if episode.index != int(index) + 1]
    with console() as url:
        for update in (1, 2, 3):
            page.goto(f"{url}/training/0")
            page.locator("#updates").get_by_role("link", name=f"update {update}").click()
            expect(page.locator("h1")).to_have_text(f"Update {update}")
            assert linked(page) == sorted(episode.id for episode in played[update])
            assert page.locator(".groups h2").count() == len({episode.seed for episode in played[update]})
        page.get_by_role("link", name="Update 4").click()
        expect(page.locator("h1")).to_have_text("Update 4 not made yet")
        assert linked(page) == sorted(episode.id for episode in played[4])
        assert [fetch(f"{url}/training/0/updates/{each}")[0] for each in (0, 60, "x")] == [404, 404, 400]


def test_both_tables_have_pages_and_the_advised_resume_finds_the_run(page, model, tmp_path, monkeypatch):
    monkeypatch.setenv("WAYSTATE_HOME", str(home := tmp_path / "a home's name"))
    checkpointed(home, training(model), 30, **{"held_out/success": 0.5, "held_out/episodes": 4})
    with console() as url:
        page.goto(f"{url}/training/0")
        page.get_by_role("link", name="Earlier evaluations").click()
        expect(page.locator("#held-out tbody tr")).to_have_count(5)
        expect(page.locator("#updates tbody tr")).to_have_count(25)
        page.get_by_role("link", name="Earlier updates").click()
        expect(page.locator("tbody tr")).to_have_count(10)
        fits(page)
        program, *arguments = shlex.split(page.locator("#resume code").inner_text())
    # Only a command that has read the checkpoint can know which weights it has.
    refused = cli(*arguments, "--set=train.learner.weights=full")
    assert program == "waystate" and "this run trains lora weights" in refused.stderr
