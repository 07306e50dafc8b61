"""The pages of the shop: what each shows, and where its buttons lead."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from waystate.benchmarks.webshop.catalog import Product
from waystate.errors import one_line

BUY = "buy now"
NEXT = "next >"
BACK = "< prev"
HOME = "back to search"

PER_PAGE = 10

_TITLE_CHARS = 120
_DETAIL_CHARS = 4000
_NOTED_CHARS = 400


@dataclass(frozen=True)
class Page:
    query: str = ""
    results: tuple[Product, ...] = ()
    number: int = 0
    """Of the page of results, from 0."""
    product: Product | None = None
    chosen: Mapping[str, str] = field(default_factory=dict)
    tab: Literal["", "description", "features", "bought"] = ""

    @property
    def listed(self) -> tuple[Product, ...]:
        return self.results[self.number * PER_PAGE :][:PER_PAGE]

    def buttons(self) -> dict[str, "Page"]:
        if not self.query or self.tab == "bought":
            return {}
        if self.tab:
            return {BACK: replace(self, tab=""), HOME: Page()}
        if self.product:
            return {
                **{
                    label: replace(self, chosen={**self.chosen, n: v})
                    for label, (n, v) in self.options().items()
                },
                BUY: replace(self, tab="bought"),
                "description": replace(self, tab="description"),
                "features": replace(self, tab="features"),
                BACK: replace(self, product=None, chosen={}),
                HOME: Page(),
            }
        buttons = {product.asin.lower(): replace(self, product=product) for product in self.listed}
        if (self.number + 1) * PER_PAGE < len(self.results):
            buttons[NEXT] = replace(self, number=self.number + 1)
        if self.number:
            buttons[BACK] = replace(self, number=self.number - 1)
        return buttons | {HOME: Page()}

    def options(self) -> dict[str, tuple[str, str]]:
        """(name, value) by the label of its button: the value, or both where that label is taken."""
        labelled: dict[str, tuple[str, str]] = {}
        for name, values in self.product.options.items() if self.product and not self.tab else ():
            for value in dict.fromkeys(values):
                label = " ".join(value.split())
                taken = label in labelled or label in ("", BUY, BACK, HOME, "description", "features")
                labelled[f"{name}: {label}".strip() if taken else label] = (name, value)
        return labelled

    def text(self) -> str:
        if not self.query:
            return "You are on the search page."
        if not self.product:
            pages = -(-len(self.results) // PER_PAGE)
            where = f"Page {self.number + 1} of {pages}." if pages else "There are none."
            return "\n".join([f"You see search results for {self.query}. {where}", *map(_line, self.listed)])
        if self.tab == "bought":
            return f"You buy {_line(self.product)} {self._selection()}".strip()
        if self.tab:
            return f"You read the product's {self.tab}.\n{self._detail()[:_DETAIL_CHARS]}"
        options = [
            f"{name}: {', '.join(values)}"[:_DETAIL_CHARS] for name, values in self.product.options.items()
        ]
        selected = [f"You have chosen the {name} {value}." for name, value in self.chosen.items()]
        return "\n".join([f"You see a product page: {_line(self.product)}", *options, *selected])

    def view(self) -> dict[str, str]:
        product = self.product
        unchosen = [name for name in product.options if name not in self.chosen] if product else []
        results = f"results {self.number + 1} for {self.query}" if self.query else "search"
        return {
            "page": self.tab or ("product" if product else results),
            "products": " | ".join(map(_line, [product] if product else self.listed)),
            "chosen": self._selection(),
            "still to choose": ", ".join(unchosen),
            "details": one_line(self._detail(), _NOTED_CHARS),
        }

    def _selection(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in sorted(self.chosen.items()))

    def _detail(self) -> str:
        if not self.product:
            return ""
        tabs = {"description": self.product.description, "features": "\n".join(self.product.bullets)}
        return tabs.get(self.tab, "")


def _line(product: Product) -> str:
    prices = " to ".join(f"${price:.2f}" for price in product.prices)
    return f"[{product.asin.lower()}] {one_line(product.title, _TITLE_CHARS)}, {prices}"
