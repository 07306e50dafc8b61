"""An episode that a test leads through the agent, one answer at a time."""

from waystate.agent import State, apply, event_for, next_command, requests
from waystate.kernel import commands
from waystate.spec.files import load_spec
from waystate.v1 import operators_pb2 as messages
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Fact, Field, Observation, Task


class GuidedEpisode:
    def __init__(self, reports_done=True, tools=(), **settings):
        self.state, self.events = State(), []
        self.note(started=events.Started(run_id="run", spec=load_spec(None, settings).for_episode))
        fields = [Field(id="room", kind="position"), Field(id="key", kind="key")]
        first = Observation(
            text="A hall.",
            actions=["a", "b"],
            fields=fields,
            facts=[Fact(field="room", value="hall")],
            tools=tools,
        )
        features = events.Features(reports_done=reports_done, probes=True)
        self.note(
            reset=events.Reset(
                task=Task(goal="Goal.", conversation=bool(tools)), observation=first, features=features
            )
        )

    def note(self, **event):
        self.take(events.Event(**event))

    def take(self, event):
        self.events.append(event)
        self.state = apply(self.state, event)
        if isinstance(command := next_command(self.state), commands.Note):
            self.take(command.event)

    @property
    def request(self):
        return requests.BY_CALL[next_command(self.state).call](self.state)

    def answer(self, response, truths=()):
        assert type(self.request).__name__ == type(response).__name__.replace("Response", "Request")
        event = event_for(self.state, response)
        if truths:
            event.validated.truths.extend(truths)
        self.take(event)

    def planned(self, *targets):
        self.answer(messages.ProposeResponse(targets=targets))
        if self.state.planning.unjudged == "plan":
            self.answer(messages.ValidateResponse(k=0))
        return self

    def act(self, k, *facts, action="a"):
        self.answer(messages.RealizeResponse(action=action))
        self.note(
            acted=events.Acted(
                action=action, observation=Observation(text="So.", actions=["a", "b"], facts=facts)
            )
        )
        if k is not None:
            self.answer(messages.ValidateResponse(k=k))
