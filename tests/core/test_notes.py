from hypothesis import given
from hypothesis import strategies as st

from waystate.core import notes
from waystate.core.tool_calls import ToolCall, action_for, calls_in
from waystate.v1.operators_pb2 import Turn
from waystate.v1.world_pb2 import Belief, Field

WORDS = st.text('ab =,()"\\\n.é', max_size=8)
VALUES = st.none() | st.booleans() | st.integers(-99, 99) | WORDS | st.lists(WORDS, max_size=2)
CALLS = st.builds(
    ToolCall,
    st.sampled_from(["price", "git.log", "open-safe"]),
    st.dictionaries(st.sampled_from(["id", "a b", "n_2"]), VALUES),
)


def noted(*turns):
    return [
        Belief(field=Field(id=item.name, note=True), value=item.text)
        for number, turn in enumerate(turns)
        for item in notes.heard(number, turn)
    ]


def called(*calls):
    return Turn(action=action_for(calls), results=[f"result {n}" for n in range(len(calls))])


@given(st.lists(CALLS, min_size=1, max_size=3))
def test_turns_are_read_back_from_their_notes(calls):
    turns = [
        Turn(goal="Do it.", observation="It is Monday."),
        called(*calls),
        Turn(action="Done.", goal="Again."),
    ]
    assert notes.as_turns(noted(*turns)) == (turns, [])


def test_a_long_call_keeps_its_first_arguments_and_marks_its_gap():
    (turn,), _ = notes.as_turns(noted(called(ToolCall("write", {"path": "a.txt", "text": "x" * 900}))))
    (call,) = calls_in(turn.action)
    assert call.name == "write" and call.arguments["path"] == "a.txt"
    assert call.arguments["text"].startswith("xxx") and call.arguments["text"].endswith(notes.GAP)


def test_what_a_probe_or_a_view_said_belongs_in_no_turn():
    others = [
        Belief(field=Field(id=f"1. {notes.RECHECKED} price(id=1)", note=True), value="43"),
        Belief(field=Field(id="the price(euros)", kind="price"), value="42"),
    ]
    assert notes.as_turns([*noted(Turn(goal="Do it.")), *others]) == ([Turn(goal="Do it.")], others)


def test_the_line_between_older_and_later_notes_moves_several_turns_at_once():
    older = [len(notes.parted(noted(*[Turn(action="Yes.")] * turns), 3)[0]) for turns in range(11)]
    assert older == [0, 0, 0, 0, 0, 0, 0, 3, 3, 3, 6]
