"""Starting a learner: in this process if it is LoRA on one device, and otherwise as ranks under torchrun."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import psutil
import torch

from waystate.errors import BadInput, WaystateError
from waystate.system import processes, resources
from waystate.system.home import home, make_private, owner_only, writing
from waystate.training import Learner, Nodes, RankLost, Sample, Setup
from waystate.training.checkpoints import ADAPTER_FILES
from waystate.training.settings import LearnerSpec
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate_learner import sizing
from waystate_learner.learner import TorchLearner, dtype_for
from waystate_learner.sizing import estimate

__all__ = [
    "check",
    "dtype_for",
    "estimate",
    "new_learner",
]  # `waystate.training` finds these by the entry point.

_MEETING_SECONDS = 1800
"""For which the nodes wait for each other. A new pod may have an image to pull."""


def new_learner(
    base: str, start: Path | None, settings: LearnerSpec, seed: int, threads: int | None, nodes: Nodes
) -> Learner:
    settings = check(base, settings, nodes)
    if not settings.is_sharded and nodes.count == 1:
        return TorchLearner(base, start, settings, seed, threads)
    adapter = {name: (start / name).read_bytes() for name in ADAPTER_FILES} if start else {}
    return Ranks((base, adapter, settings, seed), settings.devices, threads, nodes)


def check(base: str, settings: LearnerSpec, nodes: Nodes, served: int = 0) -> LearnerSpec:
    """Refuse what cannot run here, before any weights are loaded. Returns the settings that will apply."""
    if nodes.count > 1:
        settings = settings.model_copy(update={"devices": all_devices()})
    if torch.cuda.is_available() and (found := torch.cuda.device_count()) < settings.devices:
        raise BadInput(f"train.learner.devices is {settings.devices}, and the learner has {found}")
    sizing.require_room(base, settings, nodes.count, served)
    return settings


def all_devices() -> int:
    return torch.cuda.device_count() or 1


@contextlib.contextmanager
def torchrun(
    folder: Path, devices: int, threads: int | None, nodes: Nodes, log: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """The ranks of this node. They restart only with all the others, so torchrun itself restarts none."""
    each = str(max(1, (threads or resources.cores()) // devices))
    variables = {"OMP_NUM_THREADS": each}
    if nodes.count > 1:
        host, _, port = nodes.leader.rpartition(":")
        flags = [f"--nnodes={nodes.count}", f"--node-rank={nodes.index}", f"--master-addr={host}"]
        flags += [f"--master-port={port}", f"--rdzv-conf=timeout={_MEETING_SECONDS}"]
    else:  # torch's own store would listen on every interface, and ask for no password.
        flags = [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={folder / 'meeting'}",
            "--rdzv-conf=store_type=file",
        ]
        flags += ["--local-addr=127.0.0.1"]
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
        variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    flags += [f"--nproc-per-node={devices}", f"--log-dir={folder}", "--module", f"{__package__}.rank"]
    process = subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *flags, str(folder), each],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env=processes.python_environment() | variables | {"TMPDIR": str(folder), "PYTHONSAFEPATH": "1"},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            ranks = psutil.Process(process.pid).children() if process.poll() is None else []
            process.kill()
            for rank in ranks:
                with contextlib.suppress(psutil.NoSuchProcess):
                    rank.kill()
        process.wait()


class Ranks:
    """The leader's node runs this. It raises `RankLost` if any rank ends, and is then of no more use."""

    def __init__(self, beginning: object, devices: int, threads: int | None, nodes: Nodes) -> None:
        self._log = home() / "logs" / "learner-ranks.log"
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            door = stack.enter_context(
                socket.create_server(str(self._folder / "orders"), family=socket.AF_UNIX)
            )
            with writing(self._log):
                make_private(self._log.parent)
                log = stack.enter_context(open(self._log, "ab", opener=owner_only))
            self._process = stack.enter_context(torchrun(self._folder, devices, threads, nodes, log))
            self._orders = self._leader(door)
            self.setup: Setup = self._answer(beginning)
            self._stack = stack.pop_all()

    def update(self, samples: Sequence[Sample]) -> dict[str, float]:
        return dict(self._ask("update", samples))

    def imitate(self, lessons: Sequence[ModelCall], learning_rate: float | None = None) -> dict[str, float]:
        return dict(self._ask("imitate", lessons, learning_rate=learning_rate))

    def logprobs(self, *records: TokenRecord, strength: float = 1) -> list[float]:
        return list(self._ask("logprobs", *records, strength=strength))

    def save(self, folder: Path) -> None:
        self._ask("save", folder=folder)

    def restore(self, folder: Path) -> None:
        self._ask("restore", folder=folder)

    def store(self, address: str) -> dict[str, str]:
        return dict(self._ask("store", address=address))

    def fetch(self, address: str, files: Mapping[str, str]) -> None:
        self._ask("fetch", address=address, files=files)

    def close(self) -> None:
        self._stack.close()

    def _leader(self, door: socket.socket) -> Connection:
        door.settimeout(0.2)
        while self._process.poll() is None:
            with contextlib.suppress(TimeoutError):
                return Connection(door.accept()[0].detach())
        raise self._lost()

    def _ask(self, method: str, *for_the_leader: object, **for_all: object) -> Any:
        return self._answer((method, for_the_leader, for_all))

    def _answer(self, order: object) -> Any:
        try:
            self._orders.send(order)
            answer = self._orders.recv()
        except (EOFError, OSError):
            raise self._lost() from None
        if isinstance(answer, WaystateError):
            raise answer
        return answer

    def _lost(self) -> RankLost:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        said = errors.read_text().partition("\n")[0] if (errors := self._folder / "errors").exists() else ""
        cause = said or "a rank was killed, perhaps for want of memory"
        return RankLost(f"the learner stopped, since {cause}; see {self._log}")
