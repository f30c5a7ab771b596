"""The job of finetune.py in transformers on PyTorch: peer_finetune.py MODEL BATCH TOKENS RATE

It is written as a careful user would: rows of like length share a batch, which is padded to its longest.
"""

import sys

import pandas as pd
import torch
import transformers

SORTED_BATCHES = 50  # Training sorts the rows of so many batches at a time.


def main(name, batch_size, max_tokens, rate):
    torch.manual_seed(0)
    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")
    classes = sorted(train["label"].unique())
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(classes))

    def batches(table, pool):
        tokens = tokenizer(list(table["text"]), truncation=True, max_length=max_tokens)["input_ids"]
        for some in torch.randperm(len(table)).split(pool):
            by_length = torch.tensor(sorted(some.tolist(), key=lambda row: len(tokens[row])))
            for rows in by_length.split(batch_size):
                yield rows, tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt")

    labels = torch.tensor(train["label"].map(classes.index))
    steps = list(batches(train, SORTED_BATCHES * batch_size))
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
    for rows, inputs in (steps[place] for place in torch.randperm(len(steps))):
        optimizer.zero_grad()
        model(**inputs, labels=labels[rows]).loss.backward()
        optimizer.step()
        scheduler.step()

    chances = torch.zeros(len(test), len(classes))
    model.eval()
    with torch.inference_mode():
        for rows, inputs in batches(test, len(test)):
            chances[rows] = model(**inputs).logits.softmax(-1)
    columns = [f"probability_{label}" for label in classes]
    pd.DataFrame(chances.numpy(), columns=columns).to_csv("out.csv", index=False)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
