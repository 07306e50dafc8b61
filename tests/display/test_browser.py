"""The console and the HTML report, in a real Chromium."""

import contextlib
import fcntl
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from playwright.sync_api import expect
from testing_screens import picture

import waystate
from fakes.model import completion
from harness.support import cli, console, fetch, fits
from samples.known_episode import OPEN, known, store
from samples.tool_tasks import calling, task_file
from waystate.journal.files import FileJournal
from waystate.local import stack
from waystate.spec.runs import RunEntry, TrainingPart
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import ACTION_KIND_CALLS, Realized
from waystate.v1.world_pb2 import Tool

pytestmark = pytest.mark.slow

HOSTILE = (
    '</pre><img src=x onerror="window.hit=1"><script>window.hit=1</script>"><b id=planted>{{ 7*7 }}\u202e'
)
ENDS_ON_THE_LEFT = """element => {
    const text = element.firstChild, at = offset => {
        const range = new Range();
        range.setStart(text, offset), range.setEnd(text, offset + 1);
        return range.getBoundingClientRect().x;
    };
    return at(text.length - 1) < at(0);
}"""


def refreshed(page):
    for _ in range(2):  # The second request shows that the answer to the first has been used.
        page.wait_for_event("request", lambda request: request.resource_type == "fetch")


@contextlib.contextmanager
def proxy(url, prefix):
    """Serves `url` under `prefix`, and tells it nothing of that."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            inside = self.path.startswith(f"{prefix}/")
            status, text, headers = fetch(url + self.path.removeprefix(prefix)) if inside else (404, "", {})
            self.send_response(status)
            for name in ("Content-Type", "Content-Security-Policy"):
                self.send_header(name, headers.get(name, ""))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{prefix}/"
        server.shutdown()


def test_from_a_run_to_a_failed_episode_to_its_first_failed_predicate(page):
    store(known(reply="Not so"), "20260101_000000_aaaaaa")
    waystate.run(agent="expert")
    with console() as url:
        page.goto(url)
        page.get_by_label("agent").select_option("sdp")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        page.get_by_role("link", name="20260101_000000_aaaaaa").click()
        page.get_by_role("link", name="lost", exact=True).click()
        expect(page.locator("tbody tr")).to_contain_text(OPEN)
        page.get_by_role("link", name="episode 0").click()

        step = page.locator("#step-4")
        expect(step).not_to_be_in_viewport()
        expect(page.locator("#first-failure")).to_have_text(OPEN)
        page.locator("#first-failure").click()
        expect(step).to_be_in_viewport()
        for words in ("push door", "failed attempt 2 of 2", "true, by gold", "spent its attempts", "replan"):
            expect(step).to_contain_text(words)
        expect(page.locator("#step-2")).to_contain_text("cascade")
        step.get_by_text("replanner").click()
        expect(step.locator(".reply")).to_have_text("Not so")
        fits(page)


def test_images_show_in_the_console_and_in_a_report(page, tmp_path):
    (tmp_path / "task.png").write_bytes(picture(9, 900))
    steps = [calling(look={"number": 0})] * 2
    data = task_file(tmp_path, {"image": "task.png", "side": 40, "answer": "a", "expert": [*steps, "b"]})
    run = waystate.run(env="screens", data=data, agent="expert")
    assert cli("report", run.run, "--html", tmp_path / "report.html").returncode == 0
    with console() as url:
        for address in (f"{url}/episodes/{run.episodes[0].id}", (tmp_path / "report.html").as_uri()):
            page.goto(address)
            expect(page.locator(".pictures img")).to_have_count(3)
            for image, side in zip(page.locator(".pictures img").all(), (900, 40, 40), strict=True):
                image.scroll_into_view_if_needed()
                expect(image).to_have_js_property("naturalWidth", side)
            fits(page)


def test_the_console_serves_no_svg_that_a_journal_calls_an_image():
    events = known()
    events[1].reset.task.images.add(media_type="image/svg+xml", data=b"<svg/>", sha256="a" * 64)
    store(events, "20260101_000000_aaaaaa")
    with console() as url:
        status, text, _ = fetch(address := f"{url}/episodes/20260101_000000_aaaaaa-0")
        assert status == 200 and "<img" not in text
        assert fetch(f"{address}/images/{'a' * 64}")[0] == 404


def test_a_reader_keeps_their_place_in_an_episode_that_grows_on_the_bus(page, cluster, model, tmp_path):
    cluster.serve("runner", "realizer", "prober", flags=[f"--base-url={model.url}"])
    model.answer = lambda _: completion("count: some")
    (gate := tmp_path / "gate").write_text("88")
    (prompt := tmp_path / "read.jinja").write_text("A long prompt.\n" * 100)
    settings = {
        "env_options.gate": gate,
        "env_options.length": 104,
        "beliefs": "text",
        "prober.prompts.read": prompt,
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    with console("--server", cluster.url) as url:
        page.goto(url)
        run = cli(
            "run", "--env=gated", "--agent=random", *flags, "--server", cluster.url, "--detach"
        ).stdout.strip()
        page.get_by_role("link", name=run).click()
        page.get_by_role("link", name="episode 0").click()
        expect(page.locator("#step-89")).to_contain_text("intends")
        page.locator("#step-88").get_by_text("prober").click()
        asked = page.locator("#step-88 pre[data-role=user]").last
        asked.evaluate("prompt => prompt.scrollTop = 300")
        place = asked.bounding_box()

        page.get_by_role("button", name="Pause").click()
        expect(page.locator("header output")).to_have_text("paused")
        gate.write_text("102")
        page.get_by_role("button", name="Go on").click()
        expect(page.get_by_role("link", name="101 to 102")).to_have_count(2)
        expect(page.locator("header output")).to_have_text("● live")
        gate.write_text("104")
        expect(page.locator("h1")).to_contain_text("won")
        expect(page.locator("header output")).to_be_empty()
        assert asked.evaluate("prompt => prompt.scrollTop") == 300
        assert asked.bounding_box() == pytest.approx(place, abs=1)


def test_a_list_that_changes_keeps_focus_unsent_filters_ticks_and_clicks(page):
    for number in range(26):
        store(known(), f"0{number:02}")
    with console() as url:
        page.goto(url)
        page.get_by_label("compare 025").check()
        page.get_by_label("agent").select_option("sdp")
        page.get_by_label("words").fill("unsent")
        store(known(), "100")
        expect(page.get_by_role("link", name="100")).to_be_visible()
        expect(page.get_by_label("words")).to_be_focused()
        expect(page.get_by_label("words")).to_have_value("unsent")
        expect(page.get_by_label("agent")).to_have_value("sdp")
        fits(page)

        page.get_by_role("link", name="Older runs").last.hover()
        page.mouse.down()
        store(known(), "101")
        refreshed(page)
        page.mouse.up()
        page.get_by_label("compare 000").check()
        page.get_by_role("button", name="Compare two").click()
        expect(page.locator("main > .pages .id")).to_have_text(["000", "025"])
        fits(page)


def test_it_finds_a_stack_that_starts_later_shows_its_operators_and_outlasts_an_outage(page, cluster, home):
    cluster.serve("validator")

    def record_stack():
        nats = stack.Process(pid=cluster.nats.pid, started=psutil.Process(cluster.nats.pid).create_time())
        home.mkdir(exist_ok=True)
        stack._state_file().write_text(
            stack.Stack(server=cluster.url, processes={"nats": nats}).model_dump_json()
        )

    with console() as url:
        page.goto(url)
        expect(page.locator("main")).to_contain_text(f"no runs in {home}")
        page.get_by_role("link", name="Operators").click()
        expect(page.locator("main")).to_contain_text("only on a bus")
        record_stack()
        expect(page.get_by_role("row", name="validator default 100% 1")).to_be_visible()
        fits(page)

    with console("--server", cluster.url) as url, page.context.new_page() as latecomer:
        page.goto(f"{url}/operators")
        cluster.stop_nats()
        expect(page.get_by_role("alert")).to_contain_text("has not answered")
        expect(page.locator("header output")).to_have_text("trying again")
        assert latecomer.goto(f"{url}/operators").status == 503
        cluster.start_nats()
        for each in (page, latecomer):
            expect(each.locator("header output")).to_have_text("● live")
            expect(each.locator("h1")).to_have_text("Operators")
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")


def test_behind_a_proxy_a_loss_leads_to_its_curve_and_to_a_fork_beside_it(page):
    run = waystate.run(env="rooms", agent="random", env_options={"length": 102})
    lost = waystate.fork(run.run, 101, action="stay").episodes[0].id
    waystate.blame(lost)
    other = waystate.fork(lost, 0, seed=1).episodes[0].id
    failed = []
    page.on("response", lambda response: response.ok or failed.append(response.url))
    with console() as inner, proxy(inner, "/team/console") as url:
        page.goto(url)
        page.get_by_role("link", name=lost.partition("-")[0]).click()
        page.get_by_role("link", name="Blame").click()
        fits(page)
        page.get_by_role("link", name="episode 0").click()
        expect(page.locator("#blame")).to_contain_text("fell at step 102")
        expect(page.get_by_role("img", name="the chance of success")).to_be_visible()
        expect(page.locator("#step-1")).to_contain_text("kept")
        fits(page)
        page.get_by_role("link", name="See that fork beside").click()
        for side, action in (("parent", "stay"), ("fork", "leave")):
            expect(page.locator(f"#side-{side} .number")).to_have_text(["101", "102"])
            expect(page.locator(f"#side-{side} h3 code").last).to_have_text(action)
            expect(page.locator(f"#side-{side} h2")).to_contain_text("You are out.")
        fits(page)
        page.goto(f"{url}episodes/{lost}?beside={other}")
        for pager, numbers in (("101 to 102", 2), ("0 to 100", 101)):
            page.get_by_role("link", name=pager).first.click()
            expect(page.locator(".number")).to_have_count(2 * numbers)
    assert not failed


def test_a_training_page_follows_its_run_to_the_last_evaluation_and_leads_to_episodes(page, home):
    checkpoints, files = Checkpoints(home / "training/0"), FileJournal()
    state = Checkpoint(training=Training.of({"train": {"updates": 3, "tasks": 2}}), version=3)
    for update in (1, 2, 3):
        figures = {"success": 0.5, "episodes": 2, "first_episode": 2 * update - 2, "tokens": 4e6 * update}
        state.note(update, figures | {"mean_absolute_advantage": 0})  # As an older record has them.
    checkpoints.commit(state, lambda _: None)
    rollouts, held_out = (waystate.run(env="levers", agent="random", episodes=6).run for _ in range(2))
    files.save(rollouts, RunEntry(part_of=TrainingPart(training="0", version=0)))
    files.save(held_out, RunEntry(part_of=TrainingPart(training="0", version=3, held_out=True)))
    with console() as url:
        with (files.folder(rollouts) / "lock").open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            page.goto(f"{url}/training")
            fits(page)
            page.get_by_role("link", name="0", exact=True).click()
            expect(page.locator("h1 .badge")).to_have_text("running")
            expect(page.locator("main")).to_contain_text("Learning has stopped")
            state.note(3, {"held_out/success": 0.75, "held_out/episodes": 160})
            checkpoints.amend(state)
        expect(page.locator("h1 .badge")).to_have_text("finished")
        expect(page.locator(".tiles")).to_contain_text("(68% to 81%, n = 160)")
        expect(page.get_by_role("img", name="tokens")).to_contain_text("10M")
        fits(page)
        page.get_by_role("link", name="update 2").click()
        expect(page.locator(".tree a")).to_have_text(["episode 2", "episode 3"])
        page.get_by_role("link", name="0", exact=True).click()
        page.get_by_role("link", name="update 3").first.click()
        expect(page.locator("main")).to_contain_text("The evaluation at update 3")


def test_tool_calls_thoughts_and_awkward_text_are_readable(page):
    events = known("One.\r\nTwo.")
    events[1].reset.task.goal = "Find it. " * 270
    events[1].reset.observation.tools.append(tool := Tool(name="find", description="Look it up."))
    realized = next(event for event in events if event.HasField("realized"))
    acted = next(event.acted for event in events if event.HasField("acted"))
    calls = [ToolCall(id=f"c{n}", name="find", arguments=json.dumps({"id": n})) for n in (1, 2)]
    realized.realized.CopyFrom(
        Realized(kind=ACTION_KIND_CALLS, calls=calls, thought="I should look.", actions_cut=7)
    )
    acted.action, acted.kind = "", ACTION_KIND_CALLS
    acted.calls.extend(calls)
    realized.origin.calls[0].tools.append(tool)
    realized.origin.calls[0].tool_calls.append(ToolCall(name="find", arguments='{"id": 1}'))
    acted.observation.results.extend(["שלום עולם!", "none"])
    acted.observation.facts.add(field="x" * 87, value="in sight")
    name = store(events)
    for words in ("find(id=1)", "find(id=2)", "thought: I should look.", "no room for 7", '→ find {"id": 1}'):
        assert words in waystate.show(name, calls=True)
    with console() as url:
        page.goto(f"{url}/episodes/{name}")
        step = page.locator("#step-1")
        expect(step.locator(".use code")).to_have_text(["find(id=1)", "find(id=2)"])
        expect(step).to_contain_text("I should look.")
        expect(step).to_contain_text("no room for 7")
        step.get_by_text("realizer").click()
        expect(step.locator(".reply").first).to_contain_text('→ find {"id": 1}')
        assert (
            "\\r" not in page.locator("main").inner_text()
            and page.locator("h1").bounding_box()["height"] < 100
        )
        assert step.locator(".observation").first.evaluate(ENDS_ON_THE_LEFT)
        value, card = (
            page.locator("#beliefs").get_by_text("in sight").bounding_box(),
            page.locator("#beliefs").bounding_box(),
        )
        assert value["x"] + value["width"] < card["x"] + card["width"]
        fits(page)


def test_markup_from_an_environment_or_a_model_is_inert(browser, tmp_path):
    events = known(HOSTILE, reply=HOSTILE)
    events[1].reset.task.goal = events[1].reset.task.name = HOSTILE
    for event in events:
        if event.HasField("acted"):
            event.acted.action = HOSTILE
            event.acted.observation.facts.add(field=HOSTILE, value=HOSTILE)
        if event.HasField("proposed"):
            event.proposed.targets[2] = HOSTILE
    store(events, "one"), store(events, "two")
    assert cli("report", "one", "--html", tmp_path / "report.html").returncode == 0
    paths = ["runs/one", "runs/one/analysis", "compare?run=one&run=two", "episodes/one-0?beside=two-0"]
    # With the policy that forbids scripts switched off, so that escaping alone is what is tested.
    with console() as url, browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        for address in [
            (tmp_path / "report.html").as_uri(),
            *(f"{url}/{path}" for path in paths),
            f"{url}/episodes/one-0",
        ]:
            page.goto(address)
            if address.endswith("one-0"):
                page.locator("#step-1").get_by_text("realizer").click()
                expect(page.locator("#step-1 .reply")).to_have_text(HOSTILE.replace("\u202e", r"\u202e"))
                expect(page.locator("#step-1 .observation")).to_have_text(
                    HOSTILE.replace("\u202e", r"\u202e")
                )
            expect(page.locator("main")).to_contain_text("<img src=x onerror=")
            assert page.locator("main img, main script, #planted").count() == 0
            assert not page.evaluate("window.hit") and "\u202e" not in page.content()


def test_a_report_is_one_file_with_plots_and_two_runs_stand_side_by_side(page, tmp_path):
    store(known(), "20260101_000000_aaaaaa")
    runs = [waystate.run(agent=agent, episodes=4, horizon=8).run for agent in ("random", "expert")]
    assert cli("report", *runs, "20260101_000000_aaaaaa", "--html", tmp_path / "report.html").returncode == 0
    asked = []
    page.on("request", asked.append)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_role("img", name="actions, by the predicates")).to_be_visible()
    assert len(asked) == 1 and page.locator("svg.interval").count() == 3
    with console() as url:
        page.goto(url)
        for run in runs:
            page.get_by_label(f"compare {run}").check()
        page.get_by_role("button", name="Compare two").click()
        page.locator("#tasks a").first.click()
        expect(page.locator("h2 .badge")).to_have_text(["lost", "won"])
