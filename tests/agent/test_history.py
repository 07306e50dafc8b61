import pytest

import waystate
from harness.support import journal_of


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("history", [0, None])
@pytest.mark.parametrize("agent", ["react", "sdp"])
def test_an_agent_with_no_beliefs_still_sees_the_present(model, agent, history, compact):
    settings = {"agent": agent, "history": history, "compact": compact, "beliefs": "none", "horizon": 3}
    shown = []
    for event in journal_of(waystate.run(env="objects:S2", base_url=model.url, **settings)):
        if event.HasField("reset") or event.HasField("acted"):
            seen = (event.reset if event.HasField("reset") else event.acted).observation.text
        if event.origin.operator == "realizer":
            shown.append(seen in event.origin.calls[0].messages[-1].content)
    assert shown == [True] * 3
