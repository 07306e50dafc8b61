"""The servers that a run starts for itself."""

import re

import peft
import pytest
from huggingface_hub import scan_cache_dir

import waystate
from fakes import tiny_models
from harness.support import SMALL_MODEL
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training

pytestmark = pytest.mark.slow


def adapter(folder, base, start, updates):
    """As `distill` stores one, with no updates, and as `train` does."""
    lora = peft.LoraConfig(r=2 + updates, target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny_models.build("qwen3"), lora)
    adapted.peft_config["default"].base_model_name_or_path = base
    checkpoint = Checkpoint(training=Training.of({"model": {"name": start}}), version=updates)
    Checkpoints(folder).commit(checkpoint, adapted.save_pretrained)
    return str(folder / "final")


def test_each_operator_gets_its_own_weights_and_the_run_records_their_revisions(tmp_path):
    base = tiny_models.save("qwen3", tmp_path / "base")
    taught = adapter(tmp_path / "taught", base, base, 0)
    trained = adapter(tmp_path / "trained", base, taught, 1)
    settings = {"env": "gate", "agent": "strata", "horizon": 1, "model.max_tokens": 4, "strategy.judge": True}
    (episode,) = waystate.run(
        settings | {"beliefs": "text", "prober.model.name": SMALL_MODEL}, model=trained
    ).episodes
    found = {
        role: re.fullmatch(r"(.*) \((\w{12})\+?(\w*)\)", name) for role, (name,) in episode.models.items()
    }
    names = {role: parts[1] for role, parts in found.items()}
    assert names == {"strategist": trained, "realizer": trained, "judge": taught, "prober": SMALL_MODEL}
    assert found["judge"][2] == found["realizer"][2] and "" != found["judge"][3] != found["realizer"][3]
    (cached,) = (repo for repo in scan_cache_dir().repos if repo.repo_id == SMALL_MODEL)
    assert found["prober"][2] == cached.refs["main"].commit_hash[:12]
