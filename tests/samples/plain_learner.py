"""The objective written the obvious way, a row at a time, and rows to try it on. It needs only torch and peft."""

import contextlib
import random

import peft
import torch
import transformers

from waystate_learner.packing import row_of


def with_lora(model, rank=4):
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model, config).train()


def tiny_llama(seed=0):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config)


def tiny_model():
    """With an adapter that already differs from the reference."""
    model = with_lora(tiny_llama())
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return model


def responses(count=24):
    """(prompt, sampled, logprobs, allowed, advantage, weight), with shared prefixes, repeats and forced tokens."""
    chance, found = random.Random(0), []
    for _ in range(count):
        prompt = [1, 2, 3, *chance.choices([4, 5], k=chance.randint(0, 6))]
        sampled = chance.choices([4, 5, 6], k=chance.randint(1, 4))
        allowed = [chance.choice([(), (4, 5, 6), (token, 9), (token,)]) for token in sampled]
        logprobs = [-chance.uniform(0.3, 3) for _ in sampled]
        found.append(
            (prompt, sampled, logprobs, allowed, chance.choice([0, -1.3, 0.7]), chance.choice([1, 0.5]))
        )
    return found


def is_stuck(advantage, weight):
    return advantage == 0 and weight == 1


def rows():
    return [row_of(*response)._replace(stuck=is_stuck(*response[4:])) for response in responses()]


def plain_backward(model, responses, settings, frozen=None):
    """`frozen` is the reference, if `model` has no adapter to turn off."""

    def draws(prompt, sampled, allowed, model=model):
        logits = (
            model(torch.tensor([prompt + sampled], device=model.device))
            .logits[0, len(prompt) - 1 : -1]
            .float()
        )
        return [
            (line[list(options)], options.index(token)) if options else (line, token)
            for line, token, options in zip(logits, sampled, allowed, strict=True)
        ]

    counted = [response for response in responses if any(len(options) != 1 for options in response[3])]
    total = 0
    for prompt, sampled, olds, allowed, advantage, weight in counted:
        with torch.no_grad(), contextlib.nullcontext() if frozen else model.disable_adapter():
            lines = draws(prompt, sampled, allowed, frozen or model)
            references = [line.log_softmax(0)[index] for line, index in lines]
        terms = []
        for (line, index), old, reference, options in zip(
            draws(prompt, sampled, allowed), olds, references, allowed, strict=True
        ):
            if len(options) != 1:
                new, entropy = (
                    line.log_softmax(0)[index],
                    torch.distributions.Categorical(logits=line).entropy(),
                )
                ratio = torch.exp(new - old)
                bounded = torch.clamp(ratio, 1 - settings.clip_low, 1 + settings.clip_high)
                kl = torch.exp(reference - new) - (reference - new) - 1
                even = line.log_softmax(0).mean() if options and is_stuck(advantage, weight) else 0
                terms.append(
                    settings.kl * kl
                    - settings.entropy * entropy
                    - settings.exploration * even
                    - torch.min(ratio * advantage, bounded * advantage)
                )
        loss = weight * sum(terms) / len(terms) / len(counted)
        loss.backward()
        total += loss.item()
    return total
