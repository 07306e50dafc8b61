import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_runtime_benchmark_runs_and_ends_with_its_figures():
    command = [sys.executable, Path(__file__).with_name("runtime.py"), "--tiny"]
    figures = json.loads(subprocess.check_output(command, text=True, timeout=300).splitlines()[-1])
    assert figures["steps_per_second"].keys() == {"waystate", "bare_bus"}
    assert figures["ratio"] is None and figures["share_of_bare_bus"] > 0
    for case in ("react_bus", "react_embedded", "sdp_bus", "sdp_embedded"):
        assert figures["tool_episode"][case].keys() == {"first_ms", "last_ms", "growth"}
