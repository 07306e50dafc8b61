from waystate.agent import apply, event_for, fold, requests
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import ReadResponse
from waystate.v1.world_pb2 import Fact, Observation, Task


def reading(seen):
    reset = events.Reset(
        task=Task(goal="You hold the violin."), observation=Observation(text=seen), reads_text=True
    )
    return fold([events.Event(started=events.Started(spec='{"beliefs": "text"}')), events.Event(reset=reset)])


def test_a_short_observation_erases_no_belief_that_contains_it():
    state = reading("42")
    state = apply(state, event_for(state, ReadResponse(facts=[Fact(field="sum", value="42")])))
    assert state.memory.table["sum"].value == "42"


def test_a_full_table_of_read_beliefs_drops_the_oldest_that_the_goal_does_not_name():
    state = reading("A hall.")
    for name in ["violin", *(f"box {n}" for n in range(70))]:
        state = apply(state, event_for(state, ReadResponse(facts=[Fact(field=name, value="attic")])))
        acted = events.Acted(
            action=f"find {name}", observation=Observation(text="More.", invalid=name == "box 68")
        )
        state = apply(state, events.Event(acted=acted))
    table = state.memory.table
    assert {"violin", "box 7", "box 69"} <= table.keys() and "box 6" not in table
    assert state.memory.forgotten == 7
    assert table["last actions"].value.endswith("find box 67 | find box 68 (refused)")
    assert (requests.read(state).goal, requests.read(state).action) == ("You hold the violin.", "find box 69")
