"""HotpotQA and MuSiQue."""

import json
import shutil

import pytest

from harness.benchmark_data import sample, solve, view
from waystate import BadInput, Setup
from waystate.benchmarks import wording
from waystate.benchmarks.hotpotqa.environment import HotpotQA, HotpotQuestion
from waystate.benchmarks.musique.environment import MuSiQue
from waystate.benchmarks.qa import environment as qa

MILL = {
    "_id": "mill",
    "type": "bridge",
    "question": "Where was the builder of Harrow Mill born?",
    "answer": "the town of Besançon",
    "supporting_facts": [["Harrow Mill", 1], ["Edda Voss", 0]],
    "context": [
        ["Harrow Mill", ["Harrow Mill is a windmill.", " Edda Voss built it."]],
        ["Edda Voss", ["Edda Voss was born in Besançon."]],
        ["Ombe", ["The Ombe is a river."]],
    ],
}
RIVER = MILL | {"_id": "river", "type": "comparison", "answer": "no"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "hotpot_dev_distractor_v1.json").write_text(json.dumps([MILL, RIVER]))
    return tmp_path / "data"


def play(environment, *actions, seed=0):
    environment.reset(seed)
    return [environment.step(action) for action in actions]


def test_a_repeated_search_changes_no_belief_and_so_can_fail_as_an_attempt(folder):
    first, again = play(HotpotQA(Setup(data=str(folder))), "search[mill]", "search[mill]")
    assert first.facts == again.facts and view(again)["searched"] == "mill"


def test_a_title_that_no_page_has_opens_the_best_match_that_is_unread(folder):
    first, second, nothing = play(HotpotQA(Setup(data=str(folder))), *["read[Voss, born]"] * 2, "read[Mars]")
    assert first.text.startswith("You read a page on Edda Voss.")
    assert view(first)["pages to read"] == "Harrow Mill"
    assert second.text.startswith("You read a page on Harrow Mill.")
    assert nothing.invalid and not first.invalid


def test_gold_judges_claims_about_named_pages_and_no_others(folder):
    environment = HotpotQA(Setup(data=str(folder)))
    play(environment, "search[Harrow Mill]", "read[Harrow Mill]")
    truths = {
        "You search for Harrow Mill.": True,
        "You read a page on Harrow Mill.": True,
        "You read a page on Edda Voss.": False,
        "You read a page on its builder.": None,
        "You sing.": None,
    }
    assert {claim: environment.holds(claim) for claim in truths} == truths


@pytest.mark.parametrize(("kind", "name"), [(HotpotQA, "hotpotqa"), (MuSiQue, "musique")])
def test_the_expert_earns_every_metric_on_the_whole_sample(kind, name):
    environment = kind(Setup(data=str(sample(name))))
    for seed in range(150):
        last = solve(environment, seed)
        assert last.success and set(last.metrics.values()) == {1}, (seed, last.metrics)
    assert len({environment.reset(seed)[0].instance for seed in range(149, 152)}) == 3


@pytest.mark.parametrize(
    ("answer", "gold", "em", "f1"),
    [
        ("The  Town, of Ombe!", "town of ombe", 1, 1),
        ("Ombe town of", "town of Ombe", 0, 1),
        ("Ombe Ombe", "town of Ombe", 0, 0.4),
        ("no it is not", "no", 0, 0),
        ("yes", "Yes Minister", 0, 0),
        ("", "Ombe", 0, 0),
    ],
)
def test_hotpot_answers(answer, gold, em, f1):
    metrics = HotpotQuestion(**MILL | {"answer": gold}).metrics(answer, set())
    assert (metrics["em"], metrics["f1"]) == (em, pytest.approx(f1))


def test_joint_scores_multiply_precisions_and_recalls(folder):
    actions = [
        "search[mill]",
        "cite[Harrow Mill]",
        "read[harrow mill]",
        "cite[Harrow Mill | 2]",
        "cite[Harrow Mill]",
    ]
    seen = play(HotpotQA(Setup(data=str(folder))), *actions, "Besançon", "Answer[Besançon].")
    assert [o.invalid for o in seen] == [False, True, False, True, False, True, False]
    assert (
        view(seen[0])["pages to read"] == "Harrow Mill"
        and "(1) Edda Voss built it." in view(seen[2])["note 1"]
    )
    assert seen[-1].done and not seen[-1].success and seen[-1].score == 0.5
    expected = {"em": 0, "f1": 0.5, "support_em": 0, "support_f1": 0.5, "joint_em": 0, "joint_f1": 0.25}
    assert dict(seen[-1].metrics) == pytest.approx(expected)


def test_musique_takes_aliases_and_tells_apart_paragraphs_of_one_title(tmp_path):
    paragraphs = [
        {"idx": idx, "title": "Ombe", "paragraph_text": text, "is_supporting": idx == 1}
        for idx, text in enumerate(["The Ombe is a lake.", "The Ombe is a long river in Kelbrook."])
    ]
    record = {"id": "q", "question": "Where?", "answer": "Kelbrook", "answer_aliases": ["KB"]}
    record |= {"paragraphs": paragraphs, "question_decomposition": [{"answer": "a"}, {"answer": "b"}]}
    (path := tmp_path / "mine.jsonl").write_text(json.dumps(record))
    environment = MuSiQue(Setup(data=str(path)))
    task, _ = environment.reset(0)
    assert (task.split, task.type) == ("mine", "2hop")
    for name, support in (("Ombe", 0), ("Ombe #2", 1)):
        last = play(environment, "search[Ombe]", f"read[{name}]", f"cite[{name}]", "answer[kb]")[-1]
        assert dict(last.metrics) == {"em": 1, "f1": 1, "support_f1": support}


def test_a_corpus_takes_the_place_of_the_paragraphs_and_must_lie_in_the_data_folder(folder):
    pages = [{"title": title, "text": text} for title, text in MILL["context"][:2]]
    pages.append({"title": "Tarn Water", "text": "Tarn Water is a lake. It is deep."})
    (folder / "wiki.jsonl").write_text("\n".join(map(json.dumps, pages)))
    environment = HotpotQA(Setup(data=str(folder), options={"corpus": "wiki.jsonl"}))
    assert solve(environment, 0).metrics["joint_em"] == 1
    lake, river = play(environment, "read[Tarn Water]", "read[Ombe]")
    assert "(1) It is deep." in lake.text and river.invalid

    outside = shutil.copy(folder / "wiki.jsonl", folder.parent)
    (folder / "link").symlink_to(folder.parent)
    for name in ("../wiki.jsonl", outside, "link/wiki.jsonl"):
        with pytest.raises(BadInput, match="outside the data folder"):
            HotpotQA(Setup(data=str(folder), options={"corpus": name}))


def test_the_file_is_read_once_for_all_episodes_and_all_processes(folder, monkeypatch):
    HotpotQA(Setup(data=str(folder)))
    monkeypatch.delattr(qa, "records")
    environment = HotpotQA(Setup("Comparison", data=str(folder)))
    assert [environment.reset(seed)[0].instance for seed in range(2)] == ["river", "river"]


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ({"data": None}, "needs its data; pass --data data/hotpotqa, after you get the files with: wget"),
        ({"data": "nowhere"}, "nothing at nowhere.*wget"),
        ({"split": "train"}, r"no hotpot_train_v1\.1\.json in.*wget"),
        ({"split": "test"}, "Choose from dev, train"),
        ({"task": "brige"}, "did you mean 'bridge'"),
        ({"options": {"results": 0}}, r"env_options\.results: input should be greater"),
        ({"options": {"corpos": "x"}}, "did you mean 'corpus'"),
    ],
)
def test_a_setup_that_cannot_work_is_told_its_cure(folder, setup, said):
    with pytest.raises(BadInput, match=said):
        HotpotQA(Setup(**{"data": str(folder)} | setup))


@pytest.mark.parametrize(
    ("action", "parsed"),
    [
        ("search[Harrow Mill]\nThen I will read[Harrow Mill]", ("search", "Harrow Mill")),
        ("answer[Kelbrook]\nThe notes say so.", ("answer", "Kelbrook")),
        ('submit[[\n{"days": [1]},\n{"days": [2]}\n]]', ("submit", '[\n{"days": [1]},\n{"days": [2]}\n]')),
    ],
)
def test_of_several_lines_the_first_action_counts_and_its_argument_stays_whole(action, parsed):
    assert wording.parse(action) == parsed
