import json
import random

import pytest

from harness.benchmark_data import sample, solve, view
from waystate import BadInput, Setup
from waystate.benchmarks.webshop import scoring
from waystate.benchmarks.webshop.catalog import Catalog, Goal, Product
from waystate.benchmarks.webshop.environment import WebShop

KITE = Product(
    asin="B1",
    title="stunt kite",
    category="toys",
    query="kites",
    path="Toys \u203a Outdoor \u203a Kites",
    description="It folds flat.",
    bullets=[],
    prices=[20],
    options={},
    attributes=["nylon ripstop", "two lines"],
    human=[],
    synthetic=None,
)


def scraped(asin, name, **changes):
    record = {"asin": asin, "name": name, "category": "toys", "query": "Kites", "product_category": "Toys"}
    return record | {"full_description": "", "small_description": "", "customization_options": ""} | changes


@pytest.fixture
def folder(tmp_path):
    options = {
        "Size": [{"value": "S"}, {"value": "L/XL"}],
        "Color": [{"value": "Red"}, {"value": "S"}],
        "Fit": None,
    }
    products = [
        scraped(
            "B1",
            "Stunt kite",
            pricing="$1,008.50",
            customization_options=options,
            small_description=["Light"],
        ),
        scraped("B1", "A second record of the same product"),
        scraped("nan", "Kite with no id"),
        *(scraped(f"C{n}", f"Kite tail {n}", pricing="$5.00 - $9.00") for n in range(60)),
        scraped("D1", "Spool", customization_options={"Pattern": [{"value": f"no {n}"} for n in range(80)]}),
    ]
    labels = {
        "B1": {"attributes": ["light"], "instruction": "Find me kites", "instruction_attributes": ["light"]}
    }
    asked = {
        "instruction": "a spool, no 77.",
        "instruction_attributes": ["spool"],
        "instruction_options": ["no 77"],
    }
    for name, content in (
        ("shuffle_1000", products),
        ("ins_v2_1000", labels),
        ("human_ins", {"D1": [asked]}),
    ):
        (tmp_path / f"items_{name}.json").write_text(json.dumps(content))
    return tmp_path


def test_buying_the_goals_own_product_scores_one_on_the_test_goals(monkeypatch):
    monkeypatch.setattr(scoring, "has_tagger", lambda: False)
    shop = WebShop(Setup(data=str(sample("webshop"))))
    assert sum(solve(shop, seed).success for seed in range(500)) >= 475
    train = WebShop(Setup(split="train", data=str(sample("webshop"))))
    assert [train.reset(seed)[0].instance for seed in (0, 5409, 5410)] == ["1500", "6909", "1500"]


def test_the_experts_strategy_names_its_search_and_it_finds_its_way_back_from_another_product(folder):
    shop = WebShop(Setup(data=str(folder)))
    shop.reset(0)
    query = shop.expert().removeprefix("search[").removesuffix("]")
    steps = shop.expert_strategy().split(". ")[1::2]
    assert (steps[0], steps[-1]) == (f"Search for {query}", "Buy it.") and "Choose the size" in steps[-2]
    for action in ("search[tail]", "click[next >]"):
        page = shop.step(action)
    page = shop.step(page.actions[0])
    while not page.done:
        action = shop.expert()
        assert action in page.actions or not page.actions
        page = shop.step(action)
    assert page.success


def test_goals_are_every_combination_of_options_in_the_official_order(folder):
    catalog = Catalog(
        folder / "items_shuffle_1000.json", folder / "items_ins_v2_1000.json", None, "synthetic"
    )
    expected = [
        f"Find me kites with color: {c}, and size: {s}" for c in ("red", "s") for s in ("s", "l | xl")
    ]
    random.Random(233).shuffle(expected)
    assert [catalog.goal(number).text for number in catalog.order] == expected
    assert len(catalog.products) == 62 and 5 < catalog.products[1].price < 9
    with pytest.raises(BadInput, match="4 synthetic goals, and the train split starts at goal 1500"):
        WebShop(Setup(split="train", data=str(folder)))


def test_pages_lead_where_their_buttons_say(folder):
    shop = WebShop(Setup(data=str(folder)))
    assert all(solve(shop, seed).success for seed in range(4))
    assert not shop.reset(0)[1].actions and shop.step("click[buy now]").invalid
    assert "Page 1 of 5." in shop.step("search[kite]").text
    last = [shop.step("click[next >]") for _ in range(4)][-1]
    assert len(last.actions) == 12 and "click[next >]" not in last.actions and shop.step("click[b1]").invalid
    shop.step("search[stunt]")
    assert "$1008.50" in shop.step("click[B1]").text
    shop.step("click[color: s]")
    assert "Light" in shop.step("click[features]").text
    assert view(shop.step("click[< prev]"))["still to choose"] == "size"
    shop.step("click[< prev]")
    assert "chosen" not in view(shop.step("click[b1]"))
    bought = shop.step("click[buy now]")
    assert bought.done and bought.score == 0.5 and not bought.success


def test_many_options_never_crowd_out_the_wanted_one_or_the_purchase(folder):
    shop = WebShop(Setup("human", data=str(folder)))
    assert shop.reset(0)[0].goal.endswith("0.00 dollars")
    shop.step("search[spool]")
    offered = shop.step("click[d1]").actions
    assert len(offered) == 40 and {"click[no 77]", "click[buy now]"} < set(offered)
    assert "click[no 79]" not in offered and not shop.step("click[no 79]").invalid


@pytest.mark.parametrize(
    ("changes", "chosen", "expected"),
    [
        ({}, ["navy blue", "x-large"], 1),
        ({}, ["red"], 3 / 5),
        ({"prices": [30.01]}, ["blue", "x-large"], 4 / 5),
        ({"attributes": [], "description": ""}, ["blue", "x-large"], 3 / 5),
        ({"title": "spool"}, ["blue", "x-large"], 0),
    ],
)
def test_the_reward_counts_attributes_options_and_price(changes, chosen, expected):
    goal = Goal(KITE, "", ["ripstop nylon", "folds flat"], [("", "sky blue"), ("", "x-large")], 30)
    assert scoring.reward(goal, KITE.model_copy(update=changes), chosen, str.split) == expected


@pytest.mark.parametrize(
    ("nouns", "query", "path", "factor"),
    [
        (11, "kites", "Toys", 0.1),
        (5, "reels", "Toys", 0.5),
        (5, "kites", "Toys", 1),
        (5, "reels", "Kites \u203a Toys", 1),
        (4, "reels", "Toys", 1),
        (0, "reels", "Toys", 0.5),
    ],
)
def test_the_type_factor_with_one_noun_shared(nouns, query, path, factor):
    wanted = KITE.model_copy(update={"title": " ".join(map(str, range(nouns)))})
    bought = KITE.model_copy(update={"title": "0", "query": query, "path": path})
    assert scoring.type_factor(wanted, bought, str.split) == factor


def test_a_score_without_the_tagger_is_called_approximate(folder, monkeypatch):
    monkeypatch.setattr(scoring, "has_tagger", lambda: False)
    assert set(WebShop(Setup(data=str(folder))).reset(0)[1].metrics) == {
        "approximate_score",
        "approximate_success",
    }


def test_the_tagger_finds_nouns():
    pytest.importorskip("en_core_web_sm")
    assert scoring.tagged_nouns("A very large kite for small Children") == ["kite", "children"]
