"""Whatever stalls a run is named in the console, in `status` and in the metrics, and only while it lasts."""

import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect

import waystate
from fakes.model import FakeModel, completion
from harness.support import COMMAND, cli, cli_json, console, fetch, fits, metric, until
from samples.known_episode import known, store
from waystate.bus import storage
from waystate.bus.layout import JOURNAL
from waystate.local import stack
from waystate.local.stores import on_bus
from waystate.system import processes
from waystate.training.settings import Training
from waystate.training.store import Entry, TrainingStore, Version

pytestmark = pytest.mark.slow

ENDLESS = ["--env=rooms", "--agent=react", "--set=env_options.length=2", "--episodes=5000"]


class MortalModel:
    """A model server that can die, and come back on its port. Each of its answers takes a moment."""

    def __init__(self):
        self.server = None
        self.start()
        self.url = self.server.url

    def start(self):
        self.server = FakeModel(self.server.server_port if self.server else 0)
        self.server.answer = lambda _: time.sleep(0.1) or completion("leave")

    def die(self):
        self.server.shutdown()
        self.server.server_close()

    def await_calls(self):
        seen = len(self.server.bodies)
        until(lambda: len(self.server.bodies) > seen + 4)


@pytest.fixture
def mortal():
    yield (model := MortalModel())
    model.die()


def record_stack(cluster, home, **others):
    """As if `waystate up` had started these."""
    found = {
        name: stack.Process(
            pid=each.pid,
            started=psutil.Process(each.pid).create_time(),
            address=getattr(each, "address", cluster.url),
        )
        for name, each in {"nats": cluster.nats, **others}.items()
    }
    home.mkdir(exist_ok=True)
    stack.save(stack.Stack(server=cluster.url, processes=found))


def with_bus(cluster, work):
    with ThreadPoolExecutor() as apart:  # Playwright has this thread's event loop.
        apart.submit(on_bus, cluster.url, work).result()


def begin_training(cluster, name):
    async def begin(bus):
        training = Training.of({"model": {"name": "m"}, "agent": "react"})
        await (run_store := TrainingStore(bus, name)).begin(Entry(training=training, base="m"))
        await run_store.commit(Version(version=1, figures={"success": 0.25}, folder="f"))

    with_bus(cluster, begin)


async def fill_store(bus):
    while not (await storage.Store.read(bus)).is_full:
        await bus.js.publish("waystate.journal.ballast.0", bytes(100_000))


def test_on_the_bus_a_dead_model_server_and_a_rate_limit_are_named_until_they_end(page, cluster, mortal):
    store(known(), "0")
    _, realizer = cluster.serve("runner", "realizer", flags=[f"--base-url={mortal.url}"])
    run = cli("run", *ENDLESS, "--set=concurrency=2", "--server", cluster.url, "--detach").stdout.strip()
    banner = page.locator("#trouble")

    def waiting(cause):
        return metric(realizer, "waystate_model_calls_waiting", cause=cause)

    with console("--server", cluster.url) as url, page.context.new_page() as still:
        mortal.await_calls()
        page.goto(f"{url}/runs/{run}")
        still.goto(f"{url}/runs/{run}/spec")
        assert banner.inner_text() == "" and waiting("outage") == 0

        mortal.die()
        for each in (page, still):
            expect(each.locator("#trouble")).to_contain_text(f"server at {mortal.url} does not answer")
        assert waiting("outage") == 2
        assert f"run {run} has been waiting for" in cli("status", "--server", cluster.url).stdout
        shown = ["", "operators", "training", "runs/last", f"runs/{run}/analysis", f"episodes/{run}-0"]
        for path in (*shown, f"compare?run=0&run={run}", f"episodes/0-0?beside={run}-0"):
            assert "does not answer" in fetch(f"{url}/{path}")[1], path
        assert fetch(f"{url}/")[1].count(">stalled<") == 1
        assert "does not answer" not in fetch(f"{url}/runs/0")[1]
        fits(page)

        mortal.start()
        mortal.await_calls()
        for each in (page, still):
            expect(each.locator("#trouble p")).to_have_count(0)
        until(lambda: waiting("outage") == waiting("recovery") == 0)

        mortal.server.gate = lambda _: (429, {"error": {"message": "slow down"}}, {"Retry-After": 2})
        expect(still.locator("#trouble")).to_contain_text("is limiting the rate (HTTP 429)")
        assert (waiting("rate_limit"), waiting("outage")) == (2, 0)
        still.locator("#trouble").get_by_role("link", name=run).click()
        assert still.url == f"{url}/runs/{run}"


def test_a_model_server_that_hangs_is_named_before_its_calls_time_out_and_stops_no_clock(
    page, cluster, mortal, request
):
    def submit(*flags):
        flags = [*flags, "--set=model.timeout=40", "--server", cluster.url, "--detach"]
        return cli("run", *flags).stdout.strip()

    _, realizer = cluster.serve("runner", "realizer", flags=[f"--base-url={mortal.url}"])
    run, thawed = submit(*ENDLESS, "--set=concurrency=2"), threading.Event()
    request.addfinalizer(thawed.set)
    with console("--server", cluster.url) as url:
        mortal.await_calls()
        page.goto(f"{url}/runs/{run}")
        mortal.server.gate = lambda _: thawed.wait(120) and None
        limited = submit("--env=rooms", "--agent=react", "--episodes=1", "--set=operator_timeout=12")
        expect(page.locator("#trouble")).to_contain_text(f"{mortal.url} is slow or has hung")
        assert run in [stall["run"] for stall in cli_json("status", "--server", cluster.url)["stalls"]]
        (ended,) = until(lambda: cli_json("show", limited, "--server", cluster.url)["episodes"])
        assert ended["stop_reason"] == "operator_failure" and "12 s" in ended["detail"]
        until(lambda: metric(realizer, "waystate_model_calls_waiting", cause="silence") > 0)

        thawed.set()
        expect(page.locator("#trouble p")).to_have_count(0)
        until(lambda: metric(realizer, "waystate_model_calls_waiting", cause="silence") == 0)


def test_a_run_in_files_names_its_dead_model_server_too(page, mortal, home):
    command = [*COMMAND, "run", *ENDLESS, "--set=concurrency=2", f"--base-url={mortal.url}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=processes.python_environment(), **quiet) as player, console() as url:
        try:
            mortal.await_calls()
            page.goto(f"{url}/runs/last")
            mortal.die()
            expect(page.locator("#trouble")).to_contain_text(f"server at {mortal.url} does not answer")
            (stall,) = cli_json("status")["stalls"]
            assert stall["run"] == next((home / "runs").iterdir()).name and mortal.url in stall["reason"]
            mortal.start()
            expect(page.locator("#trouble p")).to_have_count(0)
        finally:
            player.kill()


def test_training_outlasts_a_bus_that_stops_and_starts_again_on_its_port(page, cluster, home):
    record_stack(cluster, home)
    begin_training(cluster, "trained")
    store(known(), "in_files")
    with console() as url, page.context.new_page() as listing:
        page.goto(f"{url}/training/trained")
        listing.goto(f"{url}/training")
        cluster.stop_nats()
        for each in (page, listing):
            expect(each.locator("#trouble")).to_contain_text(f"The bus at {cluster.url} has stopped")
            expect(each.locator("main .badge")).to_have_text("out of reach")
            fits(each)
        expect(page.locator("#updates")).to_contain_text("25%")
        assert fetch(f"{url}/runs/in_files")[0] == 200
        for path in ("training/unseen", "training/trained/updates/1", "runs/on_the_bus"):
            status, text, _ = fetch(f"{url}/{path}")
            assert status == 503 and "has stopped" in text and "there is no" not in text

        cluster.start_nats()
        for each in (page, listing):
            expect(each.locator("main .badge")).to_have_text("running")
            expect(each.locator("#trouble p")).to_have_count(0)


def test_a_service_that_has_ended_stalls_training_until_it_is_replaced(page, cluster, home):
    realizer, runner = cluster.serve("realizer", "runner")
    record_stack(cluster, home, realizer=realizer, runner=runner)
    begin_training(cluster, "trained")
    waystate.run(env="rooms", agent="random", episodes=3, server=cluster.url)
    with console() as url:
        page.goto(f"{url}/training/trained")
        expect(page.locator("h1 .badge")).to_have_text("running")
        realizer.kill()
        expect(page.locator("#trouble")).to_have_text("Expected, but not answering: realizer")
        expect(page.locator("h1 .badge")).to_have_text("stalled")
        assert "realizer has ended" in cli("status").stdout

        (again,) = cluster.serve("realizer")
        expect(page.locator("h1 .badge")).to_have_text("running")
        expect(page.locator("#trouble p")).to_have_count(0)
        said = cli("status").stdout
        assert "has ended" not in said and again.metrics in said and runner.metrics in said
        page.get_by_role("link", name="Operators").click()
        expect(page.get_by_role("row", name="runner 1 0 3 0")).to_contain_text(runner.metrics)

        cluster.stop_nats()
        assert "without nats, the runs and training runs on the bus stand still" in cli("status").stdout
        cluster.start_nats()
        assert (found := cli_json("status"))["server"] == cluster.url and "nats" not in found["dead"]


def test_a_run_that_finds_no_free_runner_and_a_full_store_are_named_until_they_end(
    page, cluster, monkeypatch, tmp_path
):
    def submit(*flags):
        return cli("run", "--agent=random", *flags, "--server", cluster.url, "--detach").stdout.strip()

    monkeypatch.setenv(storage.LIMIT_VARIABLE, "4 MiB")
    cluster.serve("realizer")
    cluster.serve("runner", flags=["--concurrency=1"])
    (gate := tmp_path / "gate").write_text("0")
    first = submit("--env=counter", f"--set=env_options.gate={gate}")
    second, banner = submit("--env=rooms"), page.locator("#trouble")
    with console("--server", cluster.url) as url:
        page.goto(url)
        expect(banner).to_have_text(
            re.compile(rf"^\s*Run {second} has been waiting for .*: every slot is busy")
        )
        expect(page.locator(f"#run-{second} .badge")).to_have_text("stalled")
        expect(page.locator(f"#run-{first} .badge")).to_have_text("running")
        gate.write_text("5")
        expect(banner.locator("p")).to_have_count(0)

        with_bus(cluster, fill_store)
        expect(banner).to_contain_text(re.compile(r"No run can go on: the store is 9\d% full"))
        fits(page)
        with_bus(cluster, lambda bus: bus.purge(JOURNAL, "waystate.journal.ballast.0"))
        expect(banner.locator("p")).to_have_count(0)


def test_an_error_page_shows_the_error_that_holds_now(page, home):
    with console() as url:
        page.goto(f"{url}/training/late")
        expect(page.locator("#error")).to_contain_text("there is no checkpoint")
        (home / "training/late/v1").mkdir(parents=True)
        expect(page.locator("#error")).to_contain_text("is damaged")
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
