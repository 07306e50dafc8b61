"""What torchrun starts, once for each device. The leader takes orders from `launching.Ranks`, and passes them on."""

import datetime
import os
import sys
import tempfile
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import torch

from waystate.errors import WaystateError, one_line
from waystate_learner import team
from waystate_learner.learner import TorchLearner

_PATIENCE = datetime.timedelta(minutes=30)
"""With a rank that is silent. One that dies is noticed at once."""
_IDLE_SECONDS = 5


def main(folder: Path, threads: int) -> None:
    """`folder` is this node's own."""
    is_alone = os.environ["GROUP_WORLD_SIZE"] == "1"
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
        (folder / "ranks").as_uri() if is_alone else "env://",
        _PATIENCE,
        int(os.environ["WORLD_SIZE"]),
        int(os.environ["RANK"]),
    )
    orders = Client(str(folder / "orders")) if team.leads() else None
    try:
        _serve(orders, _built(orders, threads))
    except WaystateError as error:
        if not orders:
            raise
        orders.send(error)
        raise SystemExit(1) from None


def _built(orders: Connection | None, threads: int) -> TorchLearner:
    base, adapter, settings, seed = team.told(orders.recv if orders else tuple)
    with tempfile.TemporaryDirectory() as start:  # Another node does not have the leader's files.
        for name, data in adapter.items():
            Path(start, name).write_bytes(data)
        return TorchLearner(base, Path(start) if adapter else None, settings, seed, threads)


def _serve(orders: Connection | None, learner: TorchLearner) -> None:
    """While there is no order, the ranks still hear from each other, so that each knows when one is gone."""
    rows: tuple[Any, ...] = ()

    def for_all() -> tuple[str, dict[str, Any]] | None:
        nonlocal rows
        if not (orders and orders.poll(_IDLE_SECONDS)):
            return None
        method, rows, named = orders.recv()
        return method, named

    answer: object = learner.setup
    while True:
        if orders:
            orders.send(answer)
        while not (order := team.told(for_all)):
            pass
        answer = getattr(learner, order[0])(*rows, **order[1])


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    except EOFError:  # Whoever gave the orders has gone.
        sys.exit(1)
    except Exception as error:
        said = str(error) if isinstance(error, WaystateError) else repr(error)
        with Path(sys.argv[1], "errors").open("a") as errors:
            print(f"rank {os.environ['RANK']} failed with {one_line(said)}", file=errors)
        raise
