"""How the demo goes on where it stopped. The commands that it runs have their own tests."""

import json
import runpy
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import waystate

DEMO = Path(__file__).parents[2] / "deploy/scripts/demo_benchmark.py"


@pytest.mark.parametrize("is_interrupted", [False, True])
@pytest.mark.parametrize(
    ("benchmark", "successes"), [("alfworld", {"unseen": 0.4, "seen": 0.5}), ("webshop", {"test": 0.4})]
)
def test_a_stopped_demo_repeats_no_stage_and_resumes_training_with_the_new_settings(
    home, monkeypatch, capsys, benchmark, successes, is_interrupted
):
    asked, training = [], home / f"demo-{benchmark}/training"

    def run(command, **_):
        asked.append(words := command[3:-1])
        if words[0] != "run" and "--resume" not in words:
            (training / str(len(asked)) / "final").mkdir(parents=True)
            (training / "spec.yaml").write_text("{agent: sdp, history: 3, episodes: 5}")
        if is_interrupted and len(asked) == 2:
            raise KeyboardInterrupt
        printed = {"adapter": words[0], "best": None, "spec": str(training / "spec.yaml")}
        printed["success_rate"] = len(asked) / 10
        return SimpleNamespace(returncode=len(asked) == 2, stdout=json.dumps(printed))

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    episodes = [SimpleNamespace(metrics={"approximate_success": 1} if benchmark == "webshop" else {})]
    monkeypatch.setattr(
        waystate, "load", lambda _: SimpleNamespace(name=None, episodes=episodes), raising=False
    )
    main = runpy.run_path(str(DEMO))["main"]
    with pytest.raises(SystemExit, match="Run it again"):
        main(benchmark)
    monkeypatch.setenv("WAYSTATE_HOME", str(home))
    main(benchmark, "", "model.name=base")
    assert [words[0] for words in asked] == ["distill", "train", "train", *["run"] * len(successes)]
    assert asked[2][1:] == ["--resume", str(training / "2"), "--set=model.name=base", "--model=distill"]
    last = json.loads(capsys.readouterr().out)
    assert last["adapter"] == "train" and successes.items() <= last.items()
    assert last.get("approximate", False) == (benchmark == "webshop")
    played = yaml.safe_load(Path(last["spec"]).read_text())
    assert (played["agent"], played["env"].partition(":")[0], played["episodes"]) == ("sdp", benchmark, "all")
    assert played["history"] == 3 and "compact" not in played
