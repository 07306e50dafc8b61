"""Choosing a model's device. Left to itself, torch takes the CPU without a word when it cannot use a GPU."""

import os
import sys
from pathlib import Path
from typing import Any

from waystate.errors import BadInput, one_line

_REQUIRE, _VISIBLE = "WAYSTATE_REQUIRE_GPU", "CUDA_VISIBLE_DEVICES"
_CARDS = Path("/dev")


def gpu_given() -> str:
    """The setting by which this process was given a GPU, if it was."""
    if os.environ.get(_REQUIRE, "").strip().lower() not in ("", "0", "false", "no"):
        return _REQUIRE
    return _VISIBLE if os.environ.get(_VISIBLE, "").strip() not in ("", "-1") else ""


def best(torch: Any) -> Any:
    """The caller passes torch in, since the library does not import it."""
    if device := torch.accelerator.current_accelerator(check_available=True):
        return device
    if setting := gpu_given():
        raise BadInput(
            f"this process was given a GPU and cannot use it: {_obstacle(torch)}; to use the CPU, unset {setting}"
        )
    if _VISIBLE not in os.environ and any(_CARDS.glob("nvidia[0-9]*")):
        print(f"warning: using the CPU, although there is a GPU: {_obstacle(torch)}", file=sys.stderr)
        os.environ[_VISIBLE] = ""  # So that it is said once.
    return torch.device("cpu")


def _obstacle(torch: Any) -> str:
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} was built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return (
            f"{one_line(error, 300)} (torch {torch.__version__} looks for the driver on LD_LIBRARY_PATH too)"
        )
    return "the driver lists none"
