"""A GPU that cannot be used. torch is a stand-in here, since these are faults that no test machine has."""

from types import SimpleNamespace

import pytest

from waystate import BadInput
from waystate.system import devices


def torch_with(cuda=None, device=None):
    def init():
        raise RuntimeError("Found no NVIDIA driver on your system.")

    return SimpleNamespace(
        __version__="2.13.0",
        version=SimpleNamespace(cuda=cuda, hip=None),
        cuda=SimpleNamespace(init=init),
        accelerator=SimpleNamespace(current_accelerator=lambda check_available: device),
        device=str,
    )


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_CARDS", tmp_path)
    monkeypatch.setattr(devices.os, "environ", {})


@pytest.mark.parametrize("setting", ["WAYSTATE_REQUIRE_GPU", "CUDA_VISIBLE_DEVICES"])
@pytest.mark.parametrize(("cuda", "reason"), [(None, "built without CUDA"), ("13.0", "no NVIDIA driver")])
def test_a_gpu_that_was_given_is_used_or_the_reason_is_an_error(setting, cuda, reason):
    devices.os.environ[setting] = "1"
    assert devices.best(torch_with("13.0", "cuda")) == "cuda"
    with pytest.raises(BadInput, match=f"{reason}.*unset {setting}"):
        devices.best(torch_with(cuda))


def test_a_gpu_that_is_only_in_the_machine_gets_one_warning(tmp_path, capsys):
    assert devices.best(torch_with()) == "cpu" and not capsys.readouterr().err
    (tmp_path / "nvidia0").touch()
    assert devices.best(torch_with()) == devices.best(torch_with()) == "cpu"
    assert capsys.readouterr().err.count("built without CUDA") == 1
