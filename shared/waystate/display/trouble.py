"""What holds runs up, in words for `status` and for the top of the console's pages."""

from collections.abc import Collection, Sequence

from waystate.display.status import Status
from waystate.rpc import DEFAULT_VARIANT
from waystate.system.stalls import Stall


def absent(found: Status) -> list[str]:
    """The services and variants that should answer and do not."""
    names = [
        each.service if each.variant == DEFAULT_VARIANT else f"{each.service}@{each.variant}"
        for each in found.missing
    ]
    return sorted({*names, *found.dead})


def lacking(found: Status, needed: Collection[str]) -> list[str]:
    """Those of the `needed` services of which no variant is left."""
    gone = {name.partition("@")[0] for name in absent(found)}
    return sorted(gone.intersection(needed) - {each.service for each in found.services if each.healthy})


def distinct(stalls: Sequence[Stall]) -> list[Stall]:
    """A training run's own wait is left out where one of its runs tells the same."""
    told = {(stall.training, stall.reason) for stall in stalls if stall.run}
    return [stall for stall in stalls if stall.run or (stall.training, stall.reason) not in told]


def named(stall: Stall) -> str:
    run, training = stall.run and f"run {stall.run}", stall.training and f"training run {stall.training}"
    return " of ".join(filter(None, (run, training)))


def waiting(stall: Stall) -> str:
    """As it goes on from the run's name."""
    time = f"{stall.seconds:.0f} s" if stall.seconds < 120 else f"{stall.seconds / 60:.0f} min"
    return f"has been waiting for {time}: {stall.reason}"
