"""What a purchase in WebShop earns.

A quirk of the official reward is kept. An option that contains the name of a colour is replaced by that name, so
`2005grey` becomes `grey` and `rectangular` becomes `tan`. A few goals' own products therefore score less than 1.
"""

import functools
import importlib.util
import re
from collections.abc import Callable, Iterable

from thefuzz import fuzz

from waystate.benchmarks.webshop.catalog import Goal, Product

Nouns = Callable[[str], list[str]]

_TAGGER = "en_core_web_sm"
_ALIKE_ABOVE = 85
_COLOURS = (
    "alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel "
    "camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry "
    "cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey "
    "heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight "
    "mint mocha multicolor mushroom mustard natural navy nude olive orange peach pewter pink plum purple rainbow "
    "red rose royal rust sand sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal "
    "tiger turquoise violet walnut wheat white wine yellow"
).split()
_NOT_NOUNS = frozenset("a an and at by for from in of on or the to with".split())


def reward(goal: Goal, bought: Product, chosen: Iterable[str], nouns: Nouns) -> float:
    """`chosen` holds the values of the options that were selected."""
    colours = [_colour(value) for value in chosen]
    met = [
        *(_has_attribute(bought, attribute) for attribute in goal.attributes),
        *(any(_alike(value, _as_compared(*option)) for value in colours) for option in goal.options),
        bought.price <= goal.price_cap,
    ]
    return type_factor(goal.product, bought, nouns) * sum(met) / len(met)


def type_factor(wanted: Product, bought: Product, nouns: Nouns) -> float:
    asked = nouns(wanted.title)
    share = len(set(asked) & set(nouns(bought.title))) / len(asked) if asked else 0.2
    if share < 0.1:
        return 0.1 if share else 0
    related = wanted.query == bought.query or len(_levels(wanted) & _levels(bought)) >= 2
    return 1 if related or share > 0.2 else 0.5


def has_tagger() -> bool:
    return all(importlib.util.find_spec(module) for module in ("spacy", _TAGGER))


def tagged_nouns(title: str) -> list[str]:
    return _tagger()(title)


def guessed_nouns(title: str) -> list[str]:
    """Most words of a product's title are nouns."""
    return [word for word in re.findall(r"[^\W\d_]{2,}", title.lower()) if word not in _NOT_NOUNS]


@functools.cache
def _tagger() -> Nouns:
    import spacy

    tag = spacy.load(_TAGGER, exclude=["parser", "ner", "lemmatizer"])
    return lambda title: [token.lower_ for token in tag(title) if token.pos_ in ("NOUN", "PROPN")]


def _levels(product: Product) -> set[str]:
    return {level.strip() for level in product.path.split("\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")}


def _has_attribute(product: Product, attribute: str) -> bool:
    texts = (product.title, " ".join(product.bullets), product.description)
    return any(_alike(own, attribute) for own in product.attributes) or any(
        attribute in t.lower() for t in texts
    )


def _alike(one: str, other: str) -> bool:
    return bool(fuzz.token_set_ratio(one, other) > _ALIKE_ABOVE)


def _colour(value: str) -> str:
    """The first colour that is in it, even inside a word: "washed" is ash."""
    return next((colour for colour in _COLOURS if colour in value), value)


def _as_compared(name: str, value: str) -> str:
    """The official scorer reduces a synthetic goal's option to a colour only if it is nothing else."""
    if not name:
        return _colour(value)
    return value if value in _COLOURS else f"{name} {value}"
