"""WebShop's products and goals, from the official files."""

import bisect
import itertools
import json
import math
import random
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from waystate.environments.datasets import cache, index
from waystate.environments.datasets.records import members, records

Goals = Literal["human", "synthetic"]

SPLITS = {"test": slice(0, 500), "dev": slice(500, 1500), "train": slice(1500, None)}

_SHUFFLE_SEED = 233
_DEFAULT_PRICE = 100.0
_PRICE = re.compile(r"\$\s*(\d[\d,]*(?:\.\d+)?)")
_CAPS = range(10, 1000, 10)

_Text = Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]


class _Choice(BaseModel):
    value: _Text


class _Scraped(BaseModel):
    asin: str
    name: _Text
    category: str
    query: str
    product_category: _Text
    full_description: _Text
    small_description: Annotated[
        list[_Text], BeforeValidator(lambda text: text if isinstance(text, list) else [text])
    ]
    pricing: _Text = ""
    customization_options: Annotated[
        dict[str, list[_Choice] | None], BeforeValidator(lambda options: options or {})
    ]


class _Labels(BaseModel):
    attributes: list[str] = []
    instruction: str | None = None
    instruction_attributes: list[str] | None = None


class Request(BaseModel):
    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str] = []


class Product(BaseModel):
    asin: str
    title: str
    category: str
    query: str
    path: str
    """Its categories, from the widest to the narrowest."""
    description: str
    bullets: list[str]
    prices: list[float]
    """One, or the ends of a range."""
    options: dict[str, list[str]]
    attributes: list[str]
    human: list[Request]
    synthetic: Request | None

    @property
    def price(self) -> float:
        """The official code draws it anew in every run. Here it is drawn from the product's id."""
        return random.Random(self.asin).uniform(self.prices[0], self.prices[-1])

    def count(self, goals: Goals) -> int:
        if goals == "human":
            return len(self.human)
        return math.prod(map(len, self.options.values())) if self.synthetic else 0


@dataclass(frozen=True)
class Goal:
    product: Product
    text: str
    attributes: list[str]
    options: list[tuple[str, str]]
    """(name, value). People named only the value."""
    price_cap: float
    request: str = ""
    """The text without the options and the price that were added to it."""


class Catalog:
    def __init__(self, products: Path, labels: Path, human: Path | None, goals: Goals) -> None:
        sources = [products, labels, *([human] if human else [])]
        folder = cache.built("webshop", sources, lambda into: _store(products, labels, human, into))
        self.products = index.Index(Product, folder)
        self._goals = goals
        counts = json.loads((folder / f"{goals}.json").read_bytes())
        self._ends = array("Q", itertools.accumulate(counts))
        """For each product, the number of goals up to and including its own."""
        self.order = array("I", range(self._ends[-1] if counts else 0))
        """The goals in the official order, which the splits are slices of."""
        random.Random(_SHUFFLE_SEED).shuffle(self.order)

    def goal(self, number: int) -> Goal:
        owner = bisect.bisect_right(self._ends, number)
        product, nth = self.products[owner], number - (self._ends[owner - 1] if owner else 0)
        if self._goals == "human":
            request = product.human[nth]
            text, options = (
                request.instruction.strip("."),
                [("", value) for value in request.instruction_options],
            )
        else:
            assert product.synthetic
            request, options = product.synthetic, _combination(product, nth)
            wanted = ", and ".join(f"{name}: {value}" for name, value in options)
            text = f"{request.instruction} with {wanted}" if options else request.instruction
        cap = _price_cap(product, nth if self._goals == "human" else 0)
        text += f", and price lower than {cap:.2f} dollars" if cap < math.inf else ""
        return Goal(
            product,
            text,
            request.instruction_attributes,
            options,
            cap,
            request.instruction.removeprefix("Find me ").strip("."),
        )


def _combination(product: Product, nth: int) -> list[tuple[str, str]]:
    """Options by name, the last changing fastest."""
    chosen = []
    for name, values in sorted(product.options.items(), reverse=True):
        nth, at = divmod(nth, len(values))
        chosen.append((name, values[at]))
    return chosen[::-1]


def _price_cap(product: Product, draw: int) -> float:
    """The higher of two among the next four round prices."""
    price = product.price
    above = [cap for cap in _CAPS if cap > price][:4]
    return max(random.Random(f"{product.asin}/{draw}").sample(above, 2)) if len(above) > 1 else math.inf


def _store(products: Path, labels: Path, human: Path | None, folder: Path) -> None:
    counts: dict[Goals, list[int]] = {"human": [], "synthetic": []}

    def entries() -> Iterator[index.Entry]:
        for product in _products(products, labels, human):
            for goals, each in counts.items():
                each.append(product.count(goals))
            options = [f"{name} {' '.join(values)}" for name, values in product.options.items()]
            text = " ".join([product.title, product.description, *product.bullets[:1], *options])
            yield index.Entry(product, text=text)

    index.write(entries(), folder)
    for goals, each in counts.items():
        (folder / f"{goals}.json").write_text(json.dumps(each))


def _products(products: Path, labels: Path, human: Path | None) -> Iterator[Product]:
    # As JSON, the labels of a million products take a fraction of the memory that they would as objects.
    packed = {asin: each.model_dump_json(exclude_defaults=True) for asin, each in members(labels, _Labels)}
    requests = dict(members(human, list[Request])) if human else {}
    seen = {"nan"}
    for item in records(products, _Scraped):
        if item.asin in seen or len(item.asin) > 10:  # As the official loader does; the splits depend on it.
            continue
        seen.add(item.asin)
        label = _Labels.model_validate_json(packed.pop(item.asin, "{}"))
        yield Product(
            asin=item.asin,
            title=item.name,
            category=item.category,
            query=item.query.lower().strip(),
            path=item.product_category,
            description=item.full_description,
            bullets=item.small_description,
            prices=[float(p.replace(",", "")) for p in _PRICE.findall(item.pricing)[:2]] or [_DEFAULT_PRICE],
            options={
                name.lower(): [choice.value.strip().replace("/", " | ").lower() for choice in choices]
                for name, choices in item.customization_options.items()
                if choices is not None
            },
            attributes=label.attributes,
            human=[request for request in requests.get(item.asin, []) if request.instruction_attributes],
            synthetic=Request(
                instruction=label.instruction, instruction_attributes=label.instruction_attributes
            )
            if label.instruction and label.instruction_attributes
            else None,
        )
