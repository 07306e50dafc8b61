"""The runs that a release stored in files must read as they did, and must fork and resume.

tests/fixtures/release-NAME holds the WAYSTATE_HOME in which the release played `scenes.py`, what it read from there,
and the project whose environments and spec files those runs name.
"""

import functools
import json
import shutil

import pytest

import waystate
from fakes.model import arbitrary
from promises import readings, releases, scenes

FORKED = ["tools-react", "tools-sdp", "tools-sdp-probe", "tools-memory", "fork-tools"]
FORKED += ["text-full", "text-judge", "text-beliefs", "text-react-no-facts"]


def cases(wanted):
    return [
        pytest.param(folder, name, run, id=f"{folder.name}-{name}")
        for folder in releases.having("home.json")
        for name, run in releases.read(folder / "home.json").items()
        if wanted(name)
    ]


def each_run(wanted):
    return pytest.mark.parametrize(("release", "name", "run"), cases(wanted))


@functools.cache
def recorded(release):
    return releases.read(release / "readings.json.gz")


@pytest.fixture(autouse=True)
def project(release, home, tmp_path, monkeypatch):
    releases.unpack(release / "home.tar.xz", home.parent)
    monkeypatch.chdir(shutil.copytree(release / "project", tmp_path / "project"))


def acts(episode):
    return [event.acted for event in waystate.events(episode) if event.HasField("acted")]


@each_run(lambda name: not name.startswith("unfinished"))
def test_a_run_reads_as_the_release_read_it(release, name, run, home):
    was = recorded(release)[name]
    releases.assert_kept(was, readings.reading(run), name)
    assert run in waystate.show(run)
    for summary in was["summaries"]:
        assert summary["stop_reason"] in waystate.show(summary["id"], calls=True)

    (home / "runs" / run / "summary.jsonl").unlink()  # The summaries must now come from the journals.
    folded = [episode.model_dump(mode="json") | {"seconds": 0} for episode in waystate.load(run).episodes]
    releases.assert_kept([summary | {"seconds": 0} for summary in was["summaries"]], folded, name)


@each_run(FORKED.__contains__)
def test_a_fork_keeps_the_first_steps_and_is_played_to_a_score(release, name, run, model):
    parent = readings.moves(run)
    step = len(parent) - 1
    model.answer = scenes.Script(["Thought: So.\nAnswer: 900."] * 9) if "tools" in name else arbitrary
    fork = waystate.fork(f"{run}-0", step, base_url=model.url)
    (episode,) = fork.scored
    assert (episode.parent, episode.forked_at) == (f"{run}-0", step)
    assert episode.steps > step and readings.moves(fork.run)[:step] == parent[:step]


ENDINGS = {
    "unfinished-text": (5, scenes.THEFT[5:], scenes.THEFT_PLANS[2:]),
    "unfinished-text-no-facts": (2, scenes.DESCENT[2:], []),
    "unfinished-tools-react": (7, scenes.VISIT[7:], []),
    "unfinished-tools-sdp": (5, scenes.VISIT[5:], scenes.VISIT_PLANS[2:]),
}
"""How many actions were chosen, and the actions and plans that then win. The last one's result was not stored."""


@each_run(lambda name: name.startswith("unfinished"))
def test_a_run_that_was_killed_goes_on_from_its_last_step(release, name, run, model):
    taken, actions, plans = ENDINGS[name]
    (before,), kept = waystate.load(run).episodes, acts(f"{run}-0")
    assert (before.stop_reason, before.success, before.steps) == ("interrupted", None, taken - 1)
    assert waystate.show(before.id, calls=True)

    model.answer = scenes.Script(actions, plans)
    (episode,) = waystate.resume(run, base_url=model.url).episodes
    assert (episode.id, episode.success, episode.steps) == (before.id, True, taken + len(actions))
    assert kept and acts(episode.id)[: len(kept)] == kept


@each_run(lambda name: name in ("text-patience", "text-judge"))
def test_a_stored_spec_plays_more_episodes(release, name, run, model):
    before = waystate.load(run).episodes
    more = waystate.resume(run, episodes=2, base_url=model.url)
    assert len(more.scored) == 2 and more.episodes[:1] == before


@each_run(lambda name: name in ("text-patience", "text-judge", "tools-memory"))
def test_a_spec_file_plays_the_episode_that_it_played_in_the_release(release, name, run, model):
    path, model.answer = scenes.finished()[name]
    (episode,) = waystate.run(path, base_url=model.url).episodes
    (was,) = recorded(release)[name]["summaries"]
    keys = ("success", "score", "steps", "probes", "certified", "replans", "stop_reason")
    assert {key: getattr(episode, key) for key in keys} == {key: was[key] for key in keys}
    own_prompt = {"text-judge": "steps ago.", "tools-memory": "You work at a library's desk."}
    assert own_prompt.get(name, "") in json.dumps(model.bodies)


@pytest.mark.parametrize(
    ("release", "case"),
    [
        pytest.param(folder, case, id=f"{folder.name}-{case}")
        for folder in releases.having("compact.json.gz")
        for case in releases.read(folder / "compact.json.gz")
    ],
)
def test_an_adapter_that_was_trained_on_compact_prompts_is_sent_the_same_prompts(release, case, model):
    assert readings.compact_requests(case, model) == releases.read(release / "compact.json.gz")[case]
