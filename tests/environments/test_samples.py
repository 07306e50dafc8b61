"""A missing sample of a benchmark must not turn its tests off unnoticed."""

import pytest

from harness import benchmark_data


@pytest.mark.parametrize(
    ("variables", "shared", "outcome"),
    [
        (["CI"], True, pytest.fail),
        (["CI", "WAYSTATE_TEST_DATA"], False, pytest.fail),
        (["CI"], False, pytest.skip),
        ([], True, pytest.skip),
    ],
)
def test_a_missing_sample_fails_only_a_ci_that_has_samples(monkeypatch, tmp_path, variables, shared, outcome):
    for name in ("CI", "WAYSTATE_TEST_DATA"):
        monkeypatch.setenv(name, "given" if name in variables else "")
    monkeypatch.setattr(benchmark_data, "SHARED", tmp_path if shared else tmp_path / "absent")
    monkeypatch.setattr(benchmark_data, "ROOT", tmp_path / "data")
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="the webshop sample") as raised:
        benchmark_data.sample("webshop")
    assert raised.type is outcome.Exception
