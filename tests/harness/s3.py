"""A real S3 server, SeaweedFS, on loopback."""

import contextlib
import shutil
import subprocess

from harness.support import need, until
from waystate.serving.service import spare_port

KEYS = {"AWS_ACCESS_KEY_ID": "learner", "AWS_SECRET_ACCESS_KEY": "only-for-this-test"}


@contextlib.contextmanager
def bucket(folder, name):
    """The variables by which it is reached."""
    weed = need(shutil.which("weed"), "SeaweedFS")
    ports = {
        f"{part}.port{kind}": spare_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = ["-s3", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    flags += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
    command = [weed, "server", *flags, *(f"-{key}={port}" for key, port in ports.items())]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, env=KEYS, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            said = (folder / "log").read_text
            until(lambda: server.poll() is not None or "Start Seaweed S3 API Server" in said(), 120)
            assert server.poll() is None, said()[-3000:]
            master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
            subprocess.run(
                [weed, "shell", master],
                input=f"s3.bucket.create -name {name}",
                text=True,
                check=True,
                timeout=60,
            )
            yield KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}
        finally:
            server.kill()
