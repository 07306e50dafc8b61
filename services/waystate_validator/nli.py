import asyncio
import functools
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from waystate.errors import BadInput
from waystate.model import hub
from waystate.operators import Operator
from waystate.spec import Spec, stored_spec
from waystate.system import devices
from waystate.v1.operators_pb2 import ValidateRequest, ValidateResponse

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_MAX_SENTENCES = 32

# torch already uses every core, and a fast tokenizer must not be shared between threads.
_WORKER = ThreadPoolExecutor(1, "nli")


class NliValidator(Operator):
    """An entailment model, with the observation as premise and each target as hypothesis."""

    @classmethod
    def check(cls, spec: Spec) -> None:
        hub.check_model(spec.validator.nli_model)

    async def validate(self, request: ValidateRequest) -> ValidateResponse:
        settings = stored_spec(request.call.spec).validator
        loop, response = asyncio.get_running_loop(), ValidateResponse(k=0)
        model = await loop.run_in_executor(_WORKER, _load, settings.nli_model)
        for target in request.targets:
            scores = await loop.run_in_executor(_WORKER, model.log_odds, [request.observation], target)
            response.log_odds.append(scores[0])
            if scores[0] <= (settings.threshold or 0):
                break
            response.k += 1
            response.evidence.append("")
        sentences = [text for text in _SENTENCE_END.split(request.observation) if text.strip()][
            :_MAX_SENTENCES
        ]
        if response.k and settings.evidence and len(sentences) > 1:
            scores = await loop.run_in_executor(
                _WORKER, model.log_odds, sentences, request.targets[response.k - 1]
            )
            response.evidence[-1] = sentences[scores.index(max(scores))]
        return response


class _Entailment:
    def __init__(self, name: str) -> None:
        hub.check_model(name)
        import torch
        import transformers

        with hub.loading(name):
            labels = transformers.AutoConfig.from_pretrained(name).label2id
            entails = [index for label, index in labels.items() if label.lower().startswith("entail")]
            if not entails:
                raise BadInput(f"{name} has no entailment label; set validator.nli_model to an NLI model")
            self._entails = entails[0]
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            device = devices.best(torch)
            self._model = (
                transformers.AutoModelForSequenceClassification.from_pretrained(name).to(device).eval()
            )

    def log_odds(self, premises: Sequence[str], hypothesis: str) -> list[float]:
        """For each premise, the best over its windows, so that no part of a long one is lost."""
        import torch

        batch = self._tokenizer(
            list(premises),
            [hypothesis] * len(premises),
            truncation="only_first",
            max_length=512,
            stride=64,
            return_overflowing_tokens=True,
            split_special_tokens=True,
            padding=True,
            return_tensors="pt",
        )
        owner = batch.pop("overflow_to_sample_mapping")
        with torch.inference_mode():
            chance = (
                self._model(**batch.to(self._model.device)).logits.float().softmax(-1)[:, self._entails].cpu()
            )
        return [float(chance[owner == index].max().logit(1e-6)) for index in range(len(premises))]


_load = functools.lru_cache(maxsize=2)(_Entailment)
