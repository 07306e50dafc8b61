"""The chart as Helm renders it. test_release.py has what needs a cluster."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer

import waystate
from harness.kube import CHART, ROOT, output
from harness.manifests import containers, named, rendered
from harness.support import NEWEST_NATS, nats_server, need
from waystate.bus import layout
from waystate.cli import app

VALUES = sorted(ROOT.glob("deploy/values/values-*.yaml"))
EXTERNAL = [
    "--set=nats.url=tls://bus:4222,nats.existingSecret=bus,model.kind=external,model.url=http://llm/v1",
    "--set=model.existingSecret=keys,volumes.data.configMap.name=tasks,images.pullSecrets={registry}",
    "--set=rbac.admins[0].kind=Group,rbac.admins[0].name=platform,console.existingSecret=viewers",
    "--set=retention.days=30,defaults.packages={mine==1.2},defaults.secrets={index},allowed.urls={http://mcp:8000}",
    "--set=gateway.packages={/data/agent.whl},gateway.autoscaling.max=4,allowed.agents={node /app/agent.js}",
    "--set=sandboxes.enabled=true,sandboxes.runtimeClassName=gvisor",
    "--set-json",
    'operators.validator.nli={"image": "torch", "replicas": 2, "set": {"validator.implementation": "nli"}}',
]


@pytest.fixture(autouse=True)
def helm():
    need(shutil.which("helm"), "Helm")


@pytest.mark.parametrize(
    "flags",
    [[], EXTERNAL, *([f"--values={path}"] for path in VALUES)],
    ids=["default", "external", *(path.stem for path in VALUES)],
)
@pytest.mark.slow
def test_the_manifests_meet_the_schemas_and_our_commands_take_their_arguments(flags):
    output("helm", "lint", "--strict", CHART, *flags)
    manifests, commands = rendered(*flags), typer.main.get_command(app).commands
    for manifest in manifests:
        if not manifest["apiVersion"].startswith(
            ("monitoring.coreos.com", "keda.sh")
        ):  # Not Kubernetes' own.
            kubernetes_validate.validate(manifest, "1.34", strict=True)
    for container in containers(manifests):
        assert container["securityContext"]["readOnlyRootFilesystem"]
        if "command" not in container:
            name, *arguments = (
                argument.replace("=/data", "=/").replace("$(NODE)", "0") for argument in container["args"]
            )
            commands[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("typo", "said"),
    [
        ("runner.replica=2", "replica"),
        ("operators.validater.default.replicas=1", "validater"),
        ("operators.validator.Big_One.replicas=1", "Big_One"),
        ("nats.replicas=2", "replicas"),
        ("model.kind=gpu", "kind"),
        ("model.kind=external", "model.url"),
        ("model.kind=vllm,model.name=me/qwen3-8b-tuned", "Add --tool-call-parser=NAME to model.vllm.args"),
        (
            "model.kind=vllm,model.name=Qwen/Qwen2.5-Coder-7B-Instruct",
            "how Qwen/Qwen2.5-Coder-7B-Instruct writes",
        ),
        ("model.kind=vllm,model.vllm.args={--max-lora-rank=48}", "=48, but vLLM takes only 1, 8, 16"),
        ("model.kind=vllm,model.vllm.args={--max_lora_rank,x}", "rank x, but vLLM takes only"),
        ("training.enabled=true,training.nodes=2", "needs training.weights.address or volumes.weights"),
        ("training.weights.address=gs://bucket", "address"),
        ("monitoring.dashboard=true", "dashboard"),
        ("nats.storage.limit=17GB", "such as 20Gi"),
        ("defaults.autoscaling.keda=true,defaults.autoscaling.max=2", "runner.autoscaling"),
        ("runner.autoscaling.keda=true,runner.autoscaling.max=2,nats.url=nats://bus", "nats.monitor"),
        ("allowed.urls={http://a},runner.env.WAYSTATE_ALLOWED_URLS=http://b", "keep one"),
        ("allowed.agents={a},gateway.env.WAYSTATE_ALLOWED_COMMANDS=b", "keep one"),
        ("sandboxes.enabled=true,sandboxes.namespace=default", "must not be the release's own"),
        ("sandboxes.builtImage=registry/tasks:1", "builtImage"),
        ("gateway.packages={my-agent==1.2}", "add your index to networkPolicy.agentEgress"),
    ],
)
def test_a_typo_is_refused(typo, said):
    done = subprocess.run(["helm", "template", CHART, f"--set={typo}"], capture_output=True, text=True)
    assert done.returncode and said in done.stderr


def test_replicas_are_left_out_unless_set_so_that_an_upgrade_keeps_them():
    manifests = rendered(*EXTERNAL)
    assert "replicas" not in named(manifests, "Deployment", "ws-validator")["spec"]
    assert named(manifests, "Deployment", "ws-validator-nli")["spec"]["replicas"] == 2
    ours = [each for each in manifests if each["kind"] in ("StatefulSet", "Secret", "Service")]
    assert [(each["kind"], each["metadata"]["name"]) for each in ours] == [("Service", "ws-console")]


def test_the_console_has_a_token_and_no_key_of_the_model():
    for flags, secret in (([], "ws-console"), (EXTERNAL, "viewers")):
        (container,) = containers([named(rendered(*flags), "Deployment", "ws-console")])
        (token,) = [each for each in container["env"] if each["name"] == "WAYSTATE_CONSOLE_TOKEN"]
        assert token["valueFrom"]["secretKeyRef"]["name"] == secret and "keys" not in str(
            container["envFrom"]
        )
    assert "console" not in str(rendered("--set=console.enabled=false"))


def test_a_variants_settings_stay_text():
    prompt = 'Is "$(HOME)" so?\n{{ target }}'
    values = json.dumps({"set": {"validator.prompts.validate": prompt, "validator.threshold": 1000000}})
    manifests = rendered("--set-json", f"operators.validator.own={values}")
    (container,) = containers([named(manifests, "Deployment", "ws-validator-own")])
    assert container["args"][-2:] == [
        f"--set=validator.prompts.validate={prompt.replace('$', '$$')}",
        "--set=validator.threshold=1000000",
    ]


def variables(manifests, name):
    container, *_ = containers([named(manifests, "Deployment", name)])
    return {each["name"]: each.get("value") for each in container["env"]}


def test_an_agents_pod_has_its_own_secrets_and_commands_and_nothing_that_is_meant_for_others():
    manifests = rendered(
        *EXTERNAL,
        "--set=gateway.image=mine:1,gateway.secrets={tickets},volumes.modelCache.hostPath.path=/models",
        "--set=defaults.env.WAYSTATE_API_KEY=sesame,defaults.env.TZ=UTC,allowed.commands={mcp-server-git}",
        "--set=defaults.env.OPENAI_API_KEY=sesame,defaults.env.ANTHROPIC_API_KEY=sesame",
    )
    pod = named(manifests, "Deployment", "ws-gateway")["spec"]["template"]["spec"]
    (container,), (installer,) = pod["containers"], pod["initContainers"]
    assert [each["secretRef"]["name"] for each in container["envFrom"]] == ["bus", "tickets"]
    assert "/data" not in str(container) and "/data" in str(installer["volumeMounts"])
    assert not re.search("sesame|mine==|/models", str(pod)) and installer["args"] == ["/data/agent.whl"]
    gateway, runner = variables(manifests, "ws-gateway"), variables(manifests, "ws-runner")
    assert (gateway["TZ"], runner["WAYSTATE_API_KEY"]) == ("UTC", "sesame")
    assert gateway["WAYSTATE_ALLOWED_COMMANDS"] == "node /app/agent.js"
    assert runner["WAYSTATE_ALLOWED_COMMANDS"] == "mcp-server-git"
    plain = rendered("--set=defaults.env.WAYSTATE_ALLOWED_COMMANDS=ls,volumes.data.configMap.name=tasks")
    assert not re.search("ALLOWED|tasks", str(named(plain, "Deployment", "ws-gateway")))


def test_the_model_admits_all_of_our_pods_but_the_gateway_which_admits_only_scrapers():
    def selected(selector):
        return {
            labels["app.kubernetes.io/component"]
            for labels in pods
            if selector["matchLabels"].items() <= labels.items()
            and all(
                (labels[each["key"]] in each["values"]) == (each["operator"] == "In")
                for each in selector.get("matchExpressions", [])
            )
        }

    manifests = rendered()
    workloads = [each for each in manifests if each["kind"] in ("Deployment", "StatefulSet")]
    pods = [each["spec"]["template"]["metadata"]["labels"] for each in workloads]
    others, gateway = (named(manifests, "NetworkPolicy", name)["spec"] for name in ("ws", "ws-gateway"))
    peers = {port["port"]: rule["from"][0] for rule in others["ingress"] for port in rule["ports"]}
    everyone = selected({"matchLabels": {}})
    assert selected(peers[4222]["podSelector"]) == everyone
    assert selected(peers[8000]["podSelector"]) == selected(others["podSelector"]) == everyone - {"gateway"}
    assert selected(gateway["podSelector"]) == {"gateway"} and "Egress" in gateway["policyTypes"]
    assert [rule["ports"] for rule in gateway["ingress"]] == [[{"port": 9100}]]


@pytest.mark.parametrize(
    ("value", "opened"),
    [
        ("monitoring.otlpEndpoint=", {4222: "nats"}),
        ("monitoring.otlpEndpoint=https://otlp.example.com:443/v1", {4222: "nats"}),
        ("monitoring.otlpEndpoint=http://collector:4317", {4222: "nats", 4317: "lab"}),
        ("monitoring.otlpEndpoint=http://otel.watch.svc.cluster.local:4318/", {4222: "nats", 4318: "watch"}),
        (r"nats.url=tls://a:7422\,tls://b", {7422: "anywhere", 4222: "anywhere"}),
        ("networkPolicy.agentEgress[0].ports[0].port=5432", {4222: "nats", 5432: "anywhere"}),
    ],
)
def test_an_agent_may_reach_only_dns_nats_the_collector_and_what_is_added(value, opened):
    def place(rule):
        if "to" not in rule:
            return "anywhere"
        ((selector,),) = (peer.values() for peer in rule["to"])
        labels = selector["matchLabels"]
        return labels.get("app.kubernetes.io/component") or labels["kubernetes.io/metadata.name"]

    rules = named(rendered("--namespace=lab", f"--set={value}"), "NetworkPolicy", "ws-gateway")["spec"][
        "egress"
    ]
    assert {port["port"]: place(rule) for rule in rules for port in rule["ports"]} == {
        53: "anywhere"
    } | opened


@pytest.mark.slow
def test_keda_is_given_what_its_schema_asks_for_and_counts_running_and_waiting_episodes():
    from cloudcoil.models.keda.v1alpha1 import ScaledObject  # Generated from KEDA's own definition.

    manifests = rendered(
        f"--values={ROOT}/deploy/values/values-multi-gpu.yaml", "--set-string=runner.args={--concurrency,48}"
    )
    spec = (scaled := named(manifests, "ScaledObject", "ws-runner"))["spec"]
    assert "replicas" not in named(manifests, "Deployment", spec["scaleTargetRef"]["name"])["spec"]
    modifiers, triggers = spec["advanced"]["scalingModifiers"], spec["triggers"]
    assert (modifiers["formula"], modifiers["target"]) == (
        " + ".join(each["name"] for each in triggers),
        "48",
    )
    assert [(each["metadata"]["stream"], each["metadata"]["consumer"]) for each in triggers] == [
        (layout.QUEUE, layout.WORKERS),
        (layout.BACKLOG, layout.WAITING),
    ]
    assert "8222" in str(named(manifests, "NetworkPolicy", "ws")) and "HorizontalPod" not in str(manifests)
    ScaledObject.model_validate_json(json.dumps(scaled), strict=True, extra="forbid", by_name=False)


def test_the_store_is_limited_by_its_volume_and_a_gpu_that_is_asked_for_is_required():
    manifests = rendered(
        f"--values={ROOT}/deploy/values/values-multi-gpu.yaml", "--set=nats.storage.size=1.5Ti"
    )
    limit = str(int(0.85 * 1.5 * 2**40))
    assert f"max_file_store: {limit} " in named(manifests, "ConfigMap", "ws-nats")["data"]["nats.conf"]
    assert variables(manifests, "ws-runner")["WAYSTATE_STORE_LIMIT"] == limit
    assert variables(manifests, "ws-learner")["WAYSTATE_REQUIRE_GPU"] == "1"
    assert "WAYSTATE_REQUIRE_GPU" not in variables(manifests, "ws-strategist")


def test_the_charts_nats_has_the_security_fixes_and_is_the_one_that_the_tests_run():
    def version(text):
        return tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", text).groups()))

    (container,) = containers([named(rendered(), "StatefulSet", "ws-nats")])
    pinned, tested = version(container["image"]), version(output(nats_server(NEWEST_NATS), "-v"))
    assert pinned >= (2, 14, 3)  # The first with every fix up to NATS's security note 2026-28.
    assert pinned == version((ROOT / "docs/deploying.md").read_text().partition("The chart runs NATS")[2])
    assert tested >= pinned, (
        f"run deploy/scripts/get-program.sh {NEWEST_NATS}, or pin a version that Debian has"
    )
    if (
        tested > pinned
    ):  # That script takes a newer one only if it must, which is no fault of the change in hand.
        pytest.xfail(f"Debian has dropped the chart's NATS for {'.'.join(map(str, tested))}; pin that one")


def test_nats_syncs_every_write(tmp_path):
    config = named(rendered(), "ConfigMap", "ws-nats")["data"]["nats.conf"]
    (tmp_path / "nats.conf").write_text(config)
    command = [nats_server(NEWEST_NATS), "-t", "--config", tmp_path / "nats.conf"]
    subprocess.run(command, env={"SERVER_NAME": "a", "TOKEN": "b"}, check=True)
    assert 'sync_interval: "always"' in config


@pytest.mark.parametrize(
    ("image", "syncs"),
    [
        ("mirror:5000/bus:2.12.1", True),
        ("nats@sha256:2c9f", True),
        ("mirror/nats:2", True),
        ("nats:2.9.25-alpine", False),
        ("nats:2.9", False),
        ("localhost/own:dev", False),
    ],
)
def test_nats_is_not_given_a_setting_that_its_version_may_refuse(image, syncs):
    config = named(rendered(f"--set=images.nats={image}"), "ConfigMap", "ws-nats")["data"]["nats.conf"]
    assert ("sync_interval" in config) == syncs


def test_an_operator_with_its_own_model_calls_it_with_its_own_key_alone(cluster, model, monkeypatch):
    values = {
        "realizer": {"url": model.url, "name": "fake", "existingSecret": "its-key"},
        "judge": {"url": model.url},
    }
    own = json.dumps({operator: {"default": {"model": each}} for operator, each in values.items()})
    manifests = rendered("--set=model.existingSecret=shared-key", "--set-json", f"operators={own}")
    found = {each["name"]: each for each in containers(manifests)}
    secrets = [
        re.findall(r"\w+-key", str(found[name]["envFrom"])) for name in ("realizer", "judge", "proposer")
    ]
    assert secrets == [["its-key"], [], ["shared-key"]]
    monkeypatch.setenv("WAYSTATE_API_KEY", "sesame")
    cluster.serve(
        "realizer",
        flags=[a for a in found["realizer"]["args"] if a.startswith(("--base", "--model", "--set"))],
    )
    cluster.serve("runner")
    run = waystate.run(
        {"model.name": "the/shared-one"}, env="objects:S1", agent="react", horizon=1, server=cluster.url
    )
    assert (
        run.episodes[0].models == {"realizer": ["fake"]}
        and model.headers[0]["Authorization"] == "Bearer sesame"
    )


def test_each_alert_fires_and_says_what_to_do():
    tests = Path(__file__).with_name("alerts.yaml")
    output(need(shutil.which("promtool"), "promtool"), "test", "rules", tests)
    rules = named(rendered("--set=monitoring.alerts=true", "--namespace=lab"), "PrometheusRule", "ws")
    for rule in rules["spec"]["groups"][0]["rules"]:
        assert f'alertname="{rule["alert"]}"' in tests.read_text() and rule["annotations"]["action"]
        assert rule["expr"].count("{") == rule["expr"].count('{namespace="lab"')


def test_a_learner_of_two_pods_is_one_job_and_only_it_and_the_couriers_get_the_weights():
    manifests = rendered(
        f"--values={ROOT}/deploy/values/values-two-nodes.yaml", "--set=volumes.weights.hostPath.path=/w"
    )
    job = named(manifests, "StatefulSet", "ws-learner")
    (learner,) = containers([job])
    assert (job["spec"]["replicas"], learner["resources"]["limits"]["nvidia.com/gpu"]) == (2, 8)
    assert {"--nodes=2", "--node=$(NODE)", "--leader=ws-learner-0.ws-learner:29500"} < set(learner["args"])
    assert named(manifests, "Service", job["spec"]["serviceName"])["spec"]["clusterIP"] == "None"
    policy = named(manifests, "NetworkPolicy", "ws-learner")["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    keyed = [each["name"] for each in containers(manifests) if "weights-store" in str(each.get("envFrom"))]
    mounts = {
        c["name"]: m["readOnly"]
        for c in containers(manifests)
        for m in c["volumeMounts"]
        if m["name"] == "weights"
    }
    assert sorted(keyed) == ["courier", "learner"] and mounts == {"courier": True, "learner": False}
