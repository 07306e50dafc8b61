"""What `optimize` came to."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from waystate.display.sheets import rate
from waystate.display.terminal.report import tables
from waystate.optimizing.launch import Optimized
from waystate.system.terminal import printable


def whole(done: Optimized) -> RenderableType:
    return Group(*_parts(done))


def _parts(done: Optimized) -> Iterator[RenderableType]:
    spent = f" Everything together cost {done.cost:.4g}." if done.cost is not None else ""
    yield Text(f"The search played {done.episodes:,} episodes, and ended since {done.stopped}.{spent}\n")
    for key, text in done.texts.items():
        yield Text(key, "bold underline")
        yield Padding(Text("\n".join(map(printable, text.splitlines()))), (0, 0, 1, 2), expand=False)
    if not done.texts:
        yield Text("No rewrite did better on the training tasks, so nothing was changed.\n", "yellow")
    yield tables(done.report)
    if done.difference and done.difference.low <= 0:
        yield Text("The held-out tasks do not show that the new text is better.", "yellow")
    yield Text(f"`waystate ui` shows every prompt that was tried, under Prompts, as {done.id}.", "dim")
    yield Text(f"\nbefore: {rate(done.before, done.before_range)}")
    yield Text(f"after: {rate(done.after, done.after_range)}")
    yield Text(printable(f"spec: {done.spec}"))
