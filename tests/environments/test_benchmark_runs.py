"""The benchmarks that come as data files, through whole runs."""

import json
import shutil
from pathlib import Path

import pytest

import waystate
from fakes.model import arbitrary, completion
from fakes.site import FakeSite
from harness.benchmark_data import sample
from harness.support import cli, journal_of, of_kind
from waystate import plugins
from waystate.benchmarks.webshop import scoring

DEPLOY = Path(__file__).parents[2] / "deploy"
REPLIES = {
    "hotpotqa": ["search[band]", "answer[Rush]"],
    "musique": ["search[county]", "answer[Stanley]"],
    "webshop": ["search[shirt]", "click[back to search]"],
    "travelplanner": ["plan[1, current_city, Appleton]", "submit[]"],
    "assistantbench": ["search[gyms]", "answer[Muscle Headz Gym]"],
}


@pytest.mark.parametrize("name", REPLIES)
@pytest.mark.slow
def test_every_model_preset_runs_the_shipped_spec(name, model, monkeypatch):
    def answer(body):
        if "You act for an agent" not in body["messages"][0]["content"]:
            return arbitrary(body)
        asked.append(body["messages"][-1]["content"])
        return completion(REPLIES[name][len(asked) - 1])

    model.answer = answer
    monkeypatch.setattr(plugins.load("environments", name), "isolated", name == "assistantbench")
    monkeypatch.setattr(scoring, "has_tagger", lambda: False)
    settings = {"data": str(sample(name)), "base_url": model.url, "episodes": 1, "horizon": 2}
    with FakeSite() as site:
        monkeypatch.setenv("WAYSTATE_SEARCH_URL", f"{site.url}/search")
        for agent in ("sdp", "sdp-probe", "strata", "full", "react"):
            asked = []
            run = waystate.run(DEPLOY / f"benchmarks/{name}.yaml", agent=agent, **settings)
            acted = of_kind(journal_of(run), "acted")
            assert [(a.action, a.observation.invalid) for a in acted] == [
                (reply, False) for reply in REPLIES[name]
            ]
            assert run.scored[0].metrics and [row.episodes for row in run.metrics] == [1, 1]
            assert run.scored[0].hints and of_kind(journal_of(run), "reset")[0].task.goal[-30:] in asked[1]


def test_the_command_gives_official_metrics_as_json_and_as_a_table():
    done = cli(
        "run", "--env", "musique", "--data", sample("musique"), "--agent", "expert", "--episodes", 6, "--json"
    )
    whole, *types = (result := json.loads(done.stdout))["metrics"]
    assert (whole["split"], whole["episodes"], whole["values"]["em"]["mean"]) == ("dev", 6, 1)
    assert {row["task_type"] for row in types} == {episode["task_type"] for episode in result["episodes"]}
    assert "support_f1" in done.stderr and "2hop" in waystate.show()


def test_on_the_bus_data_and_corpus_stay_under_the_root(cluster, tmp_path):
    shutil.copytree(sample("hotpotqa"), tmp_path / "root" / "hotpotqa")
    (tmp_path / "secret.jsonl").write_text('{"title": "Secret", "text": "Hidden."}')
    cluster.serve("runner", flags=[f"--data-root={tmp_path / 'root'}"])
    settings = {"env": "hotpotqa", "agent": "expert", "server": cluster.url}
    assert waystate.run(data="hotpotqa", **settings).metrics[0].values["joint_em"].mean == 1
    with pytest.raises(waystate.BadInput, match="outside this service's --data-root"):
        waystate.run(data=str(sample("hotpotqa")), **settings)
    with pytest.raises(waystate.BadInput, match="outside the data folder"):
        waystate.run(data="hotpotqa", env_options={"corpus": "../../secret.jsonl"}, **settings)
