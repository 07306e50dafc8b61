"""One update, from a batch's ids to its figures. The learner does the same embedded and on the bus."""

import asyncio
import math
import statistics
import time
from collections import Counter

from waystate import journal
from waystate.agent import fold
from waystate.journal.averages import mean_figures
from waystate.journal.intervals import effective_size
from waystate.journal.summarizing import summarize
from waystate.kernel import episode_id
from waystate.training import Learner, Sample, samples
from waystate.training.settings import Training
from waystate.v1.training_pb2 import Batch
from waystate.v1.trajectory_pb2 import Event


async def learn(
    learner: Learner, training: Training, batch: Batch, reader: journal.Reader
) -> dict[str, float]:
    began = time.monotonic()
    groups, journals, drops = await samples_of(training, batch, reader)
    flat = sum(map(samples.are_flat, groups))
    kept = groups
    if training.train.drop_flat:
        kept, drops["flat group"] = [group for group in groups if not samples.are_flat(group)], flat
    found = [sample for group in kept for sample in group]
    figures = await asyncio.to_thread(learner.update, found)
    if flat and not found:  # A collapse shows in the groups that were dropped. Forced tokens have exactly 0.
        surprises = [
            -value for group in groups for sample in group for value in sample.tokens.logprobs if value
        ]
        figures["entropy"] = statistics.fmean(surprises or [0])
    if not training.train.learner.kl:  # The reference policy was not evaluated.
        figures.pop("kl", None)
    episodes = [summarize(fold(events), events, 0) for events in journals]
    means = mean_figures(scored := [episode for episode in episodes if episode.success is not None])
    if scored:
        worth = effective_size([e.seed for e in scored], [bool(e.success) for e in scored])
        figures |= {"episodes": len(scored), "effective_episodes": worth}
        figures["first_episode"] = min(episode.index for episode in scored)
    figures |= {name: means[name] for name in ("success", "score", "steps") if name in means}
    figures |= {f"dropped/{reason}": count for reason, count in drops.items() if count}
    figures |= {
        "flat_groups": flat / max(1, sum(map(bool, groups))),
        "staleness": batch.version - 1 - batch.policy_version,
        "responses": len(found),
        "tokens": sum(len(sample.tokens.prompt_ids) + len(sample.tokens.sampled_ids) for sample in found),
        "mean_absolute_advantage": statistics.fmean([abs(sample.advantage) for sample in found] or [0]),
        "update_seconds": time.monotonic() - began,
    }
    return {name: value for name, value in figures.items() if math.isfinite(value)}  # JSON has no NaN.


async def samples_of(
    training: Training, batch: Batch, reader: journal.Reader
) -> tuple[list[list[Sample]], list[list[Event]], Counter[str]]:
    """Those of each group, with the journals that they came from, and what was left out."""
    found, journals, drops = [], [], Counter(batch.drops)
    for group in batch.groups:
        arms = await journals_of(batch.run_id, group, reader)
        journals += [events for arm in arms for events in arm]
        found.append(samples.of_group(arms, training, drops))
    return found, journals, drops


async def journals_of(run_id: str, group: Batch.Group, reader: journal.Reader) -> list[list[list[Event]]]:
    """Those of each arm."""
    return [
        [journal.events_of(await reader.records(episode_id(run_id, index))) for index in arm.episodes]
        for arm in group.arms
    ]
