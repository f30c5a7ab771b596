"""Tiny pretrained encoders, and a job that fine-tunes one on made-up reviews."""

import json
from pathlib import Path

import numpy as np

from tests.trained_runs import write_table

RECORDS = Path(__file__).parent / "reference/transformers/texts"


def review_columns(count, seed=0):
    """Reviews of 3 to 30 words, the first of which tells the label."""
    random = np.random.default_rng(seed)
    labels = random.choice(["good", "bad"], count).tolist()
    rests = (random.choice(["the", "tea", "is", "it"], random.integers(2, 30)) for _ in labels)
    reviews = [" ".join([label, *rest]) for label, rest in zip(labels, rests, strict=True)]
    return {"review": reviews, "price": random.integers(1, 9, count).tolist(), "label": labels}


def write_review_job(folder, model=RECORDS / "bert", count=40, **data):
    write_table(folder / "reviews.csv", review_columns(count))
    config = {
        "mode": "graph",
        "data": {"type": "table", "path": "reviews.csv", "target": "label", "batch_size": 8, **data},
        "network": {"type": "pretrained", "model": str(model)},
        "loss": "cross_entropy",
        "optimizer": {"type": "adamw", "learning_rate": 0.02},
        "train": {"steps": 4},
    }
    (folder / "job.yaml").write_text(json.dumps(config))
    return folder / "job.yaml"
