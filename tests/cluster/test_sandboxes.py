"""Sandboxes as pods, on the cluster in KUBECONFIG. `make e2e` runs these in order, as the owner changes the values."""

import contextlib
import json
import os
import shlex
import shutil

import pytest
import yaml

from harness.kube import CHART, RELEASE, ROOT, Installation, output, wheel
from harness.manifests import containers, named, rendered
from harness.support import until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

HERE = ROOT / "tests/cluster"
ASK = """
import json, os, urllib.request as web
body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "é" * 100_000}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
reply = json.load(web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
print(reply["choices"][0]["message"]["content"], file=open("heard", "w"))
print("Done.")
"""
LOOKS = (
    "ls /var/run/secrets; env | grep -c WAYSTATE; grep Seccomp: /proc/1/status; grep CapBnd /proc/1/status"
)
CONNECTS = "timeout 3 bash -c ': > /dev/tcp/$KUBERNETES_SERVICE_HOST/$KUBERNETES_SERVICE_PORT'"
TASKS = {
    "plain": {},
    "talks": {"user": "You are a customer who wants nothing."},
    "looks": {"check": f"{LOOKS}; ! {CONNECTS}"},
    "random": {"commands": ["head -c 500K /dev/urandom > noise", "true"], "check": "md5sum noise"},
    "listens": {"check": "grep 'will not' heard"},
    "forks": {"commands": ["for n in $(seq 200); do sleep 60 & done; wait", "touch on"], "check": "ls on"},
    "swells": {"commands": ["python -c 'b\"x\" * 2**28' && touch fits"], "check": "ls fits"},
    "fills": {"commands": ["for n in 1 2 3 4; do head -c 20M /dev/zero > $n; done; sleep 200"]},
    "hangs": {"commands": ["sleep 999"], "sandbox": {"command_seconds": 2}},
    "lasts": {"commands": ["sleep 110 && touch on"], "check": "ls on"},
    "waits": {"commands": ["touch /tmp/begun; sleep 250"]},
    "unpulled": {"sandbox": {"image": "localhost/waystate-absent:1"}},
    "too-big": {"sandbox": {"memory_mb": 2**30}},
}
LIMITS = {"memory_mb": 128, "disk_mb": 32, "processes": 64, "command_seconds": 300, "workdir": "/tmp/work"}


class Lean(Installation):
    def values(self, **changes):
        self.own["sandboxes"] |= changes
        (path := self.folder / "values.yaml").write_text(yaml.safe_dump(self.own))
        return [CHART, *self.given, f"--values={HERE / 'lean.yaml'}", f"--values={path}"]

    def install(self):
        self.given = [f"--values={path}" for path in [os.environ.get("WAYSTATE_E2E_VALUES")] if path]
        usual = rendered(*self.given)
        nats, slim = containers([named(usual, "StatefulSet", "ws-nats"), named(usual, "Pod", "ws-test")])
        self.slim, self.sandboxes = slim["image"], f"{self.namespace}-{RELEASE}-sandboxes"
        data = self.write_data()
        paths = [path.relative_to(data) for path in data.rglob("*") if path.is_file()]
        self.kubectl(
            "create", "configmap", "own", *(f"--from-file={'.'.join(p.parts)}={data / p}" for p in paths)
        )
        items = [{"key": ".".join(path.parts), "path": str(path)} for path in paths]
        self.own = {"sandboxes": {}, "volumes": {"data": {"configMap": {"name": "own", "items": items}}}}
        servers = (HERE / "servers.yaml").read_text().replace("SLIM_IMAGE", self.slim)
        self.kubectl("apply", "--filename=-", stdin=servers.replace("NATS_IMAGE", nats["image"]))
        self.helm("install", *self.values(), "--wait", "--timeout=8m")

    def write_data(self):
        """The tests can build no image, so the examples' files are copied into one of ours."""
        data = self.folder / "data"
        for task in shutil.copytree(ROOT / "deploy/examples/harbor", data / "harbor").iterdir():
            (task / "environment/Dockerfile").unlink()
            ready = f'[environment]\ndocker_image = "{self.slim}"\nworkdir = "/app"'
            (task / "task.toml").write_text((task / "task.toml").read_text().replace("[environment]", ready))
        other = shutil.copytree(data / "harbor/count-errors", data / "users/nobody")
        config = (other / "task.toml").read_text().replace("[agent]", '[agent]\nuser = "nobody"')
        (other / "task.toml").write_text(config.replace("/app", "/tmp"))
        (other / "solution/solve.sh").write_text("id -un > /tmp/who")
        (other / "tests/test.sh").write_text("cat /tmp/who; id -un; echo 1 > /logs/verifier/reward.txt")
        with (data / "tasks.jsonl").open("w") as file:
            for name, task in TASKS.items():
                calls = [
                    {"name": "bash", "arguments": {"command": each}} for each in task.get("commands", ())
                ]
                row = {"id": name, "goal": "Work.", "expert": [*calls, "Done."]} | task
                print(json.dumps(row | {"sandbox": LIMITS | task.get("sandbox", {})}), file=file)
        wheel(
            data,
            "shell",
            {"shell": "plugin/testing_shell.py"},
            ["[waystate.environments]", "shell = shell:Shell"],
        )
        shutil.copy(HERE / "idler.py", data)
        return data

    def waystate(self, *arguments):
        """A `k8s://` address leads only to the chart's own NATS."""
        with self.forwarded("pod/servers", 4222) as url:
            self.server = url.replace("http", "nats")
            return super().waystate(*arguments)

    def change(self, **changes):
        before = self.pods("runner")
        self.helm("upgrade", *self.values(**changes), "--wait", "--timeout=8m")
        self.kubectl("wait", "--for=delete", "--timeout=2m", *(f"pod/{name}" for name in before))

    def among_sandboxes(self, *arguments):
        return output("kubectl", "--namespace", self.sandboxes, *arguments)

    def left(self):
        return set(self.among_sandboxes("get", "pods,jobs", "--output=name").split())

    def close(self):
        self.kubectl("delete", "namespace", self.sandboxes, "--wait=false", "--ignore-not-found")
        super().close()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with contextlib.closing(Lean(tmp_path_factory.mktemp("lean"))) as made:
        made.install()
        yield made


def flags(*tasks, agent="expert", **sandbox):
    settings = {"tasks": tasks, "concurrency": 8, "env_options.sandbox": sandbox}
    sets = (f"--set={key}={json.dumps(value)}" for key, value in settings.items())
    return ["run", "--env=shell", "--data=tasks.jsonl", f"--agent={agent}", *sets]


def play(release, *tasks, **options):
    """By task. The command's status is not 0 if any is unscored."""
    done = release.waystate(*flags(*tasks, **options), "--json")
    assert done.stdout, done.stderr
    return dict(zip(tasks, json.loads(done.stdout)["episodes"], strict=True))


def refusal(release, **sandbox):
    done = release.waystate(*flags("plain", **sandbox))
    assert done.returncode == 2, done.stdout + done.stderr
    return " ".join(done.stderr.split())


def harbor(release, folder, agent="expert"):
    """Our image's entry point is waystate, which does not go on to run its arguments."""
    own = ["--episodes=all", "--set=env_options.sandbox.entrypoint=false", "--json"]
    done = release.waystate("run", "--env=harbor", f"--data={folder}", f"--agent={agent}", *own)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["episodes"]


def waiting(release, *tasks):
    """A run, and the pod in which its task `waits` is at its command."""

    def begun():
        for pod in release.among_sandboxes("get", "pods", "--output=name").split():
            with contextlib.suppress(AssertionError):
                return release.among_sandboxes("exec", pod, "--", "ls", "/tmp/begun") and pod
        return None

    until(lambda: not release.left(), 120, 1)
    return release.do(*flags("waits", *tasks), "--detach").strip(), until(begun, 120, 1)


def test_a_run_is_refused_until_the_owner_turns_sandboxes_on(release):
    assert "sandboxes.enabled=true" in refusal(release)
    assert "leave out the sandbox's `kind`" in refusal(release, kind="bubblewrap")
    assert not release.json("status")["runs"]


def test_no_agent_is_given_a_pod_that_is_not_cut_off(release):
    release.change(enabled=True)
    done = release.waystate(*flags("looks"), "--json")
    if done.returncode:  # This cluster does not enforce NetworkPolicies.
        assert "sandboxes.unplug=true" in done.stderr
        assert "closed even to one with a network" in refusal(release, network=True)
    else:
        assert json.loads(done.stdout)["episodes"][0]["success"]


def test_the_runner_has_rights_among_the_sandboxes_alone(release):
    def may(namespace, *what):
        account = f"--as=system:serviceaccount:{release.namespace}:{RELEASE}-runner"
        with contextlib.suppress(AssertionError):
            return bool(output("kubectl", "auth", "can-i", account, "--namespace", namespace, *what))
        return False

    assert may(release.sandboxes, "create", "jobs") and not may(release.sandboxes, "get", "secrets")
    assert not may(release.namespace, "create", "jobs") and not may(release.namespace, "get", "secrets")


def test_what_a_pod_cannot_provide_is_refused_and_no_user_is_ignored(release):
    release.change(unplug=True)
    assert "copy them in with `files`" in refusal(release, mounts={"/shown": "idler.py"})
    assert "sandboxes.builtImage" in refusal(release, build="harbor")
    (episode,) = harbor(release, "users")
    assert episode["success"] is None and "starts as root" in episode["detail"]


def test_harbors_tasks_are_won_by_their_solutions_and_lost_by_doing_nothing(release):
    release.change(container={"securityContext": {"runAsUser": 0}})
    assert [episode["success"] for episode in harbor(release, "harbor")] == [True] * 3
    lost = harbor(release, "harbor", "react")
    assert [(each["success"], each["stop_reason"]) for each in lost] == [(False, "environment_done")] * 3
    assert harbor(release, "users")[0]["explanation"].split() == ["nobody", "root"]


def test_a_sandbox_has_no_network_no_token_and_no_right_to_mend_its_interface(release):
    episode = play(release, "looks")["looks"]
    absent, variables, seccomp, capabilities = episode["explanation"].splitlines()[:4]
    assert episode["success"] and "No such file" in absent and (variables, seccomp[-1]) == ("0", "2")
    assert not int(capabilities.split()[1], 16) & (1 << 12 | 1 << 13)  # NET_ADMIN and NET_RAW.


def test_a_fork_has_the_very_files_of_its_parent(release):
    parent = play(release, "random")["random"]
    (fork,) = release.json("fork", parent["id"], "--at=1")["episodes"]
    assert fork["success"] and fork["explanation"] == parent["explanation"]


def test_an_agent_inside_reaches_the_model_through_the_gateway(release):
    assert play(release, "listens", agent=f"command:python3 -c {shlex.quote(ASK)}")["listens"]["success"]


def test_the_user_operator_answers_the_agent(release):
    episode = play(release, "talks", agent="react")["talks"]
    assert episode["success"] and episode["models"]["user"] == ["idler"]


def test_a_limit_is_the_agents_to_keep_and_the_clusters_trouble_is_not(release):
    ends = play(release, "forks", "swells", "fills", "hangs", "lasts", "unpulled")
    assert [end["success"] for end in ends.values()] == [True, False, False, True, True, None]
    assert "numbered more than 64" in release.do("show", ends["forks"]["id"])
    assert "more than 32 MB" in ends["fills"]["detail"]
    assert "pull" in ends["unpulled"]["detail"].replace("unpulled", "") and ends["unpulled"]["seconds"] < 300


def test_a_quota_and_a_lack_of_room_are_named(release):
    release.among_sandboxes("create", "quota", "none", "--hard=pods=0")
    barred = play(release, "plain")["plain"]
    release.among_sandboxes("delete", "quota", "none")
    assert barred["success"] is None and "exceeded quota" in barred["detail"]
    unplaced = play(release, "too-big", build_seconds=10)["too-big"]
    assert unplaced["success"] is None and "Insufficient memory" in unplaced["detail"]


def test_a_pod_that_is_deleted_is_not_the_agents_loss(release):
    run, pod = waiting(release)
    release.among_sandboxes("delete", pod)
    (episode,) = until(lambda: release.json("show", run)["episodes"], 120, 1)
    assert episode["success"] is None and "pod was deleted" in episode["detail"]


def test_pods_are_gone_after_their_runner_was_killed_even_one_that_never_started(release):
    run, _ = waiting(release, "too-big")
    orphans = until(lambda: len(found := release.left()) == 4 and found)
    (runner,) = release.pods("runner")
    killing = "import contextlib, os\nwith contextlib.suppress(OSError): os.kill(-1, 9)"
    with contextlib.suppress(AssertionError):  # The container may end before this does.
        release.kubectl("exec", runner, "--", "python", "-c", killing)
    release.do("cancel", run)
    until(lambda: not orphans & release.left(), 240, 2)
    assert release.get("pod", runner)["status"]["containerStatuses"][0]["restartCount"] == 1
