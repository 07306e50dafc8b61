"""Putting the questions of stored episodes to another validator. No environment runs, so each is asked as it was."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from pydantic import BaseModel

from waystate.agent import State, event_for, moments, requests
from waystate.analysis.audit import Confusion, claims, truth
from waystate.analysis.drafts import Draft
from waystate.bus import discovery
from waystate.bus.abridging import Thread
from waystate.bus.calls import Caller
from waystate.errors import BadInput, CallFailure, ContextOverflow, DeadlineExceeded, Unavailable
from waystate.journal.stores import Stored, Stores
from waystate.methods import planning
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher, check_operator
from waystate.operators.variant import overridden
from waystate.running import embedded
from waystate.running.progress import Progress
from waystate.spec import Spec, merged
from waystate.system import pauses
from waystate.v1.operators_pb2 import ValidateRequest
from waystate.v1.trajectory_pb2 import Validated

Validator = Callable[[ValidateRequest, str], Awaitable[Any]]
"""It is also given the spec of the episode."""

_AT_ONCE = 4
_QUOTED_CHARS = 2000


class Disagreement(BaseModel):
    episode: str
    step: int
    predicate: str
    """The first on which they differ."""
    observation: str
    stored_k: int
    new_k: int
    true: bool | None
    """Whether the predicate held, where gold can tell."""


class Rejudged(BaseModel):
    run: str
    asked: int = 0
    """The episodes that the run was asked for."""
    episodes: int = 0
    missing: int = 0
    verdicts: int = 0
    unanswered: int = 0
    """Verdicts that the other validator could not give: refused, unreadable, or past its model's context."""
    disagreements: list[Disagreement] = []
    stored: Confusion = Confusion()
    new: Confusion = Confusion()
    """Each validator against gold, on the predicates that both spoke of."""

    def add(self, part: "Rejudged") -> None:
        for name in ("episodes", "missing", "verdicts", "unanswered", "disagreements"):
            setattr(self, name, getattr(self, name) + getattr(part, name))
        self.stored.add(part.stored)
        self.new.add(part.new)


async def rejudge(
    stores: Stores, name: str, settings: Mapping[str, Any], variant: str | None, progress: Progress
) -> Rejudged:
    """The validator is a `variant` on the bus, or else the run's own with `settings` on top, in this process.

    If it is cut short, the same call goes on from the episodes that were done.
    """
    if bool(settings) == bool(variant):
        raise BadInput("name the other validator either by --validator, --model or --set, or by --variant")
    if stray := settings.keys() - {"validator", "model"}:
        raise BadInput(f"only validator.* and model.* can be set, not {min(stray)}")
    result = Rejudged(run=await stores.resolve(name), asked=await stores.asked(name))
    if not (spec := await stores.spec(name)) or not spec.plans:
        raise BadInput(f"{result.run} holds no verdicts; only sdp, sdp-probe and full have a validator")
    chosen = _on_the_bus(stores, variant) if variant else _in_process(spec, settings, progress)
    episodes, turn = stores.episodes(result.run), asyncio.Lock()
    draft, keeps = Draft(Rejudged, [result.run, settings, variant]), True
    if draft.parts:
        progress.waiting(f"{len(draft.parts):,} episodes were rejudged before, and are kept")

    async def rejudged(stored: Stored, validator: Validator) -> Rejudged:
        nonlocal keeps
        if not (part := draft.parts.get(key := f"{stored.summary.id}/{stored.summary.attempt}")):
            await _rejudge_episode(stored, validator, part := Rejudged(run=result.run))
            try:
                if keeps and not part.missing:
                    draft.keep(key, part)
            except OSError as error:
                keeps = False
                progress.waiting(f"if this is cut short, its work is lost: {error}")
        return part

    async def work(validator: Validator) -> None:
        while True:
            async with turn:
                if not (stored := await anext(episodes, None)):
                    return
            result.add(await rejudged(stored, validator))
            progress.finished(stored.summary)

    async with chosen as validator:
        progress.began()
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(_AT_ONCE):
                    workers.create_task(work(validator))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    draft.discard()
    result.disagreements.sort(key=lambda found: (len(found.episode), found.episode))
    return result


async def _rejudge_episode(stored: Stored, validator: Validator, result: Rejudged) -> None:
    result.episodes += bool(stored.records)
    result.missing += not stored.records
    for before, event, _ in moments(stored.outline):
        if not event.HasField("validated") or not planning.checkable(before.planning, before):
            continue
        was, now = event.validated, await _ask(validator, before)
        result.verdicts += 1
        if now.unreadable:
            result.unanswered += 1
            continue
        for old, new in zip(claims(before, was), claims(before, now), strict=False):
            if old.true is not None:
                result.stored.count(said=old.certified, so=old.true)
                result.new.count(said=new.certified, so=old.true)
        if now.k != was.k:
            position = min(now.k, was.k)
            found = Disagreement(
                episode=before.id,
                step=before.steps,
                predicate=planning.checkable(before.planning, before)[position],
                observation=before.observation.text[:_QUOTED_CHARS],
                stored_k=was.k,
                new_k=now.k,
                true=truth(was, position),
            )
            result.disagreements.append(found)


async def _ask(validator: Validator, state: State) -> Validated:
    try:
        with pauses.deadline(state.spec.operator_timeout):
            return event_for(state, await validator(requests.validate(state), state.started.spec)).validated
    except (CallFailure, ContextOverflow):
        return Validated(unreadable=True)
    except TimeoutError:
        raise DeadlineExceeded(f"the validator gave no answer in {state.spec.operator_timeout:g} s") from None


@contextlib.asynccontextmanager
async def _in_process(
    spec: Spec, settings: Mapping[str, Any], progress: Progress
) -> AsyncIterator[Validator]:
    given = Spec.of(settings).model_of("validator")
    values = spec.model_dump()
    values["validator"]["evidence"] = False  # It costs a call, and changes no verdict.
    if given.base_url:
        settings = merged({"model": {"name": None}}, settings)
    spec = overridden(values, "validator", settings)
    check_operator("validator", spec)
    async with contextlib.AsyncExitStack() as stack:
        # A journal may be someone else's, so a server that only it names is not sent the API key.
        url, uses_model = given.base_url, spec.validator.implementation == "llm"
        model = spec.model_of("validator")
        if uses_model and not model.base_url:
            url = await stack.enter_async_context(
                embedded.local_model(spec.model_copy(update={"model": model}), progress)
            )
        models = await stack.enter_async_context(contextlib.aclosing(ModelClient(url)))
        if uses_model:
            await models.check(model)
        operators, text = Dispatcher(models), spec.model_dump_json()
        yield lambda request, _: operators.call(request, text)


@contextlib.asynccontextmanager
async def _on_the_bus(stores: Stores, variant: str) -> AsyncIterator[Validator]:
    if not stores.bus:
        raise BadInput("--variant needs a NATS server; start one with `waystate up`, or pass --server")
    wanted = {("validator", variant)}
    if not wanted <= discovery.healthy(await discovery.replicas(stores.bus, 2, wanted)):
        raise Unavailable(f"no validator {variant} answers; `waystate status` lists those that do")
    async with Caller.open(stores.bus) as caller:
        yield lambda request, spec: caller.call(request, variant, thread=Thread(spec))
