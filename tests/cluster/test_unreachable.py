"""What the cluster's commands say when there is no cluster."""

import pytest
import yaml

from harness.support import cli
from waystate.serving.service import spare_port


@pytest.mark.parametrize(
    ("server", "config", "said"),
    [
        ("nats://127.0.0.1:1", "none", "--server k8s://NAMESPACE/RELEASE"),
        ("k8s://lab", "none", "--server k8s://NAMESPACE/RELEASE"),
        ("k8s://lab/ws", "none", "set KUBECONFIG"),
        ("K8S://Lab/ws/", "dead", "cannot reach Kubernetes at https://127.0.0.1:"),
    ],
)
def test_a_release_that_cannot_be_reached_is_explained_in_a_line(server, config, said, tmp_path, monkeypatch):
    dead = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{spare_port()}"}}],
    }
    (tmp_path / "dead").write_text(yaml.safe_dump(dead))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / config))
    done = cli("scale", "runner", 2, "--server", server)
    assert done.returncode and said in done.stderr and done.stderr.count("\n") == 1, done.stderr
