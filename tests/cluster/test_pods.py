"""What the chart and the runner make of a sandbox, with no cluster. test_sandboxes.py has what needs one."""

import asyncio
import json
import socket
import subprocess
import sys
from unittest.mock import AsyncMock

import kubernetes_validate
import pytest

from harness.manifests import containers, named, rendered
from waystate.environments.sandbox import choosing
from waystate.environments.sandbox.pods import guard, jobs, status
from waystate.environments.sandbox.pods.backend import Pod
from waystate.environments.sandbox.settings import Settings
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure

ON = "--set=sandboxes.enabled=true"


@pytest.fixture
def installed(monkeypatch):
    """Gives this process the runner's variables for sandboxes."""

    def install(*flags):
        manifests = rendered("--namespace=lab", *flags)
        for each in next(containers([named(manifests, "Deployment", "ws-runner")]))["env"]:
            if each["name"].startswith("WAYSTATE_SANDBOX"):
                monkeypatch.setenv(each["name"], each["value"].replace("$$", "$"))
        return manifests

    return install


def with_tokens(manifests):
    pods = {
        m["metadata"]["name"]: m["spec"]["template"]["spec"] for m in manifests if m["kind"] == "Deployment"
    }
    return {
        name: pod["serviceAccountName"] for name, pod in pods.items() if pod["automountServiceAccountToken"]
    }


async def test_by_default_no_pod_has_a_token_and_no_sandbox_of_any_kind_is_made(installed):
    assert not with_tokens(installed())
    with pytest.raises(BadInput, match=r"sandboxes\.enabled=true"):
        await choosing.usable(Settings())


def test_the_runner_alone_has_rights_and_only_where_there_are_no_secrets_and_no_ways_out(installed):
    manifests = installed(ON, "--set=networkPolicy.enabled=false")
    assert with_tokens(manifests) == {"ws-runner": "ws-runner"}
    binding = named(manifests, "RoleBinding", "ws-sandboxes")
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "ws-runner", "namespace": "lab"}]
    plan = jobs.Plan.given()
    assert binding["metadata"]["namespace"] == plan.namespace == "lab-ws-sandboxes"
    assert "baseline" in named(manifests, "Namespace", plan.namespace)["metadata"]["labels"].values()
    policies = [each["spec"] for each in manifests if each["kind"] == "NetworkPolicy"]
    for network in (False, True):
        labels = jobs.job("a", plan, Settings(network=network), [])["spec"]["template"]["metadata"]["labels"]
        applied = [each for each in policies if each["podSelector"]["matchLabels"].items() <= labels.items()]
        assert applied[0]["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in str(applied)
        assert any(each.get("egress") for each in applied) == network


def test_a_pod_takes_the_owners_values_and_keeps_its_guard(installed):
    own = {
        "unplug": True,
        "runtimeClassName": "gvisor",
        "builtImage": "registry/{name}:1",
        "pod": {"hostNetwork": True, "initContainers": [{"name": "own", "image": "own"}]},
        "container": {"resources": {"requests": {"memory": "16Mi"}}},
    }
    installed(ON, f"--set-json=sandboxes={json.dumps(own)}", "--set=images.pullSecrets={registry}")
    settings = Settings(build="/data/Some-Task/environment", memory_mb=300, cpus=0.5)
    job = jobs.job("a", plan := jobs.Plan.given(), settings, [])
    kubernetes_validate.validate(job, "1.34", strict=True)
    pod = job["spec"]["template"]["spec"]
    (main,), (first, _) = pod["containers"], pod["initContainers"]
    assert (pod["runtimeClassName"], pod["imagePullSecrets"]) == ("gvisor", [{"name": "registry"}])
    assert not (pod["hostNetwork"] or pod["automountServiceAccountToken"] or pod["enableServiceLinks"])
    assert "NET_ADMIN" in str(first["securityContext"]) and "NET_ADMIN" not in str(main)
    assert main["resources"]["limits"] == {"memory": "300Mi", "ephemeral-storage": "1024Mi", "cpu": "500m"}
    assert (main["image"], main["resources"]["requests"]["memory"]) == ("registry/some-task:1", "16Mi")
    assert plan.image_for(Settings(build="/data/Some-Task/tests")) == "registry/some-task-tests:1"


def test_the_guard_passes_only_once_nothing_answers():
    def guarded():
        order = {"addresses": [address], "seconds": 0, "unplug": False}
        return subprocess.run([sys.executable, "-I", guard.__file__, json.dumps(order)]).returncode

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert guarded() == guard.REACHED
    assert guarded() == 0


def stopped(code, reason="Error", **more):
    state = {"terminated": {"exitCode": code, "reason": reason}}
    return {"phase": "Failed", "containerStatuses": [{"name": jobs.MAIN, "state": state}]} | more


def conditions(**statuses):
    return [{"type": name, "status": str(value)} for name, value in statuses.items()]


@pytest.mark.parametrize(
    ("told", "blamed"),
    [
        (stopped(137, "OOMKilled"), EnvironmentCrash),
        (stopped(0, "OOMKilled"), EnvironmentFailure),
        (stopped(137, "OOMKilled", conditions=conditions(DisruptionTarget=True)), EnvironmentFailure),
        (
            stopped(137)
            | {"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."},
            EnvironmentFailure,
        ),
        (stopped(137), EnvironmentFailure),
        (stopped(137, phase="Running"), type(None)),
        (
            {"phase": "Running", "conditions": conditions(Ready=False, ContainersReady=True)},
            EnvironmentFailure,
        ),
    ],
)
def test_the_ends_that_one_healthy_node_cannot_show_are_blamed_rightly(told, blamed):
    assert type(status.ending({"metadata": {}, "spec": {}, "status": told}, Settings())) is blamed


@pytest.mark.parametrize(("said", "blamed"), [("", EnvironmentFailure), (jobs.NOT_FIRST, EnvironmentCrash)])
async def test_an_agent_that_kills_the_shell_under_an_entry_point_has_lost(said, blamed):
    pod, reader = Pod(Settings()), asyncio.StreamReader()
    reader.feed_data(f"{jobs.SAYS}{said}\n".encode())
    reader.feed_eof()
    pod._first = AsyncMock(reader=reader)
    pod._pod = AsyncMock(return_value={"metadata": {}, "spec": {}, "status": stopped(137)})
    await pod._listen()
    await pod._look()
    assert type(pod.ended.result()) is blamed


async def test_a_cluster_that_cannot_be_reached_is_to_blame_even_if_the_wait_for_its_reason_is_cut_short():
    pod = Pod(Settings())
    pod._api, pod._first = AsyncMock(), AsyncMock()
    pod._api.connect.side_effect = unreached = EnvironmentFailure("no reply")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pod.open("true", None), 0.01)
    assert pod.ended.result() is unreached
