"""How the demo goes on where it stopped. The commands that it runs have their own tests."""

import json
import runpy
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import waystate

DEMO = Path(__file__).parents[2] / "deploy/scripts/demo_alfworld.py"


def test_a_stopped_demo_repeats_no_stage_and_resumes_training_with_the_new_settings(
    home, monkeypatch, capsys
):
    asked, training = [], home / "demo-alfworld/training"

    def run(command, **_):
        asked.append(words := command[3:-1])
        if words[0] != "run" and "--resume" not in words:
            (training / str(len(asked)) / "final").mkdir(parents=True)
        printed = {"adapter": words[0], "best": None, "success_rate": len(asked) / 10}
        return SimpleNamespace(returncode=len(asked) == 2, stdout=json.dumps(printed))

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(waystate, "load", lambda _: SimpleNamespace(name=None), raising=False)
    main = runpy.run_path(str(DEMO))["main"]
    with pytest.raises(SystemExit, match="Run it again"):
        main()
    main("", "train.parity=0.3")
    assert [words[0] for words in asked] == ["distill", "train", "train", "run", "run"]
    assert asked[2][1:] == ["--resume", str(training / "2"), "--set=train.parity=0.3"]
    last = json.loads(capsys.readouterr().out)
    assert (last["adapter"], last["unseen"], last["seen"]) == ("train", 0.4, 0.5)
