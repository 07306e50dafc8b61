"""Finding a release's objects, by the labels that the chart gives them."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from waystate import cluster, plugins
from waystate.errors import BadInput, Unavailable, WaystateError, one_line

with plugins.needs_extra("k8s"):
    import urllib3
    from kubernetes import client, config

SERVICE = "app.kubernetes.io/component"
VARIANT = "waystate/variant"
MANAGER = "app.kubernetes.io/managed-by"

Object = dict[str, Any]
"""As the API server sends it."""

_REQUEST_SECONDS = 10


class Release:
    def __init__(self, server: str | None) -> None:
        self.namespace, self.name = cluster.parse(server)
        self.address = f"k8s://{self.namespace}/{self.name}"
        self.configuration = client.Configuration()
        try:
            config.load_kube_config(client_configuration=self.configuration)
        except (config.ConfigException, OSError) as error:
            raise BadInput(
                f"{self.address} needs a kubeconfig ({one_line(error, 100)}); set KUBECONFIG"
            ) from None
        self.configuration.retries = 1
        api = client.ApiClient(self.configuration)
        self.core, self.apps = client.CoreV1Api(api), client.AppsV1Api(api)

    def ask(self, method: Callable[..., Any], **arguments: Any) -> Object:
        """Call a method of `core` or `apps` in the release's namespace."""
        with self.explained():
            answer = method(namespace=self.namespace, _request_timeout=_REQUEST_SECONDS, **arguments)
        found: Object = self.core.api_client.sanitize_for_serialization(answer)
        return found

    def deployments(self) -> list[Object]:
        if not (found := self._labelled(self.apps.list_namespaced_deployment, {})):
            raise BadInput(f"there is no release {self.address}; `helm list --all-namespaces` lists them")
        return found

    def deployment(self, service: str, variant: str = "default") -> Object:
        named = {(label(each, SERVICE), label(each, VARIANT)): each for each in self.deployments()}
        if not (variants := [name for owner, name in named if owner == service]):
            raise plugins.unknown("service", service, list({owner for owner, _ in named}))
        if variant not in variants:
            raise plugins.unknown(f"variant of the {service}", variant, variants)
        return named[service, variant]

    def pods(self, labels: dict[str, str] | None = None) -> list[cluster.Pod]:
        return [_described(pod) for pod in self._labelled(self.core.list_namespaced_pod, labels or {})]

    def workloads(self) -> list[cluster.Workload]:
        return [
            cluster.Workload(
                name=each["metadata"]["name"],
                ready=each["status"].get("readyReplicas", 0),
                wanted=each["spec"]["replicas"],
            )
            for each in self.deployments()
        ]

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            said = error.reason
            with contextlib.suppress(ValueError, TypeError, KeyError):
                said = json.loads(error.body or "")["message"]
            cure = (
                "; ask an administrator to add you to the Helm value rbac.users or rbac.admins"
                if error.status == 403
                else ""
            )
            kind = BadInput if error.status in (409, 422) else WaystateError
            raise kind(f"Kubernetes refused: {one_line(said)}{cure}") from None
        except urllib3.exceptions.HTTPError:
            raise Unavailable(
                f"cannot reach Kubernetes at {self.configuration.host}; check `kubectl config current-context`"
            ) from None

    def _labelled(self, listing: Callable[..., Any], labels: dict[str, str]) -> list[Object]:
        labels = {"app.kubernetes.io/name": "waystate", "app.kubernetes.io/instance": self.name} | labels
        return list(self.ask(listing, label_selector=",".join(map("=".join, labels.items())))["items"])


def label(found: Object, name: str) -> str:
    return str(found["metadata"]["labels"].get(name, ""))


def _described(pod: Object) -> cluster.Pod:
    status, leaving = pod["status"], "deletionTimestamp" in pod["metadata"]
    containers = status.get("containerStatuses", [])
    containers = [*(c for c in status.get("initContainerStatuses", []) if not c["ready"]), *containers]
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    causes = [state.get("reason") for container in containers for state in container["state"].values()]
    causes.append(conditions.get("PodScheduled", {}).get("reason"))
    return cluster.Pod(
        name=pod["metadata"]["name"],
        service=label(pod, SERVICE),
        variant=label(pod, VARIANT),
        ready=conditions.get("Ready", {}).get("status") == "True" and not leaving,
        state="Terminating" if leaving else next(filter(None, causes), status["phase"]),
        restarts=sum(container["restartCount"] for container in containers),
        node=pod["spec"].get("nodeName", ""),
    )
