import pytest
import transformers

from fakes import tiny_models
from fakes.tiny_models import END_OF_MESSAGE, END_OF_TEXT, END_OF_TURN
from waystate.errors import BadInput
from waystate.model import architecture

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "ends", "eos"),
    [
        ("llama3", {END_OF_TEXT, END_OF_MESSAGE, END_OF_TURN}, END_OF_TURN),
        ("gemma3", {END_OF_TEXT, END_OF_TURN}, END_OF_TEXT),
        ("qwen3", {END_OF_TURN}, END_OF_TURN),
    ],
)
def test_the_end_of_turn_is_the_templates_or_else_the_tokenizers(family, ends, eos, tmp_path):
    name = tiny_models.save(family, tmp_path)
    generation = transformers.GenerationConfig.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert architecture.end_tokens(generation, tokenizer) == ends
    assert architecture.end_of_turn(generation, tokenizer) == END_OF_TURN
    for template in ("{% for message in messages %}{{ message.content }}\n{% endfor %}", None):
        tokenizer.chat_template = template
        assert architecture.end_of_turn(generation, tokenizer) == eos


def test_of_the_tiny_families_only_the_recurrent_one_is_refused():
    refused = [
        name for name in tiny_models.FAMILIES if architecture.unsupported_layers(tiny_models.config(name))
    ]
    assert refused == ["qwen3.5"]


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("qwen3_5", r"recurrent layers \(linear_attention\)"),
        ("falcon_h1", "recurrent layers"),
        ("granitemoehybrid", "recurrent layers"),
        ("mamba2", "recurrent layers"),
        ("recurrent_gemma", "recurrent layers"),
        ("rwkv", "recurrent layers"),
        ("llama4", "chunked_attention"),
    ],
)
def test_layers_that_a_prefix_tree_cannot_hold_are_refused_by_name(kind, named):
    with pytest.raises(BadInput, match=f"the model some/name has .*{named}"):
        architecture.check_layers("some/name", transformers.AutoConfig.for_model(kind))
