import pytest
import testing_agents
from testing_tally import counting, write_tasks

import waystate


@pytest.fixture
def play(model, tmp_path):
    """Runs a function of `testing_agents`, or any other agent, on tasks with these counts."""
    model.answer = counting

    def run(agent, *counts, **settings):
        agent = f"{testing_agents.__file__}:{agent}" if agent.isidentifier() else agent
        given = (
            {"env": "tally", "data": str(write_tasks(tmp_path / "tasks.jsonl", *counts))} if counts else {}
        )
        return waystate.run(agent=agent, base_url=model.url, **given | settings)

    return run
