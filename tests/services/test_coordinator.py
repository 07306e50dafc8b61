import json

from harness.support import eventually
from waystate.bus.connection import connect
from waystate.bus.layout import TRAINING_STATES, TRAININGS


async def test_a_newer_clients_training_run_fails_with_the_key_that_is_not_known(cluster):
    cluster.serve("coordinator")
    training = {"spec": {}, "train": {"from_the_future": 1}}
    sent = {"training": training, "base": "model", "state": "running", "turn": 0}
    async with connect(cluster.url, "test") as bus:
        await bus.put(TRAINING_STATES, "run.entry", json.dumps(sent).encode())
        await bus.append("waystate.training.run.0", b"")

        async def given_up():
            return not await bus.last(TRAININGS, "waystate.training.run.0")

        await eventually(given_up)
        entry = json.loads(await bus.get(TRAINING_STATES, "run.entry"))
    assert (entry["state"], entry["training"]) == ("failed", training)
    assert "train.from_the_future; upgrade it" in entry["error"]
