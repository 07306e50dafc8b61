"""A NATS cluster of three on loopback, and links that can be cut."""

import contextlib
import itertools
import signal
import subprocess
import sys
from pathlib import Path

from harness.support import Cluster, until
from waystate.serving.service import spare_port
from waystate.system import processes

NAMES = "abc"


def relay(cluster, targets):
    """A process that passes each of its `ports` on to one of `targets`."""
    ports = [spare_port() for _ in targets]
    pairs = (f"{port}:{target}" for port, target in zip(ports, targets, strict=True))
    command = [sys.executable, "-I", "-S", Path(__file__).with_name("relay.py"), *pairs]
    cluster.children.append(
        process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    assert process.stdout.readline() == b"ready\n"
    process.ports = ports
    return process


@contextlib.contextmanager
def stopped(*children):
    for child in children:
        child.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for child in children:
            child.send_signal(signal.SIGCONT)


class ThreeNodes(Cluster):
    """Each pair of nodes is joined through a relay of its own."""

    def start_nats(self):
        self.ports, self._peer_ports = ({name: spare_port() for name in NAMES} for _ in range(2))
        self._nowhere, self._links, self.nodes = spare_port(), {}, {}
        self._routes = {name: [] for name in NAMES}
        for pair in itertools.combinations(NAMES, 2):
            self._links[pair] = link = relay(self, [self._peer_ports[name] for name in reversed(pair)])
            for name, port in zip(pair, link.ports, strict=True):
                self._routes[name].append(f"nats://127.0.0.1:{port}")
        for name in NAMES:
            self.start_node(name)
        self.url = ",".join(f"nats://127.0.0.1:{port}" for port in self.ports.values())

    def start_node(self, name):
        flags = {
            "addr": "127.0.0.1",
            "port": self.ports[name],
            "store_dir": self.folder / name,
            "name": name,
            "cluster_name": "test",
            "cluster": f"nats://127.0.0.1:{self._peer_ports[name]}",
            "routes": ",".join(self._routes[name]),
            "cluster_advertise": f"127.0.0.1:{self._nowhere}",  # Or the nodes would find a way round the relays.
        }
        command = [self.program, "-js", "--no_advertise", *self.flags]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        self.nodes[name] = processes.launch(command, log := self.folder / f"{name}-{len(self.children)}.log")
        self.children.append(self.nodes[name])
        until(lambda: "Server is ready" in log.read_text())

    def cut_off(self, name):
        """For the length of the block. The node keeps its clients."""
        return stopped(*(link for pair, link in self._links.items() if name in pair))
