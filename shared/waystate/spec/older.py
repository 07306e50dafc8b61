"""Reading the specs of releases c20f56e and 9fd887f, as users wrote them and as runs stored them."""

from collections.abc import Mapping
from typing import Any

_WRITTEN_OUT = {"mask", "hints", "step_timeout", "operator_timeout", "proposer", "judge"}


def upgraded(old: Mapping[str, Any]) -> dict[str, Any]:
    # `memory` sized notes that are not taken now.
    values = {key: value for key, value in old.items() if key != "memory"}
    if "user" not in values and values.keys() >= _WRITTEN_OUT:  # A task's field of that name was its own.
        values["user"] = {"enabled": False}
    if "aids" not in values and values.keys() >= _WRITTEN_OUT:  # Every agent had them then.
        values["aids"] = "small"
        if str(values.get("env")).partition(":")[0].strip().lower() == "bfcl":  # The default then.
            values["env_options"] = {"descriptions": "compact", **values.get("env_options", {})}
    if isinstance(sdp := values.get("sdp"), Mapping):
        values["sdp"] = _renamed(sdp, "patience", "max_actions")
    probe = values.get("probe")
    if isinstance(probe, Mapping) and str(probe.get("policy")).strip().lower() == "judge":
        values["probe"] = {**probe, "policy": "ask"}
    if isinstance(prober := values.get("prober"), Mapping) and isinstance(prober.get("prompts"), Mapping):
        values["prober"] = {**prober, "prompts": _renamed(prober["prompts"], "judge", "ask")}
    return values


def _renamed(section: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    kept = {key: value for key, value in section.items() if key != old}
    return {new: section[old]} | kept if old in section else kept
