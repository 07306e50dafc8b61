"""One learner over several devices: a process for each, which torch.distributed keeps in step.

Every rank is given the whole batch, takes its share of the packs, and sums gradients with the others.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

import torch

from waystate.errors import BadInput, WaystateError, one_line
from waystate.training import Learner, Sample, Setup
from waystate.training.settings import LearnerSpec
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate_learner.learner import TorchLearner, dtype_for

__all__ = ["dtype_for", "new_learner"]  # What `waystate.training` finds here, through the entry point.


def new_learner(
    base: str, start: Path | None, settings: LearnerSpec, seed: int, threads: int | None
) -> Learner:
    if settings.devices == 1:
        return TorchLearner(base, start, settings, seed, threads)
    if torch.accelerator.is_available() and (found := torch.accelerator.device_count()) < settings.devices:
        raise BadInput(f"train.learner.devices is {settings.devices}, and the learner has {found}")
    return Ranks(base, start, settings, seed, max(1, (threads or os.cpu_count() or 1) // settings.devices))


class Ranks:
    def __init__(self, base: str, start: Path | None, settings: LearnerSpec, seed: int, threads: int) -> None:
        self._stack = contextlib.ExitStack()
        self._pipes: list[connection.Connection] = []
        meeting, context = (
            self._stack.enter_context(tempfile.TemporaryDirectory()),
            multiprocessing.get_context("spawn"),
        )
        try:
            for rank in range(settings.devices):
                ours, theirs = context.Pipe()
                arguments = (theirs, meeting, rank, settings.devices, (base, start, settings, seed, threads))
                (process := context.Process(target=_serve, args=arguments, daemon=True)).start()
                self._stack.callback(process.join)
                self._stack.callback(process.kill)
                self._pipes.append(ours)
                theirs.close()
            self.setup: Setup = self._answer(self._pipes)
        except BaseException:
            self.close()
            raise

    def update(self, samples: Sequence[Sample]) -> dict[str, float]:
        return dict(self._ask(self._pipes, "update", samples))

    def imitate(self, lessons: Sequence[ModelCall], learning_rate: float | None = None) -> dict[str, float]:
        return dict(self._ask(self._pipes, "imitate", lessons, learning_rate))

    def logprobs(self, *records: TokenRecord, strength: float = 1) -> list[float]:
        return list(self._ask(self._pipes[:1], "logprobs", *records, strength=strength))

    def save(self, folder: Path) -> None:
        self._ask(self._pipes[:1], "save", folder)

    def restore(self, folder: Path) -> None:
        self._ask(self._pipes, "restore", folder)

    def close(self) -> None:
        self._stack.close()

    def _ask(
        self, pipes: list[connection.Connection], method: str, *arguments: object, **named: object
    ) -> Any:
        for pipe in pipes:
            with contextlib.suppress(OSError):  # Reading its answer will show that it is gone.
                pipe.send((method, arguments, named))
        return self._answer(pipes)

    def _answer(self, pipes: list[connection.Connection]) -> Any:
        """The first rank's. Whichever fails is heard at once, though the others may wait for it for ever."""
        answers: dict[Any, Any] = {}
        while waiting := [pipe for pipe in pipes if pipe not in answers]:
            for pipe in connection.wait(waiting):
                assert isinstance(pipe, connection.Connection)
                try:
                    answers[pipe] = pipe.recv()
                except (EOFError, OSError):
                    raise WaystateError(f"rank {self._pipes.index(pipe)} of the learner died") from None
                if isinstance(answers[pipe], WaystateError):
                    raise answers[pipe]
        return answers[pipes[0]]


def _serve(
    pipe: connection.Connection, meeting: str, rank: int, ranks: int, arguments: tuple[Any, ...]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for library in ("GLOO", "NCCL"):  # All ranks are on this machine.
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with contextlib.suppress(EOFError, BrokenPipeError):
        try:
            if torch.cuda.is_available():
                torch.cuda.set_device(rank)
            backend = "nccl" if torch.cuda.is_available() else "gloo"
            torch.distributed.init_process_group(
                backend, f"file://{meeting}/ranks", rank=rank, world_size=ranks
            )
            learner = TorchLearner(*arguments)
            pipe.send(learner.setup)
            while True:
                method, given, named = pipe.recv()
                pipe.send(getattr(learner, method)(*given, **named))
        except WaystateError as error:
            pipe.send(error)
        except Exception as error:
            pipe.send(WaystateError(f"rank {rank} of the learner failed: {one_line(repr(error))}"))
