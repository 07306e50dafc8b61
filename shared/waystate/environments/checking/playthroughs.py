"""Playing an environment with no agent, and keeping all that it said. The checker's evidence."""

import functools
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from waystate.agent import answers, apply, fold
from waystate.environments.checking import calls
from waystate.environments.hosting.hosts import Host, Hosts
from waystate.environments.hosting.session import Session, act, features
from waystate.environments.tools import users
from waystate.errors import EnvironmentFailure
from waystate.kernel import commands
from waystate.kernel.conversing import tools_after
from waystate.spec import Spec
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.trajectory_pb2 import Event, Features, Started
from waystate.v1.world_pb2 import Field, Observation, Task, Tool

_RANDOM_STEPS = 20
_EXPERT_STEPS = 1000
_GUESSES = ("look", "wait", "help")


class Probed(NamedTuple):
    step: int
    field: str
    answer: object
    gold: str | None


@dataclass
class Playthrough:
    seed: int
    task: Task
    observations: list[Observation]
    """The first, and then one for each action."""
    actions: list[str] = field(default_factory=list)
    probes: list[Probed] = field(default_factory=list)
    slowest: float = 0
    """The seconds of the longest call."""
    lacked_user: bool = False
    """Whether a model would have answered as the user. A check calls none, so the talk ended there."""

    @property
    def tools(self) -> list[Tool]:
        """Those that can be called now."""
        return list(functools.reduce(tools_after, self.observations, tuple[Tool, ...]()))

    @property
    def probeable(self) -> list[str]:
        declared = [one for observation in self.observations for one in observation.fields]
        return list(dict.fromkeys(one.id for one in declared if one.kind and not one.note))


class _Timed:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.slowest = 0.0

    async def call(self, method: str, *arguments: object) -> Any:
        began = time.monotonic()
        result = await self._host.call(method, *arguments)
        self.slowest = max(self.slowest, time.monotonic() - began)
        return result


async def play_through(
    hosts: Hosts,
    spec: Spec,
    seed: int,
    actions: Sequence[str] | None = None,
    *,
    expert: bool = False,
    probe: int | None = None,
    known: Sequence[str] = (),
) -> Playthrough:
    """Take `actions`, or the expert's, or random ones, which with tools may be among the `known`.

    With `probe`, probe before each action: the fields in turn, starting from that one.
    """
    async with hosts.lend(spec) as lent:
        host, dice = _Timed(lent), random.Random(seed)
        state = fold([Event(started=Started(seed=seed, spec=spec.model_dump_json()))])
        reset = (await Session(host).carry_out(commands.Reset(), state)).reset
        made = Playthrough(seed, reset.task, [reset.observation])
        state = apply(state, Event(reset=reset))

        async def no_model(question: users.Question) -> None:
            made.lacked_user |= question.is_for_a_model(spec)

        users.PLAYER.set(no_model)
        horizon, most = state.horizon, _EXPERT_STEPS if expert else spec.horizon or _RANDOM_STEPS
        for step in range(most if actions is None else len(actions)):
            if not spec.horizon:
                horizon = max(horizon, step + made.observations[-1].horizon)
            if made.observations[-1].done or (actions is None and step >= horizon):
                break
            if actions is not None:
                action = actions[step]
            else:
                action = (
                    await host.call("expert") if expert else _at_random(made, reset.features, known, dice)
                )
            if not isinstance(action, str):
                raise EnvironmentFailure(f"`expert` must return a str, not {type(action).__name__}")
            if not action:
                break
            if reset.features.uses:
                _check_uses(await host.call("uses", action))
            if probe is not None and (fields := made.probeable):
                name = fields[(probe + step) % len(fields)]
                answer = await host.call("probe", name)
                answer = answer.value if isinstance(answer, events.Probed) else answer
                made.probes.append(Probed(step, name, answer, (await _gold(host, spec)).get(name)))
            made.actions.append(action)
            made.observations.append(await act(host, answers.from_text(state, action)))
        await _gold(host, spec)
        made.slowest = host.slowest
        return made


def _at_random(made: Playthrough, has: Features, known: Sequence[str], dice: random.Random) -> str:
    """These actions are taken many times, so a tool that may change the outside world is left alone."""
    tools = [tool for tool in made.tools if tool.read_only or has.replay]
    guesses = calls.guesses(tools, made.task.goal, known, dice) if made.tools else _GUESSES
    return dice.choice(made.observations[-1].actions or guesses)


def _check_uses(uses: object) -> None:
    if not isinstance(uses, list | tuple | set) or not all(isinstance(name, str) for name in uses):
        raise EnvironmentFailure("`uses` must return a list of field ids")


async def _gold(host: Host, spec: Spec) -> Mapping[str, str]:
    match await host.call("gold") if features(spec.env_name).gold else []:
        case [*pairs] if all(_is_gold(pair) for pair in pairs):
            return {one.id: value for one, value in pairs}
    raise EnvironmentFailure("`gold` must return a list of (Field, str)")


def _is_gold(pair: object) -> bool:
    match pair:
        case (Field(), str()):
            return True
    return False
