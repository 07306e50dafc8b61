"""A lost episode that is short enough to analyse on paper.

step  action     verdict
   0             plan: see the key, hold the key, open the door, the goal; k = 0
   1  look       k = 0, but the agent learns where the key is
   2  take key   k = 2, with a reward of 0.5; by gold the key is not held
   3  push door  refused; k = 0, a failed attempt
   4  push door  k = 0, though by gold it is open; the budget of 2 is spent
                 replan: be in the hall, unlock the door, the goal; k = 1
   5  turn key   k = 0, a failed attempt, and the horizon
"""

from samples.guided_episode import GuidedEpisode
from waystate.journal import new_record
from waystate.journal.files import FileJournal, delimited
from waystate.v1 import operators_pb2 as messages
from waystate.v1.origin_pb2 import ChatMessage, ModelCall, Origin
from waystate.v1.trajectory_pb2 import TRUTH_FAILS, TRUTH_HOLDS, Acted
from waystate.v1.world_pb2 import Fact, Observation

SEE, HOLD, OPEN = "You see the key.", "You hold the key.", "You open the door."
HALL, UNLOCK = "You are in the hall.", "You unlock the door."
TOKENS = {"proposer": (100, 10), "realizer": (50, 2), "validator": (20, 1), "replanner": (200, 5)}


def known(text="So.", reply="Yes"):
    """`text` is every observation after the first."""

    def by(operator):
        prompt, completion = TOKENS[operator]
        call = ModelCall(prompt_tokens=prompt, cached_tokens=5, completion_tokens=completion, seconds=0.5)
        call.MergeFrom(ModelCall(model="m", messages=[ChatMessage(role="user", content=text)], reply=reply))
        return Origin(operator=operator, calls=[call])

    def verdict(k, *truths):
        episode.answer(messages.ValidateResponse(origin=by("validator"), k=k), truths)

    def act(action, **seen):
        episode.answer(messages.RealizeResponse(origin=by("realizer"), action=action))
        episode.note(acted=Acted(action=action, observation=Observation(text=text, **seen)))

    episode = GuidedEpisode(horizon=5, sdp={"attempts": 2})
    episode.answer(messages.ProposeResponse(origin=by("proposer"), targets=[SEE, HOLD, OPEN]))
    verdict(0, TRUTH_FAILS, TRUTH_HOLDS)
    act("look", facts=[Fact(field="key", value="hall")])
    verdict(0)
    act("take key", reward=0.5)
    verdict(2, TRUTH_HOLDS, TRUTH_FAILS, TRUTH_FAILS)
    act("push door", invalid=True)
    verdict(0, TRUTH_FAILS)
    act("push door")
    verdict(0, TRUTH_HOLDS)
    episode.answer(messages.ReplanResponse(origin=by("replanner"), targets=[HALL, UNLOCK]))
    verdict(1)
    act("turn key")
    verdict(0)
    assert episode.state.stopped
    return episode.events


def store(events, run_id="run", index=0):
    """As files, with no summary, which is rebuilt."""
    events[0].started.run_id, events[0].started.index = run_id, index
    (folder := FileJournal().folder(run_id)).mkdir(parents=True, exist_ok=True)
    (folder / f"{index}.pb").write_bytes(delimited([new_record(events, 1)]))
    return f"{run_id}-{index}"
