import re
from pathlib import Path

import pytest

from waystate import BadInput
from waystate.operators.dispatch import check_operators
from waystate.optimizing.settings import OptimizeSpec, Optimizing
from waystate.running import sweeping
from waystate.spec import Spec, files, stored_spec
from waystate.spec.checking import keys
from waystate.spec.files import load_spec, parse_settings
from waystate.training.settings import Training, TrainSpec

ROOT = Path(__file__).parents[2]
CLEAN = "env: objects:S2\nagent: react\ndata: données\nmodel:\n  timeout: 5\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\n\n").encode(),
        CLEAN.replace("react", "ReAct").encode(),
        CLEAN.replace(":\n  timeout", ".timeout").encode(),
    ],
)
def test_a_spec_as_users_save_it_equals_the_clean_one(tmp_path, saved):
    (tmp_path / "clean.yaml").write_bytes(CLEAN.encode())
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert load_spec(tmp_path / "saved.yaml") == load_spec(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (b"horizn: 3", "did you mean 'horizon'"),
        (b"timeout: 3", "did you mean 'model.timeout'"),
        (b"horizon: 3\nhorizon: 4", "line 2: 'horizon' is given twice"),
        (b"horizon: 0", "horizon: input should be greater"),
        (b"model: big", "model is a section"),
        ("horizon:\N{NO-BREAK SPACE}3\nseed: 1".encode(), "no-break space"),
        (b"sdp:\n\tcheck: false", "not tabs"),
        (b"```yaml\nseed: 1\n```", "Markdown fence"),
        (b"- env", "expected lines of 'key: value'"),
        (b"env: [", "line"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (b"a: &a [1]\nb: *a", "aliases"),
        (b"env_options: " + b"[" * 50 + b"]" * 50, "nested more than 16"),
        (b"#" * 70_000, "limit of 64 KiB"),
        (b"model.base_url: http://me:secret@localhost/v1", "WAYSTATE_API_KEY"),
        (b"model.base_url: http://localhost/v1?api-key=secret", "WAYSTATE_API_KEY"),
        (b"proposer.model.nam: big", "did you mean 'proposer.model.name'"),
        (b"model.price.input: 2", "both input and output"),
        (b"model.extra_body.stream: true", "decides the field 'stream'"),
        (b"vary: {horizon: [1]}", "waystate sweep"),
    ],
)
def test_a_bad_spec_gets_one_line_with_the_cause(tmp_path, saved, said):
    (tmp_path / "spec.yaml").write_bytes(saved)
    with pytest.raises(BadInput, match=said) as refusal:
        load_spec(tmp_path / "spec.yaml")
    assert "\n" not in str(refusal.value) and "secret" not in str(refusal.value)


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "spec.yaml").write_text("agent: sdp-probe\nprobe: {terms: cd}\nhorizon: 5\nmask: false")
    spec = load_spec(tmp_path / "spec.yaml", parse_settings(["horizon=7"]))
    assert (spec.probe.policy, spec.probe.terms, spec.horizon, spec.mask) == ("value", "cd", 7, False)


def test_ids_and_names_are_read_as_typed(tmp_path):
    ids = ["007", "010", "1.10", "1_000", "12:30", "no", "2026-1-31"]
    listed = f"[{', '.join(ids)}]"
    (tmp_path / "spec.yaml").write_text(f"tasks: {listed}\nname: 1.10\nsplit: 2024\ntags: 007\nseed: 7")
    spec = load_spec(tmp_path / "spec.yaml")
    assert (spec.tasks, spec.name, spec.split, spec.tags) == (ids, "1.10", "2024", ["007"])
    flags = parse_settings([f"tasks={listed}", "train.tasks=4", "name=null"])
    assert flags == {"tasks": ids, "train.tasks": 4, "name": None}
    assert files.parse_variations(["tasks=007,[08]"]) == {"tasks": ["007", ["08"]]}


def test_a_prompt_is_read_from_beside_the_spec_and_checked(tmp_path):
    (tmp_path / "mine.jinja").write_bytes("Vise à {{ target }".encode("utf-8-sig"))
    (tmp_path / "spec.yaml").write_text("realizer: {prompts: {realize: mine.jinja}}")
    spec = load_spec(tmp_path / "spec.yaml")
    assert spec.realizer.prompts == {"realize": "Vise à {{ target }"}
    with pytest.raises(BadInput, match="line 1 of a prompt template"):
        check_operators(spec)


def test_a_stored_spec_opens_with_keys_from_a_later_release():
    assert stored_spec('{"horizon": 4, "novelty": 1, "sdp": {"other": 2}}').horizon == 4


SPECS = sorted({*ROOT.glob("deploy/*/*.yaml")} - {*ROOT.glob("deploy/values/*")})


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_every_shipped_spec_loads(path):
    values = files.read_file(path)
    if "train" in values:
        return check_operators(Training.of(values).spec)
    if "optimize" in values:
        return check_operators(Optimizing.of(values).spec)
    for spec in sweeping.combinations(values, [], values.pop("vary", {"seed": [0]})):
        check_operators(spec)
        assert spec.episodes > 1 or spec.tasks
    return None


def test_a_flag_overrides_what_a_sweep_varies():
    vary = {"env": ["graph", "tools"], "probe": [{"policy": "none"}, {"policy": "blind"}]}
    specs = sweeping.combinations({}, [{"probe.policy": "value"}], vary)
    assert [(spec.env, spec.probe.policy) for spec in specs] == [("graph", "value"), ("tools", "value")]


def test_the_manual_lists_every_key():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "configuration.md").read_text()))
    shared = re.compile(r"\w+\.(?=implementation|prompts|options)")
    named = {re.sub(r"\w+\.model\..*", "OPERATOR.model.KEY", key) for key in keys(Spec)}
    assert {shared.sub("OPERATOR.", key) for key in named} <= listed
    assert {re.sub(r"^(distill\.teacher).*", r"\1", key) for key in keys(TrainSpec)} <= listed
    assert {key.partition(".")[0] for key in keys(OptimizeSpec)} <= listed


def test_the_readme_shows_the_desk_as_it_is():
    assert (ROOT / "deploy/examples/desk.py").read_text() in (ROOT / "README.md").read_text()


def test_a_keys_new_name_goes_before_its_old_one():
    assert Spec.of({"sdp": {"patience": 3, "max_actions": 7}}).sdp.max_actions == 7


def test_a_bfcl_run_of_the_last_release_keeps_the_prompts_that_it_had():
    written = Spec.of({"env": "bfcl:base"}).model_dump(mode="json")
    assert Spec.of(written).env_options == {}
    del written["aids"]
    assert Spec.of(written).env_options == {"descriptions": "compact"}
