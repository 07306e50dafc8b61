"""Having a model of the user's choice name the causes of a run's losses."""

import contextlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from waystate.analysis.causes import names
from waystate.analysis.causes.groups import EXAMPLES, Case, Cause
from waystate.analysis.totals import Analysis
from waystate.errors import BadInput, ContextOverflow, WaystateError, one_line
from waystate.journal.stores import Stores
from waystate.model import prompts
from waystate.model.client import ModelClient
from waystate.model.records import Reply
from waystate.running import embedded
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.sections import ModelSpec

_GROUPS, _NAME_CHARS, _QUOTED_CHARS = 20, 100, 300
_REPLY_TOKENS = 1024
"""Without a limit, a small one may never stop."""
_LINE = re.compile(r"^[ *#-]*(?:Group )?(\d{1,3})\**[.):]\** +(.+)$", re.MULTILINE | re.IGNORECASE)


def chosen(settings: Mapping[str, Any]) -> ModelSpec:
    """Never the run's own, since a journal may be somebody else's and name a server of theirs."""
    if stray := settings.keys() - {"model"}:
        raise BadInput(f"only model.* can be set, not {min(stray)}")
    if not ((model := Spec.of(settings).model).name or model.base_url):
        raise BadInput("choose the model that names the causes, with --model or --base-url")
    return model


async def name_causes(
    stores: Stores, analyses: Sequence[Analysis], model: ModelSpec, progress: Progress
) -> None:
    """In one call for each run, so that the names tell its largest groups apart."""
    if not (analyses := [found for found in analyses if found.causes]):
        return
    async with _client(model, progress) as models:
        for found in analyses:
            reply, causes = await _ask(stores, models, model, found.causes[:_GROUPS])
            text = reply.call.reply.rpartition("\n")[0] if reply.limit else reply.call.reply
            given = {int(number): name.strip(' \r*"') for number, name in _LINE.findall(text)}
            named = [one_line(given.get(number, ""), _NAME_CHARS) for number in range(1, len(causes) + 1)]
            if not any(named):
                progress.warn(f"the model named no cause of {found.run}; it said {one_line(text, 200)!r}")
                continue
            for position, cause in enumerate(found.causes):
                cause.name = named[position] if position < len(named) else ""
            found.named_by = reply.call.model
            try:
                names.keep(found.run, found.named_by, causes)
            except WaystateError as error:
                progress.warn(f"the names are not kept: {error}")


async def _ask(
    stores: Stores, models: ModelClient, model: ModelSpec, causes: Sequence[Cause]
) -> tuple[Reply, Sequence[Cause]]:
    """Of as many groups as its context holds."""
    groups = [(cause, [await _told(stores, case) for case in cause.episodes[:EXAMPLES]]) for cause in causes]
    while True:
        chat = prompts.render(prompts.packaged(__package__, "name_causes"), {"groups": groups})
        try:
            return await models.chat(model, chat, seed=0, max_tokens=_REPLY_TOKENS), causes[: len(groups)]
        except ContextOverflow:
            if not (groups := groups[: len(groups) // 2]):
                raise


async def _told(stores: Stores, case: Case) -> dict[str, str]:
    parts = {"what went wrong": case.said}
    async for stored in stores.episodes(case.episode):
        goal = next((e.reset.task.goal for e in stored.outline if e.HasField("reset")), "")
        lost = stored.summary
        parts = {"task": goal, "answer": lost.answer or "", "expected": str(lost.expected or "")} | parts
    return {label: one_line(text, _QUOTED_CHARS) for label, text in parts.items() if text}


@contextlib.asynccontextmanager
async def _client(model: ModelSpec, progress: Progress) -> AsyncIterator[ModelClient]:
    async with contextlib.AsyncExitStack() as stack:
        url = model.base_url or await stack.enter_async_context(
            embedded.local_model(Spec(model=model), progress)
        )
        models = await stack.enter_async_context(contextlib.aclosing(ModelClient(url)))
        await models.check(model)
        yield models
