"""What a sandbox's pod is made of. It belongs to a Job, since the cluster deletes a finished one by itself."""

import inspect
import json
import os
import shlex
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from waystate.environments.sandbox.pods import guard
from waystate.environments.sandbox.settings import Settings
from waystate.errors import BadInput, one_line
from waystate.spec import merged

PLAN = "WAYSTATE_SANDBOX_PODS"
LABEL = "waystate/sandbox"
GUARD, MAIN = "guard", "sandbox"
LEASE_SECONDS = 90
"""A Job's deadline is only this far off, and is put off for as long as its episode lasts."""
SAYS, KILLED, NOT_FIRST = "waystate says ", "killed", "not first"

_KEPT_SECONDS = 30
"""Long enough to read why a pod has ended."""
_POLICY_SECONDS = 10
_STAYS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
"""An autoscaler would take a Job's pod for one that can start again elsewhere."""
_WATCHING = f"""
trap '' HUP INT QUIT TERM
most=$1
over() {{ set -- /proc/[0-9]*/task/*; [ $# -gt $most ]; }}
while read -r word; do
  if over && {{ [ "$BASH" ] || (:); over; }}; then kill -9 -1; echo {SAYS}{KILLED}; fi
  [ -z "$word" ] || {{ [ $$ = 1 ] || echo {SAYS}{NOT_FIRST}; echo "{SAYS}$word"; }}
done
exit 0
"""
"""The first process. For each line of input it counts the threads, which takes no new process, and repeats the line.

Unlike other shells, bash reaps the processes that it inherits while it reads. The others do when they wait for one.
"""


class Plan(BaseModel):
    """The owner's part, which the Helm chart gives to the runner. No spec can change it."""

    namespace: str
    labels: dict[str, str]
    pod: dict[str, Any]
    container: dict[str, Any]
    guard: dict[str, Any]
    unplug: bool
    image: str
    built_image: str
    nats: list[str]
    runners_port: int

    @classmethod
    def given(cls) -> Self:
        if not (text := os.environ.get(PLAN)):
            raise BadInput(
                "pods are made only by a runner of the Helm chart, whose owner must set sandboxes.enabled=true"
            )
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise BadInput(f"{PLAN} is not as this version's chart writes it: {one_line(error)}") from None

    def image_for(self, settings: Settings) -> str:
        if not settings.build:
            return settings.image or self.image
        folder = Path(settings.build)
        of_harbor = {"environment": folder.parent.name, "tests": f"{folder.parent.name}-tests"}
        name = of_harbor.get(folder.name, folder.name).lower()
        if not self.built_image:
            raise BadInput(
                f"a cluster cannot build {one_line(folder, 200)}/Dockerfile; push it as REGISTRY/{name}:TAG, and "
                "have the owner set the chart's sandboxes.builtImage to REGISTRY/{name}:TAG"
            )
        return self.built_image.replace("{name}", name)


def job(name: str, plan: Plan, settings: Settings, forbidden: list[tuple[str, int]]) -> dict[str, Any]:
    """The pod starts only if it can connect to none of the addresses that are `forbidden`."""
    labels = plan.labels | {LABEL: name, "waystate/network": json.dumps(settings.network)}
    order = {
        "addresses": forbidden,
        "seconds": _POLICY_SECONDS,
        "unplug": plan.unplug and not settings.network,
    }
    checking = _verbatim("python3", "-I", "-c", inspect.getsource(guard), json.dumps(order))
    # A name that cannot be looked up then fails at once.
    no_names = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    pod = ({} if settings.network else no_names) | plan.pod
    pod |= {
        "restartPolicy": "Never",
        "hostNetwork": False,  # Whatever the owner says, or the guard might unplug the node.
        "initContainers": [plan.guard | {"name": GUARD, "command": checking}, *pod.get("initContainers", ())],
        "containers": [_container(plan, settings)],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": LEASE_SECONDS,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": labels, "annotations": _STAYS}, "spec": pod},
        },
    }


def _container(plan: Plan, settings: Settings) -> dict[str, Any]:
    """It reserves all that it may use, so that no sandbox is killed for what another has taken."""
    limits = {"memory": f"{settings.memory_mb}Mi", "ephemeral-storage": f"{settings.disk_mb}Mi"}
    cpu = {"cpu": f"{max(10, round(1000 * settings.cpus))}m"} if settings.cpus else {}
    is_named = bool(settings.image or settings.build)
    usual = {"resources": {"limits": limits | cpu, "requests": limits | (cpu or {"cpu": "50m"})}}
    first = f'exec "$(command -v bash || echo sh)" -c {shlex.quote(_WATCHING)} sandbox {settings.processes}'
    return merged(usual | ({} if is_named else {"workingDir": "/work"}), plan.container) | {
        "name": MAIN,
        "image": plan.image_for(settings),
        "args" if settings.entrypoint and is_named else "command": _verbatim("sh", "-c", first),
        "stdin": True,
        "stdinOnce": True,
    }


def _verbatim(*words: str) -> list[str]:
    """Kubernetes would put variables in."""
    return [word.replace("$", "$$") for word in words]
