"""One job in YAML and in TOML, and ways to load and to refuse variations of it."""

from pathlib import Path

import pytest

from lockgrad_cli.config import ConfigError, load_config

YAML = """\
name: café
data:
  type: arrays
  path: data.npz
  target: y
network:
  layers:
    - {type: linear, out: 8}
    - relu
    - type: linear
      out: 2
loss: mse
optimizer:
  type: adam
  learning_rate: 1e-3
train:
  epochs: 5
"""

TOML = """\
name = "café"
loss = "mse"

[data]
type = "arrays"
path = "data.npz"
target = "y"

[network]
layers = [
    { type = "linear", out = 8 },
    "relu",
    { type = "linear", out = 2 },
]

[optimizer]
type = "adam"
learning_rate = 1e-3

[train]
epochs = 5
"""


def load(text=YAML, *overrides, name="job.yaml"):
    """Load a text or bytes as a file in the current folder."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_config(path, overrides)


def problems(text=YAML, *overrides, name="job.yaml"):
    """The lines with which loading is refused."""
    with pytest.raises(ConfigError) as refusal:
        load(text, *overrides, name=name)
    return [str(problem) for problem in refusal.value.problems]


def problem(text=YAML, *overrides, name="job.yaml"):
    """The one line with which loading is refused."""
    [line] = problems(text, *overrides, name=name)
    return line
