"""What the pages of runs, episodes, comparisons and blames say, in a real Chromium. They share one console."""

import fcntl
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pytest
import testing_refunds
from playwright.sync_api import expect
from testing_refunds import NOTE

import waystate
from fakes.model import FakeModel
from harness.support import cli, cli_json, console, fits
from samples import scenes
from samples.known_episode import known, store
from samples.scenes import LONG, TASKS
from samples.tool_tasks import calling, task_file
from waystate.display import settings
from waystate.journal.files import FileJournal
from waystate.model import prompts
from waystate.spec import Spec
from waystate.spec.runs import RunEntry

pytestmark = pytest.mark.slow


class Site(NamedTuple):
    url: str
    folder: Path
    model: FakeModel


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch, FakeModel() as model:
        patch.delenv("WAYSTATE_SERVER", raising=False)
        patch.setenv("WAYSTATE_HOME", str(folder / "home"))
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        with console() as url:
            yield Site(url, folder, model)
        model.shutdown()


@pytest.fixture(autouse=True)
def _at_the_site(home, site, monkeypatch):
    monkeypatch.setenv("WAYSTATE_HOME", str(site.folder / "home"))


@pytest.fixture(scope="module")
def refunds(site):
    """Each task twice: episodes 0 and 1 are won, 2 and 3 lost, and the scorer fails on 4 and 5."""
    return scenes.refunds(site.folder, site.model, repeats=2, tags=["paper", "first try"]).run


def searched(page, address, words):
    page.goto(f"{address}?q={quote(words)}")
    return page.locator("tbody tr")


def inside_its_card(found):
    box, card = (
        found.bounding_box(),
        found.locator("xpath=ancestor::*[contains(@class, 'card')]").bounding_box(),
    )
    return box["width"] > 0 and box["x"] + box["width"] <= card["x"] + card["width"]


def test_a_conversation_reads_as_a_chat_in_the_console_and_in_a_report(page, site, refunds, tmp_path):
    assert cli("report", refunds, "--html", tmp_path / "report.html").returncode == 0
    for address, where in (
        (f"{site.url}/episodes/{refunds}-2", "main"),
        ((tmp_path / "report.html").as_uri(), f'[id="{refunds}-2"]'),
    ):
        page.goto(address)
        episode = page.locator(where)
        expect(episode.locator(".bubble > b")).to_have_text(
            ["user", "agent", "user, played by fake", "agent"]
        )
        expect(episode.locator(".bubble > p")).to_have_text(
            [
                "What is my refund?",
                "Which order is it?",
                "It is A101, or perhaps A102.",
                "You get 34 back, please.",
            ]
        )
        expect(episode.locator(".thinking p")).to_have_text("I lack the id. So I have to ask.")
        expect(episode.locator(".answer td")).to_have_text(
            ["You get 34 back, please.", "42", "Refunds.score", "It named the wrong refund."]
        )
        expect(episode.locator(".metrics .tile")).to_have_text(["1polite", "5words"])
        expect(episode.locator(".use", has_text="photograph").locator("img")).to_have_count(1)
        assert episode.text_content().count("A desk lamp") == 1
        # Another result only begins as an error does.
        expect(episode.locator(".use:has(.badge) code")).to_have_text(['find_order(id="A999")'])
        expect(episode.locator("h3 .badge")).to_have_text(["1 of 4 failed"])
        fits(page)


def test_an_answer_is_shown_though_its_scorer_failed_and_japanese_is_cut_by_characters(page, site, refunds):
    page.goto(f"{site.url}/episodes/{refunds}-4")
    expect(page.locator("#summary")).to_contain_text("the till is empty")
    expect(page.locator("#step-3 .bubble p")).to_have_text("You get 34 back, please.")
    expect(page.locator("h1 bdi")).to_have_text(f"{NOTE[:159]}…")
    expect(page.locator("#step-0 .bubble p")).to_have_text(NOTE)
    fits(page)


def test_a_sub_agent_stands_within_the_call_that_started_it_and_is_found_there(page, site):
    run = scenes.delegating(site.folder, site.model).run
    for words, step in (
        ("I will delegate", 1),
        ("desk lamp", 2),
        ('"It holds a lamp"', 3),
        ("wrong refund", 4),
    ):
        expect(searched(page, f"{site.url}/runs/{run}", words).get_by_text(f"step {step}")).to_be_visible()
    page.get_by_role("link", name="step 4").click()
    expect(page.locator("#step-1 .inner .number")).to_have_text(["2", "3"])
    expect(page.locator(".thread")).to_have_text(
        re.compile("sub-agent.*You look orders up.*Find what", re.DOTALL)
    )
    expect(page.locator("#step-1 > .what > .use")).to_have_text("It holds a lamp.")
    expect(page.locator("#step-1 .thinking p")).to_have_text("I will delegate.")
    fits(page)


def test_a_sandboxs_commands_keep_their_lines_and_are_listed_with_their_status(
    page, site, bubblewrap, tmp_path
):
    page.goto(f"{site.url}/episodes/{scenes.shell(tmp_path).run}-0")
    assert page.locator("#step-1 pre").all_text_contents() == [scenes.SCRIPT, "45\n"]
    expect(page.locator("#commands a")).to_have_text(["$ cat > count.py <<'END' …", "$ ls missing"])
    expect(page.locator("#commands .is-failed span")).to_have_text("step 2 · exit status 2")
    expect(page.locator("#step-2 .use > p")).to_have_text(
        ['write_file(path="notes.txt", text=…)', "$ ls missing exit status 2"]
    )
    fits(page)


def test_an_agent_that_keeps_beliefs_is_shown_a_result_once_too(page, site, tmp_path):
    data = task_file(tmp_path, {"answer": "34", "expert": [calling(find_order={"id": "A101"}), "34"]})
    run = waystate.run({"probe.policy": "value"}, env=testing_refunds.__file__, data=data, agent="expert")
    page.goto(f"{site.url}/episodes/{run.run}-0")
    expect(page.locator("#beliefs td")).to_have_text('find_order(id="A101") · read at step 1')
    assert page.locator("main").text_content().count("A desk lamp") == 1


def test_a_long_episode_has_a_pager_above_its_steps(page, site):
    page.goto(f"{site.url}/episodes/{waystate.run(env='clock', agent='random', horizon=101).run}-0")
    expect(page.get_by_role("link", name="101 to 101").first).to_be_in_viewport()


def test_a_run_shows_its_metrics_and_whole_ids_and_one_task_can_be_picked(page, site, refunds):
    page.goto(address := f"{site.url}/runs/{refunds}")
    for words in ("67%polite (21% to 94%)", "5words, of 4 episodes (mean)"):
        expect(page.locator(".tiles")).to_contain_text(words)
    expect(page.locator("#episode-0 [data-label=words]")).to_have_text("5")
    fits(page)
    page.get_by_role("link", name=TASKS[0], exact=True).first.click()
    expect(page.locator("tbody td:first-child")).to_have_text(["episode 0", "episode 1"])
    for words, found in {
        f"task={TASKS[0]}": 2,
        f'task="{TASKS[2]}"': 2,
        LONG: 4,
        'find_order(id="A102")': 6,
        'id="A102"': 6,
        'find_order(id="A103")': 0,
    }.items():
        expect(searched(page, address, words), words).to_have_count(found)


def test_a_terminal_folds_a_long_task_id_and_cuts_none(refunds):
    for command in ("report", "show"):
        said = cli(command, refunds).stdout
        assert "refunds_" in said and not re.search(r"refunds_\S*…", said)


def test_an_environments_option_that_is_named_as_a_prompt_is_compared_as_it_is():
    sides = (Spec(env_options={"length": 2} | more) for more in ({}, {"prompts": {"system": "Be brief."}}))
    found = settings.differences(*map(settings.Side, sides))
    assert found == ({"env_options.prompts.system": (None, "Be brief.")}, {})


def test_the_list_finds_a_tag_and_keeps_every_column_within_its_card(page, site, refunds):
    for words, found in {"tags=pap": 0, 'tags="first try"': 1, "tag=paper": 1, "tags=paper": 1}.items():
        expect(searched(page, f"{site.url}/", words), words).to_have_count(found)
    for width in (1280, 700, 390):
        page.set_viewport_size({"width": width, "height": 500})
        for text in ("refunds.py", "react", "33%"):
            assert inside_its_card(page.locator("tbody").get_by_text(text).last), (width, text)


def test_a_run_that_goes_on_has_episodes_to_come_and_shows_none_as_left_out(page, site, refunds):
    files, run = FileJournal(), "20260101_000000_aaaaaa"
    store(known(), run)
    files.save(run, RunEntry(spec=Spec(episodes=4).model_dump_json()))
    with (files.folder(run) / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        expect(searched(page, f"{site.url}/", run).locator(".result")).to_have_text("0% (0% to 79%) running")
        page.goto(f"{site.url}/compare?run={run}&run={refunds}")
        expect(page.locator("main")).to_contain_text("3 of its 4 episodes to come")
        expect(page.locator("main")).not_to_contain_text("3 left out")
        page.goto(f"{site.url}/runs/{run}")
        expect(page.locator("#summary")).to_contain_text("4 asked for, 1 scored, 3 to come.")
        for found in (cli_json("show", run), *cli_json("runs", run)["runs"], waystate.load(run).model_dump()):
            assert [found[key] for key in ("asked", "to_come", "left_out", "success_range")] == [
                4,
                3,
                3,
                None,
            ]
        assert "4 asked for, 1 scored, 3 to come" in waystate.show(run)
        assert (
            cli("report", run, "--brief", "--fail-under=10").stderr.count("3 left out counted as lost") == 1
        )
    assert (waystate.load(run).to_come, waystate.load(run).left_out) == (0, 3)
    expect(page.locator("#summary")).to_contain_text("3 left out. Success is 0% to 75%")


def test_a_comparison_names_all_that_differs_and_each_task(page, site, refunds, tmp_path):
    (prompt := tmp_path / "call.jinja").write_text(
        prompts.packaged("waystate_realizer", "call") + "Be brief.\n"
    )
    changes = {
        "realizer.prompts.call": str(prompt),
        "env_options.instructions": "You work at a shop's counter.",
    }
    other = scenes.refunds(site.folder, site.model, 42, edit="# Edited.\n", repeats=2, **changes).run
    page.goto(f"{site.url}/compare?run={refunds}&run={other}")
    expect(page.locator("#tasks a")).to_have_text(
        [
            f"task {task}, repeat {n} of 2 · {run} won"
            for task, run in zip(TASKS, "AB", strict=False)
            for n in (1, 2)
        ]
    )
    for _ in ("the runs", "two of their episodes"):
        expect(page.locator("#settings tr", has_text="the environment's file")).to_contain_text("sha256")
        expect(page.locator(".diff :is(.good, .bad)")).to_have_text(
            ["-Look an order up before you speak of it.", "+Be brief."]
        )
        fits(page)
        page.goto(f"{site.url}/episodes/{refunds}-3?beside={other}-3")
    expect(page.locator("#side-B")).to_contain_text(f"task {TASKS[1]}, repeat 2 of 2")


def test_every_blame_is_shown_as_it_comes_with_who_played_and_its_own_forks(page, site):
    run = waystate.run(env="rooms", agent="random", episodes=12)
    assert not any(run.episodes[index].success for index in (1, 10, 11))
    page.goto(f"{site.url}/runs/{run.run}/blame")
    whole = waystate.blame(run.run, agent="expert", budget=4).run
    one = waystate.blame(f"{run.run}-1", budget=4).run
    expect(page.locator(".card h2")).to_have_text(
        [f"Blame of episode 1 {one}", f"Blame of the whole run {whole}"]
    )
    fits(page)
    page.get_by_role("row", name="episode 1 room-1").first.get_by_role("link").click()
    expect(page.locator(f"#blame-{whole}")).to_contain_text("Another agent, expert, played the forks")
    expect(page.locator(f"#blame-{one}")).not_to_contain_text("Another agent")
    fits(page)
    page.locator(f"#blame-{whole}").get_by_role("link", name="The forks").click()
    expect(page.locator("#summary")).not_to_contain_text("%")
    linked = page.locator("tbody [data-label=task]").all_text_contents()
    typed = searched(page, f"{site.url}/runs/{whole}", f"{run.run}-1").locator("[data-label=task]")
    assert set(linked) == {"room-1"} and typed.all_text_contents() == linked
    expect(searched(page, f"{site.url}/", whole).locator(".result")).to_have_text(
        "blame's forks, not a score"
    )
    assert "not a score" in (listed := cli("runs", whole).stdout) and "%" not in listed
    assert "whose success is not the agent's" in waystate.show(whole)


def test_forks_hang_under_their_parent_and_each_leads_back_to_where_it_left(page, site):
    parent = waystate.run(env="rooms", agent="random").episodes[0].id
    forks = waystate.fork(parent, 2, action="stay", episodes=2).run
    assert "forks after step 2: 0 won" in cli("runs", forks).stdout
    page.goto(f"{site.url}/episodes/{parent}")
    expect(page.locator("#step-2 h3")).to_contain_text("1 fork from here")
    page.locator("#forks").get_by_role("link", name="after step 2").click()
    page.get_by_role("link", name="The tree of forks").click()
    expect(page.locator(".groups h2")).to_have_text("room-0 · 0 of 2 forks won")
    under = page.locator(f"#branch-{parent} > ul > li > p")
    expect(under).to_contain_text([f"after step 2 → episode {n} lost" for n in (0, 1)])
    fits(page)
    under.get_by_role("link", name="after step 2").first.click()
    expect(page.locator("#side-fork")).to_be_visible()
    page.goto(f"{site.url}/episodes/{forks}-1")
    page.locator("#parent").get_by_role("link", name="after step 2").click()
    expect(page).to_have_url(f"{site.url}/episodes/{parent}?step=2#step-2")
