import json
import shutil
import subprocess
import tarfile

import pytest

import waystate
from harness.support import need
from waystate.environments.datasets import digests

IMAGE = "localhost/waystate-test-empty"


@pytest.fixture(scope="session")
def image_with(tmp_path_factory):
    """Makes an image that has no programs, with these lines of a Dockerfile."""
    need(shutil.which("podman"), "Podman")
    root = tmp_path_factory.mktemp("image")
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    with tarfile.open(archive := root.with_suffix(".tar"), "w") as file:
        file.add(root, ".")

    def make(*lines):
        name = f"{IMAGE}:{digests.of_value(lines)}"
        changes = [f"--change={line}" for line in ("ENV PATH=/usr/sbin:/usr/bin", *lines)]
        made = subprocess.run(["podman", "import", *changes, archive, name], capture_output=True, text=True)
        if made.returncode:
            pytest.skip(f"Podman does not work here: {made.stderr}")
        return name

    return make


@pytest.fixture(scope="session")
def podman(image_with):
    """The settings of a container that borrows this machine's programs, so that no registry is needed."""
    return {
        "image": image_with(),
        "workdir": "/work",
        "mounts": {name: name for name in ("/usr", "/etc/alternatives")},
    }


@pytest.fixture(params=["bubblewrap", pytest.param("podman", marks=pytest.mark.slow)])
def each_kind(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def play(tmp_path, bubblewrap):
    """Each task is its commands, or a row that has them under `commands`. The expert runs them."""

    def run(*tasks, sandbox=None, **settings):
        rows = [task if isinstance(task, dict) else {"commands": task} for task in tasks]
        with (tmp_path / "tasks.jsonl").open("w") as file:
            for number, row in enumerate(rows):
                calls = [{"name": "bash", "arguments": {"command": each}} for each in row.get("commands", ())]
                print(
                    json.dumps({"id": number, "goal": "Work.", "expert": [*calls, "Done."]} | row), file=file
                )
        given = {"env": "shell", "agent": "expert", "env_options": {"sandbox": sandbox or {}}} | settings
        return waystate.run(data=str(tmp_path / "tasks.jsonl"), **given)

    return run
