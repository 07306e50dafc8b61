import pytest

from waystate.errors import ModelFailure
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate_coordinator.parity import Parity


class Weights:
    """A server whose one sample has these gaps from the learner. A token that was forced has none."""

    def __init__(self, gaps):
        self.gaps = gaps

    async def publish(self, version, example, strength=1):
        logprobs = [0 if gap is None else -1 - gap for gap in self.gaps]
        return [TokenRecord(sampled_ids=range(len(logprobs)), logprobs=logprobs)]

    async def logprobs(self, version, samples, strength):
        return [0 if gap is None else -1 for gap in self.gaps]


async def test_the_rounding_of_a_single_token_is_no_alarm():
    assert await Parity(Weights([None, 0.25, None]), 0.15).publish(0, ModelCall()) < 0.15


@pytest.mark.parametrize("gaps", [[None, 0.7, None], [0.2] * 8])
async def test_more_than_rounding_is(gaps):
    with pytest.raises(ModelFailure, match="from the learner's"):
        await Parity(Weights(gaps), 0.15).publish(0, ModelCall())


async def test_a_server_that_keeps_answering_as_before_training_is_caught_within_the_bound():
    class Stale(Weights):
        async def logprobs(self, version, samples, strength):
            return [-1 - gap * (not strength) for gap in self.gaps]

    parity = Parity(Stale([0.01] * 16), 0.15, is_full=True)
    for version in range(3):
        await parity.publish(version, ModelCall())
    with pytest.raises(ModelFailure, match="ignored the weights of versions 1 to 3"):
        await parity.publish(3, ModelCall())
