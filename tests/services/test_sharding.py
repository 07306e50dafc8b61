"""The learner on several ranks, against a plain implementation in one process."""

import json
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import plain_learner, sharded_learner
from waystate.system import processes
from waystate_learner import packing
from waystate_learner.policy import Policy

pytestmark = pytest.mark.slow

KINDS = ("lora", "full")


def plainly(kind, updates):
    """The weights after each update."""
    model, reference = sharded_learner.models(kind)
    weights, found = {n: p for n, p in model.named_parameters() if p.requires_grad}, []
    settings = sharded_learner.SETTINGS
    optimiser = torch.optim.AdamW(
        weights.values(),
        settings.learning_rate,
        eps=sharded_learner.EPSILON,
        weight_decay=settings.weight_decay,
    )
    for responses in updates:
        plain_learner.plain_backward(model, responses, settings, reference)
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimiser.step()
        optimiser.zero_grad()
        found.append((float(norm), {name: weight.detach().clone() for name, weight in weights.items()}))
    return found


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    """By the number of ranks. Each team goes on from the files of the one before."""
    folder, found = tmp_path_factory.mktemp("ranks"), {}
    variables = processes.python_environment() | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"
    }
    for ranks, earlier in ((2, ""), (3, 2), (1, 3)):
        command = [sys.executable, sharded_learner.__file__, folder, str(ranks), str(earlier)]
        subprocess.run(command, env=variables | {"OMP_NUM_THREADS": "1"}, check=True, timeout=300)
        found[ranks] = {kind: torch.load(folder / f"{kind}-{ranks}.pt") for kind in KINDS}
    for kind in KINDS:
        found[2][kind]["bfloat16"] = torch.load(folder / f"{kind}-bfloat16.pt")
    return found


def test_in_bfloat16_the_gradient_is_nearly_the_same(teams):
    for kind in KINDS:
        ((norm, _),) = plainly(kind, sharded_learner.UPDATES[:1])
        assert teams[2][kind]["bfloat16"]["gradient_norm"] == pytest.approx(norm, rel=0.15)


def test_any_number_of_ranks_makes_the_weights_of_a_plain_implementation(teams):
    """The first update has uneven packs, and the second has one row, so the other ranks have none."""
    for kind in KINDS:
        expected = plainly(kind, sharded_learner.UPDATES)
        for ranks, found in teams.items():
            for (norm, weights), (figures, made) in zip(expected, found[kind]["updates"], strict=True):
                assert figures["gradient_norm"] == pytest.approx(norm, rel=1e-4), (kind, ranks)
                torch.testing.assert_close(made, weights, atol=5e-6, rtol=0)


def test_a_checkpoint_goes_on_with_another_number_of_ranks(teams):
    for kind in KINDS:
        for ranks in (3, 1):
            _, expected = plainly(kind, sharded_learner.UPDATES)[-1]
            torch.testing.assert_close(teams[ranks][kind]["resumed"], expected, atol=5e-6, rtol=0)


def test_each_of_two_ranks_holds_at_most_three_fifths_of_what_one_does(teams):
    for kind in KINDS:
        (alone,), shared = teams[1][kind]["bytes"], teams[2][kind]["bytes"]
        assert all(0 < each[part] <= 0.6 * alone[part] for each in shared for part in alone), json.dumps(
            shared
        )


def test_full_weights_in_one_process_have_a_reference_that_stays():
    model, reference = sharded_learner.models("full")
    policy, rows = Policy(model, sharded_learner.SETTINGS, reference), plain_learner.rows()
    before = policy.score(rows, 0)
    policy.update(rows)
    assert policy.score(rows, 0) == before != policy.score(rows)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), max_size=30), st.integers(1, 5), st.sampled_from([16, 100, 1000]))
def test_every_row_is_dealt_once_and_all_ranks_make_as_many_passes(lengths, ranks, budget):
    rows = [packing.row_of([number] * size, [1], [0], [()]) for number, size in enumerate(lengths)]
    shares = packing.dealt(packing.even_packs(rows, budget, ranks), ranks)
    assert len(shares) == ranks and len(set(map(len, shares))) == 1
    assert (
        sorted(row for share in shares for pack in share if not pack.is_filler for row in pack.rows) == rows
    )


def test_what_one_pack_could_hold_is_still_shared_evenly():
    rows = [packing.row_of([number] * 50, [1], [0], [()]) for number in range(12)]
    shares = packing.dealt(packing.even_packs(rows, 1024, 3), 3)
    assert [[len(pack.tokens) for pack in share] for share in shares] == [[200]] * 3
