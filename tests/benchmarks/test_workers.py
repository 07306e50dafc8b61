import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives the proportional set size")
def test_the_benchmark_runs_at_a_tiny_size():
    command = [sys.executable, Path(__file__).with_name("workers.py"), "--tiny"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    cases = json.loads(printed.splitlines()[-1])["cases"]
    assert [(case["episodes"], case["rows"]) for case in cases] == [(3, 3), (3, 300)]
    assert all(case[key] > 0 for case in cases for key in ("total_mib", "largest_worker_mib", "cpu_seconds"))
