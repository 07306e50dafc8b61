"""A tiny random model of each family, with what sets that family apart. All have the small model's tokenizer."""

import torch
import transformers

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 8
END_OF_TEXT, END_OF_TURN, END_OF_MESSAGE = 0, 2, 3
"""The chat template ends a reply with `END_OF_TURN`."""

_COMMON = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.15,  # Large enough that what a token attends to shows in its logits.
    "bos_token_id": 1,
    "eos_token_id": END_OF_TURN,
    "pad_token_id": None,
}
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = _MIXED | {"eos_token_id": [END_OF_TEXT, END_OF_TURN], "query_pre_attn_scalar": 8}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
_GPT_OSS_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 150_000.0,
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 64,
}
_FAMILIES = {
    "llama3": (
        "LlamaConfig",
        {"rope_parameters": _LLAMA3_ROPE, "eos_token_id": [END_OF_TEXT, END_OF_MESSAGE, END_OF_TURN]},
    ),
    "granite": (
        "GraniteConfig",
        {
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.5,
            "attention_multiplier": 0.4,
            "logits_scaling": 2.0,
        },
    ),
    "qwen2": ("Qwen2Config", _MIXED | {"use_sliding_window": True}),
    "qwen3": ("Qwen3Config", {"tie_word_embeddings": True}),
    "qwen3.5": (
        "Qwen3_5TextConfig",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
    ),
    "gemma2": ("Gemma2Config", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("Gemma3TextConfig", _GEMMA),
    "mistral": ("MistralConfig", {"sliding_window": WINDOW}),
    "gpt-oss": (
        "GptOssConfig",
        _MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": _GPT_OSS_ROPE},
    ),
}
FAMILIES = tuple(_FAMILIES)
"""Gemma 2 is here for its softcapping."""


def config(family, **changes):
    kind, own = _FAMILIES[family]
    return getattr(transformers, kind)(**_COMMON | own | changes)


def build(family, **changes):
    """In float32, and with eager attention, which is the plainest and has every feature."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(
            config(family, **changes), attn_implementation="eager"
        )
        for name, weight in model.named_parameters():
            if name.endswith("sinks"):
                torch.nn.init.normal_(weight, mean=2)
            elif "norm" in name or name.endswith("bias"):  # At 0 or 1, leaving one out would not show.
                weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def save(family, folder, **changes):
    """Returns the model's name, which is its folder."""
    build(family, **changes).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    if family.startswith("gemma"):
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(END_OF_TEXT)
    tokenizer.save_pretrained(folder)
    return str(folder)
