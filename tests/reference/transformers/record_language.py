"""Record tiny random language models, and what transformers computes with them, in `language/`.

Needs torch and transformers. Each model's `expected.safetensors` has a batch of ids with its logits, loss and
gradients, and the tokens that greedy search writes after the first row.
"""

import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent / "language"
ALPHABET = "abcdefghijklmnopqrstuvwxyz .?\né"
TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role + '\n' + message.content + eos_token + '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token + 'assistant\n' }}{% endif %}"
)
SHARED = {"vocab_size": 36, "bos_token_id": 0, "eos_token_id": 1}
GPT2 = {"n_embd": 6, "n_head": 2, "n_layer": 2, "n_positions": 48, "n_inner": 8, **SHARED}
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
LLAMA = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "head_dim": 4, **SHARED}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 30.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS = {
    "gpt2": transformers.GPT2Config(**GPT2, **NO_DROPOUT),
    "gpt2_untied": transformers.GPT2Config(
        **GPT2 | {"n_layer": 1}, **NO_DROPOUT, tie_word_embeddings=False, activation_function="gelu"
    ),
    "llama": transformers.LlamaConfig(
        **LLAMA | {"num_hidden_layers": 2},
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 100.0},
    ),
    "llama_untied": transformers.LlamaConfig(
        **LLAMA | {"head_dim": 8},
        num_attention_heads=1,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=LLAMA3_ROPE,
    ),
}


def tokenizer():
    """A token for each byte of the alphabet, so that `é` takes two."""
    as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens = ["<s>", "</s>", *as_bytes.pre_tokenize_str(ALPHABET)[0][0]]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = as_bytes, tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def record(folder, config):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        tensor.uniform_(*((0.5, 1.5) if tensor.ndim == 1 and name.endswith("weight") else (-1, 1)))
    model.save_pretrained(folder)
    if config.tie_word_embeddings:  # These two also serve the tests of whole jobs.
        saved = tokenizer()
        saved.chat_template = TEMPLATE if config.model_type == "llama" else None
        saved.save_pretrained(folder)
    ids = torch.randint(2, 31, (2, 7))
    output = model.eval()(ids, labels=ids)
    greedy = model.generate(ids[:1], do_sample=False, max_new_tokens=20, eos_token_id=None)[0, 7:]
    output.loss.backward()
    for parameter in model.parameters():
        parameter.data = parameter.grad
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        expected = {"ids": ids, "logits": output.logits, "loss": output.loss, "greedy": greedy}
        expected |= load_file(f"{scratch}/model.safetensors")
        save_file({k: v.detach().contiguous() for k, v in expected.items()}, folder / "expected.safetensors")


if __name__ == "__main__":
    for name, config in MODELS.items():
        record(HERE / name, config)
