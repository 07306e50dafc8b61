"""The console over HTTP. tests/display/test_browser.py has what needs a browser."""

import base64
import html
import re
import shutil
from pathlib import Path
from urllib.parse import quote, urljoin

import pytest

import waystate
from fakes.model import completion
from harness.support import cli, console, fetch, until
from samples.known_episode import known, store
from waystate.bus.connection import connect
from waystate.display.html import charts
from waystate.journal import new_record
from waystate.journal.files import delimited
from waystate.training.settings import Training
from waystate.training.store import Entry, TrainingStore, Version

TOKEN = "a-token-of-enough-length"
DICE = {f"{role}.implementation": "dice" for role in ("proposer", "realizer", "validator")}


def links(url, pattern):
    """Those that fit, as paths from the console's root."""
    status, text, _ = fetch(url := url if url.count("/") > 3 else f"{url}/")
    assert status == 200, text
    found = [html.unescape(link) for link in re.findall('href="([^"#]+)', text)]
    assert not any(link.startswith("/") for link in found)
    paths = (re.sub(r"^http://[^/]+/\w+/?", "/", urljoin(url, link)) for link in found)
    return [path for path in paths if re.fullmatch(pattern, path)]


def test_every_link_from_the_front_page_leads_somewhere(home):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", home, symlinks=True)
    store(known()[:8], "running")
    (home / "runs/running/1.pb").write_bytes(delimited([new_record((), 1)]))
    with console() as url:
        seen, left = set(), ["/"]
        while left:
            seen.add(path := left.pop())
            left += set(links(url + path, ".*")) - seen - set(left)
        assert {path.split("/")[1].partition("?")[0] for path in seen} >= {
            "runs",
            "episodes",
            "training",
            "operators",
        }
        text = "".join(fetch(url + path)[1] for path in seen if re.fullmatch(r"/episodes/[\w-]+", path))
        for words in (
            "strategy",
            "probe <code>",
            "revoked:",
            "flagged by the judge",
            "replan",
            "intends",
            "about to begin",
        ):
            assert words in text


def test_it_only_reads_and_explains_what_it_lacks(home):
    store(known())
    (home / "runs/newer").mkdir()
    (home / "runs/newer/0.pb").write_bytes(b"\x02\x08\x63")
    with console() as url:
        status, text, headers = fetch(f"{url}/")
        assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
        assert "/runs/run" in text and "upgrade waystate" in text
        assert {fetch(f"{url}/runs/run", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
        for path, status, said in (
            ("/runs/other", 404, "there is no run"),
            ("/runs/..%2F..", 404, "is not the id"),
            ("/training/..%2Fruns", 404, "is not the id"),
            ("/training/other", 404, "no checkpoint"),
            ("/episodes/run-9", 404, "there is no episode"),
            ("/episodes/run-0/999", 404, "no such event"),
            ("/episodes/run-0?step=-1", 400, "whole number"),
            ("/compare?run=run", 400, "two runs"),
            ("/runs/%3Cb%3E", 404, "&lt;b&gt;"),
        ):
            found = fetch(url + path)
            assert found[0] == status and said in found[1], path


def test_without_a_token_only_the_printed_link_opens_it():
    with console() as url, console() as another:
        origin, _, secret = url.rpartition("/")
        assert fetch(f"{url}/")[0] == fetch(f"{url}/live.js")[0] == 200
        assert fetch(url)[2]["Location"] == f"{secret}/"
        for path in ("", "live.js", "runs/run", f"{secret[:-1]}/", f"{another.rpartition('/')[2]}/"):
            status, text, _ = fetch(f"{origin}/{path}")
            assert status == 403 and secret not in text


def test_with_a_token_every_page_needs_it(monkeypatch):
    monkeypatch.setenv("WAYSTATE_CONSOLE_TOKEN", "short")
    assert "at least 16" in cli("ui", "--port=0").stderr
    monkeypatch.setenv("WAYSTATE_CONSOLE_TOKEN", TOKEN)
    with console() as url:
        for given in ("", "Bearer ", f"Bearer {TOKEN}x", "Basic é", f"Basic {TOKEN}"):
            assert {fetch(url + path, Authorization=given)[0] for path in ("/", "/live.js", "/none")} == {401}
        for given in (f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"):
            assert fetch(url, Authorization=given, Host="console.example")[0] == 200


def test_runs_episodes_and_steps_come_in_pages():
    for number in range(30):
        store(known(), f"0{number:02}")
    run = waystate.run(env="levers", agent="random", episodes=120)
    long = waystate.run(env="clock", agent="random", horizon=250).run
    with console() as url:
        (older,) = set(links(f"{url}/", r"/\?before.*"))
        assert len({*links(url, r"/runs/\w+"), *links(url + older, r"/runs/\w+")}) == 32
        assert links(url + links(url + older, r"/\?after.*")[0], r"/runs/\w+") == links(url, r"/runs/\w+")
        assert links(f"{url}/?q=LEVERS&having=won", r"/runs/\w+") == [f"/runs/{run.run}"]
        first = f"/runs/{run.run}?result=lost"
        (later,) = set(links(url + first, r".*start=[1-9]\d*"))
        (back,) = set(links(url + later, r".*end=\d+"))
        assert links(url + back, r"/episodes/[\w-]+") == links(url + first, r"/episodes/[\w-]+")
        listed = [link for path in (first, later) for link in links(url + path, r"/episodes/[\w-]+")]
        assert listed == [f"/episodes/{e.id}" for e in run.episodes if not e.success]
        pages = (fetch(f"{url}/episodes/{long}-0?step={step}")[1] for step in (0, 150, 9999))
        assert [int(n) for text in pages for n in re.findall(r'id="step-(\d+)"', text)] == list(range(251))


def test_runs_are_found_by_task_agent_setting_and_seed_and_episodes_by_their_text():
    one = waystate.run(env="objects", agent="scripted", seed=40, episodes=3, horizon=12)
    other = waystate.run(env="rooms", agent="random", episodes=3, tags=["night"]).run
    with console() as url:
        for query, found in {
            "objects:S1": [one.run],
            "scripted horizon=12": [one.run],
            "horizon=1": [],
            "seed 42": [one.run],
            "seed=43": [],
            "mask=false NIGHT": [other],
        }.items():
            assert links(f"{url}/?q={quote(query)}", r"/runs/\w+") == [f"/runs/{run}" for run in found], query
        assert links(f"{url}/runs/{other}?q=%22room+1,+step+2%22", r"/episodes/.*") == [
            f"/episodes/{other}-1",
            f"/episodes/{other}-1?step=2",
        ]
        assert links(f"{url}/runs/{one.run}?q=seed=41", r"/episodes/.*") == [f"/episodes/{one.run}-1"]


def test_a_comparison_shows_a_diff_counts_the_seeds_that_it_leaves_out_and_says_what_was_not_scored(
    model, tmp_path
):
    runs = []
    for reply in ("leave", "stay"):
        (prompt := tmp_path / "react.jinja").write_text(
            "You are in a room, as ever.\n" * 9 + f"Say {reply}.\n"
        )
        model.answer = lambda _, reply=reply: completion(reply)
        spec = {"realizer.prompts.react": str(prompt), "env_options.length": 1}
        runs.append(waystate.run(spec, env="rooms", agent="react", base_url=model.url, episodes=62).run)
    broken = waystate.run(env="faulty:raise", agent="random").run
    with console() as url:
        page = f"{url}/compare?run={runs[0]}&run={runs[1]}"
        text = fetch(page)[1]
        assert ">-Say leave.<" in text and ">+Say stay.<" in text and "the first 50 of 62" in text
        assert len(set(re.findall(r"react=#\w{6}", text))) == 2
        assert len(links(page + "&all", r".*beside.*")) == 62
        text = fetch(f"{url}/compare?run={runs[0]}&run={broken}")[1]
        assert "No episode of B was scored" in text and "no task in common" not in text


def test_it_shows_cost_tags_repeats_and_each_attempt(model, tmp_path):
    (broken := tmp_path / "broken").write_text("0")
    spec = {"model.price": {"input": 1000, "output": 1000}, "env_options.broken": str(broken), "mask": False}
    run = waystate.run(spec, env="rooms", agent="react", base_url=model.url, repeats=2, tags="night").run
    broken.unlink()
    waystate.resume(run, concurrency=2)
    with console() as url:
        text = fetch(f"{url}/runs/{run}")[1]
        for words in (">night<", "pass@2", "<b>0.12</b><span>cost", "attempt 2", "concurrency=2"):
            assert words in text
        assert "repeat 2 of 2" in (text := fetch(f"{url}/episodes/{run}-1")[1]) and "stuck</p>" not in text
        assert (
            "the door is stuck"
            in fetch(f"{url}/episodes/{run}-1?attempt=1")[1].partition("environment_failure:")[2]
        )


@pytest.mark.parametrize(("horizon", "first"), [(100, 0), (200, 100)])
def test_a_report_shows_the_steps_that_led_to_a_failure_at_the_horizon(horizon, first, tmp_path):
    waystate.run(env="clock", agent="random", horizon=horizon)
    assert cli("report", "last", "--html", tmp_path / "report.html").returncode == 0
    shown = re.findall(r'class="number">(\d+)', (tmp_path / "report.html").read_text())
    assert list(map(int, shown)) == list(range(first, horizon + 1))


@pytest.mark.slow
async def test_on_the_bus_it_shows_routes_shadows_and_training_and_outlasts_nats(cluster):
    cluster.serve("proposer", "realizer", "validator", "runner")
    cluster.serve("validator", flags=["--variant=never", "--set=validator.implementation=instant"])
    (served,) = cluster.serve("console")
    assert cli("route", "shadow", "validator", "never", "--server", cluster.url).returncode == 0
    run = waystate.run(DICE | {"sdp.replans": 0}, env="clock", horizon=6, episodes=4, server=cluster.url)
    async with connect(cluster.url, "test") as bus:
        await (run_store := TrainingStore(bus, "trained")).begin(
            Entry(training=Training.of({"model": {"name": "m"}}), base="m")
        )
        await run_store.commit(Version(version=1, figures={"success": 0.25}, folder="f"))
    url = served.address
    differed = until(lambda: links(f"{url}/operators", r"/episodes/[\w/-]+"))
    assert "validator@never" in fetch(f"{url}/operators")[1] and "validator" in fetch(url + differed[0])[1]
    assert "no longer a shadow" not in fetch(f"{url}/operators")[1]
    assert cli("route", "clear", "validator", "--server", cluster.url).returncode == 0
    assert "no longer a shadow" in fetch(f"{url}/operators")[1]
    assert "25% at 1" in fetch(url + links(f"{url}/training", r"/training/\w+")[0])[1]
    assert len(links(f"{url}/runs/{run.run}", r"/episodes/[\w-]+")) == 4
    cluster.stop_nats()
    status, text, _ = fetch(f"{url}/")
    assert status == 503 and "has not answered" in text
    cluster.start_nats()
    until(lambda: run.run in fetch(f"{url}/")[1])


@pytest.mark.parametrize("curve", [{}, {0: 0}, {1: float("nan")}, {0: -3e-7, 500: 2e-7}, {1: 5, 2: 1.3e7}])
def test_a_chart_keeps_its_points_inside_its_frame(curve):
    chart = charts.lines({"a": curve}, 300, 200)
    assert all(52 <= x <= 290 and 10 <= y <= 176 for x, y, _ in chart.lines["a"]) and 2 <= len(chart.up) <= 6
    assert all(len(label) <= 6 for _, label in chart.up)
