"""The life of one release on the cluster in KUBECONFIG. `make e2e` runs these, in order.

WAYSTATE_E2E_VALUES                             a file of more values, such as `images`
WAYSTATE_E2E_MANIFEST                           a manifest to apply first, such as volumes
WAYSTATE_E2E_PROMETHEUS, WAYSTATE_E2E_S3        other images for Prometheus and SeaweedFS
WAYSTATE_E2E_EARLIER, WAYSTATE_E2E_EARLIER_TAG  a checkout of an earlier release, and the tag of its images
"""

import base64
import contextlib
import json
import os
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from testing_ladder import SPEC

from harness.kube import CHART, EARLIER, RELEASE, ROOT, Installation
from harness.support import SMALL_MODEL, cli_json, fetch, until
from waystate.training.checkpoints import Checkpoints

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

AGENT = ["--env=objects:S1", "--agent=sdp-probe", "--set=horizon=4", "--set=sdp.replans=1"]
TALLY = ["--env=tally", "--data=counts.jsonl"]
GATEWAY = f"deployment/{RELEASE}-gateway"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with contextlib.closing(Installation(tmp_path_factory.mktemp("release"))) as made:
        made.install()
        yield made


def whole(run, count):
    """Its episodes, of which none may be lost, finished twice or cut short."""
    episodes = run["episodes"]
    assert sorted(episode["seed"] for episode in episodes) == list(range(count))
    assert [episode for episode in episodes if episode["success"] is None] == []
    assert all(episode["prompt_tokens"] for episode in episodes)
    return episodes


def play(release, count):
    price = "--set=model.price={input: 1, output: 4}"
    return whole(release.json("run", *AGENT, price, f"--episodes={count}"), count)


@contextlib.contextmanager
def in_mid_run(release, before=None):
    """A run that outlasts the block, and in which no episode may be skipped. `before` runs the commands until then."""

    def finished():
        return json.loads(do("show", run, "--json"))["episodes"]

    def shorter_chain():
        chains = Counter(episode["seed"] % 2 for episode in finished())
        return min(chains[0], chains[1])

    do = before or release.do
    run = do("run", *AGENT, "--episodes=1000", "--set=concurrency=2", "--detach").strip()
    until(shorter_chain, 120, 1)
    yield
    do = release.do
    beyond = max(episode["seed"] for episode in finished()) // 2 + 2
    until(lambda: shorter_chain() > beyond, 300, 1)
    episodes = finished()
    release.do("cancel", run)
    whole({"episodes": [episode for episode in episodes if episode["seed"] < 2 * beyond]}, 2 * beyond)


def python(release, pod, script):
    return release.kubectl("exec", pod, "--", "python", "-c", script)


def reaches(release, pod, service, port):
    address = (f"{RELEASE}-{service}", port)
    script = f"import socket; s = socket.socket(); s.settimeout(5); print(s.connect_ex({address}))"
    return int(python(release, pod, script)) == 0


def metrics_of(release, pod):
    script = "import urllib.request; print(urllib.request.urlopen('http://127.0.0.1:9100/metrics').read().decode())"
    return python(release, pod, script)


def relayed(release):
    """How many calls of own agents the realizers have put to the model."""
    metrics = "".join(metrics_of(release, pod) for pod in release.pods("realizer"))
    return sum(map(float, re.findall(r'operator_calls_total{method="Relay".*} (.+)', metrics)))


def replicas(release, service):
    return release.get("deployment", f"{RELEASE}-{service}")["spec"]["replicas"]


@pytest.mark.skipif(not EARLIER, reason="set WAYSTATE_E2E_EARLIER to upgrade from an earlier release")
def test_an_upgrade_from_the_earlier_release_in_mid_run_loses_nothing(release):
    def earlier(*arguments):
        return release.inside("waystate", *arguments)

    finished = json.loads(earlier("run", *AGENT, "--episodes=2", "--json"))
    tokens = [release.get("secret", f"{RELEASE}-{name}")["data"] for name in ("nats", "console")]
    before = release.pods("runner") | release.pods("model") | release.pods("console")
    with in_mid_run(release, earlier):
        release.helm("upgrade", *release.values(), "--wait", "--timeout=14m")
        release.kubectl("wait", "--for=delete", "--timeout=2m", *(f"pod/{name}" for name in before))
    for was, now in zip(finished["episodes"], release.json("show", finished["run"])["episodes"], strict=True):
        assert was.items() <= now.items()
    assert "plan: " in release.do("show", finished["episodes"][0]["id"])
    assert tokens == [release.get("secret", f"{RELEASE}-{name}")["data"] for name in ("nats", "console")]


def test_helm_test_runs_an_episode(release):
    assert "Succeeded" in release.helm("test", "--timeout=10m")


def test_a_user_runs_episodes_and_sees_the_pods_but_may_not_scale(release):
    whole(json.loads(release.waystate("run", *AGENT, "--episodes=2", "--json", account="user").stdout), 2)
    status = json.loads(release.waystate("status", "--json", account="user").stdout)
    assert {"nats", "model", "runner", "learner"} < {pod["service"] for pod in status["pods"] if pod["ready"]}
    refused = release.waystate("scale", "runner", 2, account="user")
    assert refused.returncode and "rbac.admins" in refused.stderr


def test_the_console_needs_its_token_and_a_run_is_archived_to_open_without_the_cluster(
    release, tmp_path, monkeypatch
):
    run = release.json("run", *AGENT, "--episodes=2")
    token = base64.b64decode(
        release.get("secret", f"{RELEASE}-console")["data"]["WAYSTATE_CONSOLE_TOKEN"]
    ).decode()
    with release.forwarded(f"service/{RELEASE}-console", 8420) as url:
        assert fetch(url)[0] == 401
        for path, wanted in (
            ("/", run["run"]),
            (f"/episodes/{run['run']}-1", "realizer"),
            ("/operators", "runner"),
        ):
            assert wanted in fetch(url + path, Authorization=f"Bearer {token}")[1]
    release.do("archive", run["run"], f"--out={tmp_path / 'laptop'}")
    monkeypatch.setenv("WAYSTATE_HOME", str(tmp_path / "laptop"))
    assert (
        cli_json("show", run["run"]) == run
        and cli_json("report", "last")["analyses"][run["run"]]["episodes"] == 2
    )


def test_an_operator_is_scaled(release):
    release.do("scale", "realizer", 2)
    assert [replica["service"] for replica in release.json("status")["services"]].count("realizer") == 2


def test_a_service_that_is_gone_is_missed_unless_it_was_scaled_away(release):
    release.kubectl("scale", f"deployment/{RELEASE}-judge", "--replicas=0")
    until(lambda: release.json("status")["missing"] == [{"service": "judge", "variant": "default"}])
    until(lambda: 0 in release.history('max(waystate_expected_replicas{component="judge"})'), 60, 1)
    release.do("scale", "judge", 0)
    assert not release.json("status")["missing"]
    release.do("scale", "judge", 1)


def test_keda_could_read_the_demand_and_a_runner_that_is_scaled_down_hands_its_episodes_over(release):
    def lag(trigger):
        """As KEDA reads it, from the node by its name."""
        url = f"http://{RELEASE}-nats-0.{trigger['natsServerMonitoringEndpoint']}/jsz?consumers=true&acc={trigger['account']}"
        script = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
        (account,) = json.loads(release.inside("python", "-c", script, url))["account_details"]
        (stream,) = [each for each in account["stream_detail"] if each["name"] == trigger["stream"]]
        (consumer,) = [each for each in stream["consumer_detail"] if each["name"] == trigger["consumer"]]
        return consumer["num_pending"] + consumer["num_ack_pending"]

    flags = [
        "--set=runner.autoscaling.keda=true,runner.autoscaling.max=2",
        "--show-only=templates/runner.yaml",
    ]
    manifests = yaml.safe_load_all(release.helm("template", *release.values(), *flags))
    (triggers,) = [each["spec"]["triggers"] for each in manifests if each["kind"] == "ScaledObject"]
    run = release.do("run", *AGENT, "--episodes=1000", "--set=concurrency=20", "--detach").strip()
    until(lambda: (lags := [lag(each["metadata"]) for each in triggers]) and all(lags) and sum(lags) == 20)
    release.do("scale", "runner", 2)
    until(lambda: all(r["busy"] for r in release.json("status")["services"] if r["service"] == "runner"))
    release.do("scale", "runner", 1)

    def first():
        return [episode for episode in release.json("show", run)["episodes"] if episode["seed"] < 16]

    until(lambda: len(first()) == 16, 600, 3)
    whole({"episodes": first()}, 16)
    release.do("cancel", run)


def test_a_users_package_is_installed_and_a_worse_variant_of_its_validator_is_rolled_back(release):
    flags = [f"--image={release.slim}", "--set=validator.options.lapses=1", "--weight=0"]
    release.do("variant", "add", "validator", "careless", *flags)
    release.do("route", "canary", "validator", "careless", "--weight=50", "--judge", "--margin=1")
    settings = [f"--set={key}={value}" for key, value in SPEC.items()]
    run = release.do("run", *settings, "--episodes=10000", "--detach").strip()
    until(lambda: not release.json("status")["routes"]["validator"]["canary"], 300, 1)
    release.do("cancel", run)
    last = release.json("route", "history")["changes"][-1]
    assert last["action"] == "rollback" and "it won" in last["reason"]
    release.do("variant", "remove", "validator", "careless")


def test_only_an_allowed_mcp_server_is_started(release):
    flags = ["--data=tasks.jsonl", "--agent=react", "--set=horizon=1", "--set=env_options.scorer=contains"]
    flags += ["--set=model.max_tokens=16"]
    whole(release.json("run", "--env=mcp:python /data/mcp_server.py /tmp/payments", *flags), 1)
    assert (
        "may not start"
        in release.waystate("run", "--env=mcp:python /data/mcp_server.py /tmp/b", *flags).stderr
    )


@pytest.mark.parametrize("agent", ["installed:clerk", "command:python -m clerk"])
def test_a_teams_agent_is_scored_and_its_calls_are_journalled(release, agent):
    before = relayed(release)
    (episode,) = whole(release.json("run", *TALLY, f"--agent={agent}"), 1)
    assert (episode["success"], episode["steps"], relayed(release) - before) == (True, 3, 3)
    shown = release.do("show", episode["id"])
    assert all(f"The total is {total}." in shown for total in (1, 2, 3))


def test_agents_and_mcp_servers_are_allowed_apart(release):
    server = "python /data/mcp_server.py /tmp/payments"
    assert "gateway may not start" in release.waystate("run", *TALLY, f"--agent=command:{server}").stderr
    flags = ["--data=tasks.jsonl", "--agent=react", "--set=env_options.scorer=contains"]
    assert "runner may not start" in release.waystate("run", "--env=mcp:python -m clerk", *flags).stderr


def test_an_agent_that_may_be_replayed_outlives_its_gateway_and_pays_for_no_call_twice(release):
    def ended(run):
        return until(lambda: release.json("show", run)["episodes"], 300, 1)[0]

    before = relayed(release)
    release.kubectl("exec", GATEWAY, "--", "mkdir", "/tmp/hold")
    flags = [*TALLY, "--agent=installed:clerk", "--detach"]
    runs = [release.do("run", *flags, f"--set=agent_options.replay={how}") for how in ("exact", "never")]
    until(lambda: len(release.kubectl("exec", GATEWAY, "--", "ls", "/tmp/hold").split()) == 2, 300, 1)
    release.kubectl("delete", "pod", *release.pods("gateway"), "--grace-period=1")
    replayed, lost = (ended(run.strip()) for run in runs)
    assert (replayed["success"], replayed["steps"]) == (True, 3)
    assert (lost["success"], lost["steps"], lost["stop_reason"]) == (None, 2, "interrupted")
    assert relayed(release) - before == 3 + 2


def test_an_agent_finds_no_answers_and_no_token_of_kubernetes(release):
    script = "import os; print(*filter(os.path.exists, ['/tmp', '/data', '/var/run/secrets/kubernetes.io']))"
    assert python(release, GATEWAY, script).split() == ["/tmp"]


def test_an_agent_cannot_go_round_the_gateway_to_the_model(release):
    assert reaches(release, f"deployment/{RELEASE}-realizer", "model", 8000)
    assert reaches(release, GATEWAY, "nats", 4222)
    if reaches(release, "collector", "model", 8000):
        pytest.skip("this cluster does not enforce NetworkPolicies")
    assert not reaches(release, GATEWAY, "model", 8000)


def test_a_variant_that_never_starts_is_removed_again(release):
    flags = [f"--image={release.slim}", "--set=validator.implementation=nli", "--timeout=120"]
    failed = release.waystate("variant", "add", "validator", "no-torch", *flags)
    assert failed.returncode and "did not become ready" in failed.stderr and "pip install" in failed.stderr
    assert "no-torch" not in release.kubectl("get", "deployments")
    assert "no-torch" not in str(release.json("status")["routes"])


def test_a_variant_is_added_and_traffic_shifts_to_it(release):
    flags = [f"--image={release.slim}", "--set=validator.threshold=0.5", "--weight=0"]
    release.do("variant", "add", "validator", "strict", *flags)
    release.do("route", "shadow", "validator", "strict")
    assert not any(episode["variants"] for episode in play(release, 2))
    release.do("route", "canary", "validator", "strict", "--weight=100")
    assert all(episode["variants"] == {"validator": ["strict"]} for episode in play(release, 2))
    assert "route clear" in release.waystate("variant", "remove", "validator", "strict").stderr

    release.do("scale", "validator", 0, "--variant=strict")
    assert all(episode["fallbacks"] for episode in play(release, 2))
    release.do("scale", "validator", 1, "--variant=strict")
    release.do("route", "promote", "validator")


def test_a_runner_and_nats_are_deleted_in_mid_run(release):
    with in_mid_run(release):
        release.kubectl("delete", "pod", *release.pods("runner"), "--grace-period=1")
        release.kubectl("rollout", "status", f"deployment/{RELEASE}-runner")
        release.kubectl("delete", "pod", f"{RELEASE}-nats-0")
        release.kubectl("rollout", "status", f"statefulset/{RELEASE}-nats")


def test_an_upgrade_and_a_rollback_in_mid_run_keep_what_the_commands_changed(release):
    token = release.get("secret", f"{RELEASE}-nats")["data"]
    for change in (["upgrade", *release.values(), "--set=defaults.env.ROUND=2"], ["rollback"]):
        before = release.pods("runner") | release.pods("model") | release.pods("realizer")
        with in_mid_run(release):
            release.helm(*change, "--wait", "--timeout=14m")
            release.kubectl("wait", "--for=delete", "--timeout=2m", *(f"pod/{name}" for name in before))
        assert (
            release.get("secret", f"{RELEASE}-nats")["data"] == token and replicas(release, "realizer") == 2
        )
    assert all(episode["variants"] == {"validator": ["strict"]} for episode in play(release, 1))
    release.do("route", "switch", "validator", "default")
    release.do("variant", "remove", "validator", "strict")
    assert "strict" not in release.kubectl("get", "deployments")


def test_a_trained_adapter_reaches_the_model_server(release, home):
    spec = [CHART.parents[1] / "deploy/training/train-demo.yaml", f"--model={SMALL_MODEL}"]
    sizes = {"updates": 1, "tasks": 2, "evaluation.episodes": 8}
    release.do("train", *spec, *(f"--set=train.{key}={value}" for key, value in sizes.items()))
    (final,) = home.glob("training/*/final")
    assert (final / "adapter_model.safetensors").exists()
    # Parity is measured on a sample that the model server drew with the new adapter.
    until(lambda: release.history('waystate_training_figure{figure="parity"}'))


def test_retention_removes_old_steps_and_keeps_the_summaries(release):
    def pruned():
        release.kubectl("delete", "job", "now", "--ignore-not-found")
        release.kubectl("create", "job", "now", f"--from=cronjob/{RELEASE}-retention")
        release.kubectl("wait", "--for=condition=complete", "--timeout=3m", "job/now")
        shown = release.waystate("show", episode["id"])
        return "waystate prune" in shown.stdout + shown.stderr

    (episode,) = play(release, 1)
    until(pruned, 240)
    assert release.json("show", episode["id"].rpartition("-")[0])["episodes"] == [episode]


def test_every_query_of_every_dashboard_has_data(release):
    panels = [p for path in CHART.glob("dashboards/*.json") for p in json.loads(path.read_text())["panels"]]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    variables = {"$namespace": release.namespace, "$window": "1h", "$__rate_interval": "1m"}
    for name, value in variables.items():
        queries = [query.replace(name, value) for query in queries]
    assert len(queries) > 30
    assert [query for query in queries if not release.history(query)] == []


def test_one_trace_spans_runner_operators_and_model(release):
    services = defaultdict(set)
    for trace, service in map(str.split, release.kubectl("logs", "collector").splitlines()):
        services[trace].add(service.removeprefix("waystate-"))
    assert any({"runner", "proposer", "realizer", "validator", "model"} <= seen for seen in services.values())


def test_two_learner_pods_train_full_weights_through_s3_and_the_model_pod_serves_them(release, home):
    def upgrade(*changes):
        sharded = (
            "training.nodes=2,training.weights.address=s3://weights/team,training.weights.existingSecret=s3"
        )
        release.helm("upgrade", *release.values(), f"--set={sharded}", *changes, "--wait", "--timeout=14m")

    image = os.environ.get("WAYSTATE_E2E_S3", "docker.io/chrislusf/seaweedfs:4.18")
    release.kubectl(
        "apply", "--filename=-", stdin=(ROOT / "tests/cluster/s3.yaml").read_text().replace("S3_IMAGE", image)
    )
    release.kubectl("wait", "--for=condition=ready", "--timeout=3m", "pod/s3")
    release.kubectl("exec", "s3", "--", "sh", "-c", "echo s3.bucket.create -name weights | weed shell")
    upgrade()
    sizes = {"updates": 2, "tasks": 2, "rollouts": 4, "evaluation.episodes": 0, "learner.weights": "full"}
    flags = ["--env=twx:coin", f"--model={SMALL_MODEL}", "--set=horizon=3", "--set=hints=false"]
    flags += [f"--set=train.{key}={value}" for key, value in sizes.items()]
    leader = f"{RELEASE}-learner-0"
    with ThreadPoolExecutor() as pool:
        training = pool.submit(release.json, "train", *flags)
        until(
            lambda: (
                training.done() or re.search(r"learner_updates_total\S* [1-9]", metrics_of(release, leader))
            ),
            600,
            2,
        )
        release.kubectl("delete", "pod", f"{RELEASE}-learner-1", "--grace-period=1")
        address = training.result()["adapter"]
    said = release.kubectl("logs", leader)
    assert said.count("sharded over 2 ranks") == 2 and "start again from the last version" in said
    curves = Checkpoints(max(home.glob("training/*"))).newest().curves
    assert list(curves["parity"]) == [0, 1, 2] and max(curves["gradient_norm"].values()) > 0
    assert re.fullmatch(r"s3://weights/team/\w+/2/\w+", address)  # This machine has no key to the store.

    upgrade(f"--set=model.name={address}")
    (episode,) = whole(release.json("run", "--env=twx:coin", "--agent=react", "--set=horizon=2"), 1)
    assert episode["models"]["realizer"][0].startswith(address)
