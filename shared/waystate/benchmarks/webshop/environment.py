"""WebShop: search a shop, choose a product and its options, and buy what a shopper asks for."""

import random
from typing import get_args

from waystate import plugins
from waystate.benchmarks import wording
from waystate.benchmarks.webshop import aids
from waystate.environments.datasets.source import Source
from waystate.environments.interface import Environment, Setup
from waystate.errors import BadInput, one_line
from waystate.v1.world_pb2 import Observation, Task
from waystate.words import gist

with plugins.needs_extra("webshop"):
    from waystate.benchmarks.webshop import scoring
    from waystate.benchmarks.webshop.catalog import SPLITS, Catalog, Goals
    from waystate.benchmarks.webshop.pages import BACK, BUY, HOME, NEXT, PER_PAGE, Page
    from waystate.environments.datasets import cache

_SOURCE = Source(
    "webshop",
    "pip install gdown && mkdir -p data/webshop && for id in 1A2whVgOO0euk5O13n2iYDM0bQRkkRduB "
    "1s2j6NgHljiZzQNL3veZaAiyW_qDEgBNi 14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O; do gdown $id -O data/webshop/; done",
)
_RESULTS = 50
_OFFERED_OPTIONS = 35
"""With the five other buttons, as many actions as a prompt holds; so `buy now` is never the one left out."""


class WebShop(Environment):
    replay = "exact"
    open_timeout = cache.BUILD_SECONDS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=list(SPLITS), data=True)
        products = _SOURCE.named(setup) or _SOURCE.file(
            setup, "items_shuffle.json", "items_shuffle_1000.json"
        )
        size = "_1000" if products.stem.endswith("_1000") else ""
        kinds: dict[str, Goals] = {kind: kind for kind in get_args(Goals)}
        if (asked := setup.task.lower() or ("synthetic" if size else "human")) not in kinds:
            raise plugins.unknown("kind of goal", setup.task, list(kinds))
        human = _SOURCE.file(setup, "items_human_ins.json") if asked == "human" else None
        self._catalog = Catalog(
            products, _SOURCE.file(setup, f"items_ins_v2{size}.json"), human, kinds[asked]
        )
        self._name, self._split = f"webshop:{asked}", setup.split or "test"
        self._positions = range(len(self._catalog.order))[SPLITS[self._split]]
        if not self._positions:
            raise BadInput(
                f"{products} has {len(self._catalog.order)} {asked} goals, and the {self._split} split starts at "
                f"goal {SPLITS[self._split].start}; use the full files, or webshop:synthetic"
            )
        self._official = scoring.has_tagger()

    def task_ids(self) -> list[str]:
        return list(map(str, self._positions))

    def reset(self, seed: int) -> tuple[Task, Observation]:
        position = self._positions[seed % len(self._positions)]
        self._goal = self._catalog.goal(self._catalog.order[position])
        self._page = Page()
        self._searches: list[str] = []
        task = Task(
            name=self._name,
            goal=aids.goal(self._goal.text),
            horizon=15,
            aids=aids.AIDS,
            split=self._split,
            type=self._goal.product.category,
            instance=str(position),
        )
        return task, self._observation(f"Request: {self._goal.text}\n{self._page.text()} {aids.ACTIONS}")

    def step(self, action: str) -> Observation:
        verb, argument = wording.parse(action)
        if verb == "search" and argument:
            self._searches.append(query := one_line(argument, 1000))
            self._page = Page(query, tuple(self._catalog.products.search(query, _RESULTS)))
        elif verb == "click" and (page := self._page.buttons().get(" ".join(argument.lower().split()))):
            self._page = page
        else:
            return self._observation(f"Nothing happens. {aids.ACTIONS}", invalid=True)
        return self._observation(self._page.text())

    def expert(self) -> str:
        """Buys the goal's own product with the goal's options, if one of its searches finds it."""
        goal, page = self._goal, self._page
        if page.tab or page.product not in (None, goal.product):
            return f"click[{BACK}]"
        if page.product:
            options = page.options()
            for name, value in goal.options:
                fitting = {label: o for label, o in options.items() if o[1] == value and name in ("", o[0])}
                if fitting and not page.chosen.items() & fitting.values():
                    return f"click[{next(iter(fitting))}]"
            return f"click[{BUY}]"
        if goal.product in page.listed:
            return f"click[{goal.product.asin.lower()}]"
        if goal.product in page.results:
            return f"click[{NEXT if page.results.index(goal.product) > page.number * PER_PAGE else BACK}]"
        if not (left := [query for query in self._queries() if query not in self._searches]):
            return ""
        return f"click[{HOME}]" if page.query else f"search[{left[0]}]"

    def expert_strategy(self) -> str:
        goal = self._goal
        choices = [f"Choose the {name or 'option'} {value}." for name, value in goal.options]
        wanted = f"Open a result with {', '.join(goal.attributes)}."
        found = [f"Search for {self._queries()[0]}.", wanted, *choices, "Buy it."]
        return one_line(" ".join(f"{number}. {step}" for number, step in enumerate(found, 1)), 2000)

    def _queries(self) -> list[str]:
        """In another order for each goal, so that a student learns several ways to search, and can compare them."""
        goal = self._goal
        values = [value for _, value in goal.options]
        found = [[goal.request], [goal.request, *values], [*goal.attributes, *values]]
        random.Random(goal.text).shuffle(found)
        return [one_line(" ".join(words), 1000) for words in (*found, [goal.product.title])]

    def _observation(self, text: str, invalid: bool = False) -> Observation:
        page, score = self._page, 0.0
        if done := page.tab == "bought":
            assert page.product
            nouns = scoring.tagged_nouns if self._official else scoring.guessed_nouns
            score = scoring.reward(self._goal, page.product, page.chosen.values(), nouns)
        mark = "" if self._official else "approximate_"
        return Observation(
            text=text,
            reward=score,
            score=score,
            done=done,
            success=score == 1,
            invalid=invalid,
            actions=[f"click[{label}]" for label in self._offered()],
            facts=wording.facts(
                {"request": self._goal.text, **page.view(), "problem": text if invalid else ""}
            ),
            metrics={f"{mark}score": score, f"{mark}success": score == 1},
        )

    def _offered(self) -> list[str]:
        """Of many options, those most made of the request's words. The others can still be clicked."""
        asked = set(gist(self._goal.text).split())

        def relevance(label: str) -> tuple[float, int]:
            words = set(gist(label).split())
            return len(words & asked) / (len(words) or 1), len(words)

        left_out = set(sorted(self._page.options(), key=relevance, reverse=True)[_OFFERED_OPTIONS:])
        return [label for label in self._page.buttons() if label not in left_out]
