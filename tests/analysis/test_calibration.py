import math
import re

import waystate
from fakes.model import arbitrary, completion
from harness.support import cli, cli_json
from waystate.spec import DEFAULT_MODEL
from waystate_validator import llm


def timid(body):
    """It gives true claims log-odds of -2, and false ones -6."""
    asked = re.search(
        r"Text: (.*)\nDoes the text state this: You hold the (.*)\.\Z", body["messages"][-1]["content"]
    )
    if not asked:
        return arbitrary(body)
    odds = -2 if asked[2] in asked[1].partition("You hold")[2].partition(".")[0] else -6
    no = -math.log1p(math.exp(odds))
    ranked = [{"token": "No", "logprob": no}, {"token": "Yes", "logprob": no + odds}]
    return completion("No", logprobs={"content": [ranked[0] | {"top_logprobs": ranked}]})


def test_the_fitted_threshold_separates_what_the_default_one_refused(model):
    model.answer = timid
    settings = {"env": "objects:S1", "episodes": 10, "base_url": model.url, "sdp": {"max_plan": 1}}
    assert not any(episode.certified for episode in waystate.run(**settings).episodes)
    found = cli_json("calibrate")
    assert found["threshold"] == -4
    assert found["stored"]["recall"] == 0 and found["stored"]["false_no"] > 0
    assert found["fitted"]["recall"] == found["fitted"]["precision"] == found["held_out"]["recall"] == 1
    assert "--set validator.threshold=-4" in cli("calibrate").stdout
    assert any(
        episode.certified for episode in waystate.run(**settings, validator={"threshold": -4}).episodes
    )


def test_a_run_without_verdicts_is_refused():
    waystate.run(env="objects:S1", agent="expert")
    result = cli("calibrate")
    assert result.returncode == 2 and "no verdict with both log-odds and gold" in result.stderr


def test_the_validator_of_a_trained_agent_keeps_the_threshold_of_its_base_model(model, monkeypatch):
    monkeypatch.setattr(llm, "THRESHOLD", -4)
    cards = [{"id": "tuned", "owned_by": "waystate", "frozen": DEFAULT_MODEL}, {"id": DEFAULT_MODEL}]
    model.gate, model.answer = lambda request: request.command == "GET" and (200, {"data": cards}), timid
    settings = {"env": "objects:S1", "episodes": 10, "model.base_url": model.url, "sdp.max_plan": 1}
    for frozen in (True, False):
        run = waystate.run(settings | {"model.frozen": frozen})
        assert any(episode.certified for episode in run.episodes) == frozen
