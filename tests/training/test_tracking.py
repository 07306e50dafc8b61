"""The real W&B and MLflow clients, with no server."""

import contextlib

import pytest

from waystate import BadInput
from waystate.training.settings import Training
from waystate.training.tracking import Tracking

pytestmark = pytest.mark.slow


def track(folder, name, *updates):
    folder.mkdir(exist_ok=True)
    with contextlib.closing(
        Tracking(Training.of({"train": {"log": [name], "tasks": 7}}), folder)
    ) as tracking:
        tracking.began()
        for update in updates:
            tracking.learned(update, {"success": update / 4, "dropped/flat group: twice": 2})
            tracking.learned(update, {"held_out/success": update / 8})


def test_mlflow_gets_the_spec_and_the_figures_and_a_resumed_run_stays_one(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    track(tmp_path / "run-1", "MLflow", 1, 2)
    track(tmp_path / "run-1", "mlflow", 3)
    import mlflow

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("waystate").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["train.tasks"]) == ("run-1", "FINISHED", "7")
    history = client.get_metric_history(run.info.run_id, "success")
    assert sorted((point.step, point.value) for point in history) == [(1, 0.25), (2, 0.5), (3, 0.75)]
    assert run.data.metrics["dropped/flat_group_twice"] == 2


def test_an_mlflow_that_cannot_be_used_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    with pytest.raises(BadInput, match="cannot log to mlflow"):
        track(tmp_path / "run-1", "mlflow")


def test_wandb_gets_every_figure_of_an_update(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    track(tmp_path / "run-1", "wandb", 3)
    import wandb

    wandb.teardown()
    (log,) = tmp_path.glob("run-1/wandb/offline-run-*/run-run-1.wandb")
    stored = log.read_bytes()
    assert all(text in stored for text in (b"held_out/success", b"0.375", b"0.75", b"free_length"))
