from waystate.operators.variant import Variant
from waystate.spec import stored_spec
from waystate.v1.operators_pb2 import Call, ValidateRequest, ValidateResponse


async def test_a_variant_overrides_the_spec_and_drops_what_was_meant_for_another_implementation():
    class Inner:
        async def call(self, request, spec):
            seen.append(stored_spec(spec))
            return ValidateResponse()

    seen, spec = [], '{"horizon": 3, "validator": {"threshold": 2, "evidence": false}}'
    for settings in ({"validator": {"implementation": "nli"}}, {"model": {"name": "other"}}):
        await Variant("validator", "mine", settings, Inner(), None).call(
            ValidateRequest(call=Call(spec=spec))
        )
    found = [
        (s.validator.implementation, s.validator.threshold, s.validator.evidence, s.model.name) for s in seen
    ]
    assert found == [("nli", None, False, None), ("llm", 2, False, "other")]
