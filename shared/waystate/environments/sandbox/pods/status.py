"""What a pod's status says about its sandbox, and who is to blame."""

from typing import Any

from waystate.environments.sandbox.pods import guard
from waystate.environments.sandbox.pods.jobs import GUARD, MAIN
from waystate.environments.sandbox.settings import Settings
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, one_line

_Object = dict[str, Any]

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_OBSTACLES = ("FailedCreate", "FailedCreatePodSandBox", "FailedMount")
"""The reasons of events. A pod that only lacks a node is not among them, since other sandboxes will end."""
_FROM_OUTSIDE = (0, 255)
"""Nothing inside can end our shell's input. The second is for a node that has restarted."""


def is_running(pod: _Object) -> bool:
    return "running" in _states(pod).get(MAIN, {})


def require_cut_off(pod: _Object, settings: Settings) -> None:
    ended = _states(pod).get(GUARD, {}).get("terminated", {})
    if ended.get("exitCode") != guard.REACHED:
        return
    said = f"a sandbox's pod could connect to {one_line(ended.get('message', 'the cluster'), 60)}"
    if settings.network:
        raise BadInput(
            f"{said}, which is closed even to one with a network; that needs a cluster which enforces "
            "NetworkPolicies, and rules in the chart's sandboxes.egress that leave this address out"
        )
    raise BadInput(
        f"{said}, so this cluster's NetworkPolicies do not cut it off; its owner can have them enforced, or set "
        "the chart's sandboxes.unplug=true"
    )


def obstacle(pod: _Object | None, events: list[_Object]) -> str:
    """What keeps it from starting, if waiting is unlikely to help."""
    for state in _states(pod or {}).values():
        if (waiting := state.get("waiting")) and waiting.get("reason") not in _ON_ITS_WAY:
            return _told(waiting)
    return latest(events) if events and _last(events)["reason"] in _OBSTACLES else ""


def latest(events: list[_Object]) -> str:
    return _told(_last(events)) if events else "Kubernetes gives no reason"


def ending(pod: _Object | None, settings: Settings, *, is_first: bool = True) -> EnvironmentFailure | None:
    """Why it has ended. None if it has not, or if the kubelet has yet to say why.

    Nothing inside can kill our shell if that `is_first`, as it is unless an entry point has stayed.
    """
    status = (pod or {}).get("status", {})
    if status.get("reason") == "Evicted" and all(
        word in status.get("message", "") for word in ("ephemeral", "limit")
    ):
        return EnvironmentCrash(f"the sandbox's files took more than {settings.disk_mb:,} MB")
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if (disruption := conditions.get("DisruptionTarget", {})).get("status") == "True":
        return EnvironmentFailure(f"the cluster has stopped the sandbox's pod: {_told(disruption)}")
    if not pod or pod["metadata"].get("deletionTimestamp"):
        return EnvironmentFailure("the sandbox's pod was deleted")
    if status.get("phase") not in ("Succeeded", "Failed"):
        # Only the controller that misses a node sets the one without the other.
        ready = [conditions.get(name, {}).get("status") for name in ("Ready", "ContainersReady")]
        is_lost = ready == ["False", "True"] and not pod["spec"].get("readinessGates")
        return EnvironmentFailure("the node of the sandbox's pod does not answer") if is_lost else None
    ends = {name: state["terminated"] for name, state in _states(pod).items() if "terminated" in state}
    if status.get("reason") or not ends:
        return EnvironmentFailure(f"the cluster has stopped the sandbox's pod: {_told(status)}")
    name, end = list(ends.items())[-1]
    # On cgroup v1 this reason stays from any command that was killed for its memory, even if the sandbox went on.
    if name == MAIN and end.get("reason") == "OOMKilled" and end["exitCode"]:
        return EnvironmentCrash(f"the sandbox used more than {settings.memory_mb:,} MB of memory")
    if name != MAIN or end["exitCode"] in _FROM_OUTSIDE or (is_first and end["exitCode"] == 128 + 9):
        return EnvironmentFailure(
            f"the pod's container `{name}` stopped with status {end['exitCode']}: {_told(end)}"
        )
    return EnvironmentCrash(f"the sandbox's first process ended with status {end['exitCode']}: {_told(end)}")


def _states(pod: _Object) -> dict[str, _Object]:
    status = pod.get("status", {})
    every = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return {each["name"]: each.get("state", {}) for each in every}


def _last(events: list[_Object]) -> _Object:
    """The time is in whole seconds, and a name ends with a finer one."""
    return max(events, key=lambda event: (event.get("lastTimestamp") or "", event["metadata"]["name"]))


def _told(about: _Object) -> str:
    return one_line(about.get("message") or about.get("reason") or "no reason is given")
