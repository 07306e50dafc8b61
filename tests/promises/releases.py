"""Opening what `record.py` kept of a release, and comparing it with what this one makes of it."""

import gzip
import json
import tarfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
UNUSED = [("redraws", 0), ("certified", 0), ("certified_cap", 0.2), ("strategy_weight", 1), ("rescue", 0)]


def having(name):
    """The folders of the releases for which that file was recorded."""
    return sorted(path.parent for path in FIXTURES.glob(f"release-*/{name}"))


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def unpack(path, folder):
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")


def upgraded(spec):
    """A release's whole spec, after the steps that CHANGELOG.md gives."""
    sdp = {"max_actions" if key == "patience" else key: value for key, value in spec["sdp"].items()}
    return {key: value for key, value in spec.items() if key != "memory"} | {"sdp": sdp}


def without_unused(section):
    """CHANGELOG.md removes these settings of training. One that had an effect still counts as a change."""
    return {key: value for key, value in section.items() if (key, value) not in UNUSED}


def changes(old, new, path):
    """Later releases may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        old = upgraded(old) if old.keys() >= {"sdp", "memory"} else old
        old = without_unused(old) if ".train." in f"{path}." else old
        for key, inner in old.items():
            yield from changes(inner, new[key], f"{path}.{key}") if key in new else [f"{path}.{key} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{path}[{index}]")
    elif old != new and not (isinstance(old, float) and new == pytest.approx(old)):
        yield f"{path} was {old!r:.120} and is now {new!r:.120}"


def assert_kept(old, new, name):
    if found := list(changes(old, new, name)):
        pytest.fail("\n  ".join([f"{len(found)} values differ from the release's:", *found[:40]]), False)
