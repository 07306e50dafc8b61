import waystate
from harness.support import cli


def test_doctor_fails_only_for_what_it_was_asked_about(model):
    assert {"home", "java", "nats-server", "model"} <= {
        check.name for check in waystate.doctor(base_url=model.url)
    }
    assert cli("doctor", "--base-url", model.url).returncode == 0
    assert cli("doctor", "--base-url", model.url, "--model", "other").returncode == 1
