"""Every path in a spec file is relative to that file."""

from pathlib import Path

import pytest

from waystate.running import sweeping
from waystate.spec import confinement, files
from waystate.spec.checking import flat


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("specs/models/small").mkdir(parents=True)
    Path("specs/mine.jinja").write_text("Beside the spec.")
    Path("specs/quick.yaml").write_text("horizon: 3")


def read(text, server=None, path=Path("specs/spec.yaml")):
    path.write_text(text)
    return files.read_file(path, server)


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("data", "t.jsonl", "specs/t.jsonl"),
        ("data", "../data/t.jsonl", "data/t.jsonl"),
        ("data", "/data/t.jsonl", "/data/t.jsonl"),
        ("data", "~/t.jsonl", str(Path.home() / "t.jsonl")),
        ("env", "../desk.py::Desk:a/../b", "desk.py::Desk:a/../b"),
        ("env", "objects:S1", "objects:S1"),
        ("model.name", "models/small", "specs/models/small"),
        ("model.name", "./absent", "specs/absent"),
        ("model.name", "Qwen/Qwen3", "Qwen/Qwen3"),
        ("judge.model.name", "models/small", "specs/models/small"),
        ("validator.nli_model", "models/small", "specs/models/small"),
        ("strategist.encoder", "models/small", "specs/models/small"),
        ("train.distill.teacher.name", "models/small", "specs/models/small"),
    ],
)
def test_a_path_starts_at_the_specs_folder(key, written, meant):
    assert flat(read(f"{key}: {written}")) == {key: meant}


def test_a_servers_name_for_a_model_is_a_folder_only_if_it_is_trained():
    served = "model: {name: models/small, base_url: 'http://localhost/v1'}\n"
    assert read(served)["model"]["name"] == "models/small"
    assert read(served + "train: {}")["model"]["name"] == "specs/models/small"


def test_so_do_the_paths_that_a_sweep_varies_but_not_those_in_flags():
    values = read(
        "vary:\n  data: [a.csv, b.csv]\n  agent: [quick.yaml]\n"
        "  spec: [{env: desk.py, realizer.prompts.realize: mine.jinja}]"
    )
    specs = sweeping.combinations(values, [], values.pop("vary"))
    assert [(spec.data, spec.env, spec.horizon, spec.realizer.prompts) for spec in specs] == [
        (f"specs/{name}.csv", "specs/desk.py", 3, {"realize": "Beside the spec."}) for name in "ab"
    ]
    assert files.spec_from(read("data: a.csv"), {"data": "b.csv"}).data == "b.csv"


def test_the_folder_above_a_link_is_that_above_its_target():
    Path("link").symlink_to("specs/models")
    assert Path(read("data: ../mine.jinja", path=Path("link/spec.yaml"))["data"]).samefile("specs/mine.jinja")


def test_a_runner_finds_the_file_beside_the_spec_or_else_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir("specs")
    for written, meant in (("mine.jinja", "specs/mine.jinja"), ("only/there.csv", "only/there.csv")):
        sent = read(f"data: {written}", "nats://127.0.0.1:1", Path("spec.yaml"))["data"]
        assert confinement.data_path(sent, tmp_path) == str(tmp_path.resolve() / meant)


def test_the_shipped_specs_find_the_data_where_the_manual_puts_it():
    root = Path(__file__).parents[2]
    paths = [*root.glob("deploy/benchmarks/*.yaml"), *root.glob("deploy/training/*.yaml")]
    assert {Path(data).parent for path in paths if (data := files.read_file(path).get("data"))} == {
        root / "data"
    }
