"""Forking a stored episode: what a fork may change, and where it is played."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from waystate import journal
from waystate.agent import State, fold, forks
from waystate.agent.answers import MAX_ACTION_CHARS
from waystate.bus.connection import Bus
from waystate.errors import BadInput
from waystate.journal.attempts import Spent
from waystate.journal.jetstream import StreamJournal
from waystate.journal.stores import Stores
from waystate.running import launch, own_servers
from waystate.running.progress import Progress
from waystate.spec import Spec, merged
from waystate.spec.checking import flat
from waystate.spec.presets import PRESETS
from waystate.spec.runs import Forking
from waystate.spec.sections import OF_MODEL, OF_SERVER
from waystate.v1.trajectory_pb2 import Event

_SAME_TASK = ("env", "split", "tasks", "repeats")
_SEEDS, _ROLLOUTS = 2**30, 2**32


@dataclass(frozen=True)
class Parent:
    """An episode that can be forked."""

    events: list[Event]
    end: State
    spec: Spec
    """Its run's, as the last resume left it."""

    @classmethod
    async def read(cls, stores: Stores, name: str) -> Self:
        run_id, index = journal.parse_id(name := await stores.resolve(name))
        if index is None and (asked := await stores.asked(run_id)) != 1:
            raise BadInput(f"{run_id} is a run of {asked:,} episodes; name one of them, such as {run_id}-0")
        end = fold(events := journal.outline_of(await stores.records(name)))
        if end.task is None:
            raise BadInput(f"{name} has not been given its task, so there is nothing to fork")
        if end.task.reaches_out:
            raise BadInput(
                f"{name} cannot be forked: its sandbox had a network, so its commands may not be safe to repeat"
            )
        if not end.features.replay:
            raise BadInput(forks.not_replayed(end.spec))
        entry = await stores.entry(run_id)
        return cls(events, end, entry.settings if entry.spec else end.spec)

    def changed(self, changes: Mapping[str, Any]) -> Spec:
        """The spec of its forks. `changes` are nested settings."""
        values = self.spec.model_dump(exclude={"name", "tags", "tasks", "repeats", "episodes"})
        values["seed"] = self.end.started.seed % _SEEDS
        if any(key.endswith(("model.temperature", "model.top_p")) for key in flat(changes)):
            values["agent_options"]["sampling"] = "run" if self.spec.own_agent else None
        if (agent := str(changes.get("agent", self.spec.agent)).strip().lower()) != self.spec.agent:
            presets = (self.spec.built_in, changes.get("extends") or agent)
            values = _without(values, merged(*(PRESETS.get(name, {}) for name in presets)))
        model = changes["model"] if isinstance(changes.get("model"), Mapping) else {}
        for key, dropped in (("name", OF_MODEL), ("base_url", OF_SERVER)):
            if model.get(key, before := values["model"][key]) != before:
                values["model"] = {k: v for k, v in values["model"].items() if k not in dropped}
        if self.end.started.policy.model and "name" not in model:
            raise BadInput(
                f"{self.end.id} was played by weights that were being trained; "
                "say which are to go on, with --set model.name=ADAPTER"
            )
        spec, same = Spec.of(merged(values, changes)), Spec.of(values)
        if fixed := [key for key in _SAME_TASK if getattr(spec, key) != getattr(same, key)]:
            raise BadInput(
                f"every fork plays its parent's task, so `{fixed[0]}` cannot be set; --episodes says how many to play"
            )
        if self._keeps_user(spec, changes):
            spec = spec.with_user_of(self.spec)
        if "aids" not in changes and spec.model_of("realizer").name != same.model_of("realizer").name:
            return spec.model_copy(update={"aids": None})  # They are chosen again at the launch.
        return spec

    def _keeps_user(self, spec: Spec, changes: Mapping[str, Any]) -> bool:
        """A fork with another model tests another agent. The same model may have moved to another server."""
        is_named = any(key.startswith("user.model.") for key in flat(changes))
        was, now = self.spec.model, spec.model
        has_moved = was.name and was.name == now.name and was.base_url != now.base_url
        return spec.plays_user and not (is_named or has_moved or self.end.started.policy.model)

    def state_at(self, step: int, spec: Spec) -> State:
        """Where a fork with that spec begins to play."""
        started = Event(started={"spec": spec.for_episode})
        return fold([started, *forks.kept(self.events, step, spec)])

    def fork(self, step: int, spec: Spec, action: str | None = None) -> Forking:
        started, name = self.end.started, self.end.id
        if not 0 <= step <= self.end.steps:
            raise BadInput(f"{name} can be forked at steps 0 to {self.end.steps}, and not at {step}")
        if step and bool(spec.own_agent) != self.end.is_own:
            raise BadInput("your own agent and waystate's cannot go on from each other's steps; fork at 0")
        if step and spec.own_agent and spec.agent_options.replay != "exact":
            raise BadInput(f"{name} cannot be forked yet: {forks.NOT_STARTED_AGAIN}")
        if (state := self.state_at(step, spec)).horizon < step:
            raise BadInput(f"a horizon of {state.horizon} has no room for the {step} steps that are kept")
        if action is not None and not 0 < len(action.strip()) <= MAX_ACTION_CHARS:
            raise BadInput(f"an action must have from 1 to {MAX_ACTION_CHARS:,} characters")
        if action and forks.is_decided(state):
            raise BadInput(f"{name} is over after step {step}; to replace that step, fork at {step - 1}")
        earlier = Spent(started.fork.tokens, started.fork.cost) if step >= started.fork.step else Spent()
        spent = earlier.after(e for e in forks.first_steps(self.events, step) if not e.HasField("replied"))
        return Forking(
            parent=name,
            step=step,
            action=(action or "").strip(),
            tokens=spent.tokens,
            cost=spent.cost,
            seed=started.seed,
            rollout=(started.rollout + spec.seed - started.seed % _SEEDS) % _ROLLOUTS,
        )

    async def share(self, stores: Stores) -> None:
        """Runners cannot read this machine's files, so they are given the events of an episode that is stored there."""
        if stores.bus and not await stores.is_on_bus(self.end.id):
            writer = await StreamJournal(stores.bus).claim(self.end.id, "client")
            if more := list(forks.without_calls(self.events))[len(writer.earlier) :]:
                await writer.append(more)


async def fork(
    stores: Stores,
    name: str,
    step: int,
    action: str | None,
    changes: Mapping[str, Any],
    progress: Progress,
    server: str | None,
) -> None:
    parent = await Parent.read(stores, name)
    spec = parent.changed({"name": f"fork of {parent.end.id} at {step}", **changes})
    forking = parent.fork(step, spec, action)
    if bus := await bus_for(stores, parent.end.id, server):
        await parent.share(stores)
    else:
        own_servers.require(spec, changes)
    await launch.execute(spec, progress, (server or bus.address) if bus else None, fork=forking)


async def bus_for(stores: Stores, name: str, server: str | None) -> Bus | None:
    """Forks are played on the server that is given, or else where their parent is stored."""
    return stores.bus if server or await stores.is_on_bus(name) else None


def _without(values: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without(value, keys[key]) if key in keys else value
        for key, value in values.items()
        if key not in keys or isinstance(keys[key], Mapping)
    }
