"""Record tiny random encoders, and what transformers computes with them, in `texts/`.

Needs torch and transformers. Each model's `expected.safetensors` has its tokens and scores for the texts
of `rows.csv` and for its pairs, and from the pairs in training the loss and the gradients. Dropout is
replaced by a factor of 1 + p, so that its places and rates show in the results.
"""

import csv
import string
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent / "texts"
MOST_TOKENS = 20
ROWS = [
    ("Good tea", "it is hot", "a"),
    ("Café, bad!", "", "b"),
    ("the tea that we had at the hotel was not good at all", "so sad", "c"),
    ("a <pad> [SEP]", "is it the tea that we had at the old hotel?", "a"),
    ("", "茶", "b"),
]
WORDS = ["good", "tea", "the", "is", "it", "bad"]
LETTERS = [*string.ascii_lowercase, ",", "!"]
MARKS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
COMMON = {"id2label": {0: "a", 1: "b", 2: "c"}, "max_position_embeddings": 26}
BERT = COMMON | {
    "hidden_size": 6,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.2,
}
ROBERTA = BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-2}
DISTILBERT = COMMON | {"dim": 6, "n_layers": 2, "n_heads": 2, "hidden_dim": 8, "attention_dropout": 0.3}


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *LETTERS, *(f"##{each}" for each in LETTERS)]
MODELS = {
    "bert": (
        transformers.BertConfig(**BERT, classifier_dropout=0.3),
        transformers.BertTokenizer(numbered(PIECES)),
    ),
    "distilbert": (
        transformers.DistilBertConfig(**DISTILBERT),
        transformers.DistilBertTokenizer(numbered(PIECES)),
    ),
    "roberta": (
        transformers.RobertaConfig(**ROBERTA, classifier_dropout=0.3),
        transformers.RobertaTokenizer(
            numbered([*MARKS, *LETTERS, "Ġ", "te", "tea", "Ġtea"]), [("t", "e"), ("te", "a"), ("Ġ", "tea")]
        ),
    ),
    "xlm-roberta": (
        transformers.XLMRobertaConfig(**ROBERTA, hidden_act="relu"),
        transformers.XLMRobertaTokenizer(
            [(piece, -1.0) for piece in (*MARKS, "▁", *LETTERS, *(f"▁{word}" for word in WORDS))]
        ),
    ),
}


def record(folder, config, tokenizer):
    torch.manual_seed(0)
    config.vocab_size = len(tokenizer)
    model = transformers.AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    for name, tensor in model.state_dict().items():
        tensor.uniform_(*((0.5, 1.5) if tensor.ndim == 1 and name.endswith("weight") else (-0.7, 0.7)))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    firsts, seconds, _ = map(list, zip(*ROWS, strict=True))
    expected = {}
    for kind, texts in {"single": [firsts], "pair": [firsts, seconds]}.items():
        inputs = tokenizer(*texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        expected |= {f"{kind}.{name}": values for name, values in inputs.items()}
        expected[f"{kind}.scores"] = model.eval()(**inputs).logits
    labels = torch.tensor(["abc".index(row[2]) for row in ROWS])
    expected["loss"] = model.train()(**inputs, labels=labels).loss
    expected["loss"].backward()
    expected |= {name: parameter.grad for name, parameter in model.named_parameters()}
    save_file({k: v.detach().contiguous() for k, v in expected.items()}, folder / "expected.safetensors")


if __name__ == "__main__":
    torch.nn.functional.dropout = lambda x, p, training, inplace=False: x * (1 + p) if training else x
    HERE.mkdir(exist_ok=True)
    with (HERE / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("first", "second", "label"), *ROWS])
    for name, (config, tokenizer) in MODELS.items():
        record(HERE / name, config, tokenizer)
