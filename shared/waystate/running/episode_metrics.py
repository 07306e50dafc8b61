"""Prometheus metrics of finished episodes. Every label has a small, fixed set of values."""

from prometheus_client import Counter, Histogram

from waystate import plugins
from waystate.journal.summary import Episode
from waystate.rpc import OPERATORS
from waystate.spec import Spec, presets

_LABELS = ["env", "agent"]
_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9, 1)
_STEPS = (1, 3, 10, 30, 100, 300, 1000)

_EPISODES = Counter("waystate_episodes", "Finished episodes.", [*_LABELS, "stop_reason", "success"])
_PRICED = Counter("waystate_priced_episodes", "Finished episodes that had a price.", _LABELS)
_COST = Counter("waystate_episode_cost", "In the currency of model.price.", [*_LABELS, "operator"])
_TOTALS = {
    name: Counter(f"waystate_episode_{name}", meaning, _LABELS)
    for name, meaning in {
        "steps": "Actions and probes.",
        "probes": "Probes.",
        "certified": "Certified states that stood at the end.",
        "revoked": "Certified states that were revoked.",
        "false_claims": "Goals certified while the environment said otherwise.",
        "replans": "Replans.",
        "prompt_tokens": "Prompt tokens.",
        "cached_tokens": "Prompt tokens that the server had cached.",
        "completion_tokens": "Completion tokens.",
    }.items()
}
_SPREADS = {
    name: Histogram(f"waystate_episode_{name}", meaning, _LABELS, buckets=buckets)
    for name, (meaning, buckets) in {
        "seconds": ("Time from claim to stop.", _STEPS),
        "valid_action_rate": ("Actions that the environment accepted.", _SHARES),
        "probe_budget_used": ("Probes over the probe budget.", _SHARES),
        "useful_probe_rate": ("Probes that changed a belief.", _SHARES),
        "belief_accuracy": ("Beliefs equal to gold at the end.", _SHARES),
        "mean_belief_accuracy": ("Beliefs equal to gold, over all steps.", _SHARES),
        "collapse_onset": ("The first of two steps in a row under 0.6 accuracy.", _STEPS),
        "recovery_rate": ("Falls under 0.6 accuracy made good in three steps.", _SHARES),
        "confident_wrong_rate": ("Wrong beliefs among the confident ones.", _SHARES),
    }.items()
}
_BY_TYPE = Histogram(
    "waystate_episode_belief_accuracy_by_type",
    "Beliefs equal to gold at the end, by category.",
    [*_LABELS, "type"],
    buckets=_SHARES,
)


def record(spec: Spec, episode: Episode) -> None:
    labels = (
        spec.env_name if spec.env_name in plugins.installed("environments") else "unknown",
        spec.agent if spec.agent in presets.names() else "custom",
    )
    success = "unscored" if episode.success is None else str(episode.success).lower()
    _EPISODES.labels(*labels, episode.stop_reason, success).inc()
    _PRICED.labels(*labels).inc(episode.cost is not None)
    for operator in episode.cost_by_operator.keys() & OPERATORS:
        _COST.labels(*labels, operator).inc(episode.cost_by_operator[operator] or 0)
    for name, counter in _TOTALS.items():
        counter.labels(*labels).inc(getattr(episode, name))
    for name, histogram in _SPREADS.items():
        if (value := getattr(episode, name)) is not None:
            histogram.labels(*labels).observe(value)
    for category in episode.belief_accuracy_by_type.keys() & {"spatial", "procedural"}:
        _BY_TYPE.labels(*labels, category).observe(episode.belief_accuracy_by_type[category])
