"""A journal stores only what is new in a prompt."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import waystate
from fakes.model import completion
from waystate import journal
from waystate.journal.prompts import Trimmer
from waystate.spec.presets import PRESETS
from waystate.v1.origin_pb2 import ChatMessage, ModelCall, Origin, TokenRecord
from waystate.v1.trajectory_pb2 import Event

messages = st.builds(
    ChatMessage, role=st.sampled_from(["user", "system"]), content=st.text("aé🚆", max_size=4)
)
tokens = st.none() | st.builds(TokenRecord, prompt_ids=st.lists(st.integers(0, 1), max_size=4))
calls = st.builds(ModelCall, messages=st.lists(messages, max_size=3), tokens=tokens)
origins = st.builds(Origin, operator=st.sampled_from("ab"), calls=st.lists(calls, max_size=2))


@given(st.lists(st.tuples(origins, st.booleans()), max_size=8))
def test_any_prompts_come_back_as_they_were_however_often_the_episode_changed_hands(steps):
    trimmer, records = Trimmer(), []
    for origin, taken_over in steps:
        trimmer = Trimmer() if taken_over else trimmer
        trimmer.trim(event := Event(origin=origin))
        records.append(journal.new_record([event], 1))
    for _ in range(2):
        assert journal.events_of(records) == [Event(origin=origin) for origin, _ in steps]


def test_the_journal_gives_the_prompts_that_the_server_was_sent(model):
    run = waystate.run(env="rooms", env_options={"length": 6}, agent="react", base_url=model.url)
    stored = [call for event in waystate.events(run.episodes[0].id) for call in event.origin.calls]
    assert [[m.content for m in call.messages] for call in stored] == [
        [m["content"] for m in body["messages"]] for body in model.bodies
    ]
    assert waystate.show(run.run, calls=True).count("Room 0, step 0.") == 1 + 6


@pytest.mark.parametrize("agent", PRESETS)
def test_ten_times_the_steps_make_at_most_twelve_times_the_journal(model, home, agent):
    model.answer = lambda body: completion("No" if "Yes" in str(body.get("structured_outputs")) else "stay")
    sizes = []
    for steps in (8, 80):
        options = {"length": steps, "words": 40}
        run = waystate.run(env="rooms", env_options=options, agent=agent, base_url=model.url, mask=False)
        assert run.episodes[0].steps == steps
        sizes.append((home / "runs" / run.run / "0.pb").stat().st_size)
    assert sizes[1] <= 12 * sizes[0]
