"""Changing a release's Deployments in ways that a later `helm upgrade` leaves alone."""

import contextlib
import copy
import time
from collections.abc import Iterator, Sequence

from waystate.cluster.release import MANAGER, SERVICE, VARIANT, Object, Release, label
from waystate.errors import BadInput, Unavailable, one_line

_SCALED_BY = "waystate/scaled-by"
"""The annotation in which the chart names the value that decides a Deployment's replicas, if one does."""
_US = "waystate"
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "ImagePullBackOff", "CrashLoopBackOff")


def scale(release: Release, service: str, variant: str, replicas: int) -> Object:
    metadata = (deployment := release.deployment(service, variant))["metadata"]
    if value := metadata.get("annotations", {}).get(_SCALED_BY):
        raise BadInput(
            f"the Helm value {value} controls how many pods {service} has, and would undo this change; "
            "change that value instead, or unset it and try again"
        )
    release.ask(
        release.apps.patch_namespaced_deployment_scale,
        name=metadata["name"],
        body=[{"op": "add", "path": "/spec/replicas", "value": replicas}],
        field_manager=_US,
    )
    return deployment


@contextlib.contextmanager
def added(
    release: Release,
    operator: str,
    variant: str,
    image: str,
    settings: Sequence[str],
    replicas: int,
    memory: str | None,
) -> Iterator[Object]:
    """A copy of the operator's default Deployment, with another image. If the block fails, it is removed."""
    if any(
        (label(each, SERVICE), label(each, VARIANT)) == (operator, variant) for each in release.deployments()
    ):
        raise BadInput(f"the {operator} has a variant {variant} already; choose another name")
    default = release.deployment(operator)
    spec, labels = copy.deepcopy(default["spec"]), {VARIANT: variant, MANAGER: _US}
    spec["selector"]["matchLabels"] |= labels
    spec["template"]["metadata"]["labels"] |= labels
    container = spec["template"]["spec"]["containers"][0]
    # Kubernetes expands $(NAME) in arguments, and $$ is its escape.
    flags = [f"--variant={variant}", *(f"--set={setting}".replace("$", "$$") for setting in settings)]
    container["args"] = [a for a in container["args"] if not a.startswith(("--variant=", "--set="))] + flags
    if image != container["image"]:
        _share_model_cache(release, spec["template"]["spec"]["volumes"])
    for each in (container, *spec["template"]["spec"].get("initContainers", [])):
        if each is container or each["name"] == "packages":
            each["image"] = image
    if memory:
        resources = container.setdefault("resources", {})
        for bound in ("requests", "limits"):
            resources.setdefault(bound, {})["memory"] = memory
    owner = {key: default["metadata"][key] for key in ("name", "uid")}
    metadata = {
        "name": f"{owner['name']}-{variant}-added",  # So that the chart may yet get a variant of this name.
        "labels": default["metadata"]["labels"] | labels,
        # So that `helm uninstall` removes it.
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", **owner}],
    }
    body = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": spec | {"replicas": replicas},
    }
    created = release.ask(release.apps.create_namespaced_deployment, body=body, field_manager=_US)
    try:
        yield created
    except BaseException:
        remove(release, created)
        raise


def removable(release: Release, operator: str, variant: str) -> Object:
    if label(deployment := release.deployment(operator, variant), MANAGER) != _US:
        raise BadInput(
            f"the variant {variant} comes from the Helm chart, so an upgrade would bring it back; "
            "remove it from the chart's values instead"
        )
    return deployment


def remove(release: Release, deployment: Object) -> None:
    release.ask(release.apps.delete_namespaced_deployment, name=deployment["metadata"]["name"])


def await_ready(release: Release, deployment: Object, replicas: int, seconds: float) -> None:
    give_up, name = time.monotonic() + seconds, deployment["metadata"]["name"]
    while True:
        pods = release.pods(deployment["spec"]["selector"]["matchLabels"])
        if sum(pod.ready for pod in pods) == replicas:
            return
        stuck = next((pod for pod in pods if pod.state in _HOPELESS), None)
        if stuck or time.monotonic() > give_up:
            stuck = stuck or next((pod for pod in pods if not pod.ready), None)
            cause = (
                f"{stuck.state}{_last_words(release, stuck.name)}"
                if stuck
                else "Kubernetes has not created the pods that were asked for"
            )
            raise Unavailable(f"{name} did not become ready: {cause}")
        time.sleep(0.5)


def _last_words(release: Release, pod: str) -> str:
    """The chart has Kubernetes keep the end of a failed container's log."""
    status = release.ask(release.core.read_namespaced_pod, name=pod)["status"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    states = [c[key] for c in containers for key in ("lastState", "state") if key in c]
    messages = [part.get("message") for state in states for part in state.values()]
    messages += [condition.get("message") for condition in status.get("conditions", [])]
    said = next(filter(None, messages), "").strip()
    return f" ({one_line(said.splitlines()[-1])})" if said else ""


def _share_model_cache(release: Release, volumes: list[Object]) -> None:
    """The chart gives `volumes.modelCache` only to the images that load models, and another image may be one."""
    theirs = (
        volume for each in release.deployments() for volume in each["spec"]["template"]["spec"]["volumes"]
    )
    if cache := next((v for v in theirs if v["name"] == "cache" and "emptyDir" not in v), None):
        volumes[:] = [cache if volume["name"] == "cache" else volume for volume in volumes]
