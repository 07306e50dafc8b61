"""A namespace of the cluster in KUBECONFIG, with the chart in it, and a Prometheus and a collector beside it."""

import contextlib
import json
import os
import secrets
import subprocess
import time
import zipfile
from pathlib import Path
from urllib.parse import urlencode

import yaml

from harness.support import cli
from waystate.system import processes

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/waystate"
RELEASE = "ws"
EARLIER = os.environ.get("WAYSTATE_E2E_EARLIER")
"""A checkout of an earlier release, which is installed first."""


def output(*command, stdin=None):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder, name, modules, entry_points):
    """A user's own package. `modules` has the file of each."""
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\nRequires-Dist: waystate\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "\n".join(entry_points),
        "RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-1-py3-none-any.whl", "w") as packed:
        for module, file in modules.items():
            packed.write(ROOT / "tests" / file, f"{module}.py")
        for part, text in about.items():
            packed.writestr(f"{name}-1.dist-info/{part}", text)
    return path


def own_files(folder):
    """What a team puts in the data volume."""
    worlds = {"ladder": "plugin/testing_ladder.py", "tally": "plugin/testing_tally.py"}
    points = ["[waystate.environments]", "ladder = ladder:Ladder", "tally = tally:Tally"]
    points += ["[waystate.operators]"]
    points += [f"{role}.climber = ladder:Climber" for role in ("proposer", "realizer", "validator")]
    (tasks := folder / "tasks.jsonl").write_text('{"id": 1, "goal": "Pay Ann.", "answer": "Paid"}\n')
    (counts := folder / "counts.jsonl").write_text('{"id": 1, "goal": "Count to 3.", "count": 3}\n')
    return (
        wheel(folder, "ladder", worlds, points),
        wheel(folder, "clerk", {"clerk": "cluster/clerk.py"}, ["[waystate.agents]", "clerk = clerk:main"]),
        ROOT / "tests/fakes/mcp_server.py",
        tasks,
        counts,
    )


class Installation:
    def __init__(self, folder):
        self.folder, self.namespace, self.began = folder, f"waystate-e2e-{secrets.token_hex(3)}", time.time()
        self.server = f"k8s://{self.namespace}/{RELEASE}"
        self.kubectl("create", "namespace", self.namespace)
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *arguments, stdin=None):
        return output("kubectl", "--namespace", self.namespace, *arguments, stdin=stdin)

    def helm(self, verb, *arguments):
        return output("helm", verb, RELEASE, "--namespace", self.namespace, *arguments)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def values(self, earlier=False):
        """Helm's arguments: the trial's values, then the test's, then those of whoever runs it."""
        root = Path(EARLIER) if earlier else ROOT
        files = [next(root.glob("deploy/**/values-kind.yaml")), ROOT / "tests/cluster/values.yaml"]
        files += [] if earlier else [ROOT / "tests/cluster/own.yaml"]
        files += filter(None, [os.environ.get("WAYSTATE_E2E_VALUES")])
        tag = [f"--set=images.tag={os.environ['WAYSTATE_E2E_EARLIER_TAG']}"] if earlier else []
        return [root / "helm/waystate", *(f"--values={file}" for file in files), *tag]

    def install(self):
        if manifest := os.environ.get("WAYSTATE_E2E_MANIFEST"):
            self.kubectl("apply", "--filename", manifest)
        pod = yaml.safe_load(
            self.helm("template", *self.values(), "--show-only=templates/tests/episode.yaml")
        )
        self.slim = pod["spec"]["containers"][0]["image"]
        observers = (ROOT / "tests/cluster/observers.yaml").read_text().replace("SLIM_IMAGE", self.slim)
        prometheus = os.environ.get("WAYSTATE_E2E_PROMETHEUS", "docker.io/prom/prometheus:v2.53.0")
        observers = observers.replace("PROMETHEUS_IMAGE", prometheus).replace("NAMESPACE", self.namespace)
        self.kubectl("apply", "--filename=-", stdin=observers)
        files = own_files(self.folder)
        self.kubectl("create", "configmap", "own", *(f"--from-file={file}" for file in files))
        self.helm("install", *self.values(bool(EARLIER)), "--wait", "--timeout=14m")

    def inside(self, *command):
        """In the console's pod, which has the `waystate` of the release that is installed."""
        return self.kubectl("exec", f"deployment/{RELEASE}-console", "--", *command)

    def waystate(self, *arguments, account="admin"):
        """The command, with no more rights than the chart gives that service account."""
        if not (path := self.folder / f"{account}.kubeconfig").exists():
            config = yaml.safe_load(self.kubectl("config", "view", "--minify", "--flatten"))
            config["users"][0]["user"] = {"token": self.kubectl("create", "token", account).strip()}
            path.write_text(yaml.safe_dump(config))
        surroundings = {"KUBECONFIG": str(path), "WAYSTATE_SERVER": self.server, "COLUMNS": "200"}
        surroundings["PYTHONPATH"] = ""  # Without the tests' plug-ins, which only the pods should need.
        return cli(*arguments, timeout=900, env=processes.python_environment() | surroundings)

    def do(self, *arguments):
        done = self.waystate(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.do(*arguments, "--json"))

    @contextlib.contextmanager
    def forwarded(self, target, port):
        command = ["kubectl", "--namespace", self.namespace, "port-forward", target, f":{port}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield f"http://{process.stdout.readline().split()[2]}"  # Forwarding from ADDRESS -> PORT
            finally:
                process.kill()

    def pods(self, service):
        found = self.get("pods", f"--selector=app.kubernetes.io/component={service}")["items"]
        return {pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]}

    def history(self, query):
        """Every number that the query has had since the namespace was made."""
        window = urlencode({"query": query, "start": self.began, "end": time.time(), "step": 3})
        path = f"/api/v1/namespaces/{self.namespace}/pods/prometheus:9090/proxy/api/v1/query_range?{window}"
        series = json.loads(self.kubectl("get", "--raw", path))["data"]["result"]
        return [float(value) for each in series for _, value in each["values"] if value != "NaN"]

    def close(self):
        self.kubectl("delete", "namespace", self.namespace, "--wait=false")
